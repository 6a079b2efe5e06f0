//! This is the `nvcache` program. Its code is in the library, and starts in `cli`.

fn main() -> std::process::ExitCode {
    nvcache::main()
}
