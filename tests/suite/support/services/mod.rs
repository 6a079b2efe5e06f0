//! This folder starts real servers on the loopback interface. This file points a project at one.

mod front;
mod nginx;
mod relay;
mod servers;

use std::fs::File;
use std::net::{TcpListener, TcpStream};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use base64::prelude::{BASE64_STANDARD, Engine};
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;

use super::project::Project;
use super::system::wait_until;
pub use front::Front;
pub use nginx::Fault;
pub use relay::Relay;

pub const SECRET: &str = "s3cr3t-0f-the-test";

#[derive(Clone, Copy, PartialEq, Debug)]
pub enum Kind {
    S3,
    /// It refuses requests that are signed for another region than `eu-north-1`.
    S3InStockholm,
    /// Google's emulator behind nginx, which checks the token.
    Google,
    Azure,
    Redis,
    Rediss,
    /// Three servers that share the keys.
    RedisCluster,
    Http,
    Https,
    WebDav,
    /// Plain files for whoever has the token, as GitHub's API serves them.
    FilesForToken,
    Grpc,
    /// buildbox-casd behind nginx, which adds TLS and checks a header.
    Grpcs,
    /// As `Grpcs`, but nginx asks for the client's certificate, a user and a password.
    GrpcsWithIdentity,
    /// buildbox-casd behind nginx, which retires each connection with GOAWAY after three requests.
    GrpcWithShortConnections,
    /// buildbox-casd behind a [`Front`].
    GrpcWithFront,
    HttpsWithIdentity,
}

/// A running server, which is killed when this is dropped.
pub struct Service {
    kind: Kind,
    pub port: u16,
    pub directory: tempfile::TempDir,
    pub front: Option<Front>,
    processes: Vec<Child>,
    /// Connections to this socket are never answered.
    silence: TcpListener,
}

fn listener() -> TcpListener {
    TcpListener::bind("127.0.0.1:0").unwrap()
}

fn free_port() -> u16 {
    listener().local_addr().unwrap().port()
}

impl Service {
    pub fn start(kind: Kind) -> Self {
        let mut this = Self {
            kind,
            port: free_port(),
            directory: tempfile::tempdir().unwrap(),
            front: None,
            processes: Vec::new(),
            silence: listener(),
        };
        std::fs::create_dir_all(this.data().join("bucket")).unwrap();
        this.start_servers();
        this
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    pub fn data(&self) -> PathBuf {
        self.path("data")
    }

    fn spawn(&mut self, port: u16, command: &mut Command) {
        let log = File::create(self.path(&format!("{port}.log"))).unwrap();
        command.current_dir(self.directory.path()).process_group(0);
        command.stdout(Stdio::null()).stderr(log);
        self.processes.push(command.spawn().unwrap());
        let process = self.processes.last_mut().unwrap();
        wait_until("the server listens", || {
            assert!(
                process.try_wait().unwrap().is_none(),
                "{command:?} has ended"
            );
            TcpStream::connect(("127.0.0.1", port)).is_ok()
        });
    }

    /// Makes this service the project's remote cache.
    pub fn serve(&self, project: &mut Project) {
        self.configure(project, "REMOTE", self.port, SECRET);
    }

    /// Points the project at this service, through `port`, as its `role`: `REMOTE` or `EXECUTOR`.
    pub fn configure(&self, project: &mut Project, role: &str, port: u16, secret: &str) {
        let host = format!("127.0.0.1:{port}");
        let url = match self.kind {
            Kind::S3 | Kind::S3InStockholm => {
                project.set("AWS_ACCESS_KEY_ID", "user");
                project.set("AWS_SECRET_ACCESS_KEY", secret);
                project.set("AWS_ENDPOINT_URL", format!("http://{host}"));
                "s3://bucket/prefix".into()
            }
            Kind::Google => {
                project.set("GOOGLE_OAUTH_ACCESS_TOKEN", secret);
                project.set("STORAGE_EMULATOR_HOST", host);
                "gs://bucket/prefix".into()
            }
            Kind::Azure => {
                let key = BASE64_STANDARD.encode(secret);
                let text =
                    format!("AccountName=user;AccountKey={key};BlobEndpoint=http://{host}/user");
                project.set("AZURE_STORAGE_CONNECTION_STRING", text);
                "azblob://bucket/prefix".into()
            }
            Kind::Redis => format!("redis://:{secret}@{host}"),
            Kind::RedisCluster => format!("redis://:{secret}@{host}?cluster"),
            Kind::Rediss => {
                project.set("SSL_CERT_FILE", self.path("ca.pem"));
                format!("rediss://:{secret}@{host}")
            }
            Kind::Http | Kind::WebDav | Kind::FilesForToken => {
                format!("http://user:{secret}@{host}/bucket")
            }
            Kind::Https | Kind::HttpsWithIdentity => format!("https://user:{secret}@{host}/bucket"),
            Kind::Grpc | Kind::GrpcWithShortConnections | Kind::GrpcWithFront => {
                format!("grpc://{host}")
            }
            Kind::Grpcs => {
                let header = format!("authorization=Bearer {secret}");
                project.set(&format!("NVCACHE_{role}_HEADERS"), header);
                format!("grpcs://{host}")
            }
            Kind::GrpcsWithIdentity => format!("grpcs://user:{secret}@{host}"),
        };
        if url.starts_with("https") || url.starts_with("grpcs") {
            project.set("NVCACHE_TLS_CA", self.path("ca.pem"));
        }
        if matches!(self.kind, Kind::HttpsWithIdentity | Kind::GrpcsWithIdentity) {
            project.set("NVCACHE_TLS_CERT", self.path("client.pem"));
            project.set("NVCACHE_TLS_KEY", self.path("client.key"));
        }
        project.set(&format!("NVCACHE_{role}"), url);
    }

    pub fn signal(&self, signal: Signal) {
        for process in &self.processes {
            let _ = killpg(Pid::from_raw(process.id() as i32), signal);
        }
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        self.signal(Signal::SIGKILL);
        for process in &mut self.processes {
            let _ = process.wait();
        }
    }
}
