//! This module defines what a client and the server say to each other, and the client's side of the
//! socket that carries it.

pub mod address;
pub mod client;
pub mod launch;
pub mod protocol;
