//! Compiles the C sources, and links them into the binary `c-peer`.

use std::{env, fs};

fn main() {
    println!("cargo::rerun-if-changed=c");
    // A check on the host links nothing.
    if env::var("CARGO_CFG_TARGET_OS").as_deref() != Ok("none") {
        return;
    }
    let files = fs::read_dir("c").expect("the sources exist");
    let files = files.map(|entry| entry.expect("the folder is readable").path());
    let objects = cc::Build::new()
        .files(files.filter(|path| path.extension().is_some_and(|own| own == "c")))
        .include(env::var("DEP_REL4_C_INCLUDE").expect("rel4-c names its header's folder"))
        .flags(["-std=gnu11", "-ffreestanding", "-mabi=lp64d", "-Werror"])
        .compile_intermediates();
    for object in objects {
        println!("cargo::rustc-link-arg-bins={}", object.display());
    }
}
