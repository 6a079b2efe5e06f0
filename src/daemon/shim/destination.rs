//! This file writes one output, in two steps. Preparing does all that is likely to fail, and
//! dropping the result undoes it. Committing makes the output appear.

use std::fs::{self, File, Metadata, OpenOptions};
use std::io::{self, ErrorKind, IsTerminal};
use std::os::unix::fs::FileTypeExt;
use std::path::Path;

use nix::errno::Errno;
use nix::fcntl::posix_fallocate;
use nix::sys::resource::{Resource, getrlimit};
use tempfile::TempPath;

use super::printed::Printed;
use crate::base::content::Content;
use crate::base::os::{as_path, names_descriptor};
use crate::plan::{Output, Placement};

/// Where an output is about to go.
pub enum Destination {
    /// A whole new file beside the output's path. It is renamed, so nobody sees half an output.
    Staged(TempPath),
    InPlace(InPlace),
    /// The file at the output's path is to be deleted.
    Removal,
    /// A device such as `/dev/null`.
    Device(File),
    /// A pipe or a terminal, whose reader sees each byte that is written. It is not open yet,
    /// since opening a named pipe waits for its reader.
    Pipe,
    /// The output is a removal, of something that must not be removed.
    Nowhere,
}

impl Destination {
    pub fn prepare(output: &Output) -> io::Result<Self> {
        let path = as_path(&output.path);
        let existing = path.metadata();
        if output.placement == Placement::Remove {
            let is_special = existing.is_ok_and(|found| !found.is_file());
            if is_special || names_descriptor(path) {
                return Ok(Self::Nowhere);
            }
            return Ok(Self::Removal);
        }
        if !output.content.has_arrived() {
            return Err(Errno::EMFILE.into());
        }

        let existing = match existing {
            Ok(found) if !found.is_file() => return Self::special_file(path, &found),
            Ok(found) => Some(found),
            Err(error) if error.kind() == ErrorKind::NotFound => None,
            Err(error) => return Err(error),
        };
        check_file_size_limit(output.content.size())?;
        // An assembler makes a new file only in place of one that has content. It writes into an
        // empty file, and through a link to an empty or missing one.
        let is_new_file = match &existing {
            Some(found) => output.placement == Placement::Replace && found.len() > 0,
            None => !path.is_symlink(),
        };
        if is_new_file && !names_descriptor(path) {
            return stage(path, &output.content).map(Self::Staged);
        }
        InPlace::prepare(path, existing, output.content.size()).map(Self::InPlace)
    }

    fn special_file(path: &Path, found: &Metadata) -> io::Result<Self> {
        if found.file_type().is_fifo() {
            return Ok(Self::Pipe);
        }
        let device = open_for_writing(path)?;
        if device.is_terminal() {
            return Ok(Self::Pipe);
        }
        Ok(Self::Device(device))
    }

    pub fn commit(self, output: &Output, printed: &Printed) -> io::Result<()> {
        let path = as_path(&output.path);
        let content = &output.content;
        match self {
            Self::Staged(staged) => {
                // ext4 flushes a file that is renamed over another, which takes longer than all
                // the rest of a hit. So the old file is removed first.
                let _ = fs::remove_file(path);
                staged.persist(path)?;
            }
            Self::InPlace(in_place) => in_place.commit(content)?,
            Self::Removal => {
                let _ = fs::remove_file(path);
            }
            Self::Device(mut device) => content.write_to(&mut device)?,
            Self::Pipe => {
                let mut pipe = open_for_writing(path)?;
                printed.note();
                content.write_to(&mut pipe)?;
            }
            Self::Nowhere => {}
        }
        tracing::debug!(bytes = content.size(), "delivered {}", output.path);
        Ok(())
    }
}

fn open_for_writing(path: &Path) -> io::Result<File> {
    OpenOptions::new().write(true).open(path)
}

/// A write past the limit would kill this process with a signal, so none is tried.
fn check_file_size_limit(size: u64) -> io::Result<()> {
    let (limit, _) = getrlimit(Resource::RLIMIT_FSIZE)?;
    if size > limit {
        return Err(Errno::EFBIG.into());
    }
    Ok(())
}

fn stage(path: &Path, content: &Content) -> io::Result<TempPath> {
    let directory = path.parent().ok_or(ErrorKind::IsADirectory)?;
    let create = |staged: &Path| File::create_new(staged);
    let mut builder = tempfile::Builder::new();
    let mut staged = builder.prefix(".nvcache-").make_in(directory, create)?;
    content.write_to(staged.as_file_mut())?;
    let (file, staged_path) = staged.into_parts();
    // A network file system may report a full disk or quota only now.
    nix::unistd::close(file)?;
    Ok(staged_path)
}

/// A file that keeps its identity, and so its links and its mode. It has room for the new content.
pub struct InPlace {
    file: File,
    undo: Undo,
}

/// What puts a file back as it was before it was prepared.
enum Undo {
    Nothing,
    /// The file was lengthened, and this describes it before that.
    Shorten(Metadata),
    /// The file was made at the end of a link that led nowhere. Dropping this deletes it.
    Delete(TempPath),
}

impl InPlace {
    fn prepare(path: &Path, existing: Option<Metadata>, size: u64) -> io::Result<Self> {
        let mut options = OpenOptions::new();
        let file = options
            .write(true)
            .create(true)
            .truncate(false)
            .open(path)?;
        let old_size = existing.as_ref().map_or(0, Metadata::len);
        let undo = match existing {
            None => Undo::Delete(TempPath::try_from_path(path.canonicalize()?)?),
            Some(before) if size > old_size => Undo::Shorten(before),
            Some(_) => Undo::Nothing,
        };
        let prepared = Self { file, undo };
        if size > old_size {
            posix_fallocate(&prepared.file, old_size as i64, (size - old_size) as i64)?;
        }
        Ok(prepared)
    }

    /// ext4 also flushes a file that is emptied and then written, so the file is cut to its length
    /// afterwards.
    fn commit(mut self, content: &Content) -> io::Result<()> {
        if let Err(error) = content.write_to(&mut self.file) {
            // The old content is lost. A mixture of old and new must not pass for an output.
            self.undo = Undo::Nothing;
            let _ = self.file.set_len(0);
            return Err(error);
        }
        if let Undo::Delete(created) = std::mem::replace(&mut self.undo, Undo::Nothing) {
            created.keep()?;
        }
        self.file.set_len(content.size())
    }
}

impl Drop for InPlace {
    fn drop(&mut self) {
        if let Undo::Shorten(before) = &self.undo {
            let _ = self.file.set_len(before.len());
            // With a new time, the old content would look up to date to the build.
            let _ = before.modified().map(|time| self.file.set_modified(time));
        }
    }
}
