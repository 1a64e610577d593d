//! The `cargo fatbin` command.

fn main() -> std::process::ExitCode {
    fatbin::__cli_main()
}
