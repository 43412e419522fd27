//! `cargo rel4 test`: every test of the workspace, in every configuration.
//!
//! It finds what to run in Cargo's metadata, so a new test or example needs no entry here.

mod host;
mod matrix;

use std::io;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use clap::{Args, Parser};

use crate::machine::{Ending, Machine};
use crate::settings::{Overrides, Settings};
use crate::system::Job;
use crate::workspace::{self, Binary, Workspace, is_for_guest};
use crate::{libtest, suggestion, unit_tests, watch};

/// A part's flag: absent, bare, or with a name.
type Choice = Option<Option<String>>;

/// Which parts to run. With none named, all of them run.
#[derive(Args)]
pub struct Selection {
    /// Run the host tests and doctests, or those of the named package
    #[arg(long, value_name = "PACKAGE")]
    host: Option<Option<String>>,
    /// Run the test targets named `loom`, with `--cfg rel4_loom`
    #[arg(long, hide = true)]
    loom: bool,
    /// Run the guest tests, or those of the named test, library or program
    #[arg(long, value_name = "NAME")]
    guest: Option<Option<String>>,
    /// Run the packages in examples/ that end by themselves, or the named one
    #[arg(long, value_name = "NAME")]
    example: Option<Option<String>>,
    /// Run only the tests whose names contain this
    pub filter: Option<String>,
    /// Options for the test harness, such as --nocapture
    #[arg(last = true)]
    pub harness: Vec<String>,
}

impl Selection {
    /// Whether it names a part that boots guests.
    pub fn names_guests(&self) -> bool {
        self.guest.is_some() || self.example.is_some()
    }

    /// Whether it is less than every part.
    pub fn names_a_part(&self) -> bool {
        self.host.is_some() || self.loom || self.names_guests()
    }
}

/// In how many configurations the guest tests and examples run.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Extent {
    /// At most two. The loom models, which need a build of their own, run only for a filter.
    Quick,
    /// All that their manifests allow.
    Whole,
}

/// A run of steps, which goes on after a failure.
pub struct Suite<'a> {
    workspace: &'a Workspace,
    /// How the user has called the suite, without its flags.
    command: &'a str,
    /// The command that repeats each step, and how long it took.
    pub steps: Vec<(String, Duration)>,
    guest_tests: libtest::Counts,
    /// The commands of the steps that failed.
    failures: Vec<String>,
}

/// The test targets, and the libraries and programs that are tested on the guest.
fn guest_tests(workspace: &Workspace) -> Vec<Binary<'_>> {
    let binaries = workspace.binaries().filter(|own| is_for_guest(own.package));
    let binaries = binaries.map(|binary| Binary {
        unit_tests: unit_tests::run_on_guest(binary.package, binary.target),
        ..binary
    });
    binaries.filter(|binary| binary.is_test()).collect()
}

/// The main program of each package in `examples/`, except for those that need a network or a disk image.
fn examples(workspace: &Workspace) -> Result<Vec<Binary<'_>>> {
    let folder = workspace.root().join("examples");
    let packages = workspace.packages().iter();
    let packages = packages.filter(|package| package.manifest_path.starts_with(&folder));
    let mut examples = Vec::new();
    for binary in packages.filter_map(workspace::main_program) {
        let settings = binary.settings(&Overrides::default())?;
        let has_image = settings.lasting_disk().is_some() || settings.linux_root.is_some();
        if !settings.has_network() && !has_image {
            examples.push(binary);
        }
    }
    Ok(examples)
}

fn choose<'a, T: Copy>(
    all: Vec<T>,
    name_of: fn(T) -> &'a str,
    choice: Choice,
    kind: &str,
) -> Result<Vec<T>> {
    let Some(Some(name)) = choice else {
        return Ok(choice.map_or_else(Vec::new, |_| all));
    };
    let chosen = Vec::from_iter(all.iter().copied().filter(|own| name_of(*own) == name));
    ensure!(
        !chosen.is_empty(),
        "no {kind} is named `{name}`: {}",
        suggestion(&name, all.into_iter().map(name_of))
    );
    Ok(chosen)
}

impl<'a> Suite<'a> {
    /// One without steps so far.
    pub fn new(workspace: &'a Workspace, command: &'a str) -> Self {
        Self {
            workspace,
            command,
            steps: Vec::new(),
            guest_tests: libtest::Counts::default(),
            failures: Vec::new(),
        }
    }

    /// Runs the steps of the selection, each with `overrides`.
    pub fn run(
        &mut self,
        selection: Selection,
        extent: Extent,
        overrides: &Overrides,
    ) -> Result<()> {
        let (workspace, all) = (self.workspace, !selection.names_a_part());
        let or_all = |choice: Choice, wanted: bool| choice.or(wanted.then_some(None));

        let host_flags = format!(
            "--host {}",
            selection.host.clone().flatten().unwrap_or_default()
        );
        let packages = Vec::from_iter(workspace.packages());
        let packages = choose(
            packages,
            |own| &own.name,
            or_all(selection.host, all),
            "package",
        )?;
        let guest = or_all(selection.guest, all);
        if guest == Some(None) {
            let guests = workspace.packages().iter();
            (guests.filter(|own| is_for_guest(own))).try_for_each(unit_tests::check_library)?;
        }
        let mut binaries = choose(
            guest_tests(workspace),
            Binary::name,
            guest,
            "guest test binary",
        )?;
        binaries.extend(choose(
            examples(workspace)?,
            Binary::name,
            // An example has no test names, so a filter leaves it out.
            or_all(selection.example, all && selection.filter.is_none()),
            "example that ends by itself",
        )?);

        let wants_loom =
            selection.loom || (all && (extent == Extent::Whole || selection.filter.is_some()));
        let harness = Vec::from_iter(selection.filter.into_iter().chain(selection.harness));
        for command in host::tests(workspace, &packages) {
            self.on_host(host_flags.trim_end(), command, &harness);
        }
        if let Some(command) = host::loom_models(workspace).filter(|_| wants_loom) {
            self.on_host("--loom", command, &harness);
        }
        let mut runs = Vec::new();
        for binary in binaries {
            let part = if binary.is_test() { "guest" } else { "example" };
            for configuration in matrix::configurations(binary, overrides, extent)? {
                let flags = format!("--{part} {} {}", binary.name(), configuration.flags());
                runs.push((binary, flags, binary.settings(&configuration)?));
            }
        }
        self.on_qemu(runs, &harness)
    }

    /// Runs one step, which `flags` select.
    pub fn step(&mut self, flags: &str, body: impl FnOnce(&mut Self) -> Result<()>) {
        let (command, started) = (format!("{} {flags}", self.command), Instant::now());
        println!("==> {command}");
        if let Err(error) = body(self) {
            println!("error: {error:#}");
            self.failures.push(command.clone());
        }
        println!("<== {:.1} s", started.elapsed().as_secs_f64());
        self.steps.push((command, started.elapsed()));
    }

    fn on_host(&mut self, flags: &str, mut command: Command, harness: &[String]) {
        command.arg("--").args(harness);
        self.step(flags, |_| {
            ensure!(command.status()?.success(), "cargo test failed");
            Ok(())
        });
    }

    fn on_qemu(&mut self, runs: Vec<(Binary, String, Settings)>, harness: &[String]) -> Result<()> {
        // Built together, they use every core of the host.
        for profile in ["release", "dev"] {
            let wanted = runs.iter();
            let wanted = wanted.filter(|(.., settings)| workspace::profile(settings) == profile);
            let wanted = Vec::from_iter(wanted.map(|(binary, ..)| *binary));
            self.workspace.build_with_children(&wanted, profile)?;
        }
        for (binary, flags, settings) in runs {
            self.step(&flags, |suite| suite.boot(binary, &settings, harness));
        }
        Ok(())
    }

    fn boot(&mut self, binary: Binary, settings: &Settings, harness: &[String]) -> Result<()> {
        let system = self.workspace.system(binary, settings)?;
        if system.has_tests() || binary.unit_tests {
            let options = libtest::Options::try_parse_from(harness)?;
            let counts = libtest::run(&system, settings, &options)?;
            self.guest_tests.passed += counts.passed;
            self.guest_tests.failed += counts.failed;
            self.guest_tests.ignored += counts.ignored;
            ensure!(counts.failed == 0, "{} failed", counts.failed);
            return Ok(());
        }
        ensure!(!binary.is_test(), "it has no `#[rel4::test]` function");
        let mut machine = Machine::start(&system, settings, Job::default())?;
        match watch::relay(&mut machine, &mut io::stdout(), None)? {
            Some(Ending::Exited(0)) | None => Ok(()),
            Some(ending) => bail!("the program {ending}"),
        }
    }

    /// Prints the totals, and returns whether every step passed.
    pub fn summarise(self) -> Result<bool> {
        let steps = self.steps.len();
        ensure!(steps > 0, "no test or example runs under these options");
        let libtest::Counts {
            passed,
            failed,
            ignored,
        } = self.guest_tests;
        println!("\nguest: {passed} passed, {failed} failed, {ignored} skipped");
        println!("{} of {steps} steps passed", steps - self.failures.len());
        for command in &self.failures {
            println!("FAILED: {command}");
        }
        Ok(self.failures.is_empty())
    }
}
