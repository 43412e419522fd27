//! Creates, packs, boots and tests rel4 programs on QEMU.

fn main() -> std::process::ExitCode {
    cargo_rel4::cli::main()
}
