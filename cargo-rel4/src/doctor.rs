//! `cargo rel4 doctor`: what is missing, and how to get it.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::disk::e2fsprogs;
use crate::settings::{Overrides, Settings, Uintr};
use crate::workspace::{Workspace, is_for_guest, uses_sdk};
use crate::{TARGET, qemu, unit_tests};

/// Prints one line per requirement, and returns whether all are met.
pub fn run(directory: &Path, flags: &Overrides) -> bool {
    let workspace = Workspace::open(directory).ok();
    let workspace = workspace.filter(|workspace| workspace.packages().iter().any(uses_sdk));
    let settings = settings_of_run(workspace.as_ref(), flags);
    let emulator = check_qemu(&settings);
    let has_qemu = emulator.is_ok();
    let mut findings = vec![
        ("Rust", check_rust()),
        ("target", check_target().map(|()| TARGET.into())),
        ("QEMU", emulator),
    ];
    if settings.asks_for_uintc() && has_qemu {
        findings.push(("uintc", check_uintc(&settings)));
    }
    if let Some(workspace) = workspace {
        findings.push(("project", check_project(&workspace)));
    }
    for (subject, finding) in &findings {
        match finding {
            Ok(detail) => println!("ok       {subject}: {detail}"),
            Err(error) => println!("missing  {subject}: {error:#}"),
        }
    }
    match output_of("gdb-multiarch", &["--version"]) {
        Some(_) => println!("ok       debugger: gdb-multiarch"),
        None => println!(
            "optional debugger: `--gdb` needs a GDB that knows RISC-V, such as gdb-multiarch"
        ),
    }
    match e2fsprogs::find("mke2fs") {
        Ok(_) => println!("ok       Linux roots: mke2fs"),
        Err(error) => println!("optional Linux roots: {error}"),
    }
    findings.iter().all(|(_, finding)| finding.is_ok())
}

fn output_of(program: &str, arguments: &[&str]) -> Option<String> {
    let output = Command::new(program).args(arguments).output().ok()?;
    output
        .status
        .success()
        .then(|| String::from_utf8_lossy(&output.stdout).trim().into())
}

fn check_rust() -> Result<String> {
    const OLDEST: &str = env!("CARGO_PKG_RUST_VERSION");
    let banner = output_of("rustc", &["--version"])
        .context("rustc does not run: get it from https://rustup.rs")?;
    let version = banner.split(' ').nth(1).unwrap_or_default();
    let numbers =
        |text: &str| Vec::from_iter(text.split('.').map_while(|part| part.parse::<u32>().ok()));
    ensure!(
        numbers(version) >= numbers(OLDEST),
        "{version} is older than {OLDEST}: run `rustup update`"
    );
    Ok(version.into())
}

pub fn check_target() -> Result<()> {
    let libraries = output_of("rustc", &["--print", "target-libdir", "--target", TARGET]);
    let entries = libraries.and_then(|directory| fs::read_dir(directory).ok());
    let mut names = entries
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| entry.file_name());
    ensure!(
        names.any(|name| name.to_string_lossy().starts_with("libcore-")),
        "Rust's {TARGET} target is not installed: run `rustup target add {TARGET}`"
    );
    Ok(())
}

/// Those that `cargo run` would use. A bad manifest is for [`check_project`] to report.
fn settings_of_run(workspace: Option<&Workspace>, flags: &Overrides) -> Settings {
    let settings = workspace.and_then(|own| own.find(None).ok()?.settings(flags).ok());
    settings.unwrap_or_else(|| flags.settings())
}

fn check_qemu(settings: &Settings) -> Result<String> {
    (settings.firmware.as_deref()).map_or(Ok(()), qemu::check_firmware)?;
    qemu::check_version(&settings.qemu)
}

fn check_uintc(settings: &Settings) -> Result<String> {
    qemu::uintc::check(settings)?;
    let detail = match settings.uintr {
        Uintr::Uintc => "the machine has the controller, and the firmware delegates its interrupt",
        _ => "the machine has it, and `--uintr uintc` makes it the program's backend",
    };
    Ok(detail.into())
}

fn check_project(workspace: &Workspace) -> Result<String> {
    for binary in workspace.binaries() {
        workspace.children(binary)?;
    }
    let guests = workspace.packages().iter();
    (guests.filter(|own| is_for_guest(own))).try_for_each(unit_tests::check_library)?;
    Ok("its settings are valid".into())
}
