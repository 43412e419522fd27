//! `cargo rel4 new` and `cargo rel4 init`. What the user wrote stays as it is, except for a
//! `test = false` that keeps tests from running.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use cargo_metadata::{Package, Target};
use toml_edit::{Array, ArrayOfTables, DocumentMut, Item, Table, TableLike, value};

use crate::source::{Source, read_toml};
use crate::unit_tests::Code;
use crate::workspace::{self, Workspace, uses_sdk};
use crate::{SDK_PACKAGE, TARGET};

const TEMPLATE: &str = include_str!("../template/main.rs");

/// The program that `cargo new` writes, without its white space.
const CARGO_TEMPLATE: &str = r#"fnmain(){println!("Hello,world!");}"#;

/// What makes a library's test build a program. The second links the SDK where nothing else does.
const LIBRARY_ATTRIBUTE: &str = "#![cfg_attr(test, no_main)]";
const LIBRARY_IMPORT: &str = "extern crate rel4 as _;";

pub fn new(path: &Path) -> Result<()> {
    ensure!(
        !path.exists(),
        "{} already exists: use `cargo rel4 init` in an existing package",
        path.display()
    );
    let name = path
        .file_name()
        .unwrap_or_default()
        .to_string_lossy()
        .replace(' ', "-");
    let mut command = workspace::cargo(Path::new("."));
    let output = command
        .args(["new", "--quiet", "--bin", "--name", &name, "--"])
        .arg(path)
        .output();
    let output = output.context("cannot start Cargo")?;
    if !output.status.success() {
        let errors = String::from_utf8_lossy(&output.stderr);
        bail!(
            "{}",
            errors
                .lines()
                .next()
                .unwrap_or_default()
                .trim_start_matches("error: ")
        );
    }
    init(path)
}

pub fn init(directory: &Path) -> Result<()> {
    let workspace = Workspace::open(directory)?;
    let package = (workspace.current_package())
        .context("this is a workspace without a package: run it in a member's folder")?;
    let manifest_path = package.manifest_path.as_std_path();
    let is_root = manifest_path.parent() == Some(workspace.root());

    // Nothing is written until both files are known to take their changes.
    let source = (!uses_sdk(package)).then(Source::of_this_tool);
    let mut manifest = read_toml(manifest_path)?;
    edit_manifest(&mut manifest, package, is_root, source.as_ref())
        .with_context(|| package.manifest_path.to_string())?;
    let config_path = config_path(&manifest_path.with_file_name(""));
    let mut config = if config_path.exists() {
        read_toml(&config_path)?
    } else {
        DocumentMut::new()
    };
    edit_config(&mut config).with_context(|| config_path.display().to_string())?;
    write(manifest_path, &manifest.to_string())?;
    write(&config_path, &config.to_string())?;

    for target in package.targets.iter().filter(|target| target.is_bin()) {
        let path = target.src_path.as_std_path();
        let source = fs::read_to_string(path).unwrap_or_default();
        if String::from_iter(source.split_whitespace()) == CARGO_TEMPLATE {
            write(path, TEMPLATE)?;
        } else if !source.contains("no_main") {
            eprintln!(
                "note: {} still needs `#![no_std]`, `#![no_main]` and `#[rel4::main] async fn main()`",
                path.display()
            );
        }
    }
    let programs = package.targets.iter();
    (programs.filter(|own| own.is_bin() || own.is_test())).for_each(note_host_tests);
    for library in package.targets.iter().filter(|target| target.is_lib()) {
        prepare_library(
            library,
            manifest["lib"].get("harness").and_then(Item::as_bool),
        )?;
    }
    if let Some(Source::Git { commit, .. }) = source {
        let mut command = workspace.cargo();
        command.args(["update", "--quiet", SDK_PACKAGE, "--precise", &commit]);
        ensure!(
            command.status().context("cannot start Cargo")?.success(),
            "the project is set up, but not locked to this tool's commit: \
             run `cargo update {SDK_PACKAGE} --precise {commit}` in it"
        );
    }
    eprintln!(
        "Set up `{}`. In its folder, try `cargo run` and `cargo test`.",
        package.name
    );
    Ok(())
}

/// The file of Cargo's configuration in `folder`. Cargo prefers the older name where both exist.
pub fn config_path(folder: &Path) -> PathBuf {
    let older = Some(folder.join(".cargo/config")).filter(|path| path.exists());
    older.unwrap_or_else(|| folder.join(".cargo/config.toml"))
}

/// A file that is there keeps its kind of line ending.
fn write(path: &Path, text: &str) -> Result<()> {
    let has_returns = fs::read_to_string(path).is_ok_and(|old| old.contains("\r\n"));
    let ending = if has_returns { "\r\n" } else { "\n" };
    let text = String::from_iter(text.lines().flat_map(|line| [line, ending]));
    let result = fs::create_dir_all(path.with_file_name("")).and_then(|()| fs::write(path, text));
    result.with_context(|| format!("cannot write {}", path.display()))
}

/// The table at `keys`, which is made if it is missing.
fn table_at<'a>(document: &'a mut DocumentMut, keys: &[&str]) -> Result<&'a mut dyn TableLike> {
    keys.iter().try_fold(
        document.as_table_mut() as &mut dyn TableLike,
        |table, key| {
            let mut missing = Table::new();
            missing.set_implicit(true);
            let item = table.entry(key).or_insert(missing.into());
            item.as_table_like_mut()
                .with_context(|| format!("`{key}` is not a table"))
        },
    )
}

/// `source` is where to take the SDK from, if the package does not have it yet.
fn edit_manifest(
    manifest: &mut DocumentMut,
    package: &Package,
    is_root: bool,
    source: Option<&Source>,
) -> Result<()> {
    if let Some(source) = source {
        let (dependency, patches) = source.dependency(SDK_PACKAGE)?;
        ensure!(
            is_root || patches.is_empty(),
            "add {SDK_PACKAGE} to the workspace first"
        );
        table_at(manifest, &["dependencies"])?.insert(SDK_PACKAGE, value(dependency));
        for (name, patch) in patches {
            table_at(manifest, &["patch", "crates-io"])?
                .entry(&name)
                .or_insert(value(patch));
        }
    }
    if package.metadata["rel4"].is_null() {
        table_at(manifest, &["package", "metadata", "rel4"])?.insert("cores", value(1));
    }
    // With child programs beside it, `cargo run` must be told which binary is the root task.
    let binaries = Vec::from_iter(package.targets.iter().filter(|target| target.is_bin()));
    if binaries.len() > 1 && binaries.iter().any(|binary| binary.name == *package.name) {
        let default = table_at(manifest, &["package"])?.entry("default-run");
        default.or_insert(value(package.name.as_str()));
    }
    // Rust's own test harness needs `std`.
    for target in &package.targets {
        if target.is_lib() {
            edit_library(table_at(manifest, &["lib"])?, target);
        } else if target.is_bin() {
            drop_harness(manifest, "bin", target, package)?;
        } else if target.is_test() {
            drop_harness(manifest, "test", target, package)?;
        } else if target.is_bench() {
            drop_harness(manifest, "bench", target, package)?;
        }
    }
    // Cargo takes profiles from the workspace's root alone.
    if is_root {
        let release = table_at(manifest, &["profile", "release"])?;
        // With line tables alone, a backtrace has no name for an `async fn` that was inlined.
        release.entry("debug").or_insert(value("limited"));
        release.entry("lto").or_insert(value("fat"));
    }
    Ok(())
}

fn edit_library(entry: &mut dyn TableLike, library: &Target) {
    entry.entry("doctest").or_insert(value(false));
    let code = Code::of(library);
    let is_wanted = code.has_guest_tests() || (library.test && !code.has_host_tests());
    match entry.get("harness").and_then(Item::as_bool) {
        Some(false) => {}
        None if is_wanted => {
            entry.insert("harness", value(false));
            // With `test = false`, the `#[rel4::test]` functions would never run.
            entry.remove("test");
        }
        _ => {
            entry.entry("test").or_insert(value(false));
            entry.entry("bench").or_insert(value(false));
        }
    }
}

/// Without Rust's harness, the compiler drops `#[test]` functions and says nothing.
fn note_host_tests(target: &Target) {
    if Code::of(target).contains("#[test]") {
        let path = &target.src_path;
        eprintln!(
            "note: the `#[test]` functions of {path} do not run: make each a `#[rel4::test] async fn`"
        );
    }
}

/// Adds to a library's source what it needs to be tested without Rust's harness.
fn prepare_library(library: &Target, harness: Option<bool>) -> Result<()> {
    let (path, code) = (&library.src_path, Code::of(library));
    if harness != Some(false) {
        if code.has_host_tests() {
            eprintln!(
                "note: {path} keeps Rust's test harness, so its tests run on the host: \
                 `cargo test --lib --target host-tuple`"
            );
        }
        return Ok(());
    }
    note_host_tests(library);
    let source = fs::read_to_string(path).with_context(|| format!("cannot read {path}"))?;
    let mut lines = Vec::from_iter(source.lines());
    let is_no_std = |line: &&str| {
        line.trim_start_matches('\u{feff}')
            .starts_with("#![no_std]")
    };
    if !code.contains("no_main") {
        match lines.iter().position(is_no_std) {
            Some(index) => lines.insert(index + 1, LIBRARY_ATTRIBUTE),
            None => eprintln!("note: {path} still needs `#![no_std]` and `{LIBRARY_ATTRIBUTE}`"),
        }
    }
    if !code.contains("rel4::") && !code.contains(LIBRARY_IMPORT) {
        lines.extend(["", "#[cfg(test)]", LIBRARY_IMPORT]);
    }
    if lines.len() != source.lines().count() {
        write(path.as_ref(), &lines.join("\n"))?;
    }
    Ok(())
}

fn drop_harness(
    manifest: &mut DocumentMut,
    kind: &str,
    target: &Target,
    package: &Package,
) -> Result<()> {
    let entries = manifest.entry(kind).or_insert(ArrayOfTables::new().into());
    let entries = (entries.as_array_of_tables_mut())
        .with_context(|| format!("write `{kind}` as [[{kind}]] tables"))?;
    let is_its = |entry: &Table| entry.get("name").and_then(Item::as_str) == Some(&target.name);
    if !entries.iter().any(is_its) {
        let folder = package.manifest_path.with_file_name("");
        let path = target
            .src_path
            .strip_prefix(folder)
            .unwrap_or(&target.src_path);
        entries.push(Table::from_iter([
            ("name", target.name.as_str()),
            ("path", path.as_str()),
        ]));
    }
    for entry in entries.iter_mut().filter(|entry| is_its(entry)) {
        entry.entry("harness").or_insert(value(false));
    }
    Ok(())
}

/// Has `getrandom` 0.3 and later take its numbers from the SDK.
const GETRANDOM_FLAG: &str = r#"--cfg=getrandom_backend="custom""#;

fn edit_config(config: &mut DocumentMut) -> Result<()> {
    let target = table_at(config, &["build"])?
        .entry("target")
        .or_insert(value(TARGET));
    ensure!(
        target.as_str() == Some(TARGET),
        "`build.target` is {}: remove it, or set it to \"{TARGET}\"",
        target.to_string().trim()
    );
    // A target's flags would replace those of `build`, so a project that has any keeps its own.
    let has_flags = table_at(config, &["build"])?.contains_key("rustflags");
    let own = table_at(config, &["target", TARGET])?;
    if own.is_empty() && !has_flags {
        own.insert("rustflags", value(Array::from_iter([GETRANDOM_FLAG])));
    }
    let runner = own.entry("runner");
    let runner = runner.or_insert(value("cargo rel4 runner")).to_string();
    ensure!(
        runner.contains("rel4"),
        "the target's `runner` is {}: remove it",
        runner.trim()
    );
    Ok(())
}
