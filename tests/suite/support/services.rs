//! This file starts real servers on the loopback interface, and a relay that makes them fail.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;

use super::project::Project;
use super::system::{succeed, wait_until, which};

pub const SECRET: &str = "s3cr3t-0f-the-test";

#[derive(Clone, Copy, PartialEq, Debug)]
pub enum Kind {
    S3,
    Redis,
    Rediss,
    Http,
    Https,
    WebDav,
    Grpc,
    /// buildbox-casd behind nginx, which adds TLS and checks a header.
    Grpcs,
}

/// A running server, which is killed when this is dropped.
pub struct Service {
    kind: Kind,
    pub port: u16,
    pub directory: tempfile::TempDir,
    processes: Vec<Child>,
}

fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0")
        .unwrap()
        .local_addr()
        .unwrap()
        .port()
}

impl Service {
    pub fn start(kind: Kind) -> Self {
        let mut this = Self {
            kind,
            port: free_port(),
            directory: tempfile::tempdir().unwrap(),
            processes: Vec::new(),
        };
        let port = this.port;
        let data = this.data();
        let address = format!("127.0.0.1:{port}");
        std::fs::create_dir_all(data.join("bucket")).unwrap();
        let store = format!(
            "root {}; dav_methods PUT; create_full_put_path on; auth_basic cache; auth_basic_user_file users;",
            data.display()
        );
        match kind {
            Kind::S3 => {
                let settings = [
                    ("ROOT_USER", "user"),
                    ("ROOT_PASSWORD", SECRET),
                    ("UPDATE", "off"),
                    ("BROWSER", "off"),
                    ("CALLHOME_ENABLE", "off"),
                ];
                let mut minio = Command::new(which("minio"));
                minio
                    .envs(settings.map(|(name, value)| (format!("MINIO_{name}"), value)))
                    .env("HOME", this.directory.path());
                this.spawn(
                    port,
                    minio.args(["server", "--address", &address]).arg(data),
                );
                wait_until("MinIO is ready", || {
                    http_status(port, "/minio/health/cluster") == Some(200)
                });
            }
            Kind::Redis => this.valkey(&format!("--port {port}")),
            Kind::Rediss => {
                this.make_certificate();
                this.valkey(&format!(
                    "--port 0 --tls-port {port} --tls-cert-file ca.pem --tls-key-file key.pem --tls-auth-clients no"
                ));
            }
            Kind::WebDav => this.spawn(
                port,
                Command::new(which("rclone"))
                    .args([
                        "--config",
                        "/dev/null",
                        "serve",
                        "webdav",
                        "--user",
                        "user",
                        "--pass",
                        SECRET,
                        "--addr",
                        &address,
                    ])
                    .arg(data),
            ),
            Kind::Http => this.nginx("", &store),
            Kind::Https => this.nginx("ssl", &store),
            Kind::Grpc => this.casd(port),
            Kind::Grpcs => {
                let inner = free_port();
                this.casd(inner);
                this.nginx(
                    "ssl http2",
                    &format!(
                        "if ($http_authorization != \"Bearer {SECRET}\") {{ return 401; }} grpc_pass 127.0.0.1:{inner};"
                    ),
                );
            }
        }
        this
    }

    pub fn data(&self) -> PathBuf {
        self.directory.path().join("data")
    }

    fn spawn(&mut self, port: u16, command: &mut Command) {
        let log = std::fs::File::create(self.directory.path().join(format!("{port}.log"))).unwrap();
        self.processes.push(
            command
                .current_dir(self.directory.path())
                .process_group(0)
                .stdout(Stdio::null())
                .stderr(log)
                .spawn()
                .unwrap(),
        );
        wait_until("the server listens", || {
            assert!(
                self.processes
                    .last_mut()
                    .unwrap()
                    .try_wait()
                    .unwrap()
                    .is_none(),
                "{command:?} has ended"
            );
            TcpStream::connect(("127.0.0.1", port)).is_ok()
        });
    }

    fn casd(&mut self, port: u16) {
        let options = [
            format!("--bind=127.0.0.1:{port}"),
            format!("--buildbox-run={}", which("buildbox-run").display()),
            "--jobs=2".into(),
        ];
        self.spawn(
            port,
            Command::new(which("buildbox-casd"))
                .env("BUILDBOX_STAGER", "copy-or-link")
                .args(options)
                .arg(self.data()),
        );
    }

    fn valkey(&mut self, listen: &str) {
        let options = ["--bind", "127.0.0.1", "--save", "", "--requirepass", SECRET];
        self.spawn(
            self.port,
            Command::new(which("valkey-server"))
                .args(options)
                .args(listen.split(' ')),
        );
    }

    fn make_certificate(&self) {
        let certificate = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key.pem -out ca.pem -subj /CN=test \
            -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE";
        succeed(
            Command::new("openssl")
                .args(certificate.split_whitespace())
                .current_dir(self.directory.path()),
        );
    }

    fn nginx(&mut self, listen: &str, location: &str) {
        let root = self.directory.path().to_owned();
        self.make_certificate();
        let temporary: String = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
            .map(|kind| format!("{kind}_temp_path {kind};"))
            .concat();
        let configuration = format!(
            "daemon off; master_process off; pid pid; events {{}} http {{ {temporary} access_log access.log; client_max_body_size 0;
             server {{ listen 127.0.0.1:{} {listen}; ssl_certificate ca.pem; ssl_certificate_key key.pem; location / {{ {location} }} }} }}",
            self.port
        );
        std::fs::write(root.join("users"), format!("user:{{PLAIN}}{SECRET}\n")).unwrap();
        std::fs::write(root.join("nginx.conf"), configuration).unwrap();
        self.spawn(
            self.port,
            Command::new(which("nginx"))
                .args(["-e", "stderr", "-c", "nginx.conf", "-p"])
                .arg(root),
        );
    }

    /// Points the project at this service, through `port`, as its `role`: `REMOTE` or `EXECUTOR`.
    pub fn configure(&self, project: &mut Project, role: &str, port: u16, secret: &str) {
        let url = match self.kind {
            Kind::S3 => {
                project
                    .set("AWS_ACCESS_KEY_ID", "user")
                    .set("AWS_SECRET_ACCESS_KEY", secret)
                    .set("AWS_ENDPOINT_URL", format!("http://127.0.0.1:{port}"));
                "s3://bucket/prefix".into()
            }
            Kind::Redis => format!("redis://:{secret}@127.0.0.1:{port}"),
            Kind::Rediss => {
                project.set("SSL_CERT_FILE", self.directory.path().join("ca.pem"));
                format!("rediss://:{secret}@127.0.0.1:{port}")
            }
            Kind::Http | Kind::WebDav => format!("http://user:{secret}@127.0.0.1:{port}/bucket"),
            Kind::Https => format!("https://user:{secret}@127.0.0.1:{port}/bucket"),
            Kind::Grpc => format!("grpc://127.0.0.1:{port}"),
            Kind::Grpcs => {
                project.set(
                    &format!("NVCACHE_{role}_HEADERS"),
                    format!("authorization=Bearer {secret}"),
                );
                format!("grpcs://127.0.0.1:{port}")
            }
        };
        if matches!(self.kind, Kind::Https | Kind::Grpcs) {
            project.set("NVCACHE_TLS_CA", self.directory.path().join("ca.pem"));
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

fn http_status(port: u16, path: &str) -> Option<u16> {
    let mut stream = TcpStream::connect(("127.0.0.1", port)).ok()?;
    let mut response = String::new();
    write!(stream, "GET {path} HTTP/1.0\r\nHost: 127.0.0.1\r\n\r\n").ok()?;
    stream.read_to_string(&mut response).ok()?;
    response.split(' ').nth(1)?.parse().ok()
}

/// A relay stands between nvcache and a server, and breaks their connection on request.
pub struct Relay {
    pub port: u16,
    /// Flips a bit near the end of each longer piece that the server sends.
    pub corrupts: Arc<AtomicBool>,
    connections: Arc<Mutex<Vec<TcpStream>>>,
}

impl Relay {
    pub fn to(upstream: u16) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let this = Self {
            port: listener.local_addr().unwrap().port(),
            corrupts: Arc::default(),
            connections: Arc::default(),
        };
        let corrupts = this.corrupts.clone();
        let connections = this.connections.clone();
        std::thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let Ok(server) = TcpStream::connect(("127.0.0.1", upstream)) else {
                    continue;
                };
                connections
                    .lock()
                    .unwrap()
                    .push(client.try_clone().unwrap());
                pump(
                    client.try_clone().unwrap(),
                    server.try_clone().unwrap(),
                    Arc::default(),
                );
                pump(server, client, corrupts.clone());
            }
        });
        this
    }

    pub fn drop_connections(&self) {
        for connection in self.connections.lock().unwrap().drain(..) {
            let _ = connection.shutdown(Shutdown::Both);
        }
    }
}

/// Copies one direction of a connection, in a thread of its own.
fn pump(mut from: TcpStream, mut to: TcpStream, corrupts: Arc<AtomicBool>) {
    to.set_nodelay(true).unwrap();
    std::thread::spawn(move || {
        let mut buffer = vec![0; 1 << 16];
        while let Ok(count @ 1..) = from.read(&mut buffer) {
            if count > 2000 && corrupts.load(Relaxed) {
                buffer[count - 500] ^= 1;
            }
            if to.write_all(&buffer[..count]).is_err() {
                break;
            }
        }
        let _ = to.shutdown(Shutdown::Both);
    });
}
