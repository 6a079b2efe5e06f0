//! This file brings a remote cache that can be listed under a size or an age.
//!
//! It needs no lock against builds. An entry that has lost an object is a miss, and a machine that
//! still has the entry sends it again.

use std::cmp::Reverse;
use std::time::Duration;

use futures::{StreamExt, TryStreamExt, stream};

use super::backend::objects::{Objects, object_path};
use super::backend::operator::{Bucket, Listed};
use super::backend::{self, Backend, ROLE, credentials};
use crate::base::digest::Digest;
use crate::base::os::Env;
use crate::config::{Config, Service};
use crate::store::layout::{self, Class};
use crate::store::net::{self, Exchange, NetFailure, RUNTIME};

pub use super::backend::age::RENEWAL_AGE;

const PARALLEL_REQUESTS: usize = 16;
/// The listing of one directory takes many requests in a large cache.
const LONGEST_LISTING: Duration = Duration::from_secs(300);
/// A listing and a download give an object's time with different precision.
const COARSEST_TICK: Duration = Duration::from_secs(1);
const CANNOT_BE_LISTED: &str =
    "only a bucket or a directory can be trimmed; let this service evict by itself";

#[derive(Clone, Copy)]
pub struct Bounds {
    pub bytes: Option<u64>,
    pub age: Option<Duration>,
}

#[derive(Default)]
pub struct Trimmed {
    pub removed_objects: u64,
    pub removed_bytes: u64,
    pub kept_bytes: u64,
}

/// Removes the oldest objects until the rest are within `bounds`. `progress` is called with the steps
/// done and all steps, first of the listing and then of the removal. The error is for the user.
pub fn trim(
    config: &Config,
    service: &Service,
    env: &Env,
    bounds: Bounds,
    progress: impl Fn(u64, u64),
) -> Result<Trimmed, String> {
    let attempt = || {
        backend::require_existence(service)?;
        let backend = Backend::new(service, &credentials::anchored(env, &config.cwd))?;
        let Backend::Objects(objects) = &backend else {
            return Err(NetFailure::other(CANNOT_BE_LISTED));
        };
        let trimming = Trimming {
            objects,
            bucket: objects
                .bucket()
                .ok_or(NetFailure::other(CANNOT_BE_LISTED))?,
            timeout: service.timeout,
            progress: &progress,
        };
        RUNTIME.block_on(trimming.run(bounds))
    };
    attempt().map_err(|failure| net::service::describe(ROLE, service, failure))
}

struct Trimming<'a> {
    objects: &'a Objects,
    bucket: &'a Bucket,
    timeout: Duration,
    progress: &'a dyn Fn(u64, u64),
}

impl Trimming<'_> {
    async fn run(&self, bounds: Bounds) -> Result<Trimmed, NetFailure> {
        let mut all = self.list().await?;
        all.sort_by_key(|object| Reverse(object.written));
        let mut trimmed = Trimmed {
            kept_bytes: all.iter().map(|object| object.bytes).sum(),
            ..Trimmed::default()
        };
        let surplus = &all[count_within(&all, bounds)..];
        let removals = stream::iter(surplus.iter().rev()).map(|object| self.remove(object));
        let mut removals = removals.buffer_unordered(PARALLEL_REQUESTS).enumerate();
        while let Some((done, removal)) = removals.next().await {
            (self.progress)(done as u64, surplus.len() as u64);
            if let Some(bytes) = removal? {
                trimmed.removed_objects += 1;
                trimmed.removed_bytes += bytes;
                trimmed.kept_bytes -= bytes;
            }
        }
        Ok(trimmed)
    }

    async fn list(&self) -> Result<Vec<Listed>, NetFailure> {
        let classes = [Class::List, Class::Blob].into_iter();
        let shards = classes.flat_map(|class| (0..=u8::MAX).map(move |shard| (class, shard)));
        let shards = Vec::from_iter(shards);
        let listings = stream::iter(&shards).map(|&(class, shard)| self.list_shard(class, shard));
        let mut listings = listings.buffer_unordered(PARALLEL_REQUESTS);
        let (mut all, mut done) = (Vec::new(), 0);
        while let Some(objects) = listings.try_next().await? {
            done += 1;
            (self.progress)(done, shards.len() as u64);
            all.extend(objects);
        }
        Ok(all)
    }

    /// The remote may hold other data too, so this returns only names that nvcache gives.
    async fn list_shard(&self, class: Class, shard: u8) -> Result<Vec<Listed>, NetFailure> {
        let directory = format!("{}/{}/{shard:02x}/", layout::ROOT, class.directory());
        let attempt = || self.bucket.list(&directory);
        let mut objects = Exchange::new("list").send(LONGEST_LISTING, attempt).await?;
        objects.retain(|object| {
            let name = object.path.strip_prefix(&directory);
            let name = name.and_then(Digest::from_hex);
            name.is_some_and(|name| object.path == object_path(class, name))
        });
        Ok(objects)
    }

    /// Returns the object's size, unless it stays because a build has written it since the listing.
    async fn remove(&self, object: &Listed) -> Result<Option<u64>, NetFailure> {
        let written = self.objects.look(&object.path).await?.flatten();
        if written > object.written.map(|listed| listed + COARSEST_TICK) {
            return Ok(None);
        }
        let attempt = || self.bucket.remove(&object.path);
        Exchange::new("remove").send(self.timeout, attempt).await?;
        Ok(Some(object.bytes))
    }
}

fn count_within(newest_first: &[Listed], bounds: Bounds) -> usize {
    let mut total_bytes = 0;
    let is_within = |object: &&Listed| {
        total_bytes += object.bytes;
        let age = object.written.and_then(|time| time.elapsed().ok());
        bounds.bytes.is_none_or(|most| total_bytes <= most)
            && bounds
                .age
                .is_none_or(|most| age.unwrap_or_default() <= most)
    };
    newest_first.iter().take_while(is_within).count()
}
