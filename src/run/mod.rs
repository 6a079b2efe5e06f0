//! This layer runs actions, here or on an executor, and decides when they may start. It knows
//! nothing of caching, and names no tool.

mod activity;
mod background;
mod board;
mod ending;
pub mod executor;
mod forking;
mod hints;
mod in_place;
mod kept;
mod layout;
mod local;
mod on_executor;
pub mod process;
mod query;
mod runner;
mod scratch;
mod session;
mod workspace;

#[cfg(test)]
mod tests;

pub use activity::Activity;
pub use board::{Board, State};
pub use hints::Hints;
pub use query::{Answered, Query, ask};
pub use runner::Runner;
pub use scratch::make_scratch;
pub use session::{ProgramRunner, Resources};
