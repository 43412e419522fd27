//! The tool under another name: Cargo builds only a package's own programs for its tests.

fn main() -> std::process::ExitCode {
    cargo_rel4::cli::main()
}
