//! The kernel as the tool builds it. Nothing of a project's own build may reach it, and every project
//! here has a feature that would break it: see `SHARED`.

use std::fs;
use std::path::Path;
use std::process::Command;

use cargo_rel4::TARGET;

use crate::common::{plain_root_task, run, write};
use crate::{PROJECT, cargo_in, project, target_folder};

/// Boots a project's kernel with these variables set, and returns the sizes of its symbols in order.
/// The sizes of its sections include padding, which changes with the order of the functions.
fn kernel_of(folder: &Path, target: &Path, variables: &[(&str, &str)]) -> Vec<u64> {
    let (_folder, file) = plain_root_task();
    let mut boot = cargo_in(folder, "rel4 boot --until prompt>");
    boot.arg(file).env("CARGO_TARGET_DIR", target);
    run(boot.envs(variables.iter().copied())).exits(0);
    let mut list = Command::new("riscv64-unknown-elf-nm");
    list.current_dir(target.join(TARGET));
    let symbols = run(list.args(["--size-sort", "--radix=d", "rel4-kernel/rel4-kernel"]));
    let size = |line: &str| line.split(' ').next().unwrap().parse().unwrap();
    let sizes: Vec<_> = symbols.exits(0).stdout.lines().map(size).collect();
    assert!(!sizes.is_empty());
    sizes
}

#[test]
fn no_variable_of_cargo_reaches_the_kernel() {
    let variables = [
        ("RUSTFLAGS", "-Clink-arg=--no-such-option"),
        ("CARGO_PROFILE_RELEASE_OPT_LEVEL", "0"),
        ("CARGO_INCREMENTAL", "1"),
    ];
    assert_eq!(
        kernel_of(&PROJECT, &target_folder(), &variables),
        kernel_of(&PROJECT, &target_folder(), &[])
    );
}

/// QEMU drops a reservation at every trap, so only the kernel's code can show this.
#[test]
fn every_return_to_a_thread_ends_the_reservation_of_the_last() {
    kernel_of(&PROJECT, &target_folder(), &[]);
    let mut disassemble = Command::new("riscv64-unknown-elf-objdump");
    disassemble.current_dir(target_folder().join(TARGET));
    let code = run(disassemble.args(["-d", "rel4-kernel/rel4-kernel"]));
    let (before_last, _) = code.exits(0).stdout.rsplit_once("\tsret").unwrap();
    for before in before_last.split("\tsret") {
        let lines = before
            .lines()
            .rev()
            .filter_map(|line| line.split('\t').nth(2));
        let mut others = lines.filter(|name| !["ld", "csrw"].contains(name));
        assert_eq!(others.next(), Some("sc.d"));
    }
}

mod slow {
    use super::*;

    const MANIFEST: &str = "\
[package]
name = 'configured'
edition = '2024'

[patch.crates-io]
bitflags = { path = 'bitflags' }
";

    /// Cargo builds the kernel again for these, so it gets a target folder of its own.
    #[test]
    fn no_patch_linker_or_profile_reaches_the_kernel() {
        let files = [
            ("src/main.rs", ""),
            (
                "bitflags/Cargo.toml",
                "[package]\nname = 'bitflags'\nversion = '2.999.0'\n",
            ),
            ("bitflags/src/lib.rs", "not Rust"),
        ];
        let folder = project("configured", MANIFEST, &files);
        let config = format!(
            "target.{TARGET} = {{ linker = 'false', rustflags = ['-Clink-arg=--no-such-option'] }}\n\
             profile.release.lto = 'off'\n\
             profile.release.overflow-checks = true\n\
             profile.release.package.'*'.opt-level = 0\n\
             profile.release.package.rel4-kernel.debug-assertions = true\n"
        );
        write(&folder.join(".cargo/config.toml"), &config);
        run(&mut cargo_in(&folder, "update bitflags@2")).exits(0);
        let lock_file = fs::read_to_string(folder.join("Cargo.lock")).unwrap();
        assert!(!lock_file.contains("patch.unused"));

        let own = Path::new(env!("CARGO_TARGET_TMPDIR")).join("kernel-target");
        assert_eq!(
            kernel_of(&folder, &own, &[]),
            kernel_of(&PROJECT, &target_folder(), &[])
        );
    }
}
