//! A directory to compile in, with a cache and a server of its own.

pub mod oracle;
pub mod services;

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Output, Stdio};
use std::time::{Duration, Instant};

use bstr::ByteSlice;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::Value;

pub const OBJECT: &str = "-arch=sm_80 -c a.cu -o a.o";
pub const SM80: &str = "-gencode arch=compute_80,code=sm_80";
pub const SM90: &str = "-gencode arch=compute_90,code=sm_90";
/// Its external definitions give it a stable module id, so plain nvcc repeats itself.
pub const KERNEL: &str = "#ifndef GAIN
#define GAIN 3
#endif
__global__ void amplify(float* v) { v[blockIdx.x] = v[blockIdx.x] * GAIN / 7.f; }
void start(float* v) { amplify<<<8, 1>>>(v); }
";
pub const WARNING: &str = "__device__ void idle() { int never_used; }\n";

pub fn nvcache() -> PathBuf {
    std::env::var_os("TEST_NVCACHE").map_or(env!("CARGO_BIN_EXE_nvcache").into(), Into::into)
}

pub fn which(name: &str) -> PathBuf {
    let found = std::env::split_paths(&std::env::var_os("PATH").unwrap())
        .map(|directory| directory.join(name))
        .find(|path| path.is_file());
    found.unwrap_or_else(|| panic!("{name} is not on PATH; integration/test installs it"))
}

pub fn nvcc() -> PathBuf {
    let nvcc = std::env::var_os("TEST_NVCC").map_or_else(|| which("nvcc"), PathBuf::from);
    assert!(
        nvcc.is_file(),
        "there is no {}; a test that needs a toolkit is marked `ignore`, for integration/test",
        nvcc.display()
    );
    nvcc
}

pub fn text(bytes: &[u8]) -> String {
    bytes.to_str_lossy().into()
}

/// The limit only ends a test that is broken.
pub fn wait_until(what: &str, mut is_so: impl FnMut() -> bool) {
    let started = Instant::now();
    while !is_so() {
        assert!(
            started.elapsed() < Duration::from_secs(180),
            "never happened: {what}"
        );
        std::thread::sleep(Duration::from_millis(10));
    }
}

pub fn signal(pid: u32, signal: Signal) {
    kill(Pid::from_raw(pid as i32), signal).unwrap();
}

pub fn is_running(pid: u32) -> bool {
    fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| !stat.contains(") Z "))
}

pub fn files_under(directory: &Path) -> Vec<PathBuf> {
    let children = fs::read_dir(directory).into_iter().flatten().flatten();
    let mut files: Vec<_> = children
        .flat_map(|child| {
            if child.file_type().unwrap().is_dir() {
                files_under(&child.path())
            } else {
                vec![child.path()]
            }
        })
        .collect();
    files.sort();
    files
}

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

/// The text of the one warning that a fault must give.
pub fn the_warning(output: &Output) -> String {
    let stderr = text(&output.stderr);
    assert!(
        output.status.success()
            && stderr.starts_with("nvcache: warning: ")
            && stderr.lines().count() == 1,
        "{stderr}"
    );
    stderr
}

pub struct Project {
    pub home: tempfile::TempDir,
    pub dir: PathBuf,
    pub cache: PathBuf,
    pub nvcc: PathBuf,
    env: BTreeMap<OsString, OsString>,
}

impl Project {
    /// Makes a project for the toolkit under test, with `source` in `a.cu`.
    pub fn new(source: &str) -> Self {
        let mut this = Self::without_toolkit();
        this.nvcc = nvcc();
        this.write("a.cu", source);
        this
    }

    /// Makes an empty project, for a test that compiles nothing.
    pub fn without_toolkit() -> Self {
        let home = tempfile::Builder::new().prefix("t").tempdir().unwrap();
        let inherited = ["PATH", "HOME", "CARGO_HOME", "RUSTUP_HOME", "SSL_CERT_FILE"]
            .into_iter()
            .filter_map(|name| Some((name.into(), std::env::var_os(name)?)));
        let cache = home.path().join("cache");
        let mut this = Self {
            dir: home.path().join("work"),
            cache: cache.clone(),
            nvcc: home.path().join("no-toolkit/nvcc"),
            env: inherited.collect(),
            home,
        };
        fs::create_dir(&this.dir).unwrap();
        for (variable, name) in [
            ("XDG_RUNTIME_DIR", "run"),
            ("XDG_CONFIG_HOME", "config"),
            ("XDG_DATA_HOME", "data"),
            ("XDG_CACHE_HOME", "xdg"),
            ("TMPDIR", "tmp"),
        ] {
            let directory = this.home.path().join(name);
            fs::create_dir(&directory).unwrap();
            this.set(variable, directory);
        }
        this.set("NVCACHE_DIR", cache);
        this.set("NVCACHE_IDLE_TIMEOUT", "2m");
        this.set("AWS_EC2_METADATA_DISABLED", "true");
        this
    }

    pub fn set(&mut self, name: &str, value: impl AsRef<OsStr>) -> &mut Self {
        self.env.insert(name.into(), value.as_ref().into());
        self
    }

    pub fn unset(&mut self, name: &str) {
        self.env.remove(OsStr::new(name));
    }

    pub fn put_first_on_path(&mut self, directory: &Path) {
        let path = [directory.as_os_str(), &self.env[OsStr::new("PATH")]].join(OsStr::new(":"));
        self.set("PATH", path);
    }

    pub fn path(&self, name: impl AsRef<[u8]>) -> PathBuf {
        self.dir.join(OsStr::from_bytes(name.as_ref()))
    }

    pub fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).unwrap()
    }

    /// A file's ctime cannot be set, so this waits out the tick in which nvcache distrusts it.
    pub fn write(&self, name: impl AsRef<[u8]>, content: impl AsRef<[u8]>) {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
        std::thread::sleep(Duration::from_millis(25));
    }

    /// Returns its path. It is outside the working directory, as is what it may write beside itself.
    pub fn script(&self, name: &str, body: &str) -> String {
        let path = self.home.path().join("bin").join(name);
        // Written by another process: a fork in this one could hold the file open and make it unrunnable.
        let source = self.home.path().join("script.txt");
        self.write(
            source.as_os_str().as_bytes(),
            format!("#!/bin/sh\nhere=$(dirname \"$0\")\n{body}\n"),
        );
        succeed(Command::new("install").arg("-D").arg(source).arg(&path));
        fs::set_permissions(&path, fs::Permissions::from_mode(0o755)).unwrap();
        path.to_str().unwrap().into()
    }

    /// Flags for a host compiler that, in the host compile, notes its process id and waits for `open_gate`.
    pub fn gated_compiler(&self) -> String {
        let wait = r#"case "$*" in *" -c "*cudafe1.cpp*) echo $$ >>"$here/started"; until [ -e "$here/gate" ]; do sleep 0.05; done; esac"#;
        format!(
            "-ccbin {}",
            self.script(
                "g++",
                &format!("{wait}\nexec {} \"$@\"", which("g++").display())
            )
        )
    }

    /// The processes that have reached the gate, once there are `count`.
    pub fn wait_at_gate(&self, count: usize) -> Vec<u32> {
        let arrived = || {
            fs::read_to_string(self.path("../bin/started"))
                .unwrap_or_default()
                .lines()
                .map(|pid| pid.parse().unwrap())
                .collect::<Vec<_>>()
        };
        wait_until("the host compile starts", || arrived().len() >= count);
        arrived()
    }

    pub fn open_gate(&self) {
        self.write("../bin/gate", "");
    }

    /// `args` are split as a shell would.
    pub fn command(&self, program: impl AsRef<OsStr>, args: impl AsRef<[u8]>) -> Command {
        let mut command = Command::new(program);
        command
            .args(split(args))
            .current_dir(&self.dir)
            .env_clear()
            .envs(&self.env)
            .stdin(Stdio::null());
        command
    }

    pub fn launcher(&self, args: impl AsRef<[u8]>) -> Command {
        let mut command = self.command(nvcache(), "");
        command.arg(&self.nvcc).args(split(args));
        command
    }

    pub fn build(&self, args: &str) -> Output {
        succeed(&mut self.launcher(args))
    }

    pub fn spawn(&self, args: &str) -> Child {
        self.launcher(args)
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap()
    }

    /// What a subcommand prints.
    pub fn cli(&self, args: &str) -> String {
        text(&succeed(&mut self.command(nvcache(), args)).stdout)
    }

    pub fn stats(&self) -> Value {
        serde_json::from_str(&self.cli("--show-stats --stats-format=json")).unwrap()
    }

    pub fn server(&self) -> u32 {
        self.cli("--start-server")
            .split(|c: char| !c.is_ascii_digit())
            .find_map(|number| number.parse().ok())
            .unwrap()
    }

    pub fn last_call(&self) -> Value {
        serde_json::from_slice(
            fs::read(self.cache.join("v1/journal.jsonl"))
                .unwrap()
                .lines()
                .next_back()
                .unwrap(),
        )
        .unwrap()
    }

    /// The compilers that the last call ran, sorted.
    pub fn ran(&self) -> Vec<String> {
        let call = self.last_call();
        assert_ne!(call["outcome"], "bypassed", "{call}");
        let stages = call["stages"]
            .as_array()
            .unwrap()
            .iter()
            .filter(|stage| stage["outcome"] == "miss" || stage["outcome"] == "remote");
        let mut tools: Vec<String> = stages
            .map(|stage| stage["tool"].as_str().unwrap().into())
            .collect();
        tools.sort();
        tools
    }

    #[track_caller]
    pub fn assert_direct_hit(&self) {
        let call = self.last_call();
        assert_eq!(call["direct"], true, "{call}");
    }

    #[track_caller]
    pub fn assert_bypassed(&self, reason: &str) {
        let call = self.last_call();
        assert_eq!(call["bypass_reason"], reason, "{call}");
    }

    pub fn stored_files(&self) -> Vec<PathBuf> {
        ["records", "blobs"]
            .iter()
            .flat_map(|class| files_under(&self.cache.join("v1").join(class)))
            .collect()
    }

    /// The file of the record behind one of the journal's entry ids.
    pub fn record_file(&self, id: &Value) -> PathBuf {
        let key = &id.as_str().unwrap()[..64];
        self.cache.join("v1/records").join(&key[..2]).join(key)
    }
}

impl Drop for Project {
    fn drop(&mut self) {
        // A failed test may have left a compiler at the gate.
        let _ = fs::write(self.path("../bin/gate"), "");
        let _ = self.command(nvcache(), "--stop-server").output();
    }
}

fn split(args: impl AsRef<[u8]>) -> Vec<OsString> {
    shlex::bytes::split(args.as_ref())
        .unwrap()
        .into_iter()
        .map(std::os::unix::ffi::OsStringExt::from_vec)
        .collect()
}
