//! Runs a tool on a Remote Execution API service. The tool, its loader and its libraries travel in the input root.

mod operation;
mod tree;

use std::borrow::Cow;
use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use bstr::{BString, ByteSlice};
use futures::future::try_join_all;
use prost::Message;

use super::{Cancelled, libraries};
use crate::config::{Config, Service};
use crate::digest::Digest;
use crate::net::breaker::Breaker;
use crate::net::reapi::{self, Connection, api};
use crate::net::{self, Failure, RUNTIME};
use crate::os::{Env, lock};
use crate::store::{Blob, RemoteFault};
use tree::Tree;

const ROLE: &str = "executor";
/// Where inputs and outputs are, relative to the input root.
pub const WORK_DIRECTORY: &str = "nvcache-work";
const LOADER: &str = "tool/bin/loader";

pub struct RemoteJob<'a> {
    pub program: &'a Path,
    /// These go into the `libdevice` directory beside the program's.
    pub data_files: &'a [PathBuf],
    pub args: Vec<BString>,
    /// For finding the program's libraries here.
    pub local_env: &'a Env,
    pub env: Env,
    pub inputs: Vec<(BString, Cow<'a, [u8]>)>,
    pub outputs: Vec<BString>,
    pub digest_of: &'a dyn Fn(&Path) -> Option<Digest>,
}

pub struct RemoteResult {
    pub stdout: Vec<u8>,
    pub stderr: Vec<u8>,
    pub outputs: HashMap<BString, Vec<u8>>,
}

#[derive(Default)]
pub struct Executors(Mutex<Vec<Arc<Executor>>>);

pub struct Executor {
    service: Service,
    properties: Vec<(String, String)>,
    connection: Result<Connection, Failure>,
    breaker: Breaker,
    /// Stages that start together upload their tools once.
    uploading_tools: tokio::sync::Mutex<()>,
}

/// An action, ready to be sent.
struct Prepared<'a> {
    action: Blob,
    tools: HashMap<Blob, PathBuf>,
    contents: Vec<(Blob, Cow<'a, [u8]>)>,
}

impl Executors {
    pub fn get(&self, config: &Config) -> Option<Arc<Executor>> {
        let (service, mut known) = (config.executor.as_ref()?, lock(&self.0));
        if let Some(executor) = known.iter().find(|known| {
            known.service == *service && known.properties == config.executor_properties
        }) {
            return Some(executor.clone());
        }
        if known.len() >= 8 {
            known.clear();
        }
        known.push(Arc::new(Executor {
            service: service.clone(),
            properties: config.executor_properties.clone(),
            connection: Connection::new(service),
            breaker: Breaker::new(&config.dir, ROLE, service, &[]),
            uploading_tools: Default::default(),
        }));
        known.last().cloned()
    }
}

/// Asks the service whether it executes, however it fared lately.
pub fn check(service: &Service) -> Result<(), String> {
    let capabilities =
        Connection::new(service).and_then(|connection| RUNTIME.block_on(connection.capabilities()));
    let executes = |all: api::ServerCapabilities| {
        all.execution_capabilities
            .filter(|execution| execution.exec_enabled)
            .map(drop)
            .ok_or("it does not execute actions".into())
    };
    capabilities
        .and_then(executes)
        .map_err(|failure| net::describe(ROLE, service, &failure))
}

impl Executor {
    /// `None` if the job cannot be sent, was cancelled, or failed there. A failure is only believed when it is local.
    pub fn run(
        &self,
        job: &RemoteJob,
        cancelled: Cancelled,
    ) -> Result<Option<RemoteResult>, RemoteFault> {
        if self.breaker.is_resting() {
            return Err(RemoteFault::Resting);
        }
        let Some(prepared) = self.prepare(job) else {
            return Ok(None);
        };
        let result = self
            .connection
            .as_ref()
            .map_err(Clone::clone)
            .and_then(|connection| {
                RUNTIME.block_on(async {
                    tokio::select! {
                        uploaded = self.upload(connection, &prepared) => uploaded?,
                        () = operation::until(cancelled) => return Ok(None),
                    }
                    match operation::execute(connection, prepared.action, cancelled).await? {
                        Some(result) if result.exit_code == 0 => {
                            download(connection, result, &job.outputs).await.map(Some)
                        }
                        _ => Ok(None),
                    }
                })
            });
        result.map_err(|failure| match self.breaker.trip() {
            true => RemoteFault::New(net::describe(
                ROLE,
                &self.service,
                &format!("{failure}; compiling here for a minute"),
            )),
            false => RemoteFault::Resting,
        })
    }

    /// `None` for what the protocol cannot carry, such as names that are not UTF-8.
    fn prepare<'a>(&self, job: &'a RemoteJob) -> Option<Prepared<'a>> {
        let text = |bytes: &BString| bytes.to_str().ok().map(String::from);
        let name = |path: &Path| path.file_name()?.to_str().map(String::from);
        let libraries = libraries::of(job.program, Path::new("/"), job.local_env).ok()?;
        let program = format!("tool/bin/{}", name(job.program)?);
        let mut shipped = vec![
            (LOADER.to_owned(), libraries.loader?),
            (program.clone(), job.program.into()),
        ];
        for (needed, path) in libraries
            .needed
            .iter()
            .filter(|(needed, _)| !needed.contains(&b'/'))
        {
            shipped.push((
                format!("tool/lib/{}", text(needed)?),
                crate::os::as_path(path).into(),
            ));
        }
        for path in job.data_files {
            shipped.push((format!("tool/libdevice/{}", name(path)?), path.clone()));
        }
        let (mut tree, mut tools, mut contents) = (Tree::default(), HashMap::new(), Vec::new());
        for (place, path) in shipped {
            let blob = Blob {
                digest: (job.digest_of)(&path)?,
                size: path.metadata().ok()?.len(),
            };
            tree.insert(&place, blob, true);
            tools.insert(blob, path);
        }
        for (path, bytes) in &job.inputs {
            contents.push((Blob::of(bytes), Cow::Borrowed(&bytes[..])));
            tree.insert(&text(path)?, contents.last()?.0, false);
        }

        let mut env = job.env.clone();
        env.set("NVVMIR_LIBRARY_DIR", "tool/libdevice");
        env.set("TMPDIR", WORK_DIRECTORY);
        env.0.sort();
        let variable = |(name, value): &(BString, BString)| {
            Some(api::command::EnvironmentVariable {
                name: text(name)?,
                value: text(value)?,
            })
        };
        let mut properties = self.properties.clone();
        properties.sort();
        let platform = api::Platform {
            properties: properties
                .into_iter()
                .map(|(name, value)| api::platform::Property { name, value })
                .collect(),
        };
        let mut output_paths = job.outputs.iter().map(text).collect::<Option<Vec<_>>>()?;
        output_paths.sort();
        let launch = [
            format!("./{LOADER}"),
            "--library-path".into(),
            "tool/lib".into(),
            format!("./{program}"),
        ];
        #[expect(deprecated, reason = "servers older than v2.2 read the platform here")]
        let command = api::Command {
            arguments: launch
                .into_iter()
                .map(Some)
                .chain(job.args.iter().map(text))
                .collect::<Option<_>>()?,
            environment_variables: env.0.iter().map(variable).collect::<Option<_>>()?,
            output_paths,
            platform: Some(platform.clone()),
            ..Default::default()
        };
        let mut add = |encoded: Vec<u8>| {
            let blob = Blob::of(&encoded);
            contents.push((blob, encoded.into()));
            blob
        };
        let (command_digest, input_root_digest) = (
            Some(reapi::to_api(add(command.encode_to_vec()))),
            Some(reapi::to_api(tree.encode(&mut add))),
        );
        // Results are cached by nvcache, under keys that are the same for more calls.
        let action = api::Action {
            command_digest,
            input_root_digest,
            platform: Some(platform),
            do_not_cache: true,
            ..Default::default()
        };
        Some(Prepared {
            action: add(action.encode_to_vec()),
            tools,
            contents,
        })
    }

    async fn upload(
        &self,
        connection: &Connection,
        prepared: &Prepared<'_>,
    ) -> Result<(), Failure> {
        if !connection
            .missing(prepared.tools.keys().copied())
            .await?
            .is_empty()
        {
            let _turn = self.uploading_tools.lock().await;
            for blob in connection.missing(prepared.tools.keys().copied()).await? {
                let content = prepared
                    .tools
                    .get(&blob)
                    .and_then(|path| std::fs::read(path).ok());
                connection
                    .write(blob, content.ok_or("a tool cannot be read")?)
                    .await?;
            }
        }
        connection
            .upload(
                &prepared
                    .contents
                    .iter()
                    .map(|(blob, bytes)| (*blob, &bytes[..]))
                    .collect(),
            )
            .await
    }
}

async fn download(
    connection: &Connection,
    result: api::ActionResult,
    wanted: &[BString],
) -> Result<RemoteResult, Failure> {
    let fetch = async |digest: Option<&api::Digest>, inline: &[u8]| -> Result<Vec<u8>, Failure> {
        let Some(digest) = digest else {
            return Ok(inline.to_vec());
        };
        let blob = reapi::from_api(digest).ok_or("a digest is not valid")?;
        let content = if inline.is_empty() {
            connection.read(blob).await?
        } else {
            Some(inline.to_vec())
        };
        content
            .filter(|content| Blob::of(content) == blob)
            .ok_or("an output is missing or damaged".into())
    };
    // Only what was asked for is taken, so a server cannot name a file.
    let files = result
        .output_files
        .iter()
        .filter(|file| wanted.iter().any(|path| *path == file.path));
    let outputs = try_join_all(files.map(async |file| {
        Ok::<_, Failure>((
            file.path.as_str().into(),
            fetch(file.digest.as_ref(), &file.contents).await?,
        ))
    }));
    let (stdout, stderr) = (
        fetch(result.stdout_digest.as_ref(), &result.stdout_raw),
        fetch(result.stderr_digest.as_ref(), &result.stderr_raw),
    );
    let (outputs, stdout, stderr) = tokio::try_join!(outputs, stdout, stderr)?;
    Ok(RemoteResult {
        stdout,
        stderr,
        outputs: outputs.into_iter().collect(),
    })
}
