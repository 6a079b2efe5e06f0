//! This file uses a store of named objects as a remote cache. The objects are named and packed like
//! the files of the local store.

use std::time::Duration;

use opendal::Buffer;

use super::operators::Operators;
use super::redis::Redis;
use crate::base::digest::{Blob, Digest};
use crate::base::os::Env;
use crate::config::Service;
use crate::store::entry::MAX_LIST_BYTES;
use crate::store::frame;
use crate::store::layout::{self, Class};
use crate::store::net::{self, Failure, Request};

pub struct Objects {
    protocol: Protocol,
    timeout: Duration,
}

enum Protocol {
    Redis(Redis),
    Opendal(Operators),
}

impl Objects {
    pub fn new(service: &Service, env: &Env) -> Result<Self, Failure> {
        let url = net::service::parse_url(service)?;
        let protocol = match url.scheme() {
            "redis" | "rediss" => Protocol::Redis(Redis::new(&url, env)?),
            _ => Protocol::Opendal(Operators::new(service, &url, env)?),
        };
        Ok(Self {
            protocol,
            timeout: service.timeout,
        })
    }

    pub async fn packed_list(&self, key: Digest) -> Result<Option<Vec<u8>>, Failure> {
        let exchange = || self.get(Class::List, key, MAX_LIST_BYTES);
        Request::new("get entries")
            .about(key)
            .fetch(self.timeout, exchange, Vec::len)
            .await
    }

    pub async fn packed_blob(&self, blob: Blob) -> Result<Option<Vec<u8>>, Failure> {
        let exchange = || self.get(Class::Blob, blob.digest, blob.size);
        Request::new("get blob")
            .about(blob.digest)
            .transferring(blob.size)
            .fetch(self.timeout, exchange, Vec::len)
            .await
    }

    pub async fn has_blob(&self, blob: Blob) -> Result<bool, Failure> {
        let path = object_path(Class::Blob, blob.digest);
        let exchange = || async {
            match &self.protocol {
                Protocol::Redis(redis) => redis.has(&path).await,
                // Not every HTTP server can be asked in another way than by starting to read.
                Protocol::Opendal(operators) => Ok(operators.get(&path, 0).await?.is_some()),
            }
        };
        let request = Request::new("find blob").about(blob.digest);
        request.send(self.timeout, exchange).await
    }

    pub async fn put_list(&self, key: Digest, packed: Vec<u8>) -> Result<(), Failure> {
        let request = Request::new("put entries").about(key);
        self.put(request, object_path(Class::List, key), packed.into())
            .await
    }

    pub async fn put_blob(&self, blob: Blob, packed: Vec<u8>) -> Result<(), Failure> {
        let request = Request::new("put blob").about(blob.digest);
        self.put(
            request,
            object_path(Class::Blob, blob.digest),
            packed.into(),
        )
        .await
    }

    async fn get(
        &self,
        class: Class,
        name: Digest,
        max_content_bytes: u64,
    ) -> Result<Option<Vec<u8>>, Failure> {
        let path = object_path(class, name);
        let max_bytes = frame::packed_limit(max_content_bytes);
        match &self.protocol {
            Protocol::Redis(redis) => redis.get(&path).await,
            Protocol::Opendal(operators) => operators.get(&path, max_bytes).await,
        }
    }

    async fn put(&self, request: Request, path: String, packed: Buffer) -> Result<(), Failure> {
        let exchange = || async {
            match &self.protocol {
                Protocol::Redis(redis) => redis.put(&path, &packed.to_bytes()).await,
                Protocol::Opendal(operators) => operators.put(&path, &packed).await,
            }
        };
        let request = request.transferring(packed.len() as u64).in_background();
        request.send(self.timeout, exchange).await
    }
}

fn object_path(class: Class, name: Digest) -> String {
    format!("{}/{}", layout::ROOT, class.path(name))
}
