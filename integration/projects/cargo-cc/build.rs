fn main() {
    cc::Build::new().cuda(true).flag("-arch=sm_80").file("../shared/amplify.cu").compile("amplify");
}
