//! Each stress scenario once, with no tick and with the kernel's invariant check.
//!
//! The ignored tests have the full counts: `./x test --guest stress --cores 4 -- --ignored`.
#![no_std]
#![no_main]

extern crate alloc;

use alloc::format;
use alloc::vec::Vec;
use rel4::{Env, Result, memory, println, testing};
use rel4_sys::label::{Abi, Label};
use rel4_tests::require;
use rel4_tests::rig::mcs;
use rel4_tests::stress::hostile::{self, Misdeed};
use rel4_tests::stress::{
    Counts, Trial, check_kernel, contexts, differential, long_work, nested_kills, operations,
    parallel, restarts, sharing, streams, substitution, wake_ups,
};

const SEED: u64 = 0x5e14;
const MILLION: u64 = 1_000_000;

/// On one core nothing can race and every request is a sleep, so fewer do. So too when unoptimised.
fn requests(env: Env) -> u64 {
    if env.cores() == 1 || cfg!(debug_assertions) {
        5000
    } else {
        20_000
    }
}

/// A run in which nobody sleeps would prove nothing.
fn assert_frequent(counts: &Counts, event: &str, requests: u64) {
    assert!(counts.of(event) > requests / 10_000, "few {event}");
}

async fn calls_complete(calls: u64) -> Result<()> {
    let counts = wake_ups::calls(Trial::new(SEED), calls).await?;
    println!("{counts}");
    assert_frequent(&counts, "doorbells", calls);
    assert_frequent(&counts, "sleeps", calls);
    Ok(())
}

async fn syscalls_complete(env: Env, syscalls: u64) -> Result<()> {
    if !env.has_extensions() || env.cores() == 1 {
        testing::skip("there is no worker on another core");
        return Ok(());
    }
    let counts = wake_ups::syscalls(Trial::new(SEED), syscalls).await?;
    println!("{counts}");
    assert!(counts.of("offloaded") > syscalls / 2);
    assert_frequent(&counts, "sleeps", syscalls);
    Ok(())
}

async fn wakes_arrive(wakes: u64) -> Result<()> {
    let counts = wake_ups::wakers(Trial::new(SEED), wakes).await?;
    println!("{counts}");
    assert_eq!(counts.of("wakes"), wakes);
    assert_frequent(&counts, "sleeps", wakes);
    Ok(())
}

#[rel4::test]
async fn no_call_loses_its_wake_up(env: Env) -> Result<()> {
    calls_complete(requests(env)).await
}

#[rel4::test]
#[ignore = "long"]
async fn no_call_in_a_million_loses_its_wake_up() -> Result<()> {
    calls_complete(MILLION).await
}

#[rel4::test]
async fn no_call_is_hidden_by_a_neighbours_wake_up(env: Env) -> Result<()> {
    let rounds = requests(env) / 5;
    let counts = wake_ups::neighbours(Trial::new(SEED), rounds).await?;
    println!("{counts}");
    assert!(counts.of("doorbells") > rounds, "few doorbells");
    Ok(())
}

#[rel4::test]
async fn no_offloaded_syscall_loses_its_wake_up(env: Env) -> Result<()> {
    syscalls_complete(env, requests(env)).await
}

#[rel4::test]
#[ignore = "long"]
async fn no_offloaded_syscall_in_a_million_loses_its_wake_up(env: Env) -> Result<()> {
    syscalls_complete(env, MILLION).await
}

/// Runs a scenario with new seeds until `event` has been frequent: whether cores meet is up to the host.
async fn until_frequent(
    env: Env,
    event: &str,
    scenario: impl AsyncFn(Trial) -> Result<Counts>,
) -> Result<()> {
    if !env.has_extensions() || env.cores() == 1 {
        testing::skip("the kernel's lock is never shared");
        return Ok(());
    }
    let mut counts = Counts::default();
    for seed in SEED..SEED + 200 {
        counts.merge(scenario(Trial::new(seed)).await?);
        counts.merge(check_kernel());
        if seed >= SEED + 2 && counts.of(event) > 100 {
            break;
        }
    }
    println!("{counts}");
    assert!(counts.of(event) > 100, "few {event}");
    Ok(())
}

#[rel4::test]
async fn cores_map_at_once_and_each_sees_the_right_frames(env: Env) -> Result<()> {
    let scenario = async |trial| parallel::mappings(trial, 20).await;
    until_frequent(env, "parallel requests", scenario).await
}

#[rel4::test]
async fn cores_make_calls_at_once_and_each_gets_its_own_replies(env: Env) -> Result<()> {
    let scenario = async |trial| parallel::calls_beside_mappings(trial, 10).await;
    until_frequent(env, "parallel syscalls", scenario).await
}

#[rel4::test]
async fn no_waker_loses_its_wake_up(env: Env) -> Result<()> {
    wakes_arrive(requests(env)).await
}

#[rel4::test]
#[ignore = "long"]
async fn no_waker_in_a_million_loses_its_wake_up() -> Result<()> {
    wakes_arrive(MILLION).await
}

async fn trap_and_ring_agree(env: Env, abi: Abi) -> Result<()> {
    let can_succeed = |&&label: &&Label| match label {
        // The arena has no IRQ control, there is one domain, and a trap has no such label.
        Label::IrqControlGet
        | Label::IrqControlGetTrigger
        | Label::DomainScheduleConfigure
        | Label::DomainScheduleSetStart
        | Label::ConsoleWrite => false,
        // It needs a badge of one bit, on the notification of an attached thread. `sdk` tests it.
        Label::SenderTableSet => false,
        Label::UintrControlAttachReceiver | Label::SenderTableClear => {
            env.uintc_control().is_some()
        }
        Label::UintrControlAttach | Label::TcbDetachUintr | Label::IrqHandlerRoute => {
            env.uintr_control().is_some()
        }
        _ => abi.number(label).is_some() && (!label.needs_mcs() || mcs::is_present()),
    };
    let mut missing = Vec::from_iter(Label::ALL.iter().filter(can_succeed));
    let mut counts = Counts::default();
    // Some labels succeed only after several others, so it takes as many seeds as it needs.
    for seed in SEED..SEED + 10 {
        let (more, succeeded) = differential::compare(Trial::new(seed), abi, 20).await?;
        counts.merge(more);
        missing.retain(|&&label| !succeeded.contains(&(label as usize)));
        if missing.is_empty() {
            break;
        }
    }
    println!("{counts}");
    assert!(missing.is_empty(), "{missing:?} never succeeded");
    let all = counts.of("invocations compared");
    assert!((all / 4..all * 3 / 4).contains(&counts.of("of them refused")));
    Ok(())
}

#[rel4::test]
async fn trap_and_ring_give_the_same_results(env: Env) -> Result<()> {
    require!(env.has_extensions(), "there is no ring");
    trap_and_ring_agree(env, Abi::Smp).await
}

#[rel4::test]
async fn trap_and_ring_give_the_same_results_in_the_mcs_abi(env: Env) -> Result<()> {
    require!(env.has_extensions() && mcs::is_present(), "there is no MCS");
    trap_and_ring_agree(env, Abi::Mcs).await
}

async fn contexts_stay_consistent(episodes: u64) -> Result<()> {
    require!(
        Env::get().has_extensions() && mcs::is_present(),
        "there is no MCS"
    );
    // How far an episode gets depends on how its threads interleave, so it takes as many as it needs.
    let mut counts = Counts::default();
    for seed in SEED..SEED + 50 {
        counts.merge(contexts::at_random(Trial::new(seed), episodes).await?);
        if contexts::EVENTS.iter().all(|event| counts.of(event) >= 10) {
            println!("{counts}");
            return Ok(());
        }
    }
    panic!("some events are rare: {counts}");
}

#[rel4::test]
async fn random_use_of_contexts_keeps_the_kernel_consistent() -> Result<()> {
    contexts_stay_consistent(8).await
}

#[rel4::test]
#[ignore = "long"]
async fn a_hundred_episodes_with_contexts_keep_the_kernel_consistent() -> Result<()> {
    contexts_stay_consistent(100).await
}

async fn operations_look_like_threads(env: Env, scripts: u64) -> Result<()> {
    if !env.has_extensions() {
        testing::skip("there are no operations");
        return Ok(());
    }
    let counts = substitution::compare(Trial::new(SEED), scripts).await?;
    println!("{counts}");
    assert!(counts.of("IPC syscalls compared") > 50 * scripts);
    for part in [
        "answered calls",
        "with an unwrapped capability",
        "with another capability",
    ] {
        assert!(
            counts.of(&format!("of them {part}")) > scripts,
            "few {part}"
        );
    }
    Ok(())
}

#[rel4::test]
async fn a_script_looks_the_same_with_operations_in_the_place_of_threads(env: Env) -> Result<()> {
    operations_look_like_threads(env, 6).await
}

async fn operations_end_once(env: Env, answered: u64) -> Result<()> {
    if !env.has_extensions() {
        testing::skip("there are no operations");
        return Ok(());
    }
    let counts = without_leaks(operations::races, 100, answered).await?;
    assert_frequent(&counts, "owner's sleeps", answered);
    Ok(())
}

#[rel4::test]
async fn no_operation_loses_its_wake_up_or_ends_twice(env: Env) -> Result<()> {
    operations_end_once(env, requests(env)).await
}

#[rel4::test]
#[ignore = "long"]
async fn no_operation_in_a_million_loses_its_wake_up_or_ends_twice(env: Env) -> Result<()> {
    operations_end_once(env, MILLION).await
}

async fn neighbours_survive(misdeed: Misdeed) -> Result<()> {
    let counts = hostile::beside_neighbours(Trial::new(SEED), misdeed, 3000).await?;
    println!("{counts}");
    assert!(counts.of("neighbour's calls") > 2);
    Ok(())
}

#[rel4::test]
async fn random_syscalls_harm_no_neighbour(env: Env) -> Result<()> {
    // How far a run gets depends on how its threads interleave, so it takes as many as it needs.
    let mut counts = Counts::default();
    for seed in SEED..SEED + 50 {
        counts.merge(hostile::beside_neighbours(Trial::new(seed), Misdeed::Syscalls, 3000).await?);
        assert!(counts.of("neighbour's calls") > 2);
        let ends = [
            ("done", 100),
            ("cancelled", 10),
            ("refused", 10),
            ("unanswered", 1),
            ("interrupted", 1),
        ];
        let was_reached = |(end, least)| counts.of(&format!("operations {end}")) >= least;
        if !env.has_extensions() || ends.into_iter().all(was_reached) {
            println!("{counts}");
            return Ok(());
        }
    }
    panic!("few operations have ended: {counts}");
}

#[rel4::test]
async fn random_csr_writes_harm_no_neighbour() -> Result<()> {
    neighbours_survive(Misdeed::Registers).await
}

#[rel4::test]
async fn a_corrupt_ring_closes_its_channel_and_no_other() -> Result<()> {
    neighbours_survive(Misdeed::Scribbles).await
}

#[rel4::test]
async fn a_doorbell_storm_harms_no_neighbour() -> Result<()> {
    neighbours_survive(Misdeed::Doorbells).await
}

#[rel4::test]
async fn random_messages_do_not_harm_the_broker() -> Result<()> {
    neighbours_survive(Misdeed::Broker).await
}

#[rel4::test]
async fn random_requests_about_children_do_not_harm_the_broker() -> Result<()> {
    neighbours_survive(Misdeed::Parent).await
}

/// The heap and the page tables never shrink, and the most that a scenario takes of them depends on how
/// the cores interleave. So this makes more of both than any needs.
async fn grow_heap_and_tables() -> Result<()> {
    /// Where the SDK starts to place mappings and stacks, and what one page table covers.
    const MAPPINGS: usize = 64 << 30;
    const TABLE_SPAN: usize = 2 << 20;
    let blocks = Vec::from_iter((0..256).map(|_| Vec::<u8>::with_capacity(4096)));
    drop(core::hint::black_box(blocks));
    for table in 0..1024 {
        memory::map_tables(MAPPINGS + table * TABLE_SPAN, memory::PAGE_SIZE).await?;
    }
    Ok(())
}

async fn neighbours_survive_and_nothing_leaks(misdeed: Misdeed) -> Result<()> {
    grow_heap_and_tables().await?;
    hostile::beside_neighbours(Trial::new(SEED), misdeed, 500).await?;
    let before = memory::usage();
    neighbours_survive(misdeed).await?;
    assert_eq!(memory::usage(), before);
    Ok(())
}

#[rel4::test]
async fn forged_requests_about_handles_are_refused_and_leak_nothing() -> Result<()> {
    neighbours_survive_and_nothing_leaks(Misdeed::Handles).await
}

#[rel4::test]
async fn forged_cancellations_and_tickets_harm_no_neighbour_and_leak_nothing() -> Result<()> {
    neighbours_survive_and_nothing_leaks(Misdeed::Cancellations).await
}

#[rel4::test]
async fn a_long_revoke_gives_way_to_a_higher_priority() -> Result<()> {
    let (counts, _) = long_work::flood(Trial::new(SEED), 3).await?;
    println!("{counts}");
    assert!(counts.of("revokes interrupted") > 0);
    Ok(())
}

/// Runs a scenario with the size `warm_up` and then with `size`, and checks that the second run keeps
/// nothing. The first makes whatever else is made once and stays.
async fn without_leaks<N>(
    scenario: impl AsyncFn(Trial, N) -> Result<Counts>,
    warm_up: N,
    size: N,
) -> Result<Counts> {
    grow_heap_and_tables().await?;
    scenario(Trial::new(SEED), warm_up).await?;
    let before = memory::usage();
    let counts = scenario(Trial::new(SEED), size).await?;
    println!("{counts}");
    assert_eq!(memory::usage(), before);
    Ok(counts)
}

async fn restarts_leave_nothing(restarts: u64) -> Result<()> {
    let counts = without_leaks(restarts::under_load, 5, restarts).await?;
    assert!(counts.of("calls cut off") > counts.of("restarts"));
    Ok(())
}

#[rel4::test]
async fn restarts_end_every_call_and_leak_nothing() -> Result<()> {
    restarts_leave_nothing(20).await
}

#[rel4::test]
#[ignore = "long"]
async fn a_thousand_restarts_end_every_call_and_leak_nothing() -> Result<()> {
    restarts_leave_nothing(1000).await
}

async fn nested_kills_leave_nothing(kills: u64) -> Result<()> {
    let counts = without_leaks(nested_kills::at_every_level, 3, kills).await?;
    assert!(counts.of("of them with a server at the bottom") > 0);
    Ok(())
}

#[rel4::test]
async fn nested_kills_end_each_subtree_and_leak_nothing() -> Result<()> {
    nested_kills_leave_nothing(5).await
}

#[rel4::test]
#[ignore = "long"]
async fn three_hundred_nested_kills_end_each_subtree_and_leak_nothing() -> Result<()> {
    nested_kills_leave_nothing(300).await
}

async fn streams_leave_nothing(rounds: usize) -> Result<()> {
    let counts = without_leaks(streams::with_kills, 2, rounds).await?;
    for event in [
        "streams read whole",
        "streams dropped",
        "calls cancelled",
        "large calls",
        "steps cut off",
    ] {
        assert!(counts.of(event) > 0, "no {event}");
    }
    Ok(())
}

#[rel4::test]
async fn streams_and_dropped_calls_all_end_and_leak_nothing() -> Result<()> {
    streams_leave_nothing(3).await
}

#[rel4::test]
#[ignore = "long"]
async fn three_hundred_rounds_of_streams_all_end_and_leak_nothing() -> Result<()> {
    streams_leave_nothing(300).await
}

async fn sharing_leaves_nothing(kills: u64) -> Result<()> {
    let counts = without_leaks(sharing::with_kills, 2, kills).await?;
    assert!(counts.of("passes cut off") > 0);
    Ok(())
}

#[rel4::test]
async fn shared_memory_outlives_killed_holders_and_leaks_nothing() -> Result<()> {
    sharing_leaves_nothing(8).await
}

#[rel4::test]
#[ignore = "long"]
async fn shared_memory_outlives_five_hundred_killed_holders_and_leaks_nothing() -> Result<()> {
    sharing_leaves_nothing(500).await
}

mod slow {
    use super::*;

    #[rel4::test]
    async fn many_scripts_look_the_same_with_operations(env: Env) -> Result<()> {
        operations_look_like_threads(env, 30).await
    }
}
