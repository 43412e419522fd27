//! The tool under another name, for QEMU to start for each connection to a host port. A test's own
//! executable cannot be that.

fn main() -> std::process::ExitCode {
    cargo_rel4::cli::main()
}
