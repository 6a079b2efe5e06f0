//! These changes move symbolic links in the paths of headers, directories, sources and compilers.

use super::super::facts::Fact::*;
use super::super::facts::{ANY_CALL, Change, Treatment};
use super::super::kinds::Kind;

pub const CHANGES: &[Change] = &[
    // gcc names a system header by its real path if that is shorter. The umbrella header is the
    // same in each version, so only the path tells them apart.
    Change {
        name: "link under a system directory",
        kinds: &[Kind::Links],
        always: &[
            Flags("-isystem {root}/system-include"),
            Code("#include <Lib/Dense>"),
            Value("LIB"),
            File("l1/Dense", "#include \"Core\"\n"),
            File("l2/Dense", "#include \"Core\"\n"),
            File("l1/Core", "#define LIB 1\n"),
            File("l2/Core", "#define LIB 2\n"),
            File("l3/Dense", "#include \"Core\"\n"),
            File("l3/Core", "#define LIB 2\n"),
        ],
        states: &[
            &[Link("system-include/Lib", "../l1")],
            &[Link("system-include/Lib", "../l2")],
            &[Link("system-include/Lib", "{root}/l3")],
            &[
                File("system-include/Lib/Dense", "#include \"Core\"\n"),
                File("system-include/Lib/Core", "#define LIB 4\n"),
            ],
        ],
        ..ANY_CALL
    },
    Change {
        name: "chain of links to a system directory",
        kinds: &[Kind::Links],
        always: &[
            Flags("-isystem {root}/installed/include"),
            Code("#include <chain.h>"),
            Value("CHAIN"),
            Link("installed", "alternatives/chosen"),
            File("c1/include/chain.h", "#include \"detail.h\"\n"),
            File("c2/include/chain.h", "#include \"detail.h\"\n"),
            File("c1/include/detail.h", "#define CHAIN 1\n"),
            File("c2/include/detail.h", "#define CHAIN 2\n"),
        ],
        states: &[
            &[Link("alternatives/chosen", "../c1")],
            &[Link("alternatives/chosen", "../c2")],
            &[
                Link("alternatives/chosen", "latest"),
                Link("alternatives/latest", "../c1"),
            ],
        ],
        ..ANY_CALL
    },
    Change {
        name: "system header that is a link",
        kinds: &[Kind::Links],
        always: &[
            Flags("-isystem {root}/linked-headers"),
            Code("#include <linked.h>"),
            Value("LINKED"),
            File("linked-headers/near.h", "#define LINKED 3\n"),
            File("h1/linked.h", "#include \"near.h\"\n"),
            File("h2/linked.h", "#include \"near.h\"\n"),
            File("h1/near.h", "#define LINKED 1\n"),
            File("h2/near.h", "#define LINKED 2\n"),
        ],
        states: &[
            &[Link("linked-headers/linked.h", "../h1/linked.h")],
            &[Link("linked-headers/linked.h", "../h2/linked.h")],
            &[File("linked-headers/linked.h", "#include \"near.h\"\n")],
        ],
        ..ANY_CALL
    },
    Change {
        name: "include directory that is a link, left by ..",
        kinds: &[Kind::Links],
        always: &[
            Flags("-Icurrent"),
            Code("#include <up.h>"),
            Value("UP"),
            File("u1/inner/up.h", "#include \"../above.h\"\n"),
            File("u2/inner/up.h", "#include \"../above.h\"\n"),
            File("u1/above.h", "#define UP 1\n"),
            File("u2/above.h", "#define UP 2\n"),
        ],
        states: &[
            &[Link("current", "u1/inner")],
            &[Link("current", "u2/inner")],
        ],
        ..ANY_CALL
    },
    Change {
        name: "dangling link on the search path",
        kinds: &[Kind::Links],
        always: &[
            Flags("-I{root}/early -isystem late"),
            Code("#include <dangling.h>"),
            Value("DANGLING"),
            Link("early/dangling.h", "../generated/dangling.h"),
            File("late/dangling.h", "#define DANGLING 1\n"),
        ],
        states: &[&[], &[File("generated/dangling.h", "#define DANGLING 2\n")]],
        ..ANY_CALL
    },
    // The compiler drops an `-I` directory that is also a system one, which changes the order.
    Change {
        name: "include directory that becomes a system directory",
        kinds: &[Kind::Links],
        always: &[
            Flags("-Ialias -Imiddle -isystem vendor"),
            Code("#include <twin.h>"),
            Value("TWIN"),
            File("vendor/twin.h", "#define TWIN 1\n"),
            File("copy/twin.h", "#define TWIN 1\n"),
            File("middle/twin.h", "#define TWIN 2\n"),
        ],
        states: &[&[Link("alias", "copy")], &[Link("alias", "vendor")]],
        ..ANY_CALL
    },
    Change {
        name: "link in the source's path",
        kinds: &[Kind::Links],
        always: &[
            Source("src/a.{extension}"),
            Code("#include \"beside.h\""),
            Value("BESIDE"),
            File("s1/a.{extension}", "{source}"),
            File("s2/a.{extension}", "{source}"),
            File("s1/beside.h", "#define BESIDE 1\n"),
            File("s2/beside.h", "#define BESIDE 2\n"),
        ],
        states: &[
            &[Link("src", "s1")],
            &[Link("src", "s2")],
            &[
                Link("src/a.{extension}", "../s1/a.{extension}"),
                File("src/beside.h", "#define BESIDE 3\n"),
            ],
            &[
                Link("src/a.{extension}", "../s2/a.{extension}"),
                File("src/beside.h", "#define BESIDE 3\n"),
            ],
        ],
        ..ANY_CALL
    },
    Change {
        name: "link in the host compiler's path",
        kinds: &[Kind::Links],
        always: &[
            HostCompiler("{root}/host/{driver}"),
            Code("#ifndef HOST\n#define HOST 0\n#endif"),
            Value("HOST"),
            Link("host0/{driver}", "{compiler}"),
            Script("host1/{driver}", "exec {compiler} -DHOST=1 \"$@\""),
            Script("host2/{driver}", "exec {compiler} -DHOST=2 \"$@\""),
        ],
        states: &[
            &[Link("host", "host0")],
            &[Link("host", "host1")],
            &[Link("host", "host2")],
        ],
        ..ANY_CALL
    },
    Change {
        name: "link in nvcc's path",
        kinds: &[Kind::Links],
        always: &[
            Nvcc("{root}/cuda/bin/nvcc"),
            Code("#ifndef SITE_NVCC\n#define SITE_NVCC 0\n#endif"),
            Value("SITE_NVCC"),
            Script("site-cuda/bin/nvcc", "exec {nvcc} -DSITE_NVCC=1 \"$@\""),
        ],
        states: &[
            &[Link("cuda", "{toolkit}")],
            &[Link("cuda", "site-cuda"), Allows(Treatment::Bypass)],
        ],
        ..ANY_CALL
    },
];
