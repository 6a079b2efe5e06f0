//! This module looks after the cache: its entries, its bundles, its settings and its server.

pub mod bundles;
pub mod configure;
pub mod control;
pub mod manage;
