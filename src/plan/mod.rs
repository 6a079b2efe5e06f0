//! This layer defines the plain data of a call.

mod messages;
mod request;
mod response;
pub mod variables;

pub use messages::{Messages, Stream};
pub use request::{CallId, Compiler, Request};
pub use response::{
    Answer, Delivery, INTERNAL_ERROR, Link, LinkCommand, Output, Placement, Receipt, Response,
};
