//! This module is the remote cache. This file keeps the clients that calls share.
//!
//! A call has a `view` of a `client`, which decides when the service may be asked. `uploads` sends
//! the `queue` in the background, by `sending` each entry, and `flush` sends what is left. `trim`
//! removes old objects. `backend` speaks the protocols.

mod backend;
mod client;
mod flush;
mod queue;
mod sending;
pub mod trim;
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
        let credentials = credentials::of(service, &credentials::anchored(env, &config.cwd));
        let trust = Trust::of(config);
        let mut clients = lock(&self.clients);
        clients.retain(|client| !client.is_worn_out());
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

    /// Tests that the client which a call would get can read and, if the settings allow, write. The
    /// service is asked even if it is resting. The error is a message for the user.
    pub fn check(&self, config: &Config, service: &Service, env: &Env) -> Result<(), String> {
        let checked = backend::require_existence(service).and_then(|()| {
            let client = self.client(config, service, env);
            let backend = client.backend.as_ref().map_err(NetFailure::clone)?;
            RUNTIME.block_on(read_and_write(backend, config.uploads()))
        });
        checked.map_err(|failure| net::service::describe(ROLE, service, failure))
    }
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
        // Builds replace objects, which can need a permission of its own.
        backend.put_test_list().await?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::path::Path;
    use std::process::Command;

    use super::*;
    use crate::base::digest::{Blob, Digest};
    use crate::base::os::as_bytes;
    use crate::config::Limit;
    use crate::store::layout::Class;
    use crate::store::{Disk, Entry, Store};

    #[test]
    fn an_entry_that_has_lost_a_blob_does_not_end_the_search() {
        let home = tempfile::tempdir().unwrap();
        let remote = Disk::new(&home.path().join("remote"), Limit::Unknown);
        let key = Digest::of(b"key");
        for content in ["older", "newer"] {
            let blob = Blob::of(content.as_bytes());
            let entry = Entry {
                variant: blob.digest,
                parts: vec![(content.into(), blob)],
                ..Entry::default()
            };
            let contents = [content.as_bytes().to_vec().into()];
            remote.put_entry(key, &entry, contents.iter()).unwrap();
        }
        remote.remove(Class::Blob, Digest::of(b"newer"));

        let mut env = Env::default();
        env.set("HOME", as_bytes(home.path()));
        env.set(
            "NVCACHE_REMOTE",
            format!("file://{}", remote.cache_dir().display()),
        );
        let config = Config::load(&env, home.path());
        let tier = Remotes::new(Arc::new(drop)).get(&config, &env, Sender::ThisProcess);
        let found = Store::new(&config, tier).find(key, |_, _| Some(()));
        assert_eq!(found.unwrap().entry.parts[0].0, "older");
    }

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
