//! This folder lists every change that the test can make.
//!
//! Changes can meet in one episode, so each has file names and macros of its own. Each makes the
//! source depend on what it varies, so that a stale result is a wrong one.

mod compilers;
mod links;
mod search;
mod shortages;
mod surroundings;

use super::facts::Change;

pub fn all() -> impl Iterator<Item = &'static Change> {
    let lists = [
        links::CHANGES,
        search::CHANGES,
        compilers::CHANGES,
        surroundings::CHANGES,
        shortages::CHANGES,
    ];
    lists.into_iter().flatten()
}
