extern "C" {
    fn gain() -> i32;
}

fn main() {
    // SAFETY: the function only returns a number.
    println!("gain {}", unsafe { gain() });
}
