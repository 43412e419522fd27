//! The Cargo workspace, and finding its binaries.

mod build;
mod features;
mod fingerprint;
mod generated;
mod kernel;

use std::cell::{OnceCell, RefCell};
use std::collections::HashMap;
use std::iter;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail};
use cargo_metadata::{Dependency, MetadataCommand, Package, Target};

use crate::metadata::Metadata;
use crate::settings::{Overrides, Settings};
use crate::{SDK_PACKAGE, TARGET, suggestion};

pub use build::{artifacts, cargo, profile};
pub use features::Features;
pub use generated::write_generated;

/// A binary, example or test of a workspace member.
#[derive(Clone, Copy)]
pub struct Binary<'a> {
    pub(crate) package: &'a Package,
    pub(crate) target: &'a Target,
    /// Whether this stands for the tests within a library or a program.
    pub(crate) unit_tests: bool,
}

impl<'a> Binary<'a> {
    fn new(package: &'a Package, target: &'a Target) -> Self {
        Self {
            package,
            target,
            unit_tests: false,
        }
    }

    pub(crate) fn name(self) -> &'a str {
        &self.target.name
    }

    /// Whether it is made of tests.
    pub(crate) fn is_test(self) -> bool {
        self.unit_tests || self.target.is_test()
    }

    /// Whether `file`, which stands for this binary, may be the test build of its package's library.
    /// That often has the name of a program.
    pub(crate) fn is_library_test(self, file: &Path) -> bool {
        let name = file.file_name().unwrap_or_default().to_string_lossy();
        let mut libraries = self.package.targets.iter().filter(|own| own.is_lib());
        name != self.name() && libraries.any(|own| own.name == self.crate_name())
    }

    fn crate_name(self) -> String {
        self.name().replace('-', "_")
    }

    pub(crate) fn metadata(self) -> Result<Metadata> {
        Metadata::read(self.package, self.name())
    }

    /// What its manifest asks for, under `overrides`.
    pub fn settings(self, overrides: &Overrides) -> Result<Settings> {
        Ok(self.metadata()?.overrides.then(overrides).settings())
    }
}

/// A Cargo workspace. It builds each thing at most once.
pub struct Workspace {
    /// Where Cargo runs, which decides the configuration that it finds.
    directory: PathBuf,
    metadata: cargo_metadata::Metadata,
    features: Features,
    is_quiet: bool,
    dependencies: OnceCell<Vec<Package>>,
    /// The kernel's executables by profile.
    kernels: RefCell<HashMap<String, PathBuf>>,
    /// Executables by profile and origin.
    built: RefCell<HashMap<(String, build::Origin), PathBuf>>,
}

impl Workspace {
    /// Opens the workspace around `directory`.
    pub fn open(directory: &Path) -> Result<Self> {
        let directory = (directory.canonicalize())
            .with_context(|| format!("cannot open {}", directory.display()))?;
        let metadata = read_metadata(&directory, vec!["--no-deps".into()])?;
        Ok(Self {
            directory,
            metadata,
            features: Features::default(),
            is_quiet: false,
            dependencies: OnceCell::new(),
            kernels: RefCell::default(),
            built: RefCell::default(),
        })
    }

    /// Has it build with these features.
    pub(crate) fn with_features(self, features: Features) -> Self {
        Self { features, ..self }
    }

    /// Has Cargo show no progress, even on a terminal.
    pub(crate) fn quiet(self) -> Self {
        Self {
            is_quiet: true,
            ..self
        }
    }

    /// Has it build children with the features that Cargo has given their parent, which is `file`.
    pub(crate) fn with_features_of(self, file: &Path) -> Result<Self> {
        let (binary, _) = self.identify(file)?;
        if binary.metadata()?.programs.is_empty() {
            return Ok(self);
        }
        let profile = profile_folder(file)?;
        let elsewhere = self.metadata.build_directory.iter();
        let elsewhere = elsewhere.filter_map(|folder| {
            Some(folder.as_std_path().join(TARGET).join(profile.file_name()?))
        });
        let (package, name) = (binary.package, binary.crate_name());
        let features = (iter::once(profile.into()).chain(elsewhere))
            .find_map(|builds| fingerprint::features(&builds, package, &name, file));
        if features.is_none() && !package.features.is_empty() {
            eprintln!(
                "warning: cannot tell the features of {}, so its children get the default ones: \
                 use `cargo rel4 run --features`",
                file.display()
            );
        }
        let (features, mut of_dependencies) = features.unwrap_or_default();
        let mut workspace = self.with_features(features);
        // Cargo gives a dependency's feature to whatever any member calls by that name.
        let all = (workspace.dependencies()?.iter()).chain(workspace.packages());
        of_dependencies.retain(|(key, _)| workspace.packages_called(key, all.clone()) == 1);
        workspace.features.add_of_dependencies(&of_dependencies);
        Ok(workspace)
    }

    /// How many of `packages` some member may mean by a dependency with this key.
    fn packages_called<'a>(&self, key: &str, packages: impl Iterator<Item = &'a Package>) -> usize {
        let declared = self.packages().iter().flat_map(|own| &own.dependencies);
        let declared = declared.filter(|own| own.rename.as_ref().unwrap_or(&own.name) == key);
        let is_meant = |package: &&Package| {
            let matches =
                |own: &Dependency| own.path.is_some() || own.req.matches(&package.version);
            (declared.clone()).any(|own| own.name == *package.name && matches(own))
        };
        packages.filter(is_meant).count()
    }

    /// The folder of its manifest.
    pub fn root(&self) -> &Path {
        self.metadata.workspace_root.as_std_path()
    }

    /// Where Cargo puts what it builds.
    pub fn target_directory(&self) -> &Path {
        self.metadata.target_directory.as_std_path()
    }

    pub(crate) fn packages(&self) -> &[Package] {
        &self.metadata.packages
    }

    pub(crate) fn has_package(&self, name: &str) -> bool {
        self.packages().iter().any(|package| *package.name == name)
    }

    /// The member or the dependency of this name.
    pub(crate) fn package_named(&self, name: &str) -> Result<Option<&Package>> {
        let is_named = |package: &&Package| *package.name == name;
        Ok(match self.packages().iter().find(is_named) {
            // Only resolving writes the lock file.
            Some(member) if self.root().join("Cargo.lock").exists() => Some(member),
            member => member.or(self.dependencies()?.iter().find(is_named)),
        })
    }

    /// The program of this name in a member or a dependency.
    pub(crate) fn binary_of(&self, package: &str, name: &str) -> Result<Binary<'_>> {
        let found = self.package_named(package)?.map(std::slice::from_ref);
        let mut binaries = binaries_of(found.unwrap_or_default());
        (binaries.find(|binary| binary.target.is_bin() && binary.name() == name))
            .with_context(|| format!("the SDK's source has no `{name}` in a package {package}"))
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
        binaries_of(self.packages())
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
        let [name, folder] = [file, profile_folder(file)?]
            .map(|path| path.file_name().unwrap_or_default().to_string_lossy());
        let profile = if folder == "debug" { "dev" } else { &folder };
        // A test's file is NAME-HASH.
        let unhashed = name.rsplit_once('-').map(|(name, _)| name);
        let package = self.current_package();
        let own = || {
            self.binaries()
                .filter(|binary| Some(binary.package) == package)
        };
        let by_crate = || {
            own()
                .filter(|binary| Some(&*binary.crate_name()) == unhashed)
                .last()
        };
        let binary = own().find(|binary| binary.name() == name).or_else(by_crate);
        Ok((
            binary.with_context(|| not_built_here(file))?,
            profile.into(),
        ))
    }

    /// The programs that the manifest lists for `parent`.
    pub(crate) fn children(&self, parent: Binary) -> Result<Vec<Binary<'_>>> {
        let (package, names) = (parent.package, parent.metadata()?.programs);
        let children = names.iter().map(|name| self.child(package, name));
        Result::from_iter(children).with_context(|| package.manifest_path.to_string())
    }

    /// The binary of this name in `parent`, or else in the workspace, or else in a dependency.
    fn child(&self, parent: &Package, name: &str) -> Result<Binary<'_>> {
        let is_program = |binary: &Binary| binary.target.is_bin();
        let mut candidates = Vec::from_iter(self.binaries().filter(is_program));
        if candidates.iter().all(|binary| binary.name() != name)
            && (parent.dependencies.iter()).any(|dependency| dependency.name != SDK_PACKAGE)
        {
            let theirs = binaries_of(self.dependencies()?).filter(is_program);
            candidates.extend(theirs.filter(|binary| uses_sdk(binary.package)));
        }
        let mut found = candidates.clone();
        found.retain(|binary| binary.name() == name);
        if found.iter().any(|binary| binary.package == parent) {
            found.retain(|binary| binary.package == parent);
        }
        let problem = match found[..] {
            [child] => return Ok(child),
            [] => format!(
                "no binary of the workspace or a dependency: {}",
                suggestion(name, candidates.into_iter().map(Binary::name))
            ),
            _ => "a binary of several packages: rename one".into(),
        };
        bail!("`programs` lists `{name}`, which is {problem}")
    }

    /// The packages outside the workspace. Finding them resolves the whole graph, so it waits until
    /// one is wanted.
    fn dependencies(&self) -> Result<&[Package]> {
        if let Some(packages) = self.dependencies.get() {
            return Ok(packages);
        }
        let mut flags = self.features.own_flags();
        flags.push(format!("--filter-platform={TARGET}"));
        let mut packages = read_metadata(&self.directory, flags)?.packages;
        let members = &self.metadata.workspace_members;
        packages.retain(|package| !members.contains(&package.id));
        Ok(self.dependencies.get_or_init(|| packages))
    }
}

/// The folder TARGET/PROFILE, somewhere in which Cargo has put `file`.
fn profile_folder(file: &Path) -> Result<&Path> {
    let is_profile = |folder: &&Path| folder.parent().is_some_and(|own| own.ends_with(TARGET));
    (file.ancestors().skip(1).find(is_profile)).with_context(|| not_built_here(file))
}

fn not_built_here(file: &Path) -> String {
    let file = file.display();
    format!("{file} was not built from this package: use `cargo rel4 boot`")
}

fn read_metadata(directory: &Path, flags: Vec<String>) -> Result<cargo_metadata::Metadata> {
    let mut command = MetadataCommand::new();
    command.other_options(flags);
    (command.current_dir(directory).exec()).map_err(|error| match error {
        cargo_metadata::Error::CargoMetadata { stderr } => {
            anyhow!("{}", stderr.trim().trim_start_matches("error: "))
        }
        error => error.into(),
    })
}

fn binaries_of(packages: &[Package]) -> impl Iterator<Item = Binary<'_>> {
    (packages.iter()).flat_map(|package| {
        (package.targets.iter()).map(move |target| Binary::new(package, target))
    })
}

/// Whether the package's binaries are rel4 programs.
pub fn uses_sdk(package: &Package) -> bool {
    (package.dependencies.iter()).any(|dependency| dependency.name == SDK_PACKAGE)
}

/// Whether the package's test targets are for the guest. Those of a mere library run on the host.
pub fn is_for_guest(package: &Package) -> bool {
    let has_programs = package.targets.iter().any(Target::is_bin);
    uses_sdk(package) && (has_programs || !package.metadata["rel4"].is_null())
}

/// The package's `default-run`, or the binary with its name, or its only one.
pub fn main_program(package: &Package) -> Option<Binary<'_>> {
    let targets = Vec::from_iter(package.targets.iter().filter(|target| target.is_bin()));
    let name = package.default_run.as_deref().unwrap_or(&package.name);
    let target = match targets[..] {
        [only] => only,
        _ => targets.into_iter().find(|target| target.name == name)?,
    };
    uses_sdk(package).then_some(Binary::new(package, target))
}
