//! The modules of the SDK, the kernel and the Linux server are layers, in the order of the `mod` lines in
//! the crate's root. None may import from a later one.

mod layers;
mod paths;

use std::path::Path;

use layers::{Layers, check_crate};

fn assert_layered(root: &str) {
    let (files, messages) =
        check_crate(&Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(root));
    assert!(files > 0, "there are no sources beside {root}");
    assert!(
        messages.is_empty(),
        "upward imports. {root} lists the layers from the bottom up:\n{}",
        messages.join("\n")
    );
}

#[test]
fn no_module_of_the_sdk_imports_from_a_later_one() {
    assert_layered("rel4-async/src/lib.rs");
}

#[test]
fn no_module_of_the_kernel_imports_from_a_later_one() {
    assert_layered("kernel/src/main.rs");
}

#[test]
fn no_module_of_the_linux_server_imports_from_a_later_one() {
    assert_layered("rel4-linux/src/lib.rs");
}

const ROOT: &str = "
    mod low;
    pub mod middle;
    pub mod console;
    mod high;
    pub use low::error::Error;
    pub use high::{Env, inner::Stats as Counts};
    pub use other_crate::Foreign;
    pub mod __private { pub use crate::high::Main; }
";

fn check(file: &str, source: &str) -> Vec<String> {
    Layers::new(ROOT).check_file(Path::new(file), source)
}

#[test]
fn an_upward_import_is_named_with_its_file_and_line() {
    assert_eq!(
        check("middle/a.rs", "use crate::low::A;\nuse crate::Env;"),
        ["middle/a.rs:2: `middle` imports `crate::Env`, but `high` is above it"]
    );
}

#[test]
fn every_way_up_is_found() {
    for (file, source) in [
        ("middle.rs", "use crate::high::A;"),
        ("middle.rs", "use crate::{low::A, {high::{B, C}}, Error};"),
        ("middle.rs", "use crate::Counts;"),
        ("middle.rs", "use crate::*;"),
        ("middle.rs", "use crate as root;"),
        ("middle.rs", "use crate::__private::Main;"),
        ("middle.rs", "fn f() { assert!(crate::high::g()); }"),
        ("middle.rs", "fn f() { crate::println!(); }"),
        ("middle.rs", "fn f() { print!(\"\"); }"),
        ("middle.rs", "macro_rules! m { () => { $crate::high::A } }"),
        ("middle.rs", "use super::high;"),
        ("middle.rs", "mod tests { use super::super::high; }"),
        ("middle/mod.rs", "use super::high;"),
        ("middle/a.rs", "use super::super::high::A;"),
        ("middle/a.rs", "use super::{b, super::high};"),
        ("stray.rs", ""),
    ] {
        assert!(!check(file, source).is_empty(), "{file}: {source}");
    }
}

#[test]
fn what_is_no_upward_import_passes() {
    for source in [
        "use crate::{Error, Foreign, low::high, middle::b};",
        "use super::high;",
        "use super::super::low;",
        "mod tests { use super::*; use super::super::high; }",
        "/// See [`crate::high`].\npub(crate) const A: &str = \"crate::high\"; // crate::high",
        "#[macro_export] #[doc(hidden)] macro_rules! m { () => { $crate::high::A } }",
        "fn f() { std::println!(); }",
    ] {
        assert_eq!(check("middle/a.rs", source), [""; 0], "{source}");
    }
}
