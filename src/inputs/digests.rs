//! This file remembers the digests, listings and directives of files by their stamps, so that a hit
//! reads no file.

use std::fs::{self, File};
use std::io::Read;
use std::path::Path;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::SystemTime;

use bstr::ByteSlice;
use foldhash::HashMap;
use nix::sys::stat;

use super::clocks::Clocks;
use super::directives::Directives;
use super::listing::{self, Listing};
use super::mappings;
use super::memo::Memo;
use super::stamp::{Stamp, Trail};
use crate::base::digest::Digest;
use crate::base::os::lock;
use crate::base::{codec, watchdog};
use crate::store::notes::{Notes, Topic};

/// A file this large is usually a compiler. Its digest is also kept in a note, for other processes.
const LARGE_BYTES: u64 = 1 << 20;

/// Raise this when the rule for trusting a stamp gets stricter, so that older notes are ignored.
const NOTE_VERSION: u32 = 2;
/// These limits bound each table to some tens of megabytes.
const MAX_FILES: usize = 400_000;
const MAX_LISTED_NAMES: usize = 400_000;
const MAX_DIRECTIVES: usize = 400_000;
const MAX_TRAIL_PATHS: usize = 100_000;

pub struct Digests {
    notes: Notes,
    /// The key is the file's identity, so that each new version of a file takes the place of the
    /// last.
    files: Memo<(u64, u64), (Stamp, Digest)>,
    /// The large files that are being read, so that calls which start together hash each only once.
    reading: Mutex<HashMap<Stamp, Arc<OnceLock<Option<Digest>>>>>,
    listings: Memo<(u64, u64), (Stamp, Arc<Listing>)>,
    directives: Memo<Digest, Arc<Directives>>,
    /// The key is a digest of the scans that held when the trail was taken.
    pub(super) trails: Memo<Digest, Arc<Trail>>,
    pub clocks: Clocks,
}

impl Digests {
    pub fn new(cache_dir: &Path) -> Self {
        Self {
            notes: Notes::new(cache_dir, Topic::Digests),
            files: Memo::new(MAX_FILES),
            reading: Mutex::default(),
            listings: Memo::new(MAX_LISTED_NAMES),
            directives: Memo::new(MAX_DIRECTIVES),
            trails: Memo::new(MAX_TRAIL_PATHS),
            clocks: Clocks::default(),
        }
    }

    pub fn remembered(&self, stamp: Stamp) -> Option<Digest> {
        let (known, digest) = self.files.get(&stamp.identity())?;
        (known == stamp).then_some(digest)
    }

    /// The digest of the file at `path`, whose stamp has just been taken. Anything but a regular
    /// file has the zero digest. `None` if the file cannot be read, or is changing.
    pub fn of(&self, path: &Path, stamp: Stamp) -> Option<Digest> {
        if !stamp.is_file() {
            return Some(Digest::default());
        }
        if let Some(digest) = self.remembered(stamp) {
            return Some(digest);
        }
        let digest = match self.noted(path, stamp) {
            Some(digest) => digest,
            None => {
                let file = File::open(path).ok()?;
                // A file that can change and keep its stamp must be read each time.
                let is_settled = self.clocks.is_settled(path, stamp, SystemTime::now());
                if !is_settled || !mappings::stamp_shows_changes(&file, stamp) {
                    return hash(&file, stamp);
                }
                self.hash_once(path, &file, stamp)?
            }
        };
        self.files.insert(stamp.identity(), (stamp, digest), 1);
        Some(digest)
    }

    /// Hashes a file whose stamp shows every change. Calls that want a large one share the work.
    fn hash_once(&self, path: &Path, file: &File, stamp: Stamp) -> Option<Digest> {
        if stamp.size < LARGE_BYTES {
            return hash(file, stamp);
        }
        let hash_and_note = || {
            let digest = hash(file, stamp)?;
            let name = note_name(path, stamp);
            let encoded = codec::encode(&(digest, Digest::of_parts([name, digest])));
            self.notes.write(&name.to_string(), &encoded);
            Some(digest)
        };
        let reading = lock(&self.reading).entry(stamp).or_default().clone();
        let _waiting = watchdog::excuse(watchdog::LONGEST_WORK);
        let digest = *reading.get_or_init(hash_and_note);
        lock(&self.reading).remove(&stamp);
        digest
    }

    /// A large file's note holds its digest, and a second digest that shows damage.
    fn noted(&self, path: &Path, stamp: Stamp) -> Option<Digest> {
        if stamp.size < LARGE_BYTES {
            return None;
        }
        let name = note_name(path, stamp);
        let note = self.notes.read(&name.to_string())?;
        let (digest, check): (Digest, Digest) = codec::decode(&note)?;
        (check == Digest::of_parts([name, digest])).then_some(digest)
    }

    /// Whether the program at `path`, whose content has this digest, holds `text` somewhere.
    pub fn holds_text(&self, path: &Path, digest: Digest, text: &str) -> bool {
        let name = Digest::of_parts([digest.as_ref(), text.as_bytes()]).to_string();
        if self.notes.path(&name).exists() {
            return true;
        }
        let is_found = File::open(path).is_ok_and(|file| contains(file, text));
        if is_found {
            self.notes.write(&name, b"");
        }
        is_found
    }

    /// The names in a directory, if they were remembered under this stamp.
    pub(super) fn remembered_listing(&self, stamp: Stamp) -> Option<Arc<Listing>> {
        let (known, listing) = self.listings.get(&stamp.identity())?;
        (known == stamp).then_some(listing)
    }

    /// The names in the directory at `path`, whose stamp has just been taken.
    pub(super) fn listing(&self, path: &Path, stamp: Stamp) -> Option<Arc<Listing>> {
        if let Some(listing) = self.remembered_listing(stamp) {
            return Some(listing);
        }
        let is_settled = stamp.settled_by(SystemTime::now());
        let listing = Arc::new(Listing::read(path)?);
        if is_settled && listing::has_reliable_times(path) {
            let weight = listing.len() + 1;
            self.listings
                .insert(stamp.identity(), (stamp, listing.clone()), weight);
        }
        Some(listing)
    }

    /// The directives of the file at `path`. `None` unless its content has this digest.
    pub(super) fn directives(&self, path: &Path, digest: Digest) -> Option<Arc<Directives>> {
        if let Some(known) = self.directives.get(&digest) {
            return Some(known);
        }
        let text = fs::read(path)
            .ok()
            .filter(|text| Digest::of(text) == digest)?;
        let directives = Arc::new(Directives::scan(&text));
        let weight = directives.lookups.len() + 2;
        self.directives.insert(digest, directives.clone(), weight);
        Some(directives)
    }
}

/// The name holds the host, because machines that share a cache use one inode number for different
/// files.
fn note_name(path: &Path, stamp: Stamp) -> Digest {
    let host = nix::unistd::gethostname().unwrap_or_default();
    let identity = (NOTE_VERSION, host, path.as_os_str(), stamp);
    Digest::of(&codec::encode(&identity))
}

/// The file is read in pieces, because a compiler can have 100 MB.
fn contains(file: File, text: &str) -> bool {
    let mut window = Vec::new();
    while (&file)
        .take(LARGE_BYTES)
        .read_to_end(&mut window)
        .is_ok_and(|count| count > 0)
    {
        if window.contains_str(text) {
            return true;
        }
        // The text may begin in this piece and end in the next.
        window.drain(..window.len().saturating_sub(text.len()));
    }
    false
}

/// Returns `None` if the file's stamp is no longer `stamp` after it has been read.
fn hash(file: &File, stamp: Stamp) -> Option<Digest> {
    let digest = Digest::of_reader(file).ok()?;
    let after = Stamp::from(stat::fstat(file).ok()?);
    (after == stamp).then_some(digest)
}
