//! These changes alter where headers are looked for, and what is found there.

use super::super::facts::Fact::{self, *};
use super::super::facts::{ANY_CALL, Change, Family, HOST_JOBS, Treatment};
use super::super::kinds::Kind;

const BYPASS: Fact = Allows(Treatment::Bypass);

pub const CHANGES: &[Change] = &[
    Change {
        name: "include directory that comes and goes",
        kinds: &[Kind::Directories],
        always: &[
            Flags("-Ibuild/include -I{root}/fallback"),
            Code("#include <deep/config.h>"),
            Value("CONFIG"),
            File("fallback/deep/config.h", "#define CONFIG 1\n"),
        ],
        states: &[
            &[],
            &[File("build/include/deep/config.h", "#define CONFIG 2\n")],
            &[Directory("build/include/deep/config.h")],
        ],
        ..ANY_CALL
    },
    Change {
        name: "warning about a missing directory",
        kinds: &[Kind::Directories],
        always: &[Flags("-Ioptional -Xcompiler -Wmissing-include-dirs")],
        states: &[&[Directory("optional")], &[], &[File("optional", "")]],
        family: Some(Family::Gcc),
        ..ANY_CALL
    },
    Change {
        name: "directory that a path only passes through",
        kinds: &[Kind::Directories],
        always: &[
            Flags("-Ipassage/../behind -Iotherwise"),
            Code("#include <passed.h>"),
            Value("PASSED"),
        ],
        states: &[
            &[Directory("passage"), BEHIND, OTHERWISE],
            &[BEHIND, OTHERWISE],
            &[BEHIND, MayFail],
        ],
        ..ANY_CALL
    },
    Change {
        name: "header that is only asked for",
        kinds: &[Kind::Directories],
        always: &[
            Flags("-isystem extras"),
            Code("#if __has_include(<extra/probe.h>)"),
            Code("#define PROBE 1\n#else\n#define PROBE 0\n#endif"),
            Value("PROBE"),
        ],
        states: &[
            &[],
            &[File("extras/extra/probe.h", "")],
            &[Directory("extras/extra")],
        ],
        ..ANY_CALL
    },
    Change {
        name: "order and class of include directories",
        kinds: &[Kind::SearchPaths],
        always: &[
            Code("#include \"order.h\""),
            Value("ORDER"),
            File(
                "o1/order.h",
                "#define ORDER 1\nstatic int idle_in_header;\n",
            ),
            File("o2/order.h", "#define ORDER 2\n"),
        ],
        states: &[
            &[Flags("-Io1 -Io2")],
            &[Flags("-isystem o1")],
            &[Flags("-isystem o1 -Io2")],
            &[Flags("-Io1 -Xcompiler -iquote,o2")],
        ],
        ..ANY_CALL
    },
    Change {
        name: "search path in variables",
        kinds: &[Kind::SearchPaths],
        always: &[
            Flags("-Xcompiler -idirafter,last"),
            Code("#include <by_variable.h>"),
            Value("BY_VARIABLE"),
            File("last/by_variable.h", "#define BY_VARIABLE 0\n"),
            File("e2/by_variable.h", "#define BY_VARIABLE 2\n"),
        ],
        states: &[
            &[],
            &[Variable("CPATH", "e1:{root}/e2")],
            &[
                Variable("CPATH", "e1:{root}/e2"),
                File("e1/by_variable.h", "#define BY_VARIABLE 1\n"),
            ],
            &[
                Variable("C_INCLUDE_PATH", "e2"),
                Variable("CPLUS_INCLUDE_PATH", "e2"),
            ],
        ],
        ..ANY_CALL
    },
    Change {
        name: "header between an include_next and its target",
        kinds: &[Kind::SearchPaths],
        always: &[
            Flags("-isystem n1 -isystem n2 -isystem n3"),
            Code("#include <next.h>"),
            Value("NEXT"),
            File("n1/next.h", "#include_next <next.h>\n"),
            File("n3/next.h", "#define NEXT 3\n"),
        ],
        states: &[&[], &[File("n2/next.h", "#define NEXT 2\n")]],
        ..ANY_CALL
    },
    // gcc does not check that a precompiled header was made from the header that it stands for.
    Change {
        name: "precompiled header on the search path",
        kinds: &[Kind::Precompiled],
        jobs: HOST_JOBS,
        family: Some(Family::Gcc),
        always: &[
            Flags("-Ipch -Iplain -Xcompiler -O2"),
            Code("#include \"all.h\""),
            Value("ALL"),
            Directory("pch"),
            File("plain/all.h", "#define ALL 0\n"),
            File("all1.h", "#define ALL 1\n"),
            File("all2.h", "#define ALL 2\n"),
        ],
        states: &[
            &[],
            &[Made("pch/all.h.gch", PRECOMPILE_FIRST), BYPASS],
            &[Made("pch/all.h.gch", PRECOMPILE_SECOND), BYPASS],
            &[
                File("pch/all.h.gch", "This is no precompiled header.\n"),
                Allows(Treatment::NoRecord),
            ],
            &[Made("pch/all.h.gch/variant", PRECOMPILE_FIRST), BYPASS],
            &[Made("plain/all.h.gch", PRECOMPILE_SECOND), BYPASS],
        ],
    },
    Change {
        name: "precompiled header for a forced include",
        kinds: &[Kind::Precompiled],
        jobs: HOST_JOBS,
        always: &[
            Flags("-include all.h -Xcompiler -O2"),
            Value("ALL"),
            File("all.h", "#define ALL 0\n"),
            File("all1.h", "#define ALL 1\n"),
            File("all2.h", "#define ALL 2\n"),
        ],
        states: &[
            &[],
            &[Made("all.h.gch", PRECOMPILE_FIRST), BYPASS],
            &[Made("all.h.gch", PRECOMPILE_SECOND), BYPASS],
        ],
        ..ANY_CALL
    },
];

const BEHIND: Fact = File("behind/passed.h", "#define PASSED 1\n");
const OTHERWISE: Fact = File("otherwise/passed.h", "#define PASSED 2\n");
const PRECOMPILE_FIRST: &str = "{compiler} -O2 -g -x {language}-header all1.h";
const PRECOMPILE_SECOND: &str = "{compiler} -O2 -g -x {language}-header all2.h";
