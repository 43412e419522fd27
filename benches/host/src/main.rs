//! `./x bench`: runs the experiments, prints their tables, and writes their plots and rows.

mod bulk;
mod counts;
mod files;
mod guest;
mod kernel;
mod linux;
mod load;
mod platform;
mod plot;
mod row;
mod table;
mod tcp;

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use cargo_rel4::Workspace;
use clap::Parser;
use indicatif::{ProgressBar, ProgressStyle};

use row::{Bench, Row};

/// Every timed experiment runs on these numbers of cores.
const CORES: [usize; 2] = [1, 4];

/// Measures async against sync, on 1 and 4 cores, and counts the kernel's own paths.
#[derive(Parser)]
#[command(bin_name = "./x bench")]
struct Options {
    /// The experiment [default: all but `linux`]
    bench: Option<Bench>,
    /// Take fewer and shorter samples of the same rows
    #[arg(long)]
    quick: bool,
    /// Only count instructions, and fail if any count is over 3% above the manual's
    #[arg(long, exclusive = true)]
    check: bool,
    /// Write the rows to this file
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    /// Write the plots to this folder [default: target/bench]
    #[arg(long, value_name = "FOLDER")]
    plots: Option<PathBuf>,
    #[command(flatten)]
    platform: platform::Platform,
    #[command(flatten)]
    linux: linux::Selection,
}

fn main() -> ExitCode {
    match run(Options::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::from(2)
        }
    }
}

fn run(options: Options) -> Result<()> {
    ensure!(
        options.linux.is_empty() || options.bench == Some(Bench::Linux),
        "`--part` and `--case` are for `./x bench linux`"
    );
    let platform = &options.platform;
    ensure!(
        platform.given().is_empty() || options.bench != Some(Bench::Linux),
        "`./x bench linux` has one machine: it takes no `--machine`, `--uintr`, `--qemu` or `--firmware`"
    );
    platform.check()?;
    let base = platform.overrides()?.settings();
    let workspace = Workspace::open(env!("CARGO_MANIFEST_DIR").as_ref())?;
    if options.check {
        return counts::check(&workspace);
    }
    let cannot_write = |path: &PathBuf| format!("cannot write {}", path.display());
    // Before the experiments, so that a bad path costs no results.
    let plots = (options.plots).unwrap_or_else(|| workspace.target_directory().join("bench"));
    fs::create_dir_all(&plots).with_context(|| cannot_write(&plots))?;
    if let Some(path) = &options.json {
        let probe = File::options().append(true).create(true).open(path);
        probe.with_context(|| cannot_write(path))?;
    }

    let mut all = Vec::new();
    let mut keep = |rows: Vec<Row>| {
        all.extend(rows);
        if let Some(path) = &options.json {
            fs::write(path, serde_json::to_string_pretty(&all)? + "\n")
                .with_context(|| cannot_write(path))?;
        }
        anyhow::Ok(())
    };
    for bench in options.bench.map_or(Bench::ALL.into(), |bench| vec![bench]) {
        let rows = match bench {
            Bench::Syscalls | Bench::Ipc => {
                guest::measure(&workspace, &base, bench, options.quick)?
            }
            Bench::Tcp => tcp::measure(&workspace, platform, options.quick)?,
            Bench::Files => files::measure(&workspace, &base, options.quick)?,
            Bench::Switch | Bench::Irq => kernel::measure(&workspace, platform, bench)?,
            // Its parts have tables of their own, and no plots.
            Bench::Linux => {
                for part in options.linux.parts()? {
                    keep(linux::run(&workspace, part, &options.linux, options.quick)?)?;
                }
                continue;
            }
        };
        table::print(bench, &rows);
        for path in plot::write(&plots, bench, &rows)? {
            println!("Wrote {}", path.display());
        }
        keep(rows)?;
    }
    let failures = all.iter().filter(|row| row.has_failed()).count();
    ensure!(failures == 0, "{failures} of the measurements failed");
    Ok(())
}

/// A bar over the `samples` of one experiment.
fn progress(bench: Bench, samples: usize) -> ProgressBar {
    let style = ProgressStyle::with_template("{prefix} [{wide_bar}] {pos}/{len}, {eta} left");
    ProgressBar::new(samples as u64)
        .with_style(style.expect("the template is valid").progress_chars("=> "))
        .with_prefix(bench.name())
}
