//! This file keeps notes about churn: outputs that miss in build after build because the same input
//! changes each time, as a timestamp in a flag does. `--show-stats` and `doctor` show the notes.

use std::ffi::OsStr;
use std::fs;
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::base::files;

/// This directory has one JSON file for each output that churns.
const DIRECTORY: &str = "v1/churn";
const MAX_NOTES: usize = 1000;

/// An output that keeps missing.
#[derive(Serialize, Deserialize)]
pub struct Churn {
    pub output: String,
    /// The number of misses in a row.
    pub misses: u32,
    /// The inputs that changed every time.
    pub inputs: Vec<String>,
}

/// Writes the note called `name`. Notes are only advice, so a fault is ignored.
pub fn save(cache_dir: &Path, name: &OsStr, churn: &Churn) {
    let directory = cache_dir.join(DIRECTORY);
    let json = serde_json::to_vec(churn).unwrap_or_default();
    let _ = files::write_atomically(&directory.join(name), &directory, &json);
    files::keep_newest(&directory, MAX_NOTES);
}

pub fn remove(cache_dir: &Path, name: &OsStr) {
    let _ = fs::remove_file(cache_dir.join(DIRECTORY).join(name));
}

/// Returns the outputs that keep missing, those with the most misses first.
pub fn churning(cache_dir: &Path) -> Vec<Churn> {
    let mut notes: Vec<Churn> = Vec::new();
    for file in files::children(&cache_dir.join(DIRECTORY)) {
        if let Ok(json) = fs::read(file.path())
            && let Ok(churn) = serde_json::from_slice(&json)
        {
            notes.push(churn);
        }
    }
    notes.sort_by(|a, b| {
        let most_misses_first = b.misses.cmp(&a.misses);
        most_misses_first.then_with(|| a.output.cmp(&b.output))
    });
    notes
}

/// Removes all notes.
pub fn forget_churn(cache_dir: &Path) {
    let _ = fs::remove_dir_all(cache_dir.join(DIRECTORY));
}
