//! This layer holds the small things that all others use. It imports nothing else of the crate.

pub mod background;
pub mod codec;
pub mod content;
pub mod digest;
pub mod fields;
pub mod files;
pub mod os;

pub mod bypass;
#[cfg(feature = "cli")]
pub mod cancel;
#[cfg(feature = "cli")]
pub mod headroom;
#[cfg(feature = "cli")]
pub mod in_flight;
#[cfg(feature = "cli")]
pub mod locate;
#[cfg(feature = "cli")]
pub mod procfs;
#[cfg(feature = "cli")]
pub mod watchdog;
#[cfg(feature = "cli")]
pub mod words;
