//! A host compile on a precompiled header gives what a plain one would, and the header is only a guest in
//! the store.

use std::fs;
use std::path::PathBuf;

use super::*;

fn stored_headers(project: &Project) -> Vec<PathBuf> {
    files_under(&project.cache.join("v1/precompiled"))
}

fn used_one(project: &Project) -> bool {
    project.spared().contains(&"host compile".into())
}

/// Compiles `a.cu` with other code after its headers, so that they are precompiled for this source.
fn compile_after_another(project: &Project, source: &str, args: &str) {
    project.write(
        "a.cu",
        format!("{source}int more_{}();\n", project.calls().len()),
    );
    project.prime(args);
    project.write("a.cu", source);
    project.same(args);
}

/// The header has what a precompiled one must carry over: unnamed types, lambdas, statics that need
/// initialising, templates that are instantiated later, and a counter.
#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn the_object_is_that_of_a_plain_compile() {
    let header = "#include <functional>
#include <map>
#include <string>
static struct { int a = __COUNTER__; } unnamed;
enum { ANONYMOUS = 3 };
inline std::map<int, std::string> names{{1, \"one\"}};
inline std::function<int(int)> adder(int n) { static int calls; return [n](int x) { return x + n + ++calls; }; }
#pragma pack(push, 1)
struct Packed { char c; long l; };
#pragma pack(pop)
struct Base { virtual ~Base() {} virtual const char* name() const { return typeid(*this).name(); } };
";
    let source = "#include \"host.h\"
static struct { char c; long l; int a = __COUNTER__; } later;
struct Derived : Base {};
long total(int i) { auto f = [&] { return names[i].size() + sizeof(Packed) + sizeof later + later.a; }; return f() + adder(ANONYMOUS)(unnamed.a); }
Base* make() { return new Derived; }
";
    let project = project();
    project.write("host.h", header);
    for flags in ["-O0", "-O3", "-g -O1"] {
        compile_after_another(&project, source, &first(&format!("-std=c++17 {flags} -c")));
        assert!(used_one(&project), "{flags}: {}", project.cli("explain"));
    }
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn under_auto_the_sources_of_a_build_share_one() {
    let mut project = Project::new("");
    // With no idle CPU to use, the second call makes the header itself.
    project.set("NVCACHE_JOBS", "0");
    let args = |number| format!("-arch=sm_80 -c source_{number}.cu");
    for number in 0..3 {
        let source = format!("#include <bits/stdc++.h>\nint f() {{ return {number}; }}\n");
        project.write(format!("source_{number}.cu"), source);
    }
    project.prime(&args(0));
    project.prime(&args(1));
    project.same(args(2));
    assert!(used_one(&project), "{}", project.cli("explain"));
    let size = fs::metadata(&stored_headers(&project)[0]).unwrap().len();
    assert!(size > 60 << 20, "{size} bytes are not all of the headers");
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn a_pragma_in_a_header_still_acts_on_the_source() {
    let project = project();
    let source = "#include \"host.h\"
struct Late { char c; long l; };
long size(int unused) { return sizeof(Late); }
";
    for (pragma, flags) in [
        ("pack(1)", ""),
        ("GCC visibility push(hidden)", ""),
        ("GCC diagnostic warning \"-Wunused-parameter\"", ""),
        (
            "GCC diagnostic ignored \"-Wunused-parameter\"",
            "-Xcompiler -Wunused-parameter",
        ),
    ] {
        project.write("host.h", format!("#pragma {pragma}\nint declared();\n"));
        compile_after_another(&project, source, &first(&format!("{flags} -c")));
        assert!(used_one(&project) || pragma.contains("warning"), "{pragma}");
    }
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn what_gcc_would_lose_stays_out_of_a_precompiled_header() {
    let project = project();
    let source = "#include \"host.h\"\nconst char* text() { return \"constant\"; }\n";
    for header in [
        "struct S { S(); };\nstatic S late;\nstatic S early __attribute__((init_priority(200)));\n",
        "__attribute__((optimize(\"O3\"))) inline int hot(int x) { return x; }\n",
    ] {
        project.write("host.h", header);
        compile_after_another(&project, source, &first("-c"));
        assert!(used_one(&project), "the headers before it are precompiled");
    }
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn no_warning_about_a_header_is_lost() {
    let project = project();
    let args = first("-Xcompiler -Wall -c");
    project.write("host.h", "static int spare() { return 2; }\n");
    project.write(
        "a.cu",
        "#include \"host.h\"\nint used() { return spare(); }\n",
    );
    project.prime(&args);
    project.write("a.cu", "#include \"host.h\"\nint used() { return 3; }\n");
    assert!(text(&project.plain(&args)["stderr"]).contains("unused-function"));
    project.same(&args);
    assert_explained(&project, "the compile has messages");
}

#[test]
#[ignore = "needs a CUDA toolkit and clang: run integration/test"]
fn clang_goes_without_one_but_its_front_ends_are_forked() {
    let project = project();
    project.prime(&first("-ccbin clang++ -c"));
    project.same(second("-ccbin clang++ -c"));
    assert_spared(&project, &["cicc", "cudafe++"]);
    assert_explained(&project, "clang would lay the object out in another order");
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn it_counts_towards_the_limit_goes_first_and_never_travels() {
    let mut project = project();
    let remote = project.home.path().join("remote");
    project.set("NVCACHE_REMOTE", format!("file://{}", remote.display()));
    project.prime(&first("-c"));
    project.cli("export ../bundle");
    project.cli("--stop-server");
    let size = |files: &[PathBuf]| {
        files
            .iter()
            .map(|file| file.metadata().unwrap().len())
            .sum::<u64>()
    };
    let (of_headers, of_entries) = (
        size(&stored_headers(&project)),
        size(&project.stored_files()),
    );
    assert!(of_headers > 10 * of_entries);
    project.cli("clear --older-than 1d");
    assert_eq!(project.stats()["cache_size"], of_headers + of_entries);
    for travelled in [files_under(&remote), vec![project.path("../bundle")]] {
        assert!((1..2 * of_entries).contains(&size(&travelled)));
    }

    // The damage is found before the compiler can read it.
    let damaged = &stored_headers(&project)[0];
    let mut bytes = fs::read(damaged).unwrap();
    bytes[of_headers as usize / 2] ^= 1;
    fs::write(damaged, bytes).unwrap();
    project.write("a.cu", FIRST.replace("<<<1", "<<<2"));
    project.same(first("-c"));
    assert!(!used_one(&project), "{}", project.cli("explain"));
    assert!(!damaged.exists());

    compile_after_another(&project, &FIRST.replace("<<<1", "<<<3"), &first("-c"));
    assert!(used_one(&project));
    let entries = project.stored_files();
    project.age_stored_files(30);
    project
        .set("NVCACHE_MAX_SIZE", of_headers.to_string())
        .cli("trim");
    assert_eq!(
        (project.stored_files(), stored_headers(&project)),
        (entries, vec![])
    );
}
