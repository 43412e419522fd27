//! Shared budgets under MCS. The host's clock has one tick for each microsecond.

use super::machine::{Machine, on, resumed, running};
use crate::arch::{cpu, host};
use crate::invoke::sched_context::Settings;
use crate::object::cap::{Cap, CapRights};
use crate::object::queue::WaitQueue;
use crate::object::reference::{Ref, leak};
use crate::object::refills::{MAX_REFILLS, Refill};
use crate::object::sched_context::SchedContext;
use crate::object::slot::Slot;
use crate::object::thread::{Role, State, Thread};
use crate::scheduler::{binding, sleep, timer};
use crate::{cspace, ipc, threads};
use rel4_sys::mcs::ContextFlags;
use std::cell::Cell;

const BUDGET: u64 = 2000;
const PERIOD: u64 = 10_000;

/// A machine whose clock has started.
fn machine(cores: usize) -> Machine {
    pass(1);
    Machine::new(cores)
}

fn pass(time: u64) {
    host::NOW.set(cpu::now() + time);
}

/// The thread that a core runs after a timer interrupt.
fn after_timer(core: usize) -> Option<Ref<Thread>> {
    on(core, timer::fired);
    resumed(core)
}

/// A slot with a new context, within the one that `within` shares.
fn context(budget: u64, within: Option<Ref<Thread>>) -> Ref<Slot> {
    #[repr(C)]
    struct WithRoom(SchedContext, [Cell<Refill>; MAX_REFILLS]);

    let object = WithRoom(
        SchedContext::default(),
        core::array::from_fn(|_| Cell::default()),
    );
    let context = Ref::to(Box::leak(Box::new(object))).part(|object| &object.0);
    let (slot, target) = (leak::<Slot>(), Cap::SchedContext { bits: 11, context });
    slot.insert_child(target, leak());
    if let Some(source) = within.map(|thread| thread.slot(Role::SharedContext)) {
        context.nest_in(context_in(source), source);
    }
    let settings = Settings {
        target,
        budget,
        period: PERIOD,
        extra_refills: MAX_REFILLS,
        badge: 0,
        flags: ContextFlags::empty(),
    };
    on(0, |k| settings.apply(k, 0));
    slot
}

fn context_in(slot: Ref<Slot>) -> Ref<SchedContext> {
    slot.cap().sched_context().unwrap()
}

fn share(thread: Ref<Thread>, source: Ref<Slot>) -> Ref<Thread> {
    on(thread.core(), |k| {
        let slot = thread.slot(Role::SharedContext);
        cspace::delete(k, slot);
        slot.insert_copy(source.cap(), source);
        binding::share(k, thread, Some(context_in(source)));
    });
    thread
}

#[test]
fn a_run_is_charged_when_a_context_around_it_is_revoked() {
    let machine = machine(1);
    let outer = context(BUDGET, None);
    let middle = context(PERIOD, Some(share(machine.thread(0, 4), outer)));
    let spinner = share(machine.thread(0, 5), middle);
    share(spinner, context(PERIOD, Some(spinner)));
    assert_eq!(running(0), Some(spinner));
    pass(1900);
    assert!(on(0, |k| cspace::revoke(k, middle)).is_ok());
    assert_ne!(running(0), Some(spinner));
    assert_eq!(context_in(outer).consumed.get(), 1900);
}

#[test]
fn a_batch_that_destroys_its_own_context_is_charged_to_the_end() {
    let machine = machine(1);
    let outer = context(BUDGET, None);
    let owner = share(machine.thread(0, 4), outer);
    let inner = context(PERIOD, Some(owner));
    share(owner, inner);
    on(0, |k| cspace::delete(k, inner));
    assert_eq!(running(0), Some(owner));
    share(owner, outer);
    pass(1900);
    running(0);
    assert_eq!(context_in(outer).consumed.get(), 1900);
}

#[test]
fn threads_take_turns_at_a_budget_that_is_shorter_than_a_turn() {
    const STEP: u64 = 50;
    let machine = machine(1);
    let shared = context(BUDGET, None);
    let spinners = [(); 8].map(|()| share(machine.thread(0, 5), shared));
    let mut times = [0; 8];
    running(0);
    for _ in 0..80 * PERIOD / STEP {
        let running = after_timer(0);
        if let Some(index) = spinners.iter().position(|&own| Some(own) == running) {
            times[index] += STEP;
        }
        pass(STEP);
    }
    let is_fair = |time: &u64| time.abs_diff(10 * BUDGET) <= BUDGET;
    assert!(times.iter().all(is_fair), "{times:?}");
}

#[test]
fn a_thread_that_often_wakes_on_another_core_costs_only_its_own_time() {
    const PERIODS: u64 = 20;
    let machine = machine(2);
    let shared = context(BUDGET, None);
    let [_, sleeper] = [0, 1].map(|core| share(machine.thread(core, 5), shared));
    let mut time = 0;
    for _ in 0..PERIODS * PERIOD {
        let runs = [0, 1].map(|core| after_timer(core).is_some());
        time += runs.map(u64::from).iter().sum::<u64>();
        pass(1);
        if runs[1] {
            on(1, |k| {
                sleep::until(k, sleeper, State::Sleeping, cpu::now() + 200)
            });
            running(1);
        }
    }
    assert!(time.abs_diff(PERIODS * BUDGET) <= BUDGET / 4, "{time}");
}

#[test]
fn senders_that_repeat_at_a_higher_priority_do_not_keep_a_cancellation_going() {
    let machine = machine(1);
    let (shared, endpoint) = (context(PERIOD, None), leak::<WaitQueue>());
    let send = |sender: Ref<Thread>, badge| {
        let mode = ipc::SendMode::Blocking;
        on(0, |k| {
            ipc::send(k, sender, endpoint, badge, CapRights::ALL, mode)
        });
    };
    for (priority, badge) in [(1, 9)].into_iter().chain([(9, 7); 100]) {
        let sender = share(machine.thread(0, priority), shared);
        assert_eq!(running(0), Some(sender));
        send(sender, badge);
    }
    let canceller = share(machine.thread(0, 5), shared);
    let attempts = (1..10).find(|_| {
        while let Some(sender) = running(0).filter(|&thread| thread != canceller) {
            send(sender, 7);
        }
        on(0, |k| {
            threads::cancel_badged_sends(k, canceller, endpoint, 7)
        })
        .is_ok()
    });
    assert!(matches!(attempts, Some(2..)), "{attempts:?}");
}
