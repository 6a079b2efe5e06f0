//! These changes alter which programs compile, and what stands between nvcc and them.

use super::super::facts::Fact::{self, *};
use super::super::facts::{ANY_CALL, Change, Family, Job, OBJECT_JOBS, Treatment};
use super::super::kinds::Kind;

pub const CHANGES: &[Change] = &[
    Change {
        name: "host compiler that appears on PATH",
        kinds: &[Kind::Compilers],
        always: &[
            HostCompiler("{driver}"),
            Variable("PATH", "{root}/local/bin:{path}"),
            Code("#ifndef LOCAL\n#define LOCAL 0\n#endif"),
            Value("LOCAL"),
        ],
        states: &[
            &[],
            &[Script(
                "local/bin/{driver}",
                "exec {compiler} -DLOCAL=1 \"$@\"",
            )],
            &[Script(
                "local/bin/{driver}",
                "exec {compiler} -DLOCAL=2 \"$@\"",
            )],
        ],
        ..ANY_CALL
    },
    Change {
        name: "gcc and clang under one name",
        kinds: &[Kind::Compilers, Kind::Clang],
        family: Some(Family::Clang),
        always: &[HostCompiler("{root}/system/c++"), Value("__GNUC__")],
        states: &[
            &[Link("system/c++", "{gcc}")],
            &[Link("system/c++", "{compiler}")],
        ],
        ..ANY_CALL
    },
    Change {
        name: "files that appear in a -B directory",
        kinds: &[Kind::Compilers],
        jobs: OBJECT_JOBS,
        family: Some(Family::Gcc),
        always: &[
            Flags("-Xcompiler -B{root}/prefix/ -Xcompiler -idirafter,untuned"),
            Code("#include <tuned.h>"),
            Value("TUNED"),
            Directory("prefix"),
            File(
                "untuned/tuned.h",
                "#ifndef TUNED\n#define TUNED 0\n#endif\n",
            ),
        ],
        states: &[
            &[],
            &[File("prefix/include/tuned.h", "#define TUNED 1\n")],
            &[File("prefix/specs", "*cpp:\n+ -DTUNED=2\n\n")],
            &[
                Script("prefix/as", "exec as --defsym tuned=3 \"$@\""),
                NO_RECORD,
            ],
        ],
    },
    Change {
        name: "assembler that appears in COMPILER_PATH",
        kinds: &[Kind::Compilers],
        jobs: OBJECT_JOBS,
        family: Some(Family::Gcc),
        always: &[
            Variable("COMPILER_PATH", "{root}/programs"),
            Directory("programs"),
        ],
        states: &[
            &[],
            &[
                Script("programs/as", "exec as --defsym site=1 \"$@\""),
                NO_RECORD,
            ],
            &[
                Script("programs/as", "exec as --defsym site=2 \"$@\""),
                NO_RECORD,
            ],
        ],
    },
    // clang takes the C++ library of the newest GCC that it finds.
    Change {
        name: "newer GCC beside clang",
        kinds: &[Kind::Compilers, Kind::Clang],
        jobs: &[Job::Cpp],
        family: Some(Family::Clang),
        always: &[
            Flags("-Xcompiler --sysroot={root}/sysroot"),
            Code("#include <release>"),
            Value("RELEASE"),
            File("sysroot/usr/lib/gcc/{machine}-linux-gnu/11/crtbegin.o", ""),
            File("sysroot/usr/include/c++/11/release", "#define RELEASE 11\n"),
        ],
        states: &[
            &[],
            &[
                File("sysroot/usr/lib/gcc/{machine}-linux-gnu/12/crtbegin.o", ""),
                File("sysroot/usr/include/c++/12/release", "#define RELEASE 12\n"),
            ],
        ],
    },
    Change {
        name: "script that hides its flags from -v",
        kinds: &[Kind::Wrappers],
        always: &[
            WRAPPER,
            Script("wrap/{driver}", HIDING_SCRIPT),
            LEVEL,
            NO_RECORD,
        ],
        states: SITE_FLAGS,
        ..ANY_CALL
    },
    Change {
        name: "program that hides its flags from -v",
        kinds: &[Kind::Wrappers],
        always: &[
            WRAPPER,
            File("wrap.c", HIDING_PROGRAM),
            Made("wrap/{driver}", "gcc wrap.c"),
            LEVEL,
            NO_RECORD,
        ],
        states: SITE_FLAGS,
        ..ANY_CALL
    },
    Change {
        name: "script that adds flags from a file, but not to -E",
        kinds: &[Kind::Wrappers],
        jobs: OBJECT_JOBS,
        always: &[
            WRAPPER,
            Script("wrap/{driver}", COMPILE_ONLY_SCRIPT),
            NO_RECORD,
        ],
        states: &[
            &[File("site.flags", "-O1")],
            &[File("site.flags", "-O1 -ffunction-sections")],
        ],
        ..ANY_CALL
    },
    Change {
        name: "program named nvcc that dispatches",
        kinds: &[Kind::Wrappers],
        always: &[
            Nvcc("{root}/manager/bin/nvcc"),
            File("dispatch.c", DISPATCHER),
            Made("manager/bin/nvcc", "gcc dispatch.c"),
            Script("other-nvcc", "exec {nvcc} -DCHOSEN=1 \"$@\""),
            Code("#ifndef CHOSEN\n#define CHOSEN 0\n#endif"),
            Value("CHOSEN"),
            Allows(Treatment::Bypass),
        ],
        states: &[
            &[Variable("CHOSEN_NVCC", "{nvcc}")],
            &[Variable("CHOSEN_NVCC", "{root}/other-nvcc")],
        ],
        ..ANY_CALL
    },
];

const NO_RECORD: Fact = Allows(Treatment::NoRecord);
const WRAPPER: Fact = HostCompiler("{root}/wrap/{driver}");
const LEVEL: Fact = Value("LEVEL");
const SITE_FLAGS: &[&[Fact]] = &[
    &[Variable("SITE_FLAG", "-DLEVEL=1")],
    &[Variable("SITE_FLAG", "-DLEVEL=2")],
];

/// Spack's wrapper takes a call with `-v` for a question about the version, as this one does.
const HIDING_SCRIPT: &str = r#"case " $* " in *" -v "*) exec {compiler} "$@" ;; esac
exec {compiler} $SITE_FLAG "$@""#;

const COMPILE_ONLY_SCRIPT: &str = r#"case " $* " in
    *" -v "* | *" -E "* | *" -### "*) exec {compiler} "$@"
esac
exec {compiler} "$@" $(cat {root}/site.flags)"#;

const HIDING_PROGRAM: &str = r#"#include <stdlib.h>
#include <string.h>
#include <unistd.h>
int main(int count, char **given) {
    char **words = calloc(count + 2, sizeof *words);
    words[0] = "{compiler}";
    words[count] = getenv("SITE_FLAG");
    for (int index = 1; index < count; index++) {
        words[index] = given[index];
        if (!strcmp(given[index], "-v")) words[count] = NULL;
    }
    return execv(words[0], words);
}
"#;

const DISPATCHER: &str = r#"#include <stdlib.h>
#include <unistd.h>
int main(int count, char **words) {
    words[0] = getenv("CHOSEN_NVCC");
    return execv(words[0], words);
}
"#;
