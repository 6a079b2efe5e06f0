//! These tests use command lines, depfiles and outputs in the forms that people write.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::{FileTypeExt, MetadataExt, PermissionsExt, symlink};

use crate::support::*;

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn depfiles_of_every_form() {
    let project = Project::new(&format!(
        "#include \"my header.h\"\n#include <system.h>\n#if __CUDA_ARCH__ == 900\n#include \"late.h\"\n#endif\n{KERNEL}"
    ));
    for header in ["inc dir/my header.h", "sys/system.h", "late.h", "out/keep"] {
        project.write(header, "#line 7 \"generated.y\"\n");
    }
    for flags in [
        "-MD",
        "-MMD -MP -o out/x.y.o",
        "-MD -MF deps -MT 'the target' -odir out",
        "--generate-dependencies-with-compile --dependency-output=d -g",
    ] {
        project.caches(format!(
            "{SM80} {SM90} '-Iinc dir' -isystem sys {flags} -c a.cu"
        ));
    }
    project.same("-arch=sm_80 '-Iinc dir' -isystem sys -M a.cu");
    project.write("a.cu", "#include <back\\slash.h>\n__global__ void k() {}\n");
    project.write("back\\slash.h", "");
    project.bypasses(format!("-I. -MD {OBJECT}"), "odd name in depfile");
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn threads_wherever_they_stand() {
    let mut project = Project::new(KERNEL);
    project.write("inner.rsp", "--threads=4\r\n\"-DGAIN=(1 + 1)\"\r\n");
    project.write("outer.rsp", "-optf inner.rsp -o \"x y.o\"");
    for flags in ["-t2", "-t 2 -t 3", "--options-file outer.rsp"] {
        project.caches(format!("{SM80} {SM90} {flags} -c a.cu"));
    }
    project
        .set("NVCC_PREPEND_FLAGS", "--threads 0 -DGAIN=5")
        .set("NVCC_APPEND_FLAGS", "-MD");
    project.caches(OBJECT);
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn odd_bytes_in_paths_and_defines() {
    let project = Project::new("");
    project.write(
        b"it's \xff/a b.cu",
        format!("{KERNEL}const char* name = NAME;\n"),
    );
    project.caches(
        b"-arch=sm_80 '-DNAME=\"x; y\\, z\"' -DUNUSED=\xfe -MD -c \"it's \xff/a b.cu\" -o '\xfd.o'",
    );
    symlink(project.path(b"it's \xff/a b.cu"), project.path("link.cu")).unwrap();
    project.caches("-arch=sm_80 -DNAME=0 -c link.cu");
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn shell_syntax_goes_to_nvcc() {
    let mut project = Project::new(KERNEL);
    project.set("VALUE", "9");
    project.bypasses(format!("'-DGAIN=$VALUE' {OBJECT}"), "shell syntax");
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn side_outputs_are_all_delivered() {
    let mut project = Project::new(KERNEL);
    project.prime(OBJECT);
    project.write("host.rsp", "-fstack-usage");
    for flags in [
        "--keep",
        "-Xcompiler -fdump-tree-original",
        "-Xcompiler @host.rsp",
        "--time t.csv",
    ] {
        // The name of a fact starts with that of its file.
        let names = |facts: oracle::Observation| -> BTreeSet<String> {
            oracle::assert_succeeded(&facts);
            let file_of = |fact: &String| fact.split(' ').next().unwrap().to_owned();
            facts.keys().map(file_of).collect()
        };
        let args = format!("{flags} {OBJECT}");
        assert_eq!(
            names(project.observe(&mut project.launcher(&args))),
            names(project.plain(&args))
        );
        project.assert_bypassed("side output");
    }
    project.set("DEPENDENCIES_OUTPUT", "gcc.d");
    project.build(OBJECT);
    assert!(project.path("gcc.d").exists());
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn outputs_that_are_no_plain_new_files() {
    let project = Project::new(KERNEL);
    for _ in 0..2 {
        project.build("-arch=sm_80 -c a.cu -o /dev/null");
        assert!(
            fs::metadata("/dev/null")
                .unwrap()
                .file_type()
                .is_char_device()
        );
    }
    project.caches("-arch=sm_80 -ptx a.cu -o /dev/stdout");
    for (mode, old) in [("-c", "old"), ("-c", ""), ("-ptx", "old")] {
        let args = format!("-arch=sm_80 {mode} a.cu -o link");
        let [plain, cached] =
            [project.command(nvcc(), &args), project.launcher(&args)].map(|mut command| {
                project.write("target", old);
                let _ = fs::remove_file(project.path("link"));
                symlink("target", project.path("link")).unwrap();
                succeed(&mut command);
                (
                    project.path("link").is_symlink(),
                    project.read("target") == old.as_bytes(),
                )
            });
        assert_eq!(plain, cached, "{mode} over {old:?}");
    }
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn outputs_get_the_callers_umask() {
    let project = Project::new(KERNEL);
    for (umask, mode) in [("077", 0o600), ("002", 0o664)] {
        succeed(
            project
                .command("sh", format!("-c 'umask {umask}; exec \"$@\" {OBJECT}' sh"))
                .arg(nvcache())
                .arg(nvcc()),
        );
        assert_eq!(
            project.path("a.o").metadata().unwrap().permissions().mode() & 0o777,
            mode
        );
    }
    project.assert_direct_hit();
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn descriptor_paths_are_the_callers() {
    let project = Project::new(KERNEL);
    for gain in [4, 5] {
        project.write("gain.h", format!("#define GAIN {gain}\n"));
        let through = |launcher: &std::path::Path| {
            project.observe(
                project
                    .command(
                        "sh",
                        format!("-c '\"$@\" -include /dev/fd/7 {OBJECT} 7<gain.h' sh"),
                    )
                    .arg(launcher)
                    .arg(nvcc()),
            )
        };
        let expected = through("env".as_ref());
        oracle::assert_succeeded(&expected);
        oracle::assert_same(&expected, &through(&nvcache()), "/dev/fd");
    }
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn links_find_the_real_nvcc_and_double_wrapping_counts_once() {
    let mut project = Project::new(KERNEL);
    let linked = project.path("../linked");
    let copied = project.path("../copied");
    fs::create_dir(&linked).unwrap();
    symlink(nvcache(), linked.join("nvcc")).unwrap();
    succeed(
        project
            .command("install", "-D")
            .arg(nvcache())
            .arg(copied.join("nvcc")),
    );
    assert_ne!(
        copied.join("nvcc").metadata().unwrap().ino(),
        nvcache().metadata().unwrap().ino()
    );
    project.put_first_on_path(nvcc().parent().unwrap());
    project.put_first_on_path(&linked);
    succeed(&mut project.command(linked.join("nvcc"), OBJECT));
    project.cli(&format!("nvcc {OBJECT}"));
    project.cli(&format!(
        "{} {}/nvcc {OBJECT}",
        nvcache().display(),
        linked.display()
    ));
    assert_eq!(project.stats()["stats"]["compile_requests"], 3);
    assert_eq!(project.stats()["calls"]["direct"], 2);
    project.put_first_on_path(&copied);
    assert!(
        project
            .cli("nvcc --version")
            .contains("Cuda compilation tools")
    );
}

#[test]
fn other_compilers_are_executed_or_delegated() {
    let mut project = Project::without_toolkit();
    assert_eq!(project.cli("echo one"), "one\n");
    assert_eq!(
        project
            .command(nvcache(), "sh -c 'exit 7'")
            .status()
            .unwrap()
            .code(),
        Some(7)
    );
    assert_eq!(
        project
            .command(nvcache(), "no-such-compiler")
            .output()
            .unwrap()
            .status
            .code(),
        Some(127)
    );
    project.set("NVCACHE_DELEGATE", "echo");
    assert_eq!(project.cli("gcc -c x.c"), "gcc -c x.c\n");
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn a_terminal_gets_coloured_messages_and_a_pipe_does_not() {
    let mut project = Project::new(&format!(
        "{KERNEL}{WARNING}int late(int parameter) {{ return 0; }}\n"
    ));
    project.set("TERM", "xterm");
    let args = format!("-Xcompiler -Wunused-parameter {OBJECT}");
    let on_terminal = |launcher: &str| {
        project.observe(
            project
                .command("script", "-qec")
                .arg(format!("{launcher} {} {args}", nvcc().display()))
                .arg("/dev/null"),
        )
    };
    let expected = on_terminal("");
    assert!(expected["stdout"].contains(&0x1b));
    for _ in 0..2 {
        oracle::assert_same(
            &expected,
            &on_terminal(nvcache().to_str().unwrap()),
            "on a terminal",
        );
    }
    project.assert_direct_hit();
    project.same(&args);
}
