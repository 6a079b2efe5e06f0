//! `late-module-id`: for a source that has never been compiled, there is no id to predict. A front
//! end that reads the id then starts without one, beside the front end that makes it.
//!
//! This is sound because the tool gets the real id. It opens the file only after it has parsed the
//! source, and a lease on the file keeps it waiting in `open` until the id is there. A run that might
//! have got past the lease any other way is thrown away.

use crate::config::Config;
use crate::config::shortcuts::{Shortcut, Switches};
use crate::plan::{Action, Caching, Decision, FileId, Place, require_on};

pub const SHORTCUT: Shortcut = Shortcut::LateModuleId;

/// `has_leases` tries whether the scratch directory's file system grants leases.
pub fn decide(config: &Config, switches: Switches, has_leases: impl FnOnce() -> bool) -> Decision {
    require_on(SHORTCUT, switches)?;
    if config.executor.is_some() && !switches.are_forced() {
        Err("it would keep the stage from the remote executor".into())
    } else if !has_leases() {
        Err("the temporary directory grants no file leases".into())
    } else {
        Ok(())
    }
}

/// The action that starts without the id. It has no key, because a key would hold the id.
pub fn without_id(action: Action, id_file: FileId) -> Action {
    Action {
        late_input: Some(id_file),
        place: Place::ThisMachine,
        caching: Caching::Unkeyed,
        ..action
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::testing::CallFixture;

    fn is_taken(env: &[(&str, &str)], has_leases: bool) -> bool {
        let config = CallFixture::new(env).config;
        decide(&config, config.shortcuts, || has_leases).is_ok()
    }

    #[test]
    fn it_needs_leases_and_does_not_pay_beside_an_executor() {
        let executor = ("NVCACHE_EXECUTOR", "grpc://127.0.0.1:1");
        let always = ("NVCACHE_SHORTCUTS", "always");
        assert!(is_taken(&[], true));
        assert!(!is_taken(&[executor], true));
        assert!(is_taken(&[executor, always], true));
        assert!(!is_taken(&[always], false));
    }
}
