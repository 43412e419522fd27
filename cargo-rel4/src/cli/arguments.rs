//! The commands and their flags.

use std::path::PathBuf;

use clap::builder::NonEmptyStringValueParser;
use clap::{Args, Parser, Subcommand};

use crate::linux;
use crate::settings::Overrides;
use crate::suite::Selection;
use crate::workspace::Features;

/// Creates, packs, boots and tests rel4 programs on QEMU.
#[derive(Parser)]
#[command(version, bin_name = "cargo rel4")]
pub struct Cli {
    #[command(flatten)]
    pub project: Project,
    #[command(subcommand)]
    pub command: ToolCommand,
}

/// The flag that every command takes.
#[derive(Args)]
pub struct Project {
    /// The Cargo.toml of the project [default: the one around the current folder]
    #[arg(
        long,
        global = true,
        value_name = "PATH",
        overrides_with = "manifest_path"
    )]
    pub(super) manifest_path: Option<PathBuf>,
}

#[derive(Subcommand)]
pub enum ToolCommand {
    #[command(flatten)]
    Common(Command),
    /// Run the workspace's tests and examples in every configuration
    Test {
        #[command(flatten)]
        selection: Selection,
        /// For the SDK's own repository, whose `./x` takes it
        #[arg(long, hide = true)]
        soak: bool,
        /// Changes nothing: every configuration is the default here
        #[arg(long, hide = true)]
        all: bool,
        #[command(flatten)]
        overrides: Overrides,
    },
    /// For the SDK's own repository, whose `./x` takes it
    #[command(hide = true, disable_help_flag = true)]
    Soak {
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        options: Vec<String>,
    },
}

/// The commands that `cargo rel4` and `./x` share.
#[derive(Subcommand)]
#[expect(missing_docs, reason = "a flattened field has its own")]
pub enum Command {
    /// Create a project in a new folder
    New {
        /// The folder, whose name becomes the package's
        path: PathBuf,
    },
    /// Set an existing package up for rel4
    Init,
    /// Build a program, run it, and exit with its status
    Run {
        #[command(flatten)]
        program: Program,
        #[command(flatten)]
        watch: Watch,
    },
    /// Boot any seL4 root task, or a Microkit system
    Boot {
        /// The root task's ELF file, or the system's image
        file: PathBuf,
        /// The kernel's ELF file [default: build the project's]
        #[arg(long, value_name = "FILE")]
        kernel: Option<PathBuf>,
        #[command(flatten)]
        watch: Watch,
        #[command(flatten)]
        overrides: Overrides,
        /// Arguments for a program that was built with the SDK
        #[arg(last = true)]
        arguments: Vec<String>,
    },
    /// Run a Linux program, and exit with its status
    Linux {
        /// Its root: a folder, which stays unchanged, or an ext4 image, which keeps what is written
        #[arg(allow_hyphen_values = true)]
        root: PathBuf,
        #[command(flatten)]
        options: linux::Options,
        #[command(flatten)]
        watch: Watch,
        #[command(flatten)]
        overrides: Overrides,
        /// The program, then its arguments
        #[arg(last = true, required = true, value_name = "PROGRAM")]
        command: Vec<String>,
    },
    /// Write a bootable image of a program or of a file that `boot` takes, and print its QEMU command
    Image {
        #[command(flatten)]
        program: Program,
        /// Write only the root task's ELF file, with its child programs, for another seL4 kernel
        #[arg(long)]
        root_task: bool,
        /// Where to write it [default: target/rel4/PROGRAM.img, or PROGRAM.elf]
        #[arg(short, long, value_name = "FILE")]
        output: Option<PathBuf>,
    },
    /// Build the library for C programs, and write librel4.a and rel4.h
    CLibrary {
        /// Where to write them
        #[arg(short, long, value_name = "FOLDER", default_value = ".")]
        output: PathBuf,
    },
    /// Say what is missing, and how to get it
    Doctor {
        #[command(flatten)]
        overrides: Overrides,
    },
    /// What QEMU runs for a connection from the guest to this port of the host
    #[command(hide = true)]
    Relay { port: u16 },
    /// What `cargo run` and `cargo test` call, with an executable and its arguments
    #[command(disable_help_flag = true)]
    Runner {
        #[command(flatten)]
        overrides: Overrides,
        /// The executable, then its arguments
        #[arg(required = true, trailing_var_arg = true)]
        command: Vec<String>,
    },
}

#[derive(Args)]
pub struct Program {
    /// A binary, an example or a package [default: the one that `cargo run` would choose]
    pub program: Option<String>,
    /// Pass --sync to the program, to choose the synchronous version of an example
    #[arg(long)]
    pub sync: bool,
    #[command(flatten)]
    pub overrides: Overrides,
    /// Arguments for the program
    #[arg(last = true)]
    pub arguments: Vec<String>,
    #[command(flatten)]
    pub features: Features,
}

#[derive(Args, Default)]
pub struct Watch {
    /// Stop with status 0 once the console shows this text, and fail if it never does
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true, value_parser = NonEmptyStringValueParser::new())]
    pub until: Option<String>,
}
