//! The Cargo workspace: finding its binaries, and building them and the kernel.

use std::cell::{OnceCell, RefCell};
use std::collections::HashMap;
use std::env;
use std::io::{self, BufReader, IsTerminal};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, anyhow, bail, ensure};
use cargo_metadata::{Message, MetadataCommand, Package, Target};

use crate::executable::Executable;
use crate::metadata::Metadata;
use crate::settings::{Overrides, Settings};
use crate::system::System;
use crate::{SDK_PACKAGE, TARGET, doctor, suggestion};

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

/// A binary, example or test of a workspace member.
#[derive(Clone, Copy)]
pub struct Binary<'a> {
    pub(crate) package: &'a Package,
    pub(crate) target: &'a Target,
}

impl<'a> Binary<'a> {
    pub(crate) fn name(self) -> &'a str {
        &self.target.name
    }

    pub(crate) fn metadata(self) -> Result<Metadata> {
        Metadata::read(self.package, self.name())
    }

    /// What its manifest asks for, under `overrides`.
    pub fn settings(self, overrides: &Overrides) -> Result<Settings> {
        Ok(self.metadata()?.overrides.then(overrides).settings())
    }

    /// Cargo's flag for its kind.
    fn kind_flag(self) -> &'static str {
        match self.target {
            target if target.is_test() => "--test",
            target if target.is_example() => "--example",
            _ => "--bin",
        }
    }
}

/// Cargo's name for the profile that `settings` ask for.
pub fn profile(settings: &Settings) -> &'static str {
    if settings.debug { "dev" } else { "release" }
}

/// A Cargo workspace. It builds each thing at most once.
pub struct Workspace {
    /// Where Cargo runs, which decides the configuration that it finds.
    directory: PathBuf,
    metadata: cargo_metadata::Metadata,
    kernel: OnceCell<PathBuf>,
    /// Executables by profile and by the path of their source.
    built: RefCell<HashMap<(String, PathBuf), PathBuf>>,
}

impl Workspace {
    /// Opens the workspace around `directory`.
    pub fn open(directory: &Path) -> Result<Self> {
        let directory = (directory.canonicalize())
            .with_context(|| format!("cannot open {}", directory.display()))?;
        let metadata = MetadataCommand::new()
            .current_dir(&directory)
            .no_deps()
            .exec();
        let metadata = metadata.map_err(|error| match error {
            cargo_metadata::Error::CargoMetadata { stderr } => {
                anyhow!("{}", stderr.trim().trim_start_matches("error: "))
            }
            error => error.into(),
        })?;
        Ok(Self {
            directory,
            metadata,
            kernel: OnceCell::new(),
            built: RefCell::default(),
        })
    }

    pub(crate) fn root(&self) -> &Path {
        self.metadata.workspace_root.as_std_path()
    }

    /// Where Cargo puts what it builds.
    pub fn target_directory(&self) -> &Path {
        self.metadata.target_directory.as_std_path()
    }

    pub(crate) fn packages(&self) -> &[Package] {
        &self.metadata.packages
    }

    /// The innermost package around the directory that was opened.
    pub(crate) fn current_package(&self) -> Option<&Package> {
        let folder =
            |package: &Package| package.manifest_path.with_file_name("").canonicalize().ok();
        self.directory.ancestors().find_map(|ancestor| {
            (self.packages().iter()).find(|package| folder(package).as_deref() == Some(ancestor))
        })
    }

    /// Every target of every member.
    pub(crate) fn binaries(&self) -> impl Iterator<Item = Binary<'_>> {
        let packages = self.packages().iter();
        packages.flat_map(|package| {
            package
                .targets
                .iter()
                .map(move |target| Binary { package, target })
        })
    }

    /// The named program, or the one that `cargo run` would choose. A package's name stands for
    /// its main program.
    pub fn find(&self, name: Option<&str>) -> Result<Binary<'_>> {
        let programs = Vec::from_iter(self.binaries().filter(|binary| {
            uses_sdk(binary.package) && (binary.target.is_bin() || binary.target.is_example())
        }));
        let current = self.current_package();
        let by_name = programs.iter().filter(|binary| Some(binary.name()) == name);
        let by_name = by_name.min_by_key(|binary| Some(binary.package) != current);
        let package = match name {
            Some(name) => self.packages().iter().find(|package| *package.name == name),
            None => current,
        };
        let names = programs.iter().map(|binary| binary.name());
        match (by_name.copied().or_else(|| main_program(package?)), name) {
            (Some(binary), _) => Ok(binary),
            _ if programs.is_empty() => {
                bail!("no program here depends on {SDK_PACKAGE}: run `cargo rel4 init`")
            }
            (None, Some(name)) => {
                bail!("no program is named `{name}`: {}", suggestion(name, names))
            }
            (None, None) => bail!("name a program: {}", Vec::from_iter(names).join(", ")),
        }
    }

    /// The binary of the current package that Cargo built as `file`, and its profile.
    pub(crate) fn identify(&self, file: &Path) -> Result<(Binary<'_>, String)> {
        // The layout is TARGET/PROFILE/NAME, or TARGET/PROFILE/deps/NAME-HASH for a test.
        let parts = Vec::from_iter(file.iter().rev().map(|part| part.to_string_lossy()));
        let parts = Vec::from_iter(parts.iter().take_while(|part| *part != TARGET));
        let (Some(name), Some(folder)) = (parts.first(), parts.last()) else {
            bail!("{} is not a file", file.display());
        };
        let profile = if *folder == "debug" { "dev" } else { folder };
        let unhashed = name.rsplit_once('-').map(|(name, _)| name);
        let package = self.current_package();
        let own = || {
            self.binaries()
                .filter(|binary| Some(binary.package) == package)
        };
        let by_crate = || {
            own()
                .filter(|binary| Some(&*binary.name().replace('-', "_")) == unhashed)
                .last()
        };
        let binary = own()
            .find(|binary| binary.name() == *name)
            .or_else(by_crate);
        let binary = binary.with_context(|| {
            format!(
                "{} was not built from this package: use `cargo rel4 boot`",
                file.display()
            )
        })?;
        Ok((binary, profile.into()))
    }

    /// Builds `binary`, its child programs and the kernel.
    pub fn system(&self, binary: Binary, settings: &Settings) -> Result<System> {
        let profile = profile(settings);
        let mut wanted = self.children(binary)?;
        wanted.push(binary);
        self.build(&wanted, profile)?;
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

    /// The programs that the manifest lists for `parent`. Those of its own package come first.
    pub(crate) fn children<'a>(&'a self, parent: Binary) -> Result<Vec<Binary<'a>>> {
        let candidates = || self.binaries().filter(|binary| binary.target.is_bin());
        let find = |name: &String| {
            let mut found = Vec::from_iter(candidates().filter(|binary| binary.name() == name));
            if found.iter().any(|binary| binary.package == parent.package) {
                found.retain(|binary| binary.package == parent.package);
            }
            let problem = match found[..] {
                [child] => return Ok(child),
                [] => format!(
                    "no binary of the workspace: {}",
                    suggestion(name, candidates().map(Binary::name))
                ),
                _ => "a binary of several packages: rename one".into(),
            };
            bail!(
                "{}: `programs` lists `{name}`, which is {problem}",
                parent.package.manifest_path
            )
        };
        parent.metadata()?.programs.iter().map(find).collect()
    }

    /// Builds those of `binaries` that are not built yet, with one call of Cargo per package.
    pub(crate) fn build(&self, binaries: &[Binary], profile: &str) -> Result<()> {
        for package in self.packages() {
            let wanted = (binaries.iter()).filter(|binary| {
                binary.package == package && self.executable(**binary, profile).is_err()
            });
            let flags =
                Vec::from_iter(wanted.flat_map(|binary| [binary.kind_flag(), binary.name()]));
            if !flags.is_empty() {
                let mut command = self.cargo_build(&package.name, profile);
                let artifacts = run_build(command.args(flags), &package.name)?;
                let entries = artifacts
                    .into_iter()
                    .map(|(source, file)| ((profile.into(), source), file));
                self.built.borrow_mut().extend(entries);
            }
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
        let has_kernel = |package: &Package| *package.name == KERNEL_PACKAGE || uses_sdk(package);
        ensure!(
            self.packages().iter().any(has_kernel),
            "there is no kernel here: it comes with {SDK_PACKAGE}, so run `cargo rel4 init`"
        );
        let mut command = self.cargo_build(KERNEL_PACKAGE, KERNEL_PACKAGE);
        for entry in KERNEL_PROFILE {
            command.args(["--config", &format!("profile.{KERNEL_PACKAGE}.{entry}")]);
        }
        let mut artifacts = run_build(command.args(["--bin", KERNEL_PACKAGE]), KERNEL_PACKAGE)?;
        let (_, file) = artifacts
            .pop()
            .context("Cargo made no executable for the kernel")?;
        Ok(self.kernel.get_or_init(|| file))
    }

    /// A Cargo command that runs in this workspace.
    pub(crate) fn cargo(&self) -> Command {
        cargo(&self.directory)
    }

    fn cargo_build(&self, package: &str, profile: &str) -> Command {
        let mut command = self.cargo();
        command.args([
            "build",
            "--package",
            package,
            "--target",
            TARGET,
            "--profile",
            profile,
        ]);
        command.arg("--message-format=json-render-diagnostics");
        if !io::stderr().is_terminal() {
            command.arg("--quiet");
        }
        command
    }
}

/// The Cargo that started the tool, or else the one on the PATH.
pub fn cargo(directory: &Path) -> Command {
    let mut command = Command::new(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    command.current_dir(directory);
    command
}

/// Returns the source and the file of each executable that the build made.
fn run_build(command: &mut Command, package: &str) -> Result<Vec<(PathBuf, PathBuf)>> {
    let mut cargo = command
        .stdout(Stdio::piped())
        .spawn()
        .context("cannot start Cargo")?;
    let messages = Message::parse_stream(BufReader::new(cargo.stdout.take().expect("it is piped")));
    let artifacts = Vec::from_iter(messages.filter_map(|message| match message {
        Ok(Message::CompilerArtifact(artifact)) => {
            Some((artifact.target.src_path.into(), artifact.executable?.into()))
        }
        _ => None,
    }));
    if !cargo.wait()?.success() {
        doctor::check_target()?;
        bail!("could not build `{package}`");
    }
    Ok(artifacts)
}

/// Whether the package's binaries are rel4 programs.
pub fn uses_sdk(package: &Package) -> bool {
    (package.dependencies.iter()).any(|dependency| dependency.name == SDK_PACKAGE)
}

/// The package's `default-run`, or the binary with its name, or its only one.
pub fn main_program(package: &Package) -> Option<Binary<'_>> {
    let targets = Vec::from_iter(package.targets.iter().filter(|target| target.is_bin()));
    let name = package.default_run.as_deref().unwrap_or(&package.name);
    let target = match targets[..] {
        [only] => only,
        _ => targets.into_iter().find(|target| target.name == name)?,
    };
    uses_sdk(package).then_some(Binary { package, target })
}
