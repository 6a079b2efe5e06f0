fn main() {
    let ptx = std::env::var("OUT_DIR").unwrap() + "/amplify.ptx";
    let args = ["-ptx", "-arch=sm_80", "--use_fast_math", "../common/amplify.cu", "-o", &ptx];
    assert!(std::process::Command::new("nvcc").args(args).status().unwrap().success());
}
