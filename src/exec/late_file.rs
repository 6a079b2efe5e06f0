//! A file that a program is given before its content is known. If it gets there first, it waits in a pipe.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Read, Write};
use std::os::unix::fs::{OpenOptionsExt, symlink};
use std::path::{Path, PathBuf};

use nix::sys::stat::Mode;
use tempfile::TempDir;

pub struct LateFile {
    path: PathBuf,
    directory: TempDir,
    is_in_place: bool,
    /// Our own end of the pipe, once the content has gone into it.
    leftovers: Option<File>,
}

impl LateFile {
    pub fn new(path: &Path) -> io::Result<Self> {
        let directory = tempfile::tempdir_in(path.parent().unwrap_or(path))?;
        let this = Self { path: path.into(), directory, is_in_place: false, leftovers: None };
        nix::unistd::mkfifo(&this.pipe(), Mode::S_IRWXU)?;
        symlink(this.pipe(), path).map(|()| this)
    }

    fn pipe(&self) -> PathBuf {
        self.directory.path().join("pipe")
    }

    /// Call this for as long as the program runs: it may have found the pipe and not yet opened it.
    pub fn offer(&mut self, content: &[u8]) -> io::Result<()> {
        if !self.is_in_place {
            let staged = self.directory.path().join("content");
            fs::write(&staged, content).and_then(|()| fs::rename(&staged, &self.path))?;
            self.is_in_place = true;
        }
        let open = |options: &mut OpenOptions| options.custom_flags(nix::libc::O_NONBLOCK).open(self.pipe());
        // This open fails unless a reader waits.
        if self.leftovers.is_none()
            && let Ok(mut writer) = open(OpenOptions::new().write(true))
        {
            self.leftovers = Some(open(OpenOptions::new().read(true))?);
            writer.write_all(content)?;
        }
        Ok(())
    }

    /// Whether the program, now ended, left content in the pipe, as one that goes by the file's size would.
    pub fn was_misread(&self) -> bool {
        self.leftovers.as_ref().is_some_and(|mut pipe| pipe.read(&mut [0]).is_ok_and(|count| count > 0))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Offers content only once `program` is in the pipe. Returns what it printed, and whether it misread.
    fn feed(program: &str) -> (String, bool) {
        let directory = tempfile::tempdir().unwrap();
        let mut late = LateFile::new(&directory.path().join("id")).unwrap();
        let mut shell = std::process::Command::new("sh");
        let script = format!("exec 3<\"$0\"; {program}");
        let child = shell.arg("-c").arg(script).arg(late.pipe()).current_dir(&directory);
        let child = child.stdout(std::process::Stdio::piped()).spawn().unwrap();
        while late.leftovers.is_none() {
            late.offer(b"abc").unwrap();
        }
        late.offer(b"abc").unwrap();
        (String::from_utf8(child.wait_with_output().unwrap().stdout).unwrap(), late.was_misread())
    }

    #[test]
    fn a_waiting_reader_and_a_later_one_each_get_the_content_once() {
        assert_eq!(feed("cat - id <&3"), ("abcabc".into(), false));
    }

    #[test]
    fn content_left_unread_is_noticed() {
        assert_eq!(feed("true"), (String::new(), true));
    }
}
