//! What a panic, a fault or a time-out prints.

use crate::common::run;
use crate::{cargo, source};

/// The place in a source file that has this comment.
fn place(file: &str, comment: &str) -> String {
    let index = source(file)
        .lines()
        .position(|line| line.ends_with(comment));
    format!("{file}:{}", index.unwrap() + 1)
}

/// The two builds, on one backend each.
const DEBUG: &str = "rel4 run --uintr notify";
const RELEASE: &str = "run --release --config env.REL4_UINTR='aia'";

/// Where a crash happens: the argument, the program and thread, the run's status, and what follows.
type Scene = (&'static str, &'static str, &'static str, i32, &'static str);

const SCENES: [Scene; 3] = [
    ("main", "app", "main", 101, "app::main"),
    ("thread", "app", "worker", 101, "in_a_thread"),
    ("child", "helper", "worker", 0, "the parent sees"),
];

/// Tries each kind of crash, in those scenes that `wanted` takes by their numbers.
fn check_crashes(build: &str, wanted: fn(usize, usize) -> bool) {
    let kinds = [
        ("panic", "asked to panic", "panics here"),
        ("index", "index out of bounds", "indexes here"),
        ("unwrap", "on a `None` value", "unwraps here"),
        ("never", "will never return", "gives up here"),
        ("fault", "page fault reading 0x8", "faults here"),
    ];
    for (kind, (action, cause, comment)) in kinds.into_iter().enumerate() {
        let line = place("src/trouble.rs", comment);
        let line = line.trim_start_matches("src/");
        for (number, (scene, program, thread, status, last)) in SCENES.into_iter().enumerate() {
            if wanted(kind, number) {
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
fn an_exit_during_a_panic_cuts_off_neither_its_dump_nor_its_status() {
    run(&mut cargo(&format!("{DEBUG} -- exit-in-panic")))
        .exits(101)
        .prints(&["the whole message", "stack backtrace of app"]);
}

#[test]
fn a_crash_shows_its_thread_its_cause_and_its_calls() {
    check_crashes(DEBUG, |kind, scene| scene == kind % SCENES.len());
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
    check_overflows(DEBUG);
}

fn check_overflows(build: &str) {
    for (action, calls) in [
        ("recurse", ["trouble::recurse", "more of the same"]),
        ("ping", ["trouble::p", "more of the same"]),
        ("huge", ["trouble::huge_local", "trouble::outer"]),
    ] {
        let scenes = [
            (
                "main",
                101,
                "'app', thread 'main': stack overflow past its 524288",
            ),
            ("child", 0, "'helper', thread 'worker': stack overflow"),
        ];
        for (scene, status, report) in scenes {
            let outcome = run(&mut cargo(&format!("{build} -- {scene} {action}")));
            outcome
                .exits(status)
                .prints(&[report, "(stack = BYTES)", calls[0], calls[1]]);
            assert!(outcome.stdout.lines().count() < 60, "{}", outcome.stdout);
        }
    }
}

#[test]
fn the_runtimes_frames_are_folded_unless_all_are_asked_for() {
    let short = run(&mut cargo("run -- main unwrap"));
    short.exits(101).prints(&[
        "in the runtime]",
        "unwrap",
        "app::trouble::inner",
        "in the runtime]",
    ]);
    assert!(!short.stdout.contains("rel4_executor"), "{}", short.stdout);
    assert!(short.stdout.lines().count() < 20, "{}", short.stdout);
    run(cargo("run -- main unwrap").env("RUST_BACKTRACE", "full")).prints(&[
        "core::panicking",
        "app::trouble::inner",
        "rel4_executor",
    ]);
}

#[test]
fn children_of_one_program_that_crash_together_are_told_apart() {
    let outcome = run(&mut cargo("rel4 run --cores 4 -- crowd"));
    outcome.exits(0);
    let message =
        String::from_iter((0..200).map(|line| format!("line {line} of a long message\n")));
    for child in 1..=3 {
        let heading = format!("child {child}, process 'helper', thread 'main' panicked at ");
        let (_, dump) = outcome.stdout.split_once(&heading).expect(&outcome.stdout);
        let (_place, dump) = dump.split_once('\n').unwrap();
        let expected = format!("{message}\nstack backtrace of helper (child {child}):\n");
        assert!(dump.starts_with(&expected), "{}", outcome.stdout);
    }
}

mod slow {
    use super::*;

    #[test]
    fn every_crash_is_shown_in_every_scene_and_build() {
        check_crashes(DEBUG, |_, _| true);
        check_crashes(RELEASE, |_, _| true);
        check_overflows(RELEASE);
    }

    #[test]
    fn a_time_out_shows_what_every_thread_is_doing() {
        run(cargo("rel4 run --timeout 6 -- stall").env("REL4_DEBUG", "0"))
            .exits(124)
            .prints(&[
                "process 'app', thread 'main'",
                "the main task waits for a child process to end",
                &place("src/main.rs", "spawns here"),
                "waits for a reply (3 such tasks)",
                "syscall ring: 0 outstanding",
                "as client of `sleeper`: 3 sent",
                "process 'helper', thread 'main'",
                "as server of `sleeper`: 0 sent, 0 unpublished, 3 received",
                "process 'app', thread 'worker' on core 1 is busy",
                "app::trouble::spin",
                "process 'helper', thread 'worker' on core 1 is busy",
                "helper::trouble::spin",
            ]);
    }
}
