//! The other tests are only as good as their oracle, so these check that it sees small differences.

use crate::support::oracle::Observation;
use crate::support::*;

/// The last word of the name of each fact that differs between plain compiles of the two sources.
fn differing_facts(first: &str, second: &str) -> Vec<String> {
    let project = Project::new("");
    let compile = |source: &str| -> Observation {
        project.write("a.cpp", source);
        let facts = project.plain("-arch=sm_80 -g -c a.cpp");
        oracle::assert_succeeded(&facts);
        facts
    };
    let first = compile(first);
    let second = compile(second);
    let mut names = Vec::new();
    for (name, fact) in &first {
        if second.get(name) != Some(fact) {
            names.push(name.rsplit(' ').next().unwrap().to_owned());
        }
    }
    names
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn it_sees_a_name_or_a_column_that_only_dwarf_holds() {
    let source = "int f(int before) { return 1; }\n";
    for changed in [source.replace("before", "behind"), format!(" {source}")] {
        assert_eq!(differing_facts(source, &changed), ["DWARF"], "{changed}");
    }
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn it_sees_the_target_of_a_relocation() {
    let source = "int a() { return 1; }\nint b() { return 2; }\nint (*chosen)() = a;\n";
    let differing = differing_facts(source, &source.replace("= a", "= b"));
    assert_eq!(differing.len(), 1, "{differing:?}");
    assert!(differing[0].starts_with(".rela.data"), "{differing:?}");
}
