//! Building the kernel apart from the user's project.
//!
//! Cargo unifies features over a workspace, and applies its profiles and patches to all of it. So
//! the kernel gets a small workspace of its own in the target folder. It shares only the project's
//! lock file and registries, and so needs nothing that the project has not fetched.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use cargo_metadata::Package;
use rel4_sys::label::Abi;
use toml_edit::{Array, DocumentMut, value};

use super::build::executables;
use super::{Workspace, write_generated};
use crate::settings::{Settings, abi_name};
use crate::{SDK_PACKAGE, TARGET};

const PACKAGE: &str = "rel4-kernel";
const ABI_PACKAGE: &str = "rel4-sys";

const MANIFEST: &str = "\
[package]
name = 'rel4-kernel-build'
edition = '2024'

[lib]
path = 'lib.rs'

[workspace]
";

/// Given on the command line, which beats the variables and the files of Cargo's configuration.
const PROFILE: &[&str] = &[
    "inherits='release'",
    "opt-level=3",
    "lto='fat'",
    "codegen-units=1",
    "debug='line-tables-only'",
    "panic='abort'",
    "rpath=false",
    "split-debuginfo='off'",
];

/// They replace the user's. As rustc's last flags, they also beat a profile for single packages.
const RUSTFLAGS: &[&str] = &[
    "-Copt-level=3",
    "-Ccodegen-units=1",
    "-Cdebuginfo=line-tables-only",
    "-Cdebug-assertions=off",
    "-Coverflow-checks=off",
    "-Cstrip=none",
    "-Clinker=rust-lld",
];

impl Workspace {
    /// Builds the kernel that the workspace has, as a member or through its dependency on the SDK.
    pub(crate) fn kernel(&self, settings: &Settings) -> Result<PathBuf> {
        // Each ABI but the default is a feature of its name. Cargo has a folder for each profile, so
        // with a profile of its own no build replaces a kernel that another run is about to read.
        let abi = (settings.abi != Abi::Smp).then(|| abi_name(settings.abi));
        let trace = settings.trace.as_ref().map(|_| "trace");
        let high = settings.microkit.then_some("high");
        let features = Vec::from_iter(abi.into_iter().chain(high).chain(trace));
        let profile = [&[PACKAGE], &features[..]].concat().join("-");
        if let Some(file) = self.kernels.borrow().get(&profile) {
            return Ok(file.clone());
        }
        let manifest = self.kernel_workspace(&features)?;
        let mut command = self.cargo();
        command.args(["build", "--package", PACKAGE, "--bin", PACKAGE]);
        command.args(["--target", TARGET, "--profile", &profile]);
        command.arg("--manifest-path").arg(manifest);
        command.arg("--target-dir").arg(self.target_directory());
        command.args(
            PROFILE
                .iter()
                .map(|entry| format!("--config=profile.{profile}.{entry}")),
        );
        command.env("CARGO_ENCODED_RUSTFLAGS", RUSTFLAGS.join("\x1f"));
        command.env("CARGO_INCREMENTAL", "0");
        let mut built = executables(command).context("could not build the kernel")?;
        let (_, file) = (built.pop()).context("Cargo made no executable for the kernel")?;
        self.kernels.borrow_mut().insert(profile, file.clone());
        Ok(file)
    }

    /// Returns its manifest.
    fn kernel_workspace(&self, features: &[&str]) -> Result<PathBuf> {
        let manifest = self.kernel_manifest(features)?;
        let lock_file = fs::read_to_string(self.root().join("Cargo.lock"));
        let lock_file = lock_file.context("cannot read the project's Cargo.lock")?;
        let files = [
            ("Cargo.toml", manifest),
            ("Cargo.lock", lock_file),
            ("lib.rs", String::new()),
        ];
        let parent = self.target_directory().join("rel4/kernel-builds");
        Ok(write_generated(&parent, &files)?.join("Cargo.toml"))
    }

    fn kernel_manifest(&self, features: &[&str]) -> Result<String> {
        let missing = || {
            format!(
                "there is no kernel here: it comes with {SDK_PACKAGE}, so run `cargo rel4 init`"
            )
        };
        let kernel = self.package_named(PACKAGE)?.with_context(missing)?;
        let folder = |package: &Package| value(package.manifest_path.with_file_name("").as_str());
        let mut manifest: DocumentMut = MANIFEST.parse()?;
        manifest["dependencies"][PACKAGE]["path"] = folder(kernel);
        for feature in features {
            ensure!(
                kernel.features.contains_key(*feature),
                "this project's kernel is too old for `{feature}`: update {SDK_PACKAGE}"
            );
        }
        let features = Array::from_iter(features.iter().copied());
        manifest["dependencies"][PACKAGE]["features"] = value(features);
        // A packaged kernel names it by version alone, and it may be on no registry.
        if (kernel.dependencies.iter()).any(|own| own.name == ABI_PACKAGE && own.path.is_none()) {
            let abi = self.package_named(ABI_PACKAGE)?.with_context(missing)?;
            manifest["patch"]["crates-io"][ABI_PACKAGE]["path"] = folder(abi);
        }
        Ok(manifest.to_string())
    }
}
