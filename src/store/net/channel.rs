//! This file opens the connection to a gRPC service: with or without TLS, and through a proxy if the
//! environment names one.

use std::time::Duration;

use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::connect::proxy::Tunnel;
use hyper_util::client::proxy::matcher::Matcher;
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Endpoint, Identity};
use url::Url;

use super::exchange::RUNTIME;
use super::failure::NetFailure;
use super::service;
use crate::config::Service;

/// HTTP/2's flow control would slow down large blobs on a distant server with its default windows.
const STREAM_WINDOW_BYTES: u32 = 8 << 20;
const CONNECTION_WINDOW_BYTES: u32 = 32 << 20;
/// A NAT forgets an idle connection. TCP keeps it alive, because servers punish frequent HTTP/2 pings.
const KEEP_ALIVE: Duration = Duration::from_secs(30);

/// The connection is opened on first use, and again whenever it has been closed.
pub fn open(service: &Service, url: &Url) -> Result<Channel, NetFailure> {
    let endpoint = endpoint(service, url)?;
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    tcp.set_keepalive(Some(KEEP_ALIVE));

    let _runtime = RUNTIME.enter();
    // A tunnel is for TLS. A service without it is on the local network, which a proxy may not reach.
    let proxy = Matcher::from_env().intercept(endpoint.uri());
    let Some(proxy) = proxy.filter(|_| url.scheme() == "grpcs") else {
        return Ok(endpoint.connect_with_connector_lazy(tcp));
    };
    let mut tunnel = Tunnel::new(proxy.uri().clone(), tcp);
    if let Some(password) = proxy.basic_auth() {
        tunnel = tunnel.with_auth(password.clone());
    }
    Ok(endpoint.connect_with_connector_lazy(tunnel))
}

fn endpoint(service: &Service, url: &Url) -> Result<Endpoint, NetFailure> {
    let (scheme, default_port) = match url.scheme() {
        "grpc" => ("http", 80),
        "grpcs" => ("https", 443),
        other => {
            let problem = format!("the scheme is {other}, not grpc or grpcs");
            return Err(NetFailure::other(problem));
        }
    };
    let host = url.host_str().unwrap_or_default();
    let port = url.port().unwrap_or(default_port);
    let endpoint = Channel::from_shared(format!("{scheme}://{host}:{port}"))
        .map_err(|_| NetFailure::other("the address is not valid"))?
        .connect_timeout(service.timeout)
        .initial_stream_window_size(STREAM_WINDOW_BYTES)
        .initial_connection_window_size(CONNECTION_WINDOW_BYTES);
    if scheme == "http" {
        return Ok(endpoint);
    }
    let mut tls = ClientTlsConfig::new();
    if let Some(pem) = service::read_identity(service)? {
        tls = tls.identity(Identity::from_pem(&pem, &pem));
    }
    let private_authority = service::read_ca(service)?;
    if let Some(pem) = &private_authority {
        tls = tls.ca_certificate(Certificate::from_pem(pem));
    }
    let secured = match endpoint.clone().tls_config(tls.clone().with_native_roots()) {
        // tonic refuses a system without authorities, which a private one makes needless.
        Err(_) if private_authority.is_some() => endpoint.tls_config(tls),
        secured => secured,
    };
    secured.map_err(|error| NetFailure::other(format!("cannot set up TLS: {error}")))
}
