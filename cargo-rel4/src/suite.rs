//! `./x test`: every test of the workspace, in every configuration.

use std::io::{self, Write};
use std::process::Command;

use anyhow::{Result, bail, ensure};
use cargo_metadata::Package;
use clap::{Args, Parser};

use crate::machine::{Ending, Machine};
use crate::settings::{Overrides, Settings};
use crate::system::Job;
use crate::workspace::{self, Binary, Workspace, uses_sdk};
use crate::{libtest, suggestion};

type Configuration = &'static [(&'static str, &'static str)];

/// What every guest test and example runs under.
const MATRIX: &[Configuration] = &[
    &[("cores", "1"), ("uintr", "aia")],
    &[("cores", "1"), ("uintr", "notify")],
    &[("cores", "4"), ("uintr", "aia")],
    &[("cores", "4"), ("uintr", "notify")],
];

/// What the guest tests also run under, unless the user chooses a configuration.
const EXTRAS: &[Configuration] = &[
    &[("cores", "4"), ("stock-abi", "true")],
    &[("cores", "4"), ("machine", "plic")],
    &[("cores", "4"), ("debug", "true")],
];

/// Which parts to run. With none named, all of them run.
#[derive(Args)]
pub struct Selection {
    /// Run the host tests and doctests
    #[arg(long)]
    host: bool,
    /// Run the loom models
    #[arg(long)]
    loom: bool,
    /// Run the guest test binaries, or the named one
    #[arg(long, value_name = "NAME")]
    guest: Option<Option<String>>,
    /// Run the examples that end by themselves, or the named one
    #[arg(long, value_name = "NAME")]
    example: Option<Option<String>>,
    /// Run only the tests whose names contain this
    filter: Option<String>,
    /// Options for the test harness, such as --nocapture
    #[arg(last = true)]
    harness: Vec<String>,
}

struct Suite<'a> {
    workspace: &'a Workspace,
    overrides: &'a Overrides,
    harness_arguments: Vec<String>,
    steps: usize,
    guest_tests: usize,
    failures: Vec<String>,
}

/// Runs the selection to its end, and returns whether all of it passed.
pub fn run(workspace: &Workspace, selection: Selection, overrides: &Overrides) -> Result<bool> {
    let Selection {
        host,
        loom,
        guest,
        example,
        filter,
        harness,
    } = selection;
    let all = !host && !loom && guest.is_none() && example.is_none();
    let guest = guest.or(all.then_some(None));
    let example = example.or((all && filter.is_none()).then_some(None));
    let guest = choose(guest_tests(workspace), guest, "guest test binary")?;
    let examples = choose(examples(workspace)?, example, "example that ends by itself")?;
    let harness_arguments = Vec::from_iter(filter.into_iter().chain(harness));
    let mut suite = Suite {
        workspace,
        overrides,
        harness_arguments,
        steps: 0,
        guest_tests: 0,
        failures: Vec::new(),
    };

    if all || host {
        suite.host();
    }
    if all || loom {
        suite.loom();
    }
    suite.on_qemu(&guest, "--guest", EXTRAS)?;
    suite.on_qemu(&examples, "--example", &[])?;

    ensure!(suite.steps > 0, "nothing runs under these options");
    let (steps, failed) = (suite.steps, suite.failures.len());
    println!(
        "\n{} of {steps} steps passed, with {} guest test results",
        steps - failed,
        suite.guest_tests
    );
    for step in &suite.failures {
        println!("FAILED: {step}");
    }
    Ok(failed == 0)
}

/// Whether the package's tests are for the guest. Those of a library on the SDK run on the host.
fn is_for_guest(package: &Package) -> bool {
    uses_sdk(package)
        && (package.name.ends_with("-tests")
            || package.targets.iter().any(|target| target.is_bin()))
}

fn guest_tests(workspace: &Workspace) -> Vec<Binary<'_>> {
    let is_guest_test = |binary: &Binary| is_for_guest(binary.package) && binary.target.is_test();
    workspace.binaries().filter(is_guest_test).collect()
}

/// The main program of each package in `examples/`, except for the network servers.
fn examples(workspace: &Workspace) -> Result<Vec<Binary<'_>>> {
    let folder = workspace.root().join("examples");
    let packages = workspace
        .packages()
        .iter()
        .filter(|package| package.manifest_path.starts_with(&folder));
    let mut examples = Vec::new();
    for binary in packages.filter_map(workspace::main_program) {
        if !binary.settings(&Overrides::default())?.network {
            examples.push(binary);
        }
    }
    Ok(examples)
}

fn choose<'a>(
    all: Vec<Binary<'a>>,
    wanted: Option<Option<String>>,
    kind: &str,
) -> Result<Vec<Binary<'a>>> {
    let Some(Some(name)) = wanted else {
        return Ok(wanted.map_or_else(Vec::new, |_| all));
    };
    let chosen = Vec::from_iter(all.iter().copied().filter(|binary| binary.name() == name));
    let names = all.iter().map(|binary| binary.name());
    ensure!(
        !chosen.is_empty(),
        "no {kind} is named `{name}`: {}",
        suggestion(&name, names)
    );
    Ok(chosen)
}

impl Suite<'_> {
    /// Runs one step. `name` is the `./x test` flags that repeat it.
    fn step(&mut self, name: &str, body: impl FnOnce(&mut Self) -> Result<()>) {
        println!("==> ./x test {name}");
        self.steps += 1;
        if let Err(error) = body(self) {
            println!("error: {error:#}");
            self.failures.push(format!("./x test {name}"));
        }
    }

    fn cargo_test(&mut self, name: &str, mut command: Command) {
        command
            .args(["--no-fail-fast", "--"])
            .args(&self.harness_arguments);
        self.step(name, |_| {
            ensure!(command.status()?.success(), "cargo test failed");
            Ok(())
        });
    }

    fn host(&mut self) {
        let for_guest = Vec::from_iter(
            self.workspace
                .packages()
                .iter()
                .filter(|package| is_for_guest(package)),
        );
        let mut command = self.workspace.cargo();
        command.args(["test", "--workspace"]);
        command.args(
            for_guest
                .iter()
                .flat_map(|package| ["--exclude", &package.name]),
        );
        self.cargo_test("--host", command);

        // A program's library, such as a service, may have unit tests.
        let with_tests = for_guest.iter().filter(|package| {
            package
                .targets
                .iter()
                .any(|target| target.is_lib() && target.test)
        });
        let flags = Vec::from_iter(with_tests.flat_map(|package| ["--package", &package.name]));
        if !flags.is_empty() {
            let mut command = self.workspace.cargo();
            command.args(["test", "--lib"]).args(flags);
            self.cargo_test("--host", command);
        }
    }

    fn loom(&mut self) {
        let models = self
            .workspace
            .binaries()
            .filter(|binary| binary.target.is_test() && binary.name() == "loom");
        let flags = Vec::from_iter(models.flat_map(|binary| ["--package", &binary.package.name]));
        if !flags.is_empty() {
            let mut command = self.workspace.cargo();
            command.args(["test", "--test", "loom"]).args(flags);
            // Other flags rebuild everything, so these builds have a folder of their own.
            command.env("RUSTFLAGS", "--cfg rel4_loom -C opt-level=2");
            command
                .arg("--target-dir")
                .arg(self.workspace.target_directory().join("loom"));
            self.cargo_test("--loom", command);
        }
    }

    /// The distinct configurations that remain once the user's settings are applied.
    fn configurations(&self, extras: &[Configuration]) -> Result<Vec<Overrides>> {
        let mut varied = MATRIX.iter().chain(EXTRAS).copied().flatten();
        let is_chosen = varied.any(|(name, _)| self.overrides.sets(name));
        let mut distinct = Vec::<Overrides>::new();
        for configuration in MATRIX.iter().chain(if is_chosen { &[] } else { extras }) {
            let mut overrides = Overrides::default();
            configuration
                .iter()
                .try_for_each(|(name, text)| overrides.push(name, text))?;
            let overrides = overrides.then(self.overrides);
            if distinct
                .iter()
                .all(|other| other.settings() != overrides.settings())
            {
                distinct.push(overrides);
            }
        }
        Ok(distinct)
    }

    fn on_qemu(&mut self, binaries: &[Binary], flag: &str, extras: &[Configuration]) -> Result<()> {
        let configurations = self.configurations(extras)?;
        let mut runs = Vec::new();
        for &binary in binaries {
            let metadata = binary.metadata()?;
            let before = runs.len();
            for configuration in &configurations {
                let overrides = metadata.overrides.then(configuration);
                if metadata.allows(&overrides) {
                    let name = format!("{flag} {} {}", binary.name(), configuration.flags());
                    runs.push((binary, name, overrides.settings()));
                }
            }
            if runs.len() == before && self.overrides.flags().is_empty() {
                bail!(
                    "`only` allows `{}` none of the suite's configurations",
                    binary.name()
                );
            }
        }
        // Built together, they use every core of the host.
        for profile in ["release", "dev"] {
            let wanted = runs
                .iter()
                .filter(|(.., settings)| workspace::profile(settings) == profile);
            self.workspace
                .build(&Vec::from_iter(wanted.map(|(binary, ..)| *binary)), profile)?;
        }
        for (binary, name, settings) in runs {
            self.step(&name, |suite| suite.boot(binary, &settings));
        }
        Ok(())
    }

    fn boot(&mut self, binary: Binary, settings: &Settings) -> Result<()> {
        let system = self.workspace.system(binary, settings)?;
        if system.is_test() {
            let options = libtest::Options::try_parse_from(&self.harness_arguments)?;
            let counts = libtest::run(&system, settings, &options)?;
            self.guest_tests += counts.passed + counts.failed;
            ensure!(counts.failed == 0, "{} failed", counts.failed);
            return Ok(());
        }
        let mut out = io::stdout();
        let ending = Machine::start(&system, settings, Job::default())?.relay(&mut out, None)?;
        out.flush()?;
        match ending {
            Some(Ending::Exited(0)) | None => Ok(()),
            Some(ending) => bail!("the program {ending}"),
        }
    }
}
