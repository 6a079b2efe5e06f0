//! A call's own temporary directory, which holds the workspace of each of its actions.

use std::path::PathBuf;

use bstr::BStr;
use tempfile::TempDir;

use crate::bypass::{Bypass, Reason};
use crate::os::{Env, as_path};

pub fn make_scratch(env: &Env) -> Result<TempDir, Bypass> {
    let parent: PathBuf = match env.get("TMPDIR") {
        Some(directory) if is_plain(directory) => as_path(directory).components().collect(),
        _ => "/tmp".into(),
    };
    let mut builder = tempfile::Builder::new();
    let made = builder.prefix("nvcache-").rand_bytes(8).tempdir_in(&parent);
    made.map_err(|error| {
        Reason::Fault.because(format!("cannot write to {}: {error}", parent.display()))
    })
}

/// The path goes through nvcc's shell lines and into generated C, so it must need no escapes.
fn is_plain(path: &BStr) -> bool {
    let is_plain_byte = |byte: &u8| byte.is_ascii_alphanumeric() || b"/._-".contains(byte);
    path.starts_with(b"/") && path.len() < 1000 && path.iter().all(is_plain_byte)
}
