//! This file says why a build under `nvcache run` may have made no call.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use super::build_directory::{self, Route};
use crate::base::os::Env;
use crate::config::Config;

pub fn likely_cause(config: &Config, env: &Env, command: &[OsString]) -> String {
    if config.disable {
        return "NVCACHE_DISABLE is set".into();
    }
    let named = command.iter().map(PathBuf::from);
    let mut directories = named.chain([".", "build"].map(PathBuf::from));
    let directory = directories.find(|it| build_directory::is_configured(it));
    let finding = directory.and_then(|directory| finding_in(&directory, env));
    finding.unwrap_or_else(|| {
        "either nothing had to be compiled, or the build calls a compiler by its full path, as one \
         does that was configured outside `nvcache run`; check with `nvcache doctor BUILD_DIR`"
            .into()
    })
}

fn finding_in(directory: &Path, env: &Env) -> Option<String> {
    let routes = build_directory::routes(directory, env).ok()?;
    let directory = std::path::absolute(directory).ok()?;
    let directory = directory.display();
    for (_, route) in routes.keys() {
        if let Route::Around(program) = route {
            return Some(format!(
                "{directory} was configured outside `nvcache run`, and calls {program} directly; \
                 configure it afresh under `nvcache run`"
            ));
        }
    }
    (!routes.is_empty()).then(|| format!("nothing in {directory} had to be compiled"))
}
