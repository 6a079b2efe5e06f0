//! These changes alter a call's variables, its checkout, and the macros that its pragmas use.

use super::super::facts::Fact::{self, *};
use super::super::facts::{ANY_CALL, Change, Family, HOST_JOBS, OBJECT_JOBS};
use super::super::kinds::Kind;

pub const CHANGES: &[Change] = &[
    Change {
        name: "PWD in debug information",
        kinds: &[Kind::Variables, Kind::Debug],
        jobs: OBJECT_JOBS,
        always: &[Flags("-Xcompiler -g"), Checkout("one"), Link("here", ".")],
        states: &[
            &[Variable("PWD", "{root}")],
            &[Variable("PWD", "{root}/here")],
            &[Variable("PWD", "/proc/self/cwd")],
            &[Variable("PWD", "/")],
        ],
        ..ANY_CALL
    },
    // gcc's quotation marks depend on the locale.
    Change {
        name: "locale of a warning",
        kinds: &[Kind::Variables],
        jobs: OBJECT_JOBS,
        family: Some(Family::Gcc),
        always: &[
            Flags("-Xcompiler -Wunused-parameter"),
            Code("int ignores(int parameter) { return 0; }"),
        ],
        states: &[
            &[],
            &[Variable("LANG", "C.UTF-8")],
            &[Variable("LANG", "C.UTF-8"), Variable("LC_ALL", "C")],
        ],
    },
    Change {
        name: "flags in variables",
        kinds: &[Kind::Variables],
        always: &[
            Code("#ifndef ADDED\n#define ADDED 0\n#endif"),
            Value("ADDED"),
        ],
        states: &[
            &[],
            &[Variable("NVCC_APPEND_FLAGS", "-DADDED=1")],
            &[
                Variable("NVCC_PREPEND_FLAGS", "-optf added.txt"),
                File("added.txt", "-DADDED=2\n"),
            ],
            &[
                Variable("NVCC_PREPEND_FLAGS", "-optf added.txt"),
                File("added.txt", "-DADDED=3\n"),
            ],
        ],
        ..ANY_CALL
    },
    Change {
        name: "checkouts that name themselves",
        kinds: &[Kind::Checkouts],
        always: &[
            Flags("-I{root}/own"),
            Code("#include <own.h>"),
            Value("OWN"),
            OWN_HEADER,
        ],
        states: CHECKOUTS,
        ..ANY_CALL
    },
    Change {
        name: "checkouts with bases, and a warning",
        kinds: &[Kind::Checkouts],
        always: &[
            BASES,
            Flags("-I{root}/noisy -Xcompiler -Wunused-parameter"),
            Code("#include <noisy.h>"),
            File(
                "noisy/noisy.h",
                "#warning from a header\nint noisy(int parameter) { return 0; }\n",
            ),
        ],
        states: CHECKOUTS,
        ..ANY_CALL
    },
    Change {
        name: "checkouts with bases, whose links differ",
        kinds: &[Kind::Checkouts, Kind::Links],
        always: &[
            BASES,
            Flags("-isystem {root}/third-party"),
            Code("#include <dep/dep.h>"),
            Value("DEP"),
            File("d1/dep.h", "#include \"version.h\"\n"),
            File("d2/dep.h", "#include \"version.h\"\n"),
            File("d1/version.h", "#define DEP 1\n"),
            File("d2/version.h", "#define DEP 2\n"),
        ],
        states: &[
            &[Checkout("one"), Link("third-party/dep", "../d1")],
            &[Checkout("two"), Link("third-party/dep", "../d2")],
            &[Checkout("two"), Link("third-party/dep", "{root}/d1")],
        ],
        ..ANY_CALL
    },
    // clang expands these macros when it compiles, but not when it only preprocesses.
    Change {
        name: "macros in clang's pragmas",
        kinds: &[Kind::Pragmas, Kind::Clang],
        jobs: HOST_JOBS,
        family: Some(Family::Clang),
        always: &[
            Flags("-Xcompiler -O2 -I."),
            Code("#include \"packing.h\""),
            Code("#pragma pack(push, PACK)\nstruct packed { char c; long l; };\n#pragma pack(pop)"),
            Code(
                "void fill(volatile int* v, int n) {\n#pragma unroll TIMES\nwhile (n--) *v = n; }",
            ),
            Value("sizeof(struct packed)"),
        ],
        states: &[
            &[Flags("-DPACK=1"), File("packing.h", "#define TIMES 2\n")],
            &[Flags("-DPACK=8"), File("packing.h", "#define TIMES 2\n")],
            &[Flags("-DPACK=8"), File("packing.h", "#define TIMES 4\n")],
        ],
    },
    Change {
        name: "macro in a pragma's message",
        kinds: &[Kind::Pragmas],
        always: &[Code("#pragma message(NOTICE)")],
        states: &[
            &[Flags(r#"'-DNOTICE="first"'"#)],
            &[Flags(r#"'-DNOTICE="second"'"#)],
        ],
        ..ANY_CALL
    },
];

const BASES: Fact = Variable("NVCACHE_BASEDIRS", "{root}");
const OWN_HEADER: Fact = File("own/own.h", "enum { OWN = sizeof __FILE__ };\n");
const CHECKOUTS: &[&[Fact]] = &[&[Checkout("one")], &[Checkout("two")], &[Checkout("josé")]];
