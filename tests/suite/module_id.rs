//! Host and device symbols agree, whatever was reused, and ids repeat without colliding.

use std::collections::BTreeSet;
use std::fs;

use bstr::{BString, ByteSlice};

use crate::support::oracle::{Observation, with_blank_endings};
use crate::support::*;

/// Has no external definition, so nvcc's id for it ends in a process id.
const ANONYMOUS: &str = "namespace { __device__ int total; __global__ void count(int* p) { *p = ++total; } }
static __constant__ int table[2];
static struct Early { Early() { count<<<1, 1>>>(nullptr); cudaMemcpyToSymbol(table, this, 1); } } early;
";

fn kernel_names(facts: &Observation, section: &str) -> BTreeSet<BString> {
    let bytes = &facts
        .iter()
        .find(|(name, _)| name.ends_with(section))
        .unwrap()
        .1;
    let name_at = |at: usize| {
        bytes[at..]
            .split_once_str("5countEPi")
            .map(|(name, _)| name)
            .filter(|name| !name.contains(&0))
            .map(BString::from)
    };
    bytes
        .find_iter("_GLOBAL__N_")
        .filter_map(name_at)
        .filter(|name| {
            name.iter()
                .all(|&byte| byte.is_ascii_alphanumeric() || byte == b'_')
        })
        .collect()
}

/// nvcc's own commands, with the id that nvcache chose in place of a generated one.
pub fn replay_with_the_same_id(project: &Project, args: &str) -> (Observation, Observation) {
    let log = project.path("../id.log");
    let _ = fs::remove_file(&log);
    let cached = project.observe(project.launcher(args).env("NVCACHE_LOG", &log));
    let log = fs::read(log).unwrap();
    let Some(id) = log
        .lines()
        .find_map(|line| line.split_once_str("repeatable module id "))
    else {
        return (project.plain(args), cached);
    };
    let dry_run = succeed(&mut project.command(nvcc(), format!("--dryrun {args}"))).stderr;
    let mut script = String::from("set -e\n");
    for line in text(&dry_run)
        .lines()
        .filter_map(|line| line.strip_prefix("#$ "))
    {
        if let Some((_, file)) = line.split_once("--gen_module_id_file --module_id_file_name ") {
            script += &format!(
                "printf {} >{}\n",
                id.1.as_bstr(),
                file.split(' ').next().unwrap()
            );
        }
        script += &match line.split_once('=') {
            Some((name @ ("PATH" | "CICC_PATH" | "NVVMIR_LIBRARY_DIR"), value)) => {
                format!("export {name}='{value}'\n")
            }
            Some((name, _)) if !name.contains(' ') => String::new(),
            _ if line.starts_with("rm ") => String::new(),
            _ => line.replace("--gen_module_id_file ", "") + "\n",
        };
    }
    (
        project.observe(project.command("sh", "-c").arg(script)),
        cached,
    )
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn results_are_those_of_nvccs_commands_with_the_same_id() {
    for mode in ["-c", "-dc", "-ptx", "-cubin"] {
        let project = Project::new(ANONYMOUS);
        let args = format!("-arch=sm_80 -Xfatbin=-compress=false {mode} a.cu");
        let (expected, cached) = replay_with_the_same_id(&project, &args);
        let [expected, cached] = [expected, cached].map(with_blank_endings);
        oracle::assert_same(&expected, &cached, mode);
    }
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn every_mixture_of_hits_and_misses_agrees() {
    let project = Project::new(ANONYMOUS);
    let args = format!("-Xfatbin=-compress=false {OBJECT}");
    let first = with_blank_endings(project.observe(&mut project.launcher(&args)));
    let entries = project.last_call()["entries"].as_array().unwrap().clone();
    let (call, stages) = entries.split_last().unwrap();
    assert!(
        stages.len() >= 4,
        "cudafe++, cicc, ptxas and the host compile"
    );
    for removed in 0..1 << stages.len() {
        let chosen = stages
            .iter()
            .enumerate()
            .filter(|(index, _)| removed >> index & 1 == 1)
            .map(|(_, id)| id);
        for id in chosen.chain([call]) {
            let _ = fs::remove_file(project.record_file(id));
        }
        let mixed = project.observe(&mut project.launcher(&args));
        // On a busy machine fatbinary is slow enough to have an entry too, but it is not among
        // the compilers.
        assert!((project.ran().len() + stages.len() - 4) as u32 >= u32::count_ones(removed));
        let registered = kernel_names(&mixed, " .rodata");
        assert_eq!(registered.len(), 1);
        assert_eq!(&registered, &kernel_names(&mixed, " .nv_fatbin"));
        assert!(
            with_blank_endings(mixed) == first,
            "removing {removed:04b} changed the object"
        );
    }
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn ids_repeat_across_caches_and_edits() {
    let project = Project::new(ANONYMOUS);
    let args = format!("-Xfatbin=-compress=false {OBJECT}");
    let before = kernel_names(&project.observe(&mut project.launcher(&args)), " .rodata");
    project.cli("clear");
    project.write(
        "a.cu",
        format!("{ANONYMOUS}static int later = cudaDeviceSynchronize();\n"),
    );
    assert_eq!(
        kernel_names(&project.observe(&mut project.launcher(&args)), " .rodata"),
        before
    );
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn objects_from_one_source_link_together() {
    let mut project = Project::new(ANONYMOUS);
    project.write("main.cpp", "int main() {}\n");
    project.write("other/a.cu", ANONYMOUS);
    let libraries = format!(
        "-L{}",
        nvcc().parent().unwrap().with_file_name("lib").display()
    );
    for (mode, bases) in [("-c", ""), ("-dc", project.dir.clone().to_str().unwrap())] {
        project.set("NVCACHE_BASEDIRS", bases);
        for (source, object) in [
            ("a.cu", "a.o"),
            ("a.cu", "other/a.o"),
            ("other/a.cu", "b.o"),
        ] {
            project.build(&format!("-arch=sm_80 {mode} {source} -o {object}"));
        }
        succeed(&mut project.command(
            nvcc(),
            format!("-arch=sm_80 a.o other/a.o b.o main.cpp {libraries} -o app"),
        ));
    }
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn an_edit_of_a_header_that_changes_no_code_runs_no_device_compiler() {
    for mode in ["-c", "-dc"] {
        let mut project = Project::new(&format!("#include \"a.h\"\n{ANONYMOUS}"));
        project.set("NVCACHE_SHORTCUTS", "always");
        for header in ["", "inline int helper() { return 1; }\n"] {
            project.write("a.h", header);
            project.prime(&format!("-arch=sm_80 {mode} a.cu"));
        }
        let reused = project.reused();
        assert!(reused.contains(&"cicc".into()) && reused.contains(&"ptxas".into()));
    }
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn relocatable_code_has_one_id_on_the_host_and_the_device() {
    let project = Project::new(ANONYMOUS);
    let args = "-arch=sm_80 -Xfatbin=-compress=false -dc a.cu";
    let [first, second] = [(); 2].map(|()| project.observe_cached(args));
    assert_eq!(project.last_call()["outcome"], "hit");
    for object in [&first, &second] {
        let registered = kernel_names(object, " .rodata");
        assert_eq!(registered.len(), 1);
        assert!(kernel_names(object, " __nv_relfatbin") == registered);
    }
    assert_ne!(
        kernel_names(&first, " .rodata"),
        kernel_names(&second, " .rodata")
    );
}

/// Every kind of device symbol that host code can use without an external definition.
const INTERNAL_SYMBOLS: &str = r#"
static __device__ int plain;
static __constant__ int table[2];
static __managed__ int managed;
extern __device__ int elsewhere;
extern "C" { static __global__ void unmangled() {} }
namespace { struct Hidden {}; template<class T> __device__ T of_type; __global__ void unnamed() {} }
namespace v2 { namespace { __constant__ int deep; } static __global__ void inner(Hidden) {} }
template<class T> __global__ void generic(T) { plain = managed; }
// The name of the namespace is 39 to 44 bytes long, so a new id moves it past these in its table.
static __global__ void a_kernel_with_a_name_of_forty_two_bytes___() {}
static __global__ void a_kernel_with_a_name_of_forty_three_bytes__() {}
static void use() {
    unmangled<<<1, 1>>>(); unnamed<<<1, 1>>>(); v2::inner<<<1, 1>>>({});
    generic<<<1, 1>>>(Hidden()); generic<<<1, 1>>>([] __device__ {});
    a_kernel_with_a_name_of_forty_two_bytes___<<<1, 1>>>();
    a_kernel_with_a_name_of_forty_three_bytes__<<<1, 1>>>();
    const void* symbols[] = {&plain, table, &managed, &elsewhere, &of_type<Hidden>, &v2::deep};
    for (const void* symbol : symbols) cudaMemcpyToSymbol(symbol, "", 1);
}
static int early = (use(), 0);
"#;

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn a_swapped_id_gives_the_source_of_a_second_run() {
    let defined_here = INTERNAL_SYMBOLS.replace("extern __device__", "static __device__");
    for (mode, source) in [
        ("-dc", INTERNAL_SYMBOLS),
        ("-dc -G", INTERNAL_SYMBOLS),
        ("-ewp -lineinfo -c", &defined_here),
    ] {
        let mut project = Project::new(source);
        let args = format!("-arch=sm_80 -Xfatbin=-compress=false --extended-lambda {mode} a.cu");
        // Without this shortcut, the host compile is reused only for the very same source.
        project.set("NVCACHE_SHORTCUTS", "always,-line-numbers");
        let swapped = with_blank_endings(project.observe(&mut project.launcher(&args)));
        let ran = project.ran();
        assert_eq!(ran, ["cicc", "cudafe++", "host compile", "ptxas"], "{mode}");

        project.set("NVCACHE_SHORTCUTS", "always,-line-numbers,-swap-module-id");
        let run_again = with_blank_endings(project.observe(&mut project.launcher(&args)));
        assert_eq!(project.ran(), ["cudafe++"], "{mode}");
        oracle::assert_same(&run_again, &swapped, mode);
    }
}

/// In relocatable code, CUDA 12 and later choose the id at the launch, before they have seen `run`.
const LAUNCH_FIRST: &str = "static __device__ int total;
static __global__ void count() { ++total; }
static void launch() { count<<<1, 1>>>(); }
void run() { launch(); }
";
const RELOCATABLE: [&str; 2] = ["-arch=sm_80 -dc a.cu", "-arch=sm_80 -dlto -dc a.cu"];

fn repeats_its_id(compile: impl Fn() -> Observation) -> bool {
    let module_id = || {
        let mut facts = compile().into_iter();
        let section = facts.find(|(name, _)| name.ends_with(" __nv_module_id"));
        section.unwrap().1
    };
    module_id() == module_id()
}

/// Two shared libraries that were built in turn from one object's path must not share an id.
#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn an_object_with_a_strong_definition_repeats_its_id_only_if_nvccs_does() {
    for args in RELOCATABLE {
        let project = Project::new(LAUNCH_FIRST);
        let repeats = repeats_its_id(|| project.plain(args));
        let cached = || project.observe(&mut project.launcher(args));
        assert_eq!(repeats_its_id(cached), repeats, "{args}");
        if args.contains("-dlto") && !repeats {
            project.assert_outcome("bypassed");
            assert!(project.cli("explain a.o").contains("top of the source"));
        } else {
            project.assert_outcome("hit");
        }
    }
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn a_definition_at_the_top_or_a_seed_gives_direct_hits() {
    let help = succeed(&mut Project::new("").command(nvcc(), "--help")).stdout;
    let mut remedies = vec![("int unique_name() { return 0; }\n", "")];
    if help.contains_str("--frandom-seed") {
        remedies.push(("", "--frandom-seed=a.o"));
    }
    for (first_line, flag) in remedies {
        let project = Project::new(&format!("{first_line}{LAUNCH_FIRST}"));
        for args in RELOCATABLE {
            project.caches(format!("{flag} {args}"));
        }
    }
}
