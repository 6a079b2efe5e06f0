//! These tests make seeded random sequences of calls, and compare each result with nvcc's. `edits`
//! varies the sources and flags, and `world` varies everything around them.
//!
//! A cache that always fell back would match nvcc too. So a call may warn or fall back only for a
//! cause that the test injected, and a share of the calls must be hits.
//!
//! `TEST_CALLS` sets the length, `TEST_SEED` the sequence, and `TEST_WORKERS` how many sequences
//! run at once. `TEST_CHANGES` chooses the kinds of change that `world` makes.

mod attempt;
mod edits;
pub mod settings;
mod subjects;
mod world;
