fn main() -> std::process::ExitCode {
    oarlock::cli::main()
}
