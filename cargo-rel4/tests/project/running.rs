//! Arguments, settings, the console, images and the debugger.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use crate::common::tree::write_tree;
use crate::common::{command, free_ports, run};
use crate::{PROJECT, cargo};

#[test]
fn a_program_gets_its_arguments_and_gives_its_status() {
    let outcome = run(cargo("run -- exit --cores").arg("two words"));
    assert_eq!(
        outcome.exits(7).stdout,
        "app on 2 cores with [\"exit\", \"--cores\", \"two words\"]\n"
    );
}

#[test]
fn a_program_finds_its_exit_device_behind_a_bus_that_moves_addresses() {
    let tree = tempfile::NamedTempFile::new().unwrap();
    write_tree(tree.path(), &[], &[]);
    let mut command = cargo("rel4 run --machine plic --cores 1 --memory 64M --timeout 60");
    command
        .args(["--qemu-arg=-dtb", "--qemu-arg"])
        .arg(tree.path());
    run(command.args(["--", "exit"])).exits(7);
}

#[test]
fn a_flag_beats_a_variable_which_beats_the_manifest() {
    run(cargo("run").env("REL4_CORES", "3"))
        .exits(0)
        .prints(&["on 3 cores"]);
    run(cargo("rel4 run --cores 1 --sync -- more").env("REL4_CORES", "3"))
        .exits(0)
        .prints(&["on 1 cores with [\"--sync\", \"more\"]"]);
}

#[test]
fn the_console_keeps_the_order_of_every_kind_of_output() {
    let line = format!(
        "<{}>\n[INFO app] shown\n",
        "longer than a request ".repeat(5)
    );
    for flags in ["--uintr aia", "--stock-abi"] {
        let outcome = run(&mut cargo(&format!("rel4 run {flags} -- console")));
        assert!(outcome.exits(0).stdout.ends_with(&line), "{outcome:?}");
    }
}

#[test]
fn a_machine_without_guest_files_falls_back() {
    for (machine, backend) in [("aia", "Aia"), ("aia-no-h", "Notify"), ("plic", "Notify")] {
        let arguments = format!("rel4 run --uintr aia --machine {machine} -- backend");
        let outcome = run(&mut cargo(&arguments));
        outcome.exits(0).prints(&[&format!("backend {backend}\n")]);
    }
}

#[test]
fn uintc_falls_back_on_stock_qemu() {
    let outcome = run(&mut cargo(
        "rel4 run --uintr uintc --machine uintc -- backend",
    ));
    outcome.exits(0).prints(&["backend Notify\n"]);
}

#[test]
fn an_sdk_program_needs_the_smp_abi() {
    for command in ["run --quiet", "rel4 run", "rel4 image --root-task"] {
        run(cargo(command).env("REL4_ABI", "single-core"))
            .refuses(&["`single-core`", "uses the SDK"]);
    }
}

#[test]
fn an_sdk_program_needs_an_rtc_with_the_stock_abi() {
    run(&mut cargo("rel4 run --machine sifive_u --stock-abi")).refuses(&["`stock-abi`", "RTC"]);
}

#[test]
fn a_packed_root_task_survives_strip() {
    let file = PROJECT.join("root task.elf");
    run(cargo("rel4 image --root-task -o")
        .arg(&file)
        .args(["--", "exit"]))
    .exits(0);
    run(Command::new("riscv64-unknown-elf-strip").arg(&file)).exits(0);
    // The tool no longer knows it for a program of the SDK, and boots it as it is.
    run(cargo("rel4 boot --timeout 120 --memory 256M").arg(&file))
        .exits(7)
        .prints(&["app on 1 cores with [\"exit\"]"]);
}

#[test]
fn text_that_never_comes_is_a_failure() {
    let outcome = run(&mut cargo("rel4 run --until never"));
    assert!(!outcome.exits(1).stderr.contains("--abi"));
}

#[test]
fn the_printed_command_boots_the_image() {
    let outcome = run(&mut cargo("rel4 image -- exit"));
    let line = format!("timeout 120 {}", outcome.exits(0).stdout);
    run(command("sh", &PROJECT).args(["-c", &line]))
        .exits(7)
        .prints(&["app on 2 cores"]);
}

#[test]
fn the_printed_command_attaches_a_debugger() {
    if Command::new("gdb-multiarch")
        .arg("--version")
        .output()
        .is_err()
    {
        assert!(
            std::env::var_os("CI").is_none(),
            "CI must have gdb-multiarch"
        );
        return eprintln!("not run: gdb-multiarch is not installed");
    }
    let [port] = free_ports();
    let mut tool = cargo(&format!(
        "rel4 run --debug --gdb --gdb-port {port} --timeout 120 -- main panic"
    ));
    let mut tool = tool
        .stdout(Stdio::null())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let mut lines = BufReader::new(tool.stderr.take().unwrap())
        .lines()
        .map(Result::unwrap);
    let attach = lines.find(|line| line.contains("target remote")).unwrap();
    let line = format!(
        "{attach} -batch -ex 'break app::trouble::outer' -ex continue -ex backtrace -ex detach"
    );
    run(command("sh", &PROJECT).args(["-c", &line])).prints(&[
        "Breakpoint 1,",
        "outer",
        "src/trouble.rs:",
    ]);
    assert_eq!(tool.wait().unwrap().code(), Some(101));
}

#[test]
fn an_image_prints_a_panic_as_plain_text() {
    let mut image = cargo("rel4 image -o panics.img -- main panic");
    let line = format!("timeout 120 {}", run(&mut image).exits(0).stdout);
    run(command("sh", &PROJECT).args(["-c", &line]))
        .exits(101)
        .prints(&[
            "\nprocess 'app', thread 'main' panicked at",
            "\nasked to panic\n",
        ]);
}

mod slow {
    use super::*;

    #[test]
    fn statuses_and_verdicts_arrive_from_a_board_with_no_exit_device() {
        let on_board = |arguments| run(cargo(arguments).env("REL4_MACHINE", "sifive_u"));
        on_board("run -- exit").exits(7);
        on_board("test --test mixed-results -- a_passes b_fails")
            .exits(101)
            .prints(&["a_passes ... ok", "b_fails ... FAILED", "left: 2"]);
    }
}
