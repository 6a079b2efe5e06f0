fn main() {
    cc::Build::new().cuda(true).flag("-arch=sm_80").file("../common/amplify.cu").compile("amplify");
    cc::Build::new().file("../mixed/label.c").compile("label");
}
