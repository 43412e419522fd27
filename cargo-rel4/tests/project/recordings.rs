//! The settings `profile` and `trace`.

use std::collections::HashMap;
use std::fs;

use serde_json::Value;

use crate::cargo;
use crate::common::{Outcome, run};

/// Runs the project's program with `--FLAG FILE`, and returns what the file then holds.
fn record(flag: &str, name: &str, rest: &str) -> (Outcome, String) {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join(name);
    let mut command = cargo("rel4 run");
    let outcome = run(command.arg(flag).arg(&file).args(rest.split(' ')));
    (outcome, fs::read_to_string(file).unwrap_or_default())
}

fn has_stack(folded: &str, program: &str, function: &str) -> bool {
    let mut stacks = folded.lines().filter_map(|line| line.strip_prefix(program));
    stacks.any(|stack| stack.starts_with(';') && stack.contains(function))
}

#[test]
fn a_profile_has_each_program_and_the_kernel() {
    for backend in ["notify", "aia"] {
        let (outcome, folded) = record(
            "--profile",
            "a, b.folded",
            &format!("--uintr {backend} -- busy"),
        );
        outcome.exits(0);
        assert!(has_stack(&folded, "app", ";app::busy::compute"), "{folded}");
        assert!(
            has_stack(&folded, "helper", ";helper::trouble::outer"),
            "{folded}"
        );
        assert!(has_stack(&folded, "kernel", ";rel4_kernel::"), "{folded}");
        assert!(!has_stack(&folded, "helper", ";app::"), "{folded}");
    }
}

#[test]
fn a_run_that_times_out_still_has_its_flame_graph() {
    let (outcome, svg) = record("--profile", "graph.svg", "--timeout 2 -- main spin");
    outcome.exits(124);
    assert!(
        svg.contains("<svg") && svg.contains("app::trouble::outer"),
        "{svg}"
    );
}

#[test]
fn a_profile_that_cannot_be_made_is_refused_before_the_run() {
    run(&mut cargo("rel4 run --profile no/such/folder.svg"))
        .refuses(&["cannot create the profile", "no/such/folder.svg"]);
    let (outcome, _) = record("--profile", "graph.svg", "--gdb");
    outcome.refuses(&["`profile` and `gdb`"]);
    run(cargo("rel4 run").env("REL4_TRACE", "true")).refuses(&["the path of a file"]);
    run(&mut cargo("rel4 run --profile dev")).refuses(&["flame graph", "--debug"]);
}

#[test]
fn an_earlier_profile_stays_until_there_is_a_new_one() {
    let folder = tempfile::tempdir().unwrap();
    let (file, earlier) = (
        folder.path().join("stacks.folded"),
        "earlier\n".repeat(100_000),
    );
    fs::write(&file, &earlier).unwrap();
    let profile = |rest: &[&str]| run(cargo("rel4 run --profile").arg(&file).args(rest));
    profile(&["--qemu-arg", "-nonsense"]).exits(2);
    assert!(fs::read_to_string(&file).unwrap() == earlier);
    profile(&["--", "busy"]).exits(0);
    assert!(!fs::read_to_string(&file).unwrap().contains("earlier"));
}

#[test]
fn a_profile_that_cannot_be_written_fails_the_run() {
    let outcome = run(&mut cargo("rel4 run --profile /dev/full -- busy"));
    outcome.exits(2);
    assert!(outcome.stderr.contains("cannot write the profile"));
}

mod slow {
    use super::*;

    /// Perfetto drops a bar that overlaps another of its track without lying inside it.
    fn assert_nested(events: &[Value]) {
        let mut tracks = HashMap::<_, Vec<(u64, u64)>>::new();
        let nanos = |micros: &Value| (micros.as_f64().unwrap() * 1000.0).round() as u64;
        for bar in events.iter().filter(|event| event["ph"] == "X") {
            let (start, length) = (nanos(&bar["ts"]), nanos(&bar["dur"]));
            let track = tracks.entry(bar["tid"].as_u64()).or_default();
            track.push((start, start + length));
        }
        for bars in tracks.values_mut() {
            bars.sort_by_key(|&(start, end)| (start, u64::MAX - end));
            let mut open = Vec::new();
            for &(start, end) in &*bars {
                open.retain(|&outer| outer > start);
                assert!(
                    open.iter().all(|&outer| outer >= end),
                    "{start}..{end} in {open:?}"
                );
                open.push(end);
            }
        }
    }

    /// Perfetto drops an arrow whose name is no number.
    fn assert_arrows(events: &[Value], calls: usize, unanswered: usize) {
        let mut arrows = HashMap::<_, String>::new();
        for step in events.iter().filter(|event| event["cat"] == "message") {
            let steps = arrows.entry(step["id"].as_u64().unwrap()).or_default();
            steps.push_str(step["ph"].as_str().unwrap());
        }
        assert_eq!(arrows.len(), calls);
        let complete = arrows.values().filter(|steps| *steps == "sttf");
        assert_eq!(complete.count(), calls - unanswered);
    }

    /// Each `double` yields once, in the poll that took the request.
    fn assert_serving_covers_the_work(events: &[Value]) {
        let times = |phase: &str, category: &str, name: &str| {
            let is_it = |event: &&Value| {
                event["ph"] == phase && event["cat"] == category && event["name"] == name
            };
            Vec::from_iter((events.iter().filter(is_it)).map(|event| event["ts"].as_f64().unwrap()))
        };
        let [begins, ends] = ["b", "e"].map(|phase| times(phase, "serve", "serve doubler"));
        for (call, work) in times("X", "syscall", "Yield").iter().enumerate() {
            assert!((begins[call]..ends[call]).contains(work), "call {call}");
        }
    }

    #[test]
    fn a_profile_and_a_trace_cannot_share_a_file() {
        let folder = tempfile::tempdir().unwrap();
        let [file, link] = ["out", "link"].map(|name| folder.path().join(name));
        fs::write(&file, "earlier").unwrap();
        std::os::unix::fs::symlink(&file, &link).unwrap();
        let mut command = cargo("rel4 run --profile");
        run(command.arg(&file).arg("--trace").arg(link)).refuses(&["name the same file"]);
        assert_eq!(fs::read_to_string(file).unwrap(), "earlier");
    }

    #[test]
    fn too_little_memory_for_a_trace_is_named() {
        let (outcome, _) = record("--trace", "trace.json", "--memory 32M");
        outcome.refuses(&["does not fit in 32M", "with the trace"]);
    }

    #[test]
    fn a_trace_has_every_call_with_its_tasks_and_syscalls() {
        let (outcome, json) = record("--trace", "trace.json", "-- busy");
        outcome.exits(0);
        let json: Value = serde_json::from_str(&json).unwrap();
        let events = json["traceEvents"].as_array().unwrap();
        let count = |phase: &str, category: &str, name: &str| {
            let is_it = |event: &&Value| {
                let is_named = event["name"].as_str().unwrap().contains(name);
                event["ph"] == phase && event["cat"] == category && is_named
            };
            events.iter().filter(is_it).count()
        };
        for (phase, side) in [("b", "call"), ("e", "call"), ("b", "serve"), ("e", "serve")] {
            assert_eq!(count(phase, side, "doubler"), 26, "{phase} of {side}");
        }
        assert!(count("X", "task", "src/busy.rs:") >= 25);
        assert!(count("X", "task", "main task") >= 25);
        assert_eq!(count("X", "syscall", "Yield"), 25);
        assert!((events.iter()).any(|event| event["args"]["for"] == "app: main worker 1"));
        assert!(count("X", "request", "PageMap") >= 25);
        assert!(count("X", "thread", "helper: worker") >= 1);
        assert!(
            events
                .iter()
                .any(|event| event["args"]["waits for"] == "a reply")
        );
        assert_nested(events);
        assert_arrows(events, count("b", "call", ""), 1);
        assert_serving_covers_the_work(events);
    }
}
