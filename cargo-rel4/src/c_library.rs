//! `cargo rel4 c-library`: the static library and the header for C programs.
//!
//! Like the kernel, the library is built in a small workspace of its own, which none of a project's
//! features and profiles reach.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use cargo_metadata::Artifact;

use crate::source::Source;
use crate::workspace::{Workspace, artifacts, cargo};
use crate::{SDK_PACKAGE, TARGET};

const PACKAGE: &str = "rel4-c";

/// With link-time optimisation, all Rust symbols but the interface's become local.
const MANIFEST: &str = "\
[package]
name = 'rel4-c-build'
edition = '2024'

[lib]
name = 'rel4'
path = 'lib.rs'
crate-type = ['staticlib']

[profile.rel4-c]
inherits = 'release'
opt-level = 3
lto = 'fat'
codegen-units = 1
debug = false
panic = 'abort'

[workspace]
";

/// Writes `librel4.a` and `rel4.h` to `output`. In a project they have the version of its SDK, since a
/// child must agree with its parent.
pub fn write(directory: &Path, output: &Path) -> Result<()> {
    let is_in_project = std::path::absolute(directory)?
        .ancestors()
        .any(|own| own.join("Cargo.toml").exists());
    let project = (is_in_project.then(|| Workspace::open(directory))).transpose()?;
    let sdk = project.as_ref().map(|own| own.package_named(SDK_PACKAGE));
    let source = match sdk.transpose()?.flatten() {
        Some(sdk) => Source::of_package(sdk)?,
        None => Source::of_this_tool(),
    };

    let folder = tempfile::tempdir().context("cannot make a folder to build in")?;
    let manifest = folder.path().join("Cargo.toml");
    fs::write(&manifest, source.manifest(MANIFEST, PACKAGE)?)?;
    fs::write(
        folder.path().join("lib.rs"),
        "#![no_std]\nuse rel4_c as _;\n",
    )?;
    let mut command = cargo(directory);
    command.args(["build", "--target", TARGET, "--profile", PACKAGE]);
    command.arg("--manifest-path").arg(manifest);
    command.env("CARGO_ENCODED_RUSTFLAGS", "");
    if let Some(project) = &project {
        // Without a lock file, Cargo takes the newest versions.
        _ = fs::copy(
            project.root().join("Cargo.lock"),
            folder.path().join("Cargo.lock"),
        );
        command.arg("--target-dir").arg(project.target_directory());
    }
    let built = artifacts(command).context("could not build the C library")?;

    fs::create_dir_all(output).with_context(|| format!("cannot make {}", output.display()))?;
    let files = files_in(&built).context("Cargo made no C library")?;
    for (file, name) in files.iter().zip(["librel4.a", "rel4.h"]) {
        let path = output.join(name);
        // Not a copy, which would keep the read-only mode of a registry's files.
        (fs::read(file).and_then(|bytes| fs::write(&path, bytes)))
            .with_context(|| format!("cannot write {}", path.display()))?;
        eprintln!("Wrote {}.", path.display());
    }
    Ok(())
}

/// The library and the header.
fn files_in(built: &[Artifact]) -> Option<[PathBuf; 2]> {
    let named = |name: &str| built.iter().find(|own| own.target.name == name);
    let header = named("rel4_c")?
        .manifest_path
        .with_file_name("include/rel4.h");
    Some([named("rel4")?.filenames.first()?.into(), header.into()])
}
