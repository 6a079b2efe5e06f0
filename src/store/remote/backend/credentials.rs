//! This file takes the credentials for a remote cache from a call's environment. The server's own
//! environment is that of whichever call started it, so the cloud libraries must not look there.

use std::collections::HashMap;
use std::fmt::{self, Debug};
use std::process::Stdio;

use bstr::ByteSlice;
use reqsign_core::{
    CommandExecute, CommandOutput, Context, ProvideCredential, ProvideCredentialChain, StaticEnv,
};
use reqsign_file_read_tokio::TokioFileRead;
use url::Position;

use crate::base::digest::Digest;
use crate::base::os::Env;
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

/// Returns the part of a call's environment that says how to reach the service.
pub fn of(env: &Env) -> Env {
    let mut variables = env.0.clone();
    variables.retain(|(name, _)| PREFIXES.iter().any(|prefix| name.starts_with_str(prefix)));
    variables.sort();
    Env(variables)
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
