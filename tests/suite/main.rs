//! Black-box tests, with plain nvcc as the oracle. `integration/test` installs what they need and runs them.

mod support;

mod build_systems;
mod checkouts;
mod command_lines;
mod differential;
mod executor;
mod explain;
mod faults;
mod ggml;
mod library;
mod manage;
mod modes;
mod module_id;
mod options;
mod ptxas;
mod remote;
mod reuse;
mod scheduling;
mod server;
mod stale;
