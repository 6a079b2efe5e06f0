//! The sources and the flags that the random edits choose from, for nvcc and for gcc and clang.

use std::path::PathBuf;

use crate::support::*;

pub struct Subject {
    pub compiler: PathBuf,
    pub source: &'static str,
    /// The second call compiles a copy under this name, which comes to its headers through one of its own.
    pub twin: Option<&'static str>,
    /// Each place in the sources, and what can stand there.
    pub places: &'static [(&'static str, &'static [&'static str])],
    /// A call takes one item from each group.
    pub flags: &'static [&'static [&'static str]],
}

impl Subject {
    pub fn cuda() -> Self {
        Self {
            compiler: nvcc(),
            source: "a.cu",
            twin: None,
            places: CUDA_PLACES,
            flags: CUDA_FLAGS,
        }
    }

    pub fn cuda_pair() -> Self {
        Self {
            twin: Some("another_source.cu"),
            ..Self::cuda()
        }
    }

    pub fn host(compiler: &str) -> Self {
        Self {
            compiler: which(compiler),
            source: "a.c",
            twin: None,
            places: HOST_PLACES,
            flags: HOST_FLAGS,
        }
    }
}

const CUDA_PLACES: &[(&str, &[&str])] = &[
    ("a.cu", &["", "// A comment.\n", "\n\n\n\n\n\n\n\n\n\n\n\n"]),
    (
        "a.cu",
        &[
            "#include <gain.h>\n#if __has_include(\"bias.h\")\n#include \"bias.h\"\n#else\n#define BIAS 0\n#endif\n",
        ],
    ),
    (
        "a.cu",
        &[
            "int first() { return 1; }\n",
            "int first() { return 2; }\n",
            "int renamed() { return 1; }\n",
        ],
    ),
    (
        "a.cu",
        &["namespace { __global__ void hidden(float* v) {\n"],
    ),
    (
        "a.cu",
        &[
            "*v = GAIN + BIAS;\n",
            "*v = *v / GAIN;\n\nv[1] = BIAS;\n",
            "*v = __LINE__;\n",
            "int never_used; *v = 1;\n",
        ],
    ),
    (
        "a.cu",
        &["} }\nvoid start(float* v) { hidden<<<1, 1>>>(v); }\n"],
    ),
    (
        "a.cu",
        &[
            "",
            "",
            "int unused(int parameter) { return 0; }\n",
            "int list[] = {__CUDA_ARCH_LIST__};\n",
            "int here(int line = __builtin_LINE()) { return line; }\nint line = here();\n",
        ],
    ),
    (
        "a.cu",
        &[
            "",
            "",
            "",
            "",
            "",
            "",
            "",
            "// A late comment.\n",
            "broken\n",
        ],
    ),
    (
        "second/gain.h",
        &[
            "",
            "// A comment.\n",
            "inline int helper(int parameter) { return 1; }\n",
        ],
    ),
    (
        "second/gain.h",
        &[
            "",
            "__device__ inline void idle(int parameter) { int never_used; }\n",
        ],
    ),
    ("second/gain.h", &["#define GAIN 3\n", "#define GAIN 4\n"]),
    ("first/gain.h", &["", "", "#define GAIN 5\n"]),
    ("bias.h", &["", "#define BIAS 1\n"]),
];

const CUDA_FLAGS: &[&[&str]] = &[
    &[
        SM80,
        SM80,
        "-arch=sm_90",
        "-gencode arch=compute_80,code=sm_80 -gencode arch=compute_90,code=sm_90",
    ],
    &["-c", "-c", "-c", "-dc", "-fatbin"],
    &["", "", "", "-g", "-lineinfo", "--use_fast_math", "-O2"],
    &[
        "",
        "-DUNUSED=1",
        "-Xcompiler -Wunused-parameter",
        "-MD",
        "-t 3",
    ],
];

const HOST_PLACES: &[(&str, &[&str])] = &[
    ("a.c", &["", "// A comment.\n", "#include <stdio.h>\n"]),
    (
        "a.c",
        &[
            "#include <gain.h>\n#if __has_include(\"bias.h\")\n#include \"bias.h\"\n#else\n#define BIAS 0\n#endif\n",
        ],
    ),
    (
        "a.c",
        &[
            "int value(int x) { return x * GAIN + BIAS; }\n",
            "int value(int x) { return  __LINE__; }\n",
            "int value(int x) { switch (x) { case 1: x++; /* fall through */\ncase 2: return x; } return 0; }\n",
            "int value(int x) { switch (x) { case 1: x++; /* go on */\ncase 2: return x; } return 0; }\n",
        ],
    ),
    (
        "a.c",
        &[
            "",
            "",
            "",
            "",
            "",
            "#if UNDEFINED\n#endif\n",
            "broken;;(\n",
            "#include <missing.h>\n",
        ],
    ),
    (
        "second/gain.h",
        &[
            "",
            "// A comment.\n",
            "/* Another. */\n",
            "#define UNUSED 2\n",
            "#define x x\n",
            "static int idle(int parameter) { return 1; }\n",
        ],
    ),
    ("second/gain.h", &["#define GAIN 3\n", "#define GAIN 4\n"]),
    ("first/gain.h", &["", "", "#define GAIN 5\n"]),
    ("bias.h", &["", "#define BIAS 1\n"]),
];

const HOST_FLAGS: &[&[&str]] = &[
    &[
        "-c",
        "-c",
        "-c -x c++",
        "-c -fstack-usage",
        "-c -gsplit-dwarf",
        "-S",
        "-c -frecord-gcc-switches",
    ],
    &[
        "",
        "-g",
        "-O2",
        "-g3 -O1",
        "-fsanitize=undefined",
        "-march=native",
    ],
    &[
        "",
        "-DUNUSED=1",
        "-DUNUSED=2 -Inowhere",
        "-Wall -Wextra -Wundef",
        "-Wextra -fdiagnostics-color=always",
    ],
    &["", "-MD", "-MMD -MP", "-MD -MT target"],
];
