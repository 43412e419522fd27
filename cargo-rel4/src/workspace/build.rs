//! Building a workspace's binaries and its kernel with Cargo.

use std::collections::BTreeSet;
use std::env;
use std::io::{self, BufReader, IsTerminal};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail, ensure};
use cargo_metadata::Message;

use super::{Binary, Workspace, is_for_guest, uses_sdk};
use crate::executable::Executable;
use crate::settings::Settings;
use crate::system::System;
use crate::{SDK_PACKAGE, TARGET, doctor};

const KERNEL_PACKAGE: &str = "rel4-kernel";

/// The kernel has a profile of its own, so that it is the same in every project and every run.
const KERNEL_PROFILE: &[&str] = &[
    "inherits='release'",
    "opt-level=3",
    "lto='fat'",
    "codegen-units=1",
    "debug='line-tables-only'",
    "debug-assertions=false",
    "overflow-checks=false",
    "strip=false",
];

/// Cargo's name for the profile that `settings` ask for.
pub fn profile(settings: &Settings) -> &'static str {
    if settings.debug { "dev" } else { "release" }
}

/// The Cargo that started the tool, or else the one on the PATH.
pub fn cargo(directory: &Path) -> Command {
    let mut command = Command::new(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    command.current_dir(directory);
    command
}

impl Workspace {
    /// Builds `binary`, its child programs and the kernel.
    pub fn system(&self, binary: Binary, settings: &Settings) -> Result<System> {
        let profile = profile(settings);
        self.build_with_children(&[binary], profile)?;
        self.system_around(binary, &self.executable(binary, profile)?, profile)
    }

    /// As [`Self::system`], for a binary that is already built as `file`.
    pub(crate) fn system_around(
        &self,
        binary: Binary,
        file: &Path,
        profile: &str,
    ) -> Result<System> {
        let root = Executable::read(file)?;
        root.check_program()?;
        let children = self.children(binary)?;
        let mut system = System::new(self.kernel()?, binary.name(), root)?;
        self.build(&children, profile)?;
        for child in children {
            system.add_child(child.name(), &self.executable(child, profile)?)?;
        }
        Ok(system)
    }

    pub(crate) fn build_with_children(&self, parents: &[Binary], profile: &str) -> Result<()> {
        let mut binaries = parents.to_vec();
        for &parent in parents {
            binaries.extend(self.children(parent)?);
        }
        self.build(&binaries, profile)
    }

    /// Builds those of `binaries` that are not built yet, with one call of Cargo.
    fn build(&self, binaries: &[Binary], profile: &str) -> Result<()> {
        let (mut packages, mut targets) = (BTreeSet::new(), BTreeSet::new());
        for &binary in binaries {
            if self.executable(binary, profile).is_err() {
                packages.insert(binary.package.name.as_str());
                targets.insert(format!("{}={}", kind_flag(binary), binary.name()));
            }
        }
        if !targets.is_empty() {
            // Cargo unifies the features of the packages that it is given. With all of them each
            // time, the SDK and a child that several programs share are built once.
            let guests = self.packages().iter().filter(|own| is_for_guest(own));
            packages.extend(guests.map(|package| package.name.as_str()));
            let (packages, flags) = (Vec::from_iter(packages), Vec::from_iter(targets));
            let artifacts = self
                .run_build(&packages, profile, &flags)
                .with_context(|| {
                    let names = BTreeSet::from_iter(binaries.iter().map(|binary| binary.name()));
                    format!("could not build `{}`", Vec::from_iter(names).join("`, `"))
                })?;
            let entries = artifacts.into_iter();
            let entries = entries.map(|(source, file)| ((profile.into(), source), file));
            self.built.borrow_mut().extend(entries);
        }
        Ok(())
    }

    fn executable(&self, binary: Binary, profile: &str) -> Result<PathBuf> {
        let key = (profile.into(), binary.target.src_path.clone().into());
        let file = self.built.borrow().get(&key).cloned();
        file.with_context(|| format!("Cargo made no executable for `{}`", binary.name()))
    }

    /// Builds the kernel that the workspace has, as a member or through its dependency on the SDK.
    pub(crate) fn kernel(&self) -> Result<&Path> {
        if let Some(file) = self.kernel.get() {
            return Ok(file);
        }
        ensure!(
            self.has_package(KERNEL_PACKAGE) || self.packages().iter().any(uses_sdk),
            "there is no kernel here: it comes with {SDK_PACKAGE}, so run `cargo rel4 init`"
        );
        let entries = KERNEL_PROFILE.iter();
        let entries = entries.map(|entry| format!("--config=profile.{KERNEL_PACKAGE}.{entry}"));
        let flags = Vec::from_iter(entries.chain([format!("--bin={KERNEL_PACKAGE}")]));
        let artifacts = self.run_build(&[KERNEL_PACKAGE], KERNEL_PACKAGE, &flags);
        let mut artifacts = artifacts.context("could not build the kernel")?;
        let (_, file) = (artifacts.pop()).context("Cargo made no executable for the kernel")?;
        Ok(self.kernel.get_or_init(|| file))
    }

    /// A Cargo command that runs in this workspace.
    pub(crate) fn cargo(&self) -> Command {
        cargo(&self.directory)
    }

    /// Returns the source and the file of each executable that the build made.
    fn run_build(
        &self,
        packages: &[&str],
        profile: &str,
        flags: &[String],
    ) -> Result<Vec<(PathBuf, PathBuf)>> {
        let mut command = self.cargo();
        command.args(["build", "--target", TARGET, "--profile", profile]);
        command.args(packages.iter().flat_map(|name| ["--package", name]));
        command.arg("--message-format=json-render-diagnostics");
        if !io::stderr().is_terminal() {
            command.arg("--quiet");
        }
        let child = command.args(flags).stdout(Stdio::piped()).spawn();
        let mut child = child.context("cannot start Cargo")?;
        let messages = BufReader::new(child.stdout.take().expect("it is piped"));
        let artifacts = Message::parse_stream(messages).filter_map(|message| match message {
            Ok(Message::CompilerArtifact(artifact)) => {
                Some((artifact.target.src_path.into(), artifact.executable?.into()))
            }
            _ => None,
        });
        let artifacts = Vec::from_iter(artifacts);
        if !child.wait()?.success() {
            doctor::check_target()?;
            bail!("Cargo failed");
        }
        Ok(artifacts)
    }
}

fn kind_flag(binary: Binary) -> &'static str {
    match binary.target {
        target if target.is_test() => "--test",
        target if target.is_example() => "--example",
        _ => "--bin",
    }
}
