//! Budgets and periods, round robin, and the invocations that change or report them.

use crate::timeline::{Clock, Subject, Timeline, assert_near, sleep_until};
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use rel4::cap::Capability;
use rel4::{Result, thread};
use rel4_sys::label::{Abi, Label};
use rel4_sys::mcs::{ContextFlags, MIN_BUDGET_MICROSECONDS};
use rel4_tests::bare::{HIGH, LOW, call, yield_budget};
use rel4_tests::rig::mcs::{Budget, Context};
use rel4_tests::stress::check_kernel;

#[rel4::test]
async fn a_spinner_gets_its_budget_in_each_period_and_a_lower_priority_the_rest() -> Result<()> {
    for flags in [ContextFlags::empty(), ContextFlags::SPORADIC] {
        let budget = Budget::new(500, 2000).with(flags);
        let (high, _context) = Subject::bound(HIGH, budget, Timeline::spin).await?;
        let low = Subject::new(LOW, Timeline::spin).await?;
        Clock::start(&[&high, &low]).await?.until(5000).await;
        high.timeline
            .assert(&[[0, 500], [2000, 2500], [4000, 4500]]);
        low.timeline
            .assert(&[[500, 2000], [2500, 4000], [4500, 5000]]);
        check_kernel();
    }
    Ok(())
}

#[rel4::test]
async fn threads_that_wait_for_refills_are_released_each_at_its_time() -> Result<()> {
    let (slow, _slow) = Subject::bound(HIGH + 2, Budget::new(100, 3000), Timeline::spin).await?;
    let (fast, _fast) = Subject::bound(HIGH + 1, Budget::new(100, 1000), Timeline::spin).await?;
    let (third, _third) = Subject::bound(HIGH, Budget::new(100, 1500), Timeline::spin).await?;
    Clock::start(&[&slow, &fast, &third])
        .await?
        .until(3500)
        .await;
    slow.timeline.assert(&[[0, 100], [3000, 3100]]);
    fast.timeline
        .assert(&[[100, 200], [1100, 1200], [2100, 2200], [3100, 3200]]);
    third
        .timeline
        .assert(&[[200, 300], [1700, 1800], [3200, 3300]]);
    Ok(())
}

#[rel4::test]
async fn the_least_budget_makes_progress_and_no_more() -> Result<()> {
    let least = MIN_BUDGET_MICROSECONDS as usize;
    let (subject, _context) = Subject::bound(HIGH, Budget::new(least, 200), Timeline::spin).await?;
    Clock::start(&[&subject]).await?.until(3990).await;
    let total = subject.timeline.total(0, 3990);
    assert!((10 * least..=21 * least).contains(&total), "{total}");
    Ok(())
}

#[rel4::test]
async fn time_in_the_kernel_counts() -> Result<()> {
    let (caller, _context) = Subject::bound(HIGH, Budget::new(500, 2000), |_| {
        loop {
            // A deadline that has passed.
            sleep_until(0);
        }
    })
    .await?;
    let low = Subject::new(LOW, Timeline::spin).await?;
    Clock::start(&[&caller, &low]).await?.until(2300).await;
    low.timeline.assert(&[[500, 2000]]);
    Ok(())
}

#[rel4::test]
async fn full_budgets_take_turns_of_their_own_lengths() -> Result<()> {
    let (short, _short) = Subject::bound(HIGH, Budget::new(300, 300), Timeline::spin).await?;
    let (long, _long) = Subject::bound(HIGH, Budget::new(700, 700), Timeline::spin).await?;
    let low = Subject::new(LOW, Timeline::spin).await?;
    Clock::start(&[&short, &long, &low])
        .await?
        .until(3000)
        .await;
    for (subject, length) in [(&short, 300), (&long, 700)] {
        let first = subject.timeline.spans()[0][0];
        let turn = |round: usize| [0, length].map(|offset| first + 1000 * round + offset);
        subject.timeline.assert(&Vec::from_iter((0..3).map(turn)));
    }
    low.timeline.assert(&[]);
    Ok(())
}

#[rel4::test]
async fn a_yield_with_a_full_budget_ends_only_the_turn() -> Result<()> {
    let take_turns = |timeline: &Timeline| loop {
        timeline.work(200);
        yield_budget();
    };
    let (first, _first) = Subject::bound(HIGH, Budget::FULL, take_turns).await?;
    let (second, _second) = Subject::bound(HIGH, Budget::FULL, take_turns).await?;
    Clock::start(&[&first, &second]).await?.until(1190).await;
    for subject in [first, second] {
        assert_eq!(subject.timeline.spans().len(), 3);
        assert_near(subject.timeline.total(0, 1190), 595);
    }
    Ok(())
}

/// Changes the budget of a spinner at a time, and returns its timeline until 3900.
async fn reconfigured(old: Budget, time: usize, new: Budget) -> Result<Arc<Timeline>> {
    let (subject, context) = Subject::bound(HIGH, old, Timeline::spin).await?;
    let clock = Clock::start(&[&subject]).await?;
    clock.until(time).await;
    context.configure(0, new)?;
    clock.until(3900).await;
    check_kernel();
    Ok(subject.timeline)
}

#[rel4::test]
async fn a_smaller_budget_holds_at_once() -> Result<()> {
    let timeline = reconfigured(Budget::new(900, 2000), 200, Budget::new(300, 1500)).await?;
    timeline.assert(&[[0, 500], [1700, 2000], [3200, 3500]]);
    let timeline = reconfigured(Budget::FULL, 200, Budget::new(300, 1500)).await?;
    timeline.assert(&[[0, 500], [1700, 2000], [3200, 3500]]);
    Ok(())
}

#[rel4::test]
async fn a_larger_budget_holds_from_the_next_period() -> Result<()> {
    let timeline = reconfigured(Budget::new(300, 1000), 100, Budget::new(600, 2000)).await?;
    timeline.assert(&[[0, 300], [2100, 2700]]);
    let timeline = reconfigured(Budget::new(300, 1000), 500, Budget::new(600, 2000)).await?;
    timeline.assert(&[[0, 300], [1000, 1300], [3000, 3600]]);
    Ok(())
}

#[rel4::test]
async fn a_full_budget_ends_the_wait_for_a_refill() -> Result<()> {
    let timeline = reconfigured(Budget::new(300, 9000), 3000, Budget::FULL).await?;
    timeline.assert(&[[0, 300], [3000, 3900]]);
    Ok(())
}

#[rel4::test]
async fn neither_resuming_nor_binding_again_renews_a_budget() -> Result<()> {
    let (subject, context) = Subject::bound(HIGH, Budget::new(500, 2000), Timeline::spin).await?;
    let clock = Clock::start(&[&subject]).await?;
    clock.until(800).await;
    subject.tcb().tcb_suspend_blocking()?;
    subject.tcb().tcb_resume_blocking()?;
    clock.until(1200).await;
    context.unbind()?;
    context.bind(subject.tcb())?;
    clock.until(3000).await;
    subject.timeline.assert(&[[0, 500], [2000, 2500]]);
    Ok(())
}

#[rel4::test]
async fn a_thread_that_waits_for_a_refill_can_lose_its_context_or_be_stopped() -> Result<()> {
    for way in 0..4 {
        let (subject, context) =
            Subject::bound(HIGH, Budget::new(200, 1000), Timeline::spin).await?;
        let clock = Clock::start(&[&subject]).await?;
        clock.until(500).await;
        match way {
            0 => context.unbind()?,
            1 => subject.tcb().tcb_suspend_blocking()?,
            // SAFETY: the context is the test's.
            2 => unsafe { context.object.slot.path().cnode_delete_blocking() }?,
            // SAFETY: so is the thread.
            _ => unsafe { subject.tcb().path().cnode_delete_blocking() }?,
        }
        clock.until(1500).await;
        subject.timeline.assert(&[[0, 200]]);
        check_kernel();
    }
    Ok(())
}

#[rel4::test]
async fn consumed_reports_the_time_since_it_last_did() -> Result<()> {
    let (subject, context) = Subject::bound(HIGH, Budget::new(500, 2000), Timeline::spin).await?;
    let clock = Clock::start(&[&subject]).await?;
    for (time, expected) in [(2200, 700), (3000, 300), (3500, 0)] {
        clock.until(time).await;
        assert_near(context.consumed(), expected);
    }
    Ok(())
}

/// Has a thread of priority [`HIGH`] resume one that works for 300, yield to it, and then work for 100.
/// Returns the reported time and the other's timeline.
async fn yield_to(priority: u8) -> Result<(usize, Arc<Timeline>)> {
    static REPORTED: AtomicUsize = AtomicUsize::new(0);
    let (target, context) = Subject::bound(priority, Budget::FULL, |own| own.work(300)).await?;
    let calls = [
        (target.tcb().cptr(), Label::TcbResume),
        (context.cptr(), Label::SchedContextYieldTo),
    ];
    let yielder = Subject::new(HIGH, move |timeline| {
        for (cptr, label) in calls {
            // SAFETY: the other thread is ready to start.
            let reply = unsafe { call(cptr, Abi::Mcs.number(label).unwrap_or(0), &[usize::MAX]) };
            REPORTED.store(reply.words[0], Relaxed);
        }
        timeline.work(100);
    })
    .await?;
    let own_time = Context::new(0, Budget::FULL).await?;
    own_time.give_to(yielder.tcb())?;
    yielder
        .tcb()
        .tcb_set_mc_priority(thread::tcb(), HIGH)
        .await?;
    Clock::start(&[&yielder]).await?.until(600).await;
    assert_near(yielder.timeline.total(0, 600), 100);
    check_kernel();
    Ok((REPORTED.load(Relaxed), target.timeline))
}

#[rel4::test]
async fn yield_to_runs_an_equal_priority_first_and_reports_its_time() -> Result<()> {
    let (reported, timeline) = yield_to(HIGH).await?;
    timeline.assert(&[[0, 300]]);
    assert_near(reported, 300);
    Ok(())
}

#[rel4::test]
async fn yield_to_a_lower_priority_returns_at_once() -> Result<()> {
    let (reported, timeline) = yield_to(LOW).await?;
    timeline.assert(&[[100, 400]]);
    assert_eq!(reported, 0);
    Ok(())
}
