//! `cargo run` and `cargo test` in users' projects, whose sources are in `guests`.

#[path = "../common/mod.rs"]
mod common;
mod crashes;
mod features;
mod kernel;
mod library;
mod messages;
mod recordings;
mod running;
mod testing;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use common::{TOOL, command, guest_source, run, write};

/// The end of every project's manifest. With one target folder, the same features and the same
/// profiles, they share their builds of the SDK.
const SHARED: &str = "
# A kernel that was built with this feature would need an allocator.
[dependencies.zerocopy]
version = '0.8'
features = ['alloc']

[profile]
release = { debug = 'limited' }
dev = { debug = 'limited' }

[workspace]
";

const MANIFEST: &str = "\
[package]
name = 'app'
edition = '2024'

[dependencies]
futures-util = { version = '0.3', default-features = false }
log = '0.4'

[package.metadata.rel4]
cores = 2
programs = ['helper']
# As `cargo run` does, so that the quick suite builds the SDK once.
debug = true
";

/// The project that most tests use.
static PROJECT: LazyLock<PathBuf> = LazyLock::new(|| {
    let names = [
        "src/main.rs",
        "src/busy.rs",
        "src/mistakes.rs",
        "src/trouble.rs",
        "src/bin/helper.rs",
        "tests/mixed-results.rs",
    ];
    let sources = names.map(source);
    let files = Vec::from_iter(names.into_iter().zip(sources.iter().map(String::as_str)));
    project("a user's project", MANIFEST, &files)
});

/// Writes a project and sets it up. Its folder stays from run to run, so that its builds do.
fn project(name: &str, manifest: &str, files: &[(&str, &str)]) -> PathBuf {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join(name);
    write(&folder.join("Cargo.toml"), &format!("{manifest}{SHARED}"));
    for (name, text) in files {
        // Cargo would build a file again that was only written again.
        if fs::read_to_string(folder.join(name)).ok().as_deref() != Some(text) {
            write(&folder.join(name), text);
        }
    }
    let lock_file = Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name("Cargo.lock");
    fs::copy(lock_file, folder.join("Cargo.lock")).unwrap();
    run(command(TOOL, &folder).arg("init")).exits(0);
    folder
}

fn source(name: &str) -> String {
    fs::read_to_string(guest_source("project").join(name)).unwrap()
}

fn target_folder() -> PathBuf {
    Path::new(env!("CARGO_TARGET_TMPDIR")).with_file_name("")
}

fn cargo_in(folder: &Path, arguments: &str) -> Command {
    let mut cargo = command("cargo", folder);
    cargo.env("CARGO_TARGET_DIR", target_folder());
    cargo
        .env_remove("RUST_BACKTRACE")
        // `./x test` sets these, and a project must be tested with the profile that it has.
        .env_remove("CARGO_PROFILE_RELEASE_LTO")
        .env_remove("CARGO_PROFILE_RELEASE_CODEGEN_UNITS")
        .args(arguments.split(' '));
    cargo
}

fn cargo(arguments: &str) -> Command {
    cargo_in(&PROJECT, arguments)
}
