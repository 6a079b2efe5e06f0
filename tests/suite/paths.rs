//! Where a path leads is an input, and paths mean what they mean to the caller.

use std::fs;
use std::os::unix::fs::symlink;

use bstr::ByteSlice;

use crate::support::oracle::{assert_same, notices};
use crate::support::*;

fn relink(project: &Project, link: &str, target: &str) {
    let _ = fs::remove_file(project.path(link));
    symlink(target, project.path(link)).unwrap();
    // This waits until the link is old enough to be trusted.
    project.write("../tick", "");
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn a_link_on_the_way_to_a_system_header_moves() {
    for (link, old, new) in [
        ("include/Library", "../1/Library", "../2/Library"),
        (
            "include/Library/Umbrella",
            "../../1/Library/Umbrella",
            "../../2/Library/Umbrella",
        ),
        ("include", "1", "2"),
    ] {
        let mut project = Project::new("");
        project.write(
            "a.c",
            "#include <Library/Umbrella>\nint version = VERSION;\n",
        );
        for version in [1, 2] {
            project.write(format!("{version}/Library/Umbrella"), "#include \"Core\"\n");
            project.write(
                format!("{version}/Library/Core"),
                format!("#define VERSION {version}\n"),
            );
        }
        fs::create_dir_all(project.path(link).parent().unwrap()).unwrap();
        relink(&project, link, old);
        let args = format!(
            "-arch=sm_80 -MD -isystem {} -c a.c",
            project.path("include").display()
        );
        project.caches(&args);
        notices(&mut project, &args, |project| relink(project, link, new));
    }
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn a_link_leads_elsewhere_in_another_checkout() {
    let mut project = Project::new("");
    for (checkout, version) in [("first", "1"), ("second", "2")] {
        project.dir = project.home.path().join(checkout);
        project.write("a.c", "#include <same.h>\n");
        project.write("1/same.h", "");
        project.write("2/same.h", "");
        relink(&project, "include", version);
        let base = project.dir.clone();
        project.set("NVCACHE_BASEDIRS", &base);
        project.caches(format!(
            "-arch=sm_80 -MD -isystem {}/include -c a.c",
            base.display()
        ));
    }
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn the_module_id_follows_the_link_to_the_source() {
    let source = format!(
        "{KERNEL}namespace {{ __global__ void hidden() {{}} }}\nvoid go() {{ hidden<<<1, 1>>>(); }}\n"
    );
    let mut project = Project::new("");
    project.write("one/a.cu", &source);
    project.write("two/a.cu", &source);
    relink(&project, "link", "one");
    notices(&mut project, "-arch=sm_80 -ptx link/a.cu", |project| {
        relink(project, "link", "two")
    });
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn debug_information_names_the_directory_as_pwd_does() {
    let mut project = Project::new("");
    project.write("a.c", "int x;\n");
    project
        .set("PWD", "/proc/self/cwd")
        .caches("-arch=sm_80 -g -c a.c");
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn descriptors_in_option_files_variables_and_sources_are_the_callers() {
    for (source, flags, appended) in [
        ("", "--options-file nvcc.rsp", ""),
        ("", "-Xcompiler @nvcc.rsp", ""),
        ("", "", "-include /dev/fd/7"),
        ("#include \"/dev/fd/7\"", "", ""),
    ] {
        let mut project = Project::new("");
        project.set("NVCC_APPEND_FLAGS", appended);
        project.write("nvcc.rsp", "-include /dev/fd/7");
        project.write("a.c", format!("{source}\nint level = LEVEL;\n"));
        for level in [1, 2] {
            project.write("level.h", format!("#define LEVEL {level}\n"));
            let script = format!("-c '\"$@\" -arch=sm_80 {flags} -c a.c 7<level.h' sh");
            let [expected, got] = ["env".into(), nvcache()].map(|launcher| {
                project.observe(project.command("sh", &script).arg(launcher).arg(nvcc()))
            });
            oracle::assert_succeeded(&expected);
            assert_same(&expected, &got, &format!("{source}{flags}{appended}"));
        }
    }
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn line_tables_name_a_relative_source_from_the_base() {
    let mut project = Project::new("");
    project.write("src/a.cu", format!("{KERNEL}{WARNING}"));
    let base = project.dir.clone();
    project.set("NVCACHE_BASEDIRS", &base);
    for directory in ["debug", "release"] {
        project.dir = base.join(directory);
        fs::create_dir(&project.dir).unwrap();
        let args = "-arch=sm_80 -lineinfo -ptx ../src/a.cu";
        let got = project.observe(&mut project.launcher(args));
        let name = format!("\"./{directory}/../src/a.cu\"");
        assert!(got["a.ptx"].contains_str(name), "{}", got["a.ptx"]);
        assert_eq!(got["stderr"], project.plain(args)["stderr"]);
    }
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn checkouts_under_a_directory_outside_ascii_get_their_own_names() {
    for warning in [WARNING, ""] {
        let mut project = Project::new("");
        for checkout in ["é/one", "é/two", "three"] {
            project.dir = project.home.path().join(checkout);
            project.write(
                "a.cu",
                format!("{KERNEL}{warning}int f(int unused) {{ return 0; }}\n"),
            );
            let base = project.dir.clone();
            project.set("NVCACHE_BASEDIRS", &base);
            let args = format!(
                "-arch=sm_80 -Xcompiler -Wunused-parameter -c {}/a.cu",
                base.display()
            );
            let got = project.observe(&mut project.launcher(&args));
            assert_eq!(got["stderr"], project.plain(&args)["stderr"]);
        }
    }
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn a_link_moves_that_only_a_macro_names() {
    let mut project = Project::new("");
    let source = "#define HEADER <library/v.h>\n#include HEADER\nint version = VERSION;\n";
    project.write("a.c", source);
    project.write("1/v.h", "#define VERSION 1\n");
    project.write("2/v.h", "#define VERSION 2\n");
    project.write("include/empty", "");
    relink(&project, "include/library", "../1");
    let directory = project.path("include");
    let args = format!("-arch=sm_80 -isystem {} -c a.c", directory.display());
    notices(&mut project, &args, |project| {
        relink(project, "include/library", "../2");
    });
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn needless_slashes_and_dots_cost_no_record() {
    let mut project = Project::new("");
    project.write("src/a.c", "#include \"a.h\"\n");
    project.write("src/a.h", "int x;\n");
    project.write("out/.keep", "");
    let here = project.dir.display().to_string();
    for bases in ["", &here] {
        project.set("NVCACHE_BASEDIRS", bases);
        for paths in [
            "src/a.c -odir out/",
            ".//src//a.c -odir ./out//",
            "src/./a.c -odir= -MP",
            "src/a.c -o out//a.o",
            "./src/a.c -o .//out/.//a.o -odir out/",
            "src/a.c -odir ./ -MF out//./a.d",
            &format!("{here}//src/a.c -odir {here}//"),
            &format!("/{here}/src/a.c -o /{here}/out//a.o"),
        ] {
            project.caches(format!("-arch=sm_80 -MD -c {paths}"));
        }
    }
    project.caches("-arch=sm_80 -MD -ptx .//a.cu -odir out//");
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn depfiles_list_what_line_directives_name() {
    let project = Project::new(
        "#line 1 \"a.cu.in\"\nint a;\n#line 2 \"later.in\"\nint b;\n#line 1 \"<made up>\"\nint c;
        # 1 \"system.in\" 3\nint d;\n# 5 \"entered.in\" 1\nint e;\n#line 0 \"returned.in\"
        #include \"a.h\"\n#line 1 \"directory/\"\nauto f = R\"(\n# 1 \"data.in\"\n)\";\n",
    );
    project.write("a.h", "");
    project.write("entered.in", "");
    for flags in ["-M", "-MM -MP", "-M -ccbin clang++"] {
        project.caches(format!("-arch=sm_80 -w {flags} a.cu"));
    }
    project.write("a.cu", "auto f = R\"(\n # 1 \"indented.in\"\n)\";\n");
    project.bypasses("-arch=sm_80 -M a.cu", "odd name in depfile");
}
