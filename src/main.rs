fn main() -> std::process::ExitCode {
    nvcache::main()
}
