//! Bases never change what a program does. Where they could, the call has the true paths.

use std::process::Command;

use bstr::ByteSlice;

use crate::support::oracle::{Observation, assert_same};
use crate::support::*;

/// From version 15 on, clang spells a mapped path in another way.
const COMPILERS: [&str; 3] = ["gcc", "clang", "clang-21"];

/// The names differ in length, as the offsets into `__FILE__` then do.
const CHECKOUTS: [&str; 2] = ["one", "second"];

/// Makes two checkouts with the same `src/NAME`.
fn checkouts(name: &str, source: &str) -> Project {
    let mut project = Project::new("");
    project.set("NVCACHE_BASEDIRS", "auto");
    for checkout in CHECKOUTS {
        project.write(format!("{checkout}/.git/HEAD"), "");
        project.write(format!("{checkout}/src/{name}"), source);
    }
    project
}

/// In `args`, `ROOT` stands for the checkout, `LENGTH` for its length, and `TOP` for its parent.
fn observe(project: &Project, checkout: &str, args: &str, is_cached: bool) -> Observation {
    let root = project.path(checkout).display().to_string();
    let args = args
        .replace("LENGTH", &root.len().to_string())
        .replace("ROOT", &root)
        .replace("TOP", project.dir.to_str().unwrap());
    let mut command: Command = match is_cached {
        true => project.launcher(args),
        false => project.command(&project.nvcc, args),
    };
    let facts = project.observe(command.current_dir(&root));
    oracle::assert_succeeded(&facts);
    facts
}

/// Checks that each checkout gets the plain compiler's result, and then gets it as a direct hit.
#[track_caller]
fn assert_plain_in_both(project: &Project, args: &str) {
    for checkout in CHECKOUTS {
        let expected = observe(project, checkout, args, false);
        for _ in 0..2 {
            assert_same(&expected, &observe(project, checkout, args, true), args);
        }
        assert_ran_no_stage(&project.last_call());
    }
}

#[test]
#[ignore = "needs gcc and clang: run integration/test"]
fn code_that_may_compute_with_its_path() {
    let held = "const char* path = __FILE__;\n";
    for compiler in COMPILERS {
        for (flags, source) in [
            ("", "const char* f(void) { return &__FILE__[9]; }\n"),
            (
                "",
                "static const char* path = __FILE__;\nint f(void) { return path[9]; }\n",
            ),
            (
                "",
                "int load(const char*);\nint f(void) { return load(__FILE__); }\n",
            ),
            ("", "const char* f(void) { return __builtin_FILE(); }\n"),
            (
                "",
                "void log_at(const char*, int);\nvoid f(void) { log_at(__FILE__, __LINE__); }\n",
            ),
            ("-DSKIPPED=LENGTH", held),
            ("'-DPREFIX=\"ROOT\"'", held),
        ] {
            let mut project = checkouts("a.c", source);
            project.nvcc = which(compiler);
            assert_plain_in_both(&project, &format!("{flags} -c ROOT/src/a.c"));
        }
    }
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn a_kernel_that_is_chosen_by_its_path() {
    let project = checkouts(
        "a.cu",
        "constexpr unsigned site(const char* file = __builtin_FILE()) {
            unsigned hash = 0;
            while (*file) hash = hash * 31 + *file++;
            return hash;
        }
        template <unsigned SITE> __global__ void k(unsigned* p) { *p = SITE; }
        void start(unsigned* p) { k<site()><<<1, 1>>>(p); }\n",
    );
    assert_plain_in_both(&project, "-arch=sm_80 -c ROOT/src/a.cu");
    let first_miss = &project.calls()[0]["causes"];
    assert!(
        first_miss.to_string().contains("true paths"),
        "{first_miss}"
    );
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn assertions_and_reports_are_shared() {
    let project = checkouts(
        "a.cu",
        "#include <cassert>\n#include <iostream>\n#include <thrust/device_vector.h>
        #define CHECK(x) if (!(x)) std::cerr << __FILE__ << ':' << __LINE__
        __global__ void k(int n) { assert(n); }
        void f(int n) {\nCHECK(n >\n1);\nassert(\nn\n); }\n",
    );
    for checkout in CHECKOUTS {
        observe(&project, checkout, "-arch=sm_80 -c ROOT/src/a.cu", true);
    }
    project.assert_direct_hit();
}

#[test]
#[ignore = "needs gcc and clang: run integration/test"]
fn the_users_prefix_maps_win() {
    let source = "#include <assert.h>\nvoid f(int n) { assert(n); }\n";
    for compiler in COMPILERS {
        for (flags, is_shared) in [
            ("-g -ffile-prefix-map=TOP=/host", false),
            ("-g -ffile-prefix-map=ROOT=/src", true),
            ("-fmacro-prefix-map=ROOT/=", true),
            ("-fmacro-prefix-map=ROOT/src=/in", true),
        ] {
            let mut project = checkouts("a.c", source);
            project.nvcc = which(compiler);
            assert_plain_in_both(&project, &format!("{flags} -c ROOT/src/a.c"));
            assert_eq!(project.calls()[2]["direct"], is_shared, "{flags}");
        }
        let mut project = checkouts("a.c", source);
        let (real, top) = (which(compiler), project.dir.display());
        let wrapper = format!(
            "exec {} -ffile-prefix-map={top}=/host \"$@\"",
            real.display()
        );
        project.nvcc = project.script(compiler, &wrapper).into();
        assert_plain_in_both(&project, "-g -c ROOT/src/a.c");
    }
}

#[test]
#[ignore = "needs gcc and clang: run integration/test"]
fn a_path_that_a_file_spells_out_stays_where_it_is() {
    for source in [
        "#include \"FIRST/v.h\"\n",
        "#define NAME(first, second) <first/second>\n#include NAME(PARENT,one/v.h)\n",
        "#if __has_include(\"FIRST/new.h\")\n#define V 2\n#else\n#define V 1\n#endif\n",
    ] {
        let mut project = checkouts("a.c", "");
        project.nvcc = which("gcc");
        let source = source
            .replace("FIRST", project.path("one").to_str().unwrap())
            .replace("PARENT", project.dir.to_str().unwrap());
        for checkout in CHECKOUTS {
            project.write(
                format!("{checkout}/src/a.c"),
                format!("{source}int v = V;\n"),
            );
            project.write(format!("{checkout}/v.h"), "#define V 1\n");
        }
        let args = "-MD -c ROOT/src/a.c";
        observe(&project, "one", args, true);
        observe(&project, "one", args, true);
        project.assert_direct_hit();
        project.write("one/v.h", "#define V 2\n");
        project.write("one/new.h", "");
        let expected = observe(&project, "second", args, false);
        assert_same(&expected, &observe(&project, "second", args, true), &source);
    }
}

/// The C++ `assert` of glibc 2.39 and later has the built-ins in place of the macros.
#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn an_assertion_with_builtins_names_no_other_checkout() {
    let project = checkouts(
        "a.cu",
        "__global__ void k(int n) {
            if (n) __assert_fail(\"n\", __builtin_FILE(), __builtin_LINE(), \"k\");
        }\n",
    );
    let args = "-arch=sm_80 -cubin ROOT/src/a.cu";
    let [_, second] = CHECKOUTS.map(|checkout| observe(&project, checkout, args, true));
    project.assert_direct_hit();
    assert!(second["second/a.cubin"].contains_str("./src/a.cu"));
}
