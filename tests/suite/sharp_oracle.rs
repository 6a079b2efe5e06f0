//! The other tests are only as good as their oracle, so these check that it sees small differences.

use std::path::Path;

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

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn it_sees_the_directory_of_a_header_but_not_that_of_temporary_files() {
    let mut project = Project::new("#include <a.h>\nint f() { return in_header(); }\n");
    let elsewhere = Project::without_toolkit();
    for header in ["one/a.h", "two/a.h"] {
        elsewhere.write(header, "inline int in_header() { return 1; }\n");
    }
    let own_temporaries = project.home.path().join("tmp");
    for compiler in ["g++", "clang++", "clang++ -Xcompiler -gdwarf-4"] {
        let mut compile = |headers: &Path, temporaries: &Path| -> Observation {
            project.set("TMPDIR", temporaries);
            let flags = format!("-ccbin {compiler} -I{}", headers.display());
            let facts = project.plain(format!("{flags} -arch=sm_80 -g -c a.cu"));
            oracle::assert_succeeded(&facts);
            facts
        };
        let first = compile(&elsewhere.path("one"), &own_temporaries);
        // Now the header and the temporary files share one row of the directory table.
        let shared_row = compile(&elsewhere.path("one"), &elsewhere.path("one"));
        oracle::assert_same(&first, &shared_row, compiler);
        let other_header = compile(&elsewhere.path("two"), &own_temporaries);
        assert!(
            first["a.o DWARF"] != other_header["a.o DWARF"],
            "{compiler}"
        );
    }
}
