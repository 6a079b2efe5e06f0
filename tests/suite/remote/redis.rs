//! Redis is reached over IPv6 and as a cluster, and its entries can expire.

use super::{ARGS, build, machine, shares};
use crate::support::services::{Kind, SECRET, Service};

#[test]
#[ignore = "needs a CUDA toolkit and servers: run integration/test"]
fn ipv6_and_expiry() {
    let service = Service::start(Kind::Redis);
    shares(|project| {
        project.set("REDISCLI_AUTH", SECRET);
        project.set(
            "NVCACHE_REMOTE",
            format!("redis://[::1]:{}?expire=2d", service.port),
        );
    });
    let keys = service.ask_valkey("keys *");
    assert!(!keys.trim().is_empty());
    for key in keys.lines() {
        let seconds: i64 = service
            .ask_valkey(&format!("ttl {key}"))
            .trim()
            .parse()
            .unwrap();
        assert!((86_400..=2 * 86_400).contains(&seconds), "{key}: {seconds}");
    }
}

#[test]
#[ignore = "needs a CUDA toolkit and servers: run integration/test"]
fn a_cluster() {
    let service = Service::start(Kind::RedisCluster);
    shares(|project| service.serve(project));

    // A call asks for several keys, and two in three are on another server.
    let project = machine(|project| {
        project.set(
            "NVCACHE_REMOTE",
            format!("redis://:{SECRET}@127.0.0.1:{}", service.port),
        );
    });
    let warnings: String = (0..4)
        .map(|it| build(&project, &format!("-DGAIN={it} {ARGS}")).1)
        .collect();
    assert!(warnings.contains("?cluster"), "{warnings}");
}
