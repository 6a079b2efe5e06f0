//! These tests call ptxas directly, as JIT compilers do.

use crate::support::*;

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn cached_by_content_whatever_the_file_names() {
    let mut project = Project::new(KERNEL);
    succeed(&mut project.command(nvcc(), "-arch=sm_80 -lineinfo -ptx a.cu"));
    let ptx = text(&project.read("a.ptx"));
    project.nvcc = nvcc().with_file_name("ptxas");
    for (name, options, is_hit) in [
        ("tmp1.ptx", "-O3", false),
        ("other/tmp2", "-O3", true),
        ("tmp3.ptx", "-O0", false),
    ] {
        project.write(name, &ptx);
        project.same(format!(
            "-lineinfo -v {options} --gpu-name sm_80 {name} -o {name}.o"
        ));
        assert_eq!(project.ran().is_empty(), is_hit, "{name}");
    }
    project.write("bad.ptx", ptx.replace("ret;", "nonsense;"));
    project.fails_the_same("-arch=sm_80 bad.ptx -o bad.o");
    project.bypasses("--version", "not a compile");
    assert!(
        project
            .cli("explain _Z7amplifyPf")
            .contains("compile error")
    );
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn env_offers_a_link() {
    let mut project = Project::new(KERNEL);
    succeed(&mut project.command(nvcc(), "-arch=sm_80 -ptx a.cu"));
    project.put_first_on_path(nvcc().parent().unwrap());
    let twice = r#"eval "$("$0" env --ptxas)"; for n in 1 2; do "$TRITON_PTXAS_PATH" -arch=sm_80 a.ptx -o $n.cubin; done"#;
    succeed(project.command("sh", "-ec").arg(twice).arg(nvcache()));
    assert_eq!(project.stats()["calls_by_compiler"]["ptxas"]["hit"], 1);
}
