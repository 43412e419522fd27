//! Each stress scenario once, with no tick and with the kernel's invariant check.
#![no_std]
#![no_main]

use rel4::{Env, Result, memory, println, testing};
use rel4_sys::label::Label;
use rel4_tests::stress::hostile::{self, Misdeed};
use rel4_tests::stress::{Trial, differential, long_work, restarts, wake_ups};

const SEED: u64 = 0x5e14;

/// An unoptimised build does a twentieth of the work.
const fn scaled(count: u64) -> u64 {
    if cfg!(debug_assertions) {
        count / 20
    } else {
        count
    }
}

/// On one core nothing can race and every request is a sleep, so fewer do.
fn requests(env: Env) -> u64 {
    scaled(if env.cores() > 1 { 1_000_000 } else { 20_000 })
}

#[rel4::test]
async fn no_call_loses_its_wake_up(env: Env) -> Result<()> {
    let counts = wake_ups::calls(Trial::new(SEED), requests(env)).await?;
    println!("{counts}");
    assert!(counts.of("doorbells") > requests(env) / 2000);
    assert!(counts.of("sleeps") > requests(env) / 2000);
    Ok(())
}

#[rel4::test]
async fn no_offloaded_syscall_loses_its_wake_up(env: Env) -> Result<()> {
    if !env.has_extensions() || env.cores() == 1 {
        testing::skip("there is no worker on another core");
        return Ok(());
    }
    let counts = wake_ups::syscalls(Trial::new(SEED), requests(env)).await?;
    println!("{counts}");
    assert!(counts.of("offloaded") > requests(env) / 2);
    assert!(counts.of("sleeps") > requests(env) / 20_000);
    Ok(())
}

#[rel4::test]
async fn no_waker_loses_its_wake_up(env: Env) -> Result<()> {
    let counts = wake_ups::wakers(Trial::new(SEED), requests(env)).await?;
    println!("{counts}");
    assert_eq!(counts.of("wakes"), requests(env));
    assert!(counts.of("sleeps") > requests(env) / 2000);
    Ok(())
}

#[rel4::test]
async fn trap_and_ring_give_the_same_results(env: Env) -> Result<()> {
    if !env.has_extensions() {
        testing::skip("there is no ring");
        return Ok(());
    }
    let (counts, succeeded) = differential::compare(Trial::new(SEED), 20).await?;
    println!("{counts}");
    let (all, refused) = (
        counts.of("invocations compared"),
        counts.of("of them refused"),
    );
    assert!((all / 4..all * 3 / 4).contains(&refused));
    for &label in Label::ALL {
        let can_succeed = match label {
            // The arena has no IRQ control, there is one domain, and a trap has no such label.
            Label::IrqControlGet
            | Label::IrqControlGetTrigger
            | Label::DomainScheduleConfigure
            | Label::DomainScheduleSetStart
            | Label::ConsoleWrite => false,
            Label::UintrControlAttach | Label::TcbDetachUintr | Label::IrqHandlerRoute => {
                env.uintr_control().is_some()
            }
            _ => true,
        };
        let has_succeeded = succeeded.contains(&(label as usize));
        assert!(has_succeeded || !can_succeed, "{label:?} never succeeded");
    }
    Ok(())
}

async fn neighbours_survive(misdeed: Misdeed, steps: u64) -> Result<()> {
    let steps = scaled(steps).max(2000);
    let counts = hostile::beside_neighbours(Trial::new(SEED), misdeed, steps).await?;
    println!("{counts}");
    assert!(counts.of("neighbour's calls") > 2);
    Ok(())
}

#[rel4::test]
async fn random_syscalls_harm_no_neighbour() -> Result<()> {
    neighbours_survive(Misdeed::Syscalls, 10_000).await
}

#[rel4::test]
async fn random_csr_writes_harm_no_neighbour() -> Result<()> {
    neighbours_survive(Misdeed::Registers, 10_000).await
}

#[rel4::test]
async fn a_corrupt_ring_closes_its_channel_and_no_other() -> Result<()> {
    neighbours_survive(Misdeed::Scribbles, 10_000).await
}

#[rel4::test]
async fn a_doorbell_storm_harms_no_neighbour() -> Result<()> {
    neighbours_survive(Misdeed::Doorbells, 20_000).await
}

#[rel4::test]
async fn random_messages_do_not_harm_the_broker() -> Result<()> {
    neighbours_survive(Misdeed::Broker, 5000).await
}

#[rel4::test]
async fn a_long_revoke_gives_way_to_a_higher_priority() -> Result<()> {
    let (counts, _) = long_work::flood(Trial::new(SEED), 3).await?;
    println!("{counts}");
    assert!(counts.of("revokes interrupted") > 0);
    Ok(())
}

#[rel4::test]
async fn restarts_end_every_call_and_leak_nothing() -> Result<()> {
    // The heap and the page tables grow once, and stay.
    restarts::under_load(Trial::new(SEED), 20).await?;
    let before = memory::usage();
    let counts = restarts::under_load(Trial::new(SEED), scaled(1000)).await?;
    println!("{counts}");
    assert_eq!(memory::usage(), before);
    assert!(counts.of("calls cut off") > counts.of("restarts"));
    Ok(())
}
