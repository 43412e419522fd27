//! A program's children get its features.

use std::path::Path;

use crate::common::run;
use crate::{cargo_in, project};

const MANIFEST: &str = "\
[package]
name = 'featured'
edition = '2024'

[features]
default = ['usual']
usual = []
extra = []

[dependencies]
renamed = { package = 'dependency', path = 'dependency' }

[package.metadata.rel4]
programs = ['featured-child']
";

const DEPENDENCY: &str =
    "[package]\nname = 'dependency'\nedition = '2024'\n[features]\ndeep = []\n";

/// The root and its child. Each prints a letter for each feature that it has.
const PROGRAM: &str = r#"#![no_std]
#![no_main]

#[rel4::main]
async fn main(env: rel4::Env) -> rel4::Result<()> {
    let usual = if cfg!(feature = "usual") { "u" } else { "" };
    let extra = if cfg!(feature = "extra") { "e" } else { "" };
    rel4::println!("[{usual}{extra}{}]", if renamed::DEEP { "d" } else { "" });
    if env.name() == "featured" {
        env.spawn_process("featured-child").start().await?.wait().await;
    }
    Ok(())
}

#[rel4::test]
async fn runs_main(env: rel4::Env) -> rel4::Result<()> {
    main(env).await
}
"#;

#[test]
fn a_child_has_the_features_of_its_parent() {
    let files = [
        ("src/main.rs", PROGRAM),
        ("src/bin/featured-child.rs", PROGRAM),
        ("dependency/Cargo.toml", DEPENDENCY),
        (
            "dependency/src/lib.rs",
            "#![no_std]\npub const DEEP: bool = cfg!(feature = \"deep\");\n",
        ),
    ];
    let folder = project("featured", MANIFEST, &files);
    for (arguments, letters) in [
        ("run --features extra", "ue"),
        ("run", "u"),
        ("run --no-default-features --features renamed/deep", "d"),
        ("test --bin featured -F extra -- --nocapture", "ue"),
        ("rel4 run --debug --all-features", "ue"),
        (
            "rel4 run --debug --no-default-features -F renamed/deep",
            "d",
        ),
    ] {
        let outcome = run(&mut cargo_in(&folder, arguments));
        outcome
            .exits(0)
            .prints(&[&format!("[{letters}]\n").repeat(2)]);
    }
    let image = run(&mut cargo_in(
        &folder,
        "rel4 image --debug --features extra",
    ));
    let line = format!("timeout 120 {}", image.exits(0).stdout);
    run(std::process::Command::new("sh").args(["-c", &line])).prints(&["[ue]", "[ue]"]);

    let unknown = run(&mut cargo_in(&folder, "rel4 run --features extar"));
    assert!(unknown.exits(2).stderr.contains("extar"), "{unknown:?}");
}

#[test]
fn two_dependencies_of_one_name_keep_their_own_features() {
    let manifest = "[package]\nname = 'parent'\nedition = '2024'\n\
        [dependencies]\nutil = { package = 'old', path = 'old' }\nsibling.path = 'sibling'\n\
        [package.metadata.rel4]\nprograms = ['sibling']\n";
    let sdk = Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name("rel4-async");
    let sibling = format!(
        "[package]\nname = 'sibling'\nedition = '2024'\n[dependencies]\n\
         rel4-async.path = {sdk:?}\nutil = {{ package = 'new', path = '../new' }}\n"
    );
    let program = "#![no_std]\n#![no_main]\n#[rel4::main]\nasync fn main() {}\n";
    let files = [
        ("src/main.rs", program),
        ("sibling/Cargo.toml", &sibling),
        ("sibling/src/main.rs", program),
        (
            "old/Cargo.toml",
            "[package]\nname = 'old'\n[features]\ndefault = []\n",
        ),
        ("old/src/lib.rs", "#![no_std]\n"),
        ("new/Cargo.toml", "[package]\nname = 'new'\n"),
        ("new/src/lib.rs", "#![no_std]\n"),
    ];
    run(&mut cargo_in(&project("parent", manifest, &files), "run")).exits(0);
}
