//! This file answers the questions of `doctor` and `explain`, with the stores and the drivers that a
//! call would get.

use nix::unistd::Pid;

use super::{Engine, admission, stored_inputs};
use crate::base::bypass::Bypass;
use crate::base::os::Env;
use crate::config::Config;
use crate::plan::{Call, Detour, Request};
use crate::report::{Checks, Event};
use crate::store::Disk;

impl Engine {
    /// Tries the cache directory and the services.
    pub fn check(&self, config: &Config, env: &Env) -> Checks {
        let remote = config.remote.as_ref();
        Checks {
            cache: if config.readonly {
                Ok(())
            } else {
                Disk::new(&config.dir, config.max_size).check_writing()
            },
            remote: remote.map(|service| self.stores.remotes.check(config, service, env)),
            executor: self.resources.check_executor(config),
        }
    }

    /// Returns the bypass that a request would get for its arguments or variables. It starts no process.
    pub fn foresee_bypass(&self, request: &Request, config: &Config) -> Option<Bypass> {
        let admit = || {
            admission::check_request(request, Pid::this())?;
            let driver = (self.choose_driver)(request)?;
            let (command_line, digests) = (driver.command_line(), &self.digests);
            let call = Call::new(request, command_line, config, digests, Pid::this(), &|| {
                false
            });
            admission::check_call(&call)
        };
        match admit() {
            Err(Detour::Bypass(bypass)) => Some(bypass),
            _ => None,
        }
    }

    /// Compares the last call for an output with those that other machines have stored, if this one
    /// had none. Returns the message about a fault of the remote cache, if there was one.
    pub fn explain_by_stored(
        &self,
        config: &Config,
        env: &Env,
        call: &mut Event,
    ) -> Option<String> {
        let store = self.stores.open(config, env, Pid::this());
        stored_inputs::explain(&store, config, call);
        store.usage().remote_faults.pop()
    }
}
