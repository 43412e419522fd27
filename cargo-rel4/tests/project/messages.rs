//! A mistake's message names the thing and the cure.

use crate::cargo;
use crate::common::{Outcome, run};

fn mistake(name: &str) -> Outcome {
    run(&mut cargo(&format!("run -- mistake {name}")))
}

#[test]
fn a_child_is_told_what_it_lacks() {
    mistake("permissions").exits(0).prints(&[
        "child 1, process 'helper': cannot serve `clock`",
        ".serves(\"clock\")",
        "cannot connect to `disk`",
        ".uses(\"disk\")",
        "only the root process may find the device `virtio,mmio`",
        ".grant(",
        "only the root process may get the device frame at 0x10000000",
        "only the root process may get the handler of interrupt 10",
        "only the root process may get the ASID pool",
        "this process may not start `helper`: its parent must start it with `.children(count)`",
        "the parent sees: exit status 0",
    ]);
}

#[test]
fn what_is_missing_is_named() {
    mistake("missing").exits(0).prints(&[
        "there is no grant `uart`: the parent gives it with `.grant(\"uart\", ..)`",
        "there is no program `hepler`: list it under `programs`",
        "there is no core 5: they count from 0, and the `cores` setting is 2",
        "there is no core 2:",
        "there is no device memory at 0x80200000",
        "no server listens as `sleepr`",
    ]);
}

#[test]
fn a_stall_names_the_server_that_never_came() {
    run(&mut cargo("rel4 run --timeout 6 -- mistake wait"))
        .exits(124)
        .prints(&["time is up", "no server listens as `sleepr`"]);
}

#[test]
fn a_stall_shows_servers_that_wait_for_each_other() {
    run(&mut cargo("rel4 run --timeout 6 -- mistake cycle"))
        .exits(124)
        .prints(&["as client of `first`"])
        .prints(&["as server of `second`"])
        .prints(&[
            "is full: all 2 requests are unanswered",
            "is full: this server holds all 2 requests of process 0",
            "the two wait for each other",
        ]);
}

#[test]
fn a_spawned_server_that_fails_says_so_once() {
    let outcome = mistake("twice");
    outcome.exits(0);
    let line = "cannot serve `sleeper`: another server listens under this name";
    assert_eq!(outcome.stdout.matches(line).count(), 1, "{outcome:?}");
}

#[test]
fn running_out_of_memory_names_the_limit() {
    let budget = "budget of 2048 KiB, which its parent sets with `.memory(bytes)`";
    mistake("memory").exits(101).prints(&[
        "the map failed: out of memory",
        budget,
        "child 1, process 'helper', thread 'main' panicked",
        "memory allocation of",
        budget,
        "process 'app', thread 'main' panicked",
        "the `memory` setting",
    ]);
}
