//! This file turns a remote cache's URL and credentials into an operator, which is the opendal
//! crate's client for an object store. A new kind of object store is added here.

use bstr::ByteSlice;
use opendal::{ErrorKind, HttpTransporter, OperationContext, Operator, services};
use opendal_http_transport_reqwest::ReqwestTransport;
use url::{Position, Url};

use crate::config::Service;
use crate::net::{self, Failure};
use crate::os::Env;
use crate::store::layout;

const CREDENTIAL_VARIABLES: &[&str] = &[
    "AWS_ACCESS_KEY_ID",
    "AWS_SECRET_ACCESS_KEY",
    "AWS_SESSION_TOKEN",
    "AWS_PROFILE",
    "AWS_REGION",
    "AWS_DEFAULT_REGION",
    "AWS_ENDPOINT_URL",
    "AWS_ENDPOINT_URL_S3",
    "AWS_EC2_METADATA_DISABLED",
    "REDISCLI_AUTH",
];

/// opendal has no error kind for HTTP's status 401 or for Redis's refusals of a password. They show
/// only as these words in the text of its errors.
const SIGNS_OF_REFUSAL: &[&str] = &["401", "noauth", "wrongpass", "authentication"];

/// The operators for one service.
pub struct Operators {
    pub main: Operator,
    /// For an HTTP server, a second operator that creates directories before it writes. A WebDAV
    /// server needs that. A plain server makes directories by itself, and refuses the request.
    pub webdav: Option<Operator>,
}

/// The certificates that an HTTP client trusts if the settings name no CA file.
#[derive(Clone, Copy, PartialEq)]
enum DefaultRoots {
    System,
    /// Plain HTTP needs none, and must also work on a machine that has none installed.
    Empty,
}

impl Operators {
    pub fn new(service: &Service, credentials: &Env) -> Result<Self, Failure> {
        let url = net::service::parse_url(service)?;
        let main = match url.scheme() {
            "file" => directory(&url)?,
            "redis" | "rediss" => redis(&url, credentials)?,
            "s3" => s3(service, &url, credentials)?,
            "http" => return http(service, &url, DefaultRoots::Empty),
            "https" => return http(service, &url, DefaultRoots::System),
            other => {
                return Err(Failure::other(format!(
                    "the scheme {other} is not one of s3, redis(s), http(s), grpc(s) and file"
                )));
            }
        };
        Ok(Self { main, webdav: None })
    }
}

/// Returns the part of a call's environment that says how to reach the service.
pub fn credentials(env: &Env) -> Env {
    let mut variables = Vec::new();
    for &name in CREDENTIAL_VARIABLES {
        if let Some(value) = env.non_empty(name) {
            variables.push((name.into(), value.into()));
        }
    }
    Env(variables)
}

/// Converts an error of opendal. Its text may quote credentials, so it is searched but not shown.
pub fn failure(error: opendal::Error) -> Failure {
    if let Some(cause) = net::system_cause(&error) {
        return cause;
    }
    let text = error.to_string().to_lowercase();
    let is_refusal = error.kind() == ErrorKind::PermissionDenied
        || SIGNS_OF_REFUSAL.iter().any(|sign| text.contains(sign));
    if text.contains("connection refused") {
        Failure::other("connection refused")
    } else if is_refusal {
        Failure::other("the credentials were refused")
    } else if text.contains("credential") {
        Failure::other("no credentials were found")
    } else {
        Failure::other(format!("the request failed ({})", error.kind()))
    }
}

fn directory(url: &Url) -> Result<Operator, Failure> {
    let root = percent_decode(url.path());
    let staging = format!("{root}/{}/tmp", layout::ROOT);
    let builder = services::Fs::default()
        .root(&root)
        .atomic_write_dir(&staging);
    Operator::new(builder).map_err(failure)
}

fn redis(url: &Url, credentials: &Env) -> Result<Operator, Failure> {
    let database = match percent_decode(url.path()).trim_matches('/') {
        "" => 0,
        number => number
            .parse()
            .map_err(|_| Failure::other("the URL's path is not a database number"))?,
    };
    let password = password(url).or_else(|| variable(credentials, "REDISCLI_AUTH"));
    let builder = services::Redis::default()
        .endpoint(&address(url))
        .root("nvcache")
        .db(database)
        .username(&percent_decode(url.username()))
        .password(&password.unwrap_or_default());
    Operator::new(builder).map_err(failure)
}

fn s3(service: &Service, url: &Url, credentials: &Env) -> Result<Operator, Failure> {
    let variable = |name| variable(credentials, name);
    let endpoint = query_option(url, "endpoint")
        .or_else(|| variable("AWS_ENDPOINT_URL_S3"))
        .or_else(|| variable("AWS_ENDPOINT_URL"));
    let region = query_option(url, "region")
        .or_else(|| variable("AWS_REGION"))
        .or_else(|| variable("AWS_DEFAULT_REGION"));

    // The builder treats an empty value as one that is not set.
    let mut builder = services::S3::default()
        .bucket(url.host_str().unwrap_or_default())
        .root(&percent_decode(url.path()))
        .endpoint(&endpoint.unwrap_or_default())
        .region(region.as_deref().unwrap_or("us-east-1"))
        .session_token(&variable("AWS_SESSION_TOKEN").unwrap_or_default())
        .profile(&variable("AWS_PROFILE").unwrap_or_default());
    if let Some(key_id) = variable("AWS_ACCESS_KEY_ID")
        && let Some(secret) = variable("AWS_SECRET_ACCESS_KEY")
    {
        // The call's own keys must win over any that the server process could find by itself.
        builder = builder
            .access_key_id(&key_id)
            .secret_access_key(&secret)
            .disable_config_load()
            .disable_ec2_metadata();
    }
    let metadata_disabled = variable("AWS_EC2_METADATA_DISABLED").unwrap_or_default();
    if metadata_disabled.eq_ignore_ascii_case("true") {
        builder = builder.disable_ec2_metadata();
    }
    if query_option(url, "anonymous").is_some() {
        builder = builder.skip_signature();
    }
    let operator = Operator::new(builder).map_err(failure)?;
    Ok(operator.with_context(http_context(service, DefaultRoots::System)?))
}

fn http(service: &Service, url: &Url, roots: DefaultRoots) -> Result<Operators, Failure> {
    let context = http_context(service, roots)?;
    let builder = || {
        services::Webdav::default()
            .endpoint(&address(url))
            .root(&percent_decode(url.path()))
            .username(&percent_decode(url.username()))
            .password(&password(url).unwrap_or_default())
    };
    let plain = Operator::new(builder().disable_create_dir(true)).map_err(failure)?;
    let webdav = Operator::new(builder().disable_create_dir(false)).map_err(failure)?;
    Ok(Operators {
        main: plain.with_context(context.clone()),
        webdav: Some(webdav.with_context(context)),
    })
}

/// Makes opendal use an HTTP client that has the user's headers and certificates.
fn http_context(service: &Service, roots: DefaultRoots) -> Result<OperationContext, Failure> {
    let mut builder = reqwest::Client::builder().default_headers(net::service::headers(service)?);
    if let Some(pem) = net::service::read_ca(service)? {
        let certificates = reqwest::Certificate::from_pem_bundle(&pem)
            .map_err(|_| Failure::other("the CA file is not PEM"))?;
        builder = builder.tls_certs_only(certificates);
    } else if roots == DefaultRoots::Empty {
        builder = builder.tls_certs_only([]);
    }
    let client = builder
        .build()
        .map_err(|error| Failure::other(format!("cannot set up TLS: {error}")))?;
    let transport = HttpTransporter::new(ReqwestTransport::new(client));
    Ok(OperationContext::new().with_http_transport(transport))
}

/// Returns the URL's scheme, host and port, without its credentials and its path.
fn address(url: &Url) -> String {
    let host_and_port = &url[Position::BeforeHost..Position::AfterPort];
    format!("{}://{host_and_port}", url.scheme())
}

fn password(url: &Url) -> Option<String> {
    url.password().map(percent_decode)
}

fn query_option(url: &Url, wanted: &str) -> Option<String> {
    let (_name, value) = url.query_pairs().find(|(name, _value)| name == wanted)?;
    Some(value.into_owned())
}

fn variable(credentials: &Env, name: &str) -> Option<String> {
    let value = credentials.get(name)?;
    Some(value.to_str_lossy().into_owned())
}

fn percent_decode(text: &str) -> String {
    percent_encoding::percent_decode_str(text)
        .decode_utf8_lossy()
        .into()
}
