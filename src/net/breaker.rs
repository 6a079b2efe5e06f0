//! Leaves a failing service alone for a while. A file tells calls in other processes to do the same.

use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use crate::config::Service;
use crate::config::settings::without_credentials;
use crate::digest::Digest;
use crate::files;
use crate::os::lock;

const REST: Duration = Duration::from_secs(60);

pub struct Breaker {
    file: PathBuf,
    tripped: Mutex<Option<Instant>>,
}

impl Breaker {
    /// Other `credentials` get another chance. One byte of their digest is enough for that, and gives none away.
    pub fn new(cache_dir: &Path, role: &str, service: &Service, credentials: &[&[u8]]) -> Self {
        let secrets = [service.url.as_bytes()]
            .into_iter()
            .chain(service.headers.iter().map(|(_, value)| value.as_bytes()));
        let [attempt, ..] = Digest::of_parts(secrets.chain(credentials.iter().copied())).0;
        let name = Digest::of_parts([
            role.as_bytes(),
            without_credentials(&service.url).as_bytes(),
            &[attempt],
        ])
        .short();
        Self {
            file: cache_dir.join("v1/resting").join(name),
            tripped: Mutex::default(),
        }
    }

    pub fn is_resting(&self) -> bool {
        let noted = || self.file.metadata().ok()?.modified().ok()?.elapsed().ok();
        lock(&self.tripped)
            .map(|at| at.elapsed())
            .into_iter()
            .chain(noted())
            .any(|age| age < REST)
    }

    /// Returns whether this is news.
    pub fn trip(&self) -> bool {
        let mut tripped = lock(&self.tripped);
        let is_news = tripped.is_none_or(|at| at.elapsed() >= REST);
        *tripped = Some(Instant::now());
        let _ = files::creating_parent(&self.file, || std::fs::write(&self.file, "\n"));
        is_news
    }
}
