fn main() -> std::process::ExitCode {
    drainproof::cli::main()
}
