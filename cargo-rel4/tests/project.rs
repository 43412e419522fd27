//! `cargo run` and `cargo test` in a user's project, whose sources are in `guests/project`.

mod common;

use std::fs;
use std::io::{BufRead, BufReader};
use std::net::{Ipv4Addr, TcpListener};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::LazyLock;

use common::{TOOL, command, guest_source, run, write};

const MANIFEST: &str = "\
[package]
name = 'app'
edition = '2024'
default-run = 'app'

[package.metadata.rel4]
cores = 2
programs = ['helper']

[workspace]
";

/// The project's folder. It stays from run to run, with its builds.
static PROJECT: LazyLock<PathBuf> = LazyLock::new(|| {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("a user's project");
    write(&folder.join("Cargo.toml"), MANIFEST);
    for name in ["src/main.rs", "src/bin/helper.rs", "tests/mixed-results.rs"] {
        write(&folder.join(name), &source(name));
    }
    let lock_file = Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name("Cargo.lock");
    fs::copy(lock_file, folder.join("Cargo.lock")).unwrap();
    run(command(TOOL, &folder).arg("init")).exits(0);
    folder
});

fn source(name: &str) -> String {
    fs::read_to_string(guest_source("project").join(name)).unwrap()
}

/// The place in `src/main.rs` that has this comment.
fn place(comment: &str) -> String {
    let index = source("src/main.rs")
        .lines()
        .position(|line| line.ends_with(comment));
    format!("src/main.rs:{}\n", index.unwrap() + 1)
}

fn cargo(arguments: &str) -> Command {
    let mut cargo = command("cargo", &PROJECT);
    cargo
        .env_remove("CARGO_TARGET_DIR")
        .args(arguments.split(' '));
    cargo
}

#[test]
fn a_program_gets_its_arguments_and_gives_its_status() {
    let outcome = run(cargo("run -- exit --cores").arg("two words"));
    assert_eq!(
        outcome.exits(7).stdout,
        "app on 2 cores with [\"exit\", \"--cores\", \"two words\"]\n"
    );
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
fn text_that_never_comes_is_a_failure() {
    run(&mut cargo("rel4 run --until never")).exits(1);
}

#[test]
fn a_crash_shows_functions_and_lines() {
    for run_it in ["run --", "rel4 run --"] {
        for (action, comment) in [("panic", "panics here"), ("fault", "faults here")] {
            run(cargo(run_it).arg(action)).exits(101).prints(&[
                "stack backtrace of app",
                "app::inner",
                &place(comment),
                "app::outer",
                "app::main",
            ]);
        }
    }
}

#[test]
fn a_stack_overflow_shows_the_recursion_once() {
    let outcome = run(&mut cargo("rel4 run -- overflow"));
    outcome
        .exits(101)
        .prints(&["stack overflow", "app::recurse", "more of the same"]);
    assert!(outcome.stdout.lines().count() < 50, "{}", outcome.stdout);
}

#[test]
fn a_childs_crash_is_read_against_its_own_file() {
    run(&mut cargo("run -- child")).exits(0).prints(&[
        "the helper gives up",
        "stack backtrace of helper",
        "helper::give_up",
        "helper.rs:",
        "the parent goes on",
    ]);
}

#[test]
fn a_time_out_shows_what_the_tasks_wait_on() {
    run(&mut cargo("rel4 run --timeout 5 -- stall"))
        .exits(124)
        .prints(&["task", "timer"]);
}

#[test]
fn each_test_gets_its_verdict() {
    let outcome = run(&mut cargo("test --test mixed-results"));
    outcome.exits(101).prints(&[
        "running 10 tests\n\
         test a_passes ... ok\n\
         test b_fails ... FAILED\n\
         test c_is_ignored ... ignored\n\
         test d_panics_as_expected - should panic ... ok\n\
         test e_panics_otherwise - should panic ... FAILED\n\
         test f_does_not_panic - should panic ... FAILED\n\
         test g_skips ... ignored, not today\n\
         test h_exits_early ... FAILED\n\
         test i_passes_with_a_child ... ok\n\
         test j_stalls ... ignored\n",
        "---- b_fails stdout ----\noutput of b\n",
        "did not contain expected string \"mixed\"",
        "did not panic as expected",
        "exited with status 0",
        "test result: FAILED. 3 passed; 4 failed; 3 ignored; 0 measured; 0 filtered out",
    ]);
    assert!(!outcome.stdout.contains("output of a"));
}

#[test]
fn tests_take_the_usual_options() {
    for (options, text) in [
        (
            "passes",
            "2 passed; 0 failed; 0 ignored; 0 measured; 8 filtered out",
        ),
        (
            "passes skips --skip child",
            "1 passed; 0 failed; 1 ignored; 0 measured; 8 filtered out",
        ),
        ("passes --exact", "running 0 tests"),
        ("--ignored --skip stalls", "test c_is_ignored ... ok"),
        (
            "a_passes --nocapture",
            "test a_passes ... output of a\nok\n",
        ),
        (
            "a_passes --show-output",
            "---- a_passes stdout ----\noutput of a\n",
        ),
        ("a_passes c_is -q", "running 2 tests\n.i\n"),
        ("fails --list", "b_fails: test\n\n1 test, 0 benchmarks\n"),
    ] {
        run(&mut cargo(&format!(
            "test --test mixed-results -- {options}"
        )))
        .exits(0)
        .prints(&[text]);
    }
}

#[test]
fn a_binary_without_tests_does_not_run_its_main() {
    run(&mut cargo("test --bin helper"))
        .exits(0)
        .prints(&["running 0 tests"]);
}

#[test]
fn a_test_that_stalls_fails() {
    run(cargo("test --test mixed-results -- stalls --ignored").env("REL4_TIMEOUT", "5"))
        .exits(101)
        .prints(&["test j_stalls ... FAILED", "timed out after 5 s"]);
}

#[test]
fn the_suite_says_how_to_repeat_a_failure() {
    run(&mut cargo(
        "rel4 test --guest mixed-results --cores 1 b_fails",
    ))
    .exits(1)
    .prints(&[
        "0 of 2 steps passed",
        "test --guest mixed-results --cores 1 --uintr aia\n",
        "test --guest mixed-results --cores 1 --uintr notify\n",
    ]);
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
    let port = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))
        .unwrap()
        .local_addr()
        .unwrap()
        .port();
    let mut tool = cargo(&format!(
        "rel4 run --gdb --gdb-port {port} --timeout 120 -- panic"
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
    let line =
        format!("{attach} -batch -ex 'rbreak app::outer' -ex continue -ex backtrace -ex detach");
    run(command("sh", &PROJECT).args(["-c", &line])).prints(&[
        "Breakpoint 1,",
        "outer",
        "src/main.rs:",
    ]);
    assert_eq!(tool.wait().unwrap().code(), Some(101));
}
