//! A compile error is nvcc's own, is counted as one, and costs no second compile.

use std::fs;

use bstr::ByteSlice;

use crate::support::oracle::{Observation, assert_same};
use crate::support::*;

const HOST_ERROR: &str = "int f(int parameter) { return 0; }\n";
const STRICT: &str = "-Xcompiler -Werror=unused-parameter";
const DEVICE_ERROR: &str = "#ifdef __CUDA_ARCH__\n__device__ void f() { undeclared(); }\n#endif\n";
const PTXAS_ERROR: &str = "__global__ void f() { asm volatile(\"nonsense;\"); }\n";

#[track_caller]
fn assert_failed(project: &Project) {
    let call = project.last_call();
    assert_eq!(call["outcome"], "failed", "{call}");
}

/// Compares one failing call with plain nvcc's, after `tidy` has seen both.
#[track_caller]
fn compare(project: &Project, args: &str, tidy: fn(&mut Observation)) {
    let mut expected = project.plain(args);
    assert_ne!(expected["status"], "Some(0)", "nvcc accepts {args}");
    let mut got = project.observe(&mut project.launcher(args));
    tidy(&mut expected);
    tidy(&mut got);
    assert_same(&expected, &got, args);
}

#[track_caller]
fn fails_once(project: &Project, args: &str) {
    compare(project, args, |_| {});
    assert_failed(project);
}

/// With threads, the order of nvcc's own messages differs from run to run.
fn sort_messages(facts: &mut Observation) {
    let mut lines: Vec<&[u8]> = facts["stderr"].lines().collect();
    lines.sort();
    let sorted = bstr::join("\n", lines);
    facts.insert("stderr".into(), sorted.into());
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn with_threads_every_running_stage_has_its_say() {
    let project = Project::new("");
    let both = format!("{SM80} {SM90}");
    let only_in_90 = DEVICE_ERROR.replace("#ifdef __CUDA_ARCH__", "#if __CUDA_ARCH__ == 900");
    for (broken, flags) in [
        ("#error stop\n", &format!("-t2 {both}")[..]),
        ("#error stop\n", &format!("-t2 -MD {both}")),
        ("#error stop\n", &format!("-t4 -MD {both}")),
        ("#error stop\n", &format!("-t4 -t1 -MD {both}")),
        ("int f() { undeclared(); }\n", &format!("-t2 -MD {both}")),
        (DEVICE_ERROR, &format!("-t2 {both}")),
        (&only_in_90, &format!("-t2 -MD {both}")),
        (PTXAS_ERROR, "-t2 -arch=sm_80"),
        (HOST_ERROR, &format!("-t2 -arch=sm_80 {STRICT}")),
    ] {
        project.write("a.cu", format!("{WARNING}{broken}"));
        compare(&project, &format!("{flags} -c a.cu"), sort_messages);
        assert_failed(&project);
    }
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn with_threads_a_failed_link_has_nvccs_status_and_a_terminal_no_colours() {
    let mut project = Project::new("");
    project.write("a.cpp", "int absent();\nint main() { return absent(); }\n");
    let args = "-t2 -arch=sm_80 a.cpp";
    let got = project.observe(&mut project.launcher(args));
    assert_eq!(got["status"], project.plain(args)["status"]);
    assert_ne!(got["status"], "Some(0)");

    project.write("a.cpp", "int f() { undeclared(); }\n");
    project.set("TERM", "xterm").set("NVCC", nvcc());
    let [expected, got] = ["".into(), nvcache()].map(|launcher| {
        let mut script = project.command("script", "-qec '$LAUNCHER \"$NVCC\" $ARGS' /dev/null");
        script.env("LAUNCHER", launcher);
        project.observe(script.env("ARGS", "-t2 -arch=sm_80 -c a.cpp"))
    });
    assert!(expected["stdout"].contains_str("undeclared"));
    assert_same(&expected, &got, "on a terminal");
    assert_failed(&project);
}

/// A project that is its own base, and the flags that name its source by an absolute path.
fn under_a_base() -> (Project, String) {
    let mut project = Project::new("");
    project.write(".git/HEAD", "");
    project.set("NVCACHE_BASEDIRS", "auto");
    let args = format!("-arch=sm_80 -MD -c {}", project.path("a.cu").display());
    (project, args)
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn under_bases_an_error_is_not_left_to_nvcc() {
    let (project, args) = under_a_base();
    let asserting = "#include <assert.h>\nvoid g(int x) { assert(x); }\n\n\n\n\n\n\n\n\n";
    for (broken, flags) in [
        ("#include \"absent.h\"\n", ""),
        ("int f() { undeclared(); }\n", ""),
        (DEVICE_ERROR, "-lineinfo"),
        (PTXAS_ERROR, "-lineinfo"),
        (HOST_ERROR, STRICT),
    ] {
        project.write("a.cu", format!("{asserting}{broken}"));
        fails_once(&project, &format!("{args} {flags}"));
    }
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn an_error_that_bases_can_cause_or_change_is_judged_with_the_true_paths() {
    let (project, args) = under_a_base();
    let absolute = "constexpr auto path = __FILE__;\n\n\nstatic_assert(path[0] == '/', \"\");\n";
    let by_builtin =
        "constexpr const char* path(const char* own = __builtin_FILE()) { return own; }
        static_assert(path()[0] == '/', \"\");\n";
    for (name, source) in [
        ("a.cu", absolute),
        ("a.cpp", absolute),
        ("a.cpp", by_builtin),
    ] {
        project.write(
            name,
            format!("int external;\n__attribute__((used)) void f() {{}}\n{source}"),
        );
        project.caches(args.replace("a.cu", name));
    }
    for source in [
        "void log(const char*, int);\nvoid f() { log(__FILE__, undeclared); }\n",
        "__device__ int n;
        namespace { __global__ void big() { __shared__ volatile char all[1 << 20]; all[n] = 1; } }
        void start() { big<<<1, 1>>>(); }\n",
    ] {
        project.write("a.cu", source);
        compare(&project, &args, |_| {});
        assert_failed(&project);
    }
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn a_host_error_names_its_line_after_that_has_moved() {
    let mut project = Project::new("");
    project.set("NVCACHE_LOG", "../errors.log");
    let args = format!("{STRICT} {OBJECT}");
    for comments in 0..3 {
        let moved = "// A comment.\n".repeat(comments);
        project.write("a.cu", format!("{moved}{KERNEL}{HOST_ERROR}"));
        project.write("a.o", "old");
        let _ = fs::remove_file(project.path("../errors.log"));
        let got = project.observe(&mut project.launcher(&args));
        assert_eq!(project.read("a.o"), b"old");
        assert_same(&project.plain(&args), &got, &args);
        assert_eq!(project.read("a.o"), b"old");
        assert_failed(&project);

        let log = text(&project.read("../errors.log"));
        let failures = log.lines().filter(|line| line.contains("failed status="));
        // The first compile of a moved line has stale markers, and is made again.
        assert_eq!(failures.count(), if comments == 0 { 1 } else { 2 }, "{log}");
        let is_pass = |line: &&str| line.contains("running ") && line.contains(" a.cu -o ");
        assert_eq!(log.lines().filter(is_pass).count(), 2, "{log}");
    }
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn a_host_error_is_nvccs_however_the_compile_is_split() {
    let forbidden = "__attribute__((error(\"no\"))) void f();\nvoid g() { f(); }\n";
    let project = Project::new(&format!("{KERNEL}{forbidden}"));
    for flags in ["-Xcompiler -pipe", "-g", "-ccbin clang++"] {
        let args = format!("{flags} {OBJECT}");
        let calls = [project.command(nvcc(), &args), project.launcher(&args)];
        let [(expected, nvccs_object), (got, object)] = calls.map(|mut call| {
            project.write("a.o", "old");
            (
                project.observe(&mut call),
                fs::read(project.path("a.o")).ok(),
            )
        });
        assert_same(&expected, &got, &args);
        assert_eq!(nvccs_object, object, "{args}");
        assert_failed(&project);
    }
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn an_error_beside_a_reused_stub_stands_unless_it_is_in_the_stub() {
    // Only the host pass changes, and the comment makes the markers in cicc's stub stale.
    let source = |comment: &str, host_code: &str| {
        let space = "\n".repeat(20);
        format!(
            "{comment}__global__ void k(int) {{}}\n{space}#ifndef __CUDA_ARCH__\n{host_code}#endif\n"
        )
    };
    let project = Project::new(&source("", ""));
    project.prime(OBJECT);
    project.write("a.cu", source("// A comment.\n", HOST_ERROR));
    fails_once(&project, &format!("{STRICT} {OBJECT}"));
    assert!(project.reused().contains(&"cicc".into()));

    // Only the stub calls this function, on a line that it marks as the kernel's.
    let forbidden = "__attribute__((error(\"no\"))) void __device_stub__Z1ki(int);\n";
    project.write("a.cu", source("// Two\n// comments.\n", forbidden));
    fails_once(&project, OBJECT);
    assert!(
        project
            .cli("explain a.o")
            .contains("an error would name the wrong line")
    );
}
