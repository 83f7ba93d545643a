//! The program that Ark's Jobs run.

fn main() -> std::process::ExitCode {
    ark::runner::main()
}
