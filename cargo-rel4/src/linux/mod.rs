//! `cargo rel4 linux`: runs a Linux program on the SDK's Linux server.
//!
//! A test or a benchmark builds the server once, and boots it as often as it likes:
//!
//! ```no_run
//! use cargo_rel4::{Job, Machine, Overrides, Streams, linux};
//! # fn example(stdout: std::fs::File, stderr: std::fs::File) -> anyhow::Result<()> {
//! let settings = linux::settings("root".as_ref(), &Overrides::default());
//! let system = linux::build(&settings)?;
//! let arguments = &linux::Options::default().arguments(&settings, &["busybox", "true"]);
//! let job = Job { arguments, ..Job::default() };
//! let streams = Streams::new(None, stdout.into(), stderr.into());
//! let machine = Machine::start_with_streams(&system, &settings, job, streams)?;
//! # Ok(())
//! # }
//! ```

mod build;

use std::path::Path;

use anyhow::{Result, ensure};
use clap::builder::NonEmptyStringValueParser;
use clap::{Args, ValueEnum};

use crate::settings::{Overrides, Settings};

pub use build::build;

/// The settings whose defaults differ from those of other programs.
const DEFAULTS: &[(&str, &str)] = &[("memory", "1G"), ("disk-size", "1G")];

/// How the server runs the program.
#[derive(Args, Clone, Default)]
pub struct Options {
    /// Log each syscall on the standard error
    #[arg(long, overrides_with = "strace")]
    pub strace: bool,
    /// Where the file system and the network run
    #[arg(long, value_enum, default_value_t, overrides_with = "services")]
    pub services: Services,
    /// Set a variable of the program's environment; can be repeated
    #[arg(long, value_name = "NAME=VALUE", value_parser = variable)]
    pub env: Vec<String>,
    /// The folder of ROOT that the program starts in
    #[arg(long, value_name = "DIR", overrides_with = "workdir", value_parser = NonEmptyStringValueParser::new())]
    pub workdir: Option<String>,
}

/// Where the file system and the network run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum)]
#[non_exhaustive]
pub enum Services {
    /// In the server's process
    #[default]
    Inside,
    /// In processes of their own
    Separate,
}

fn variable(text: &str) -> Result<String> {
    let has_name = text.find('=').is_some_and(|end| end > 0);
    ensure!(has_name, "expected NAME=VALUE");
    Ok(text.into())
}

impl Options {
    /// The server's arguments, for a program and its own.
    pub fn arguments(&self, settings: &Settings, command: &[impl AsRef<str>]) -> Vec<String> {
        let services = match self.services {
            Services::Inside => "inside",
            Services::Separate => "separate",
        };
        let mut words = Vec::from_iter(self.strace.then(|| "--strace".into()));
        words.push(format!("--services={services}"));
        words.extend(self.env.iter().map(|own| format!("--env={own}")));
        words.extend(self.workdir.iter().map(|own| format!("--workdir={own}")));
        words.extend(settings.has_disk().then(|| "--data-disk".into()));
        words.push("--".into());
        words.extend(command.iter().map(|word| word.as_ref().into()));
        words
    }
}

/// The server's settings for this root, under `overrides`.
pub fn settings(root: &Path, overrides: &Overrides) -> Settings {
    let mut defaults = Overrides::default();
    for (name, text) in DEFAULTS {
        defaults.push(name, text).expect("it is valid");
    }
    Settings {
        linux_root: Some(root.into()),
        network: true,
        debug: false,
        ..defaults.then(overrides).settings()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_server_gets_each_option_as_one_word() {
        let mut overrides = Overrides::default();
        let plain = settings("root".as_ref(), &overrides);
        assert_eq!((plain.memory_mib, plain.network), (1024, true));
        assert_eq!(
            Options::default().arguments(&plain, &["sh"]),
            ["--services=inside", "--", "sh"]
        );

        overrides.push("scratch-disk", "true").unwrap();
        let options = Options {
            strace: true,
            services: Services::Separate,
            env: vec!["A=b c".into(), "D=".into()],
            workdir: Some("/my files".into()),
        };
        let words = options.arguments(&settings("root".as_ref(), &overrides), &["ls", "", "--"]);
        assert_eq!(
            words.join("|"),
            "--strace|--services=separate|--env=A=b c|--env=D=|--workdir=/my files|--data-disk|--|ls||--"
        );
    }
}
