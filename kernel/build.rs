//! Passes the linker script, so that the kernel builds the same way from any workspace.

use std::env;

fn main() {
    println!("cargo::rerun-if-changed=kernel.ld");
    if env::var("CARGO_CFG_TARGET_OS").is_ok_and(|os| os == "none") {
        let package = env::var("CARGO_MANIFEST_DIR").expect("Cargo names the package's folder");
        println!("cargo::rustc-link-arg-bins=-T{package}/kernel.ld");
    }
}
