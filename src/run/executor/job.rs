//! This file defines what an executor is asked to run, and what it gives back.

use std::borrow::Cow;
use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use bstr::BString;

use crate::base::digest::Digest;
use crate::base::os::Env;

/// The directory for a job's inputs and outputs, relative to where the executor starts the program.
pub const WORK_DIRECTORY: &str = "nvcache-work";

/// An action's limit. A service's default may be too short, and it refuses a limit above its own.
pub const MAX_RUN_TIME: Duration = Duration::from_secs(15 * 60);

/// One run of a program on an executor.
pub struct Job<'a> {
    /// The program's path on this machine.
    pub program: &'a Path,
    /// Local files that the program expects in a `libdevice` directory beside its own directory.
    pub data_files: &'a [PathBuf],
    /// The arguments that follow the program's name.
    pub args: Vec<BString>,
    /// The environment in which the program's libraries are looked up on this machine.
    pub local_env: &'a Env,
    /// The environment that the program gets on the executor.
    pub env: Env,
    /// The path on the executor and the content of each input file.
    pub inputs: Vec<(BString, Cow<'a, [u8]>)>,
    /// The paths on the executor of the files to bring back.
    pub outputs: Vec<BString>,
    /// Returns a local file's digest. The caller remembers digests, because compilers are large.
    pub digest_of: &'a dyn Fn(&Path) -> Option<Digest>,
}

pub enum JobEnding {
    Succeeded(JobOutputs),
    /// The program failed. That may be the worker's fault, so only a local run may report it.
    Failed,
    /// The job cannot be sent, it was cancelled, or the executor is resting after a fault.
    NotRun,
    /// The executor has failed, and starts to rest. The text is a warning for the user.
    Fault(String),
}

/// What a job that succeeded has written.
pub struct JobOutputs {
    pub stdout: Vec<u8>,
    pub stderr: Vec<u8>,
    /// The content of each of the job's outputs that the program wrote, by its path.
    pub outputs: HashMap<BString, Vec<u8>>,
}
