//! This file takes the credentials for a remote cache from a call's environment. The server's own
//! environment is that of whichever call started it, so the cloud libraries must not look there.

use std::collections::HashMap;
use std::fmt::{self, Debug};
use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use bstr::ByteSlice;
use reqsign_core::{
    CommandExecute, CommandOutput, Context, ProvideCredential, ProvideCredentialChain, StaticEnv,
};
use reqsign_file_read_tokio::TokioFileRead;
use url::Position;

use crate::base::codec;
use crate::base::digest::Digest;
use crate::base::os::{Env, as_bytes, as_path};
use crate::config::Service;
use crate::store::net;

/// Calls share a client if they agree in the variables that have these prefixes.
const PREFIXES: &[&str] = &[
    "AWS_",
    "AZURE_",
    "GOOGLE_",
    "CLOUDSDK_AUTH_",
    "STORAGE_EMULATOR_HOST",
    "REDISCLI_AUTH",
];
/// With the URL, these say which server a bucket is on.
const PLACE_VARIABLES: &[&str] = &[
    "AWS_ENDPOINT_URL",
    "AWS_ENDPOINT_URL_S3",
    "AWS_PROFILE",
    "AZURE_STORAGE_ACCOUNT",
    "AZURE_STORAGE_ACCOUNT_NAME",
    "STORAGE_EMULATOR_HOST",
];
/// These name files, perhaps relative to the caller's directory.
const FILE_VARIABLES: &[&str] = &[
    "AWS_CONFIG_FILE",
    "AWS_SHARED_CREDENTIALS_FILE",
    "AWS_WEB_IDENTITY_TOKEN_FILE",
    "AZURE_CLIENT_CERTIFICATE_PATH",
    "AZURE_FEDERATED_TOKEN_FILE",
    "CLOUDSDK_CONFIG",
    GOOGLE_KEY_VARIABLE,
];
const GOOGLE_KEY_VARIABLE: &str = "GOOGLE_APPLICATION_CREDENTIALS";

/// Returns the environment with absolute names for its files, so that it holds in any directory.
pub fn anchored(env: &Env, cwd: &Path) -> Env {
    let mut anchored = env.clone();
    for name in FILE_VARIABLES {
        // The libraries put the home directory in the place of a tilde.
        if let Some(path) = env.non_empty(name).filter(|path| !path.starts_with(b"~")) {
            anchored.set(name, as_bytes(&cwd.join(as_path(path))));
        }
    }
    anchored
}

/// Returns all that says how to reach the service: a part of the anchored environment, and the state
/// of each file of credentials. A login tool rewrites such a file, but a client reads it only once.
pub fn of(service: &Service, env: &Env) -> Env {
    let mut variables = env.0.clone();
    variables.retain(|(name, _)| PREFIXES.iter().any(|prefix| name.starts_with_str(prefix)));
    variables.sort();
    for path in files(service, env) {
        let state = |file: Metadata| (file.ino(), file.len(), file.ctime(), file.ctime_nsec());
        let state = codec::encode(&path.metadata().ok().map(state));
        variables.push((as_bytes(&path).into(), state.into()));
    }
    Env(variables)
}

fn files(service: &Service, env: &Env) -> Vec<PathBuf> {
    let of_aws = |name, default| match env.non_empty(name) {
        Some(path) => match path.strip_prefix(b"~/") {
            Some(in_home) => Some(env.home()?.join(as_path(in_home))),
            None => Some(as_path(path).into()),
        },
        None => Some(env.home()?.join(".aws").join(default)),
    };
    let files = match service.url.split_once(':') {
        Some(("s3", _)) => vec![
            of_aws("AWS_CONFIG_FILE", "config"),
            of_aws("AWS_SHARED_CREDENTIALS_FILE", "credentials"),
        ],
        Some(("gs", _)) => vec![google_key_file(env)],
        _ => Vec::new(),
    };
    files.into_iter().flatten().collect()
}

/// Returns the file that the variable names, or else the one that `gcloud` has left, if there is one.
pub fn google_key_file(env: &Env) -> Option<PathBuf> {
    if let Some(path) = env.non_empty(GOOGLE_KEY_VARIABLE) {
        return Some(as_path(path).into());
    }
    let directory = match env.non_empty("CLOUDSDK_CONFIG") {
        Some(directory) => as_path(directory).into(),
        None => env.home()?.join(".config/gcloud"),
    };
    Some(directory.join("application_default_credentials.json")).filter(|file| file.exists())
}

/// Tells one remote cache from another, but stays the same when a password or a token changes.
pub fn place(service: &Service, env: &Env) -> Digest {
    let url = net::service::parse_url(service).ok();
    let address = url.as_ref().map(|url| {
        let place = url[Position::BeforeHost..Position::AfterPath].trim_end_matches('/');
        format!("{}://{place}", url.scheme())
    });
    let endpoint = url.and_then(|url| net::service::option(&url, "endpoint"));
    let connection = variable(env, "AZURE_STORAGE_CONNECTION_STRING").unwrap_or_default();
    let is_public = |part: &&str| part.starts_with("AccountName=") || part.contains("Endpoint=");

    let mut parts = vec![address.unwrap_or_default(), endpoint.unwrap_or_default()];
    parts.extend(connection.split(';').filter(is_public).map(String::from));
    parts.extend(
        PLACE_VARIABLES
            .iter()
            .map(|name| variable(env, name).unwrap_or_default()),
    );
    Digest::of_parts(parts)
}

pub fn variable(env: &Env, name: &str) -> Option<String> {
    Some(env.non_empty(name)?.to_string())
}

/// Returns the first of the variables that is set.
pub fn any_variable(env: &Env, names: &[&str]) -> Option<String> {
    names.iter().find_map(|name| variable(env, name))
}

/// A call's environment, for reading files and for running programs such as `credential_process`.
#[derive(Clone)]
pub struct CallEnvironment(pub Env);

impl Debug for CallEnvironment {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("CallEnvironment")
    }
}

impl CallEnvironment {
    pub fn context(&self, base: Context) -> Context {
        let set = self.0.0.iter().filter(|(_, value)| !value.is_empty());
        let envs: HashMap<_, _> = set
            .map(|(name, value)| (name.to_string(), value.to_string()))
            .collect();
        let home_dir = self.0.home();
        base.with_env(StaticEnv { home_dir, envs })
            .with_file_read(TokioFileRead)
            .with_command_execute(self.clone())
    }

    /// Makes `provider` look for credentials as the caller itself would.
    pub fn chain<P: ProvideCredential>(self, provider: P) -> ProvideCredentialChain<P::Credential> {
        ProvideCredentialChain::new().push(InCallEnvironment(self, provider))
    }
}

impl CommandExecute for CallEnvironment {
    async fn command_execute(
        &self,
        program: &str,
        args: &[&str],
    ) -> reqsign_core::Result<CommandOutput> {
        let mut command = tokio::process::Command::new(program);
        command.args(args).env_clear().envs(self.0.pairs());
        let output = command
            .stdin(Stdio::null())
            .kill_on_drop(true)
            .output()
            .await?;
        Ok(CommandOutput {
            status: output.status.code().unwrap_or(-1),
            stdout: output.stdout,
            stderr: output.stderr,
        })
    }
}

#[derive(Debug)]
struct InCallEnvironment<P>(CallEnvironment, P);

impl<P: ProvideCredential> ProvideCredential for InCallEnvironment<P> {
    type Credential = P::Credential;

    async fn provide_credential(
        &self,
        context: &Context,
    ) -> reqsign_core::Result<Option<P::Credential>> {
        let Self(caller, provider) = self;
        provider
            .provide_credential(&caller.context(context.clone()))
            .await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn google_s_file_is_looked_for_in_the_caller_s_home_and_directory() {
        let home = tempfile::tempdir().unwrap();
        let mut env = Env::default();
        env.set("HOME", as_bytes(home.path()));
        let found = |env: &Env| google_key_file(&anchored(env, Path::new("/build")));
        assert_eq!(found(&env), None);

        let login = home
            .path()
            .join(".config/gcloud/application_default_credentials.json");
        std::fs::create_dir_all(login.parent().unwrap()).unwrap();
        std::fs::write(&login, "{}").unwrap();
        assert_eq!(found(&env), Some(login));

        env.set(GOOGLE_KEY_VARIABLE, "keys/ci.json");
        assert_eq!(found(&env), Some("/build/keys/ci.json".into()));
    }
}
