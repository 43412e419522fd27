//! `cargo test`, and the suite over it.

use crate::cargo;
use crate::common::run;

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
