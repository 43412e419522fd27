//! Bad flags, files and manifests get one line that names the cause.

mod common;

use std::fs;
use std::path::Path;

use common::{TOOL, build_guest, command, plain_root_task, run, tool, write};
use tempfile::TempDir;

#[test]
fn a_bad_flag_is_named() {
    for (flags, cause) in [
        (&["--core", "2"][..], "'--cores'"),
        (&["--cores", "0"], "from 1 to 8"),
        (&["--cores", "-1"], "from 1 to 8"),
        (&["--cores"], "a value is required"),
        (&["--uintr", "apic"], "auto, aia, uintc, notify"),
        (&["--machine", "pc"], "aia, plic, aia-no-h"),
        (&["--abi", "rt"], "smp, single-core, mcs"),
        (&["--memory", "lots"], "256M"),
        (&["--timeout", "NaN"], "seconds"),
        (&["--port", "65536"], "from 1 to 65535"),
        (&["--port", "80:http"], "HOST:GUEST"),
        (&["--port", "80:1", "--port", "80:2"], "both 1 and 2"),
        (&["--host-port", "80:81"], "from 1 to 65535"),
        (&["--qemu", ""], "path"),
        (&["--until", ""], "--until"),
    ] {
        run(tool().args(["boot", "any.elf"]).args(flags)).refuses(&[flags[0], cause]);
    }
}

#[test]
fn a_bad_variable_is_named() {
    run(tool()
        .args(["boot", "any.elf"])
        .env("REL4_STOCK_ABI", "maybe"))
    .refuses(&["REL4_STOCK_ABI", "maybe"]);
}

#[test]
fn a_bad_file_is_named() {
    let (folder, good) = plain_root_task();
    let good = fs::read(good).unwrap();
    let changed = |offset: usize, bytes: &[u8]| {
        [&good[..offset], bytes, &good[offset + bytes.len()..]].concat()
    };
    let path = folder.path().join("bad.elf");
    run(tool().arg("boot").arg(&path)).refuses(&["bad.elf", "No such file"]);
    run(tool().arg("boot").arg(folder.path())).refuses(&["not a file"]);
    for (bytes, cause) in [
        (Vec::new(), "empty"),
        (b"#!/bin/sh\n".into(), "not an ELF file"),
        (good[..3].into(), "truncated"),
        (good[..100].into(), "truncated"),
        (good[..good.len() - 1].into(), "truncated"),
        (changed(4, &[1]), "32-bit RISC-V"),
        (changed(5, &[2]), "big-endian"),
        (changed(16, &[3]), "not a static executable"),
        (changed(18, &[62]), "x86-64"),
        (changed(24, &[0; 8]), "entry point"),
    ] {
        fs::write(&path, bytes).unwrap();
        run(tool().arg("boot").arg(&path)).refuses(&["bad.elf", cause]);
    }
}

#[test]
fn a_kernel_of_another_version_is_refused() {
    let (_folder, file) = plain_root_task();
    run(tool().arg("boot").arg(&file).arg("--kernel").arg(&file)).refuses(&["not a rel4 kernel"]);

    let (_other_folder, other) = build_guest("plain.rs", &["rel4_abi_version=999"]);
    run(tool().arg("boot").arg(&file).arg("--kernel").arg(&other))
        .refuses(&["does not match the SDK", "999"]);
}

#[test]
fn a_kernel_for_another_abi_is_refused() {
    let version = format!("rel4_abi_version={}", rel4_sys::tool::bundle::VERSION);
    for (symbols, built_for, wanted) in [
        (&[&*version][..], "smp", "single-core"),
        (&[&version, "rel4_single_core=0"], "smp", "single-core"),
        (&[&version, "rel4_single_core=1"], "single-core", "smp"),
        (&[&version, "rel4_mcs=1"], "mcs", "smp"),
        (&[&version, "rel4_mcs=0"], "smp", "mcs"),
    ] {
        let (_folder, file) = build_guest("plain.rs", symbols);
        let mut boot = tool();
        boot.arg("boot").arg(&file).arg("--kernel").arg(&file);
        run(boot.args(["--abi", wanted, "--timeout", "5"])).refuses(&[
            &format!("built for the ABI `{built_for}`"),
            &format!("`abi` is `{wanted}`"),
        ]);
    }
}

#[test]
fn the_single_core_abi_has_one_core() {
    let (_folder, file) = plain_root_task();
    let mut boot = tool();
    boot.arg("boot").arg(&file).env("REL4_ABI", "single-core");
    run(boot.args(["--cores", "2", "--timeout", "5"])).refuses(&["`single-core`", "`cores` is 2"]);
}

/// A package that is never built, with `rest` at the end of its manifest.
fn package(rest: &str) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    let manifest = "[package]\nname = 'app'\nedition = '2024'\n[dependencies]\nrel4-async = '0'\n";
    write(
        &folder.path().join("Cargo.toml"),
        &format!("{manifest}{rest}"),
    );
    write(&folder.path().join("src/main.rs"), "// mine\n");
    folder
}

#[test]
fn bad_metadata_is_named() {
    for (line, causes) in [
        ("corse = 2", ["`corse`", "did you mean `cores`"]),
        (
            "stock_abi = true",
            ["`stock_abi`", "did you mean `stock-abi`"],
        ),
        ("program = ['a']", ["`program`", "did you mean `programs`"]),
        ("cores = 2.5", ["rel4.cores", "2.5"]),
        ("cores = [2]", ["rel4.cores", "not a list"]),
        ("port = [80, '81:0']", ["rel4.port", "HOST:GUEST"]),
        ("qemu-arg = \"-D 'log\"", ["rel4.qemu-arg", "not closed"]),
        ("abi = 'up'", ["rel4.abi", "smp, single-core"]),
        ("memory = '1T'", ["rel4.memory", "1T"]),
        ("network = 'yes'", ["rel4.network", "true, false"]),
        ("programs = 'server'", ["rel4.programs", "a list"]),
        ("programs = ['ap']", ["`ap`", "did you mean `app`"]),
        ("target.apq.cores = 2", ["target.apq", "did you mean `app`"]),
        ("target.app.cores = 9", ["target.app.cores", "from 1 to 8"]),
        ("only.uintr = ['apic']", ["only.uintr", "apic"]),
    ] {
        let folder = package(&format!("[package.metadata.rel4]\n{line}\n"));
        run(command(TOOL, folder.path()).arg("run")).refuses(&causes);
        run(command(TOOL, folder.path()).arg("doctor"))
            .exits(1)
            .prints(&["missing  project", causes[0]]);
    }
}

#[test]
fn a_misspelt_table_is_named() {
    for name in ["ReL4", "rel", "rel4-async"] {
        let folder = package(&format!("[package.metadata.{name}]\ncores = 4\n"));
        run(command(TOOL, folder.path()).arg("run"))
            .refuses(&[&format!(".{name}]"), "did you mean [package.metadata.rel4]"]);
    }
}

#[test]
fn an_unknown_program_is_named() {
    let folder = package("");
    run(command(TOOL, folder.path()).args(["run", "apq"]))
        .refuses(&["`apq`", "did you mean `app`"]);
    run(command(TOOL, folder.path()).args(["test", "--guest", "ring"])).refuses(&["`ring`"]);
}

#[test]
fn doctor_says_how_to_get_what_is_missing() {
    let empty = tempfile::tempdir().unwrap();
    run(command(TOOL, empty.path()).arg("doctor")).exits(0);
    run(command(TOOL, empty.path())
        .arg("doctor")
        .env("PATH", empty.path()))
    .exits(1)
    .prints(&["rustup.rs", "rustup target add", "apt install"]);
}

#[test]
fn init_keeps_what_the_user_wrote() {
    let folder = package("# a comment\n[profile.release]\nlto = false\n");
    let read = |name: &str| fs::read_to_string(folder.path().join(name)).unwrap();
    let manifest = read("Cargo.toml");

    write(
        &folder.path().join(".cargo/config.toml"),
        "build.target = 'wasm32v1-none'\n",
    );
    run(command(TOOL, folder.path()).arg("init")).refuses(&["build.target", "wasm32v1-none"]);
    assert_eq!(read("Cargo.toml"), manifest);

    write(
        &folder.path().join(".cargo/config.toml"),
        "[alias]\r\nb = 'build'\r\n",
    );
    run(command(TOOL, folder.path()).arg("init")).exits(0);
    let edited = [read("Cargo.toml"), read(".cargo/config.toml")];
    assert!(manifest.lines().all(|line| edited[0].contains(line)));
    assert!(edited[0].contains("harness = false"));
    assert!(edited[1].starts_with("[alias]\r\nb = 'build'\r\n"));
    assert_eq!(read("src/main.rs"), "// mine\n");

    run(command(TOOL, folder.path()).arg("init")).exits(0);
    assert_eq!([read("Cargo.toml"), read(".cargo/config.toml")], edited);
}

#[test]
fn init_names_the_tests_that_would_not_run() {
    let folder = package("");
    write(
        &folder.path().join("tests/old.rs"),
        "#[test]\nfn old() {}\n",
    );
    let outcome = run(command(TOOL, folder.path()).arg("init"));
    assert!(
        outcome.exits(0).stderr.contains("tests/old.rs do not run"),
        "{outcome:?}"
    );
}

#[test]
fn cargos_own_flags_get_their_counterparts() {
    for (flag, cure) in [
        ("--release", "--debug"),
        ("--bin", "PROGRAM"),
        ("-p", "PROGRAM"),
    ] {
        run(tool().args(["run", flag, "app"])).refuses(&[flag, cure]);
    }
}

#[test]
fn new_refuses_a_bad_name_or_a_folder_in_use() {
    let folder = package("");
    run(command(TOOL, folder.path()).args(["new", "src"])).refuses(&["already exists"]);
    run(command(TOOL, folder.path()).args(["new", "1st"])).refuses(&["1st"]);
    assert!(!Path::exists(&folder.path().join("1st")));
}
