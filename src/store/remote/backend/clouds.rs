//! This file describes a bucket of Amazon S3, Google Cloud Storage or Azure Blob Storage to opendal.

use opendal::services::{Azblob, Gcs, S3};
use reqsign_core::Context;
use url::Url;

use super::credentials::{CallEnvironment, any_variable, google_key_file, variable};
use crate::base::os::Env;
use crate::store::net::service::{is_on, option, percent_decode};
use crate::store::net::{NetFailure, RUNTIME};

const DEFAULT_REGION: &str = "us-east-1";

/// The builders of opendal treat an empty value as one that is not set.
pub fn s3(url: &Url, env: &Env) -> Result<S3, NetFailure> {
    let context = CallEnvironment(env.clone()).context(Context::new());
    // An unreadable AWS config file is ignored, since the variables may give every setting.
    let profile = RUNTIME
        .block_on(reqsign_aws_v4::SharedConfig::new().load(&context))
        .ok();
    let of_profile = |key| Some(profile.as_ref()?.get(key)?.to_owned());
    let endpoint = option(url, "endpoint")
        .or_else(|| any_variable(env, &["AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"]))
        .or_else(|| of_profile("endpoint_url"));
    let region = option(url, "region")
        .or_else(|| any_variable(env, &["AWS_REGION", "AWS_DEFAULT_REGION"]))
        .or_else(|| of_profile("region"));

    // The region also says where a web identity is exchanged for a role.
    let mut caller = CallEnvironment(env.clone());
    if let Some(region) = &region {
        caller.0.set("AWS_REGION", region);
    }
    let mut provider = reqsign_aws_v4::DefaultCredentialProvider::builder();
    if variable(env, "AWS_EC2_METADATA_DISABLED").is_some_and(|it| it.eq_ignore_ascii_case("true"))
    {
        provider = provider.no_imds();
    }
    let mut builder = S3::default()
        .bucket(url.host_str().unwrap_or_default())
        .root(&percent_decode(url.path()))
        .endpoint(&endpoint.unwrap_or_default())
        .region(region.as_deref().unwrap_or(DEFAULT_REGION))
        .disable_config_load()
        .credential_provider_chain(caller.chain(provider.build()));
    match option(url, "addressing").as_deref() {
        None | Some("path") => {}
        Some("virtual") => builder = builder.enable_virtual_host_style(),
        Some(_) => return Err(NetFailure::other("addressing is neither path nor virtual")),
    }
    if is_on(url, "anonymous") {
        builder = builder.skip_signature();
    }
    Ok(builder)
}

pub fn google(url: &Url, env: &Env) -> Gcs {
    let emulator = variable(env, "STORAGE_EMULATOR_HOST").map(|host| {
        if host.contains("://") {
            host
        } else {
            format!("http://{host}")
        }
    });
    let token = any_variable(
        env,
        &["GOOGLE_OAUTH_ACCESS_TOKEN", "CLOUDSDK_AUTH_ACCESS_TOKEN"],
    );
    let key_file = google_key_file(env);
    let has_credentials = token.is_some() || key_file.is_some();
    let is_anonymous = is_on(url, "anonymous") || (emulator.is_some() && !has_credentials);

    let mut builder = Gcs::default()
        .bucket(url.host_str().unwrap_or_default())
        .root(&percent_decode(url.path()))
        .endpoint(&option(url, "endpoint").or(emulator).unwrap_or_default())
        .credential_path(&key_file.unwrap_or_default().to_string_lossy())
        // opendal would look in the environment of this process.
        .disable_config_load();
    if has_credentials {
        // If the call's own credentials fail, it must not act as the machine instead.
        builder = builder.disable_vm_metadata();
    }
    if let Some(token) = token {
        builder = builder.token(token);
    }
    if is_anonymous {
        builder = builder.skip_signature();
    }
    builder
}

pub fn azure(url: &Url, env: &Env) -> Result<Azblob, NetFailure> {
    let mut builder = match variable(env, "AZURE_STORAGE_CONNECTION_STRING") {
        Some(text) => Azblob::from_connection_string(&text)
            .map_err(|_| NetFailure::other("AZURE_STORAGE_CONNECTION_STRING is not valid"))?,
        None => azure_account(env)?,
    };
    if is_on(url, "anonymous") {
        builder = builder.skip_signature();
    }
    Ok(builder
        .container(url.host_str().unwrap_or_default())
        .root(&percent_decode(url.path()))
        .endpoint(&option(url, "endpoint").unwrap_or_default()))
}

fn azure_account(env: &Env) -> Result<Azblob, NetFailure> {
    let account = any_variable(
        env,
        &["AZURE_STORAGE_ACCOUNT", "AZURE_STORAGE_ACCOUNT_NAME"],
    );
    let account = account.ok_or_else(|| {
        NetFailure::other(
            "neither AZURE_STORAGE_ACCOUNT nor AZURE_STORAGE_CONNECTION_STRING is set",
        )
    })?;
    let builder = Azblob::default()
        .account_name(&account)
        .endpoint(&format!("https://{account}.blob.core.windows.net"));
    if let Some(key) = any_variable(env, &["AZURE_STORAGE_KEY", "AZURE_STORAGE_ACCOUNT_KEY"]) {
        return Ok(builder.account_key(&key));
    }
    if let Some(token) = variable(env, "AZURE_STORAGE_SAS_TOKEN") {
        return Ok(builder.sas_token(token.trim_start_matches('?')));
    }
    let provider = reqsign_azure_storage::DefaultCredentialProvider::new();
    Ok(builder.credential_provider_chain(CallEnvironment(env.clone()).chain(provider)))
}
