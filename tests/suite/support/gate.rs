//! A gate holds a compile at a known point, so that a test can act there without a race.

use std::fs;

use super::project::Project;
use super::system::{wait_until, which};

impl Project {
    /// Returns the flags for a host compiler that waits at the gate in the host compile.
    pub fn gated_compiler(&self) -> String {
        self.compiler_gated_at(r#"*" -c "*cudafe1.cpp*"#)
    }

    /// Returns the flags for a host compiler that waits at the gate whenever its arguments match
    /// the shell pattern.
    pub fn compiler_gated_at(&self, pattern: &str) -> String {
        let body = format!(
            r#"case "$*" in {pattern})
                echo $$ >>"$here/started"
                until [ -e "$here/gate" ]; do sleep 0.05; done
            esac
            exec {} "$@""#,
            which("g++").display()
        );
        format!("-ccbin {}", self.script("g++", &body))
    }

    /// Waits until `count` processes have reached the gate, and returns their ids.
    pub fn wait_at_gate(&self, count: usize) -> Vec<u32> {
        let arrived = || -> Vec<u32> {
            let ids = fs::read_to_string(self.path("../bin/started")).unwrap_or_default();
            ids.lines().map(|id| id.parse().unwrap()).collect()
        };
        wait_until("the compiler reaches the gate", || arrived().len() >= count);
        arrived()
    }

    pub fn open_gate(&self) {
        self.write("../bin/gate", "");
    }
}
