//! Compiles the C clients, and links each into its binary.

use std::env;

fn main() {
    println!("cargo::rerun-if-changed=c");
    // A check on the host links nothing, so it needs no cross compiler.
    if env::var("CARGO_CFG_TARGET_OS").as_deref() != Ok("none") {
        return;
    }
    let mut build = cc::Build::new();
    build
        .include(env::var("DEP_REL4_C_INCLUDE").expect("rel4-c names its header's folder"))
        .std("gnu11")
        .flags(["-ffreestanding", "-mabi=lp64d"])
        .opt_level(2)
        .warnings_into_errors(true);
    let compiler = build.get_compiler();
    if compiler.to_command().arg("--version").output().is_err() {
        return println!(
            "cargo::error=port-sel4 needs a C compiler for RISC-V, and `{}` does not run. \
             Install riscv64-unknown-elf-gcc (on Debian and Ubuntu, the package \
             gcc-riscv64-unknown-elf), or name another in CC_riscv64gc_unknown_none_elf",
            compiler.path().display()
        );
    }
    for (binary, source) in [
        ("gcd-c-client", "c/client.c"),
        ("gcd-c-async-client", "c/async_client.c"),
    ] {
        for object in build.clone().file(source).compile_intermediates() {
            println!("cargo::rustc-link-arg-bin={binary}={}", object.display());
        }
    }
}
