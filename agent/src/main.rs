fn main() -> std::process::ExitCode {
    mcpfence::cli::main()
}
