//! With `NVCACHE_BASEDIRS`, another checkout gets hits, and nothing that names the first.

use bstr::ByteSlice;

use crate::support::oracle::Observation;
use crate::support::*;

const CHECKOUTS: [&str; 2] = ["first", "second one"];

fn checkouts(code: &str) -> Project {
    let project = Project::new("");
    for root in CHECKOUTS {
        project.write(
            format!("{root}/src/a.cu"),
            format!("#include <gain.h>\n{KERNEL}const char* file = __FILE__;\n{code}"),
        );
        project.write(
            format!("{root}/inc/gain.h"),
            "#define GAIN twice(2)\n__device__ inline int twice(int x) { return 2 * x; }\n",
        );
        project.write(format!("{root}/.git/HEAD"), "");
        project.write(format!("{root}/build/keep"), "");
    }
    project
}

/// Returns what was observed, and the raw bytes of the output.
fn build(project: &Project, root: &str, flags: &str, is_cached: bool) -> (Observation, Vec<u8>) {
    let base = project.path(root).display().to_string();
    let args = format!(
        "-arch=sm_80 '-I{base}/inc' -MD -MF out.d {} '{base}/src/a.cu' -o out",
        flags.replace("BASE", &base)
    );
    let mut command = if is_cached {
        project.launcher(args)
    } else {
        project.command(nvcc(), args)
    };
    let mut facts = oracle::observe_output(&succeed(
        command
            .current_dir(project.path(root).join("build"))
            .env("NVCACHE_BASEDIRS", "auto"),
    ));
    facts.insert(
        "depfile".into(),
        project.read(&format!("{root}/build/out.d")).into(),
    );
    (facts, project.read(&format!("{root}/build/out")))
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn outputs_are_relative_and_messages_and_depfiles_are_the_callers() {
    let project = checkouts(&format!(
        "#warning early\n{WARNING}int late(int parameter) {{ return 0; }}\n"
    ));
    let uncompressed = "-Xfatbin=-compress=false -Xcompiler -Wunused-parameter";
    for flags in [
        "-c",
        "-g -G -c",
        "-lineinfo -ccbin clang++ -g -c",
        "-dlto -dc",
    ] {
        let flags = format!("{uncompressed} {flags}");
        let [first, second] = CHECKOUTS.map(|root| build(&project, root, &flags, true));
        project.assert_direct_hit();
        assert!(first.1.contains_str("src/a.cu"), "{flags}");
        // A relocatable object exports its module id, which must differ as nvcc's does.
        assert_eq!(first.1 == second.1, !flags.ends_with("-dc"), "{flags}");
        assert!(
            !first.1.contains_str(project.dir.to_str().unwrap()),
            "{flags}"
        );
        oracle::assert_same(
            &build(&project, CHECKOUTS[0], &flags, false).0,
            &first.0,
            &flags,
        );
        oracle::assert_same(
            &build(&project, CHECKOUTS[1], &flags, false).0,
            &second.0,
            &flags,
        );
    }
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn stages_are_shared_and_each_checkouts_own_headers_count() {
    let project = checkouts("");
    let first = build(&project, CHECKOUTS[0], "-c", true).1;
    project.write(
        "second one/inc/gain.h",
        "// Only a comment.\n#define GAIN twice(2)\n__device__ inline int twice(int x) { return 2 * x; }\n",
    );
    assert!(build(&project, CHECKOUTS[1], "-c", true).1 == first);
    assert_eq!(project.last_call()["direct"], false);
    assert_eq!(project.ran().len(), 0);
    project.write("second one/inc/gain.h", "#define GAIN 9\n");
    assert!(build(&project, CHECKOUTS[1], "-c", true).1 != first);
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn a_path_that_the_code_itself_holds_is_never_shared() {
    let project = checkouts(
        "__device__ const char* root() { return ROOT; }\n__global__ void k(const char** p) { *p = root(); }\n",
    );
    let [first, second] =
        CHECKOUTS.map(|root| build(&project, root, "'-DROOT=\"BASE\"' -cubin", true).1);
    assert!(
        first.contains_str("work/first")
            && second.contains_str("work/second one")
            && !second.contains_str("work/first")
    );
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn a_path_that_only_the_fatbin_holds_is_never_shared() {
    let project = checkouts("");
    // nvcc would split the flag at a space.
    std::fs::rename(project.path(CHECKOUTS[1]), project.path("other")).unwrap();
    let flags = "-Xfatbin=--cmdline=BASE -c";
    let [first, other] = ["first", "other"].map(|root| build(&project, root, flags, true).1);
    assert!(project.reused().contains(&"host compile".into()));
    assert!(first.contains_str("work/first") && other.contains_str("work/other"));
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn a_link_to_the_toolkit_reruns_nothing_if_the_flags_name_its_real_headers() {
    let mut project = Project::new(KERNEL);
    let toolkit = project
        .nvcc
        .ancestors()
        .nth(2)
        .unwrap()
        .canonicalize()
        .unwrap();
    let mut files = files_under(&toolkit).into_iter();
    let header = files
        .find(|file| file.ends_with("include/cuda_runtime.h"))
        .unwrap();
    let args = format!("-isystem {} {OBJECT}", header.parent().unwrap().display());
    project.nvcc = toolkit.join("bin/nvcc");
    project.set("NVCACHE_BASEDIRS", "auto").prime(&args);

    let link = project.home.path().join("cuda");
    std::os::unix::fs::symlink(toolkit, &link).unwrap();
    project.nvcc = link.join("bin/nvcc");
    project.same(&args);
    assert!(project.ran().is_empty(), "{}", project.cli("explain"));
}
