//! This module defines what travels between the shim and the engine, and the client's side of
//! the socket that carries it.

pub mod address;
pub mod client;
mod content;
pub mod descriptor;
pub mod launch;
mod messages;
pub mod protocol;
mod request;
mod response;

pub use content::Content;
pub use messages::{Messages, Stream};
pub use protocol::Running;
pub use request::{CallId, Compiler, Request};
pub use response::{
    Answer, Delivery, INTERNAL_ERROR, Link, LinkCommand, Output, Placement, Receipt, Response,
};
