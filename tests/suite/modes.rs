//! Everything that compiles is cached, and gives nvcc's result and messages.

use std::fs;

use crate::support::*;

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn objects() {
    let project = Project::new(KERNEL);
    for flags in [
        format!("{SM80} {SM90} -O3 -c"),
        "-gencode arch=compute_80,code=[sm_80,sm_86] -gencode arch=compute_90,code=compute_90 -dw"
            .into(),
        "-arch=sm_80 -dc".into(),
        "-gencode arch=compute_80,code=[sm_80,lto_80] -dc".into(),
        "-arch=sm_80 -g -lineinfo -c".into(),
        format!("{SM80} {SM90} -O2 -g -Xcompiler -gdwarf-4 -c"),
        "-arch=native -Xcompiler -march=native -c".into(),
    ] {
        project.caches(format!("{flags} a.cu"));
    }
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn every_major_architecture() {
    Project::new(KERNEL).caches("-arch=all-major -c a.cu");
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn device_code() {
    let project = Project::new(KERNEL);
    for flags in [
        "-arch=sm_80 -ptx",
        "-arch=sm_80 -cubin",
        "-arch=sm_80 -optix-ir",
        "-arch=sm_80 -ptx -G",
        "-arch=sm_80 -ptx -lineinfo -src-in-ptx",
        "-arch=compute_80 -fatbin -code=sm_80,sm_86",
    ] {
        project.caches(format!("{flags} a.cu"));
    }
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn every_mode_on_recent_architectures() {
    let project = Project::new(KERNEL);
    let architectures = recent_architectures();
    assert!(architectures.contains(&90));
    for number in architectures {
        let object = format!("-arch=sm_{number} -dc a.cu -o ../kept.o");
        succeed(&mut project.command(nvcc(), object));
        project.caches(format!("-arch=sm_{number} -dlink ../kept.o"));
        for mode in [
            "-c",
            "-dc",
            "-dlto -dc",
            "-ptx",
            "-cubin",
            "-fatbin",
            "-optix-ir",
            "-M",
        ] {
            project.caches(format!("-arch=sm_{number} {mode} a.cu"));
        }
    }
}

/// CUDA 13.5 has ptxas check the PTX. With another toolkit, each of these calls succeeds.
#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn the_check_of_ptx_reads_the_new_file() {
    let project = Project::new("");
    project.write("out/keep", "");
    for (flags, output) in [("-o out/named", "out/named"), ("-odir out", "out/a.ptx")] {
        let args = format!("-arch=sm_90 -ptx a.cu {flags}");
        for (body, old_output) in [
            ("asm volatile(\"nonsense;\");", ""),
            ("*p = 1;", "nonsense"),
        ] {
            project.write("a.cu", format!("__global__ void k(int* p) {{ {body} }}\n"));
            let calls = [project.command(nvcc(), &args), project.launcher(&args)];
            let [expected, got] = calls.map(|mut call| {
                project.write(output, old_output);
                (
                    project.observe(&mut call),
                    fs::read(project.path(output)).ok(),
                )
            });
            assert_eq!(expected, got, "{args}");
            assert_ne!(project.last_call()["outcome"], "bypassed");
        }
    }
    let args = "-arch=sm_90 -ptx a.cu -o /dev/null";
    assert_eq!(
        project.plain(args),
        project.observe(&mut project.launcher(args))
    );
}

#[test]
#[ignore = "needs a CUDA toolkit with --ltoir: run integration/test"]
fn lto_ir() {
    let project = Project::new(KERNEL);
    for number in recent_architectures() {
        project.caches(format!("-arch=sm_{number} -dlto -ltoir a.cu"));
    }
    project.write(
        "a.cu",
        "static __device__ int without_external_definition;\n",
    );
    project.prime("-arch=sm_80 -w -dlto -ltoir a.cu");
    project.assert_bypassed("unsupported option");
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn device_debug_objects_repeat() {
    let project = Project::new(KERNEL);
    let args = format!("-G {OBJECT}");
    let first = project.observe(&mut project.launcher(&args));
    let second = project.observe(&mut project.launcher(&args));
    project.assert_direct_hit();
    oracle::assert_same(&first, &second, "the hit");

    // Newer toolkits compress temporary names into the fatbin, so its bytes and its size differ
    // between two runs of nvcc itself.
    let without_fatbin = |mut facts: oracle::Observation| {
        let varying = [" .nv_fatbin", " section headers"];
        facts.retain(|name, _| !varying.iter().any(|part| name.ends_with(part)));
        facts
    };
    let expected = without_fatbin(project.plain(&args));
    oracle::assert_same(&expected, &without_fatbin(first), &args);
}

#[test]
#[ignore = "needs a CUDA toolkit with tileiras: run integration/test"]
fn tile_code() {
    let tiled = "__tile_global__ void tiled(float* v) { *v = 1; }\n";
    let project = Project::new(&format!("{KERNEL}{tiled}"));
    project.caches("-std=c++20 -arch=sm_80 --enable-tile -c a.cu");
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn several_sources_and_languages() {
    let project = Project::new(KERNEL);
    project.write("b.cpp", "int host_only() { return 1; }\n");
    project.write("c.c", "int plain_c(void) { return 2; }\n");
    project.write("d.cpp", KERNEL);
    project.caches("-arch=sm_80 -MD -c a.cu b.cpp c.c");
    project.caches("-arch=sm_80 -x cu -c d.cpp");
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn clang_and_wrapped_compilers() {
    let project = Project::new(&format!(
        "{KERNEL}int unused(int parameter) {{ return 0; }}\n"
    ));
    let wrapper = project.script("wrapper", "exec clang++ -fno-rtti \"$@\"");
    for compiler in ["clang++", "clang++ -g", &wrapper] {
        project.caches(format!(
            "-ccbin {compiler} -Xcompiler -Wunused-parameter -MD {OBJECT}"
        ));
    }
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn links_run_each_time_on_cached_compiles() {
    let project = Project::new(&format!(
        "{KERNEL}int answer();\nint main() {{ return answer(); }}\n"
    ));
    let libraries = format!(
        "-L{}",
        nvcc().parent().unwrap().with_file_name("lib").display()
    );
    for answer in [41, 42] {
        project.write("b.cpp", format!("int answer() {{ return {answer}; }}\n"));
        project.build(&format!(
            "-arch=sm_80 -rdc=true a.cu b.cpp {libraries} -o app"
        ));
        assert_eq!(
            project
                .command(project.path("app"), "")
                .status()
                .unwrap()
                .code(),
            Some(answer)
        );
    }
    assert_eq!(project.ran(), ["host compile"]);
    let members = || {
        text(&succeed(&mut project.command("ar", "t lib.a")).stdout)
            .lines()
            .count()
    };
    for mut command in [project.command(nvcc(), ""), project.launcher("")] {
        succeed(command.args(["-arch=sm_80", "--lib", "a.cu", "-o", "lib.a"]));
        succeed(&mut command);
        assert_eq!(members(), 1);
    }
    assert!(project.ran().is_empty());
    project.write("b.cpp", "");
    let status = |mut command: std::process::Command| {
        command
            .args(["-arch=sm_80", "a.cu", "b.cpp", &libraries])
            .output()
            .unwrap()
            .status
    };
    assert_eq!(
        status(project.launcher("")),
        status(project.command(nvcc(), ""))
    );
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn messages_of_every_stage_come_in_nvccs_order() {
    let project = Project::new(&format!(
        "#warning early\n{KERNEL}{WARNING}int late(int parameter) {{ return 0; }}\n"
    ));
    project.caches(format!(
        "-arch=sm_90 {SM80} -arch=sm_86 -Xptxas -v -Xcompiler -Wunused-parameter -c a.cu"
    ));
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn errors_of_every_stage_are_nvccs() {
    let project = Project::new(KERNEL);
    for broken in [
        "#include \"absent.h\"",
        "void f() { undeclared(); }",
        "#ifdef __CUDA_ARCH__\nstatic_assert(__CUDA_ARCH__ < 900, \"\");\n#endif",
        "__global__ void f() { asm volatile(\"nonsense;\"); }",
        "int f(int parameter) { return 0; }",
        "void f() { asm(\"nonsense\"); }",
    ] {
        project.write("a.cu", format!("{KERNEL}{WARNING}{broken}\n"));
        project.fails_the_same(&format!(
            "{SM80} {SM90} -MD -Xcompiler -Werror=unused-parameter -c a.cu"
        ));
    }
    project.fails_the_same(&format!("-t 2 {OBJECT}"));
    project.write("a.cu", KERNEL);
    project.fails_the_same("--no-such-option -c a.cu");
    project.fails_the_same("-arch=sm_80 -c a.cu -o no/such/directory.o");
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn an_old_output_fares_as_under_nvcc_when_the_compile_fails() {
    let project = Project::new("void f() { asm(\"nonsense\"); }\n");
    for compiler in ["g++", "clang++"] {
        let args = format!("-ccbin {compiler} {OBJECT}");
        let [plain, cached] =
            [project.command(nvcc(), &args), project.launcher(&args)].map(|mut command| {
                project.write("a.o", "old");
                assert!(!command.output().unwrap().status.success());
                fs::read(project.path("a.o")).ok()
            });
        assert_eq!(plain, cached, "{compiler}");
    }
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn a_hit_starts_no_process_even_in_a_new_engine() {
    let mut project = Project::new(KERNEL);
    project.prime(&format!("-MD {OBJECT}"));
    project
        .set("NVCACHE_NO_DAEMON", "1")
        .set("MAKEFLAGS", "-j7")
        .set("GITHUB_RUN_ID", "12");
    let mut traced = project.command(which("strace"), "-f -e trace=execve -o ../trace");
    succeed(
        traced
            .arg(nvcache())
            .arg(nvcc())
            .arg("-MD")
            .args(OBJECT.split(' ')),
    );
    assert_eq!(
        text(&project.read("../trace")).matches("execve(").count(),
        1
    );
    project.assert_direct_hit();
}
