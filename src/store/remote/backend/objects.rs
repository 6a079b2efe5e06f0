//! This file uses a store of named objects as a remote cache. The objects are named and packed like
//! the files of the local store.

use std::io::Write;
use std::time::Duration;

use futures::{StreamExt, TryStreamExt, stream};

use super::http::{HttpServer, Pieces};
use super::operator::Bucket;
use super::redis::Redis;
use crate::base::content::Content;
use crate::base::digest::{Blob, Digest};
use crate::base::os::Env;
use crate::config::Service;
use crate::store::entry::MAX_LIST_BYTES;
use crate::store::frame;
use crate::store::layout::{self, Class};
use crate::store::net::{self, Exchange, NetFailure};

pub struct Objects {
    protocol: Protocol,
    timeout: Duration,
}

enum Protocol {
    Http(HttpServer),
    Redis(Redis),
    Opendal(Bucket),
}

impl Objects {
    pub fn new(service: &Service, env: &Env) -> Result<Self, NetFailure> {
        let url = net::service::parse_url(service)?;
        let protocol = match url.scheme() {
            "http" | "https" => Protocol::Http(HttpServer::new(service, &url)?),
            "redis" | "rediss" => Protocol::Redis(Redis::new(&url, env)?),
            _ => Protocol::Opendal(Bucket::new(service, &url, env)?),
        };
        Ok(Self {
            protocol,
            timeout: service.timeout,
        })
    }

    pub async fn packed_list(&self, key: Digest) -> Result<Option<Vec<u8>>, NetFailure> {
        let path = object_path(Class::List, key);
        let attempt = || self.get(&path, MAX_LIST_BYTES, Vec::new());
        let size = |packed: &Vec<u8>| packed.len() as u64;
        let request = Exchange::new("get entries").about(key);
        request.fetch(self.timeout, attempt, size).await
    }

    /// Each attempt writes the packed blob to a sink that `new_sink` makes.
    pub async fn packed_blob<W: Write>(
        &self,
        blob: Blob,
        new_sink: impl Fn() -> W,
    ) -> Result<Option<W>, NetFailure> {
        let path = object_path(Class::Blob, blob.digest);
        let attempt = || self.get(&path, blob.size, new_sink());
        let request = Exchange::new("get blob").about(blob.digest);
        let request = request.transferring(blob.size);
        request.fetch(self.timeout, attempt, |_| blob.size).await
    }

    pub async fn has_blob(&self, blob: Blob) -> Result<bool, NetFailure> {
        let path = object_path(Class::Blob, blob.digest);
        let attempt = || async {
            match &self.protocol {
                Protocol::Redis(redis) => redis.has(&path).await,
                // Some HTTP servers do not answer HEAD, so this starts a download and drops it.
                _ => Ok(self.start_download(&path).await?.is_some()),
            }
        };
        let request = Exchange::new("find blob").about(blob.digest);
        request.send(self.timeout, attempt).await
    }

    /// Writes an object to `sink`, but stops once it is too long for `max_content_bytes`. Such an
    /// object is damaged, and may be endless.
    async fn get<W: Write>(
        &self,
        path: &str,
        max_content_bytes: u64,
        mut sink: W,
    ) -> Result<Option<W>, NetFailure> {
        let Some(mut pieces) = self.start_download(path).await? else {
            return Ok(None);
        };
        let mut received = 0;
        while received <= frame::packed_limit(max_content_bytes)
            && let Some(piece) = self.unless_silent(pieces.try_next()).await?
        {
            received += piece.len() as u64;
            sink.write_all(&piece.to_bytes())?;
        }
        Ok(Some(sink))
    }

    async fn start_download(&self, path: &str) -> Result<Option<Pieces>, NetFailure> {
        match &self.protocol {
            Protocol::Http(server) => self.unless_silent(server.get(path)).await,
            Protocol::Opendal(bucket) => self.unless_silent(bucket.get(path)).await,
            Protocol::Redis(redis) => {
                let as_one_piece = |value: Vec<u8>| stream::iter([Ok(value.into())]).boxed();
                Ok(redis.get(path).await?.map(as_one_piece))
            }
        }
    }

    /// Limits one step of a download. A large object has a long time limit, which must not be spent
    /// on a service that has gone silent.
    async fn unless_silent<T>(
        &self,
        step: impl Future<Output = Result<T, NetFailure>>,
    ) -> Result<T, NetFailure> {
        let answer = tokio::time::timeout(self.timeout, step).await;
        answer.unwrap_or(Err(NetFailure::NoAnswer(self.timeout)))
    }

    pub async fn put(&self, class: Class, name: Digest, packed: Content) -> Result<(), NetFailure> {
        let path = object_path(class, name);
        let attempt = || async {
            match &self.protocol {
                Protocol::Http(server) => server.put(&path, &packed).await,
                Protocol::Redis(redis) => redis.put(&path, &packed).await,
                Protocol::Opendal(bucket) => bucket.put(&path, &packed).await,
            }
        };
        let request = match class {
            Class::List => Exchange::new("put entries").about(name),
            Class::Blob | Class::Precompiled => Exchange::new("put blob").about(name),
        };
        let request = request.transferring(packed.size()).in_background();
        request.send(self.timeout, attempt).await
    }
}

fn object_path(class: Class, name: Digest) -> String {
    format!("{}/{}", layout::ROOT, class.path(name))
}
