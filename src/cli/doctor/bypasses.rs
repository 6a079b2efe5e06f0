//! This file finds the compiles of a build that reach nvcache, but are not cached.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashSet};
use std::path::Path;

use crate::base::bypass;
use crate::base::locate;
use crate::base::os::{Env, as_bytes, as_path, current_umask};
use crate::cli::setup::build_directory::{self, BuildCommand, Route};
use crate::cli::style;
use crate::config::Config;
use crate::engine::Engine;
use crate::plan::Request;
use crate::report::{Event, journal};

const MAX_CAUSES_SHOWN: usize = 3;

pub struct Bypasses {
    /// Which compiles these are, in words for the user.
    origin: &'static str,
    /// For each compile, why it is bypassed, if it is.
    causes: Vec<Option<String>>,
}

impl Bypasses {
    pub fn of_last_build(config: &Config) -> Self {
        Self::of_calls("of the last build", journal::last_build(&config.dir))
    }

    /// Some causes show only once a compiler has run. So the directory's commands are judged only if
    /// the journal has none of its compiles.
    pub fn in_directory(engine: &Engine, config: &Config, env: &Env, directory: &Path) -> Self {
        let directory = directory.canonicalize().unwrap_or(directory.into());
        let mut calls = journal::read(&config.dir, "");
        calls.retain(|call| Path::new(&call.output).starts_with(&directory));
        // Some of CMake's tests of nvcc are cached, but say nothing about the project.
        calls.retain(|call| !is_of_cmake_itself(&directory, call));
        let recent = Self::of_calls("that ran here", calls);
        if !recent.causes.is_empty() {
            return recent;
        }

        let commands = build_directory::commands(&directory, env).unwrap_or_default();
        let requests = commands
            .into_iter()
            .filter_map(|command| request_for(command, env));
        let mut causes = Vec::new();
        for bypass in requests.map(|request| engine.foresee_bypass(&request, config)) {
            match bypass.map(|it| (it.reason.name(), it.detail)) {
                Some((reason, _)) if !bypass::is_of_compile(reason) => {}
                Some((reason, detail)) => causes.push(Some(format!("{reason}: {detail}"))),
                None => causes.push(None),
            }
        }
        let origin = "of this directory";
        Self { origin, causes }
    }

    /// Only the last call for each output counts.
    fn of_calls(origin: &'static str, calls: Vec<Event>) -> Self {
        let mut seen_outputs = HashSet::new();
        let latest = calls.into_iter().rev();
        let compiles =
            latest.filter(|call| call.is_compile() && seen_outputs.insert(call.output.clone()));
        let cause = |call: Event| call.bypass_reason.and(call.causes.into_iter().next());
        let causes = compiles.map(cause).collect();
        Self { origin, causes }
    }

    pub fn are_all(&self) -> bool {
        self.causes.iter().all(Option::is_some)
    }

    /// Returns `None` if no compile is bypassed.
    pub fn describe(&self) -> Option<String> {
        let mut counts: BTreeMap<&str, usize> = BTreeMap::new();
        for cause in self.causes.iter().flatten() {
            *counts.entry(cause).or_default() += 1;
        }
        let bypassed: usize = counts.values().sum();
        let mut counts = Vec::from_iter(counts);
        counts.sort_by_key(|&(_, count)| Reverse(count));
        let commonest = counts.iter().take(MAX_CAUSES_SHOWN);
        let commonest =
            Vec::from_iter(commonest.map(|(cause, count)| format!("{cause} ({count})")));
        let all = style::count(self.causes.len() as u64, "compile", "compiles");
        let (origin, commonest) = (self.origin, commonest.join("; "));
        (bypassed > 0).then(|| format!("not cached: {bypassed} of the {all} {origin}; {commonest}"))
    }
}

/// CMake makes its own tests in `CMakeFiles`, and a target's objects in a `.dir` directly below it.
fn is_of_cmake_itself(directory: &Path, call: &Event) -> bool {
    let below = Path::new(&call.output).strip_prefix(directory.join("CMakeFiles"));
    let first = below.ok().and_then(|path| path.iter().next());
    first.is_some_and(|name| Path::new(name).extension().is_none_or(|it| it != "dir"))
}

/// Returns `None` for a command that avoids nvcache, or that names a file which the build has yet to write.
fn request_for(command: BuildCommand, env: &Env) -> Option<Request> {
    let BuildCommand {
        route,
        compiler,
        cwd,
        mut words,
        ..
    } = command;
    let args = words.split_off(1);
    let mut option_files = args.iter().filter_map(|arg| arg.strip_prefix(b"@"));
    let is_ready = option_files.all(|name| cwd.join(as_path(name)).exists());
    if matches!(route, Route::Around(_)) || !is_ready {
        return None;
    }
    Some(Request {
        compiler,
        program: as_bytes(&locate::real_compiler(&words[0], env, &cwd)?).into(),
        args,
        cwd: as_bytes(&cwd).into(),
        env: env.clone(),
        umask: current_umask(),
        terminal: None,
        stand_in: None,
    })
}
