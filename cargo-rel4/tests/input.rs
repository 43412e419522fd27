//! Console input from pipes, files and a terminal, against the repository's `console-peer`.

mod common;

use std::fs::File;
use std::io::{BufRead, BufReader, Seek, Write};
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, Stdio};
use std::thread;

use common::terminal::Terminal;
use common::{Outcome, Running, run, tool};

fn peer(task: &str) -> Command {
    let mut tool = tool();
    tool.args(["run", "console-peer", "--timeout=120"]);
    tool.args(["--", task]);
    tool
}

/// Runs it with `bytes` in a pipe, from before the boot.
fn piped(command: &mut Command, bytes: &[u8]) -> Outcome {
    let (reader, mut writer) = std::io::pipe().unwrap();
    thread::scope(|scope| {
        scope.spawn(move || writer.write_all(bytes));
        let outcome = run(command.stdin(reader));
        // This closes the pipe, or a guest that fails would leave the writer waiting.
        command.stdin(Stdio::null());
        outcome
    })
}

/// What the peer prints for them.
fn digest(bytes: &[u8]) -> String {
    let step = |hash: u64, &byte: &u8| hash.wrapping_mul(31).wrapping_add(byte.into());
    let hash = bytes.iter().fold(0, step);
    format!("{} bytes, hash {hash}\n", bytes.len())
}

fn noise(length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    fastrand::Rng::with_seed(1).fill(&mut bytes);
    bytes
}

#[test]
fn megabytes_of_any_bytes_arrive_unchanged_through_dropped_reads() {
    let bytes = noise(4 << 20);
    let outcome = piped(peer("bytes").env("REL4_CORES", "2"), &bytes);
    assert_eq!(outcome.exits(0).stdout, digest(&bytes));
}

#[test]
fn lines_keep_their_ends_and_a_bad_one_loses_nothing() {
    let longest = "x".repeat((1 << 20) - 1) + "\n";
    let too_long = format!("y{longest}rest");
    let start = b"one\r\n\n\xc3\xa9\x04\x03\0\n\xff\n";
    let bytes = [start, longest.as_bytes(), too_long.as_bytes()].concat();
    let expected = r#"ready
line "one\r\n"
line "\n"
line "é\u{4}\u{3}\0\n"
not text [255, 10]
line of 1048576
too long
"#;
    assert_eq!(
        piped(&mut peer("lines"), &bytes).exits(0).stdout,
        expected.to_owned() + &digest(too_long.as_bytes())
    );
}

#[test]
fn processes_take_turns_and_one_that_is_killed_takes_nothing() {
    let mut command = peer("family");
    command.env("REL4_CORES", "2");
    let command = command.stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut running = Running(command.spawn().unwrap());
    let mut console = BufReader::new(running.0.stdout.take().unwrap()).lines();
    assert_eq!(console.next().unwrap().unwrap(), "killed");
    let mut input = running.0.stdin.take().unwrap();
    input.write_all(b"a\nb\nc\nd").unwrap();
    drop(input);
    let rest = Vec::from_iter(console.map(Result::unwrap)).join(" ");
    assert_eq!(
        rest,
        r#"line "a\n" line "b\n" line "c\n" ready line "d" end"#
    );
    assert!(running.0.wait().unwrap().success());
}

#[test]
fn input_that_nobody_asks_for_stays_unread() {
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(b"for the next command\n").unwrap();
    file.rewind().unwrap();
    run(peer("nothing").stdin(file.try_clone().unwrap())).exits(0);
    assert_eq!(file.stream_position().unwrap(), 0);
}

#[test]
fn input_that_cannot_be_read_is_an_error_and_not_an_end() {
    let outcome = run(peer("lines").stdin(File::open("/").unwrap()));
    outcome.exits(1).prints(&["cannot read its standard input"]);
    assert!(outcome.stderr.contains("Is a directory"), "{outcome:?}");
}

/// Runs a script in which `peer TASK` runs the peer.
fn on_terminal(script: &str) -> Terminal {
    Terminal::start(&script.replace("peer", r#""$0" run console-peer --timeout=120 --"#))
}

#[test]
fn a_terminal_echoes_and_edits_lines_and_ctrl_d_ends_the_input() {
    let mut terminal = on_terminal("exec peer lines");
    terminal.expect("", "ready\r\n");
    terminal.expect("hellp", "hellp");
    terminal.expect("\x7fo\r", r#"line "hello\n""#);
    terminal.expect("wrong\x15ab\x04cd\r", r#"line "abcd\n""#);
    terminal.expect("\x04", "end\r\n");
    assert!(terminal.finish().success());
}

#[test]
fn ctrl_c_ends_a_run_that_waits_for_input() {
    let mut terminal = on_terminal("exec peer lines");
    terminal.expect("", "ready\r\n");
    terminal.expect("\x03", "^C");
    assert_eq!(terminal.finish().signal(), Some(nix::libc::SIGINT));
}

#[test]
fn a_background_job_runs_on_and_reads_once_it_is_in_the_foreground() {
    let folder = tempfile::tempdir().unwrap();
    let go = folder.path().join("go");
    let wait = format!("for _ in $(seq 1200); do [ -e {go:?} ] || sleep 0.1; done");
    let script = format!("set -m; peer ticks & {wait}; read -r own; echo \"shell: $own\"; fg");
    let mut terminal = on_terminal(&script);
    terminal.expect("", "ready\r\n");
    // The line is there to be read, and the job must neither take it nor stop.
    terminal.expect("first\r", "first");
    for _ in 0..10 {
        assert!(!terminal.expect("", "tick").contains("line"));
    }
    File::create(go).unwrap();
    terminal.expect("", "shell: first");
    terminal.expect("second\r", r#"line "second\n""#);
    terminal.expect("\x04", "end\r\n");
    assert!(terminal.finish().success());
}

mod slow {
    use super::*;

    #[test]
    fn input_arrives_on_every_kind_of_machine_with_virtio() {
        let bytes = noise(1 << 20);
        for settings in [
            &[("REL4_CORES", "4"), ("REL4_UINTR", "aia")][..],
            &[("REL4_UINTR", "notify"), ("REL4_NETWORK", "1")],
            &[("REL4_MACHINE", "plic"), ("REL4_STOCK_ABI", "1")],
        ] {
            let outcome = piped(peer("bytes").envs(settings.iter().copied()), &bytes);
            assert_eq!(outcome.exits(0).stdout, digest(&bytes));
        }
        let outcome = run(peer("bytes").env("REL4_MACHINE", "sifive_u"));
        outcome.exits(1).prints(&["needs a machine with virtio"]);
    }
}
