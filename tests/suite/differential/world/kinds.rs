//! This file names the kinds of change, and reads a choice among them.

use std::process::Command;

#[derive(Clone, Copy, PartialEq, Debug)]
pub enum Kind {
    Links,
    Directories,
    SearchPaths,
    Precompiled,
    Pragmas,
    Compilers,
    Wrappers,
    Variables,
    Checkouts,
    Disks,
    Limits,
    /// Besides having changes of its own, this lets any episode use clang as the host compiler.
    Clang,
    /// Besides having changes of its own, this lets any episode ask for debug information.
    Debug,
}

/// Each kind with its name, and a command that succeeds if the machine has what the kind needs
/// beyond nvcc and gcc.
const KINDS: &[(Kind, &str, Option<&str>)] = &[
    (Kind::Links, "links", None),
    (Kind::Directories, "directories", None),
    (Kind::SearchPaths, "search-paths", None),
    (Kind::Precompiled, "precompiled", None),
    (Kind::Pragmas, "pragmas", None),
    (Kind::Compilers, "compilers", None),
    (Kind::Wrappers, "wrappers", None),
    (Kind::Variables, "variables", None),
    (Kind::Checkouts, "checkouts", None),
    (Kind::Disks, "disks", Some(TMPFS_FILLS_UP)),
    (Kind::Limits, "limits", Some("prlimit --nofile=64 true")),
    (Kind::Clang, "clang", Some("clang++ --version")),
    (Kind::Debug, "debug", Some("readelf --version")),
];

/// Some sandboxes mount a tmpfs, but ignore its size.
const TMPFS_FILLS_UP: &str = "unshare -rm sh -c \
    'mount -t tmpfs -o size=4096 none /tmp && ! head -c 65536 /dev/zero >/tmp/file'";

/// The kinds that a run may use.
pub struct Kinds(Vec<Kind>);

impl Kinds {
    /// Reads names between commas. A name with `-` before it is left out. If there are no others,
    /// all the rest are chosen.
    pub fn parse(list: &str) -> Self {
        let mut chosen = Vec::new();
        let mut left_out = Vec::new();
        for word in list.split(',').map(str::trim) {
            if let Some(name) = word.strip_prefix('-') {
                left_out.push(kind_named(name));
            } else if !word.is_empty() {
                chosen.push(kind_named(word));
            }
        }
        if chosen.is_empty() {
            chosen.extend(KINDS.iter().map(|(kind, _, _)| kind));
        }
        chosen.retain(|kind| !left_out.contains(kind));
        Self(chosen)
    }

    pub fn has(&self, kind: Kind) -> bool {
        self.0.contains(&kind)
    }

    /// Fails if the machine lacks what a chosen kind needs, so that none is skipped in silence.
    pub fn assert_available(&self) {
        let mut lacking = Vec::new();
        for &(kind, name, probe) in KINDS {
            let Some(probe) = probe.filter(|_| self.has(kind)) else {
                continue;
            };
            let output = Command::new("sh").args(["-c", probe]).output().unwrap();
            if !output.status.success() {
                lacking.push(format!("`{probe}` fails: add -{name} to TEST_CHANGES"));
            }
        }
        assert!(lacking.is_empty(), "{}", lacking.join("\n"));
    }
}

fn kind_named(wanted: &str) -> Kind {
    let Some((kind, _, _)) = KINDS.iter().find(|(_, name, _)| *name == wanted) else {
        let names = Vec::from_iter(KINDS.iter().map(|(_, name, _)| name));
        panic!("TEST_CHANGES names {wanted:?}, which is not among {names:?}");
    };
    *kind
}
