//! The library behind `cargo rel4`. It serves this repository's commands and tests, and is not a
//! stable interface.
//!
//! A [`Workspace`] builds a [`System`]: the kernel, a root task and its child programs. A
//! [`Machine`] boots one under [`Settings`], and yields its console as [`Event`]s.
#![doc(hidden)]

mod c_library;
pub mod cli;
mod console;
mod crash;
mod disk;
mod doctor;
mod executable;
mod input;
mod libtest;
pub mod linux;
mod machine;
mod metadata;
mod microkit;
mod output;
mod process;
mod profile;
mod qemu;
mod recording;
mod scaffold;
mod settings;
mod source;
mod streams;
pub mod suite;
mod symbols;
mod system;
mod terminal;
mod trace;
mod unit_tests;
mod unwind;
mod watch;
mod workspace;

pub use disk::{e2fsprogs, prepare as prepare_disk};
pub use machine::{Ending, Event, Machine};
pub use qemu::{Drive, Role, Writes, ports::Ports, uintc::check as check_uintc};
pub use settings::{Board, Forward, Overrides, Settings, Uintr};
pub use streams::Streams;
pub use system::{Job, System};
pub use workspace::{Binary, Workspace};

/// The Rust target of the kernel and of every program.
pub const TARGET: &str = "riscv64gc-unknown-none-elf";

/// The package that programs depend on.
const SDK_PACKAGE: &str = "rel4-async";

/// Quotes a word so that the user can paste it into a shell.
fn shell_word(word: &str) -> String {
    shlex::try_quote(word).map_or_else(|_| word.into(), Into::into)
}

/// Ends an error about an unknown name: with the nearest known one, or else with all of them.
fn suggestion<'a>(unknown: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let known = Vec::from_iter(known);
    let distance = |name: &&&str| strsim::damerau_levenshtein(&unknown.to_lowercase(), name);
    match known.iter().min_by_key(distance) {
        Some(nearest) if distance(&nearest) <= 2 => format!("did you mean `{nearest}`?"),
        Some(_) => format!("expected one of: {}", known.join(", ")),
        None => "there are none".into(),
    }
}
