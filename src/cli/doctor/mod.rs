//! This file implements `nvcache doctor`, which tries each thing that a build relies on. A check
//! returns what it found, or an error that says what is wrong.

mod bypasses;

use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use std::time::Duration;

use anstream::println;
use anyhow::{Context, Result, anyhow, bail, ensure};
use bstr::ByteSlice;
use tempfile::TempDir;

use super::reports::{show_stats, summary};
use super::setup::build_directory::{self, Route};
use super::setup::build_env::NVCC_NOT_FOUND;
use super::style::{self, BAD, GOOD, NOTABLE, paint, printable};
use crate::base::locate;
use crate::base::os::Env;
use crate::config::settings::without_credentials;
use crate::config::{Config, Service};
use crate::daemon::wire::client::ServerClient;
use crate::daemon::wire::protocol;
use crate::drivers;
use crate::engine::Engine;
use crate::report::stats::Stats;
use crate::report::{CallOutcome, Checks, Tally, history, journal};
use crate::store::Disk;
use bypasses::Bypasses;

const SOURCE: &str = "\
__global__ void scale(float* x) { x[threadIdx.x] *= 2; }
void launch(float* x) { scale<<<1, 32>>>(x); }
";

const NO_SERVER: &str = "not used: NVCACHE_NO_DAEMON is set";
const FAILS_ON_WORKER: &str = "a tool that works here fails on a worker, \
                               which may have another architecture or lack a library";
/// A call makes no record from a source that may still be changing, so the new source has to age.
const SOURCE_SETTLING_TIME: Duration = Duration::from_millis(50);

pub fn examine(config: &Config, env: &Env, build_dir: Option<&Path>) -> ExitCode {
    let mut exit_code = ExitCode::SUCCESS;
    let mut report = |subject: &str, finding: Result<String>| match finding {
        Ok(text) => print_finding(&paint(GOOD, "ok  "), subject, &text),
        Err(error) => {
            print_finding(&paint(BAD, "FAIL"), subject, &format!("{error:#}"));
            exit_code = ExitCode::FAILURE;
        }
    };
    report("configuration", check_configuration(config));
    // A server has its own view of the files, its own limits, and the credentials that it read.
    let engine = Engine::new(&config.dir, drivers::choose);
    let (server, checks) = match ask_server(config, env) {
        Ok(Some((pid, checks))) => (Ok(format!("process {pid}")), checks),
        Ok(None) => (Ok(NO_SERVER.into()), engine.check(config, env)),
        Err(error) => (Err(error), engine.check(config, env)),
    };
    report("cache", check_cache(config, checks.cache));
    report("server", server);
    let mut executor_error = None;
    match find_nvcc(env) {
        Some(nvcc) => {
            report("toolkit", check_toolkit(&nvcc));
            report("compile", check_compile(config, &nvcc, &mut executor_error));
        }
        None => report("toolkit", Err(anyhow!(NVCC_NOT_FOUND))),
    }
    if let Some((service, checked)) = config.remote.as_ref().zip(checks.remote) {
        report("remote cache", service_finding(service, checked));
    }
    if let Some((service, checked)) = config.executor.as_ref().zip(checks.executor) {
        let checked = checked.and(executor_error.map_or(Ok(()), Err));
        report("executor", service_finding(service, checked));
    }
    let bypasses = match build_dir {
        Some(directory) => {
            report("build", check_build(directory, env));
            Bypasses::in_directory(&engine, config, env, directory)
        }
        None => Bypasses::of_last_build(config),
    };
    match bypasses.describe() {
        Some(text) if bypasses.are_all() && build_dir.is_some() => {
            report("bypasses", Err(anyhow!(text)))
        }
        Some(text) => warn("bypasses", &text),
        None => {}
    }
    if let Some(warning) = summary::lack_of_room_for_last_build(config) {
        warn("cache", &warning);
    }
    for line in show_stats::describe_churn(&history::churning(&config.dir)) {
        warn("keeps missing", &line);
    }
    exit_code
}

fn warn(subject: &str, text: &str) {
    print_finding(&paint(NOTABLE, "warn"), subject, text);
}

/// The CUDA compiles must go through nvcache. Other work may be left out on purpose, so it only
/// gets a warning, unless the build has nothing else.
fn check_build(directory: &Path, env: &Env) -> Result<String> {
    let place = directory.display();
    let routes =
        build_directory::routes(directory, env).with_context(|| format!("cannot read {place}"))?;
    let Some((main_work, _)) = routes.keys().next() else {
        bail!("{place} compiles nothing");
    };
    let mut cached = Vec::new();
    let mut problems = Vec::new();
    for ((work, route), &count) in &routes {
        let (singular, plural) = work.names();
        let commands = style::count(count, singular, plural);
        match route {
            Route::ThroughNvcache => cached.push(commands),
            Route::OnlyUnderRun => cached.push(format!("{commands} (only under `nvcache run`)")),
            Route::Around(program) if work == main_work => {
                problems.push(format!("{commands} by {program}"))
            }
            Route::Around(program) => warn(
                "build",
                &format!("not through nvcache: {commands} by {program}"),
            ),
        }
    }
    ensure!(
        problems.is_empty(),
        "not through nvcache in {place}: {}; {}",
        problems.join(", "),
        build_directory::how_to_reach_nvcache(directory)
    );
    Ok(format!("through nvcache: {}", cached.join(", ")))
}

fn print_finding(verdict: &str, subject: &str, text: &str) {
    // A service's messages also serve as warnings, so they start with its name.
    let text = text.strip_prefix(&format!("{subject} ")).unwrap_or(text);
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

fn check_cache(config: &Config, writing: Result<(), String>) -> Result<String> {
    let place = config.dir.display();
    writing.map_err(anyhow::Error::msg)?;
    let volume =
        nix::sys::statvfs::statvfs(&config.dir).with_context(|| format!("cannot use {place}"))?;
    let disk = Disk::read_only(config);
    if let Some(doubt) = disk.doubt_about_limit() {
        bail!(doubt);
    }
    let size = style::size(disk.size());
    let limit = style::limit(config.max_size);
    ensure!(
        disk.exceeded_limit().is_none(),
        "{place} holds {size}, which is over its limit of {limit}; run `nvcache trim`, or raise max_size"
    );
    let free = style::size(volume.blocks_available() * volume.fragment_size());
    Ok(format!(
        "{place}: {size} of {limit}, with {free} free on the disk"
    ))
}

/// Returns the server's process id and its checks, or `None` if calls use no server.
fn ask_server(config: &Config, env: &Env) -> Result<Option<(u32, Checks)>> {
    if config.no_daemon {
        return Ok(None);
    }
    let connect = || ServerClient::connect_or_start(config, env);
    let status = connect()?.ask(&protocol::Command::Status)?;
    Ok(Some((status.pid, connect()?.check(config, env)?)))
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
    let mut lines = output.stdout.lines();
    let found = lines.find_map(|line| line.split_once_str("release "));
    let (_, release) = found.context("nvcc does not give its version")?;
    Ok(format!("{}, release {}", nvcc.display(), release.as_bstr()))
}

/// Compiles one source twice, and expects the second call to hit and to give the same object. A fault
/// of the executor does not fail a compile, so that is put into `executor_error`.
fn check_compile(
    config: &Config,
    nvcc: &Path,
    executor_error: &mut Option<String>,
) -> Result<String> {
    // A cache of its own leaves the user's entries and statistics as they are.
    let trial = TempDir::with_prefix("nvcache-doctor-")?;
    let (directory, cache_dir) = (trial.path(), trial.path().join("cache"));
    fs::write(directory.join("doctor.cu"), SOURCE)
        .with_context(|| format!("cannot write to {}", directory.display()))?;
    std::thread::sleep(SOURCE_SETTLING_TIME);
    let nvcache = |args: &[&OsStr]| {
        Command::new(std::env::current_exe()?)
            .args(args)
            .current_dir(directory)
            .env("NVCACHE_DIR", &cache_dir)
            .env("NVCACHE_MAX_SIZE", "1G")
            .env("NVCACHE_RECACHE", "0")
            .env("NVCACHE_REMOTE_READONLY", "1")
            .env("NVCACHE_EXECUTOR_POLICY", "always")
            .output()
    };
    let compile = || {
        let output = nvcache(&[nvcc.as_ref(), "-c".as_ref(), "doctor.cu".as_ref()])?;
        let messages = output.stderr.trim_ascii().as_bstr();
        ensure!(output.status.success(), "nvcc fails: {messages}");
        Ok(fs::read(directory.join("doctor.o"))?)
    };
    let objects = compile().and_then(|first| Ok((first, compile()?)));
    let _ = nvcache(&["--stop-server".as_ref()]);
    let executor = Stats::read(&cache_dir).executor;
    *executor_error = executor.last_error;

    let (first_object, second_object) = objects?;
    if executor.failed_stages > 0 {
        executor_error.get_or_insert_with(|| FAILS_ON_WORKER.into());
    }
    // Plain nvcc, which is what runs when the cache is disabled, does not repeat its objects.
    if first_object != second_object && !config.disable {
        bail!("two compiles of one source differ");
    }
    match &journal::read(&cache_dir, "")[..] {
        [miss, hit] if hit.outcome == CallOutcome::Hit => Ok(format!(
            "a miss took {}, a hit {}",
            style::micros(miss.micros),
            style::micros(hit.micros)
        )),
        _ if config.readonly => {
            Ok("it compiles; the cache is read-only, so nothing is stored".into())
        }
        [_, second] => bail!(
            "the second compile was no hit: {}",
            second.causes.join("; ")
        ),
        _ => bail!("the compiles did not reach the cache"),
    }
}

fn service_finding(service: &Service, checked: Result<(), String>) -> Result<String> {
    checked.map_err(|failure| anyhow!(failure))?;
    Ok(without_credentials(&service.url))
}
