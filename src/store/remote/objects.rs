//! This file uses a store of named objects as a remote cache: S3, Redis, an HTTP server or a shared
//! directory. The objects are named and packed like the files of the local store.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use futures::{TryFutureExt, TryStreamExt};
use opendal::{Buffer, ErrorKind, Operator};

use super::operators::{self, Operators};
use crate::config::Service;
use crate::digest::{Blob, Digest};
use crate::net::{Failure, Request};
use crate::os::Env;
use crate::store::entry::MAX_LIST_BYTES;
use crate::store::frame;
use crate::store::layout::{self, Class};

pub struct Objects {
    operators: Operators,
    /// This is set once a write has shown that the HTTP server is a WebDAV server.
    is_webdav: AtomicBool,
    timeout: Duration,
}

impl Objects {
    pub fn new(service: &Service, credentials: &Env) -> Result<Self, Failure> {
        Ok(Self {
            operators: Operators::new(service, credentials)?,
            is_webdav: AtomicBool::new(false),
            timeout: service.timeout,
        })
    }

    pub async fn packed_list(&self, key: Digest) -> Result<Option<Vec<u8>>, Failure> {
        let exchange = self.get(Class::List, key, MAX_LIST_BYTES);
        Request::new("get entries")
            .about(key)
            .fetch(self.timeout, exchange, Vec::len)
            .await
    }

    pub async fn packed_blob(&self, blob: Blob) -> Result<Option<Vec<u8>>, Failure> {
        let exchange = self.get(Class::Blob, blob.digest, blob.size);
        Request::new("get blob")
            .about(blob.digest)
            .transferring(blob.size)
            .fetch(self.timeout, exchange, Vec::len)
            .await
    }

    pub async fn put_list(&self, key: Digest, packed: Vec<u8>) -> Result<(), Failure> {
        self.put(Class::List, key, packed.into()).await
    }

    pub async fn put_blob(&self, blob: Blob, packed: Vec<u8>) -> Result<(), Failure> {
        self.put(Class::Blob, blob.digest, packed.into()).await
    }

    async fn get(
        &self,
        class: Class,
        name: Digest,
        max_content_bytes: u64,
    ) -> Result<Option<Vec<u8>>, Failure> {
        let max_bytes = frame::packed_limit(max_content_bytes);
        match self.download(&object_path(class, name), max_bytes).await {
            Ok(packed) => Ok(Some(packed)),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            Err(error) => Err(operators::failure(error)),
        }
    }

    /// Reads an object, but stops once it is longer than `max_bytes`. Such an object is damaged,
    /// and reading on could take all memory.
    async fn download(&self, path: &str, max_bytes: u64) -> opendal::Result<Vec<u8>> {
        let reader = self.operators.main.reader(path).await?;
        let mut buffers = reader.into_stream(..).await?;
        let mut packed = Vec::new();
        while packed.len() as u64 <= max_bytes
            && let Some(buffer) = buffers.try_next().await?
        {
            for chunk in buffer {
                packed.extend_from_slice(&chunk);
            }
        }
        Ok(packed)
    }

    /// Writes an object. An HTTP server that refuses a plain write is tried as a WebDAV server.
    async fn put(&self, class: Class, name: Digest, packed: Buffer) -> Result<(), Failure> {
        let main = &self.operators.main;
        let Some(webdav) = &self.operators.webdav else {
            return self.write(main, class, name, &packed).await;
        };
        if self.is_webdav.load(Relaxed) {
            return self.write(webdav, class, name, &packed).await;
        }
        match self.write(main, class, name, &packed).await {
            Ok(()) => Ok(()),
            // A second attempt would only wait as long again.
            Err(silence @ Failure::NoAnswer(_)) => Err(silence),
            Err(refusal) => {
                if self.write(webdav, class, name, &packed).await.is_err() {
                    return Err(refusal);
                }
                self.is_webdav.store(true, Relaxed);
                Ok(())
            }
        }
    }

    async fn write(
        &self,
        operator: &Operator,
        class: Class,
        name: Digest,
        packed: &Buffer,
    ) -> Result<(), Failure> {
        let kind = match class {
            Class::List => "put entries",
            Class::Blob => "put blob",
        };
        let path = object_path(class, name);
        let exchange = operator
            .write(&path, packed.clone())
            .map_err(operators::failure);
        Request::new(kind)
            .about(name)
            .transferring(packed.len() as u64)
            .send(self.timeout, exchange)
            .await?;
        Ok(())
    }
}

fn object_path(class: Class, name: Digest) -> String {
    format!("{}/{}", layout::ROOT, class.path(name))
}
