//! The `fatbin` command of the Python wheel.

fn main() -> std::process::ExitCode {
    fatbin::__cli_main()
}
