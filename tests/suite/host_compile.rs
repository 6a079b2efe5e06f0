//! A kernel edit reuses the host compile wherever the object is then still nvcc's.

use crate::support::*;

/// Without compression, another constant in a kernel leaves the fatbin's size alone.
const UNCOMPRESSED: &str = "-arch=sm_80 --no-compress";

/// Writes the source and compares the call with nvcc's. Returns whether it reused the host compile.
#[track_caller]
fn is_reused_for(project: &Project, source: &str, args: &str) -> bool {
    project.write("a.cu", source);
    project.same(args);
    !project.ran().contains(&"host compile".into())
}

fn with_other_constant(source: &str) -> String {
    source.replace("* GAIN", "* 5")
}

/// The edit moves no line.
fn with_more_code(source: &str) -> String {
    source.replace("/ 7.f;", "/ 7.f; v[1] = sinf(v[2]);")
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn without_debug_information_the_kernel_may_grow_and_gain_lines() {
    let source = KERNEL.replace("/ 7.f;", "/ 7.f;\n");
    let longer = source.replace("/ 7.f;", "/ 7.f;\n    v[1] = sinf(v[2]);");
    // Under clang, the lines of the host code are in the key.
    let wider = with_more_code(&source);
    for (flags, edited) in [
        ("-O2 -c", &longer),
        ("-dc", &longer),
        ("-ccbin clang++ -O2 -c", &wider),
        ("-ccbin clang++ -dc", &wider),
    ] {
        let project = Project::new(&source);
        let args = format!("-arch=sm_80 {flags} a.cu");
        project.prime(&args);
        assert!(is_reused_for(&project, edited, &args), "{flags}");
    }
}

/// Each call takes a temporary, and the stub names a parameter after their count.
#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn the_kernel_may_gain_a_call() {
    let source = |value| {
        format!(
            "__global__ void k(float* p, float c) {{ *p = {value}; }}\nvoid f(float* p) {{ k<<<1, 1>>>(p, 2); }}\n"
        )
    };
    for flags in ["-c", "-O2 -dc"] {
        let project = Project::new(&source("p[1] * c"));
        let args = format!("-arch=sm_80 {flags} a.cu");
        project.prime(&args);
        assert!(
            is_reused_for(&project, &source("fmaf(p[1], p[2], c)"), &args),
            "{flags}"
        );
    }
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn the_stubs_parameter_may_come_to_hide_a_name() {
    let names: String = (1..10)
        .map(|number| format!("int __T{number};\n"))
        .collect();
    let source =
        |value| format!("{names}__global__ void k(float* p, float c) {{ *p = {value}; }}\n");
    let project = Project::new(&source("p[1] * c"));
    let args = "-arch=sm_80 -Xcompiler -Wshadow -c a.cu";
    project.prime(args);
    project.write("a.cu", source("fmaf(p[1], p[2], c)"));
    assert!(text(&project.build(args).stderr).contains("-Wshadow"));
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn with_debug_information_the_fatbin_must_keep_its_size() {
    for flags in ["-O2 -c", "-Xcompiler -g3,-gz -dc", "-ccbin clang++ -O2 -dc"] {
        let project = Project::new(KERNEL);
        let args = format!("{UNCOMPRESSED} -g {flags} a.cu");
        project.prime(&args);
        let same_size = with_other_constant(KERNEL);
        assert!(is_reused_for(&project, &same_size, &args), "{flags}");
        let larger = with_more_code(KERNEL);
        assert!(!is_reused_for(&project, &larger, &args), "{flags}");
    }
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn with_debug_information_the_host_code_must_keep_its_lines() {
    let project = Project::new(KERNEL);
    let args = format!("{UNCOMPRESSED} -g -c a.cu");
    project.prime(&args);
    let moved = KERNEL.replace("/ 7.f;", "/ 7.f;\n");
    assert!(!is_reused_for(&project, &moved, &args));
}

/// PyTorch's headers have such a function.
#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn code_that_asks_for_its_line_must_only_stay_on_it() {
    let source = format!(
        "inline int line(int number = __builtin_LINE()) {{ return number; }}\n\
         {KERNEL}int here() {{ return line(); }}\n"
    );
    for compiler in ["g++", "clang++"] {
        let project = Project::new(&source);
        let args = format!("-ccbin {compiler} {OBJECT}");
        project.prime(&args);
        let larger = with_more_code(&source);
        assert!(is_reused_for(&project, &larger, &args), "{compiler}");
        let moved = source.replace("/ 7.f;", "/ 7.f;\n");
        assert!(!is_reused_for(&project, &moved, &args), "{compiler}");
    }
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn clang_still_warns_when_the_fatbin_becomes_a_long_string() {
    let with_table = |length: usize| {
        format!(
            "#pragma clang diagnostic warning \"-Woverlength-strings\"\n\
             __global__ void pick(int* p) {{ static int table[{length}] = {{1}}; *p = table[*p]++; }}\n"
        )
    };
    let project = Project::new(&with_table(2));
    let args = format!("{UNCOMPRESSED} -ccbin clang++ -c a.cu");
    let warns = || {
        let messages = text(&project.build(&args).stderr);
        messages.contains("overlength-strings")
    };
    assert!(!warns());
    project.write("a.cu", with_table(10_000));
    assert!(warns());
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn clang_s_object_has_the_same_bytes_as_from_a_whole_compile() {
    // A relocatable object holds a digest of its source's path, so both builds share a directory.
    let mut project = Project::new(KERNEL);
    project.set("NVCACHE_BASEDIRS", project.dir.clone());
    let [split, whole] = ["always", "always,-split-host-compile"].map(|shortcuts| {
        project.set("NVCACHE_SHORTCUTS", shortcuts);
        project.build("-arch=sm_80 -ccbin clang++ -dc a.cu");
        assert!(project.ran().contains(&"host compile".into()));
        project.read("a.o")
    });
    assert!(split == whole);
}
