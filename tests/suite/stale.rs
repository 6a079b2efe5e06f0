//! nvcache notices whatever can change nvcc's result.

use std::fs::{self, File};
use std::os::unix::fs::symlink;

use crate::support::oracle::notices;
use crate::support::*;

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn a_header_with_the_same_size_and_mtime() {
    let mut project = Project::new(&format!(
        "#if __CUDA_ARCH__ == 900\n#include \"gain.h\"\n#endif\n{KERNEL}"
    ));
    let args = format!("{SM80} {SM90} -c a.cu");
    project.write("gain.h", "#define GAIN 4\n");
    project.prime(&args);
    notices(&mut project, &args, |project| {
        let mtime = project
            .path("gain.h")
            .metadata()
            .unwrap()
            .modified()
            .unwrap();
        project.write("gain.h", "#define GAIN 5\n");
        File::open(project.path("gain.h"))
            .unwrap()
            .set_modified(mtime)
            .unwrap();
    });
    project.write("gain.h", "#define GAIN 4\n");
    project.prime(&args);
    project.assert_direct_hit();
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn a_header_that_shadows_another() {
    for (include, shadow) in [
        ("#include <sub/gain.h>", "absent/sub/gain.h"),
        ("#include \"sub/gain.h\"", "sub/gain.h"),
        (
            "#define NAME <sub/gain.h>\n#include NAME",
            "first/sub/gain.h",
        ),
        ("#include <next.h>", "first/sub/gain.h"),
        // The guard keeps the second include out of the line markers.
        (
            "#include <sub/gain.h>\n#include \"sub/gain.h\"",
            "sub/gain.h",
        ),
    ] {
        let mut project = Project::new(&format!("{include}\n{KERNEL}"));
        project.write("first/sub/other.h", "");
        project.write("zeroth/next.h", "#include_next <sub/gain.h>\n");
        project.write("second/sub/gain.h", "#pragma once\n#define GAIN 4\n");
        let args = "-Izeroth -Iabsent -Ifirst -Isecond -arch=sm_80 -ptx a.cu";
        project.prime(args);
        notices(&mut project, args, |project| {
            project.assert_direct_hit();
            project.write(shadow, "#undef GAIN\n#define GAIN 5\n");
        });
    }
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn only_the_branches_that_are_taken() {
    for flags in [
        "-include",
        "-Xcompiler -imacros -Xcompiler",
        "-ccbin clang++ -Xcompiler -imacros -Xcompiler",
    ] {
        let mut project = Project::new(KERNEL);
        let args = format!("-Iinc {flags} choice.h -arch=sm_80 -ptx a.cu");
        project.write(
            "choice.h",
            "#if 1\n#include \"taken.h\"\n#else\n#include \"skipped.h\"\n#endif\n",
        );
        project.write("inc/taken.h", "#define GAIN 4\n");
        project.write("skipped.h", "");
        project.prime(&args);
        project.write("skipped.h", "#define GAIN 6\n");
        project.same(&args);
        project.assert_direct_hit();
        notices(&mut project, &args, |project| {
            project.write("taken.h", "#define GAIN 5\n")
        });
    }
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn a_shadow_of_a_header_that_only_the_host_compile_reads() {
    let mut project = Project::new(KERNEL);
    project.write("inc/other.h", "");
    notices(&mut project, &format!("-Iinc {OBJECT}"), |project| {
        project.write(
            "inc/fatbinary_section.h",
            "int extra = 1;\n#include_next <fatbinary_section.h>\n",
        )
    });
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn copies_of_a_header_that_pragma_once_no_longer_joins() {
    for compiler in ["g++", "clang++"] {
        let mut project =
            Project::new(&format!("#include \"one.h\"\n#include \"two.h\"\n{KERNEL}"));
        let header = "#pragma once\n#ifdef SEEN\n#define GAIN 5\n#endif\n#define SEEN\n";
        project.write("one.h", header);
        symlink("one.h", project.path("two.h")).unwrap();
        let args = format!("-ccbin {compiler} -arch=sm_80 -ptx a.cu");
        project.prime(&args);
        notices(&mut project, &args, |project| {
            project.assert_direct_hit();
            fs::remove_file(project.path("two.h")).unwrap();
            project.write("two.h", header);
            File::open(project.path("two.h"))
                .unwrap()
                .set_modified(std::time::UNIX_EPOCH)
                .unwrap();
        });
    }
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn has_include_in_any_form() {
    for test in [
        "#if __has_include(<maybe.h>)",
        "#define MY_HAS_INCLUDE(x) __has_include(x)\n#if MY_HAS_INCLUDE(<maybe.h>)",
        "#define H <maybe.h>\n#if __has_include(H)",
    ] {
        let mut project = Project::new(&format!("{test}\n#define GAIN 5\n#endif\n{KERNEL}"));
        project.write("inc/other.h", "");
        symlink("../elsewhere/maybe.h", project.path("inc/maybe.h")).unwrap();
        notices(&mut project, "-Iinc -arch=sm_80 -ptx a.cu", |project| {
            project.write("elsewhere/maybe.h", "")
        });
    }
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn files_that_flags_name() {
    for (flags, before, after) in [
        ("--options-file named", "-DGAIN=4", "-DGAIN=5"),
        ("-Xcompiler @named", "-O0", "-O2"),
        ("-Xptxas --options-file=named", "-O0", "-O3"),
        ("-include named", "#define GAIN 4", "#define GAIN 5"),
    ] {
        let mut project = Project::new(KERNEL);
        project.write("named", before);
        notices(&mut project, &format!("{flags} {OBJECT}"), |project| {
            project.write("named", after)
        });
    }
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn a_file_that_the_assembler_reads() {
    let mut project = Project::new(&format!(
        "{KERNEL}asm(\".section .rodata\\n.inc\" \"bin \\\"data\\\"\\n.text\");\n"
    ));
    project.write("data", "one");
    oracle::notices_without_hit(&mut project, OBJECT, |project| project.write("data", "two"));
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn the_clock() {
    let mut project = Project::new(&format!(
        "{KERNEL}#define JOIN(a, b) a##b\nconst char* when = JOIN(__TIMES, TAMP__);\n"
    ));
    notices(&mut project, OBJECT, |project| {
        File::open(project.path("a.cu"))
            .unwrap()
            .set_modified(std::time::UNIX_EPOCH)
            .unwrap()
    });
    project.write("a.cu", format!("{KERNEL}const char* when = __TIME__;\n"));
    let first = project.observe(&mut project.launcher(OBJECT));
    std::thread::sleep(std::time::Duration::from_secs(1));
    let second = project.observe(&mut project.launcher(OBJECT));
    oracle::assert_succeeded(&second);
    assert!(first != second);
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn the_timestamps_that_line_tables_hold() {
    let project = Project::new(KERNEL);
    let args = "-arch=sm_80 -lineinfo -cubin a.cu";
    project.prime(args);
    project.write("a.cu", KERNEL);
    File::open(project.path("a.cu"))
        .unwrap()
        .set_modified(std::time::UNIX_EPOCH + std::time::Duration::from_secs(1 << 30))
        .unwrap();
    project.same(args);
}

/// `gcc -E` does not follow the pragma, so its text shows no use of the time.
#[test]
fn a_time_that_only_the_compiler_proper_expands() {
    let mut project = Project::without_toolkit();
    project.nvcc = which("gcc");
    let source = "#pragma GCC optimize(\"fast-math\")\n#ifdef __FAST_MATH__\n\
                  const char* hour = __TIME__;\n#endif\n";
    project.write("a.c", source);
    for _ in 0..2 {
        project.build("-c a.c -o a.o");
        assert_eq!(project.last_call()["outcome"], "miss");
    }
    project.write("a.c", source.replace("__TIME__", "\"noon\""));
    project.caches("-c a.c -o a.o");
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn variables() {
    let mut project = Project::new(&format!(
        "#include <gain.h>\n{KERNEL}const char* day = __DATE__;\n"
    ));
    project.write("one/gain.h", "#define GAIN 4\n");
    project.write("two/gain.h", "#define GAIN 5\n");
    project.set("CPATH", "one").set("SOURCE_DATE_EPOCH", "0");
    notices(&mut project, OBJECT, |project| {
        project.set("SOURCE_DATE_EPOCH", "1000000");
    });
    project.write("a.cu", format!("#include <gain.h>\n{KERNEL}"));
    notices(&mut project, OBJECT, |project| {
        project.set("CPATH", "two");
    });
    notices(&mut project, OBJECT, |project| {
        project.set("NVCC_APPEND_FLAGS", "--use_fast_math");
    });
    // The server was started with all of these.
    notices(&mut project, OBJECT, |project| {
        project.unset("NVCC_APPEND_FLAGS")
    });
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn another_compiler_on_the_path_or_behind_a_wrapper() {
    let mut project = Project::new(KERNEL);
    let gcc = which("gcc");
    notices(&mut project, OBJECT, |project| {
        project.script("gcc", &format!("exec {} $EXTRA \"$@\"", gcc.display()));
        project.put_first_on_path(&project.path("../bin"));
        project.set("EXTRA", "-O2");
    });
    oracle::notices_without_hit(&mut project, OBJECT, |project| {
        project.set("EXTRA", "-O2 -DGAIN=9");
    });
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn positions_wherever_they_reach() {
    for (flags, code) in [
        ("-g -c", ""),
        ("-lineinfo -c", ""),
        ("-dlto -dc", ""),
        ("-c", WARNING),
        (
            "-Xcompiler -Wunused-parameter -c",
            "int unused(int parameter) { return 0; }\n",
        ),
        (
            "-c",
            "int here(int line = __builtin_LINE()) { return line; }\nint line() { return here(); }\n",
        ),
        (
            "-ccbin clang++ -c",
            "template <class T> const char* name(T) { return __PRETTY_FUNCTION__; }\nconst char* lambda() { return name([] {}); }\n",
        ),
        (
            "-ccbin clang++ -Xcompiler -fopenmp -c",
            "void set(int* p) {\n#pragma omp target\n*p = 1;\n}\n",
        ),
    ] {
        let mut project = Project::new(&format!("{KERNEL}{code}"));
        notices(
            &mut project,
            &format!("-arch=sm_80 {flags} a.cu"),
            |project| project.write("a.cu", format!("// Moved.\n{KERNEL}{code}")),
        );
    }
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn text_that_only_messages_or_copies_show() {
    let code = |comment| {
        format!(
            "{KERNEL}__global__ void k(int* p) {{ int never_used; *p = 1; }} int f(int parameter) {{ return 0; }} // {comment}\n"
        )
    };
    for flags in [
        "-Xcompiler -Wunused-parameter -c",
        "-lineinfo -src-in-ptx -ptx",
    ] {
        let mut project = Project::new(&code("one"));
        notices(
            &mut project,
            &format!("-arch=sm_80 {flags} a.cu"),
            |project| project.write("a.cu", code("two")),
        );
    }
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn blank_lines_in_a_raw_string() {
    let mut project = Project::new(&format!("{KERNEL}const char* raw = R\"(\n)\";\n"));
    notices(&mut project, OBJECT, |project| {
        project.write("a.cu", format!("{KERNEL}const char* raw = R\"(\n\n)\";\n"))
    });
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn a_header_edited_or_removed_during_the_compile() {
    for edit in [Some("#define GAIN 5\n"), None] {
        let mut project = Project::new(&format!(
            "#if __has_include(\"flag.h\")\n#include \"gain.h\"\n#endif\n{KERNEL}"
        ));
        project.write("flag.h", "");
        project.write("gain.h", "#define GAIN 4\n");
        project.gate_host_compile_unseen();
        let call = project.spawn(OBJECT);
        project.wait_at_gate(1);
        edit.map_or_else(
            || fs::remove_file(project.path("flag.h")).unwrap(),
            |text| project.write("gain.h", text),
        );
        project.open_gate();
        assert!(call.wait_with_output().unwrap().status.success());
        fs::remove_file(project.path("a.o")).unwrap();
        project.same(OBJECT);
    }
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn a_macro_that_only_a_pragma_names() {
    let code = "#pragma pack(push, PACK)\nstruct S { char c; long l; };\n#pragma pack(pop)\nint size = sizeof(S);\n";
    let project = Project::new("");
    project.write("a.cpp", code);
    let [narrow, wide] =
        [1, 8].map(|pack| format!("-arch=sm_80 -ccbin clang++ -DPACK={pack} -c a.cpp"));
    assert!(project.plain(&narrow) != project.plain(&wide));
    project.prime(&narrow);
    project.same(&wide);
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn a_precompiled_header_anywhere_on_the_search_path() {
    for (include, flags) in [("#include <h.h>", ""), ("", "-include h.h")] {
        let mut project = Project::new("");
        project.write("a.cpp", format!("{include}\nint copy = value;\n"));
        project.write("inc/h.h", "const int value = 1;\n");
        project.write("pch/h.h.in", "const int value = 2;\n");
        let args = format!("-arch=sm_80 -Ipch -Iinc {flags} -c a.cpp");
        notices(&mut project, &args, |project| {
            succeed(&mut project.command("g++", "-x c++-header pch/h.h.in -o pch/h.h.gch"));
        });
        project.assert_outcome("miss");
    }
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn a_header_that_only_the_compile_reads() {
    // g++ acts on the pragma under `-E`, but only after it has read the whole file in a compile.
    let condition = "#pragma GCC optimize(\"O2\")\n#pragma GCC target(\"avx2\")\n#if defined __AVX2__ || defined __OPTIMIZE__";
    for source in ["a.c", "a.cpp"] {
        let project = Project::new("");
        project.write(
            source,
            format!("{condition}\n#include \"one.h\"\n#else\n#include \"two.h\"\n#endif\n"),
        );
        let args = format!("-arch=sm_80 -c {source}");
        project.write("two.h", "int value = 0;\n");
        for (value, header) in ["one.h", "two.h", "one.h"].into_iter().enumerate() {
            project.write(header, format!("int value = {value} + 1;\n"));
            project.same(&args);
        }
    }
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn a_fixed_time_reruns_only_what_can_show_it() {
    let mut project = Project::new(KERNEL);
    project.set("SOURCE_DATE_EPOCH", "1000").prime(OBJECT);
    project.set("SOURCE_DATE_EPOCH", "2000").same(OBJECT);
    assert_eq!(project.last_call()["outcome"], "hit");

    // The preprocessor leaves this pragma as it is, and no file names the macro.
    project.nvcc = which("gcc");
    let source = "#define JOIN(a, b) a##b\n#pragma message JOIN(__TI, ME__)\n";
    project.write("a.c", source);
    notices(&mut project, "-c a.c", |project| {
        project.set("SOURCE_DATE_EPOCH", "3000");
    });
}
