//! This module exports a part of the local store as one file, called a bundle, and imports such
//! files.

mod export;
mod format;
mod import;
mod since_import;
