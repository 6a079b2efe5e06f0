//! A strain makes something run short for one command: a disk, or a resource limit.
//!
//! A small disk is a tmpfs in a mount namespace that ends with the command. nvcache starts a server
//! for that namespace, which has to be stopped from inside.

use std::fs;
use std::path::{Path, PathBuf};

use fastrand::Rng;

use super::facts::Shortage;
use super::scene::Scene;
use crate::support::{Project, files_under, succeed};

const PAGE: u64 = 4096;

/// Each script gets the size, a directory to mount on, the path of nvcache, and then the command.
const ON_SMALL_SCRATCH: &str = r#"
    size=$1 small=$2 nvcache=$3; shift 3
    mount -t tmpfs -o "size=$size" none "$small" || exit 99
    TMPDIR=$small "$@"; status=$?
    "$nvcache" --stop-server >/dev/null 2>&1
    exit $status"#;

/// What the call leaves on the small disk becomes the cache of the later calls.
const ON_SMALL_CACHE: &str = r#"
    size=$1 small=$2 nvcache=$3 cache=$NVCACHE_DIR; shift 3
    mount -t tmpfs -o "size=$size" none "$small" && cp -a "$cache/." "$small" || exit 99
    export NVCACHE_DIR="$small"
    "$@"; status=$?
    "$nvcache" --stop-server >/dev/null 2>&1
    rm -r "$cache" && cp -a "$small" "$cache" || exit 99
    exit $status"#;

#[derive(Debug)]
pub enum Strain {
    ScratchPages(u64),
    FreeCachePages(u64),
    /// An argument for `prlimit`.
    Limit(String),
    FailingWritesPast(u64),
}

impl Strain {
    pub fn draw(shortage: Shortage, project: &Project, scene: &Scene, random: &mut Rng) -> Self {
        match shortage {
            Shortage::ScratchAround(endings) => {
                let needed = temporary_pages(project, scene, endings);
                // A tool is most likely to overlook the failure of its last write.
                let lacking = match random.u8(..4) {
                    0 => random.u64(..=needed / 4),
                    1 => random.u64(..4),
                    _ => 1,
                };
                Self::ScratchPages(needed.saturating_sub(lacking).max(1))
            }
            Shortage::Scratch => {
                let needed = temporary_pages(project, scene, &[""]);
                Self::ScratchPages(random.u64(1..=needed + 4))
            }
            Shortage::CacheDisk => Self::FreeCachePages(spread(0, 64, random)),
            Shortage::Limit(option, least, greatest) => {
                Self::Limit(format!("{option}={}", spread(least, greatest, random)))
            }
            Shortage::FailingWrites(greatest) => {
                Self::FailingWritesPast(spread(100, greatest, random))
            }
        }
    }

    /// Gets the project ready, and returns the words that put a command under this strain.
    pub fn prepare(&self, project: &Project) -> Vec<String> {
        // The time limit is only there to end a call that hangs.
        let mut words = owned(&["timeout", "600"]);
        match self {
            Self::ScratchPages(pages) => words.extend(on_disk(ON_SMALL_SCRATCH, *pages, project)),
            Self::FreeCachePages(free) => {
                // The cache is about to be replaced, so no server may be at work in it.
                project.server();
                project.cli("--stop-server");
                fs::create_dir_all(&project.cache).unwrap();
                let used = pages_of(&files_under(&project.cache));
                words.extend(on_disk(ON_SMALL_CACHE, (used + free).max(1), project));
            }
            Self::Limit(limit) => {
                // A server that this call started would keep the limit for the later calls.
                project.server();
                words.extend(owned(&["prlimit", limit]));
            }
            Self::FailingWritesPast(size) => {
                // A server's stages would not inherit the ignored signal.
                let script = r#"trap '' XFSZ; NVCACHE_NO_DAEMON=1 exec prlimit "$@""#;
                words.extend(owned(&[
                    "sh",
                    "-c",
                    script,
                    "sh",
                    &format!("--fsize={size}"),
                ]));
            }
        }
        words
    }
}

fn on_disk(script: &str, pages: u64, project: &Project) -> Vec<String> {
    let small = project.home.path().join("small");
    fs::create_dir_all(&small).unwrap();
    let size = (pages * PAGE).to_string();
    let small = small.to_str().unwrap();
    let nvcache = project.program.to_str().unwrap();
    owned(&[
        "unshare", "-rm", "sh", "-c", script, "sh", &size, small, nvcache,
    ])
}

fn owned(words: &[&str]) -> Vec<String> {
    words.iter().map(|word| word.to_string()).collect()
}

/// Draws a number of which each order of magnitude is about as likely as any other.
fn spread(least: u64, greatest: u64, random: &mut Rng) -> u64 {
    let low = (least + 1) as f64;
    let high = (greatest + 1) as f64;
    (low * (high / low).powf(random.f64())) as u64 - 1
}

/// Measures those of plain nvcc's temporary files whose names have one of the endings.
fn temporary_pages(project: &Project, scene: &Scene, endings: &[&str]) -> u64 {
    let kept = tempfile::tempdir_in(project.home.path()).unwrap();
    let mut command = scene.command(project, &[]);
    succeed(command.args(["--keep", "--keep-dir"]).arg(kept.path()));
    let output = scene.root.join("a.out");
    let mut files = files_under(kept.path());
    // The output is a temporary file too, when nvcache makes it.
    let is_wanted = |file: &Path| {
        endings
            .iter()
            .any(|it| file.to_str().unwrap().ends_with(it))
    };
    files.push(output.clone());
    files.retain(|file| is_wanted(file));
    let pages = pages_of(&files);
    fs::remove_file(output).unwrap();
    let _ = fs::remove_file(scene.root.join("a.d"));
    pages
}

fn pages_of(files: &[PathBuf]) -> u64 {
    let sizes = files.iter().map(|file| file.metadata().unwrap().len());
    sizes.map(|size| size.div_ceil(PAGE)).sum()
}
