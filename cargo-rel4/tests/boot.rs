//! Booting a plain seL4 root task on the real kernel, and the life of QEMU.

mod common;

use std::fs;
use std::io::{BufRead, BufReader};
use std::net::{Ipv4Addr, TcpListener, UdpSocket};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::thread;
use std::time::Duration;

use common::{plain_root_task, run, tool, write};

#[test]
fn stops_at_the_text_on_every_machine() {
    let (_folder, file) = plain_root_task();
    for flags in [
        &["--machine", "aia", "--cores", "4"][..],
        &["--machine", "plic", "--icount"],
        &[
            "--machine",
            "aia-no-h",
            "--stock-abi",
            "--no-tick",
            "--no-fastpath",
            "--check",
            "--memory",
            "64M",
        ],
    ] {
        let outcome = run(tool()
            .arg("boot")
            .arg(&file)
            .args(["--until", "prompt>"])
            .args(flags));
        assert_eq!(outcome.exits(0).stdout, "a plain root task\nprompt> \n");
    }
}

#[test]
fn times_out_when_the_text_never_comes() {
    let (_folder, file) = plain_root_task();
    let outcome = run(tool()
        .arg("boot")
        .arg(&file)
        .args(["--until", "done", "--timeout", "0.5"]));
    assert_eq!(
        outcome.exits(124).stderr,
        "error: the program timed out after 0.5 s and never printed \"done\"\n\
         help: a root task that was built without SMP, seL4's default, needs `--abi single-core`, \
         and one that was built with MCS needs `--abi mcs`\n"
    );
}

#[test]
fn a_plain_root_task_takes_no_arguments() {
    let (_folder, file) = plain_root_task();
    run(tool().arg("boot").arg(&file).args(["--", "word"])).refuses(&["takes no arguments"]);
}

#[test]
fn a_port_in_use_is_named() {
    let (_folder, file) = plain_root_task();
    let tcp = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    let udp = UdpSocket::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    for (flags, address) in [
        (&["--port"][..], tcp.local_addr()),
        (&["--port"], udp.local_addr()),
        (&["--gdb", "--gdb-port"], tcp.local_addr()),
    ] {
        let port = address.unwrap().port().to_string();
        run(tool()
            .arg("boot")
            .arg(&file)
            .args(["--timeout", "10"])
            .args(flags)
            .arg(&port))
        .refuses(&[&port, "already in use"]);
    }
}

#[test]
fn paths_with_spaces_and_commas_stay_paths() {
    let (parent, file) = plain_root_task();
    let folder = parent.path().join("a folder, with $HOME");
    let qemu = "qemu-system-riscv64";
    let script = folder.join("my qemu");
    write(
        &script,
        &format!("#!/bin/sh\necho script\nexec {qemu} \"$@\"\n"),
    );
    fs::set_permissions(&script, fs::Permissions::from_mode(0o755)).unwrap();
    let data_folders = run(Command::new(qemu).args(["-L", "help"])).stdout;
    let stock =
        |data| fs::read(Path::new(data).join("opensbi-riscv64-generic-fw_dynamic.bin")).ok();
    let mut firmware = data_folders.lines().find_map(stock).unwrap();
    // The tool hides only OpenSBI's banner, so this one shows that the file was used.
    let banner = firmware.windows(9).position(|text| text == b"\nOpenSBI ");
    firmware[banner.unwrap() + 1..][..4].copy_from_slice(b"Mine");
    fs::write(folder.join("my,firmware"), firmware).unwrap();
    let temporary = folder.join("tmp");
    fs::create_dir(&temporary).unwrap();

    let mut command = tool();
    command
        .arg("--manifest-path")
        .arg(Path::new(env!("CARGO_MANIFEST_DIR")).join("Cargo.toml"));
    command.current_dir(&folder).env("TMPDIR", &temporary);
    command.arg("boot").arg(&file).args(["--until", "prompt>"]);
    command.args(["--qemu", "my qemu", "--firmware", "my,firmware"]);
    for word in ["-d", "guest_errors", "-D", "my log, too"] {
        command.args(["--qemu-arg", word]);
    }
    run(&mut command)
        .exits(0)
        .prints(&["script", "MineSBI", "a plain root task"]);
    assert!(folder.join("my log, too").exists());
    assert_eq!(fs::read_dir(temporary).unwrap().count(), 0);
}

#[test]
fn a_bad_emulator_firmware_or_argument_is_named() {
    let (folder, file) = plain_root_task();
    let empty = folder.path().join("empty");
    write(&empty, "");
    for (flag, value, cause) in [
        ("--qemu", "no-such-qemu", "not on the PATH"),
        ("--qemu", empty.to_str().unwrap(), "Permission denied"),
        ("--firmware", "/no/such/file", "No such file"),
        ("--firmware", "no-such-file", "QEMU ended"),
        ("--firmware", empty.to_str().unwrap(), "empty"),
        ("--qemu-arg", "-no-such-option", "invalid option"),
    ] {
        run(tool().arg("boot").arg(&file).args([flag, value])).refuses(&[value, cause]);
    }
}

#[cfg(target_os = "linux")]
#[test]
fn qemu_ends_with_the_tool_whatever_the_signal() {
    /// The state and the parent of a process, from the fields after its name.
    fn status(process: &str) -> Option<(String, u32)> {
        let line = fs::read_to_string(format!("/proc/{process}/stat")).ok()?;
        let mut fields = line.rsplit_once(") ")?.1.split(' ');
        Some((fields.next()?.into(), fields.next()?.parse().ok()?))
    }

    let (_folder, file) = plain_root_task();
    for signal in [2, 15, 9] {
        let mut command = tool();
        command.arg("boot").arg(&file).args(["--timeout", "60"]);
        let mut tool = command.stdout(Stdio::piped()).spawn().unwrap();
        let mut console = BufReader::new(tool.stdout.take().unwrap());
        console.read_until(b'>', &mut Vec::new()).unwrap();
        let processes = fs::read_dir("/proc").unwrap().flatten();
        let qemu = (processes.filter_map(|entry| entry.file_name().into_string().ok()))
            .find(|process| status(process).is_some_and(|(_, parent)| parent == tool.id()))
            .unwrap();

        let kill = format!("kill -{signal} {}", tool.id());
        run(Command::new("sh").args(["-c", &kill])).exits(0);
        assert_eq!(tool.wait().unwrap().signal(), Some(signal));
        let is_gone = |_| {
            thread::sleep(Duration::from_millis(10));
            status(&qemu).is_none_or(|(state, _)| state == "Z")
        };
        assert!((0..3000).any(is_gone), "QEMU outlived signal {signal}");
    }
}

mod slow {
    use super::*;

    #[test]
    fn a_plain_root_task_becomes_a_single_core_image_that_boots_only_whole() {
        let (folder, file) = common::build_guest("labels.rs", &[]);
        let image = folder.path().join("labels.img");
        let mut command = tool();
        command
            .arg("image")
            .arg(&file)
            .args(["--abi", "single-core", "-o"]);
        let line = format!("timeout 60 {}", run(command.arg(&image)).exits(0).stdout);
        let boot = || run(Command::new("sh").args(["-c", &line]));
        boot().exits(0).prints(&["single-core labels"]);

        let bytes = fs::read(&image).unwrap();
        fs::write(&image, &bytes[..bytes.len() - 1000]).unwrap();
        boot().exits(70).prints(&["the boot image is truncated"]);
    }

    #[test]
    fn gcc_links_the_c_library_into_a_root_task_for_each_abi() {
        let folder = tempfile::tempdir().unwrap();
        run(tool().args(["c-library", "-o"]).arg(folder.path())).exits(0);
        for (abi, define, start) in [
            ("smp", None, ""),
            ("single-core", Some("-DREL4_SINGLE_CORE"), ""),
            ("mcs", Some("-DREL4_MCS"), "\0"),
        ] {
            let mut gcc = common::command("riscv64-unknown-elf-gcc", folder.path());
            gcc.args(["-O2", "-ffreestanding", "-nostdlib", "-mno-relax", "-I."]);
            gcc.args(define).arg(common::guest_source("c_root.c"));
            run(gcc.arg("librel4.a")).exits(0);
            let flags = ["--abi", abi, "--until", "finished", "--timeout", "60"];
            let outcome = run(tool()
                .arg("boot")
                .arg(folder.path().join("a.out"))
                .args(flags));
            let errors = ["no error"; 7].join(", ");
            let expected = format!("{start}{errors}: finished\n");
            assert_eq!(outcome.exits(0).stdout, expected);
        }
    }

    /// The runs are at once and repeated, since neither may get the kernel that the other has built.
    #[test]
    fn each_abi_gets_a_kernel_with_its_labels() {
        let (_folder, file) = common::build_guest("labels.rs", &[]);
        let boot = |abi| {
            let flags = ["--abi", abi, "--until", "labels", "--timeout", "60"];
            for _ in 0..3 {
                let outcome = run(tool().arg("boot").arg(&file).args(flags));
                assert_eq!(outcome.exits(0).stdout, format!("{abi} labels\n"));
            }
        };
        thread::scope(|scope| {
            scope.spawn(|| boot("single-core"));
            boot("smp");
        });
    }
}
