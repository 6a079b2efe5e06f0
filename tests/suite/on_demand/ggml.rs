//! This test compiles ggml's CUDA back end, cold and warm, and compares the objects with nvcc's.

use crate::module_id::replay_with_the_same_id;
use crate::support::*;

const FILES: [&str; 12] = [
    "template-instances/mmf-instance-ncols_1",
    "norm",
    "rope",
    "scale",
    "acc",
    "arange",
    "argmax",
    "clamp",
    "diagmask",
    "pad",
    "softcap",
    "tsembd",
];

#[test]
#[ignore = "needs ggml's sources and cuBLAS's headers: run integration/test ggml"]
fn objects_equal_nvccs() {
    let ggml = std::env::var("GGML_DIR").unwrap();
    let check = |file: &&str| {
        let flags = "-O3 -DNDEBUG -std=c++17 -use_fast_math -extended-lambda -Xcompiler=-fPIC,-Wall,-Wextra";
        let project = Project::new("");
        let args = format!(
            "{SM80} {SM90} {flags} -I{ggml}/src -I{ggml}/include -c {ggml}/src/ggml-cuda/{file}.cu -o out.o"
        );
        let (expected, cold) = replay_with_the_same_id(&project, &args);
        assert_eq!(expected["status"], "Some(0)", "{}", expected["stderr"]);
        oracle::assert_same(&expected, &cold, file);
        oracle::assert_same(
            &expected,
            &project.observe(&mut project.launcher(&args)),
            file,
        );
        project.assert_direct_hit();
    };
    std::thread::scope(|scope| {
        for half in [&FILES[..3], &FILES[3..]] {
            scope.spawn(|| half.iter().for_each(check));
        }
    });
}
