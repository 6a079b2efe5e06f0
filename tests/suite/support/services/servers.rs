//! This file knows how to start each kind of server.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::Command;

use base64::prelude::{BASE64_STANDARD, Engine};

use super::{Front, Kind, SECRET, Service, free_port};
use crate::support::system::{succeed, text, wait_until, which};

const PASSWORD: &str = "auth_basic cache; auth_basic_user_file users;";
const CLIENT_CERTIFICATE: &str = "if ($ssl_client_verify != SUCCESS) { return 403; }";

/// `args` are split at spaces.
fn program(name: &str, args: &str) -> Command {
    let mut command = Command::new(which(name));
    command.args(args.split_whitespace());
    command
}

impl Service {
    pub(super) fn start_servers(&mut self) {
        let (port, inner) = (self.port, free_port());
        let store = format!("root data; dav_methods PUT; create_full_put_path on; {PASSWORD}");
        let token = format!("if ($http_authorization != 'Bearer {SECRET}') {{ return 401; }}");
        let grpc = format!("grpc_pass 127.0.0.1:{inner};");
        match self.kind {
            Kind::S3 => self.minio(""),
            Kind::S3InStockholm => self.minio("eu-north-1"),
            Kind::Google => {
                let args = format!("start -H 127.0.0.1 --port {inner} --default-bucket bucket -M");
                self.spawn(inner, &mut program("gcp-storage-emulator", &args));
                self.nginx("", &format!("{token} proxy_pass http://127.0.0.1:{inner};"));
            }
            Kind::Azure => self.azurite(),
            Kind::Redis => self.valkey(port, &format!("--port {port} --bind 127.0.0.1 -::1")),
            Kind::Rediss => {
                self.make_certificate("ca.pem", "key.pem");
                let tls = "--tls-cert-file ca.pem --tls-key-file key.pem --tls-auth-clients no";
                self.valkey(port, &format!("--port 0 --tls-port {port} {tls}"));
            }
            Kind::RedisCluster => self.valkey_cluster(),
            Kind::WebDav => {
                let args = format!(
                    "--config /dev/null serve webdav --user user --pass {SECRET} --addr 127.0.0.1:{port} data"
                );
                self.spawn(port, &mut program("rclone", &args));
            }
            Kind::Http => self.nginx("", &store),
            Kind::FilesForToken => self.nginx("", &format!("{token} root data;")),
            Kind::Https => self.nginx("ssl", &store),
            Kind::HttpsWithIdentity => self.nginx("ssl", &format!("{CLIENT_CERTIFICATE} {store}")),
            Kind::Grpc => self.casd(port),
            Kind::GrpcWithShortConnections => {
                self.casd(inner);
                self.nginx("http2; keepalive_requests 3", &grpc);
            }
            Kind::GrpcWithFront => {
                self.casd(inner);
                let front = Front::before(inner);
                let services = "~ (Capabilities|ByteStream|Execution)/";
                let detour = format!(
                    "location {services} {{ grpc_pass 127.0.0.1:{}; }}",
                    front.port
                );
                self.nginx("http2", &format!("{grpc} {detour}"));
                self.front = Some(front);
            }
            Kind::Grpcs => {
                self.casd(inner);
                self.nginx("ssl http2", &format!("{token} {grpc}"));
            }
            Kind::GrpcsWithIdentity => {
                self.casd(inner);
                self.nginx(
                    "ssl http2",
                    &format!("{CLIENT_CERTIFICATE} {PASSWORD} {grpc}"),
                );
            }
        }
    }

    fn minio(&mut self, region: &str) {
        let settings = [
            ("ROOT_USER", "user"),
            ("ROOT_PASSWORD", SECRET),
            ("UPDATE", "off"),
            ("BROWSER", "off"),
            ("CALLHOME_ENABLE", "off"),
            ("REGION", region),
            ("DOMAIN", "s3.test"),
        ];
        let mut minio = program(
            "minio",
            &format!("server --address 127.0.0.1:{} data", self.port),
        );
        minio.envs(settings.map(|(name, value)| (format!("MINIO_{name}"), value)));
        self.spawn(self.port, minio.env("HOME", self.directory.path()));
        wait_until("MinIO is ready", || {
            http_status(self.port, "/minio/health/cluster") == Some(200)
        });
    }

    /// Runs MinIO's client, which knows this server as `s3`.
    pub fn administer_minio(&self, args: &str) {
        let mut client = program("mc", args);
        client.env(
            "MC_HOST_s3",
            format!("http://user:{SECRET}@127.0.0.1:{}", self.port),
        );
        client
            .env("MC_UPDATE", "off")
            .env("HOME", self.directory.path());
        succeed(client.current_dir(self.directory.path()));
    }

    fn azurite(&mut self) {
        let (port, key) = (self.port, BASE64_STANDARD.encode(SECRET));
        let args =
            format!("--blobHost 127.0.0.1 --blobPort {port} --location data --skipApiVersionCheck");
        let mut azurite = program("azurite-blob", &args);
        self.spawn(port, azurite.env("AZURITE_ACCOUNTS", format!("user:{key}")));
        let account = format!(
            "--azureblob-account user --azureblob-key {key} --azureblob-endpoint http://127.0.0.1:{port}/user"
        );
        succeed(&mut program(
            "rclone",
            &format!("--config /dev/null {account} mkdir :azureblob:bucket"),
        ));
    }

    fn casd(&mut self, port: u16) {
        let mut casd = program(
            "buildbox-casd",
            &format!("--bind=127.0.0.1:{port} --jobs=2"),
        );
        casd.arg(format!(
            "--buildbox-run={}",
            which("buildbox-run").display()
        ));
        self.spawn(
            port,
            casd.env("BUILDBOX_STAGER", "copy-or-link").arg(self.data()),
        );
    }

    fn valkey(&mut self, port: u16, options: &str) {
        let args = format!("--bind 127.0.0.1 --requirepass {SECRET} {options}");
        self.spawn(port, program("valkey-server", &args).args(["--save", ""]));
    }

    fn valkey_cluster(&mut self) {
        let ports = [self.port, free_port(), free_port()];
        for port in ports {
            let cluster = format!("--cluster-enabled yes --cluster-config-file {port}.conf");
            self.valkey(
                port,
                &format!("--port {port} --cluster-port {} {cluster}", free_port()),
            );
        }
        let nodes = ports.map(|port| format!("127.0.0.1:{port}")).join(" ");
        self.ask_valkey(&format!("--cluster create {nodes} --cluster-yes"));
        for port in ports {
            let state = || self.ask_valkey(&format!("-p {port} cluster info"));
            wait_until("the cluster is up", || state().contains("cluster_state:ok"));
        }
    }

    pub fn ask_valkey(&self, args: &str) -> String {
        let args = format!("-h 127.0.0.1 -p {} -a {SECRET} {args}", self.port);
        text(&succeed(&mut program("valkey-cli", &args)).stdout)
    }

    pub(super) fn make_certificate(&self, certificate: &str, key: &str) {
        let args = format!(
            "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout {key} -out {certificate} \
             -subj /CN=test -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE"
        );
        succeed(program("openssl", &args).current_dir(self.directory.path()));
    }
}

fn http_status(port: u16, path: &str) -> Option<u16> {
    let mut stream = TcpStream::connect(("127.0.0.1", port)).ok()?;
    let mut response = String::new();
    write!(stream, "GET {path} HTTP/1.0\r\nHost: 127.0.0.1\r\n\r\n").ok()?;
    stream.read_to_string(&mut response).ok()?;
    response.split(' ').nth(1)?.parse().ok()
}
