//! Compiles the C sources and the manual's server, and links them into the binary `c-peer`.

use std::path::PathBuf;
use std::{env, fs};

const MANUAL: &str = "../../docs/c.md";

fn main() {
    println!("cargo::rerun-if-changed=c");
    println!("cargo::rerun-if-changed={MANUAL}");
    // A check on the host links nothing.
    if env::var("CARGO_CFG_TARGET_OS").as_deref() != Ok("none") {
        return;
    }
    let files = fs::read_dir("c").expect("the sources exist");
    let files = files.map(|entry| entry.expect("the folder is readable").path());
    let objects = cc::Build::new()
        .files(files.filter(|path| path.extension().is_some_and(|own| own == "c")))
        .file(manual_server())
        .include(env::var("DEP_REL4_C_INCLUDE").expect("rel4-c names its header's folder"))
        .flags(["-std=gnu11", "-ffreestanding", "-mabi=lp64d", "-Werror"])
        .compile_intermediates();
    for object in objects {
        println!("cargo::rustc-link-arg-bins={}", object.display());
    }
}

/// Writes the manual's helpers and its server to a file.
fn manual_server() -> PathBuf {
    let page = fs::read_to_string(MANUAL).expect("the manual exists");
    let blocks = Vec::from_iter(page.split("```c\n").skip(1));
    let before = |index: usize, end| blocks[index].split_once(end).expect("the sample has it").0;
    let source = [before(0, "void client("), before(1, "```")].concat();
    let path = PathBuf::from(env::var_os("OUT_DIR").expect("Cargo sets it")).join("manual.c");
    fs::write(&path, source).expect("the build folder is writable");
    path
}
