//! Scheduling contexts that several threads share, and those within others.

use crate::support::{Client, agent, tcb};
use crate::timeline::{Clock, Subject, TOLERANCE, Timeline, assert_near, sleep_until};
use alloc::vec::Vec;
use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use rel4::cap::{Capability, Frame, Notification, ObjectType, Tcb, UserContext};
use rel4::memory::{self, Slot, allocate};
use rel4::{Env, Result, thread};
use rel4_sys::label::{Abi, Label};
use rel4_sys::mcs::{ContextFlags, MAX_NESTING};
use rel4_sys::object::CapKind;
use rel4_sys::syscall::Syscall;
use rel4_sys::trap::{self, Registers};
use rel4_tests::bare::{self, HIGH, LOW};
use rel4_tests::rig::mcs::{self, Budget, CONTEXT_BITS, Context, EMPTY, share};
use rel4_tests::rig::{Request, Rig, Via};
use rel4_tests::stress::check_kernel;

const BUDGET: Budget = Budget::new(600, 2000);

async fn sharer(
    source: usize,
    priority: u8,
    body: impl Fn(&Timeline) + Sync + 'static,
) -> Result<Subject> {
    let subject = Subject::new(priority, body).await?;
    share(subject.tcb(), source)?;
    Ok(subject)
}

/// A spinner that shares a new context within the one that `outer` shares.
async fn within(outer: Tcb, priority: u8, budget: Budget) -> Result<(Subject, Context)> {
    let context = Context::unconfigured(CONTEXT_BITS).await?;
    context.configure_within(outer, budget)?;
    Ok((
        sharer(context.cptr(), priority, Timeline::spin).await?,
        context,
    ))
}

#[rel4::test]
async fn threads_draw_on_one_budget_and_all_wait_for_it() -> Result<()> {
    let context = Context::new(0, BUDGET).await?;
    let high = sharer(context.cptr(), HIGH, |timeline| {
        timeline.work(200);
        // The budget is gone by then.
        sleep_until(1000);
        timeline.work(100);
    })
    .await?;
    let low = sharer(high.tcb().cptr(), LOW, Timeline::spin).await?;
    Clock::start(&[&high, &low]).await?.until(3500).await;
    high.timeline.assert(&[[0, 200], [2000, 2100]]);
    low.timeline.assert(&[[200, 600], [2100, 2600]]);
    assert_near(context.consumed(), 1200);
    check_kernel();
    Ok(())
}

#[rel4::test]
async fn equal_priorities_take_turns_of_five_milliseconds() -> Result<()> {
    // A budget that equals its period sets no limit, and is not the length of a turn.
    let context = Context::new(0, Budget::new(300, 300)).await?;
    let first = sharer(context.cptr(), HIGH, Timeline::spin).await?;
    let second = sharer(context.cptr(), HIGH, Timeline::spin).await?;
    Clock::start(&[&first, &second]).await?.until(11_100).await;
    let mut timelines = [first.timeline, second.timeline];
    timelines.sort_by_key(|timeline| timeline.spans().first().copied());
    // The first turn ends at a tick that may have been set earlier.
    let end = timelines[0].spans()[0][1];
    assert!(end <= 5000 + TOLERANCE);
    assert_near(timelines[1].total(end, end + 6000), 5000);
    assert_near(timelines[0].total(end + 5000, end + 6000), 1000);
    Ok(())
}

#[rel4::test]
async fn equal_priorities_all_get_a_part_of_a_budget_that_is_shorter_than_a_turn() -> Result<()> {
    let context = Context::new(0, Budget::new(2000, 2500)).await?;
    let first = sharer(context.cptr(), HIGH, Timeline::spin).await?;
    let second = sharer(context.cptr(), HIGH, Timeline::spin).await?;
    Clock::start(&[&first, &second]).await?.until(12_400).await;
    let totals = [first, second].map(|subject| subject.timeline.total(0, 12_400));
    assert!(totals.iter().all(|&total| total > 3000), "{totals:?}");
    assert!(
        (9900..=10_000).contains(&totals.iter().sum::<usize>()),
        "{totals:?}"
    );
    Ok(())
}

#[rel4::test]
async fn a_thread_has_no_time_once_its_capability_is_revoked_or_taken_away() -> Result<()> {
    // At the first time it runs, and at the second it waits for budget.
    for (time, revokes) in [(300, true), (300, false), (1000, true), (1000, false)] {
        let context = Context::new(0, BUDGET).await?;
        let subject = sharer(context.cptr(), HIGH, Timeline::spin).await?;
        let clock = Clock::start(&[&subject]).await?;
        clock.until(time).await;
        match revokes {
            // SAFETY: the context is the test's.
            true => unsafe { context.object.slot.path().cnode_revoke_blocking() }?,
            false => share(subject.tcb(), EMPTY)?,
        }
        clock.until(2500).await;
        share(subject.tcb(), thread::tcb().cptr())?;
        clock.until(3500).await;
        subject.timeline.assert(&[[0, time.min(600)], [2500, 3500]]);
        check_kernel();
    }
    Ok(())
}

#[rel4::test]
async fn a_threads_copy_keeps_the_context_alive() -> Result<()> {
    let context = Context::new(0, BUDGET).await?;
    let subject = sharer(context.cptr(), HIGH, Timeline::spin).await?;
    // SAFETY: the context is the test's.
    unsafe { context.object.slot.path().cnode_delete_blocking() }?;
    Clock::start(&[&subject]).await?.until(3000).await;
    subject.timeline.assert(&[[0, 600], [2000, 2600]]);
    Ok(())
}

#[rel4::test]
async fn a_new_budget_reaches_a_waiting_thread_when_it_shares_again() -> Result<()> {
    let context = Context::new(0, Budget::new(300, 9000)).await?;
    let subject = sharer(context.cptr(), HIGH, Timeline::spin).await?;
    let clock = Clock::start(&[&subject]).await?;
    clock.until(1000).await;
    context.configure(0, Budget::FULL)?;
    share(subject.tcb(), context.cptr())?;
    clock.until(2000).await;
    context.configure(0, Budget::new(300, 9000))?;
    clock.until(3000).await;
    subject.timeline.assert(&[[0, 300], [1000, 2300]]);
    Ok(())
}

#[rel4::test]
async fn a_new_thread_has_the_abi_and_the_context_of_the_one_that_retypes_it() -> Result<()> {
    static KIND: AtomicUsize = AtomicUsize::new(0);
    /// Under `smp`, this number is a syscall that does nothing.
    extern "C" fn identify_and_spin(first: usize, number: isize) -> ! {
        // SAFETY: in either ABI it writes only registers.
        let kind = unsafe {
            trap::raw(
                number,
                Registers {
                    first,
                    ..Registers::default()
                },
            )
        }
        .first;
        loop {
            KIND.store(kind, Relaxed);
        }
    }
    let (env, maker) = (Env::get(), Client::new(&Rig::new(), BUDGET).await?);
    share(tcb(&maker), maker.context.cptr())?;
    let (stack, frame) = (memory::map(4096).await?, allocate::<Frame>().await?);
    let (memory, slot) = (memory::allocate_untyped(11).await?, Slot::new()?);
    let words = [ObjectType::Tcb as usize, 0, 0, 0, slot.cptr(), 1];
    maker.invoke(
        Via::Trap,
        &Request::new(
            memory.cptr(),
            Label::UntypedRetype,
            &[env.cspace().cptr()],
            &words,
        ),
    )?;
    let new: Tcb = slot.get().expect("it was just made");
    let mut registers = UserContext {
        pc: identify_and_spin as *const () as usize,
        sp: stack.address() + stack.len(),
        ..UserContext::default()
    };
    let number = Abi::Mcs
        .syscall_number(Syscall::DebugCapIdentify)
        .expect("it has one");
    registers.a[..2].copy_from_slice(&[frame.cptr(), number.cast_unsigned()]);
    let low = Subject::new(LOW, Timeline::spin).await?;
    new.tcb_set_priority_blocking(thread::tcb(), HIGH)?;
    // SAFETY: the thread has its own stack, and is stopped before that goes.
    unsafe {
        new.tcb_set_space_blocking(bare::spaces(*low.thread.faults, env.vspace()))?;
        new.tcb_write_registers_blocking(false, &registers)?;
    }
    let clock = Clock::start(&[&low]).await?;
    new.tcb_resume_blocking()?;
    clock.until(3900).await;
    new.tcb_suspend_blocking()?;
    assert_eq!(KIND.load(Relaxed), CapKind::Frame as usize);
    assert_near(low.timeline.total(0, 3900), 3900 - 1200);
    Ok(())
}

#[rel4::test]
async fn time_on_an_inner_context_is_charged_to_both() -> Result<()> {
    let outer = Context::new(0, BUDGET).await?;
    let parent = sharer(outer.cptr(), LOW, Timeline::spin).await?;
    let (child, inner) = within(parent.tcb(), HIGH, Budget::new(200, 2000)).await?;
    Clock::start(&[&parent, &child]).await?.until(3000).await;
    child.timeline.assert(&[[0, 200], [2000, 2200]]);
    parent.timeline.assert(&[[200, 600], [2200, 2600]]);
    assert_near(inner.consumed(), 400);
    assert_near(outer.consumed(), 1200);
    check_kernel();
    Ok(())
}

#[rel4::test]
async fn a_charge_comes_out_of_that_context_alone() -> Result<()> {
    let outer = Context::new(0, Budget::FULL).await?;
    let parent = sharer(outer.cptr(), LOW, |_| ()).await?;
    let (child, inner) = within(parent.tcb(), HIGH, Budget::new(200, 2000)).await?;
    mcs::invoke(&Request::new(
        inner.cptr(),
        Label::SchedContextCharge,
        &[],
        &[150_000],
    ))?;
    Clock::start(&[&child]).await?.until(3000).await;
    child.timeline.assert(&[[0, 200], [2000, 2050]]);
    assert_near(inner.consumed(), 400);
    assert_near(outer.consumed(), 250);
    Ok(())
}

#[rel4::test]
async fn an_inner_context_gives_no_more_than_the_outer_one_has() -> Result<()> {
    for (budget, is_bound) in [
        (Budget::new(900, 1000), false),
        (Budget::FULL, false),
        (Budget::FULL, true),
    ] {
        let outer = Context::new(0, BUDGET).await?;
        let parent = sharer(outer.cptr(), LOW, |_| ()).await?;
        let (child, inner) = within(parent.tcb(), HIGH, budget).await?;
        if is_bound {
            inner.give_to(child.tcb())?;
        }
        Clock::start(&[&child]).await?.until(3000).await;
        child.timeline.assert(&[[0, 600], [2000, 2600]]);
    }
    Ok(())
}

#[rel4::test]
async fn the_least_budget_holds_at_any_depth() -> Result<()> {
    for tightest in [0, 3, MAX_NESTING - 1] {
        let budget = |depth| Budget::new(if depth == tightest { 300 } else { 900 }, 2000);
        let outer = Context::new(0, budget(0)).await?;
        let mut levels = Vec::from([(sharer(outer.cptr(), HIGH, Timeline::spin).await?, outer)]);
        for depth in 1..MAX_NESTING {
            levels.push(within(levels[depth - 1].0.tcb(), HIGH, budget(depth)).await?);
        }
        let innermost = &levels[MAX_NESTING - 1].0;
        Clock::start(&[innermost]).await?.until(2500).await;
        innermost.timeline.assert(&[[0, 300], [2000, 2300]]);
        let too_deep = Context::unconfigured(CONTEXT_BITS).await?;
        assert_eq!(
            too_deep.configure_within(innermost.tcb(), BUDGET),
            crate::support::ILLEGAL
        );
        check_kernel();
    }
    Ok(())
}

#[rel4::test]
async fn an_inner_context_gains_no_time_when_the_outer_one_is_destroyed() -> Result<()> {
    let outer = Context::new(0, BUDGET).await?;
    let parent = sharer(outer.cptr(), LOW, |_| ()).await?;
    let (child, _inner) = within(parent.tcb(), HIGH, Budget::FULL).await?;
    let clock = Clock::start(&[&child]).await?;
    clock.until(300).await;
    // SAFETY: only the context is made from it.
    unsafe { outer.object.memory.path().cnode_revoke_blocking() }?;
    clock.until(3000).await;
    child.timeline.assert(&[[0, 300]]);
    check_kernel();
    Ok(())
}

#[rel4::test]
async fn the_flag_has_each_overrun_signalled_and_stops_nothing() -> Result<()> {
    let signals = BUDGET.with(ContextFlags::SIGNAL_OVERRUN);
    for (way, budget) in [(0, signals), (1, signals), (2, signals), (1, BUDGET)] {
        let (context, notification) = (
            Context::unconfigured(CONTEXT_BITS).await?,
            allocate::<Notification>().await?,
        );
        let subject = Subject::new(HIGH, Timeline::spin).await?;
        match way {
            2 => context.configure_within(thread::tcb(), budget)?,
            _ => context.configure(0, budget)?,
        }
        match way {
            0 => context.give_to(subject.tcb())?,
            _ => share(subject.tcb(), context.cptr())?,
        }
        context.bind(*notification)?;
        let clock = Clock::start(&[&subject]).await?;
        let badge = if budget.flags.is_empty() {
            0
        } else {
            budget.badge
        };
        for (time, expected) in [(400, 0), (700, badge), (2300, 0), (2700, badge)] {
            clock.until(time).await;
            assert_eq!(notification.poll(), expected, "way {way}, at {time}");
        }
        subject.timeline.assert(&[[0, 600], [2000, 2600]]);
    }
    Ok(())
}

#[rel4::test]
async fn a_thread_can_move_itself_to_another_context() -> Result<()> {
    let (mover, context) = (
        agent(&Rig::new(), HIGH).await?,
        Context::new(0, BUDGET).await?,
    );
    let (timeline, clock) = (Timeline::new(), Clock::start(&[]).await?);
    let request = Request::new(
        tcb(&mover).cptr(),
        Label::TcbShareSchedContext,
        &[context.cptr()],
        &[],
    );
    mover.invoke(Via::Trap, &request)?;
    mover.begin(timeline.job(usize::MAX));
    clock.until(1900).await;
    timeline.assert(&[[0, 600]]);
    Ok(())
}

#[rel4::test]
async fn destroying_a_context_in_the_middle_does_not_undo_the_charge_to_the_outer_one() -> Result<()>
{
    let outer = Context::new(0, BUDGET).await?;
    let parent = sharer(outer.cptr(), LOW, |_| ()).await?;
    let (child, middle) = within(parent.tcb(), LOW, Budget::FULL).await?;
    let (_other, inner) = within(child.tcb(), LOW, Budget::FULL).await?;
    let revoke = Request::on_slot(Label::CNodeRevoke, middle.object.memory.cptr()).in_abi(Abi::Mcs);
    let subject = sharer(inner.cptr(), HIGH, move |timeline| {
        timeline.work(300);
        // SAFETY: only the context is made from that memory.
        unsafe { bare::call(revoke.cptr, revoke.label, &revoke.words[..revoke.length]) };
        timeline.spin();
    })
    .await?;
    Clock::start(&[&subject]).await?.until(1000).await;
    subject.timeline.assert(&[[0, 300]]);
    assert_near(outer.consumed(), 300);
    Ok(())
}
