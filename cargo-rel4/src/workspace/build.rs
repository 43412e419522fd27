//! Building a workspace's binaries with Cargo.

use std::collections::BTreeSet;
use std::env;
use std::io::{self, BufReader, IsTerminal};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail};
use cargo_metadata::{Artifact, Message};

use super::{Binary, Workspace, is_for_guest};
use crate::executable::Executable;
use crate::settings::Settings;
use crate::system::System;
use crate::{TARGET, doctor};

/// The source of a crate's root, and whether it was built as a test.
pub type Origin = (PathBuf, bool);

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
        let file = self.executable(binary, profile)?;
        self.system_around(binary, &file, profile, settings)
    }

    /// As [`Self::system`], for a binary that is already built as `file`.
    pub(crate) fn system_around(
        &self,
        binary: Binary,
        file: &Path,
        profile: &str,
        settings: &Settings,
    ) -> Result<System> {
        let root = Executable::read(file)?;
        System::check_root(&root, settings)?;
        let children = self.children(binary)?;
        let kernel = self.kernel(settings)?;
        let mut system = System::new(&kernel, settings.abi, binary.name(), root)?;
        system.root_cache = Some(self.target_directory().join("rel4/linux-roots"));
        self.build(&children, &[binary], profile)?;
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
        self.build(&binaries, parents, profile)
    }

    /// Builds those of `binaries` that are not built yet. The features are those of `parents`.
    fn build(&self, binaries: &[Binary], parents: &[Binary], profile: &str) -> Result<()> {
        let missing = binaries.iter().copied();
        let missing = missing.filter(|&binary| self.executable(binary, profile).is_err());
        let (unit_tests, others): (Vec<_>, Vec<_>) = missing.partition(|own| own.unit_tests);
        // One at a time, since `--lib` would take the library of every package.
        for binary in unit_tests {
            let package = [binary.package.name.as_str()];
            self.run_build(&["test", "--no-run"], &[binary], package.into(), profile)?;
        }
        if others.is_empty() {
            return Ok(());
        }
        let mut packages = Vec::from_iter(others.iter().chain(parents).map(|own| own.package));
        // Cargo unifies the features of the packages that it is given. With all of them each time,
        // the SDK and a child that several programs share are built once. But it also applies
        // feature flags to all of them.
        if self.features.own_flags().is_empty() {
            packages.extend(self.packages().iter().filter(|own| is_for_guest(own)));
        }
        let packages = packages.iter().map(|package| package.name.as_str());
        self.run_build(&["build"], &others, packages.collect(), profile)
    }

    fn run_build(
        &self,
        subcommand: &[&str],
        binaries: &[Binary],
        packages: BTreeSet<&str>,
        profile: &str,
    ) -> Result<()> {
        let mut command = self.cargo();
        command.args(subcommand);
        command.args(["--target", TARGET, "--profile", profile]);
        command.args(packages.iter().flat_map(|name| ["--package", name]));
        command.args(BTreeSet::from_iter(
            binaries.iter().copied().map(target_flag),
        ));
        command.args(self.features.build_flags());
        let built = executables(command).with_context(|| {
            let names = BTreeSet::from_iter(binaries.iter().map(|binary| binary.name()));
            format!("could not build `{}`", Vec::from_iter(names).join("`, `"))
        })?;
        let entries = built.into_iter();
        let entries = entries.map(|(origin, file)| ((profile.into(), origin), file));
        self.built.borrow_mut().extend(entries);
        Ok(())
    }

    fn executable(&self, binary: Binary, profile: &str) -> Result<PathBuf> {
        let origin = (binary.target.src_path.clone().into(), binary.is_test());
        let file = self.built.borrow().get(&(profile.into(), origin)).cloned();
        file.with_context(|| format!("Cargo made no executable for `{}`", binary.name()))
    }

    /// A Cargo command that runs in this workspace.
    pub fn cargo(&self) -> Command {
        let mut command = cargo(&self.directory);
        command.envs(self.is_quiet.then_some(("CARGO_TERM_QUIET", "true")));
        command
    }
}

/// Runs a build, and returns each executable that it made.
pub fn executables(command: Command) -> Result<Vec<(Origin, PathBuf)>> {
    let executable = |artifact: Artifact| {
        let is_test = artifact.profile.test || artifact.target.is_test();
        let origin = (artifact.target.src_path.into(), is_test);
        Some((origin, artifact.executable?.into()))
    };
    Ok(artifacts(command)?
        .into_iter()
        .filter_map(executable)
        .collect())
}

/// Runs a build, and returns all that it made.
pub fn artifacts(mut command: Command) -> Result<Vec<Artifact>> {
    command.arg("--message-format=json-render-diagnostics");
    if !io::stderr().is_terminal() {
        command.arg("--quiet");
    }
    let mut child = (command.stdout(Stdio::piped()).spawn()).context("cannot start Cargo")?;
    let messages = BufReader::new(child.stdout.take().expect("it is piped"));
    let built = Message::parse_stream(messages).filter_map(|message| match message {
        Ok(Message::CompilerArtifact(artifact)) => Some(artifact),
        _ => None,
    });
    let built = Vec::from_iter(built);
    if !child.wait()?.success() {
        doctor::check_target()?;
        bail!("Cargo failed");
    }
    Ok(built)
}

fn target_flag(binary: Binary) -> String {
    let kind = match binary.target {
        target if target.is_lib() => return "--lib".into(),
        target if target.is_test() => "test",
        target if target.is_example() => "example",
        _ => "bin",
    };
    format!("--{kind}={}", binary.name())
}
