//! A forked front end gives what a plain one would.

use super::*;
use crate::support::oracle::assert_same;

const BOTH: &[&str] = &["cicc", "cudafe++"];

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn sources_share_their_headers() {
    for flags in ["-c", "-dc"] {
        let project = project();
        project.prime(&first(flags));
        project.same(second(flags));
        assert_spared(&project, BOTH);
    }
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn they_do_so_for_each_architecture_with_debug_information_and_under_bases() {
    let mut project = project();
    let flags = format!("{SM90} -g -c");
    project.prime(&first(&flags));
    project.same(second(&flags));
    assert_spared(&project, &["cicc", "cicc", "cudafe++"]);

    project.set("NVCACHE_BASEDIRS", project.dir.clone());
    project.prime(&first("-c"));
    let forked = project.observe_cached(second("-c"));
    assert_spared(&project, BOTH);
    project.set("NVCACHE_RECACHE", "1");
    assert_same(
        &project.observe_cached(second("-c")),
        &forked,
        "under bases",
    );
    assert_spared(&project, &[]);
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn with_positions_in_the_result_the_next_edit_of_a_source_is_forked() {
    let project = project();
    for (number, flags) in ["-lineinfo -c", "-G -ptx", "-dlto -dc", "-ptx"]
        .into_iter()
        .enumerate()
    {
        let args = second(flags);
        project.write("b_with_own_header.cu", SECOND);
        project.prime(&args);
        project.write(
            "b_with_own_header.cu",
            SECOND.replace("* 3", &format!("* 4{number}")),
        );
        project.same(&args);
        assert!(
            project.spared().contains(&"cicc".into()),
            "{flags}: {}",
            project.cli("explain")
        );
    }
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn a_probe_is_forked_and_finds_the_fingerprint_of_a_plain_one() {
    let mut project = project();
    project.set("NVCACHE_SHORTCUTS", "always,-parsed-headers");
    project.prime(&first("-c"));
    project.prime(&second("-c"));
    project.write("common.h", format!("{HEADER}int declared();\n"));
    project.prime(&second("-c"));

    project.set("NVCACHE_SHORTCUTS", "always");
    project.write("common.h", format!("{HEADER}int declared(int);\n"));
    project.prime(&first("-c"));
    project.same(second("-c"));
    assert_spared(&project, &["cudafe++", "probe"]);
    assert!(
        !project.ran().contains(&"cicc".into()),
        "{}",
        project.cli("explain")
    );
}

/// One warning comes while the header is parsed, and one has to quote an earlier line. Whether an unused
/// variable gets one depends on whether it stands in the source itself.
#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn each_fork_has_all_the_messages_and_its_own_count_of_errors() {
    let project = project();
    let warns = "static int unused_in_header;
inline int divide() { return 1 / 0; }
inline void idle() {
  int never_used;
}
template <class T> int late(T t) { int never_used; return t.missing; }
";
    project.write("common.h", format!("{HEADER}{warns}"));
    project.prime(&first("-c"));
    let source = format!("{SECOND}static int unused_in_source;\n");
    project.write("b_with_own_header.cu", &source);
    project.same(second("-c"));
    assert_spared(&project, &["cicc", "cudafe++"]);

    project.write(
        "b_with_own_header.cu",
        format!("{source}int wrong = late(1) + unknown;\n"),
    );
    project.fails_the_same(&second("-c"));
    let forks = |project: &Project| {
        let rows = project.cli("top --once");
        let row = rows
            .lines()
            .find(|row| row.contains("cudafe++") && row.ends_with("b_with_own_header.cu"));
        row.map(|row| row.split_whitespace().nth(3).unwrap().to_owned())
    };
    assert_eq!(forks(&project).unwrap(), "2", "the errors came from forks");
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn a_source_with_code_before_its_headers_is_forked_for_its_own_edits() {
    let project = project();
    let large = "inline int padding();\n".repeat(40_000);
    project.write("large.h", large);
    let source =
        format!("const char* early_name = __builtin_FILE();\n#include \"large.h\"\n{FIRST}");
    project.write("a.cu", &source);
    project.prime(&first("-c"));
    project.write("a.cu", source.replace("<<<1", "<<<5"));
    project.same(first("-c"));
    assert!(project.spared().contains(&"cudafe++".into()));
}
