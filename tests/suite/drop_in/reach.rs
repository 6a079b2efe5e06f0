//! Builds that no launcher variable reaches are cached too, and each compile is counted once.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use crate::build_systems::run;
use crate::support::oracle::assert_same;
use crate::support::*;

fn toolkit() -> PathBuf {
    nvcc().ancestors().nth(2).unwrap().into()
}

/// A toolkit of links, but with an nvcc of its own, which has this name.
fn private_toolkit(project: &Project, nvcc_name: &str) -> PathBuf {
    let private = project.home.path().join("private");
    succeed(project.command("cp", "-as").arg(toolkit()).arg(&private));
    fs::remove_file(private.join("bin/nvcc")).unwrap();
    succeed(
        project
            .command("cp", "")
            .arg(nvcc())
            .arg(private.join("bin").join(nvcc_name)),
    );
    private
}

fn variable(project: &Project, options: &str, name: &str) -> Option<String> {
    let lines = project.cli(&format!("env --github {options}"));
    let value = lines
        .lines()
        .find_map(|line| line.strip_prefix(&format!("{name}=")));
    value.map(String::from)
}

#[track_caller]
fn assert_miss_and_hit(project: &Project, mut command: std::process::Command, plain: &Path) {
    let expected = project.observe(&mut project.command(plain, OBJECT));
    project.cli("-z");
    for _ in 0..2 {
        assert_same(&expected, &project.observe(&mut command), OBJECT);
    }
    let stats = project.stats();
    assert_eq!(stats["stats"]["compile_requests"], 2, "{stats}");
    assert_eq!(stats["calls"]["direct"], 1, "{stats}");
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn scripts_that_call_nvcc() {
    let real = nvcc().display().to_string();
    for (gain, (name, variable, body)) in [
        (
            "nvcc",
            "CUDA_HOME",
            "set -e\n\"${CUDA_HOME}/bin/nvcc\" -ccbin g++ GAIN \"$@\"",
        ),
        (
            "nvcc_wrapper",
            "CUDA_ROOT",
            "c=$CUDA_ROOT/bin/nvcc\n$c GAIN \"$@\"",
        ),
        ("nvcc_wrapper", "UNUSED", "c=nvcc\n$c GAIN \"$@\""),
        ("nvcc", "UNUSED", &format!("exec {real} GAIN \"$@\"")),
    ]
    .into_iter()
    .enumerate()
    {
        let mut project = Project::new(KERNEL);
        project.set(variable, toolkit());
        project.put_first_on_path(&toolkit().join("bin"));
        let body = body.replace("GAIN", &format!("-DGAIN=1{gain}"));
        project.nvcc = project.script(name, &body).into();
        assert_miss_and_hit(&project, project.launcher(OBJECT), &project.nvcc);

        // `run` puts a mirror before the script, or the script gets one twice.
        project.put_first_on_path(&project.path("../bin"));
        project.set("PATH_OF_NVCACHE", nvcache());
        let summary = run(&project, &format!("\"$PATH_OF_NVCACHE\" {name} {OBJECT}"));
        assert!(
            summary.contains(" 1 compile: 1 hit") && !summary.contains("other call"),
            "{body}: {summary}"
        );
    }
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn a_script_whose_nvcc_is_out_of_reach_is_counted_as_bypassed() {
    let mut project = Project::new(KERNEL);
    let body = format!("set -e\n{} \"$@\"", nvcc().display());
    project.nvcc = project.script("nvcc", &body).into();
    project.build(OBJECT);
    project.assert_bypassed("unknown compiler");
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn a_renamed_nvcc_with_a_link_or_a_script_in_its_place() {
    let project = Project::new(KERNEL);
    let in_its_place = private_toolkit(&project, "nvcc.real").join("bin/nvcc");
    let real = in_its_place.with_extension("real");
    symlink(nvcache(), &in_its_place).unwrap();
    assert_miss_and_hit(&project, project.command(&in_its_place, OBJECT), &real);

    project.cli("clear");
    let body = format!("exec {} {} \"$@\"", nvcache().display(), real.display());
    fs::rename(project.script("nvcc", &body), &in_its_place).unwrap();
    let mut launched = project.command(nvcache(), "");
    launched.arg(&in_its_place).args(OBJECT.split(' '));
    assert_miss_and_hit(&project, launched, &real);
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn cuda_root_and_tritons_second_ptxas() {
    let mut project = Project::new(KERNEL);
    project
        .set("CUDA_ROOT", toolkit())
        .put_first_on_path(&toolkit().join("bin"));
    let summary = run(&project, "\"$CUDA_ROOT/bin/nvcc\" -arch=sm_80 -ptx a.cu");
    assert!(summary.contains(" 1 missed"), "{summary}");

    fs::create_dir(project.path("triton")).unwrap();
    for name in ["ptxas", "ptxas-blackwell"] {
        symlink(
            toolkit().join("bin/ptxas"),
            project.path(format!("triton/{name}")),
        )
        .unwrap();
    }
    let link = variable(
        &project,
        "--ptxas=triton/ptxas",
        "TRITON_PTXAS_BLACKWELL_PATH",
    )
    .unwrap();
    let args = "-arch=sm_80 a.ptx -o a.cubin";
    succeed(&mut project.command(link, args));
    project.cli(&format!("triton/ptxas-blackwell {args}"));
    project.assert_direct_hit();
}

#[test]
fn a_toolkit_with_the_systems_headers_stays_in_cuda_home() {
    let mut project = Project::without_toolkit();
    let usr = project.home.path().to_owned();
    project.script("nvcc", "true");
    symlink("/usr/include", usr.join("include")).unwrap();
    project.put_first_on_path(&usr.join("bin"));
    assert_eq!(variable(&project, "", "CUDA_HOME").as_deref(), usr.to_str());
    assert_eq!(variable(&project, "", "CUDA_TOOLKIT_ROOT"), None);
    let for_pytorch = variable(&project, "", "PYTORCH_NVCC").unwrap();
    assert!(for_pytorch.contains("/nvcache/toolkits/"), "{for_pytorch}");
}

#[test]
#[ignore = "needs a CUDA toolkit that is not conda's, and CMake: run integration/test"]
fn find_cuda_is_cached_and_keeps_a_toolkit_that_the_project_chose() {
    let mut project = Project::new(KERNEL);
    project.put_first_on_path(&toolkit().join("bin"));
    project.write(
        "CMakeLists.txt",
        "cmake_minimum_required(VERSION 3.10...3.20)\nproject(p CXX)\nfind_package(CUDA REQUIRED)\n\
         cuda_add_library(a STATIC a.cu OPTIONS -arch=sm_80)\n",
    );
    run(&project, "cmake -B build; cmake --build build");
    let summary = run(&project, "cmake --build build --clean-first");
    assert!(summary.contains(" 2 hit"), "{summary}");
    let doctor = project.cli("doctor build");
    assert!(
        doctor.contains("through nvcache: 1 CUDA compile"),
        "{doctor}"
    );

    let private = private_toolkit(&project, "nvcc").display().to_string();
    run(
        &project,
        &format!("cmake -B chosen -DCUDA_TOOLKIT_ROOT_DIR={private}"),
    );
    let expected = format!("CUDA_NVCC_EXECUTABLE:FILEPATH={private}/bin/nvcc");
    assert!(text(&project.read("chosen/CMakeCache.txt")).contains(&expected));
    let doctor = project.command(nvcache(), "doctor chosen").output();
    let doctor = text(&doctor.unwrap().stdout);
    assert!(doctor.contains("-DCUDA_NVCC_EXECUTABLE="), "{doctor}");
}
