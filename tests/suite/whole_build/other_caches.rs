//! What nvcache does not cache reaches the user's other cache, and every call is counted.

use super::front_ends::BesideOtherCaches;
use crate::support::*;

fn project() -> BesideOtherCaches {
    let project = Project::for_compiler("gcc");
    project.write("a.c", "int x;\n");
    project.write("conftest.c", "int y;\n");
    BesideOtherCaches::around(project)
}

/// Returns the words that the script prints, with one space between them.
fn under_run(project: &Project, script: &str) -> String {
    let output = succeed(project.command(nvcache(), "run -- sh -ec").arg(script));
    Vec::from_iter(text(&output.stdout).split_whitespace()).join(" ")
}

#[test]
#[ignore = "needs other caches: run integration/test"]
fn a_stand_in_hands_on_what_it_does_not_cache() {
    let project = &project().0;
    let calls = [
        "ccache gcc -c conftest.c",
        "ccache gcc --ccache-skip -O1 -c a.c",
        "ccache max_size=1G gcc -O2 -c a.c",
        "CCACHE_PREFIX=env ccache gcc -O3 -c a.c",
    ];
    for call in calls {
        succeed(&mut project.command(which("ccache"), "-z"));
        under_run(project, call);
        let counters =
            text(&succeed(&mut project.command(which("ccache"), "--print-stats")).stdout);
        let was_reached = ["cache_miss\t1", "autoconf_test\t1"]
            .iter()
            .any(|it| counters.contains(it));
        assert!(was_reached, "{call}: {counters}");
    }
}

#[test]
#[ignore = "needs other caches: run integration/test"]
fn a_script_finds_its_calls_in_the_statistics_of_the_cache_that_it_called() {
    let project = &project().0;
    let calls = |cache: &str| {
        format!(
            "{cache} -z; {cache} gcc -c a.c; {cache} gcc -c a.c; {cache} gcc --ccache-skip -O1 -c a.c || true"
        )
    };
    let printed = under_run(
        project,
        &format!("{}; ccache -s; ccache --print-stats", calls("ccache")),
    );
    for row in [
        "Cacheable calls: 3 / 3",
        "Hits: 1 / 3",
        "Misses: 2 / 3",
        "cache_miss 2",
        "direct_cache_hit 1",
    ] {
        assert!(printed.contains(row), "{row}: {printed}");
    }
    assert!(under_run(project, "ccache -z; ccache --print-stats").contains("direct_cache_hit 0"));

    let printed = under_run(
        project,
        &format!(
            "{}; sccache -s; sccache -s --stats-format=json",
            calls("sccache")
        ),
    );
    for row in [
        "Compile requests 3",
        "Cache hits 2",
        "Cache hits rate 100.00 %",
        "\"C/C++\":2",
    ] {
        assert!(printed.contains(row), "{row}: {printed}");
    }
}

#[test]
#[ignore = "needs gcc and clang: run integration/test"]
fn the_delegate_gets_only_the_bypasses_if_host_compilers_are_asked_for() {
    let project = &mut project().0;
    let delegate = project.script("delegate", "echo \"$3\" >>\"$here/delegated\"; exec \"$@\"");
    project
        .set("NVCACHE_DELEGATE", delegate)
        .set("NVCACHE_HOST_COMPILERS", "1");
    project.caches("-c a.c");
    project.bypasses("-c conftest.c", "configure check");
    assert_eq!(project.read("../bin/delegated"), b"conftest.c\n");
}

#[test]
fn any_other_program_is_counted() {
    let project = Project::without_toolkit();
    project.cli("echo --password secret");
    let stats = project.stats();
    assert_eq!(stats["bypass_reasons"]["other program"], 1);
    assert_eq!(stats["calls_by_compiler"]["echo"]["bypassed"], 1);
    assert_eq!(stats["calls_by_language"]["other"]["bypassed"], 1);
    assert!(!project.last_call().to_string().contains("secret"));
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn a_host_compiler_may_be_a_script_around_nvcache() {
    let project = Project::new(KERNEL);
    let body = format!(
        "exec {} {} \"$@\"",
        nvcache().display(),
        which("g++").display()
    );
    let args = format!("-ccbin {} -objtemp {OBJECT}", project.script("host", &body));
    project.prime(&args);
    project.same(&args);
    assert_ran_no_stage(&project.last_call());
}

#[test]
#[ignore = "needs gcc and clang: run integration/test"]
fn a_script_of_any_name_that_only_hands_over_is_cached() {
    let mut project = Project::without_toolkit();
    project.write("a.c", "int x = VALUE;\n");
    for value in [1, 2] {
        let body = format!("exec {} -DVALUE={value} \"$@\"", which("gcc").display());
        project.nvcc = project.script("compile.sh", &body).into();
        project.caches("-c a.c");
    }
}
