//! Tests within a library, and what the compiler says of a missing `no_main`.

use std::fs;
use std::path::PathBuf;

use crate::common::{TOOL, command, run, write};
use crate::{cargo_in, project};

const PROGRAM: &str = "#![no_std]\n#![no_main]\n\n#[rel4::main]\nasync fn main() {}\n";

const FAILING_TEST: &str = "#[rel4::test]\nasync fn fails() {\n    panic!(\"in a module\");\n}\n";

const HOST_TEST: &str = "#[test]\nfn is_one() {\n    assert_eq!(one(), 1);\n}\n";

fn with_library(name: &str, test: &str) -> PathBuf {
    let library = format!("#![no_std]\n\npub fn one() -> u8 {{\n    1\n}}\n\n{test}");
    let files = [("src/main.rs", PROGRAM), ("src/lib.rs", &library)];
    project(name, &manifest(name, ""), &files)
}

fn manifest(name: &str, rest: &str) -> String {
    format!("[package]\nname = '{name}'\nedition = '2024'\n{rest}")
}

#[test]
fn a_librarys_tests_run() {
    let files = [
        ("src/main.rs", PROGRAM),
        ("src/lib.rs", "//! A library.\n#![no_std]\n\nmod inner;\n"),
        ("src/inner.rs", FAILING_TEST),
    ];
    // As `init` used to leave it.
    let untested = "[lib]\ntest = false\ndoctest = false\n";
    let folder = project("tested", &manifest("tested", untested), &files);
    let failure = ["test inner::fails ... FAILED", "in a module"];
    run(&mut cargo_in(&folder, "test"))
        .exits(101)
        .prints(&failure);
    run(&mut cargo_in(
        &folder,
        "rel4 test --cores 1 --uintr notify --debug",
    ))
    .exits(1)
    .prints(&failure);

    let path = folder.join("Cargo.toml");
    let text = fs::read_to_string(&path).unwrap();
    write(
        &path,
        &text.replacen(
            "doctest = false\nharness = false",
            "test = false\ndoctest = false",
            1,
        ),
    );
    let outcome = run(&mut cargo_in(&folder, "test"));
    let says_so = outcome.stderr.contains("src/lib.rs never run");
    assert!(says_so && outcome.status != Some(0), "{outcome:?}");
}

#[test]
fn a_library_without_tests_or_with_tests_for_the_host_breaks_nothing() {
    for (name, test) in [("untested", ""), ("host-tested", HOST_TEST)] {
        let folder = with_library(name, test);
        run(&mut cargo_in(&folder, "test"))
            .exits(0)
            .prints(&["running 0 tests"]);

        let read = || ["Cargo.toml", "src/lib.rs"].map(|file| fs::read(folder.join(file)).unwrap());
        let before = read();
        let again = run(command(TOOL, &folder).arg("init"));
        assert_eq!(read(), before);
        assert_eq!(
            again.stderr.contains("--target host-tuple"),
            test == HOST_TEST
        );
    }
}

#[test]
fn a_missing_no_main_is_named() {
    let (program, test) = (
        PROGRAM.replace("#![no_main]\n", ""),
        format!("#![no_std]\n{FAILING_TEST}"),
    );
    let files = [("src/main.rs", &*program), ("src/lib.rs", &*test)];
    let folder = project("forgetful", &manifest("forgetful", ""), &files);
    write(&folder.join("src/lib.rs"), &test);
    for (arguments, cure) in [
        ("build", "add `#![no_main]` at the top of src/main.rs"),
        (
            "test --lib",
            "add `#![cfg_attr(test, no_main)]` at the top of src/lib.rs",
        ),
    ] {
        let outcome = run(&mut cargo_in(&folder, arguments));
        let first = outcome
            .exits(101)
            .stderr
            .lines()
            .find(|line| line.starts_with("error"));
        assert!(first.is_some_and(|line| line.contains(cure)), "{outcome:?}");
        assert!(!outcome.stderr.contains("be `async`"), "{outcome:?}");
    }
}

#[test]
fn a_program_or_a_test_without_the_sdks_attribute_fails() {
    let bare = "#![no_std]\n#![no_main]\nextern crate rel4;\npub async fn main() {}\n";
    let files = [
        ("src/main.rs", bare),
        ("src/lib.rs", "#![no_std]\n"),
        ("tests/bare.rs", bare),
    ];
    let folder = project("unmarked", &manifest("unmarked", ""), &files);
    for arguments in ["run", "test --test bare"] {
        run(&mut cargo_in(&folder, arguments))
            .exits(101)
            .prints(&["one #[rel4::main] function"]);
    }
}

mod slow {
    use super::*;

    #[test]
    fn clippy_takes_every_target_whatever_tests_the_library_has() {
        for (number, test) in ["", FAILING_TEST, HOST_TEST].into_iter().enumerate() {
            let folder = with_library(&format!("linted-{number}"), test);
            run(&mut cargo_in(
                &folder,
                "clippy --all-targets -- -D warnings",
            ))
            .exits(0);
        }
    }
}
