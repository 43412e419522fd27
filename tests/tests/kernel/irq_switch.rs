//! The switch from an interrupted thread to one that waits for the interrupt.
//!
//! A thread raises the wire itself, so that it is the one that gets interrupted on any number of cores.

use crate::bare::{Bare, HIGH, LOW, Own, last_core, settle};
use crate::progress::{Progress, linger, other_core, until};
use crate::source::BADGE;
use crate::waiter::{Setup, Waiter};
use core::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use rel4::Result;
use rel4::cap::UserContext;
use rel4_sys::extension::SleepFlags;
use rel4_sys::trap;

const ROUNDS: usize = 100;
/// A time slice may end in a few rounds. A wrong order shows in all of them.
const BY_CHANCE: usize = ROUNDS / 2;
const FLOAT_STATUS: usize = 0x5e;

/// Writes to the register at `a0`, spins until the count at `a1` is not `a2`, and faults. Unless `a3` is
/// 0, it first loads the FPU from there, and afterwards stores it 32 words further. It changes only
/// `t6`, which ends as `fcsr`.
#[unsafe(naked)]
unsafe extern "C" fn get_interrupted() -> ! {
    core::arch::naked_asm!(
        ".option push",
        ".option arch, +d",
        "beqz a3, 2f",
        ".irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31",
        "fld f\\n, 8 * \\n(a3)",
        ".endr",
        "fscsr t6",
        "2: sw zero, (a0)",
        "3: ld t6, (a1)",
        "beq t6, a2, 3b",
        "li t6, {status}",
        "beqz a3, 4f",
        ".irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31",
        "fsd f\\n, 8 * (32 + \\n)(a3)",
        ".endr",
        "frcsr t6",
        "4: unimp",
        ".option pop",
        status = const FLOAT_STATUS,
    )
}

async fn check_registers(setup: Setup) -> Result<()> {
    let waiter = Waiter::start(setup, last_core(), HIGH).await?;
    let floats: [[AtomicUsize; 32]; 2] = Default::default();
    let (report, thread) = (waiter.report(), Bare::new(last_core(), LOW, |_| ()).await?);
    for round in 0..3 {
        let pattern = |index: usize| (round + 1) << 56 | (index + 1) << 32 | index;
        for (index, float) in floats[0].iter().enumerate() {
            float.store(!pattern(index), SeqCst);
        }
        let mut before = UserContext::from_words(core::array::from_fn(pattern));
        before.pc = get_interrupted as *const () as usize;
        before.a[..4].copy_from_slice(&[
            waiter.source.arm(),
            report.wakes.0.as_ptr().expose_provenance(),
            round,
            usize::from(setup.uses_fpu) * floats.as_ptr().expose_provenance(),
        ]);
        before.t[6] = FLOAT_STATUS;
        // SAFETY: the code needs no stack, and writes only the alarm and `floats`, which outlive the thread.
        unsafe { thread.tcb.tcb_write_registers(true, &before).await? };
        thread.fault();

        let after = thread.tcb.tcb_read_registers(true).await?;
        assert_eq!(after.to_words()[1..], before.to_words()[1..], "{setup:?}");
        let values = |set: usize| floats[set].each_ref().map(|float| float.load(SeqCst));
        assert!(!setup.uses_fpu || values(0) == values(1), "{setup:?}");
        let woken = (report.wakes.get(), report.badge.swap(0, SeqCst));
        assert_eq!(woken, (round + 1, BADGE), "{setup:?}");
        waiter.source.finish();
    }
    Ok(())
}

#[rel4::test]
async fn the_interrupted_thread_keeps_its_registers() -> Result<()> {
    for setup in Setup::all() {
        for uses_fpu in [false, true] {
            check_registers(Setup { uses_fpu, ..setup }).await?;
        }
    }
    Ok(())
}

/// In how many rounds `watched` moved while a thread of this priority took an interrupt.
async fn rounds_overtaken(waiter: &Waiter, priority: u8, watched: &Progress) -> Result<usize> {
    const SLEEP_TICKS: u64 = 1000;
    let (source, wakes) = (&waiter.source, &waiter.report().wakes);
    let overtaken = Progress::default();
    let body = |own: &Own| {
        for round in 1..=ROUNDS {
            let before = watched.get();
            source.raise_until_taken(own);
            if watched.get() != before {
                overtaken.step();
            }
            while wakes.get() < round {
                trap::sleep(0, SleepFlags::WAIT, trap::ticks() + SLEEP_TICKS);
            }
            source.finish();
        }
    };
    Bare::start(last_core(), priority, body).await?.join();
    assert_eq!(wakes.get(), ROUNDS);
    Ok(overtaken.get())
}

#[rel4::test]
async fn a_higher_priority_runs_at_once() -> Result<()> {
    for setup in Setup::all() {
        let waiter = Waiter::start(setup, last_core(), HIGH).await?;
        let rounds = rounds_overtaken(&waiter, LOW, &waiter.report().wakes).await?;
        assert_eq!(rounds, ROUNDS, "{setup:?}");
    }
    Ok(())
}

#[rel4::test]
async fn an_equal_or_lower_priority_waits() -> Result<()> {
    for setup in Setup::all() {
        for (priority, allowed) in [(HIGH, BY_CHANCE), (HIGH + 1, 0)] {
            let waiter = Waiter::start(setup, last_core(), HIGH).await?;
            settle().await?;
            let rounds = rounds_overtaken(&waiter, priority, &waiter.report().wakes).await?;
            assert!(rounds <= allowed, "{rounds} at {priority}, {setup:?}");
        }
    }
    Ok(())
}

#[rel4::test]
async fn the_interrupted_thread_stays_ahead_of_its_priority() -> Result<()> {
    let turns = Progress::default();
    let _rival = Bare::start(last_core(), LOW, |_| {
        loop {
            turns.step();
            trap::yield_thread();
        }
    })
    .await?;
    for setup in Setup::all() {
        let waiter = Waiter::start(setup, last_core(), HIGH).await?;
        let rounds = rounds_overtaken(&waiter, LOW, &turns).await?;
        assert!(rounds <= BY_CHANCE, "{rounds}, {setup:?}");
    }
    Ok(())
}

#[rel4::test]
async fn the_source_is_masked_after_the_switch() -> Result<()> {
    let waiter = Waiter::start(Setup::PLAIN, last_core(), HIGH).await?;
    let (source, wakes) = (&waiter.source, &waiter.report().wakes);
    waiter.source.interrupt_a_thread().await?;
    source.set_wire(false);
    source.set_wire(true);
    linger().await;
    assert_eq!(wakes.get(), 1);
    source.acknowledge()?;
    until(|| wakes.get() == 2).await;
    Ok(())
}

#[rel4::test]
async fn a_waiter_of_another_core_runs_only_there() -> Result<()> {
    let Some(core) = other_core() else {
        return Ok(());
    };
    let (waiter, hog) = (
        Waiter::start(Setup::PLAIN, core, HIGH).await?,
        Progress::default(),
    );
    settle().await?;
    let spinner = hog.spinner(core - 1, HIGH + 1).await?;
    waiter.thread.tcb.tcb_set_affinity_blocking(core - 1)?;
    waiter.source.interrupt_a_thread().await?;
    let wakes = &waiter.report().wakes;
    assert_eq!(wakes.get(), 0);
    drop(spinner);
    until(|| wakes.get() == 1).await;
    Ok(())
}
