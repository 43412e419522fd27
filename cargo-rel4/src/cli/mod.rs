//! Carries out the command line.

mod arguments;
mod errors;

use std::env;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use clap::Parser;
use rel4_sys::report::PANIC_STATUS;

use crate::executable::Executable;
use crate::machine::{Ending, Machine};
use crate::settings::{Overrides, Settings};
use crate::system::{Job, System};
use crate::workspace::{Binary, Workspace};
use crate::{doctor, libtest, qemu, scaffold, shell_word, soak, suite};
use arguments::{Cli, Command, Program, Watch};

/// The exit status when the tool itself cannot go on.
const ERROR_STATUS: u8 = 2;
/// The exit status after a time-out, as with `timeout`.
const TIMEOUT_STATUS: u8 = 124;

/// The RAM that seL4 has on this board by default, and that its root tasks may count on.
const SEL4_MEMORY_MIB: u64 = 3 * 1024;

/// Runs the command that the process was given.
pub fn main() -> ExitCode {
    let mut arguments = Vec::from_iter(env::args_os());
    // Cargo passes the subcommand's own name first.
    if arguments.get(1).is_some_and(|word| word == "rel4") {
        arguments.remove(1);
    }
    let result = Cli::try_parse_from(arguments)
        .map_err(Into::into)
        .and_then(execute);
    ExitCode::from(result.unwrap_or_else(|error| {
        errors::report(&error);
        ERROR_STATUS
    }))
}

fn execute(cli: Cli) -> Result<u8> {
    let directory = match &cli.manifest_path {
        Some(manifest) => {
            ensure!(
                manifest.is_file(),
                "there is no manifest at {}",
                manifest.display()
            );
            std::path::absolute(manifest)?.with_file_name("")
        }
        None => ".".into(),
    };
    match cli.command {
        Command::New { path } => scaffold::new(&path).map(|()| 0),
        Command::Init => scaffold::init(&directory).map(|()| 0),
        Command::Doctor => Ok((!doctor::run(&directory)).into()),
        Command::Run { program, watch } => {
            let workspace = Workspace::open(&directory)?;
            let (binary, settings, arguments) = program.resolve(&workspace)?;
            run(
                &workspace.system(binary, &settings)?,
                &settings,
                &arguments,
                &watch,
            )
        }
        Command::Boot {
            file,
            kernel,
            watch,
            overrides,
            arguments,
        } => {
            let overrides = over_environment(&overrides)?;
            let root = Executable::read(&file)?;
            root.check_program()?;
            let mut settings = overrides.settings();
            if !root.uses_sdk() && !overrides.sets("memory") {
                settings.memory_mib = SEL4_MEMORY_MIB;
            }
            let kernel = match kernel {
                Some(kernel) => kernel,
                None => {
                    let workspace = Workspace::open(&directory)
                        .context("without --kernel, the kernel comes from a project")?;
                    workspace.kernel()?.into()
                }
            };
            let name = file.file_stem().unwrap_or_default().to_string_lossy();
            run(
                &System::new(&kernel, &name, root)?,
                &settings,
                &arguments,
                &watch,
            )
        }
        Command::Image {
            program,
            root_task,
            output,
        } => write_image(&Workspace::open(&directory)?, program, root_task, output).map(|()| 0),
        Command::Test {
            selection,
            overrides,
        } => {
            let passed = suite::run(
                &Workspace::open(&directory)?,
                selection,
                &over_environment(&overrides)?,
            )?;
            Ok((!passed).into())
        }
        Command::Soak { options, overrides } => {
            let overrides = over_environment(&overrides)?;
            let passed = soak::run(&Workspace::open(&directory)?, &options, &overrides)?;
            Ok((!passed).into())
        }
        Command::Runner { overrides, command } => {
            let package = env::var_os("CARGO_MANIFEST_DIR").map_or(directory, Into::into);
            run_for_cargo(
                &Workspace::open(&package)?,
                Path::new(&command[0]),
                &command[1..],
                &overrides,
            )
        }
    }
}

fn over_environment(flags: &Overrides) -> Result<Overrides> {
    Ok(Overrides::from_environment()?.then(flags))
}

impl Program {
    fn resolve(mut self, workspace: &Workspace) -> Result<(Binary<'_>, Settings, Vec<String>)> {
        let binary = workspace.find(self.program.as_deref())?;
        if self.sync {
            self.arguments.insert(0, "--sync".into());
        }
        Ok((
            binary,
            binary.settings(&over_environment(&self.overrides)?)?,
            self.arguments,
        ))
    }
}

fn run(system: &System, settings: &Settings, arguments: &[String], watch: &Watch) -> Result<u8> {
    let until = watch.until.as_deref();
    let job = Job {
        arguments,
        ..Job::default()
    };
    let Some(ending) = Machine::start(system, settings, job)?.relay(&mut io::stdout(), until)?
    else {
        return Ok(0);
    };
    match (ending, until) {
        (Ending::Exited(status), None) => return Ok(status),
        (_, None) => eprintln!("error: the program {ending}"),
        (_, Some(text)) => eprintln!("error: the program {ending} and never printed {text:?}"),
    }
    Ok(match ending {
        Ending::Exited(status) => status.max(1),
        Ending::TimedOut(_) => TIMEOUT_STATUS,
    })
}

fn run_for_cargo(
    workspace: &Workspace,
    file: &Path,
    arguments: &[String],
    flags: &Overrides,
) -> Result<u8> {
    let (binary, profile) = workspace.identify(file)?;
    let settings = binary.settings(&over_environment(flags)?)?;
    let system = workspace.system_around(binary, file, &profile)?;
    if !system.is_test() {
        return run(&system, &settings, arguments, &Watch::default());
    }
    let counts = libtest::run(
        &system,
        &settings,
        &libtest::Options::try_parse_from(arguments)?,
    )?;
    Ok(if counts.failed == 0 { 0 } else { PANIC_STATUS })
}

fn write_image(
    workspace: &Workspace,
    program: Program,
    root_task: bool,
    output: Option<PathBuf>,
) -> Result<()> {
    let (binary, mut settings, arguments) = program.resolve(workspace)?;
    // Nobody would end the machine after the program had given up.
    settings.timeout = Some(std::time::Duration::ZERO);
    let system = workspace.system(binary, &settings)?;
    let job = Job {
        arguments: &arguments,
        ..Job::default()
    };
    let (image, extension) = match root_task {
        true => (system.root_task(&settings, job), "elf"),
        false => (system.image(&settings, job)?, "img"),
    };
    let default = || {
        let name = format!("rel4/{}.{extension}", binary.name());
        workspace.target_directory().join(name)
    };
    let path = std::path::absolute(output.unwrap_or_else(default))?;
    (fs::create_dir_all(path.with_file_name("")).and_then(|()| fs::write(&path, image)))
        .with_context(|| format!("cannot write {}", path.display()))?;

    if root_task {
        eprintln!("Wrote {}.", path.display());
        return Ok(());
    }
    eprintln!("Wrote {}. Boot it with:", path.display());
    let words = qemu::arguments(&system, &settings, &path.to_string_lossy());
    println!(
        "{} {}",
        qemu::PROGRAM,
        Vec::from_iter(words.iter().map(|word| shell_word(word))).join(" ")
    );
    Ok(())
}
