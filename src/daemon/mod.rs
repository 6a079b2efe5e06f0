//! This layer brings a call from the build to the engine, and its result back: the shim that the
//! build starts, the server that it talks to, and the socket between them.

pub mod logging;
pub mod server;
pub mod shim;
pub mod wire;
