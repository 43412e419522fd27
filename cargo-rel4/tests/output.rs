//! Output to pipes and a raw terminal, from the repository's `output-peer`.

mod common;

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, Stdio};
use std::thread;
use std::time::Duration;

use common::terminal::Terminal;
use common::{Running, run, tool};
use rustix::process::{Pid, Signal, kill_process};

fn peer(flags: &[&str], task: &[&str]) -> Command {
    let mut tool = tool();
    tool.args(["run", "output-peer", "--timeout=120"]);
    tool.args(flags).arg("--").args(task);
    tool
}

/// Reads to the end, and often pauses for long enough that the pipe fills.
fn read_slowly(mut pipe: impl Read) -> Vec<u8> {
    let mut bytes = Vec::new();
    while (&mut pipe).take(1 << 20).read_to_end(&mut bytes).unwrap() > 0 {
        thread::sleep(Duration::from_millis(50));
    }
    bytes
}

fn check_bytes(flags: &[&str], count: usize) {
    let (reader, writer) = io::pipe().unwrap();
    // Some parents hand such a pipe down.
    rustix::io::ioctl_fionbio(&writer, true).unwrap();
    let mut command = peer(flags, &["bytes", &count.to_string()]);
    command.stdin(Stdio::piped()).stderr(Stdio::piped());
    let mut running = Running(command.stdout(writer).spawn().unwrap());
    drop(command);
    let stderr = running.0.stderr.take().unwrap();
    let stderr = thread::spawn(|| read_slowly(stderr));
    let (stdout, stderr) = (read_slowly(reader), stderr.join().unwrap());
    let end = String::from_utf8_lossy(&stderr[stderr.len().saturating_sub(2000)..]);
    assert!(running.0.wait().unwrap().success(), "{end}");

    let expected = Vec::from_iter((0..count).map(|index| (index ^ index >> 8 ^ index >> 16) as u8));
    assert!(stdout == [b"\r\n\x1epassed\n", &expected[..]].concat());
    assert!(stderr == expected, "{end}");
}

#[test]
fn megabytes_of_any_bytes_reach_slow_readers_unchanged_while_a_read_waits() {
    check_bytes(&["--cores=2"], 4 << 20);
}

#[test]
fn a_closed_pipe_and_a_full_disk_are_different_errors() {
    let (_, writer) = io::pipe().unwrap();
    let outcome = run(peer(&[], &["endless"]).stdout(writer));
    assert_eq!(outcome.exits(0).stderr, "Closed\n");

    let full = File::options().write(true).open("/dev/full").unwrap();
    let outcome = run(peer(&[], &["endless"]).stdout(full));
    let stderr = &outcome.exits(0).stderr;
    assert!(stderr.contains("No space left"), "{stderr}");
    assert!(stderr.ends_with("Unwritable\n"), "{stderr}");
}

#[test]
fn until_watches_the_output_and_the_console() {
    let outcome = run(&mut peer(&["--until", "again\nagain"], &["endless"]));
    outcome
        .exits(0)
        .prints(&["again and again\nagain and again\n"]);
    let outcome = run(&mut peer(&["--until", "disks"], &["disks"]));
    assert_eq!(outcome.exits(0).stderr, "0 disks\n");
    assert_eq!(outcome.stdout, "");
}

const KEYS: &str = r#""$0" run output-peer --timeout=120 -- keys"#;

/// Runs the peer, and waits until the terminal is raw.
fn raw_terminal() -> Terminal {
    // Under `nohup` the tool would inherit an ignored SIGHUP, and keep ignoring it.
    let script = format!("stty rows 30 cols 100; exec env --default-signal=HUP {KEYS}");
    let mut terminal = Terminal::start(&script);
    terminal.expect("", "rows: 30, columns: 100, has_stderr: true })\r\n");
    terminal
}

#[test]
fn a_raw_terminal_gives_single_keys_and_is_restored() {
    let mut terminal = raw_terminal();
    for key in [
        "a", "\x03", "\r", "\x04", "\x1a", "\x1d", "\x1d", "b", "\x1d",
    ] {
        let shown = format!("key {}\n", key.as_bytes()[0]);
        assert_eq!(terminal.expect(key, &shown), "");
    }
    terminal.expect("q", "key 113\n");
    assert!(terminal.finish().success());

    let mut terminal = raw_terminal();
    terminal.expect("c", "key 99\r\n");
    terminal.expect("x\x7fq\r", "key 113\r\n");
    assert!(terminal.finish().success());
}

#[test]
fn the_escape_ends_a_guest_that_does_not_read() {
    let mut terminal = raw_terminal();
    terminal.expect("s", "key 115\n");
    terminal.expect("unread\x1d\x1d\x1d", "");
    assert_eq!(terminal.finish().signal(), Some(Signal::INT.as_raw()));
}

#[test]
fn a_signal_restores_the_terminal() {
    for signal in [Signal::TERM, Signal::HUP] {
        let terminal = raw_terminal();
        kill_process(Pid::from_child(&terminal.shell.0), signal).unwrap();
        assert_eq!(terminal.finish().signal(), Some(signal.as_raw()));
    }
}

mod slow {
    use super::*;

    #[test]
    fn a_hundred_megabytes_arrive() {
        check_bytes(&["--machine=plic", "--stock-abi"], 100 << 20);
    }

    #[test]
    fn a_time_out_restores_the_terminal() {
        let mut terminal = Terminal::start(&format!("exec {}", KEYS.replace("120", "3")));
        terminal.expect("", "error: the program timed out after 3 s\r\n");
        assert_eq!(terminal.finish().code(), Some(124));
    }

    #[test]
    fn a_background_job_leaves_the_terminal_alone_until_it_is_in_the_foreground() {
        let script = format!("set -m; {KEYS} & read -r own; echo \"shell: $own\"; fg");
        let mut terminal = Terminal::start(&script);
        terminal.expect("", "has_stderr");
        terminal.expect("firsx\x7ft\r", "shell: first\r\n");
        terminal.expect("a", "key 97\n");
        terminal.expect("q", "key 113\n");
        assert!(terminal.finish().success());
    }
}
