//! Changing a thread while another core runs it.

use crate::bare::{Bare, HIGH, LOW};
use crate::progress::{Progress, other_core, until};
use core::sync::atomic::Ordering::SeqCst;
use rel4::cap::Capability;
use rel4::time::Duration;
use rel4::{Result, thread};
use rel4_sys::extension::SleepFlags;
use rel4_sys::trap;

#[rel4::test]
async fn it_has_stopped_when_suspend_returns() -> Result<()> {
    let Some(core) = other_core() else {
        return Ok(());
    };
    let count = Progress::default();
    let spinner = count.spinner(core, LOW).await?;
    for _ in 0..5 {
        count.advances().await;
        spinner.tcb.tcb_suspend_blocking()?;
        count.stands_still().await;
        spinner.tcb.tcb_resume_blocking()?;
    }
    Ok(())
}

#[rel4::test]
async fn it_has_stopped_when_delete_returns() -> Result<()> {
    let Some(core) = other_core() else {
        return Ok(());
    };
    let count = Progress::default();
    for _ in 0..5 {
        let spinner = count.spinner(core, LOW).await?;
        count.advances().await;
        // SAFETY: nothing depends on the thread.
        unsafe { spinner.tcb.path().cnode_delete_blocking()? };
        count.stands_still().await;
    }
    Ok(())
}

#[rel4::test]
async fn its_registers_are_read_and_written_live() -> Result<()> {
    let Some(core) = other_core() else {
        return Ok(());
    };
    let count = Progress::default();
    let spinner = Bare::start(core, LOW, |_| {
        // SAFETY: the loop writes only the count, atomically.
        unsafe {
            core::arch::asm!(
                "2: addi t0, t0, 1",
                "sd t0, 0({})",
                "j 2b",
                in(reg) count.0.as_ptr(),
                in("t0") 0,
                options(noreturn),
            )
        }
    })
    .await?;
    count.advances().await;
    let seen = count.get();
    assert!(spinner.tcb.tcb_read_registers_blocking(false)?.t[0] >= seen);
    count.advances().await;

    let mut registers = spinner.tcb.tcb_read_registers_blocking(false)?;
    registers.t[0] = 1 << 60;
    // SAFETY: they are the loop's own registers, but for its count.
    unsafe {
        spinner
            .tcb
            .tcb_write_registers_blocking(false, &registers)?
    };
    until(|| count.get() > 1 << 60).await;
    Ok(())
}

#[rel4::test]
async fn a_new_priority_takes_effect_at_once() -> Result<()> {
    let Some(core) = other_core() else {
        return Ok(());
    };
    let (moving, fixed) = (Progress::default(), Progress::default());
    let spinner = moving.spinner(core, HIGH).await?;
    let _rival = fixed.spinner(core, LOW + 1).await?;
    for _ in 0..3 {
        moving.advances().await;
        fixed.stands_still().await;
        spinner.tcb.tcb_set_priority_blocking(thread::tcb(), LOW)?;
        moving.stands_still().await;
        fixed.advances().await;
        spinner.tcb.tcb_set_priority_blocking(thread::tcb(), HIGH)?;
    }
    Ok(())
}

#[rel4::test]
async fn it_runs_only_on_the_core_that_it_was_moved_to(env: rel4::Env) -> Result<()> {
    let Some(hogged) = other_core() else {
        return Ok(());
    };
    let (count, hog) = (Progress::default(), Progress::default());
    let _hog = hog.spinner(hogged, HIGH).await?;
    let spinner = count.spinner(hogged, LOW).await?;
    for free in 0..env.cores() - 1 {
        spinner.tcb.tcb_set_affinity_blocking(free)?;
        count.advances().await;
        spinner.tcb.tcb_set_affinity_blocking(hogged)?;
        count.stands_still().await;
    }
    Ok(())
}

#[rel4::test]
async fn a_sleeper_keeps_its_deadline_when_it_is_moved() -> Result<()> {
    const SLEEP_TICKS: u64 = 200_000;
    let Some(core) = other_core() else {
        return Ok(());
    };
    let (naps, early) = (Progress::default(), Progress::default());
    let sleeper = Bare::start(core, LOW, |_| {
        loop {
            let deadline = trap::ticks() + SLEEP_TICKS;
            trap::sleep(0, SleepFlags::WAIT, deadline);
            early.0.fetch_add((trap::ticks() < deadline).into(), SeqCst);
            naps.step();
        }
    })
    .await?;
    for core in [0, core].into_iter().cycle().take(6) {
        rel4::time::sleep(Duration::from_millis(2)).await;
        sleeper.tcb.tcb_set_affinity_blocking(core)?;
        naps.advances().await;
    }
    assert_eq!(early.get(), 0);
    Ok(())
}
