//! These tests take too long for every change, or need something that no script can install.
//! `integration/test` leaves them out unless it is asked for them.

mod ggml;
mod mutations;
mod options;
mod own_remote;
mod real_edits;
