//! `./x test`: every test of the workspace, in every configuration.
//!
//! It finds what to run in Cargo's metadata, so a new test or example needs no entry here.

mod host;
mod matrix;

use std::io;
use std::process::Command;
use std::time::Instant;

use anyhow::{Result, bail, ensure};
use clap::{Args, Parser};

use crate::machine::{Ending, Machine};
use crate::settings::{Overrides, Settings};
use crate::system::Job;
use crate::workspace::{self, Binary, Workspace, is_for_guest};
use crate::{libtest, soak, suggestion};

const SOAK_SECONDS: u64 = 10;

/// A part's flag: absent, bare, or with a name.
type Choice = Option<Option<String>>;

/// Which parts to run. With none named, all of them run.
#[derive(Args)]
pub struct Selection {
    /// Run the host tests and doctests, or those of the named package
    #[arg(long, value_name = "PACKAGE")]
    host: Option<Option<String>>,
    /// Run the loom models
    #[arg(long)]
    loom: bool,
    /// Run the guest test binaries, or the named one
    #[arg(long, value_name = "NAME")]
    guest: Option<Option<String>>,
    /// Run the examples that end by themselves, or the named one
    #[arg(long, value_name = "NAME")]
    example: Option<Option<String>>,
    /// Run a short soak
    #[arg(long)]
    soak: bool,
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
    guest_tests: libtest::Counts,
    /// The command that repeats each failed step.
    failures: Vec<String>,
}

/// Runs the selection to its end, and returns whether all of it passed.
pub fn run(workspace: &Workspace, selection: Selection, overrides: &Overrides) -> Result<bool> {
    let Selection {
        host,
        loom,
        guest,
        example,
        soak,
        filter,
        harness,
    } = selection;
    let all = host.is_none() && !loom && guest.is_none() && example.is_none() && !soak;
    // What has no test names is left out by a filter.
    let unfiltered = all && filter.is_none();
    let or_all = |choice: Choice, wanted: bool| choice.or(wanted.then_some(None));

    let host_flags = format!("--host {}", host.clone().flatten().unwrap_or_default());
    let packages = Vec::from_iter(workspace.packages());
    let packages = choose(packages, |own| &own.name, or_all(host, all), "package")?;
    let tests = guest_tests(workspace);
    let mut binaries = choose(tests, Binary::name, or_all(guest, all), "guest test binary")?;
    binaries.extend(choose(
        examples(workspace)?,
        Binary::name,
        or_all(example, unfiltered),
        "example that ends by itself",
    )?);

    let mut suite = Suite {
        workspace,
        overrides,
        harness_arguments: Vec::from_iter(filter.into_iter().chain(harness)),
        steps: 0,
        guest_tests: libtest::Counts::default(),
        failures: Vec::new(),
    };
    for command in host::tests(workspace, &packages) {
        suite.on_host(host_flags.trim_end(), command);
    }
    if let Some(command) = host::loom_models(workspace).filter(|_| all || loom) {
        suite.on_host("--loom", command);
    }
    suite.on_qemu(&binaries)?;
    if soak || (unfiltered && suite.is_own_repository()) {
        suite.soak();
    }
    suite.summarise()
}

fn guest_tests(workspace: &Workspace) -> Vec<Binary<'_>> {
    let is_guest_test = |binary: &Binary| is_for_guest(binary.package) && binary.target.is_test();
    workspace.binaries().filter(is_guest_test).collect()
}

/// The main program of each package in `examples/`, except for the network servers.
fn examples(workspace: &Workspace) -> Result<Vec<Binary<'_>>> {
    let folder = workspace.root().join("examples");
    let packages = workspace.packages().iter();
    let packages = packages.filter(|package| package.manifest_path.starts_with(&folder));
    let mut examples = Vec::new();
    for binary in packages.filter_map(workspace::main_program) {
        if !binary.settings(&Overrides::default())?.has_network() {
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

impl Suite<'_> {
    /// Runs one step, which `flags` select.
    fn step(&mut self, flags: &str, body: impl FnOnce(&mut Self) -> Result<()>) {
        let tool = if self.is_own_repository() {
            "./x"
        } else {
            "cargo rel4"
        };
        let (command, started) = (format!("{tool} test {flags}"), Instant::now());
        println!("==> {command}");
        self.steps += 1;
        if let Err(error) = body(self) {
            println!("error: {error:#}");
            self.failures.push(command);
        }
        println!("<== {:.1} s", started.elapsed().as_secs_f64());
    }

    fn is_own_repository(&self) -> bool {
        self.workspace.has_package(env!("CARGO_PKG_NAME"))
    }

    fn on_host(&mut self, flags: &str, mut command: Command) {
        command.arg("--").args(&self.harness_arguments);
        self.step(flags, |_| {
            ensure!(command.status()?.success(), "cargo test failed");
            Ok(())
        });
    }

    fn on_qemu(&mut self, binaries: &[Binary]) -> Result<()> {
        let mut runs = Vec::new();
        for &binary in binaries {
            let part = if binary.target.is_test() {
                "guest"
            } else {
                "example"
            };
            for configuration in matrix::configurations(binary, self.overrides)? {
                let flags = format!("--{part} {} {}", binary.name(), configuration.flags());
                runs.push((binary, flags, binary.settings(&configuration)?));
            }
        }
        // Built together, they use every core of the host.
        for profile in ["release", "dev"] {
            let wanted = runs.iter();
            let wanted = wanted.filter(|(.., settings)| workspace::profile(settings) == profile);
            let wanted = Vec::from_iter(wanted.map(|(binary, ..)| *binary));
            self.workspace.build_with_children(&wanted, profile)?;
        }
        for (binary, flags, settings) in runs {
            self.step(&flags, |suite| suite.boot(binary, &settings));
        }
        Ok(())
    }

    fn boot(&mut self, binary: Binary, settings: &Settings) -> Result<()> {
        let system = self.workspace.system(binary, settings)?;
        if system.is_test() {
            let options = libtest::Options::try_parse_from(&self.harness_arguments)?;
            let counts = libtest::run(&system, settings, &options)?;
            self.guest_tests.passed += counts.passed;
            self.guest_tests.failed += counts.failed;
            self.guest_tests.ignored += counts.ignored;
            ensure!(counts.failed == 0, "{} failed", counts.failed);
            return Ok(());
        }
        ensure!(
            !binary.target.is_test(),
            "it has no `#[rel4::test]` function"
        );
        let mut machine = Machine::start(&system, settings, Job::default())?;
        match machine.relay(&mut io::stdout(), None)? {
            Some(Ending::Exited(0)) | None => Ok(()),
            Some(ending) => bail!("the program {ending}"),
        }
    }

    fn soak(&mut self) {
        let options = soak::Options {
            seconds: SOAK_SECONDS,
            seed: None,
        };
        self.step("--soak", |suite| {
            let passed = soak::run(suite.workspace, &options, suite.overrides)?;
            ensure!(passed, "the soak failed");
            Ok(())
        });
    }

    fn summarise(self) -> Result<bool> {
        ensure!(
            self.steps > 0,
            "no test target or example runs under these options; `cargo test` runs the tests within a program"
        );
        let libtest::Counts {
            passed,
            failed,
            ignored,
        } = self.guest_tests;
        println!("\nguest: {passed} passed, {failed} failed, {ignored} skipped");
        let passed = self.steps - self.failures.len();
        println!("{passed} of {} steps passed", self.steps);
        for command in &self.failures {
            println!("FAILED: {command}");
        }
        Ok(self.failures.is_empty())
    }
}
