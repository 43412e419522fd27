//! Makes the SDK's critical section and random numbers the defaults, which a program can replace.

use std::path::Path;
use std::{env, fs, io};

/// The linker reads a library that is text as a script.
const DEFAULTS: &str = "\
PROVIDE(_critical_section_1_0_acquire = rel4_critical_section_acquire);
PROVIDE(_critical_section_1_0_release = rel4_critical_section_release);
PROVIDE(__getrandom_custom = rel4_getrandom_0_2);
PROVIDE(__getrandom_v03_custom = rel4_getrandom_0_3);
";

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=build.rs");
    if env::var("CARGO_CFG_TARGET_OS").is_ok_and(|os| os == "none") {
        let folder = env::var("OUT_DIR").expect("Cargo names the output's folder");
        fs::write(Path::new(&folder).join("librel4_defaults.a"), DEFAULTS)?;
        println!("cargo::rustc-link-search=native={folder}");
        println!("cargo::rustc-link-lib=static:-bundle=rel4_defaults");
    }
    Ok(())
}
