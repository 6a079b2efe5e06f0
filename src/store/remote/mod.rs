//! This module is the remote cache. This file keeps the clients that calls share.
//!
//! A call has a `view` of a `client`, which decides when the service may be asked. `uploads` sends
//! the `queue` in the background, and `flush` sends what is left. `backend` speaks the protocols.

mod backend;
mod client;
mod flush;
mod queue;
mod uploads;
mod view;

use std::sync::{Arc, Mutex};

use super::net::{self, NetFailure, RUNTIME};
use super::remote_tier::RemoteTier;
use super::signing::Trust;
use crate::base::os::{Env, lock};
use crate::config::{Config, Service};
use backend::{Backend, ROLE, credentials};
use client::RemoteClient;
pub use client::UploadListener;
pub use flush::{SENDER_FLAG, flush, send_queue, start_sender};
pub use queue::count_all as queued_uploads;
use view::RemoteView;
pub use view::Sender;

/// With this many clients, the unused ones are dropped. Short-lived credentials would otherwise
/// make them pile up.
const MAX_CLIENTS: usize = 8;

/// The remote caches that calls have asked for. Each call's settings and credentials choose one.
pub struct Remotes {
    clients: Mutex<Vec<Arc<RemoteClient>>>,
    listener: UploadListener,
}

impl Remotes {
    pub fn new(listener: UploadListener) -> Self {
        Self {
            clients: Mutex::default(),
            listener,
        }
    }

    /// Returns the remote cache for a call, if its settings name one.
    pub fn get(&self, config: &Config, env: &Env, sender: Sender) -> Option<Box<dyn RemoteTier>> {
        let client = self.client(config, config.remote.as_ref()?, env);
        Some(Box::new(RemoteView::new(client, sender)))
    }

    fn client(&self, config: &Config, service: &Service, env: &Env) -> Arc<RemoteClient> {
        let credentials = credentials::of(env);
        let trust = Trust::of(config);
        let mut clients = lock(&self.clients);
        // A client whose set-up failed is made again, since the user may have fixed the cause.
        clients.retain(|client| client.backend.is_ok());
        for client in clients.iter() {
            if client.service == *service
                && client.credentials == credentials
                && client.trust == trust
            {
                return client.clone();
            }
        }
        if clients.len() >= MAX_CLIENTS {
            // Every call that uses a client holds a reference to it.
            clients.retain(|it| Arc::strong_count(it) > 1 || it.uploads_in_progress() > 0);
        }
        let client = RemoteClient::new(config, service, env, self.listener.clone());
        clients.push(client.clone());
        client
    }

    /// Returns the number of uploads that have not ended.
    pub fn waiting_uploads(&self) -> usize {
        let clients = lock(&self.clients);
        clients.iter().map(|it| it.uploads_in_progress()).sum()
    }
}

/// Tests that the service can be read and, if the settings allow, written. It is asked even if it is
/// resting after a failure. The error is a message for the user.
pub fn check(service: &Service, config: &Config, env: &Env) -> Result<(), String> {
    let may_write = !config.remote_readonly && !config.readonly;
    Backend::new(service, env)
        .and_then(|backend| RUNTIME.block_on(read_and_write(&backend, may_write)))
        .map_err(|failure| net::service::describe(ROLE, service, failure))
}

async fn read_and_write(backend: &Backend, may_write: bool) -> Result<(), NetFailure> {
    let key = Backend::test_key();
    backend.list_or_empty(key).await?;
    if may_write {
        backend.put_test_list().await?;
        // A bucket that may not be read looks like an empty one.
        if backend.list(key).await?.is_none() {
            return Err(NetFailure::other("what was written cannot be read back"));
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::path::Path;
    use std::process::Command;

    use super::*;
    use crate::base::os::as_bytes;
    use crate::store::layout::Class;
    use crate::store::{Disk, Store};

    /// The keys of these entries hold the digests of compilers, so no call here could ask for them.
    #[test]
    fn every_entry_that_release_0_2_0_uploaded_is_fetched() {
        let fixture = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/0.2.0");
        let signer = fs::read_to_string(fixture.join("public-key")).unwrap();
        for (trusted_keys, expected) in [(None, 9), (Some(&signer[..]), 3), (Some(""), 0)] {
            let home = tempfile::tempdir().unwrap();
            let remote = home.path().join("remote");
            let mut copy = Command::new("cp");
            copy.arg("-r").arg(fixture.join("remote")).arg(&remote);
            assert!(copy.status().unwrap().success());

            let mut env = Env::default();
            env.set("HOME", as_bytes(home.path()));
            env.set("NVCACHE_REMOTE", format!("file://{}", remote.display()));
            if let Some(keys) = trusted_keys {
                env.set("NVCACHE_TRUSTED_KEYS", keys);
            }
            let config = Config::load(&env, home.path());
            let tier = Remotes::new(Arc::new(drop)).get(&config, &env, Sender::ThisProcess);
            let store = Store::new(&config, tier);
            let lists = Disk::new(&remote, config.max_size).files(Class::List);
            let found = lists.filter_map(|list| store.find(list.unwrap().name, |_, _| Some(())));
            assert_eq!(found.count(), expected, "{trusted_keys:?}");
        }
    }
}
