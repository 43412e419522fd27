//! `./x bench --check`: counts instructions, and compares them with the table in the manual.

use std::fs;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use cargo_rel4::{Settings, Workspace};
use indicatif::ProgressBar;
use rel4_bench_plan::{Case, Operation, Way};

use crate::guest::{self, COUNTED_MICROS};

const PAGE: &str = "docs/performance.md";
/// Another compiler gives other counts for the same source.
const COMPILER: &str = env!("CARGO_PKG_RUST_VERSION");
/// By how much a count may exceed the manual's, in hundredths.
const TOLERANCE: u64 = 3;

const fn call(words: usize) -> Operation {
    Operation::Call {
        words,
        work_micros: 0,
    }
}

/// The first cell of each of the table's rows, and its case.
#[rustfmt::skip]
const ROWS: &[(&str, Operation, Way, usize)] = &[
    ("Map+unmap by trap", Operation::MapUnmap, Way::Sync, 1),
    ("Async map+unmap, 1 in flight", Operation::MapUnmap, Way::Notify, 1),
    ("Async map+unmap, 256 in flight", Operation::MapUnmap, Way::Notify, 256),
    ("Async map+unmap, 10,000 tasks", Operation::MapUnmap, Way::Notify, 10_000),
    ("`seL4_Call` of 1 word", call(1), Way::Sync, 1),
    ("Async call, 1 in flight", call(1), Way::Notify, 1),
    ("Async call, 1 in flight, `aia`", call(1), Way::Aia, 1),
    ("Async call, 32 in flight", call(1), Way::Notify, 32),
    ("Async call, 1,000 tasks", call(1), Way::Notify, 1000),
    ("`seL4_Call` of 10 words", call(10), Way::Sync, 1),
    ("Async call of 10 words, 32 in flight", call(10), Way::Notify, 32),
    ("Service call, 1 in flight", Operation::Service, Way::Notify, 1),
    ("Service call, 32 in flight", Operation::Service, Way::Notify, 32),
    ("`seL4_Call` to a `sel4::Server`", Operation::EndpointServer, Way::Notify, 1),
    ("`seL4_Call` to a `sel4::Server`, `aia`", Operation::EndpointServer, Way::Aia, 1),
    ("`Endpoint::call`, 1 in flight", Operation::EndpointClient, Way::Notify, 1),
    ("`Endpoint::call`, 32 in flight", Operation::EndpointClient, Way::Notify, 32),
];

pub fn check(workspace: &Workspace) -> Result<()> {
    let page = fs::read_to_string(workspace.root().join(PAGE))?;
    let cases = Vec::from_iter(ROWS.iter().map(|&(_, operation, way, tasks)| Case {
        operation,
        way,
        tasks,
        micros: COUNTED_MICROS,
    }));
    let settings = Settings {
        icount: true,
        ..Settings::default()
    };
    let system = guest::system(workspace)?;
    let samples = guest::boot(&system, &settings, &cases, &ProgressBar::hidden())?;
    println!("{:42}{:>8}{:>8}", "Instructions", "now", "manual");
    let mut risen = Vec::new();
    for ((name, ..), sample) in ROWS.iter().zip(samples) {
        let now = (sample.nanos as f64 / sample.operations as f64).round() as u64;
        let before = committed(&page, name)?;
        println!("{name:42}{now:8}{before:8}");
        if has_risen(now, before) {
            risen.push(*name);
        }
    }
    let compiler = Command::new("rustc").arg("--version").output()?.stdout;
    ensure!(
        compiler.starts_with(format!("rustc {COMPILER}.").as_bytes()),
        "the manual's counts are those of Rust {COMPILER}; .ci/counts installs it and compares them"
    );
    ensure!(
        risen.is_empty(),
        "these take over {TOLERANCE}% more instructions than {PAGE} says: {}",
        risen.join("; ")
    );
    Ok(())
}

fn has_risen(now: u64, before: u64) -> bool {
    100 * now > (100 + TOLERANCE) * before
}

/// The number in the second cell of the row that starts with `name`.
fn committed(page: &str, name: &str) -> Result<u64> {
    let count = page.lines().find_map(|line| {
        let (cell, _) = line
            .strip_prefix(&format!("| {name} | "))?
            .split_once(" |")?;
        cell.replace(',', "").parse().ok()
    });
    count.with_context(|| format!("{PAGE} has no count in a row named \"{name}\""))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_count_may_rise_by_three_in_a_hundred() {
        let page = "| A call | 0.5x |\n| A call, twice | 9 |\n| A call | 1,200 | 2 |";
        assert_eq!(committed(page, "A call").unwrap(), 1200);
        assert!(committed(page, "A").is_err());
        assert_eq!(
            [900, 1236, 1237].map(|now| has_risen(now, 1200)),
            [false, false, true]
        );
    }

    #[test]
    fn the_manual_has_every_row() {
        let page = include_str!("../../../docs/performance.md");
        (ROWS.iter()).for_each(|(name, ..)| assert_ne!(committed(page, name).unwrap(), 0));
    }
}
