//! S3, Redis, HTTP and shared directories, through opendal. Objects are named and packed as in the local store.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use bstr::ByteSlice;
use futures::TryStreamExt;
use opendal::{ErrorKind, HttpTransporter, OperationContext, Operator, services};
use opendal_http_transport_reqwest::ReqwestTransport;
use url::Url;

use crate::config::Service;
use crate::digest::Digest;
use crate::net::{self, Failure, within};
use crate::os::Env;
use crate::store::record::MAX_RECORD_BYTES;
use crate::store::{Blob, frame};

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

pub struct Objects {
    operator: Operator,
    /// A plain HTTP server makes directories by itself and refuses `MKCOL`; a WebDAV server needs it.
    webdav: Option<Operator>,
    is_webdav: AtomicBool,
    timeout: Duration,
}

/// The part of a call's environment that says how to reach the service.
pub fn credentials(env: &Env) -> Env {
    Env(CREDENTIAL_VARIABLES
        .iter()
        .filter_map(|&name| Some((name.into(), env.non_empty(name)?.into())))
        .collect())
}

fn failure(error: opendal::Error) -> Failure {
    let text = error.to_string().to_lowercase();
    let is_refusal = error.kind() == ErrorKind::PermissionDenied
        || ["401", "noauth", "wrongpass", "authentication"]
            .iter()
            .any(|sign| text.contains(sign));
    net::system_cause(&error).unwrap_or_else(|| match () {
        () if text.contains("connection refused") => "connection refused".into(),
        () if is_refusal => "the credentials were refused".into(),
        () if text.contains("credential") => "no credentials were found".into(),
        () => format!("the request failed ({})", error.kind()),
    })
}

fn decode(text: &str) -> String {
    percent_encoding::percent_decode_str(text)
        .decode_utf8_lossy()
        .into()
}

fn address(url: &Url) -> String {
    format!(
        "{}://{}",
        url.scheme(),
        &url[url::Position::BeforeHost..url::Position::AfterPort]
    )
}

impl Objects {
    pub fn new(service: &Service, credentials: &Env) -> Result<Self, Failure> {
        let url = net::parse_url(service)?;
        let (root, password) = (decode(url.path()), url.password().map(decode));
        let variable = |name| {
            credentials
                .get(name)
                .map(|value| value.to_str_lossy().into_owned())
        };
        let mut webdav = None;
        let operator = match url.scheme() {
            "file" => Operator::new(
                services::Fs::default()
                    .root(&root)
                    .atomic_write_dir(&format!("{root}/v1/tmp")),
            )
            .map_err(failure)?,
            "redis" | "rediss" => {
                let database = Some(root.trim_matches('/'))
                    .filter(|number| !number.is_empty())
                    .map_or(Ok(0), str::parse);
                let mut redis = services::Redis::default()
                    .endpoint(&address(&url))
                    .root("nvcache")
                    .username(&decode(url.username()));
                redis = redis.db(database.map_err(|_| "the URL's path is not a database number")?);
                Operator::new(
                    redis.password(&password.or(variable("REDISCLI_AUTH")).unwrap_or_default()),
                )
                .map_err(failure)?
            }
            "http" | "https" => {
                let context = http_context(service, url.scheme() == "https")?;
                let build = |makes_directories: bool| {
                    let server = services::Webdav::default()
                        .endpoint(&address(&url))
                        .root(&root)
                        .disable_create_dir(!makes_directories);
                    let server = server
                        .username(&decode(url.username()))
                        .password(password.as_deref().unwrap_or_default());
                    Operator::new(server)
                        .map(|operator| operator.with_context(context.clone()))
                        .map_err(failure)
                };
                webdav = Some(build(true)?);
                build(false)?
            }
            "s3" => {
                let option = |name: &str| {
                    url.query_pairs()
                        .find(|(key, _)| key == name)
                        .map(|(_, value)| value.into_owned())
                };
                let endpoint = option("endpoint")
                    .or(variable("AWS_ENDPOINT_URL_S3"))
                    .or(variable("AWS_ENDPOINT_URL"))
                    .unwrap_or_default();
                let region = option("region")
                    .or(variable("AWS_REGION"))
                    .or(variable("AWS_DEFAULT_REGION"))
                    .unwrap_or("us-east-1".into());
                let mut s3 = services::S3::default()
                    .bucket(url.host_str().unwrap_or_default())
                    .root(&root)
                    .endpoint(&endpoint)
                    .region(&region);
                if let Some((key, secret)) =
                    variable("AWS_ACCESS_KEY_ID").zip(variable("AWS_SECRET_ACCESS_KEY"))
                {
                    s3 = s3
                        .access_key_id(&key)
                        .secret_access_key(&secret)
                        .disable_config_load()
                        .disable_ec2_metadata();
                }
                s3 = s3
                    .session_token(&variable("AWS_SESSION_TOKEN").unwrap_or_default())
                    .profile(&variable("AWS_PROFILE").unwrap_or_default());
                if variable("AWS_EC2_METADATA_DISABLED")
                    .is_some_and(|value| value.eq_ignore_ascii_case("true"))
                {
                    s3 = s3.disable_ec2_metadata();
                }
                if option("anonymous").is_some() {
                    s3 = s3.skip_signature();
                }
                Operator::new(s3)
                    .map_err(failure)?
                    .with_context(http_context(service, true)?)
            }
            other => {
                return Err(format!(
                    "the scheme {other} is not one of s3, redis(s), http(s), grpc(s) and file"
                ));
            }
        };
        Ok(Self {
            operator,
            webdav,
            is_webdav: AtomicBool::new(false),
            timeout: service.timeout,
        })
    }

    pub async fn record(&self, key: Digest) -> Result<Option<Vec<u8>>, Failure> {
        within(
            self.timeout,
            0,
            self.get(&path("records", key), MAX_RECORD_BYTES),
        )
        .await
    }

    pub async fn blob(&self, blob: Blob) -> Result<Option<Vec<u8>>, Failure> {
        within(
            self.timeout,
            blob.size,
            self.get(&path("blobs", blob.digest), blob.size),
        )
        .await
    }

    pub async fn put_record(&self, key: Digest, packed: Vec<u8>) -> Result<(), Failure> {
        self.put(&path("records", key), packed).await
    }

    pub async fn put_blob(&self, blob: Blob, packed: Vec<u8>) -> Result<(), Failure> {
        self.put(&path("blobs", blob.digest), packed).await
    }

    /// Stops reading past what `content_bytes` can pack to. The rest would be rubbish anyway.
    async fn get(&self, path: &str, content_bytes: u64) -> Result<Option<Vec<u8>>, Failure> {
        let receive = async {
            let (mut stream, mut packed) = (
                self.operator.reader(path).await?.into_stream(..).await?,
                Vec::new(),
            );
            while packed.len() as u64 <= frame::packed_limit(content_bytes)
                && let Some(buffer) = stream.try_next().await?
            {
                buffer.for_each(|chunk| packed.extend_from_slice(&chunk));
            }
            Ok::<_, opendal::Error>(packed)
        };
        match receive.await {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            result => result.map(Some).map_err(failure),
        }
    }

    async fn put(&self, path: &str, packed: Vec<u8>) -> Result<(), Failure> {
        let content = opendal::Buffer::from(packed);
        let write = async |operator: &Operator| {
            within(self.timeout, content.len() as u64, async {
                operator
                    .write(path, content.clone())
                    .await
                    .map(drop)
                    .map_err(failure)
            })
            .await
        };
        match &self.webdav {
            None => write(&self.operator).await,
            Some(webdav) if self.is_webdav.load(Relaxed) => write(webdav).await,
            Some(webdav) => match write(&self.operator).await {
                Err(first) if !first.starts_with("no answer") => write(webdav)
                    .await
                    .map(|()| self.is_webdav.store(true, Relaxed))
                    .map_err(|_| first),
                result => result,
            },
        }
    }
}

fn path(class: &str, name: Digest) -> String {
    let name = name.to_string();
    format!("v1/{class}/{}/{name}", &name[..2])
}

fn http_context(service: &Service, needs_roots: bool) -> Result<OperationContext, Failure> {
    let mut client = reqwest::Client::builder().default_headers(net::headers(service)?);
    if let Some(pem) = net::read_ca(service)? {
        client = client.tls_certs_only(
            reqwest::Certificate::from_pem_bundle(&pem).map_err(|_| "the CA file is not PEM")?,
        );
    } else if !needs_roots {
        client = client.tls_certs_only([]);
    }
    let client = client
        .build()
        .map_err(|error| format!("cannot set up TLS: {error}"))?;
    Ok(OperationContext::new()
        .with_http_transport(HttpTransporter::new(ReqwestTransport::new(client))))
}
