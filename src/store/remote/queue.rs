//! This file keeps the uploads that have not been sent, so that they outlast a fault of the service
//! and the end of a server.
//!
//! An upload is an empty file that is named after its entry, in a directory for its remote cache.
//! Any process may send it, and holds its lock meanwhile.

use std::fs::{self, File, OpenOptions, TryLockError};
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use crate::base::digest::Digest;
use crate::base::files::{self, Locked};
use crate::store::entry::EntryId;
use crate::store::layout;
use crate::store::remote_tier::{Upload, UploadReason};

const MAX_UPLOADS: usize = 50_000;
/// About one new upload in this many checks the bound, which takes a scan.
const UPLOADS_PER_CHECK: u16 = 1024;
/// A queue that nothing was added to for this long is for a remote that is no longer used.
const ABANDONED_AFTER: Duration = Duration::from_secs(14 * 86_400);
/// A warning that is older than this is about an earlier build, and is not given.
const NOTICE_LIFETIME: Duration = Duration::from_secs(600);
const SENDER_LOCK: &str = "sender";

pub struct UploadQueue(PathBuf);

/// The result of trying to lock a queued upload.
pub enum UploadLock {
    Ours(Locked),
    Taken,
    Done,
}

/// A warning about an upload. It waits in a file for the next call, which may be in another process.
#[derive(Clone, Copy)]
pub enum Notice {
    /// The service has failed, and the upload is still queued.
    Failure,
    /// The upload has been dropped.
    Refusal,
}

/// The number of uploads that wait, for any remote cache.
pub fn count_all(cache_dir: &Path) -> usize {
    let queues = files::children(&layout::upload_queues(cache_dir));
    let uploads = queues.flat_map(|queue| UploadQueue(queue.path()).list());
    uploads.count()
}

impl UploadQueue {
    /// `remote` tells the remote cache from others.
    pub fn of(cache_dir: &Path, remote: Digest) -> Self {
        Self(layout::upload_queues(cache_dir).join(remote.short()))
    }

    pub fn add(&self, upload: Upload) -> io::Result<()> {
        files::open_or_create(&self.path(upload), OpenOptions::new().write(true))?;
        let [first, second, ..] = upload.id.key.0;
        if u16::from_le_bytes([first, second]).is_multiple_of(UPLOADS_PER_CHECK) {
            for surplus in self.list().into_iter().rev().skip(MAX_UPLOADS) {
                self.remove(surplus);
            }
        }
        Ok(())
    }

    /// The upload that has waited longest comes first.
    pub fn list(&self) -> Vec<Upload> {
        let mut uploads: Vec<(SystemTime, Upload)> = Vec::new();
        for file in files::children(&self.0) {
            let queued = file.metadata().and_then(|it| it.modified());
            uploads.extend(queued.ok().zip(file.file_name().to_str().and_then(parse)));
        }
        uploads.sort_by_key(|&(queued, _)| queued);
        uploads.into_iter().map(|(_, upload)| upload).collect()
    }

    pub fn lock(&self, upload: Upload) -> UploadLock {
        let path = self.path(upload);
        let Ok(file) = File::open(&path) else {
            return UploadLock::Done;
        };
        match file.try_lock() {
            Err(TryLockError::WouldBlock) => UploadLock::Taken,
            _ if path.exists() => UploadLock::Ours(Locked(file)),
            _ => UploadLock::Done,
        }
    }

    pub fn remove(&self, upload: Upload) {
        let _ = fs::remove_file(self.path(upload));
    }

    /// Calls without a server start a process to send their uploads. This lock allows only one.
    pub fn lock_for_sender(&self) -> Option<Locked> {
        let path = self.0.with_extension(SENDER_LOCK);
        let file = files::open_or_create(&path, OpenOptions::new().write(true)).ok()?;
        let is_taken = matches!(file.try_lock(), Err(TryLockError::WouldBlock));
        (!is_taken).then_some(Locked(file))
    }

    pub fn leave(&self, notice: Notice, message: &str) {
        let _ = files::write_atomically(&self.notice_path(notice), &self.0, message.as_bytes());
    }

    /// Only one of the calls that ask gets the message.
    pub fn take(&self, notice: Notice) -> Option<String> {
        let path = self.notice_path(notice);
        let age = files::age(&path)?;
        let message = fs::read_to_string(&path).ok()?;
        fs::remove_file(&path).ok()?;
        (age < NOTICE_LIFETIME).then_some(message)
    }

    fn notice_path(&self, notice: Notice) -> PathBuf {
        self.0.with_extension(match notice {
            Notice::Failure => "failure",
            Notice::Refusal => "refusal",
        })
    }

    pub fn remove_abandoned_queues(&self) {
        for queue in files::children(&self.0.with_file_name("")) {
            if files::age(&queue.path()).is_some_and(|age| age > ABANDONED_AFTER) {
                let _ = fs::remove_dir_all(queue.path());
            }
        }
    }

    fn path(&self, upload: Upload) -> PathBuf {
        let EntryId { key, variant } = upload.id;
        let reason = match upload.reason {
            UploadReason::New => "new",
            UploadReason::Used => "used",
        };
        self.0.join(format!("{key}-{variant}.{reason}"))
    }
}

fn parse(name: &str) -> Option<Upload> {
    let (id, reason) = match name.split_once('.')? {
        (id, "new") => (id, UploadReason::New),
        (id, "used") => (id, UploadReason::Used),
        _ => return None,
    };
    let id = EntryId::from_text(&id.replace('-', "/"))?;
    Some(Upload { id, reason })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn a_name_gives_its_upload_back(key: [u8; 32], variant: [u8; 32], is_new: bool) {
            let id = EntryId { key: Digest(key), variant: Digest(variant) };
            let reason = if is_new { UploadReason::New } else { UploadReason::Used };
            let upload = Upload { id, reason };
            let path = UploadQueue("q".into()).path(upload);
            let name = path.file_name().unwrap().to_str().unwrap();
            prop_assert_eq!(parse(name), Some(upload));
            prop_assert_eq!(parse(&name[1..]), None);
        }
    }
}
