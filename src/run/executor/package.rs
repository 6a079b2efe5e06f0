//! This file turns a job into the messages and files that the Remote Execution API asks for.
//!
//! The program travels with its dynamic loader and its libraries, so a worker needs no toolkit and
//! cannot swap in another version of one. The worker sees this input root:
//!
//! ```text
//! tool/bin/loader     the dynamic loader, which starts the program
//! tool/bin/NAME       the program
//! tool/lib/           its shared libraries
//! tool/libdevice/     its data files
//! nvcache-work/       the job's inputs and outputs
//! ```

use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};

use bstr::{BString, ByteSlice};
use prost::Message;

use super::job::{Job, MAX_RUN_TIME, WORK_DIRECTORY};
use crate::base::digest::Blob;
use crate::base::os::{self, as_path};
use crate::inputs::libraries;
use crate::store::net::reapi::{self, api};

const LOADER: &str = "tool/bin/loader";
const PROGRAM_DIRECTORY: &str = "tool/bin";
const LIBRARY_DIRECTORY: &str = "tool/lib";
const DATA_DIRECTORY: &str = "tool/libdevice";

/// Everything that the service must hold before it can run a job.
pub struct Package<'a> {
    /// The encoded `Action` message, which names all the rest.
    pub action: Blob,
    /// The program and the files that it needs. They are large and the service usually has them,
    /// so they are read only when it does not.
    pub tool_files: HashMap<Blob, PathBuf>,
    /// The job's inputs and the encoded messages.
    pub contents: HashMap<Blob, Cow<'a, [u8]>>,
}

impl<'a> Package<'a> {
    /// Packs a job for the workers that have the given platform `properties`.
    ///
    /// Returns `None` if the job cannot be sent: the program is a script or is statically linked,
    /// one of its files is gone, or some text is not UTF-8, which the protocol requires.
    pub fn new(job: &'a Job, properties: &[(String, String)]) -> Option<Self> {
        let mut input_root = InputTree::default();
        let mut tool_files = HashMap::new();
        for (worker_path, local_path) in list_tool_files(job)? {
            let blob = Blob {
                digest: (job.digest_of)(&local_path)?,
                size: local_path.metadata().ok()?.len(),
            };
            input_root.insert(&worker_path, blob, true);
            tool_files.insert(blob, local_path);
        }
        let mut contents = HashMap::new();
        for (path, content) in &job.inputs {
            let blob = Blob::of(content);
            input_root.insert(&utf8(path)?, blob, false);
            contents.insert(blob, Cow::Borrowed(content.as_ref()));
        }

        let mut add_message = |encoded: Vec<u8>| {
            let blob = Blob::of(&encoded);
            contents.insert(blob, Cow::Owned(encoded));
            blob
        };
        let platform = platform(properties);
        let command = add_message(command(job, &platform)?.encode_to_vec());
        let input_root = input_root.encode(&mut add_message);
        let mut action = api::Action {
            command_digest: Some(reapi::to_api(command)),
            input_root_digest: Some(reapi::to_api(input_root)),
            platform: Some(platform),
            // nvcache stores the result itself, under a key that more calls have in common.
            do_not_cache: true,
            ..Default::default()
        };
        action.timeout.get_or_insert_default().seconds = MAX_RUN_TIME.as_secs() as i64;
        Some(Self {
            action: add_message(action.encode_to_vec()),
            tool_files,
            contents,
        })
    }
}

/// Returns the path in the input root and the local path of each file that the program needs.
fn list_tool_files(job: &Job) -> Option<Vec<(String, PathBuf)>> {
    let list = |loader: &Path, argv: &[BString]| {
        let listed = os::command(loader, argv, Path::new("/"), job.local_env).output();
        let succeeded = listed.ok().filter(|listed| listed.status.success());
        succeeded.map(|listed| listed.stdout).ok_or(())
    };
    let libraries = libraries::of(job.program, list).ok()?;
    let mut files = vec![
        (LOADER.into(), libraries.loader?),
        (program_on_worker(job)?, job.program.into()),
    ];
    for (name, path) in &libraries.needed {
        // The loader does not search its library path for a name that has a slash.
        if !name.contains(&b'/') {
            let worker_path = format!("{LIBRARY_DIRECTORY}/{}", utf8(name)?);
            files.push((worker_path, as_path(path).into()));
        }
    }
    for path in job.data_files {
        let worker_path = format!("{DATA_DIRECTORY}/{}", file_name(path)?);
        files.push((worker_path, path.clone()));
    }
    Some(files)
}

fn program_on_worker(job: &Job) -> Option<String> {
    Some(format!("{PROGRAM_DIRECTORY}/{}", file_name(job.program)?))
}

/// The protocol requires the properties here, and a command's variables and outputs, to be sorted.
fn platform(properties: &[(String, String)]) -> api::Platform {
    let mut sorted = properties.to_vec();
    sorted.sort();
    let properties = sorted
        .into_iter()
        .map(|(name, value)| api::platform::Property { name, value })
        .collect();
    api::Platform { properties }
}

fn command(job: &Job, platform: &api::Platform) -> Option<api::Command> {
    let mut arguments = vec![
        format!("./{LOADER}"),
        "--library-path".into(),
        LIBRARY_DIRECTORY.into(),
        format!("./{}", program_on_worker(job)?),
    ];
    for argument in &job.args {
        arguments.push(utf8(argument)?);
    }
    let mut output_paths: Vec<String> = job.outputs.iter().map(utf8).collect::<Option<_>>()?;
    output_paths.sort();

    #[expect(deprecated, reason = "servers older than v2.2 read the platform here")]
    let command = api::Command {
        arguments,
        environment_variables: environment(job)?,
        output_paths,
        platform: Some(platform.clone()),
        ..Default::default()
    };
    Some(command)
}

fn environment(job: &Job) -> Option<Vec<api::command::EnvironmentVariable>> {
    let mut env = job.env.clone();
    env.set("NVVMIR_LIBRARY_DIR", DATA_DIRECTORY);
    env.set("TMPDIR", WORK_DIRECTORY);
    env.0.sort();
    let mut variables = Vec::new();
    for (name, value) in &env.0 {
        variables.push(api::command::EnvironmentVariable {
            name: utf8(name)?,
            value: utf8(value)?,
        });
    }
    Some(variables)
}

fn utf8(bytes: &BString) -> Option<String> {
    bytes.to_str().ok().map(String::from)
}

fn file_name(path: &Path) -> Option<&str> {
    path.file_name()?.to_str()
}

/// One directory of the input root. The protocol wants a Merkle tree: a message for each directory,
/// which names its files and subdirectories by their digests, in sorted order.
#[derive(Default)]
struct InputTree {
    files: BTreeMap<String, api::FileNode>,
    directories: BTreeMap<String, InputTree>,
}

impl InputTree {
    /// Adds a file at a relative path, together with the directories that lead to it.
    fn insert(&mut self, path: &str, blob: Blob, is_executable: bool) {
        if let Some((name, rest)) = path.split_once('/') {
            let directory = self.directories.entry(name.into()).or_default();
            directory.insert(rest, blob, is_executable);
        } else {
            let file = api::FileNode {
                name: path.into(),
                digest: Some(reapi::to_api(blob)),
                is_executable,
                node_properties: None,
            };
            self.files.insert(path.into(), file);
        }
    }

    /// Encodes this directory and all below it, and returns the blob of this one. Each encoded
    /// directory is handed to `add_message`, which keeps it and returns its blob.
    fn encode(self, add_message: &mut impl FnMut(Vec<u8>) -> Blob) -> Blob {
        let mut message = api::Directory::default();
        message.files.extend(self.files.into_values());
        for (name, directory) in self.directories {
            let blob = directory.encode(add_message);
            message.directories.push(api::DirectoryNode {
                name,
                digest: Some(reapi::to_api(blob)),
            });
        }
        add_message(message.encode_to_vec())
    }
}
