//! This file holds the async runtime on which all network work runs.

use std::sync::LazyLock;

use tokio::runtime::{Builder, Runtime};

/// The engine's threads block, so network work has a runtime of its own. It is made on first use,
/// and costs nothing in a build that has no remote service.
pub static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
    // The HTTP client needs a default provider of cryptography, and is made inside the runtime.
    #[allow(
        deprecated,
        reason = "the other provider needs CMake, and `cargo install` must work without it"
    )]
    let _ = rustls::crypto::ring::default_provider().install_default();
    Builder::new_multi_thread()
        .worker_threads(2)
        .thread_name("remote")
        .enable_all()
        .build()
        .expect("threads can be started")
});
