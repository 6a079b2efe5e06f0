//! This test makes random edits of real sources, in ggml and in CUB, and compares each result with
//! nvcc's. The edits pile up, and one that does not compile is taken back.

use std::path::Path;
use std::process::Command;

use fastrand::Rng;

use crate::differential::settings::setting;
use crate::support::*;

const CUB_USER: &str = "#include <cub/block/block_reduce.cuh>
#include <cub/block/block_scan.cuh>
__global__ void sum(int* data) {
    __shared__ cub::BlockReduce<int, 128>::TempStorage reducing;
    __shared__ cub::BlockScan<int, 128>::TempStorage scanning;
    int value = data[threadIdx.x];
    cub::BlockScan<int, 128>(scanning).ExclusiveSum(value, value);
    data[0] = cub::BlockReduce<int, 128>(reducing).Sum(value);
}
int start(int* data) { sum<<<1, 128>>>(data); return 1; }
";

/// Text that an edit looks for in a line, and what it puts there. `@` stands for a new number.
const EDITS: &[(&str, &str)] = &[
    (";\n", ";\n// A comment.\n"),
    ("};\n", "};\nint declared_@(int);\n"),
    ("};\n", "int field_@;\n};\n"),
    (
        "\n}\n",
        "\n}\ninline __device__ int helper_@() { return @; }\n",
    ),
    (",\n", ",\nVALUE_@,\n"),
    (") {\n", ") {\nint never_used_@;\n"),
    (" 0;", " 1;"),
    (" 1)", " 2)"),
    (" + ", " - "),
    (" < ", " <= "),
    ("#pragma unroll\n", "#pragma unroll 1\n"),
    ("__forceinline__", "__noinline__"),
    (" int ", " unsigned "),
];

fn try_edits(mut project: Project, args: &str, files: &[&str]) {
    let seed = setting("TEST_SEED", 1);
    let mut random = Rng::with_seed(seed);
    project.set("NVCACHE_SHORTCUTS", "always");
    project.same(args);
    let (mut skipped, mut compiled) = (0, 0);
    for number in 0..setting("TEST_EDITS", 60) {
        let (file, before, place, old, new) = loop {
            let file = random.choice(files).unwrap();
            let before = text(&project.read(file));
            let (old, new) = random.choice(EDITS).unwrap();
            let places: Vec<usize> = before.match_indices(old).map(|(at, _)| at).collect();
            if let Some(place) = random.choice(places) {
                break (file, before, place, old, new);
            }
        };
        let mut after = before.clone();
        after.replace_range(
            place..place + old.len(),
            &new.replace('@', &number.to_string()),
        );
        project.write(file, after);

        let expected = project.plain(args);
        let got = project.observe(&mut project.launcher(args));
        let context = format!("seed {seed}, edit {number}: {new:?} at byte {place} of {file}");
        oracle::assert_same(&expected, &got, &context);
        if expected["status"] != "Some(0)" {
            project.write(file, before);
        } else if project.ran().contains(&"cicc".into()) {
            compiled += 1;
        } else if project
            .cli("explain")
            .contains("the device code did not change")
        {
            skipped += 1;
        }
    }
    println!("{args}: the fingerprint spared cicc {skipped} times, and cicc ran {compiled} times");
    assert!(skipped > 0 && compiled > 0);
}

fn copy_into(project: &Project, directory: &Path, name: &str) {
    succeed(
        Command::new("cp")
            .arg("-rL")
            .arg(directory)
            .arg(project.path(name)),
    );
}

#[test]
#[ignore = "needs ggml's sources and cuBLAS's headers: run integration/test long"]
fn of_ggml() {
    let project = Project::new("");
    copy_into(
        &project,
        std::env::var("GGML_DIR").unwrap().as_ref(),
        "ggml",
    );
    let args = "-arch=sm_80 -O1 -std=c++17 -use_fast_math -extended-lambda -Iggml/src -Iggml/include \
        -c ggml/src/ggml-cuda/norm.cu";
    let files = [
        "ggml/include/ggml.h",
        "ggml/src/ggml-cuda/common.cuh",
        "ggml/src/ggml-cuda/norm.cu",
    ];
    try_edits(project, args, &files);
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test long"]
fn of_cub() {
    let project = Project::new(CUB_USER);
    let listed = succeed(&mut project.command(&project.nvcc, "-arch=sm_80 -M a.cu"));
    let listed = text(&listed.stdout);
    let mut headers = listed.split_whitespace();
    let cub = headers.find_map(|path| path.strip_suffix("/block/block_reduce.cuh"));
    copy_into(&project, cub.unwrap().as_ref(), "cub");
    let files = [
        "a.cu",
        "cub/block/specializations/block_reduce_warp_reductions.cuh",
        "cub/block/specializations/block_scan_raking.cuh",
        "cub/warp/specializations/warp_reduce_shfl.cuh",
        "cub/warp/specializations/warp_scan_shfl.cuh",
        "cub/util_ptx.cuh",
    ];
    try_edits(project, "-arch=sm_80 -lineinfo -I. -c a.cu", &files);
}
