//! This benchmark compares a library hit on a 1 MB cubin with reading and hashing that file.
//!
//! With the arguments `fill DIR COUNT`, it instead makes a store of that many entries, which
//! `integration/bench scale` uses.

use std::convert::Infallible;
use std::fs;
use std::hint::black_box;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use nvcache::{Artifacts, Cache, Compilation};
use sha2::{Digest, Sha256};

const CUBIN_BYTES: usize = 1_000_000;
/// This many kernels make a cubin of more than `CUBIN_BYTES`.
const KERNELS: usize = 150;
const ROUNDS: usize = 301;

fn main() {
    // `cargo bench` adds `--bench` to the arguments.
    let args: Vec<_> = std::env::args()
        .skip(1)
        .filter(|arg| arg != "--bench")
        .collect();
    match &args[..] {
        [mode, directory, count] if mode == "fill" => {
            fill(Path::new(directory), count.parse().expect("a count"));
        }
        _ => compare_hit_with_read(),
    }
}

fn fill(directory: &Path, count: u64) {
    let cache = Cache::open_in(directory);
    for number in 0..count {
        let name = format!("k{}", number % 1000);
        let content = number.to_le_bytes();
        let compilation = Compilation::new(&name, "filler", "1").source(content);
        get_or_store(&cache, &compilation, &content);
    }
}

fn compare_hit_with_read() {
    let directory = tempfile::tempdir().unwrap();
    let cubin = make_cubin(directory.path());
    let cubin_file = directory.path().join("a.cubin");
    fs::write(&cubin_file, &cubin).unwrap();
    let cache = Cache::open_in(directory.path().join("cache"));
    get_or_store(&cache, &compilation(), &cubin);

    // The two take turns, so that a change in the machine's load affects both alike.
    let mut hit_times = Vec::new();
    let mut read_times = Vec::new();
    for _ in 0..ROUNDS {
        hit_times.push(time(|| {
            // A miss would return the empty cubin, and fail the assertion.
            let artifacts = get_or_store(&cache, &compilation(), &[]);
            assert_eq!(artifacts.get("cubin").unwrap().len(), CUBIN_BYTES);
        }));
        read_times.push(time(|| {
            black_box(Sha256::digest(fs::read(&cubin_file).unwrap()));
        }));
    }
    let hit = median(hit_times);
    let read = median(read_times);
    println!("A library hit on 1 MB takes {hit:.2?}; reading and hashing it takes {read:.2?}.");
}

fn compilation() -> Compilation {
    Compilation::new("k", "nvcc", "1")
        .source("the source")
        .options(["-O3"])
        .target("sm_80")
}

fn get_or_store(cache: &Cache, compilation: &Compilation, cubin: &[u8]) -> Artifacts {
    let Ok(artifacts) = cache.get_or_compile(compilation, || {
        Ok::<_, Infallible>(Artifacts::new().with("cubin", cubin))
    });
    artifacts
}

/// Compiles a real cubin of differing kernels, because the cost of a hit depends on how well its
/// content compresses.
fn make_cubin(directory: &Path) -> Vec<u8> {
    let mut source = String::new();
    for number in 0..KERNELS {
        let body = format!(
            "x[{number}] = pow(x[0], {number}.5) + sin(x[{}]);",
            number % 7
        );
        source += &format!("__global__ void k{number}(double* x) {{ {body} }}\n");
    }
    fs::write(directory.join("a.cu"), source).unwrap();
    let nvcc = std::env::var_os("NVCC").unwrap_or("nvcc".into());
    let status = Command::new(nvcc)
        .args(["-arch=sm_80", "-cubin", "a.cu"])
        .current_dir(directory)
        .status()
        .expect("nvcc");
    assert!(status.success());
    fs::read(directory.join("a.cubin")).unwrap()[..CUBIN_BYTES].to_vec()
}

fn time(work: impl FnOnce()) -> Duration {
    let started = Instant::now();
    work();
    started.elapsed()
}

fn median(mut times: Vec<Duration>) -> Duration {
    times.sort();
    times[times.len() / 2]
}
