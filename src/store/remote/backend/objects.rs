//! This file uses a store of named objects as a remote cache. The objects are named and packed like
//! the files of the local store.

use std::io::Write;
use std::path::Path;
use std::time::{Duration, SystemTime};

use futures::{StreamExt, TryStreamExt, stream};

use super::age::{Age, Presence};
use super::http::{Download, Extent, HttpServer};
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

    /// Returns the service, if it is of a kind whose objects can be listed.
    pub fn bucket(&self) -> Option<&Bucket> {
        match &self.protocol {
            Protocol::Opendal(bucket) => Some(bucket),
            Protocol::Http(_) | Protocol::Redis(_) => None,
        }
    }

    pub async fn packed_list(&self, key: Digest) -> Result<Option<(Vec<u8>, Age)>, NetFailure> {
        let path = object_path(Class::List, key);
        let attempt = || self.get(&path, MAX_LIST_BYTES, Vec::new());
        let size = |(packed, _): &(Vec<u8>, _)| packed.len() as u64;
        let request = Exchange::new("get entries").about(key);
        request.fetch(self.timeout, attempt, size).await
    }

    /// Each attempt writes the packed blob to a sink that `new_sink` makes.
    pub async fn packed_blob<W: Write>(
        &self,
        blob: Blob,
        new_sink: impl Fn() -> W,
    ) -> Result<Option<(W, Age)>, NetFailure> {
        let path = object_path(Class::Blob, blob.digest);
        let attempt = || self.get(&path, blob.size, new_sink());
        let request = Exchange::new("get blob").about(blob.digest);
        let request = request.transferring(blob.size);
        request.fetch(self.timeout, attempt, |_| blob.size).await
    }

    /// Looks for a blob, and renews it if that is due. A large one passes through `spool`.
    pub async fn keep_blob(&self, blob: Blob, spool: &Path) -> Result<Presence, NetFailure> {
        let path = object_path(Class::Blob, blob.digest);
        if let Protocol::Redis(redis) = &self.protocol {
            let request = Exchange::new("keep blob").about(blob.digest);
            return request.send(self.timeout, || redis.keep(&path)).await;
        }
        match self.look(&path).await?.map(Age::of) {
            None => return Ok(Presence::Missing),
            Some(Age::Fresh) => return Ok(Presence::Fresh),
            Some(Age::Due) => {}
        }
        // The local store may lack the blob, so the service gets its own copy back.
        let new_spool = || Content::spool(blob.size, spool);
        let Some((packed, _)) = self.packed_blob(blob, new_spool).await? else {
            return Ok(Presence::Missing);
        };
        let packed = Content::of_spool(packed)?;
        self.put(Class::Blob, blob.digest, packed).await?;
        Ok(Presence::Renewed)
    }

    /// Renews a list, if that is due.
    pub async fn keep_list(&self, key: Digest) -> Result<Presence, NetFailure> {
        if let Protocol::Redis(redis) = &self.protocol {
            let path = object_path(Class::List, key);
            let request = Exchange::new("keep entries").about(key);
            return request.send(self.timeout, || redis.keep(&path)).await;
        }
        match self.packed_list(key).await? {
            None => Ok(Presence::Missing),
            Some((_, Age::Fresh)) => Ok(Presence::Fresh),
            Some((packed, Age::Due)) => {
                self.put(Class::List, key, packed.into()).await?;
                Ok(Presence::Renewed)
            }
        }
    }

    /// Returns `None` if the object is missing, and otherwise when it was written, if that is known.
    pub async fn look(&self, path: &str) -> Result<Option<Option<SystemTime>>, NetFailure> {
        let attempt = || async {
            let Some(mut download) = self.start_download(path, Extent::FirstByte).await? else {
                return Ok(None);
            };
            // A connection can be used again only once its answer has been read.
            download.pieces.next().await;
            Ok(Some(download.written))
        };
        Exchange::new("find object")
            .send(self.timeout, attempt)
            .await
    }

    /// Writes an object to `sink`, but stops once it is too long for `max_content_bytes`. Such an
    /// object is damaged, and may be endless.
    async fn get<W: Write>(
        &self,
        path: &str,
        max_content_bytes: u64,
        mut sink: W,
    ) -> Result<Option<(W, Age)>, NetFailure> {
        let Some(mut download) = self.start_download(path, Extent::Whole).await? else {
            return Ok(None);
        };
        let mut received = 0;
        while received <= frame::packed_limit(max_content_bytes)
            && let Some(piece) = self.unless_silent(download.pieces.try_next()).await?
        {
            received += piece.len() as u64;
            sink.write_all(&piece.to_bytes())?;
        }
        let age = match &self.protocol {
            Protocol::Redis(redis) => redis.presumed_age(),
            _ => Age::of(download.written),
        };
        Ok(Some((sink, age)))
    }

    async fn start_download(
        &self,
        path: &str,
        extent: Extent,
    ) -> Result<Option<Download>, NetFailure> {
        match &self.protocol {
            Protocol::Http(server) => self.unless_silent(server.get(path, extent)).await,
            Protocol::Opendal(bucket) => self.unless_silent(bucket.get(path, extent)).await,
            Protocol::Redis(redis) => Ok(redis.get(path).await?.map(|value| Download {
                pieces: stream::iter([Ok(value.into())]).boxed(),
                written: None,
            })),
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

pub fn object_path(class: Class, name: Digest) -> String {
    format!("{}/{}", layout::ROOT, class.path(name))
}
