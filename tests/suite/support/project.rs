//! A project is a directory to compile in, with a cache, a server and an environment of its own.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fs;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Output, Stdio};
use std::time::{Duration, SystemTime};

use serde_json::Value;

use super::system::{files_under, nvcache, nvcc, succeed, text, which};

/// The only variables that a project takes from the environment of the tests.
const INHERITED: [&str; 5] = ["PATH", "HOME", "CARGO_HOME", "RUSTUP_HOME", "SSL_CERT_FILE"];

pub struct Project {
    /// This temporary directory holds everything else.
    pub home: tempfile::TempDir,
    /// The working directory of every command.
    pub dir: PathBuf,
    pub cache: PathBuf,
    /// The compiler that calls go to.
    pub nvcc: PathBuf,
    /// The nvcache that calls and subcommands go to.
    pub program: PathBuf,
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

    /// Makes an empty project whose calls go to the compiler with this name on `PATH`.
    pub fn for_compiler(name: &str) -> Self {
        let mut this = Self::without_toolkit();
        this.nvcc = which(name);
        this
    }

    /// Makes an empty project, for a test that compiles nothing.
    pub fn without_toolkit() -> Self {
        let home = tempfile::Builder::new().prefix("t").tempdir().unwrap();
        let mut this = Self {
            dir: home.path().join("work"),
            cache: home.path().join("cache"),
            nvcc: home.path().join("no-toolkit/nvcc"),
            program: nvcache(),
            env: BTreeMap::new(),
            home,
        };
        fs::create_dir(&this.dir).unwrap();
        for variable in INHERITED {
            if let Some(value) = std::env::var_os(variable) {
                this.set(variable, value);
            }
        }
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
        this.set("NVCACHE_DIR", this.cache.clone());
        this.set("NVCACHE_IDLE_TIMEOUT", "2m");
        this.set("AWS_EC2_METADATA_DISABLED", "true");
        this
    }

    /// Sets a variable for every later command.
    pub fn set(&mut self, name: &str, value: impl AsRef<OsStr>) -> &mut Self {
        self.env.insert(name.into(), value.as_ref().into());
        self
    }

    pub fn unset(&mut self, name: &str) {
        self.env.remove(OsStr::new(name));
    }

    pub fn put_first_on_path(&mut self, directory: &Path) {
        let mut path = directory.as_os_str().to_owned();
        path.push(":");
        path.push(&self.env[OsStr::new("PATH")]);
        self.set("PATH", path);
    }

    pub fn path(&self, name: impl AsRef<[u8]>) -> PathBuf {
        self.dir.join(OsStr::from_bytes(name.as_ref()))
    }

    pub fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).unwrap()
    }

    pub fn write(&self, name: impl AsRef<[u8]>, content: impl AsRef<[u8]>) {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
        // nvcache distrusts a file that changed in the current clock tick, and no call sets ctime.
        std::thread::sleep(Duration::from_millis(25));
    }

    /// Writes a shell script outside the working directory, and returns its path. In the script,
    /// `$here` is its own directory, where it may leave notes.
    pub fn script(&self, name: &str, body: &str) -> String {
        let draft = self.home.path().join("script.txt");
        // nvcache sees through a script that only hands over, so none gets a needless line.
        let set_up = if body.contains("$here") {
            "here=$(dirname \"$0\")\n"
        } else {
            ""
        };
        let content = format!("#!/bin/sh\n{set_up}{body}\n");
        self.write(draft.as_os_str().as_bytes(), content);
        // Another process writes the script. If this one did, another test's fork could hold the
        // file open for writing, and the kernel would refuse to run it.
        let path = self.home.path().join("bin").join(name);
        succeed(Command::new("install").arg("-D").arg(draft).arg(&path));
        path.to_str().unwrap().into()
    }

    /// Prepares any program to run in the project. `args` are split as a shell would split them.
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

    /// Prepares a call through nvcache.
    pub fn launcher(&self, args: impl AsRef<[u8]>) -> Command {
        let mut command = self.command(&self.program, "");
        command.arg(&self.nvcc).args(split(args));
        command
    }

    /// Makes a call through nvcache, which must succeed.
    #[track_caller]
    pub fn build(&self, args: &str) -> Output {
        succeed(&mut self.launcher(args))
    }

    /// Starts a call through nvcache.
    pub fn spawn(&self, args: &str) -> Child {
        self.launcher(args)
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap()
    }

    /// Runs a subcommand, which must succeed, and returns what it prints.
    #[track_caller]
    pub fn cli(&self, args: &str) -> String {
        text(&succeed(&mut self.command(&self.program, args)).stdout)
    }

    pub fn stats(&self) -> Value {
        serde_json::from_str(&self.cli("--show-stats --stats-format=json")).unwrap()
    }

    /// Starts the server if it is not running, and returns its process id.
    pub fn server(&self) -> u32 {
        self.cli("--start-server")
            .split(|character: char| !character.is_ascii_digit())
            .find_map(|number| number.parse().ok())
            .unwrap()
    }

    /// The files of the cache's records and blobs.
    pub fn stored_files(&self) -> Vec<PathBuf> {
        let records = files_under(&self.cache.join("v1/records"));
        let blobs = files_under(&self.cache.join("v1/blobs"));
        [records, blobs].concat()
    }

    /// Makes it look as if every stored file was last used that many days ago.
    pub fn age_stored_files(&self, days: u64) {
        let last_use = SystemTime::now() - Duration::from_secs(days * 86_400);
        for file in self.stored_files() {
            fs::File::open(file)
                .unwrap()
                .set_modified(last_use)
                .unwrap();
        }
    }

    /// The file of the record behind one of the journal's entry ids.
    pub fn record_file(&self, id: &Value) -> PathBuf {
        let key = &id.as_str().unwrap()[..64];
        self.cache.join("v1/records").join(&key[..2]).join(key)
    }
}

impl Drop for Project {
    fn drop(&mut self) {
        // A failed test may have left a compiler at the gate, and the server would wait for it.
        let _ = fs::write(self.path("../bin/gate"), "");
        let _ = self.command(&self.program, "--stop-server").output();
    }
}

/// Checks that a call succeeded with the one warning that a fault must give, and returns that.
#[track_caller]
pub fn the_warning(output: &Output) -> String {
    let stderr = text(&output.stderr);
    assert!(output.status.success(), "{stderr}");
    assert!(stderr.starts_with("nvcache: warning: "), "{stderr}");
    assert_eq!(stderr.lines().count(), 1, "{stderr}");
    stderr
}

fn split(args: impl AsRef<[u8]>) -> Vec<OsString> {
    let words = shlex::bytes::split(args.as_ref()).unwrap();
    words.into_iter().map(OsString::from_vec).collect()
}
