//! This module is the remote cache. This file keeps the clients that calls share.
//!
//! From the top down: `client` decides when a service may be asked and runs the uploads, `backend`
//! picks the protocol, and `objects` and `action_cache` speak one family of protocols each.

mod action_cache;
mod backend;
mod client;
mod objects;
mod operators;

use std::sync::{Arc, Mutex};

use super::disk::Access;
use super::entry::EntryList;
use super::remote_tier::RemoteTier;
use crate::config::{Config, Service};
use crate::digest::Digest;
use crate::net::{Failure, RUNTIME};
use crate::os::{Env, lock};
use backend::Backend;
use client::Client;
pub use client::UploadListener;

/// With this many clients, the unused ones are dropped. Short-lived credentials would otherwise
/// make them pile up.
const MAX_CLIENTS: usize = 8;

/// The remote caches that calls have asked for. Each call's settings and credentials choose one.
pub struct Remotes {
    clients: Mutex<Vec<Arc<Client>>>,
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
    pub fn get(&self, config: &Config, env: &Env) -> Option<Arc<dyn RemoteTier>> {
        let service = config.remote.as_ref()?;
        let credentials = operators::credentials(env);
        let mut clients = lock(&self.clients);
        // What kept a client from being set up may have been put right since.
        clients.retain(|client| client.is_set_up());
        for client in clients.iter() {
            if client.is_for(service, &credentials) {
                return Some(client.clone());
            }
        }
        if clients.len() >= MAX_CLIENTS {
            // Every call and every upload that uses a client holds a reference to it.
            clients.retain(|client| Arc::strong_count(client) > 1);
        }
        let client = Client::new(&config.dir, service, credentials, self.listener.clone());
        let client = Arc::new(client);
        clients.push(client.clone());
        Some(client)
    }

    /// Returns the number of uploads that have not ended.
    pub fn waiting_uploads(&self) -> usize {
        let clients = lock(&self.clients);
        clients.iter().map(|client| client.pending_uploads()).sum()
    }

    /// Waits until all uploads have ended. A failing service does not make this slow, because after
    /// one failure the remaining uploads are dropped.
    pub fn drain(&self) {
        // The list is copied so that calls can get their clients during the wait.
        let clients = lock(&self.clients).clone();
        for client in clients {
            client.wait_for_uploads();
        }
    }
}

/// Tests that the service can be read and, if `access` allows, written. It is asked even if it is
/// resting after a failure. The error is a message for the user.
pub fn check(service: &Service, env: &Env, access: Access) -> Result<(), String> {
    RUNTIME
        .block_on(read_and_write(service, env, access))
        .map_err(|failure| client::describe(service, failure))
}

async fn read_and_write(service: &Service, env: &Env, access: Access) -> Result<(), Failure> {
    let backend = Backend::new(service, &operators::credentials(env))?;
    let key = Digest::of(b"doctor");
    backend.list(key).await?;
    if access == Access::ReadWrite {
        backend.put_list(key, &EntryList::default()).await?;
    }
    Ok(())
}
