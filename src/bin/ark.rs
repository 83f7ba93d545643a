//! The `ark` command.

fn main() -> std::process::ExitCode {
    ark::cli::main()
}
