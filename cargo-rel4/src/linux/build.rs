//! Builds the Linux server from the source that this tool came from, whatever project is around.

use std::env;
use std::io::{self, IsTerminal};
use std::path::PathBuf;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use crate::settings::Settings;
use crate::source::Source;
use crate::system::System;
use crate::workspace::{Workspace, write_generated};

const PACKAGE: &str = "rel4-linux";
const SERVER: &str = "linux-server";

/// The server and its services take most of this.
const LEAST_MEMORY_MIB: u64 = 96;

/// Cargo needs less than this to find that all is built.
const SILENT_TIME: Duration = Duration::from_secs(2);

const MANIFEST: &str = "\
[package]
name = 'rel4-linux-build'
edition = '2024'

[lib]
path = 'lib.rs'

[profile.release]
codegen-units = 1
debug = 'line-tables-only'
lto = 'fat'

[workspace]
";

/// Builds the server, its child programs and the kernel. Of the settings, only `trace` changes them.
pub fn build(settings: &Settings) -> Result<System> {
    ensure!(
        settings.memory_mib >= LEAST_MEMORY_MIB,
        "the Linux server needs a `memory` of at least {LEAST_MEMORY_MIB}M"
    );
    let (_building, done) = mpsc::channel::<()>();
    thread::spawn(move || {
        let is_slow = done.recv_timeout(SILENT_TIME) == Err(RecvTimeoutError::Timeout);
        if is_slow && io::stderr().is_terminal() {
            eprintln!("Building the Linux server and the kernel. The first time takes minutes.");
        }
    });
    let workspace = Workspace::open(&workspace_folder()?)?.quiet();
    workspace.system(workspace.binary_of(PACKAGE, SERVER)?, settings)
}

/// A checkout is a workspace already. Any other source gets one in the user's cache.
fn workspace_folder() -> Result<PathBuf> {
    match Source::of_this_tool() {
        Source::Folder(folder) if folder.join(PACKAGE).is_dir() => Ok(folder),
        source => {
            let manifest = source.manifest(MANIFEST, PACKAGE)?;
            let files = [("Cargo.toml", manifest), ("lib.rs", String::new())];
            write_generated(&cache_folder()?.join("rel4/linux"), &files)
        }
    }
}

fn cache_folder() -> Result<PathBuf> {
    let chosen = env::var_os("XDG_CACHE_HOME").map(PathBuf::from);
    let default = || Some(env::home_dir()?.join(".cache"));
    (chosen
        .filter(|folder| folder.is_absolute())
        .or_else(default))
    .context("there is no folder to build the Linux server in: set HOME or XDG_CACHE_HOME")
}
