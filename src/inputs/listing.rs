//! This file reads the names in a directory once, so that look-ups there cost no system call.

use std::fs;
use std::path::Path;

use bstr::BString;
use foldhash::HashMap;
use nix::sys::statfs;

use super::stamp::Stamp;
use crate::base::digest::Digest;
use crate::base::os::as_bytes;

#[derive(Clone, Copy, PartialEq)]
pub enum EntryKind {
    Directory,
    File,
}

pub struct Listing {
    /// The key is the hash of the child's name.
    children: HashMap<u64, Child>,
}

struct Child {
    name: BString,
    /// `None` if only `stat` can tell: for a link, or for names that differ only in case.
    kind: Option<EntryKind>,
}

/// A hash that ignores case, since some file systems do.
pub fn name_hash(name: &[u8]) -> u64 {
    // This is FNV-1a. The standard hashers would need a copy of the name in lower case.
    let lower_case = name.iter().map(u8::to_ascii_lowercase);
    lower_case.fold(0xcbf2_9ce4_8422_2325, |hash, byte| {
        (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3)
    })
}

/// Whether a listing can show that a name is absent. It has no `.` or `..`, and a file system may
/// treat different spellings of a letter outside ASCII as the same.
pub fn can_be_listed(name: &[u8]) -> bool {
    name.is_ascii() && !matches!(name, b"" | b"." | b"..")
}

impl From<Stamp> for EntryKind {
    fn from(stamp: Stamp) -> Self {
        if stamp.is_directory() {
            Self::Directory
        } else {
            Self::File
        }
    }
}

impl Listing {
    /// `None` if the directory cannot be read to its end.
    pub fn read(directory: &Path) -> Option<Self> {
        let mut children = HashMap::default();
        for entry in fs::read_dir(directory).ok()? {
            let entry = entry.ok()?;
            let name = BString::from(as_bytes(&entry.file_name()));
            let kind = match entry.file_type().ok()? {
                found if found.is_dir() => Some(EntryKind::Directory),
                found if found.is_file() => Some(EntryKind::File),
                _ => None,
            };
            let slot = children.entry(name_hash(&name));
            slot.and_modify(|namesake: &mut Child| namesake.kind = None)
                .or_insert(Child { name, kind });
        }
        Some(Self { children })
    }

    pub fn len(&self) -> usize {
        self.children.len()
    }

    pub fn name_hashes(&self) -> impl Iterator<Item = u64> {
        self.children.keys().copied()
    }

    /// What `name`, which has this hash, leads to in the directory that was listed. Where the
    /// listing cannot tell, `look` takes the name's stamp.
    pub fn kind_of(
        &self,
        name: &[u8],
        hash: u64,
        look: impl FnOnce() -> Option<Stamp>,
    ) -> Option<EntryKind> {
        match self.children.get(&hash) {
            Some(child) if child.name == name && child.kind.is_some() => child.kind,
            None if can_be_listed(name) => None,
            _ => look().map(EntryKind::from),
        }
    }

    /// A digest of the names.
    pub fn digest(&self) -> Digest {
        let mut hashes: Vec<u64> = self.name_hashes().collect();
        hashes.sort_unstable();
        Digest::of_parts(hashes.into_iter().map(u64::to_le_bytes))
    }
}

/// Network and FUSE file systems may leave a directory's times alone when a file appears in it.
pub fn has_reliable_times(directory: &Path) -> bool {
    let local = [
        statfs::BTRFS_SUPER_MAGIC,
        statfs::EXT4_SUPER_MAGIC,
        statfs::F2FS_SUPER_MAGIC,
        statfs::OVERLAYFS_SUPER_MAGIC,
        statfs::TMPFS_MAGIC,
        statfs::XFS_SUPER_MAGIC,
    ];
    statfs::statfs(directory).is_ok_and(|found| local.contains(&found.filesystem_type()))
}
