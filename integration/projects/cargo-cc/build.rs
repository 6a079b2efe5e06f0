fn main() {
    cc::Build::new().cuda(true).flag("-arch=sm_80").file("../common/amplify.cu").compile("amplify");
}
