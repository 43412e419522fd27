//! `./x run linux`: the command `linux`, with a small root from Debian's packages.

use std::path::Path;
use std::process::{self, Stdio};

use anyhow::{Context, Result, ensure};
use cargo_rel4::cli::Command;
use cargo_rel4::{Workspace, linux};

/// Turns `run linux` into the command that it stands for, and leaves others as they are.
pub fn expand(command: Command, directory: &Path) -> Result<Command> {
    let (program, watch) = match command {
        Command::Run { program, watch } if program.program.as_deref() == Some("linux") => {
            (program, watch)
        }
        other => return Ok(other),
    };
    let workspace = Workspace::open(directory)?;
    let root = workspace.target_directory().join("rel4/linux-root");
    let script = workspace.root().join(".ci/linux-root");
    let mut make = process::Command::new(&script);
    let status = make
        .arg("--remake")
        .arg(&root)
        .stdin(Stdio::null())
        .status();
    let status = status.with_context(|| format!("cannot run {}", script.display()))?;
    ensure!(
        status.success(),
        "cannot make a root from Debian's packages, which takes Debian's apt: \
             name a root of your own with `./x linux ROOT -- PROGRAM`"
    );
    let command = match program.arguments {
        arguments if arguments.is_empty() => vec!["busybox".into(), "sh".into()],
        arguments => arguments,
    };
    Ok(Command::Linux {
        root,
        options: linux::Options::default(),
        watch,
        overrides: program.overrides,
        command,
    })
}
