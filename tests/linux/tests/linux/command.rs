//! What the command `linux` does with its streams, its disks and a program that cannot start.

use std::fs;
use std::path::Path;
use std::process::Command;

use rel4_disk_tests::{assert_sound, e2fsprogs, succeed};

use crate::roots::{Root, c_program};
use crate::terminal::Terminal;
use crate::tool::{linux, run, run_with_input};

fn listing(folder: &Path) -> String {
    let format = "%p %m %s %T@\n";
    succeed(Command::new("find").arg(folder).args(["-printf", format]))
}

fn file_in(image: &Path, path: &str) -> String {
    let mut debugfs = e2fsprogs("debugfs");
    run(debugfs.args(["-R", &format!("cat {path}")]).arg(image)).text()
}

#[test]
fn streams_and_status_are_the_programs_and_only_the_disk_changes() {
    let Some(root) = Root::debian() else { return };
    let before = listing(&root.folder);
    let disk = root.outside.path().join("data.img");
    let flags = ["--env=WORDS=a b=c", "--disk", disk.to_str().unwrap()];
    let script = r#"set -e; cat; echo "$WORDS|$1|$2" >&2
        echo new >/new; rm /etc/passwd; echo kept >/mnt/file; exit 42"#;
    let program = ["busybox", "sh", "-c", script, "sh", "", "$x 'y'"];
    let mut random = fastrand::Rng::with_seed(1);
    let input = Vec::from_iter((0..=255).chain((0..100_000).map(|_| random.u8(..))));

    let outcome = run_with_input(&mut linux(&root.folder, &flags, &program), &input);
    assert_eq!(outcome.stderr, "a b=c||$x 'y'\n");
    assert!(outcome.exits(42).stdout == input, "the bytes have changed");
    assert_eq!(listing(&root.folder), before);
    assert_sound(&disk);
    assert_eq!(file_in(&disk, "/file"), "kept\n");
}

#[test]
fn an_image_keeps_what_a_traced_program_wrote_before_a_signal_killed_it() {
    let Some(root) = Root::debian() else { return };
    let image = root.image();
    let script = "mkdir /made; echo kept >/made/file; exec 3>/gone; rm /gone; echo done; kill $$";
    run(&mut linux(&image, &["--strace"], &["sh", "-c", script]))
        .exits(128 + 15)
        .prints("done\n")
        .reports("mkdirat")
        .reports("kill");
    assert_sound(&image);
    assert_eq!(file_in(&image, "/made/file"), "kept\n");
}

#[test]
fn too_little_memory_is_refused_and_the_least_is_enough() {
    let root = Root::bare();
    let run_with = |memory| {
        run(&mut linux(
            &root.folder,
            &["--memory", memory],
            &["/absent"],
        ))
    };
    run_with("95M").exits(2).reports("at least 96M");
    run_with("96M").exits(127);
}

#[test]
fn a_missing_program_is_named() {
    run(&mut linux(&Root::bare().folder, &[], &["/bin/absent"]))
        .exits(127)
        .prints("")
        .reports("/bin/absent");
}

#[test]
fn ctrl_c_interrupts_the_job_and_not_the_shell() {
    let Some(root) = Root::debian() else { return };
    // The path stays out of the script's text, as its first line of input.
    let script =
        r#"read -r root; exec "$0" linux "$root" --timeout=300 --env='PS1=ready> ' -- busybox sh"#;
    let mut terminal = Terminal::start(script);
    terminal.expect(&format!("{}\n", root.folder.display()), "ready> ");
    // Each expected text differs from the echo of what is typed.
    terminal.expect("test -t 0 && test -t 1 && echo $((6 * 7))\r", "42\r\n");
    for job in ["exec sleep 100", "while :; do :; done"] {
        terminal.expect("", "ready> ");
        terminal.expect(&format!("(echo $((5 * 5)); {job})\r"), "25\r\n");
        terminal.expect("\x03", "ready> ");
        terminal.expect("echo status $?\r", "status 130\r\n");
    }
    terminal.expect("", "ready> ");
    terminal.expect("exit 7\r", "");
    assert_eq!(terminal.finish().code(), Some(7));
}

mod slow {
    use super::*;

    #[test]
    fn a_missing_interpreter_is_named() {
        let root = Root::bare();
        root.add(&c_program("cases-dynamic"));
        run(&mut linux(&root.folder, &[], &["/cases-dynamic"]))
            .exits(127)
            .prints("")
            .reports("/lib/ld-linux-riscv64-lp64d.so.1");
    }

    #[test]
    fn a_missing_library_is_named() {
        let Some(root) = Root::debian() else { return };
        let library = "libsqlite3.so.0";
        fs::remove_file(root.folder.join("usr/lib/riscv64-linux-gnu").join(library)).unwrap();
        run(&mut linux(&root.folder, &[], &["sqlite3"]))
            .exits(127)
            .prints("")
            .reports(library);
    }

    #[test]
    fn a_program_of_another_architecture_is_named() {
        const MACHINE_OFFSET: usize = 18;
        const X86_64: u8 = 62;
        let root = Root::bare();
        root.add(&c_program("cases-static"));
        let file = root.folder.join("cases-static");
        let mut bytes = fs::read(&file).unwrap();
        bytes[MACHINE_OFFSET] = X86_64;
        fs::write(file, bytes).unwrap();
        run(&mut linux(&root.folder, &[], &["/cases-static"]))
            .exits(126)
            .prints("")
            .reports("/cases-static");
    }
}
