//! These tests use nvcache from the outside, with plain nvcc as the oracle.
//!
//! Plain `cargo test` runs those that need nothing installed. Every other test is marked `ignore`,
//! with what it needs, and fails if it is run without that. `integration/test` installs the tools
//! and runs them all. With a toolkit at hand, this runs one of them:
//!
//! ```text
//! TEST_NVCC=/usr/local/cuda/bin/nvcc cargo test --test suite -- --include-ignored modes::objects
//! ```

mod support;

mod build_systems;
mod bundles;
mod checkouts;
mod command_lines;
mod delivery;
mod differential;
mod doctor;
mod drop_in;
mod errors;
mod executor;
mod explain;
mod faults;
mod fingerprint;
mod full_disk;
mod host_compile;
mod large_inputs;
mod library;
mod limits;
mod linking_together;
mod links;
mod logging;
mod manage;
mod manual;
mod messages;
mod modes;
mod module_id;
mod on_demand;
mod parsed_headers;
mod paths;
mod position_builtins;
mod privacy;
mod ptxas;
mod released;
mod remote;
mod reuse;
mod scheduling;
mod server;
mod sharp_oracle;
mod shortcuts;
mod stale;
mod toolchain;
mod totals;
mod true_paths;
mod unknown_flags;
mod unstamped_changes;
mod upkeep;
mod whole_build;
