//! `nvcache doctor`: tries each thing that a build relies on.

use std::fs;
use std::path::Path;
use std::process::{Command, ExitCode};

use anstream::println;
use anyhow::{Context, Result, anyhow, bail, ensure};
use bstr::ByteSlice;

use super::style::{self, BAD, GOOD, NOTABLE, PLAIN, paint};
use crate::config::Config;
use crate::config::settings::without_credentials;
use crate::os::Env;
use crate::report::{self, Outcome, RUN_VARIABLE, history, journal};
use crate::shim::locate;
use crate::store::Disk;
use crate::wire::client::Client;
use crate::wire::protocol;
use crate::{exec, store};

const SOURCE: &str = "__global__ void scale(float* x) { x[threadIdx.x] *= 2; }\nvoid launch(float* x) { scale<<<1, 32>>>(x); }\n";

pub fn examine(config: &Config, env: &Env) -> ExitCode {
    let mut is_healthy = true;
    let mut report = |subject: &str, finding: Result<String>| {
        is_healthy &= finding.is_ok();
        let (verdict, text) = finding.map_or_else(
            |error| (paint(BAD, "FAIL"), format!("{error:#}")),
            |text| (paint(GOOD, "ok  "), text),
        );
        println!("{verdict}  {subject:<15}{}", paint(PLAIN, text));
    };
    report("configuration", configuration(config));
    report("cache", cache(config));
    report("server", server(config, env));
    let nvcc = locate::real_compiler(
        env.non_empty("NVCC").map_or(b"nvcc", |nvcc| nvcc),
        env,
        &std::env::current_dir().unwrap_or_default(),
    );
    let nvcc = nvcc.or_else(|| locate::real_compiler(b"nvcc", env, Path::new("/")));
    report(
        "toolkit",
        nvcc.as_deref()
            .context("nvcc is not on PATH, in CUDA_HOME or in /usr/local/cuda")
            .and_then(toolkit),
    );
    if let Some(nvcc) = nvcc {
        report("compile", compile(config, &nvcc));
    }
    if let Some(service) = &config.remote {
        let checked = store::remote::check(service, env, config.remote_readonly || config.readonly);
        report(
            "remote cache",
            checked
                .map(|()| without_credentials(&service.url))
                .map_err(|failure| anyhow!(failure)),
        );
    }
    if let Some(service) = &config.executor {
        report(
            "executor",
            exec::remote::check(service)
                .map(|()| without_credentials(&service.url))
                .map_err(|failure| anyhow!(failure)),
        );
    }
    // Someone editing one file looks the same, so this is no failure.
    for line in super::show_stats::describe_churn(&history::churning(&config.dir)) {
        println!(
            "{}  {:<15}{}",
            paint(NOTABLE, "warn"),
            "keeps missing",
            paint(PLAIN, line)
        );
    }
    if is_healthy {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    }
}

fn configuration(config: &Config) -> Result<String> {
    ensure!(
        config.sources.problems.is_empty(),
        "{}",
        config.sources.problems.join("; ")
    );
    ensure!(
        !config.disable,
        "NVCACHE_DISABLE is set, so nothing is cached"
    );
    Ok(config
        .sources
        .file
        .as_ref()
        .filter(|file| file.exists())
        .map_or("no file".into(), |file| file.display().to_string()))
}

fn cache(config: &Config) -> Result<String> {
    let place = config.dir.display();
    if !config.readonly {
        let write = || {
            fs::create_dir_all(&config.dir).and_then(|()| {
                std::io::Write::write_all(&mut tempfile::tempfile_in(&config.dir)?, &[0; 4096])
            })
        };
        write().with_context(|| format!("cannot write to {place}"))?;
    }
    let (size, volume) = (
        Disk::new(&config.dir, config.max_size, true).size(),
        nix::sys::statvfs::statvfs(&config.dir).with_context(|| format!("cannot use {place}"))?,
    );
    let [size, limit, free] = [
        size,
        config.max_size,
        volume.blocks_available() * volume.fragment_size(),
    ]
    .map(style::size);
    Ok(format!(
        "{place}: {size} of {limit}, with {free} free on the disk"
    ))
}

fn server(config: &Config, env: &Env) -> Result<String> {
    if config.no_daemon {
        return Ok("not used: NVCACHE_NO_DAEMON is set".into());
    }
    Ok(format!(
        "process {}",
        super::status_of(
            Client::connect_or_start(config, env)?,
            &protocol::Command::Status
        )?
        .pid
    ))
}

fn toolkit(nvcc: &Path) -> Result<String> {
    let version = Command::new(nvcc)
        .arg("--version")
        .output()
        .with_context(|| format!("cannot run {}", nvcc.display()))?
        .stdout;
    let release = version
        .lines()
        .find_map(|line| line.split_once_str("release "))
        .context("nvcc does not give its version")?
        .1;
    Ok(format!("{}, release {}", nvcc.display(), release.as_bstr()))
}

/// Compiles twice, always in one directory, so that the check does not look like a build that never hits.
fn compile(config: &Config, nvcc: &Path) -> Result<String> {
    let directory = std::env::temp_dir().join(format!("nvcache-doctor-{}", nix::unistd::geteuid()));
    let _ = fs::remove_dir_all(&directory);
    fs::create_dir(&directory)
        .and_then(|()| fs::write(directory.join("doctor.cu"), SOURCE))
        .with_context(|| format!("cannot write to {}", directory.display()))?;
    std::thread::sleep(std::time::Duration::from_millis(50));
    let run = format!("doctor-{}.", report::now());
    let attempt = |recache: &str| -> Result<Vec<u8>> {
        let mut command = Command::new(std::env::current_exe()?);
        command
            .arg(nvcc)
            .args(["-c", "doctor.cu"])
            .current_dir(&directory)
            .env("NVCACHE_DIR", &config.dir);
        let output = command
            .envs([
                (RUN_VARIABLE, run.as_str()),
                ("NVCACHE_RECACHE", recache),
                ("NVCACHE_REMOTE_READONLY", "1"),
            ])
            .output()?;
        ensure!(
            output.status.success(),
            "nvcc fails: {}",
            output.stderr.trim_ascii().as_bstr()
        );
        Ok(fs::read(directory.join("doctor.o"))?)
    };
    let objects = attempt("1").and_then(|first| Ok((first, attempt("0")?)));
    let _ = fs::remove_dir_all(&directory);
    let (first, second) = objects?;
    match &journal::read(&config.dir, &run)[..] {
        _ if first != second && !config.disable => bail!("two compiles of one source differ"),
        [miss, hit] if hit.outcome == Outcome::Hit => Ok(format!(
            "a miss took {}, a hit {}",
            style::duration(miss.micros / 1000),
            style::duration(hit.micros / 1000)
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
