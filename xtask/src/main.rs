//! The commands behind `./x`: the tool's, and this repository's suite and soak.

mod linux;
mod soak;
mod suite;

use std::process::ExitCode;

use cargo_rel4::cli::{self, Project};
use cargo_rel4::{Overrides, Workspace};
use clap::{Parser, Subcommand};

/// Runs, tests and measures this repository. `./x bench --help` describes the benchmarks.
#[derive(Parser)]
#[command(name = "cargo-rel4", version, bin_name = "./x")]
struct Cli {
    #[command(flatten)]
    project: Project,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    #[command(flatten)]
    Tool(cli::Command),
    /// Run the tests: the quick suite, or with --all the whole matrix
    Test {
        #[command(flatten)]
        options: suite::Options,
        #[command(flatten)]
        overrides: Overrides,
    },
    /// Mix the stress scenarios on 4 cores, and stop at the first fault
    Soak {
        #[command(flatten)]
        options: soak::Options,
        #[command(flatten)]
        overrides: Overrides,
    },
}

fn main() -> ExitCode {
    cli::exit_with(|| {
        let Cli { project, command } = Cli::try_parse()?;
        let directory = project.directory()?;
        let workspace = || Workspace::open(&directory);
        let passed = match command {
            Command::Tool(command) => {
                return cli::execute(linux::expand(command, &directory)?, directory);
            }
            Command::Test { options, overrides } => {
                suite::run(&workspace()?, options, &overrides.over_environment()?)?
            }
            Command::Soak { options, overrides } => {
                soak::run(&workspace()?, &options, &overrides.over_environment()?)?
            }
        };
        Ok((!passed).into())
    })
}
