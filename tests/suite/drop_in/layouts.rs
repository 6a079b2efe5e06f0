//! With `NVCACHE_BASEDIRS=auto`, the same code hits wherever people and tools put it.

use bstr::ByteSlice;

use crate::support::*;

/// Where one build has its files. A path is relative to the project's directory.
struct Layout {
    sources: &'static str,
    build: &'static str,
    /// Where the headers of a dependency are.
    dependency: &'static str,
    /// Further files, each with its content after a `<`.
    markers: &'static str,
}

/// Compiles with debug information, and returns the object.
fn compile(project: &Project, layout: &Layout) -> Vec<u8> {
    let [sources, build, dependency] =
        [layout.sources, layout.build, layout.dependency].map(|it| project.path(it));
    for marker in layout.markers.split_whitespace() {
        let (name, content) = marker.split_once('<').unwrap_or((marker, ""));
        project.write(name, content);
    }
    let code = "#include <gain.h>\n#include <dep.h>\nconst char* file = __FILE__;\n";
    project.write(
        format!("{}/src/a.cu", layout.sources),
        [code, KERNEL].concat(),
    );
    project.write(format!("{}/inc/gain.h", layout.sources), "#define GAIN 2\n");
    project.write(
        format!("{}/dep.h", layout.dependency),
        "const char* dep = __FILE__;\n",
    );
    std::fs::create_dir_all(&build).unwrap();

    let [sources, dependency] = [sources.display(), dependency.display()];
    let args = format!(
        "-arch=sm_80 -g -lineinfo -I{sources}/inc -isystem {dependency} -MD -c {sources}/src/a.cu -o {}/a.o",
        build.display()
    );
    succeed(
        project
            .launcher(args)
            .current_dir(&build)
            .env("NVCACHE_BASEDIRS", "auto"),
    );
    let depfile = text(&project.read(&format!("{}/a.d", layout.build)));
    assert!(
        depfile.contains(&format!("{dependency}/dep.h")),
        "{depfile}"
    );
    project.read(&format!("{}/a.o", layout.build))
}

#[track_caller]
fn assert_shared(layouts: &[Layout]) {
    let project = Project::new("");
    let first = compile(&project, &layouts[0]);
    assert!(!first.contains_str(project.dir.to_str().unwrap()));
    for layout in &layouts[1..] {
        let object = compile(&project, layout);
        assert_eq!(
            project.last_call()["direct"],
            true,
            "{}",
            project.cli("explain a.o")
        );
        assert!(object == first);
    }
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn a_clone_a_worktree_and_a_tarball_with_build_directories_anywhere() {
    assert_shared(&[
        Layout {
            sources: "clone",
            build: "clone/build",
            dependency: "deps/include",
            markers: "clone/.git/HEAD clone/build/CMakeCache.txt",
        },
        Layout {
            sources: "clone/worktrees/fix",
            build: "beside",
            dependency: "deps/include",
            markers: "clone/worktrees/fix/.git<gitdir:clone/.git/worktrees/fix",
        },
        Layout {
            sources: "downloads/project-1.0",
            build: "scratch/out",
            dependency: "elsewhere/include",
            markers: "downloads/project-1.0/CMakeLists.txt",
        },
    ]);
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn copies_with_no_marker_at_all() {
    assert_shared(&[
        Layout {
            sources: "alice/p",
            build: "alice/b",
            dependency: "alice/d",
            markers: "",
        },
        Layout {
            sources: "app",
            build: "build",
            dependency: "opt/dep",
            markers: "",
        },
    ]);
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn pip_and_uv() {
    assert_shared(&[
        Layout {
            sources: "pip-install-k2_x9f0a/pk_0f3a5c7e9b1d",
            build: "tmpw8_f3k2a.build-temp",
            dependency: "pip-build-env-a1b2/overlay/lib/python3.11/site-packages/torch/include",
            markers: "pip-install-k2_x9f0a/pk_0f3a5c7e9b1d/setup.py",
        },
        Layout {
            sources: "ci/uv/sdists-v9/.tmp6lKUlQ/pk-1",
            build: "tmpz0q1r7sd.build-temp",
            dependency: "ci/uv/builds-v0/.tmpHS5JFZ/lib/python3.11/site-packages/torch/include",
            markers: "ci/.git/HEAD ci/uv/sdists-v9/.git ci/uv/sdists-v9/.tmp6lKUlQ/pk-1/setup.py",
        },
    ]);
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn conda_build_and_rattler_build() {
    assert_shared(&[
        Layout {
            sources: "conda-bld/pk_1766000000111/work",
            build: "conda-bld/pk_1766000000111/work/build",
            dependency: "conda-bld/pk_1766000000111/_h_env_placehold_placehold/include",
            markers: "conda-bld/pk_1766000000111/_h_env_placehold_placehold/conda-meta/history \
                      conda-bld/pk_1766000000111/work/CMakeLists.txt",
        },
        Layout {
            sources: "feedstock/output/bld/rattler-build_pk_1766000999/work",
            build: "feedstock/output/bld/rattler-build_pk_1766000999/work/build",
            dependency: "feedstock/output/bld/rattler-build_pk_1766000999/host_env_placehold/include",
            markers: "feedstock/.git/HEAD \
                      feedstock/output/bld/rattler-build_pk_1766000999/host_env_placehold/conda-meta/history \
                      feedstock/output/bld/rattler-build_pk_1766000999/work/CMakeLists.txt",
        },
    ]);
}

/// The kernel has no external definition, as in DeepGEMM, and the cubin has a new name each time.
#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn a_run_time_compiler_in_a_fresh_directory() {
    let code = "template <int N> __global__ void k(float* p) { *p *= N; }\n\
                static void* instance() { return (void*)&k<3>; }\n";
    let mut project = Project::new("");
    project.write(".git/HEAD", "");
    project.set("NVCACHE_BASEDIRS", "auto");
    let compile = |directory: &str, name: &str| {
        project.write(format!("{directory}/kernel.cu"), code);
        let directory = project.path(directory).display().to_string();
        project.build(&format!(
            "-w -arch=sm_80 -cubin {directory}/kernel.cu -o {directory}/{name}"
        ));
        project.read(&format!("{directory}/{name}"))
    };
    let first = compile("tmpa1_x8kq2", "kernel.cubin");
    assert!(compile("tmpzz09_ab3", "kernel.cubin") == first);
    project.assert_direct_hit();

    compile("tmp7hh2_c0d", "812-0a1b2c3d-99ffee01");
    let last = compile("tmp7hh2_c0d", "977-77aa3c3d-01ffee01");
    assert_eq!(project.last_call()["outcome"], "hit");
    succeed(&mut project.command(nvcc(), "-w -arch=sm_80 -cubin tmp7hh2_c0d/kernel.cu"));
    assert!(last == project.read("kernel.cubin"));
}
