//! This file appends to a log file and keeps the file within its size limit.
//!
//! A full file is renamed to `NAME.1`, where it replaces the one before. Many processes write to
//! one log, so each line is a single write to a freshly opened file, and no writer ever waits for
//! another.

use std::fs::{self, File, OpenOptions, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::Path;

use nix::sys::resource::{Resource, getrlimit};

use crate::base::files::{self, Locked};
use crate::base::os::names_descriptor;

/// The limit for each of the two files.
pub const MAX_BYTES: u64 = 16_000_000;

pub fn append(path: &Path, line: &[u8], max_bytes: u64) -> io::Result<()> {
    let mut file = open(path)?;
    let metadata = file.metadata()?;
    // A terminal, a pipe or the build's redirected output is not ours to rename.
    if !metadata.is_file() || names_descriptor(path) {
        return file.write_all(line);
    }
    // The file is renamed before it is full, because other processes go on writing meanwhile.
    let retirement_size = max_bytes - max_bytes / 16;
    if metadata.len() >= retirement_size {
        // If that fails, the check below still holds the limit.
        let _ = retire(file, path, max_bytes);
        file = open(path)?;
    }
    // The kernel kills a process that writes past its `ulimit -f`.
    let (process_limit, _) = getrlimit(Resource::RLIMIT_FSIZE)?;
    let new_size = file.metadata()?.len() + line.len() as u64;
    if new_size > max_bytes.min(process_limit) {
        return Err(io::ErrorKind::FileTooLarge.into());
    }
    file.write_all(line)
}

fn open(path: &Path) -> io::Result<File> {
    let mut options = OpenOptions::new();
    options.append(true);
    // A named pipe that nobody reads must not hang the build.
    options.custom_flags(nix::libc::O_NONBLOCK);
    files::open_or_create(path, &options)
}

/// Renames the full `file`, unless another writer is doing so or has done so.
fn retire(file: File, path: &Path, max_bytes: u64) -> io::Result<()> {
    if let Err(TryLockError::WouldBlock) = file.try_lock() {
        return Ok(());
    }
    let locked = Locked(file);
    let full = locked.0.metadata()?;
    // If the path is a link, the link stays and the file behind it is renamed.
    let path = path.canonicalize()?;
    if path.metadata()?.ino() != full.ino() {
        return Ok(());
    }
    let older = path.with_added_extension("1");
    fs::rename(&path, &older)?;
    if full.len() > max_bytes {
        keep_end(&older, max_bytes)?;
    }
    Ok(())
}

/// Cuts a file that was already too large down to its last `max_bytes`.
fn keep_end(path: &Path, max_bytes: u64) -> io::Result<()> {
    let file = OpenOptions::new().read(true).write(true).open(path)?;
    let start = file.metadata()?.len().saturating_sub(max_bytes);
    let (process_limit, _) = getrlimit(Resource::RLIMIT_FSIZE)?;
    if max_bytes <= process_limit {
        let mut end = vec![0; max_bytes as usize];
        file.read_exact_at(&mut end, start)?;
        file.write_all_at(&end, 0)?;
    }
    file.set_len(max_bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    const LIMIT: u64 = 16_000;

    fn size(path: &Path) -> u64 {
        path.metadata().unwrap().len()
    }

    #[test]
    fn two_files_take_turns_and_hold_the_latest_lines() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("a.log");
        let lines: Vec<String> = (0..1000).map(|n| format!("{n:99}\n")).collect();
        for line in &lines {
            append(&path, line.as_bytes(), LIMIT).unwrap();
        }
        let older = fs::read_to_string(path.with_added_extension("1")).unwrap();
        let newer = fs::read_to_string(&path).unwrap();
        assert_eq!(older.len(), 15_000);
        assert!(lines.concat().ends_with(&(older + &newer)));
        assert_eq!(files::children(directory.path()).count(), 2);
    }

    #[test]
    fn a_file_that_is_already_huge_keeps_its_end() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("a.log");
        let huge = File::create(&path).unwrap();
        huge.write_all_at(b"last words\n", 5 << 30).unwrap();
        append(&path, b"new\n", LIMIT).unwrap();
        assert_eq!(fs::read(&path).unwrap(), b"new\n");
        assert_eq!(size(&path.with_added_extension("1")), LIMIT);
        let older = fs::read(path.with_added_extension("1")).unwrap();
        assert!(older.ends_with(b"last words\n"));
    }

    #[test]
    fn many_writers_leave_whole_lines_and_retire_a_file_once() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("a.log");
        let line = format!("{:99}\n", "line");
        // The writers share no descriptor and no memory, just as processes would not.
        std::thread::scope(|scope| {
            for _ in 0..8 {
                scope.spawn(|| {
                    for _ in 0..500 {
                        let _ = append(&path, line.as_bytes(), LIMIT);
                    }
                });
            }
        });
        // Each writer may have checked the size just before the others wrote.
        let most = LIMIT + 8 * line.len() as u64;
        assert!(size(&path) <= most);
        assert!((15_000..=most).contains(&size(&path.with_added_extension("1"))));
        let text = fs::read_to_string(path.with_added_extension("1")).unwrap();
        assert!(text.split_inclusive('\n').all(|found| found == line));
    }

    #[test]
    fn a_stuck_writer_neither_blocks_the_others_nor_lifts_the_limit() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("a.log");
        let stuck = File::create(&path).unwrap();
        stuck.set_len(LIMIT - 1).unwrap();
        stuck.lock().unwrap();
        append(&path, b"\n", LIMIT).unwrap();
        assert!(append(&path, b"\n", LIMIT).is_err());
        assert_eq!(size(&path), LIMIT);
    }
}
