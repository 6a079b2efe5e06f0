//! This file reads what the kernel says under `/proc` and `/sys/fs/cgroup`. A sandbox may hide any
//! of it, so a file that cannot be read counts as empty.

use std::fs;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use nix::unistd::Pid;

use super::files;

/// The text of a file in which each line is a label and a value, such as `/proc/PID/status`.
pub struct ProcFile(String);

impl ProcFile {
    pub fn read(path: impl AsRef<Path>) -> Self {
        // The name of a process need not be UTF-8.
        let bytes = fs::read(path).unwrap_or_default();
        Self(String::from_utf8_lossy(&bytes).into())
    }

    pub fn status_of(process: Pid) -> Self {
        Self::read(format!("/proc/{process}/status"))
    }

    /// Returns the rest of the first line that starts with `label`.
    pub fn value(&self, label: &str) -> Option<&str> {
        let rest = self.0.lines().find_map(|line| line.strip_prefix(label))?;
        Some(rest.trim())
    }

    /// Returns the number after `label`, without its unit.
    pub fn number<T: FromStr>(&self, label: &str) -> Option<T> {
        self.value(label)?.split_whitespace().next()?.parse().ok()
    }

    /// Returns the state that the `status` file of a process or a thread gives.
    pub fn state(&self) -> Option<ProcessState> {
        Some(match self.value("State:")?.chars().next()? {
            'R' | 'D' => ProcessState::Runnable,
            'S' => ProcessState::Asleep,
            'Z' => ProcessState::Zombie,
            _ => ProcessState::Other,
        })
    }
}

#[derive(PartialEq, Debug)]
pub enum ProcessState {
    /// The process is running, or waits for a CPU or the disk.
    Runnable,
    Asleep,
    /// The process has ended, and its parent has not collected it.
    Zombie,
    Other,
}

/// Reads a file that holds one number. A cgroup's file holds `max` where it has no limit.
pub fn number_in(file: &Path) -> Option<u64> {
    ProcFile::read(file).number("")
}

/// The path by which another process of this user can open what we have open.
pub fn path_for_others(file: &impl AsRawFd) -> String {
    format!("/proc/{}/fd/{}", Pid::this(), file.as_raw_fd())
}

/// Lists the processes, threads or descriptors in a directory, by their numbers.
pub fn numbers_in(directory: &str) -> impl Iterator<Item = i32> + use<> {
    let children = files::children(Path::new(directory));
    children.filter_map(|child| child.file_name().to_str()?.parse().ok())
}

/// Returns how many of the machine's threads are runnable, and how many there are in all.
pub fn runnable_and_all_threads() -> Option<(u64, u64)> {
    // The line looks like `0.20 0.18 0.12 3/80 11206`.
    let line = fs::read_to_string("/proc/loadavg").ok()?;
    let (runnable, all) = line.split(' ').nth(3)?.split_once('/')?;
    Some((runnable.parse().ok()?, all.parse().ok()?))
}

/// Returns the directory of each cgroup whose limits for `controller` bind this process.
pub fn enclosing_cgroups(controller: &str) -> Vec<PathBuf> {
    cgroups_in(&ProcFile::read("/proc/self/cgroup").0, controller)
}

/// Each line of `memberships` is `NUMBER:CONTROLLERS:PATH`. Version 2 names no controllers.
fn cgroups_in(memberships: &str, controller: &str) -> Vec<PathBuf> {
    let mut directories = Vec::new();
    for membership in memberships.lines() {
        let fields: Vec<&str> = membership.splitn(3, ':').collect();
        if let [_, hierarchy, path] = fields[..]
            && (hierarchy.is_empty() || hierarchy == controller)
        {
            // The root counts too, because a container may see its own cgroup there.
            let root = Path::new("/sys/fs/cgroup").join(hierarchy);
            let groups = Path::new(path.trim_start_matches('/')).ancestors();
            directories.extend(groups.map(|group| root.join(group)));
        }
    }
    directories
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_enclosing_cgroup_of_the_controller_is_listed() {
        let directories = cgroups_in("8:pids:/docker\n3:cpu:/c\n0::/a/b\n", "pids");
        let expected = ["pids/docker", "pids", "a/b", "a", ""];
        let mount = Path::new("/sys/fs/cgroup");
        assert_eq!(directories, expected.map(|group| mount.join(group)));
    }

    #[test]
    fn a_label_counts_only_at_the_start_of_a_line() {
        let text = "Name:\tState:\tZ\nState:\tD (disk sleep)\nVmRSS:\t  12 kB\n";
        let status = ProcFile(text.into());
        assert_eq!(status.state(), Some(ProcessState::Runnable));
        assert_eq!(status.number("VmRSS:"), Some(12));
    }
}
