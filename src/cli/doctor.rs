//! This file implements `nvcache doctor`, which tries each thing that a build relies on. A check
//! returns what it found, or an error that says what is wrong.

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use std::time::Duration;

use anstream::println;
use anyhow::{Context, Result, anyhow, bail, ensure};
use bstr::ByteSlice;

use super::build_env::NVCC_NOT_FOUND;
use super::style::{self, BAD, GOOD, NOTABLE, paint, printable};
use super::{control, show_stats};
use crate::config::settings::without_credentials;
use crate::config::{Config, Service};
use crate::locate;
use crate::os::Env;
use crate::report::{self, Outcome, RUN_VARIABLE, history, journal};
use crate::store::{Access, Disk};
use crate::wire::client::Client;
use crate::wire::protocol;
use crate::{exec, files, store};

const SOURCE: &str = "\
__global__ void scale(float* x) { x[threadIdx.x] *= 2; }
void launch(float* x) { scale<<<1, 32>>>(x); }
";

/// A call makes no record from a source that may still be changing, so the new source has to age.
const SOURCE_SETTLING_TIME: Duration = Duration::from_millis(50);

pub fn examine(config: &Config, env: &Env) -> ExitCode {
    let mut exit_code = ExitCode::SUCCESS;
    let mut report = |subject: &str, finding: Result<String>| match finding {
        Ok(text) => print_finding(&paint(GOOD, "ok  "), subject, &text),
        Err(error) => {
            print_finding(&paint(BAD, "FAIL"), subject, &format!("{error:#}"));
            exit_code = ExitCode::FAILURE;
        }
    };
    report("configuration", check_configuration(config));
    report("cache", check_cache(config));
    report("server", check_server(config, env));
    match find_nvcc(env) {
        Some(nvcc) => {
            report("toolkit", check_toolkit(&nvcc));
            report("compile", check_compile(config, &nvcc));
        }
        None => report("toolkit", Err(anyhow!(NVCC_NOT_FOUND))),
    }
    if let Some(service) = &config.remote {
        report("remote cache", check_remote_cache(service, config, env));
    }
    if let Some(service) = &config.executor {
        report("executor", check_executor(service));
    }
    // A file that someone keeps editing also keeps missing, so this is only a warning.
    for line in show_stats::describe_churn(&history::churning(&config.dir)) {
        print_finding(&paint(NOTABLE, "warn"), "keeps missing", &line);
    }
    exit_code
}

fn print_finding(verdict: &str, subject: &str, text: &str) {
    println!("{verdict}  {subject:<15}{}", printable(text));
}

fn check_configuration(config: &Config) -> Result<String> {
    let problems = &config.sources.problems;
    ensure!(problems.is_empty(), "{}", problems.join("; "));
    ensure!(
        !config.disable,
        "NVCACHE_DISABLE is set, so nothing is cached"
    );
    match &config.sources.file {
        Some(file) if file.exists() => Ok(file.display().to_string()),
        _ => Ok("no file".into()),
    }
}

fn check_cache(config: &Config) -> Result<String> {
    let place = config.dir.display();
    if !config.readonly {
        write_test_file(&config.dir).with_context(|| format!("cannot write to {place}"))?;
    }
    let volume =
        nix::sys::statvfs::statvfs(&config.dir).with_context(|| format!("cannot use {place}"))?;
    let disk = Disk::new(&config.dir, config.max_size, Access::ReadOnly);
    if let Some(doubt) = disk.doubt_about_limit() {
        bail!(doubt);
    }
    let size = style::size(disk.size());
    let limit = style::limit(config.max_size);
    let free = style::size(volume.blocks_available() * volume.fragment_size());
    Ok(format!(
        "{place}: {size} of {limit}, with {free} free on the disk"
    ))
}

/// Writes a whole block, because a full disk may still accept an empty file.
fn write_test_file(directory: &Path) -> io::Result<()> {
    files::create_directories(directory)?;
    tempfile::tempfile_in(directory)?.write_all(&[0; 4096])
}

fn check_server(config: &Config, env: &Env) -> Result<String> {
    if config.no_daemon {
        return Ok("not used: NVCACHE_NO_DAEMON is set".into());
    }
    let client = Client::connect_or_start(config, env)?;
    let status = control::ask(client, &protocol::Command::Status)?;
    Ok(format!("process {}", status.pid))
}

/// Finds the nvcc that `NVCC` names, or else the default one.
fn find_nvcc(env: &Env) -> Option<PathBuf> {
    let cwd = std::env::current_dir().unwrap_or_default();
    let name = env.non_empty("NVCC").unwrap_or("nvcc".into());
    locate::real_compiler(name, env, &cwd)
        .or_else(|| locate::real_compiler(b"nvcc", env, Path::new("/")))
}

fn check_toolkit(nvcc: &Path) -> Result<String> {
    let output = Command::new(nvcc)
        .arg("--version")
        .output()
        .with_context(|| format!("cannot run {}", nvcc.display()))?;
    let (_, release) = output
        .stdout
        .lines()
        .find_map(|line| line.split_once_str("release "))
        .context("nvcc does not give its version")?;
    Ok(format!("{}, release {}", nvcc.display(), release.as_bstr()))
}

/// Compiles one source twice, and expects the second call to hit and to give the same object.
fn check_compile(config: &Config, nvcc: &Path) -> Result<String> {
    let trial = TrialCompile::prepare(config, nvcc)?;
    let first_object = trial.compile(Lookup::ForceMiss)?;
    let second_object = trial.compile(Lookup::Normal)?;
    // Plain nvcc, which is what runs when the cache is disabled, does not repeat its objects.
    if first_object != second_object && !config.disable {
        bail!("two compiles of one source differ");
    }
    match &journal::read(&config.dir, &trial.run_id)[..] {
        [miss, hit] if hit.outcome == Outcome::Hit => Ok(format!(
            "a miss took {}, a hit {}",
            style::micros(miss.micros),
            style::micros(hit.micros)
        )),
        _ if config.readonly => {
            Ok("it compiles; NVCACHE_READONLY is set, so nothing is stored".into())
        }
        [_, second] => bail!(
            "the second compile was no hit: {}",
            second.causes.join("; ")
        ),
        _ => bail!("the compiles did not reach the cache"),
    }
}

enum Lookup {
    Normal,
    ForceMiss,
}

/// A small source in a directory that is removed on drop.
struct TrialCompile<'a> {
    config: &'a Config,
    nvcc: &'a Path,
    directory: PathBuf,
    /// This marks the trial's calls in the journal.
    run_id: String,
}

impl<'a> TrialCompile<'a> {
    fn prepare(config: &'a Config, nvcc: &'a Path) -> Result<Self> {
        // The name is fixed, so that repeated checks do not look like a build that never hits.
        let name = format!("nvcache-doctor-{}", nix::unistd::geteuid());
        let directory = std::env::temp_dir().join(name);
        // An interrupted check may have left the directory behind.
        let _ = fs::remove_dir_all(&directory);
        fs::create_dir(&directory)
            .and_then(|()| fs::write(directory.join("doctor.cu"), SOURCE))
            .with_context(|| format!("cannot write to {}", directory.display()))?;
        std::thread::sleep(SOURCE_SETTLING_TIME);
        Ok(Self {
            config,
            nvcc,
            directory,
            run_id: format!("doctor-{}.", report::now()),
        })
    }

    /// Compiles through nvcache as a build would, and returns the object.
    fn compile(&self, lookup: Lookup) -> Result<Vec<u8>> {
        let recache = match lookup {
            Lookup::Normal => "0",
            Lookup::ForceMiss => "1",
        };
        let output = Command::new(std::env::current_exe()?)
            .arg(self.nvcc)
            .args(["-c", "doctor.cu"])
            .current_dir(&self.directory)
            .env(RUN_VARIABLE, &self.run_id)
            .env("NVCACHE_DIR", &self.config.dir)
            .env("NVCACHE_RECACHE", recache)
            .env("NVCACHE_REMOTE_READONLY", "1")
            .output()?;
        let messages = output.stderr.trim_ascii().as_bstr();
        ensure!(output.status.success(), "nvcc fails: {messages}");
        Ok(fs::read(self.directory.join("doctor.o"))?)
    }
}

impl Drop for TrialCompile<'_> {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.directory);
    }
}

fn check_remote_cache(service: &Service, config: &Config, env: &Env) -> Result<String> {
    let access = Access::read_only_if(config.remote_readonly || config.readonly);
    store::remote::check(service, env, access).map_err(|failure| anyhow!(failure))?;
    Ok(without_credentials(&service.url))
}

fn check_executor(service: &Service) -> Result<String> {
    exec::remote::check(service).map_err(|failure| anyhow!(failure))?;
    Ok(without_credentials(&service.url))
}
