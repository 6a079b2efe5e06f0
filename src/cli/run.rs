//! `nvcache run` and `nvcache env`: the variables that put nvcache into any build.

use std::ffi::OsString;
use std::io::{self, Write};
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use bstr::{BString, ByteSlice};
use nix::sys::signal::{self, SigSet, SigmaskHow, Signal};
use nix::unistd::Pid;

use super::args::Setup;
use super::mirror::Mirrors;
use super::style::{self, BOLD, paint};
use crate::config::Config;
use crate::os::{Env, as_bytes, as_path, concat, is_executable};
use crate::report::stats::Stats;
use crate::report::{self, RUN_VARIABLE, journal};
use crate::shim::compiler_named;
use crate::shim::{self, locate};
use crate::wire::protocol;

const LAUNCHER_VARIABLES: &[&str] = &["CMAKE_CUDA_COMPILER_LAUNCHER", "FLASHINFER_NVCC_LAUNCHER"];

/// The launcher variables work without a mirror, so a fault in making one only narrows what is covered.
fn settings(env: &Env, setup: &Setup) -> Result<Env> {
    let (mut settings, cwd) = (Env::default(), std::env::current_dir()?);
    let mut launcher = std::env::current_exe()?;
    let mirrored = Mirrors::open(env).and_then(|mirrors| {
        launcher = mirrors.launcher.clone();
        add_toolkits(&mut settings, &mirrors, env, &cwd).map(|()| mirrors)
    });
    LAUNCHER_VARIABLES
        .iter()
        .for_each(|name| settings.set(name, as_bytes(&launcher)));
    match (&setup.ptxas, mirrored) {
        (None, Ok(_)) => {}
        (None, Err(error)) => shim::warn(&format!(
            "only CMake and FlashInfer builds will be cached: {error}"
        )),
        (Some(named), mirrors) => {
            let named = named
                .as_deref()
                .map(as_bytes)
                .or(env.non_empty("TRITON_PTXAS_PATH"));
            let beside_nvcc = || {
                Some(locate::real_compiler(b"nvcc", env, &cwd)?.with_file_name("ptxas"))
                    .filter(|path| is_executable(path))
            };
            let ptxas = named
                .map_or_else(beside_nvcc, |named| locate::real_compiler(named, env, &cwd))
                .context("ptxas is not found")?;
            settings.set(
                "TRITON_PTXAS_PATH",
                as_bytes(&Mirrors::open(env).or(mirrors)?.of_ptxas(&ptxas)?),
            );
        }
    }
    Ok(settings)
}

/// Each variable keeps the toolkit that it had, and one that is unset gets the default.
fn add_toolkits(settings: &mut Env, mirrors: &Mirrors, env: &Env, cwd: &Path) -> io::Result<()> {
    let mirror = |nvcc: &[u8]| {
        locate::real_compiler(nvcc, env, cwd)
            .map(|real| mirrors.of_toolkit(&real))
            .transpose()
    };
    let nvcc_in = |mirror: &PathBuf| BString::from(as_bytes(&mirror.join("bin/nvcc")));
    let named = env
        .non_empty("NVCC")
        .filter(|nvcc| compiler_named(nvcc).is_some())
        .map(|nvcc| mirror(nvcc))
        .transpose()?
        .flatten();
    let default = mirror(b"nvcc")?.or(named.clone());
    let default = default.ok_or_else(|| {
        io::Error::other("nvcc is not on PATH, in CUDA_HOME or in /usr/local/cuda")
    })?;
    for name in ["CUDA_HOME", "CUDA_PATH"] {
        if let Some(own) = env
            .non_empty(name)
            .map(|root| mirror(&concat(&[root, b"/bin/nvcc"])))
            .transpose()?
            .flatten()
        {
            settings.set(name, as_bytes(&own));
        }
    }
    if env.non_empty("CUDA_HOME").is_none() {
        let home = settings
            .get("CUDA_PATH")
            .unwrap_or(as_bytes(&default))
            .to_owned();
        settings.set("CUDA_HOME", home);
    }
    if let Some(mirror) = named
        .as_ref()
        .or(env.non_empty("NVCC").is_none().then_some(&default))
    {
        settings.set("NVCC", nvcc_in(mirror));
    }
    if let Some(home) = settings
        .get("CUDA_HOME")
        .filter(|_| env.non_empty("PYTORCH_NVCC").is_none())
    {
        settings.set("PYTORCH_NVCC", nvcc_in(&as_path(home).into()));
    }
    let bin = default.join("bin");
    let others = env
        .get("PATH")
        .into_iter()
        .flat_map(|path| path.split_str(":"))
        .filter(|directory| as_path(directory) != bin);
    settings.set(
        "PATH",
        bstr::join(":", [as_bytes(&bin).as_bytes()].into_iter().chain(others)),
    );
    Ok(())
}

pub fn print_env(env: &Env, setup: &Setup, github: bool) -> Result<()> {
    let mut text = Vec::new();
    for (name, value) in settings(env, setup)?.0 {
        ensure!(
            !github || !value.contains(&b'\n'),
            "{name} holds a newline, which $GITHUB_ENV cannot take"
        );
        let line = if github {
            [&name[..], b"=", &value, b"\n"].concat()
        } else {
            [
                &b"export "[..],
                &name,
                b"=",
                &shlex::bytes::try_quote(&value)?[..],
                b"\n",
            ]
            .concat()
        };
        text.extend(line);
    }
    Ok(io::stdout().write_all(&text)?)
}

pub fn run(config: &Config, env: &Env, setup: &Setup, command: &[OsString]) -> Result<ExitCode> {
    // An inner run's id begins with the outer one's, so both count its calls.
    let id = format!(
        "{}run-{}-{}.",
        env.get(RUN_VARIABLE).unwrap_or_default(),
        std::process::id(),
        report::now()
    );
    let mut build = std::process::Command::new(&command[0]);
    build
        .args(&command[1..])
        .envs(settings(env, setup)?.pairs())
        .env(RUN_VARIABLE, &id);
    let signals: SigSet = [
        Signal::SIGINT,
        Signal::SIGQUIT,
        Signal::SIGTERM,
        Signal::SIGHUP,
        Signal::SIGCHLD,
    ]
    .into_iter()
    .collect();
    let mask = signals.thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
    // SAFETY: sets the signal mask, which is allowed after a fork.
    unsafe {
        std::os::unix::process::CommandExt::pre_exec(
            &mut build,
            move || Ok(mask.thread_set_mask()?),
        )
    };
    let mut child = match build.spawn() {
        Ok(child) => child,
        Err(error) => {
            eprintln!("nvcache: cannot run {}: {error}", command[0].display());
            return Ok(ExitCode::from(if error.kind() == io::ErrorKind::NotFound {
                127
            } else {
                126
            }));
        }
    };
    let arrivals = nix::sys::signalfd::SignalFd::new(&signals)?;
    let status = loop {
        if let Some(status) = child.try_wait()? {
            break status;
        }
        // The terminal signals the build itself. What a process sends to us alone, as CI runners do, is passed on.
        if let Some(arrival) = arrivals
            .read_signal()?
            .filter(|arrival| arrival.ssi_code == nix::libc::SI_USER)
        {
            signal::kill(
                Pid::from_raw(child.id() as i32),
                Signal::try_from(arrival.ssi_signo as i32)?,
            )?;
        }
    };
    while arrivals_pending(&arrivals) {}
    mask.thread_set_mask()?;
    if status.signal().is_none() {
        let _ = super::ask_server(config, env, &protocol::Command::Drain);
    }
    summarise(config, &id);
    Ok(ExitCode::from(
        status
            .code()
            .or(status.signal().map(|signal| 128 + signal))
            .unwrap_or(1) as u8,
    ))
}

/// Takes one waiting signal, so that unblocking does not end this process before its summary.
fn arrivals_pending(arrivals: &nix::sys::signalfd::SignalFd) -> bool {
    use std::os::fd::AsFd;
    let mut ready = [nix::poll::PollFd::new(
        arrivals.as_fd(),
        nix::poll::PollFlags::POLLIN,
    )];
    nix::poll::poll(&mut ready, nix::poll::PollTimeout::ZERO) == Ok(1)
        && arrivals.read_signal().is_ok()
}

fn summarise(config: &Config, run: &str) {
    let mut stats = Stats::default();
    journal::read(&config.dir, run)
        .iter()
        .for_each(|event| stats.count(event));
    let calls = &stats.calls;
    let failed = if calls.failed > 0 {
        format!(", {} failed", calls.failed)
    } else {
        String::new()
    };
    anstream::eprintln!(
        "{} {}: {} hit, {} partly reused, {} missed, {} bypassed{failed}; hit rate {}; time saved {}",
        paint(BOLD, "nvcache:"),
        style::count(calls.total(), "call", "calls"),
        calls.hit,
        calls.partial,
        calls.miss,
        calls.bypassed,
        style::percent(calls.hit, calls.cacheable()),
        style::duration(stats.time_saved_millis),
    );
}
