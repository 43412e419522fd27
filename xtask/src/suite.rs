//! `./x test`: what this repository adds to the tool's suite, and what a quick run leaves out.

use std::cmp::Reverse;
use std::env;
use std::process::Stdio;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use cargo_rel4::suite::{Extent, Selection, Suite};
use cargo_rel4::{Overrides, Workspace, check_uintc};
use clap::Args;

use crate::soak;

const SOAK_SECONDS: u64 = 10;

/// A quick run leaves out the tests in any module of this name.
const SLOW_MODULE: &str = "slow::";

/// The longest that a quick run should take, from a cold build on 2 cores.
const QUICK_BUDGET: Duration = Duration::from_secs(12 * 60);

#[derive(Args)]
pub struct Options {
    /// Run every test in every configuration, and a short soak
    #[arg(long)]
    all: bool,
    /// Run a short soak
    #[arg(long)]
    soak: bool,
    /// Run the kernel's host tests that need its build with MCS
    #[arg(long)]
    kernel_mcs: bool,
    #[command(flatten)]
    selection: Selection,
}

/// Returns whether every step passed.
pub fn run(workspace: &Workspace, options: Options, overrides: &Overrides) -> Result<bool> {
    let Options {
        all,
        soak,
        kernel_mcs,
        mut selection,
    } = options;
    let started = Instant::now();
    let names_a_part = soak || kernel_mcs || selection.names_a_part();
    let is_quick = !all && !names_a_part;
    let is_everything = !names_a_part && selection.filter.is_none();
    if is_quick && is_everything {
        selection
            .harness
            .extend(["--skip".into(), SLOW_MODULE.into()]);
    }

    let boots_guests = soak || !names_a_part || selection.names_guests();
    let on_uintc = boots_guests.then(|| on_uintc_machine(overrides));
    let overrides = on_uintc.iter().flatten().next().unwrap_or(overrides);
    let filter = selection.filter.clone().unwrap_or_default();
    let mut suite = Suite::new(workspace, "./x test");
    if !names_a_part || selection.names_a_part() {
        let extent = if is_quick {
            Extent::Quick
        } else {
            Extent::Whole
        };
        suite.run(selection, extent, overrides)?;
    }
    if kernel_mcs || is_everything {
        suite.step("--kernel-mcs", |_| test_kernel_with_mcs(workspace, &filter));
    }
    if soak || (all && is_everything) {
        let options = soak::Options {
            seconds: SOAK_SECONDS,
            seed: None,
        };
        suite.step("--soak", |_| {
            ensure!(
                soak::run(workspace, &options, overrides)?,
                "the soak failed"
            );
            Ok(())
        });
    }
    let own_build = env::var("X_BUILD_SECONDS")
        .ok()
        .and_then(|text| text.parse().ok());
    let time = started.elapsed() + Duration::from_secs(own_build.unwrap_or(0));
    println!("\nfinished in {} s", time.as_secs());
    if is_quick && time > QUICK_BUDGET {
        name_the_slowest(&mut suite.steps);
    }
    if let Some(Err(reason)) = &on_uintc {
        println!("skipped: the `uintc` backend, since {reason:#}");
    }
    suite.summarise()
}

/// The settings with the machine `uintc`, unless they choose another, if that then has its backend.
fn on_uintc_machine(chosen: &Overrides) -> Result<Overrides> {
    let mut machine = Overrides::default();
    machine.push("machine", "uintc")?;
    let overrides = machine.then(chosen);
    let settings = overrides.settings();
    check_uintc(&settings)?;
    ensure!(settings.asks_for_uintc(), "another machine is chosen");
    Ok(overrides)
}

/// The kernel's other host tests give their threads no time, so they run only without MCS.
fn test_kernel_with_mcs(workspace: &Workspace, filter: &str) -> Result<()> {
    let mut command = workspace.cargo();
    command.args(["test", "--package=rel4-kernel", "--bins", "--features=mcs"]);
    command.arg(format!("tests::budgets::{filter}"));
    let output = command.stderr(Stdio::inherit()).output()?;
    let report = String::from_utf8_lossy(&output.stdout);
    print!("{report}");
    ensure!(output.status.success(), "cargo test failed");
    ensure!(!report.contains("running 0 tests"), "no test matches");
    Ok(())
}

/// It only warns, since a busy host is slow too.
fn name_the_slowest(steps: &mut [(String, Duration)]) {
    let minutes = QUICK_BUDGET.as_secs() / 60;
    println!("warning: that is over {minutes} minutes: see CONTRIBUTING.md. The slowest steps:");
    steps.sort_by_key(|&(_, time)| Reverse(time));
    for (command, time) in steps.iter().take(5) {
        println!("{:6} s  {command}", time.as_secs());
    }
}
