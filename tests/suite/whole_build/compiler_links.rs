//! A link to nvcache that has a compiler's name stands for the next such compiler on `PATH`.

use std::fs;
use std::os::unix::fs::symlink;

use crate::support::oracle::assert_same;
use crate::support::*;

fn add_links(project: &mut Project, names: &[&str]) {
    let links = project.home.path().join("links");
    fs::create_dir(&links).unwrap();
    for name in names {
        symlink(nvcache(), links.join(name)).unwrap();
    }
    project.put_first_on_path(&links);
}

#[test]
#[ignore = "needs gcc and clang: run integration/test"]
fn each_name_reaches_its_compiler() {
    let mut project = Project::without_toolkit();
    project.write(
        "a.c",
        "#ifdef __cplusplus\nint cxx;\n#endif\nconst char* maker = __VERSION__;\n",
    );
    let with_target = "aarch64-none-linux-gnu-gcc-99.1";
    let others = project.home.path().join("others");
    fs::create_dir(&others).unwrap();
    symlink(which("gcc"), others.join(with_target)).unwrap();
    project.put_first_on_path(&others);

    let names = ["cc", "c++", "gcc", "g++", "clang", "clang++", with_target];
    let observe = |project: &Project, name| project.observe(&mut project.command(name, "-c a.c"));
    let expected = names.map(|name| observe(&project, name));
    add_links(&mut project, &names);
    for (name, expected) in names.into_iter().zip(expected) {
        assert_same(&expected, &observe(&project, name), name);
        assert_same(&expected, &observe(&project, name), name);
        project.assert_direct_hit();
    }
}

#[test]
#[ignore = "needs gcc and clang: run integration/test"]
fn a_wrapper_that_calls_the_link_back_runs_once() {
    let mut project = Project::without_toolkit();
    project.write("a.c", "int x;\n");
    project.script("gcc", "echo run >>\"$here/runs\"; gcc \"$@\"");
    project.put_first_on_path(&project.home.path().join("bin"));
    add_links(&mut project, &["gcc"]);
    succeed(&mut project.command("gcc", "-c a.c"));
    assert_eq!(project.read("../bin/runs"), b"run\n");
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn nvcc_finds_its_host_compiler_behind_a_link() {
    let mut project = Project::new(KERNEL);
    project.prime(OBJECT);
    add_links(&mut project, &["gcc", "g++", "clang++"]);
    let through_nvcache = |args: &str| {
        let earlier = project.calls().len();
        project.same(args);
        project.calls().split_off(earlier)
    };
    // Plain nvcc's own calls of gcc are not counted, and the link changes no key.
    let calls = through_nvcache(OBJECT);
    assert!(calls.len() == 1 && calls[0]["direct"] == true, "{calls:?}");
    let link = project.home.path().join("links/clang++");
    let args = format!("-ccbin {} {OBJECT}", link.display());
    assert_eq!(through_nvcache(&args).len(), 1);
    assert_eq!(through_nvcache(&args)[0]["direct"], true);
}
