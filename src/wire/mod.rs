//! What travels between the shim and the engine, and the socket that carries it.

pub mod address;
pub mod client;
pub mod launch;
mod messages;
pub mod protocol;
mod request;
mod response;

pub use messages::{Messages, Stream};
pub use protocol::Running;
pub use request::{Compiler, Request};
pub use response::{Answer, Delivery, Link, LinkCommand, Output, Placement, Response};
