//! Host and device symbols agree, whatever was reused, and ids repeat without colliding.

use std::collections::BTreeSet;
use std::fs;

use bstr::{BString, ByteSlice};

use crate::support::oracle::Observation;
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
        let (expected, cached) =
            replay_with_the_same_id(&project, &format!("-arch=sm_80 {mode} a.cu"));
        oracle::assert_same(&expected, &cached, mode);
    }
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn every_mixture_of_hits_and_misses_agrees() {
    let project = Project::new(ANONYMOUS);
    let args = format!("-Xfatbin=-compress=false {OBJECT}");
    let first = project.observe(&mut project.launcher(&args));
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
        assert!(mixed == first, "removing {removed:04b} changed the object");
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
