use super::machine::{Machine, on, resumed, running, send, trap};
use crate::arch::cpu;
use crate::arch::host::{self, Request};
use crate::cspace::deleting;
use crate::object::reference::{Ref, leak};
use crate::object::thread::{State, Thread};
use crate::options::Options;
use crate::scheduler::preemption::Preempted;
use crate::scheduler::timer::{self, TICKS_PER_SECOND, TICKS_PER_SLICE};
use crate::scheduler::{self, Scheduling};
use crate::threads;
use proptest::prelude::*;
use rel4_sys::extension::SleepFlags;
use rel4_sys::syscall::Syscall;

fn block(thread: Ref<Thread>) {
    assert_eq!(running(thread.core()), Some(thread));
    on(thread.core(), |k| {
        scheduler::block(k, thread, State::AwaitingReply)
    });
    running(thread.core());
}

fn pass_time(time: u64) {
    host::NOW.set(cpu::now() + time);
    on(0, timer::fired);
}

#[test]
fn threads_of_one_priority_take_turns_and_lower_ones_get_none() {
    let machine = Machine::new(1);
    let [_, third, second, first] = [4, 5, 5, 5].map(|priority| machine.thread(0, priority));
    for thread in [first, second, third, first] {
        trap(thread, Syscall::Yield, &[]);
    }
}

#[test]
fn a_woken_thread_takes_the_core_only_from_a_lower_one() {
    let machine = Machine::new(1);
    let [waker, equal, higher] = [5, 5, 6].map(|priority| machine.thread(0, priority));
    block(higher);
    block(equal);
    on(0, |k| scheduler::wake(k, equal));
    assert_eq!(running(0), Some(waker));
    on(0, |k| scheduler::wake(k, higher));
    block(higher);
    assert_eq!(running(0), Some(waker), "a preempted thread keeps its turn");
}

#[test]
fn the_timer_ticks_only_for_a_shared_priority_and_ends_a_slice() {
    let (machine, period) = (Machine::new(1), cpu::frequency() / TICKS_PER_SECOND);
    let [_, first] = [4, 5].map(|priority| machine.thread(0, priority));
    assert_eq!((running(0), host::requests()), (Some(first), vec![]));
    let second = machine.thread(0, 5);
    for _ in 0..TICKS_PER_SLICE {
        assert_eq!(running(0), Some(first));
        assert_eq!(host::requests(), [Request::SetTimer(cpu::now() + period)]);
        pass_time(period);
    }
    assert_eq!(running(0), Some(second));
}

#[test]
fn a_call_starts_the_tick_for_a_server_that_shares_its_priority() {
    let (machine, period) = (Machine::new(1), cpu::frequency() / TICKS_PER_SECOND);
    let (server, endpoint) = (machine.thread(0, 5), machine.endpoint(leak(), 0));
    trap(server, Syscall::Recv, &[endpoint]);
    let [_, client] = [5, 6].map(|priority| machine.thread(0, priority));
    send(client, Syscall::Call, endpoint, 0);
    assert_eq!(resumed(0), Some(server));
    assert_eq!(host::requests(), [Request::SetTimer(period)]);
}

#[test]
fn another_core_is_interrupted_after_the_unlock_and_only_for_a_better_thread() {
    let machine = Machine::new(2);
    let [lower, _, higher] = [4, 5, 6].map(|priority| machine.thread(1, priority));
    block(higher);
    on(0, |k| threads::suspend(k, lower));
    on(0, |k| threads::restart(k, lower));
    assert_eq!(host::requests(), []);
    on(0, |k| {
        scheduler::wake(k, higher);
        assert_eq!(host::requests(), []);
    });
    assert_eq!(host::requests(), [Request::InterruptCore(1)]);
    assert_eq!(running(1), Some(higher));
}

#[test]
fn each_sleeper_wakes_at_its_own_deadline() {
    let machine = Machine::new(1);
    let [early, late] = [5, 6].map(|priority| machine.thread(0, priority));
    for (thread, deadline) in [(late, 200), (early, 100)] {
        trap(
            thread,
            Syscall::Sleep,
            &[0, SleepFlags::WAIT.bits(), deadline],
        );
    }
    for (time, expected) in [
        (99, None),
        (1, Some(early)),
        (99, Some(early)),
        (1, Some(late)),
    ] {
        pass_time(time);
        assert_eq!(running(0), expected, "at {}", cpu::now());
    }
}

const CORES: usize = 3;
const THREADS: usize = 6;

/// Each step is an action, the core that takes it, the thread that it is taken on, and an operand.
fn check_any_steps(steps: Vec<(u8, usize, usize, usize)>) {
    let machine = Machine::new(CORES);
    let all: [_; THREADS] = core::array::from_fn(|index| machine.thread(index % CORES, 1));
    for (action, core, index, operand) in steps {
        let thread = all[index];
        on(core, |k| match action {
            0 => threads::suspend(k, thread),
            1 => threads::restart(k, thread),
            2 => scheduler::set_priority(k, thread, operand as u8),
            3 => scheduler::change_core(k, thread, operand),
            4 if thread.is_blocked() => scheduler::wake(k, thread),
            4 => scheduler::end_turn(k),
            _ => (k.scheduler().current().into_iter())
                .for_each(|current| scheduler::block(k, current, State::AwaitingReply)),
        });
        for core in 0..CORES {
            let current = resumed(core);
            let mut queued = on(core, |k| Vec::from_iter(k.scheduler().threads()));
            let mut runnable = all.to_vec();
            runnable.retain(|thread| thread.is_runnable() && thread.core() == core);
            let priority = |thread: &Ref<Thread>| thread.priority.get();
            assert_eq!(
                current.as_ref().map(priority),
                runnable.iter().map(priority).max()
            );
            queued.sort_by_key(|thread| thread.address());
            runnable.sort_by_key(|thread| thread.address());
            assert_eq!(queued, runnable);
        }
    }
}

proptest! {
    #[test]
    fn each_core_runs_its_best_thread_and_loses_none(
        steps in prop::collection::vec((0..6u8, 0..CORES, 0..THREADS, 0..CORES), 0..60),
    ) {
        // A new host thread has a new system.
        prop_assert!(std::thread::spawn(|| check_any_steps(steps)).join().is_ok());
    }
}

#[test]
fn a_revoke_that_is_preempted_between_two_capabilities_leaves_work_for_an_idle_core() {
    let machine = Machine::new(1);
    let thread = machine.thread(0, 1);
    for outcome in [Ok(()), Err(Preempted)] {
        let is_preempted = outcome.is_err();
        on(0, |k| {
            assert_eq!(deleting(k, thread, || outcome).is_err(), is_preempted);
            assert_eq!(k.scheduler().take_idle_work(), is_preempted);
        });
    }
}

#[test]
fn without_the_extensions_a_sleep_is_a_fault() {
    let options = Options {
        extensions: false,
        ..Options::DEFAULT
    };
    let machine = Machine::with_options(1, options);
    let thread = machine.thread(0, 5);
    trap(thread, Syscall::Sleep, &[0, SleepFlags::WAIT.bits(), 100]);
    // It has no handler.
    assert!(thread.is_inactive());
}
