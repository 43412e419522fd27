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

[dependencies]
futures-util = { version = '0.3', default-features = false }
log = '0.4'

[package.metadata.rel4]
cores = 2
programs = ['helper']

# With the repository's profiles and its target folder, the project shares its third-party crates.
[profile]
release = { codegen-units = 1, debug = 'line-tables-only', package.app.debug = 'limited' }
dev = { debug = 'line-tables-only', package.app.debug = 'full' }

[workspace]
";

/// The project's folder. It stays from run to run, with its builds.
static PROJECT: LazyLock<PathBuf> = LazyLock::new(|| {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("a user's project");
    write(&folder.join("Cargo.toml"), MANIFEST);
    for name in [
        "src/main.rs",
        "src/trouble.rs",
        "src/bin/helper.rs",
        "tests/mixed-results.rs",
    ] {
        // Cargo would build a file again that was only written again.
        if fs::read_to_string(folder.join(name)).ok() != Some(source(name)) {
            write(&folder.join(name), &source(name));
        }
    }
    let lock_file = Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name("Cargo.lock");
    fs::copy(lock_file, folder.join("Cargo.lock")).unwrap();
    run(command(TOOL, &folder).arg("init")).exits(0);
    folder
});

fn source(name: &str) -> String {
    fs::read_to_string(guest_source("project").join(name)).unwrap()
}

/// The place in a source file that has this comment.
fn place(file: &str, comment: &str) -> String {
    let index = source(file)
        .lines()
        .position(|line| line.ends_with(comment));
    format!("{file}:{}", index.unwrap() + 1)
}

/// A release and a debug build, on one backend each.
const BUILDS: [&str; 2] = ["rel4 run --uintr aia", "rel4 run --uintr notify --debug"];

fn cargo(arguments: &str) -> Command {
    let mut cargo = command("cargo", &PROJECT);
    let target_folder = Path::new(env!("CARGO_TARGET_TMPDIR")).with_file_name("");
    cargo
        .env("CARGO_TARGET_DIR", target_folder)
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
    run(&mut cargo("rel4 run --until never")).exits(1);
}

#[test]
fn a_crash_shows_its_thread_its_cause_and_its_calls() {
    for (action, cause, comment) in [
        ("panic", "asked to panic", "panics here"),
        ("index", "index out of bounds", "indexes here"),
        ("unwrap", "on a `None` value", "unwraps here"),
        ("never", "will never return", "gives up here"),
        ("fault", "page fault reading 0x8", "faults here"),
    ] {
        let line = place("src/trouble.rs", comment);
        let line = line.trim_start_matches("src/");
        for (scene, program, thread, status, last) in [
            ("main", "app", "main", 101, "app::main"),
            ("thread", "app", "worker", 101, "in_a_thread"),
            ("child", "helper", "worker", 0, "the parent sees"),
        ] {
            for build in BUILDS {
                let mut command = cargo(&format!("{build} -- {scene} {action}"));
                run(&mut command).exits(status).prints(&[
                    &format!("process '{program}', thread '{thread}'"),
                    cause,
                    &format!("stack backtrace of {program}"),
                    &format!("{program}::trouble::inner"),
                    line,
                    &format!("{program}::trouble::outer"),
                    last,
                ]);
            }
        }
    }
}

#[test]
fn a_panic_that_cannot_unwind_or_print_shows_its_calls() {
    run(&mut cargo("run -- main null")).exits(101).prints(&[
        "null pointer dereference",
        "app::trouble::inner",
        &place("src/trouble.rs", "reads null here"),
        "app::trouble::outer",
    ]);
    run(&mut cargo("run -- main twice")).exits(101).prints(&[
        &place("src/trouble.rs", "panics again here"),
        "while formatting",
        "app::trouble::inner",
    ]);
}

#[test]
fn a_stack_overflow_is_named_with_its_thread() {
    for (action, calls) in [
        ("recurse", ["trouble::recurse", "more of the same"]),
        ("huge", ["trouble::huge_local", "trouble::outer"]),
    ] {
        for (scene, status, report) in [
            (
                "main",
                101,
                "'app', thread 'main': stack overflow past its 524288",
            ),
            ("child", 0, "'helper', thread 'worker': stack overflow"),
        ] {
            for build in BUILDS {
                let outcome = run(&mut cargo(&format!("{build} -- {scene} {action}")));
                outcome.exits(status).prints(&[report, calls[0], calls[1]]);
                assert!(outcome.stdout.lines().count() < 60, "{}", outcome.stdout);
            }
        }
    }
}

#[test]
fn a_time_out_shows_what_every_thread_is_doing() {
    run(&mut cargo("rel4 run --timeout 6 -- stall"))
        .exits(124)
        .prints(&[
            "process 'app', thread 'main'",
            "the main task waits for a child process to end",
            &place("src/main.rs", "spawns here"),
            "waits for a reply (3 such tasks)",
            "syscall ring: 0 outstanding",
            "as client: 3 sent",
            "process 'helper', thread 'main'",
            "as server: 0 sent, 0 unpublished, 3 received",
            "process 'app', thread 'worker' on core 1 is busy",
            "app::trouble::spin",
            "process 'helper', thread 'worker' on core 1 is busy",
            "helper::trouble::spin",
        ]);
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
        "FAILED: cargo rel4 test --guest mixed-results --cores 1 --uintr aia\n",
        "FAILED: cargo rel4 test --guest mixed-results --cores 1 --uintr notify\n",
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
