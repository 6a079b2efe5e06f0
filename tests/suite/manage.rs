//! These tests cover the settings, the statistics, and the subcommands that look after the store.

use std::fs;

use serde_json::{Value, json};

use crate::support::*;

const PTX: &str = "-arch=sm_80 -ptx a.cu";

fn failure(project: &Project, args: &str) -> String {
    let output = project.command(nvcache(), args).output().unwrap();
    assert!(!output.status.success(), "{args}");
    text(&output.stderr)
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn statistics_count_calls_and_survive_the_server() {
    let project = Project::new(KERNEL);
    for args in [OBJECT, OBJECT, "-arch=sm_80 -O2 -c a.cu", "--version"] {
        project.build(args);
    }
    signal(project.server(), nix::sys::signal::Signal::SIGKILL);
    let all = project.stats();
    assert_eq!(
        all["calls"],
        json!({"hit": 1, "direct": 1, "remote": 0, "partial": 1, "miss": 1, "bypassed": 1, "failed": 0})
    );
    let stats = &all["stats"];
    assert_eq!(
        [
            &stats["compile_requests"],
            &stats["requests_executed"],
            &stats["cache_writes"],
            &stats["cache_write_errors"]
        ],
        [4, 3, 2, 0]
    );
    assert_eq!(
        ["hits", "misses", "errors"]
            .map(|kind| stats[format!("cache_{kind}")]["counts"]["CUDA"].clone()),
        [1, 2, 0]
    );
    assert!(
        stats["compiler_write_duration"]["nanos"].is_u64()
            && all["max_cache_size"] == 20_000_000_000_u64
    );
    let table = project.cli("-s");
    assert!(
        table.contains("not a compile") && table.contains("cicc") && !table.contains('\x1b'),
        "{table}"
    );
    assert!(
        text(&succeed(project.command(nvcache(), "-s").env("CLICOLOR_FORCE", "1")).stdout)
            .contains('\x1b')
    );

    project.cli("trace trace.json");
    let trace: Value = serde_json::from_slice(&project.read("trace.json")).unwrap();
    assert!(
        trace["traceEvents"]
            .as_array()
            .unwrap()
            .iter()
            .any(|slice| slice["name"] == "cicc compute_80" && slice["dur"].as_u64() > Some(0))
    );
    project.cli("-z");
    assert_eq!(project.stats()["stats"]["compile_requests"], 0);
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn the_file_and_the_variables() {
    let mut project = Project::new(KERNEL);
    let configure =
        |project: &Project, text: &str| project.write("../config/nvcache/config.toml", text);
    configure(
        &project,
        "\u{feff}max_size = \"10 GiB\"\r\nbasedirs = [\"auto\", \"/x\"]\r\njobs = 3\r\nremote_headers = \"a=hidden\"\r\n",
    );
    let shown = project.set("NVCACHE_JOBS", "5").cli("config");
    let row = |key: &str| {
        shown
            .lines()
            .find(|line| line.starts_with(key))
            .unwrap()
            .split_whitespace()
            .collect::<Vec<_>>()
            .join(" ")
    };
    assert_eq!(
        ["max_size", "basedirs", "jobs", "verify"].map(row),
        [
            "max_size 10 GiB file",
            "basedirs auto:/x file",
            "jobs 5 NVCACHE_JOBS",
            "verify false default"
        ]
    );
    assert!(!shown.contains("hidden"));
    for (content, message) in [
        ("max_sise = 1", "did you mean `max_size`"),
        ("max_size = \"lots\"", "not a size"),
        ("a = 1\n[", "line 2"),
    ] {
        configure(&project, content);
        assert!(the_warning(&project.build(PTX)).contains(message));
    }
    configure(&project, "recache = true");
    assert!(
        the_warning(&project.set("NVCACHE_BASEDIR", "/x").build(PTX)).contains("NVCACHE_BASEDIRS")
    );
    assert_eq!(
        project.ran(),
        ["cicc"],
        "the running server follows the file"
    );
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn the_switches() {
    let project = Project::new(KERNEL);
    let with = |switch: &str| succeed(project.launcher(PTX).env(switch, "1"));
    with("NVCACHE_DISABLE");
    assert!(!project.cache.exists());
    with("NVCACHE_READONLY");
    assert!(project.stored_files().is_empty());
    project.build(PTX);
    with("NVCACHE_READONLY");
    project.assert_direct_hit();
    with("NVCACHE_RECACHE");
    assert_eq!(project.ran(), ["cicc"]);
    succeed(project.launcher(PTX).env("NVCACHE_LOG", "info"));
    assert!(text(&project.read("../cache/nvcache.log")).contains("a.ptx"));
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn verify_mode_finds_and_repairs_what_no_key_can_hold() {
    let optimise_secretly = r#"if (getenv("SECRET")) {
        char** longer = calloc(argc + 2, sizeof *argv);
        memcpy(longer, argv, argc * sizeof *argv);
        longer[argc] = "-O2";
        unsetenv("SECRET");
        execvp(argv[0], longer);
    }"#;
    let mut project = Project::new(KERNEL);
    project.before_host_compile(optimise_secretly);
    let shared = tempfile::tempdir().unwrap();
    project.set(
        "NVCACHE_REMOTE",
        format!("file://{}", shared.path().display()),
    );
    succeed(project.launcher(OBJECT).env("SECRET", "1"));
    let poisoned = project.read("a.o");

    let verify = || succeed(project.launcher(OBJECT).env("NVCACHE_VERIFY", "1"));
    assert!(the_warning(&verify()).contains("a.o"));
    assert!(project.read("a.o") != poisoned);
    assert_eq!(text(&verify().stderr), "");
    assert_eq!(project.stats()["verify_mismatches"], 1);

    // After a kernel edit the split host compile is reused, here and on a fresh machine.
    fs::remove_file(project.path("a.o")).unwrap();
    for divisor in ["8.f", "9.f"] {
        project.write("a.cu", KERNEL.replace("7.f", divisor));
        project.same(OBJECT);
        assert!(project.reused().contains(&"host compile".into()));
        project.cli("--stop-server");
        project.cli("clear");
    }
}

#[test]
#[ignore = "needs gcc: run integration/test"]
fn clear_by_age_spares_the_new_entries_of_an_output_that_keeps_missing() {
    let project = Project::for_compiler("gcc");
    project.write("a.c", "int value = VALUE;");
    for value in 0..5 {
        project.build(&format!("-DVALUE={value} -c a.c"));
    }
    assert_eq!(
        project.stats()["keeps_missing"].as_array().unwrap().len(),
        1
    );
    let report = project.cli("clear --older-than 1d");
    assert!(report.starts_with("Removed 0 entries"), "{report}");
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn clear_by_source_by_age_and_all() {
    let project = Project::new("");
    let hits = |name: &str| {
        project.build(&format!("-arch=sm_80 -c {name}/{name}.c"));
        project.last_call()["outcome"] == "hit"
    };
    for name in ["a", "b"] {
        project.write(format!("{name}/{name}.c"), format!("int {name};\n"));
    }
    project.write("../cache/not-ours", "");
    assert!(!hits("a") && !hits("b"));
    project.cli("clear --source a");
    assert!(!hits("a") && hits("b"));
    project.age_stored_files(7);
    assert!(hits("a"));
    project.cli("clear --older-than 3d");
    assert!(hits("a") && !hits("b"));
    assert!(failure(&project, "clear --older-than 3").contains("unit"));

    fs::write(&project.stored_files()[0], "damage").unwrap();
    failure(&project, "verify");
    assert!(project.cli("verify").contains("0 damaged"));
    project.cli("clear");
    assert!(
        project.stored_files().is_empty()
            && project.stats()["cache_size"] == 0
            && project.cache.join("not-ours").exists()
    );
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn bundles() {
    let mut project = Project::new(KERNEL);
    project.prime(OBJECT);
    project.prime(PTX);
    succeed(
        project
            .command(nvcache(), "run --")
            .arg(nvcache())
            .arg(nvcc())
            .args(OBJECT.split(' ')),
    );
    project.cli("export ../all");
    project.cli("export --last-build ../last");
    project.cli("--stop-server");
    project.cache = project.path("../other");
    let cache = project.cache.clone();
    project.set("NVCACHE_DIR", cache);

    let whole = project.read("../all");
    let mut flipped = whole.clone();
    flipped[whole.len() / 2] ^= 1;
    for (damaged, message) in [
        (&flipped[..], "damaged"),
        (&whole[..whole.len() - 1], "cut short"),
        (b"text", "not an nvcache bundle"),
    ] {
        project.write("../damaged", damaged);
        assert!(failure(&project, "import ../damaged").contains(message));
        assert!(project.stored_files().is_empty());
    }
    project.cli("import ../last");
    project.build(OBJECT);
    project.assert_direct_hit();
    project.build(&format!("-DUNUSED {OBJECT}"));
    assert!(project.ran().is_empty());
    project.build(PTX);
    assert_eq!(project.ran(), ["cicc"]);
    project.cli("clear");
    project.cli("import ../all");
    project.build(PTX);
    project.assert_direct_hit();
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn doctor_help_completions_and_the_manual() {
    let mut project = Project::new("");
    project.put_first_on_path(nvcc().parent().unwrap());
    assert!(project.cli("doctor").contains("a miss took"));
    let sick = project
        .command(nvcache(), "doctor")
        .env("NVCACHE_MAX_SIZE", "x")
        .output()
        .unwrap();
    assert!(!sick.status.success() && text(&sick.stdout).contains("FAIL  configuration"));
    assert!(failure(&project, "explian").contains("explain"));
    assert!(
        project.cli("completions bash").contains("--older-than")
            && project.cli("man").contains("older\\-than")
    );
}
