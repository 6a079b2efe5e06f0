//! A damaged or unusable store never fails a build, and never gives a wrong result.

use std::fs;

use crate::support::*;

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn damaged_files_are_misses_with_one_warning() {
    let project = Project::new(KERNEL);
    let expected = project.observe(&mut project.launcher(OBJECT));
    let flip: fn(&mut Vec<u8>) = |bytes| *bytes.last_mut().unwrap() ^= 1;
    let damages = [
        flip,
        |bytes| bytes.truncate(bytes.len() / 2),
        |bytes| bytes.clear(),
    ];
    for (damage, class) in damages.into_iter().zip(["blobs", "blobs", "records"]) {
        for file in files_under(&project.cache.join("v1").join(class)) {
            let mut bytes = fs::read(&file).unwrap();
            damage(&mut bytes);
            fs::write(file, bytes).unwrap();
        }
        let mut got = project.observe(&mut project.launcher(OBJECT));
        let warning = got.insert("stderr".into(), "".into()).unwrap().to_string();
        assert!(
            warning.contains("damaged") && warning.lines().count() == 1,
            "{warning}"
        );
        assert!(got == expected && project.observe(&mut project.launcher(OBJECT)) == expected);
        project.assert_direct_hit();
    }
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn missing_blobs_and_damaged_notes_are_silent() {
    let project = Project::new(KERNEL);
    project.prime(OBJECT);
    fs::remove_dir_all(project.cache.join("v1/blobs")).unwrap();
    let records = project.stored_files();
    for file in files_under(&project.cache) {
        if !records.contains(&file) {
            fs::write(file, [0xfe; 99]).unwrap();
        }
    }
    project.cli("--stop-server");
    project.caches(OBJECT);
    assert_eq!(
        project.stats()["cache_size"],
        project
            .stored_files()
            .iter()
            .map(|file| file.metadata().unwrap().len())
            .sum::<u64>()
    );
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn an_unusable_directory() {
    let mut project = Project::new(KERNEL);
    project.set("NVCACHE_DIR", "/dev/null/cache");
    assert!(the_warning(&project.build(OBJECT)).contains("/dev/null/cache"));
    assert!(project.path("a.o").exists());
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn a_full_or_read_only_disk() {
    let project = Project::new(KERNEL);
    let expected = project.observe(&mut project.launcher(OBJECT));
    for (options, cause) in [("size=8k", "No space left"), ("ro", "Read-only")] {
        let script = format!(
            "mount -t tmpfs -o {options} none $NVCACHE_DIR && \"$@\" {OBJECT} && \"$1\" --stop-server 2>/dev/null"
        );
        let mut got = project.observe(
            project
                .command("unshare", "-rm sh -c")
                .arg(script)
                .arg("sh")
                .arg(nvcache())
                .arg(nvcc()),
        );
        let warning = got.insert("stderr".into(), "".into()).unwrap().to_string();
        assert!(
            warning.contains(cause) && warning.lines().count() == 1,
            "{warning}"
        );
        assert!(got == expected);
    }
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn the_cache_deleted_mid_build() {
    let project = Project::new(KERNEL);
    let args = format!("{} {OBJECT}", project.gated_compiler());
    let call = project.spawn(&args);
    project.wait_at_gate(1);
    wait_until("the cache is gone", || {
        fs::remove_dir_all(&project.cache).is_ok()
    });
    project.open_gate();
    assert!(call.wait_with_output().unwrap().status.success());
    fs::remove_file(project.path("a.o")).unwrap();
    project.same(&args);
    project.caches(OBJECT);
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn two_servers_share_one_directory() {
    let first = Project::new(KERNEL);
    let mut second = Project::new("");
    second.set("NVCACHE_DIR", &first.cache).dir = first.dir.clone();
    assert_ne!(first.server(), second.server());
    let calls = [
        first.spawn("-arch=sm_80 -c a.cu -o 1.o"),
        second.spawn("-arch=sm_80 -c a.cu -o 2.o"),
    ];
    for call in calls {
        assert_eq!(text(&call.wait_with_output().unwrap().stderr), "");
    }
    assert!(first.read("1.o") == first.read("2.o"));
    second.build("-arch=sm_80 -c a.cu -o 1.o");
    first.assert_direct_hit();
    assert_eq!(first.stats()["stats"]["compile_requests"], 3);
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn a_killed_stage_is_reported_and_not_cached() {
    let project = Project::new(KERNEL);
    let die_once = r#"case "$*" in *" -c "*cudafe1.cpp*) mkdir "$here/died" 2>/dev/null && kill -SEGV $$; esac"#;
    let args = format!(
        "-ccbin {} {OBJECT}",
        project.script("g++", &format!("{die_once}\nexec g++ \"$@\""))
    );
    assert!(the_warning(&project.build(&args)).contains("host compile was killed by SIGSEGV"));
    fs::remove_file(project.path("a.o")).unwrap();
    project.same(&args);
    assert!(project.ran().contains(&"host compile".into()));
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn gcc_wrapped_by_another_cache() {
    for cache in ["ccache", "sccache"] {
        let mut project = Project::new(KERNEL);
        let socket = project.path("../sccache");
        project
            .set("SCCACHE_SERVER_UDS", socket)
            .set("SCCACHE_IDLE_TIMEOUT", "20");
        let wrapper = project.script(
            "g++",
            &format!(
                "exec {} {} \"$@\"",
                which(cache).display(),
                which("g++").display()
            ),
        );
        for gain in [4, 5] {
            project.caches(format!(
                "-ccbin {wrapper} -DGAIN={gain} -Xcompiler -O{gain} {OBJECT}"
            ));
        }
    }
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn the_size_limit_evicts_what_was_used_longest_ago() {
    let mut project = Project::new("");
    let build = |project: &Project, name: &str| {
        project.build(&format!("-c {name}.c"));
        project.last_call()["direct"] == true
    };
    for name in ["a", "b", "c"] {
        let noise: String = (0..30_000).map(|_| fastrand::alphanumeric()).collect();
        project.write(
            format!("{name}.c"),
            format!("char {name}[] = \"{noise}\";\n"),
        );
    }
    assert!(!build(&project, "a") && !build(&project, "b"));
    let limit = project.stats()["cache_size"].as_u64().unwrap() * 13 / 10;
    project.age_stored_files(1);
    project.set("NVCACHE_MAX_SIZE", limit.to_string());
    assert!(build(&project, "a") && !build(&project, "c"));
    // Stopping waits for the eviction, which the call did not.
    project.cli("--stop-server");
    assert!(
        project
            .stored_files()
            .iter()
            .map(|file| file.metadata().unwrap().len())
            .sum::<u64>()
            <= limit
    );
    assert_eq!(
        ["a", "c", "b"].map(|name| build(&project, name)),
        [true, true, false]
    );
}
