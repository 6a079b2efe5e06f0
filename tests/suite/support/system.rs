//! These functions find the programs under test, and deal with processes and files.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use std::time::{Duration, Instant};

use bstr::ByteSlice;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

/// The program under test: `TEST_NVCACHE`, or else the one that cargo built.
pub fn nvcache() -> PathBuf {
    std::env::var_os("TEST_NVCACHE").map_or(env!("CARGO_BIN_EXE_nvcache").into(), PathBuf::from)
}

/// The compiler of the toolkit under test: `TEST_NVCC`, or else the one on `PATH`.
pub fn nvcc() -> PathBuf {
    let nvcc = std::env::var_os("TEST_NVCC").map_or_else(|| which("nvcc"), PathBuf::from);
    assert!(
        nvcc.is_file(),
        "there is no {}; a test that needs a toolkit is marked `ignore`, for integration/test",
        nvcc.display()
    );
    nvcc
}

/// Those of sm_90, sm_100 and sm_120 that the toolkit has, by their numbers.
pub fn recent_architectures() -> Vec<u32> {
    let known = text(&succeed(Command::new(nvcc()).arg("--list-gpu-code")).stdout);
    let is_known = |number: &u32| known.lines().any(|line| line == format!("sm_{number}"));
    [90, 100, 120].into_iter().filter(is_known).collect()
}

pub fn which(name: &str) -> PathBuf {
    let path = std::env::var_os("PATH").unwrap();
    std::env::split_paths(&path)
        .map(|directory| directory.join(name))
        .find(|candidate| candidate.is_file())
        .unwrap_or_else(|| panic!("{name} is not on PATH; integration/test installs it"))
}

pub fn text(bytes: &[u8]) -> String {
    bytes.to_str_lossy().into()
}

/// Waits for `event`. The time limit is only there to end a test that is broken.
pub fn wait_until(event: &str, mut has_happened: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(180);
    while !has_happened() {
        assert!(Instant::now() < deadline, "never happened: {event}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

pub fn signal(pid: u32, signal: Signal) {
    kill(Pid::from_raw(pid as i32), signal).unwrap();
}

/// A zombie does not count as running.
pub fn is_running(pid: u32) -> bool {
    fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| !stat.contains(") Z "))
}

/// The files at any depth, sorted. A directory that does not exist has none.
pub fn files_under(directory: &Path) -> Vec<PathBuf> {
    let Ok(children) = fs::read_dir(directory) else {
        return Vec::new();
    };
    let mut files = Vec::new();
    for child in children.flatten() {
        if child.file_type().unwrap().is_dir() {
            files.extend(files_under(&child.path()));
        } else {
            files.push(child.path());
        }
    }
    files.sort();
    files
}

/// Runs a command that must succeed.
#[track_caller]
pub fn succeed(command: &mut Command) -> Output {
    let output = command.output().unwrap();
    assert!(
        output.status.success(),
        "{command:?}\n{}{}",
        text(&output.stdout),
        text(&output.stderr)
    );
    output
}
