//! One file for each shortcut: a way to reuse or start work on less than its exact inputs.
//!
//! Each file gives the shortcut's name, its condition, and the reason why it is sound. Nothing here
//! runs a program. The tasks ask each shortcut for its decision, and act on it.

mod decision;
pub mod device_fingerprint;
pub mod late_module_id;
pub mod line_numbers;
pub mod predict_module_id;
pub mod split_host_compile;
pub mod swap_module_id;

pub use decision::Decision;
