//! A gate holds a compile at a known point, so that a test can act there without a race.

use std::fs;

use super::project::Project;
use super::system::{succeed, wait_until, which};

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

    /// Like [`Self::gated_compiler`], but with no wrapper, which would rule out a record.
    pub fn gate_host_compile_unseen(&mut self) {
        let gate = self.home.path().join("bin");
        fs::create_dir_all(&gate).unwrap();
        let gate = gate.display();
        self.before_host_compile(&format!(
            r#"FILE* started = fopen("{gate}/started", "a");
            fprintf(started, "%d\n", getpid());
            fclose(started);
            while (access("{gate}/gate", F_OK)) usleep(50000);"#
        ));
    }

    /// Has gcc's driver run this C code, with `argc` and `argv`, before it compiles cudafe++'s
    /// output. No key can know of it.
    pub fn before_host_compile(&mut self, code: &str) {
        let source = format!(
            r#"#include <stdio.h>
            #include <stdlib.h>
            #include <string.h>
            #include <unistd.h>
            __attribute__((constructor)) static void start(int argc, char** argv) {{
                int compiles = 0, has_source = 0;
                for (int i = 1; i < argc; ++i) {{
                    compiles |= !strcmp(argv[i], "-c") || !strcmp(argv[i], "-S");
                    has_source |= strstr(argv[i], "cudafe1.cpp") != NULL;
                }}
                if (compiles && has_source && !strcmp(argv[0], "gcc")) {{ {code} }}
            }}"#
        );
        self.write("../preload.c", source);
        succeed(&mut self.command("gcc", "-shared -fPIC ../preload.c -o ../preload.so"));
        self.set("LD_PRELOAD", self.home.path().join("preload.so"));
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
