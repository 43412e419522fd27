//! Carries out the command line.

mod arguments;
mod errors;

use std::env;
use std::fs;
use std::io::{self, IsTerminal, Write};
use std::iter;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{self, ExitCode};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use clap::Parser;
use rel4_sys::label::Abi;
use rel4_sys::tool::report::PANIC_STATUS;

use crate::disk::root::Root;
use crate::executable::{Executable, read_file};
use crate::machine::{Ending, Machine};
use crate::qemu::{Attached, Chardevs, Drive, Role, Writes};
use crate::settings::{Overrides, Settings};
use crate::streams::{Diagnostics, Streams};
use crate::suite::{Extent, Suite};
use crate::system::{Job, System};
use crate::watch::relay;
use crate::workspace::Workspace;
use crate::{
    c_library, disk, doctor, libtest, linux, microkit, qemu, recording, scaffold, shell_word,
    unit_tests,
};
use arguments::{Cli, Program, ToolCommand, Watch};

pub use arguments::{Command, Project};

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
    exit_with(|| {
        let cli = Cli::try_parse_from(&arguments)?;
        let directory = cli.project.directory()?;
        let command = match cli.command {
            ToolCommand::Common(command) => return execute(command, directory),
            command => command,
        };
        let workspace = Workspace::open(&directory)?;
        match command {
            _ if workspace.has_package(env!("CARGO_PKG_NAME")) => {
                let script = workspace.root().join("x");
                let error = process::Command::new(&script).args(&arguments[1..]).exec();
                Err(error).with_context(|| format!("cannot run {}", script.display()))
            }
            ToolCommand::Test {
                selection,
                soak: false,
                overrides,
                ..
            } => {
                let mut suite = Suite::new(&workspace, "cargo rel4 test");
                suite.run(selection, Extent::Whole, &overrides.over_environment()?)?;
                Ok((!suite.summarise()?).into())
            }
            _ => bail!("`soak` is for the SDK's own repository"),
        }
    })
}

/// Runs a command that returns its exit status, and reports its error.
pub fn exit_with(command: impl FnOnce() -> Result<u8>) -> ExitCode {
    ExitCode::from(match command() {
        Ok(0) if recording::has_failed() => ERROR_STATUS,
        Ok(status) => status,
        Err(error) => {
            errors::report(&error);
            ERROR_STATUS
        }
    })
}

impl Project {
    /// The folder to work in.
    pub fn directory(&self) -> Result<PathBuf> {
        let Some(manifest) = &self.manifest_path else {
            return Ok(".".into());
        };
        ensure!(
            manifest.is_file(),
            "there is no manifest at {}",
            manifest.display()
        );
        Ok(std::path::absolute(manifest)?.with_file_name(""))
    }
}

/// Carries out `command` in `directory`, and returns the exit status.
pub fn execute(command: Command, directory: PathBuf) -> Result<u8> {
    match command {
        Command::New { path } => scaffold::new(&path).map(|()| 0),
        Command::Init => scaffold::init(&directory).map(|()| 0),
        Command::Doctor { overrides } => {
            Ok((!doctor::run(&directory, &overrides.over_environment()?)).into())
        }
        Command::CLibrary { output } => c_library::write(&directory, &output).map(|()| 0),
        Command::Relay { port } => Ok(qemu::relay::run(port).is_err().into()),
        Command::Run { program, watch } => {
            let workspace = program.open(&directory)?;
            let (system, settings) = program.build(&workspace)?;
            run(&system, &settings, &program.arguments(), &watch)
        }
        Command::Boot {
            file,
            kernel,
            watch,
            overrides,
            arguments,
        } => {
            let kernel = |settings: &Settings| match kernel {
                Some(kernel) => Ok(kernel),
                None => Workspace::open(&directory)
                    .context("without --kernel, the kernel comes from a project")?
                    .kernel(settings),
            };
            let (system, settings) = system_from_file(&file, &overrides, kernel)?;
            run(&system, &settings, &arguments, &watch)
        }
        Command::Linux {
            root,
            mut options,
            watch,
            overrides,
            command,
        } => {
            ensure!(
                !overrides.sets("linux-root"),
                "`linux` takes its root as an argument, without --linux-root"
            );
            let settings = linux::settings(&root, &overrides.over_environment()?);
            qemu::check_board(&settings)?;
            disk::root::check(&settings)?;
            if let Ok(kind) = env::var("TERM")
                && io::stdin().is_terminal()
            {
                options.env.insert(0, format!("TERM={kind}"));
            }
            let arguments = options.arguments(&settings, &command);
            run(&linux::build(&settings)?, &settings, &arguments, &watch)
        }
        Command::Image {
            program,
            root_task,
            output,
        } => write_image(&program.open(&directory)?, program, root_task, output).map(|()| 0),
        Command::Runner { overrides, command } => {
            let package = env::var_os("CARGO_MANIFEST_DIR").map_or(directory, Into::into);
            let file = Path::new(&command[0]);
            let workspace = Workspace::open(&package)?.with_features_of(file)?;
            run_for_cargo(&workspace, file, &command[1..], &overrides)
        }
    }
}

impl Program {
    fn open(&self, directory: &Path) -> Result<Workspace> {
        Ok(Workspace::open(directory)?.with_features(self.features.clone()))
    }

    fn build(&self, workspace: &Workspace) -> Result<(System, Settings)> {
        let binary = workspace.find(self.program.as_deref())?;
        let settings = binary.settings(&self.overrides.over_environment()?)?;
        Ok((workspace.system(binary, &settings)?, settings))
    }

    /// The file that it names, unless the workspace has a program of that name.
    fn file(&self, workspace: &Workspace) -> Option<&Path> {
        let name = self.program.as_deref()?;
        let is_path = name.contains('/') || Path::new(name).is_file();
        (is_path && workspace.find(Some(name)).is_err()).then_some(Path::new(name))
    }

    fn arguments(&self) -> Vec<String> {
        let sync = self.sync.then(|| "--sync".into());
        Vec::from_iter(sync.into_iter().chain(self.arguments.clone()))
    }
}

/// The system whose root task is `file`, or is in it. `kernel` gives the kernel's file for the settings.
fn system_from_file(
    file: &Path,
    flags: &Overrides,
    kernel: impl FnOnce(&Settings) -> Result<PathBuf>,
) -> Result<(System, Settings)> {
    let overrides = flags.over_environment()?;
    let (root, mut settings) = read_root(file, read_file(file)?, &overrides)
        .with_context(|| file.display().to_string())?;
    System::check_root(&root, &settings)?;
    if !root.uses_sdk() && !overrides.sets("memory") {
        settings.memory_mib = SEL4_MEMORY_MIB;
    }
    let name = file.file_stem().unwrap_or_default().to_string_lossy();
    let system = System::new(&kernel(&settings)?, settings.abi, &name, root)?;
    Ok((system, settings))
}

/// The root task in the `bytes` of `file`, and the settings for it.
fn read_root(file: &Path, bytes: Vec<u8>, overrides: &Overrides) -> Result<(Executable, Settings)> {
    Ok(match microkit::initialiser(file, &bytes)? {
        Some(root) => (root, microkit::settings(overrides)?),
        None => (Executable::parse(file, bytes)?, overrides.settings()),
    })
}

fn run(system: &System, settings: &Settings, arguments: &[String], watch: &Watch) -> Result<u8> {
    let until = watch.until.as_deref();
    let job = Job {
        arguments,
        ..Job::default()
    };
    let mut settings = settings.clone();
    if system.reads_input() && io::stdin().is_terminal() {
        // Somebody is there to end it.
        settings.timeout.get_or_insert(Duration::ZERO);
    }
    let streams = Streams {
        is_watched: until.is_some(),
        ..Streams::inherited()?
    };
    let mut machine = Machine::start_with_streams(system, &settings, job, streams)?;
    let console: &mut dyn Write = match system.writes_output() {
        true => &mut Diagnostics::new(machine.terminal())?,
        false => &mut io::stdout(),
    };
    let Some(ending) = relay(&mut machine, console, until)? else {
        return Ok(0);
    };
    drop(machine);
    match (ending, until) {
        (Ending::Exited(status), None) => return Ok(status),
        (_, None) => eprintln!("error: the program {ending}"),
        (_, Some(text)) => eprintln!("error: the program {ending} and never printed {text:?}"),
    }
    if !system.root.uses_sdk() && settings.abi == Abi::Smp {
        eprintln!(
            "help: a root task that was built without SMP, seL4's default, needs `--abi single-core`, \
             and one that was built with MCS needs `--abi mcs`"
        );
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
    let settings = binary.settings(&flags.over_environment()?)?;
    let system = workspace.system_around(binary, file, &profile, &settings)?;
    // A library's test build is one even if it has no tests.
    if !system.has_tests() && !binary.is_library_test(file) {
        return run(&system, &settings, arguments, &Watch::default());
    }
    let counts = libtest::run(
        &system,
        &settings,
        &libtest::Options::try_parse_from(arguments)?,
    )?;
    unit_tests::check_library(binary.package)?;
    Ok(if counts.failed == 0 { 0 } else { PANIC_STATUS })
}

fn write_image(
    workspace: &Workspace,
    program: Program,
    root_task: bool,
    output: Option<PathBuf>,
) -> Result<()> {
    let (system, mut settings) = match program.file(workspace) {
        Some(file) => system_from_file(file, &program.overrides, |settings| {
            workspace.kernel(settings)
        })?,
        None => program.build(workspace)?,
    };
    if settings.profile.is_some() || settings.trace.is_some() {
        eprintln!("warning: an image records no `profile` or `trace`: use `run` for those");
    }
    // Nobody would end the machine after the program had given up.
    settings.timeout = Some(Duration::ZERO);
    let job = Job {
        arguments: &program.arguments(),
        ..Job::default()
    };
    let (image, extension) = match root_task {
        true => (system.root_task(&settings, job), "elf"),
        false => (system.image(&settings, job)?, "img"),
    };
    let default = || {
        let name = format!("rel4/{}.{extension}", system.name);
        workspace.target_directory().join(name)
    };
    let path = std::path::absolute(output.unwrap_or_else(default))?;
    (fs::create_dir_all(path.with_file_name("")).and_then(|()| fs::write(&path, image)))
        .with_context(|| format!("cannot write {}", path.display()))?;

    if root_task {
        eprintln!("Wrote {}.", path.display());
        return Ok(());
    }
    qemu::check_board(&settings)?;
    // Nobody would delete a scratch disk, so QEMU discards the writes to one that stays empty.
    let empty = || path.with_added_extension(format!("empty-{}M", settings.disk_mib));
    let file = (settings.scratch_disk.then(empty)).or(settings.disk.clone());
    let file = (file.map(|file| disk::prepare(&file, settings.disk_mib))).transpose()?;
    let drive = file.as_deref().map(|file| Drive {
        file,
        role: Role::Disk,
        writes: match settings.scratch_disk {
            true => Writes::Discarded,
            false => Writes::Kept,
        },
    });
    let root = Root::for_image(&settings, &path.with_added_extension("root"))?;
    let attached = Attached {
        ram: None,
        tcp: &settings.forwards,
        drive,
        linux_root: root.as_ref().map(Root::drive),
        chardevs: &Chardevs::default(),
    };
    let command = qemu::command(&system, &settings, &path, &attached)?;
    let words = iter::once(command.get_program()).chain(command.get_args());
    let words = Vec::from_iter(words.map(|word| shell_word(&word.to_string_lossy())));
    if system.reads_input() {
        eprintln!(
            "warning: the program reads input, which it can get only under `run` or `cargo run`"
        );
    }
    if system.writes_output() {
        eprintln!(
            "warning: the program uses `Output`, which works only under `run` or `cargo run`"
        );
    }
    eprintln!("Wrote {}. Boot it with:", path.display());
    println!("{}", words.join(" "));
    Ok(())
}
