//! What a library hit on a 1 MB cubin costs, beside reading and hashing that file.
//!
//! With `fill DIR COUNT` it makes a store of that many entries instead, for `integration/bench scale`.

use std::convert::Infallible;
use std::hint::black_box;
use std::time::{Duration, Instant};

use nvcache::{Artifacts, Cache, Compilation};
use sha2::{Digest, Sha256};

const CUBIN_BYTES: usize = 1_000_000;

fn main() {
    match &std::env::args()
        .skip(1)
        .filter(|arg| arg != "--bench")
        .collect::<Vec<_>>()[..]
    {
        [fill, directory, count] if fill == "fill" => {
            let cache = Cache::open_in(directory);
            for number in 0..count.parse().expect("a count") {
                let (name, bytes) = (format!("k{}", number % 1000), u64::to_le_bytes(number));
                get(
                    &cache,
                    &Compilation::new(&name, "filler", "1").source(bytes),
                    &bytes,
                );
            }
        }
        _ => compare(),
    }
}

fn get(cache: &Cache, compilation: &Compilation, cubin: &[u8]) -> Artifacts {
    let Ok(artifacts) = cache.get_or_compile(compilation, || {
        Ok::<_, Infallible>(Artifacts::new().with("cubin", cubin))
    });
    artifacts
}

/// A real cubin of unlike kernels, since how well it compresses decides the cost.
fn make_cubin(directory: &std::path::Path) -> Vec<u8> {
    let kernel = |n| {
        format!(
            "__global__ void k{n}(double* x) {{ x[{n}] = pow(x[0], {n}.5) + sin(x[{}]); }}\n",
            n % 7
        )
    };
    std::fs::write(
        directory.join("a.cu"),
        (0..150).map(kernel).collect::<String>(),
    )
    .unwrap();
    let mut nvcc = std::process::Command::new(std::env::var_os("NVCC").unwrap_or("nvcc".into()));
    assert!(
        nvcc.args(["-arch=sm_80", "-cubin", "a.cu"])
            .current_dir(directory)
            .status()
            .expect("nvcc")
            .success()
    );
    let cubin = std::fs::read(directory.join("a.cubin")).unwrap()[..CUBIN_BYTES].to_vec();
    std::fs::write(directory.join("a.cubin"), &cubin).unwrap();
    cubin
}

fn compare() {
    let directory = tempfile::tempdir().unwrap();
    let (cubin, cache) = (
        make_cubin(directory.path()),
        Cache::open_in(directory.path().join("cache")),
    );
    let compilation = || {
        Compilation::new("k", "nvcc", "1")
            .source("the source")
            .options(["-O3"])
            .target("sm_80")
    };
    get(&cache, &compilation(), &cubin);
    let time = |work: &dyn Fn()| {
        let started = Instant::now();
        work();
        started.elapsed()
    };
    let hit = || {
        assert_eq!(
            get(&cache, &compilation(), &[])
                .get("cubin")
                .map(<[u8]>::len),
            Some(CUBIN_BYTES)
        )
    };
    let read = || {
        _ = black_box(Sha256::digest(
            std::fs::read(directory.path().join("a.cubin")).unwrap(),
        ))
    };
    let (mut hits, mut reads): (Vec<Duration>, Vec<Duration>) =
        (0..301).map(|_| (time(&hit), time(&read))).unzip();
    let [hit, read] = [&mut hits, &mut reads].map(|times| *times.select_nth_unstable(150).1);
    println!("A library hit on 1 MB takes {hit:.2?}; reading and hashing it takes {read:.2?}.");
}
