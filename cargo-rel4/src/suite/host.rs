//! The Cargo commands for the tests that run on the host.

use std::process::Command;

use cargo_metadata::{Package, Target};

use crate::source::read_toml;
use crate::unit_tests::run_on_guest;
use crate::workspace::{Workspace, is_for_guest};

/// The tests and doctests of `packages`. Of one for the guest, only a library with Rust's
/// own harness has any.
pub fn tests(workspace: &Workspace, packages: &[&Package]) -> Vec<Command> {
    let has_library = |package: &Package, wanted: &dyn Fn(&Target) -> bool| {
        is_for_guest(package) && (package.targets.iter()).any(|own| own.is_lib() && wanted(own))
    };
    let command = |flags: &[&str], wanted: &dyn Fn(&Package) -> bool| {
        let packages = packages.iter().copied().filter(|package| wanted(package));
        cargo_test(workspace, packages, flags)
    };
    let commands = [
        command(&[], &|package| !is_for_guest(package)),
        command(&["--lib"], &|package| {
            has_library(package, &|own| own.test && !run_on_guest(package, own))
        }),
        command(&["--doc"], &|package| {
            has_library(package, &|own| own.doctest)
        }),
    ];
    commands.into_iter().flatten().collect()
}

/// The test targets named `loom`.
pub fn loom_models(workspace: &Workspace) -> Option<Command> {
    let models = workspace.binaries();
    let models = models.filter(|binary| binary.target.is_test() && binary.name() == "loom");
    // Unlike a flag for rustc, the profile leaves macros and build scripts unoptimised.
    let flags = ["--test", "loom", "--config", "profile.dev.opt-level=1"];
    let mut command = cargo_test(workspace, models.map(|binary| binary.package), &flags)?;
    // Other flags rebuild everything, so these builds have a folder of their own.
    command.env("RUSTFLAGS", "--cfg rel4_loom");
    let folder = workspace.target_directory().join("loom");
    command.arg("--target-dir").arg(folder);
    Some(command)
}

/// `None` if there are no packages.
fn cargo_test<'a>(
    workspace: &Workspace,
    packages: impl Iterator<Item = &'a Package>,
    flags: &[&str],
) -> Option<Command> {
    let mut packages = packages.peekable();
    packages.peek()?;
    let mut command = workspace.cargo();
    command.args(["test", "--no-fail-fast"]).args(flags);
    command.args(packages.flat_map(|package| ["--package", &package.name]));
    // Naming the host where it is the default would only have everything built a second time.
    if has_default_target(workspace) {
        command.args(["--target", "host-tuple"]);
    }
    Some(command)
}

/// Whether `cargo rel4 init` has made the guest Cargo's default target here.
fn has_default_target(workspace: &Workspace) -> bool {
    let folder = workspace.current_package().map_or_else(
        || workspace.root().into(),
        |package| package.manifest_path.with_file_name("").into_std_path_buf(),
    );
    read_toml(&crate::scaffold::config_path(&folder)).is_ok_and(|config| {
        config
            .get("build")
            .is_some_and(|build| build.get("target").is_some())
    })
}
