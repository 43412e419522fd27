//! When used time comes back.

use crate::timeline::{Clock, Subject, TOLERANCE, Timeline, assert_near, now, sleep_until};
use fastrand::Rng;
use rel4::Result;
use rel4_sys::label::Abi;
use rel4_sys::mcs::{ContextFlags, max_extra_refills};
use rel4_sys::trap;
use rel4_tests::bare::{HIGH, yield_budget};
use rel4_tests::rig::mcs::{Budget, Context};
use rel4_tests::stress::check_kernel;

const CONSTANT: Budget = Budget::new(600, 2000);
const SPORADIC: Budget = CONSTANT.with(ContextFlags::SPORADIC);

/// Uses a third of the budget at 0 and at 500, and all that it gets from 1000 on.
fn in_three_pieces(timeline: &Timeline) {
    for next in [500, 1000] {
        timeline.work(200);
        sleep_until(next);
    }
    timeline.spin();
}

#[rel4::test]
async fn each_piece_comes_back_a_period_after_it_began() -> Result<()> {
    for budget in [CONSTANT, SPORADIC] {
        let (subject, _context) = Subject::bound(HIGH, budget, in_three_pieces).await?;
        Clock::start(&[&subject]).await?.until(4400).await;
        let starts = [0, 500, 1000, 2000, 2500, 3000, 4000];
        subject
            .timeline
            .assert(&starts.map(|start| [start, start + 200]));
    }
    Ok(())
}

#[rel4::test]
async fn without_room_a_piece_is_delayed_to_join_the_next() -> Result<()> {
    let budget = Budget {
        extra_refills: 0,
        ..SPORADIC
    };
    let (subject, _context) = Subject::bound(HIGH, budget, in_three_pieces).await?;
    Clock::start(&[&subject]).await?.until(2900).await;
    (subject.timeline).assert(&[[0, 200], [500, 700], [1000, 1200], [2300, 2700]]);
    Ok(())
}

#[rel4::test]
async fn preemption_splits_a_constant_bandwidth_but_not_a_sporadic_budget() -> Result<()> {
    for (budget, expected) in [
        (SPORADIC, &[[0, 200], [700, 1100], [2000, 2600]][..]),
        (
            CONSTANT,
            &[[0, 200], [700, 1100], [2000, 2200], [2700, 3100]],
        ),
    ] {
        let (subject, _context) = Subject::bound(HIGH, budget, Timeline::spin).await?;
        let other = Subject::new(HIGH + 1, |timeline| {
            sleep_until(200);
            timeline.work(500);
        })
        .await?;
        Clock::start(&[&subject, &other]).await?.until(3500).await;
        subject.timeline.assert(expected);
    }
    Ok(())
}

#[rel4::test]
async fn unused_budget_is_not_saved_up() -> Result<()> {
    for budget in [CONSTANT, SPORADIC] {
        let (subject, _context) = Subject::bound(HIGH, budget, |timeline| {
            timeline.work(100);
            sleep_until(3700);
            timeline.spin();
        })
        .await?;
        Clock::start(&[&subject]).await?.until(6500).await;
        subject
            .timeline
            .assert(&[[0, 100], [3700, 4300], [5700, 6300]]);
    }
    Ok(())
}

#[rel4::test]
async fn a_yield_gives_up_the_rest_of_the_budget_and_consumes_none_of_it() -> Result<()> {
    let (subject, context) = Subject::bound(HIGH, SPORADIC, |timeline| {
        timeline.work(200);
        yield_budget();
        timeline.spin();
    })
    .await?;
    Clock::start(&[&subject]).await?.until(3000).await;
    subject.timeline.assert(&[[0, 200], [2000, 2600]]);
    assert_near(context.consumed(), 800);
    Ok(())
}

#[rel4::test]
async fn a_yield_of_the_smp_abi_costs_no_budget() -> Result<()> {
    let subject = Subject::with_abi(Abi::Smp, HIGH, |timeline| {
        timeline.work(200);
        trap::yield_thread();
        timeline.spin();
    })
    .await?;
    let context = Context::new(0, SPORADIC).await?;
    context.give_to(subject.tcb())?;
    Clock::start(&[&subject]).await?.until(3000).await;
    subject.timeline.assert(&[[0, 600], [2000, 2600]]);
    Ok(())
}

/// The pieces outnumber the refills of the small contexts, and those that the kernel keeps for the large.
#[rel4::test]
async fn no_window_of_one_period_holds_more_than_the_budget() -> Result<()> {
    const AMOUNT: usize = 1200;
    const PERIOD: usize = 6000;
    const END: usize = 3 * PERIOD;
    for bits in [7, 8, 12] {
        let subject = Subject::new(HIGH, move |timeline| {
            let mut rng = Rng::with_seed(bits as u64);
            while now() < PERIOD + PERIOD / 2 {
                timeline.work(rng.usize(5..20));
                sleep_until(now() + rng.usize(25..50));
            }
            timeline.spin();
        })
        .await?;
        let (context, extra_refills) =
            (Context::unconfigured(bits).await?, max_extra_refills(bits));
        context.configure(
            0,
            Budget {
                extra_refills,
                ..Budget::new(AMOUNT, PERIOD)
            },
        )?;
        context.give_to(subject.tcb())?;
        Clock::start(&[&subject]).await?.until(END).await;
        let timeline = &subject.timeline;
        assert!(timeline.spans().len() > 64);
        for [start, _] in timeline.spans() {
            let total = timeline.total(start, start + PERIOD);
            assert!(
                total <= AMOUNT + TOLERANCE,
                "{total} from {start}, with {bits} bits"
            );
        }
        // The timeline lacks the time in the kernel.
        let last = timeline.total(END - PERIOD, END);
        assert!(
            last > AMOUNT * 9 / 10,
            "only {last} came back, with {bits} bits"
        );
        check_kernel();
    }
    Ok(())
}
