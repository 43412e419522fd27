//! The loop itself.

use super::lone_peer::take_turns;
use super::{Listener, Peers, REACTOR, Reactor, Source, vectors};
use crate::base::{clock, context, task};
use alloc::rc::Rc;
use core::cell::Cell;
use core::num::NonZeroUsize;
use core::panic::Location;
use core::time::Duration;
use rel4_executor::Priority;
use rel4_sys::extension::{NO_DEADLINE, SleepFlags};
use rel4_sys::trap;
use uintr_rt::Sleep;

/// How long a thread that never sleeps may leave a signal unseen. Rings in use are watched in
/// memory, so this concerns only interrupts, notifications, parked channels and the broker.
const CHECK_INTERVAL: Duration = Duration::from_micros(20);
/// The polls of a [short turn](Source::wants_short_turn).
const SHORT_TURN: u64 = 12;

struct EventLoop<O, S> {
    reactor: Reactor,
    sources: (O, S),
    next_check: Cell<u64>,
    on_stall: fn(&Reactor, &(O, S)),
}

/// Whether a task that was spawned there is the one that [`run`] makes of `main`.
pub fn is_main_task(spawned: &Location) -> bool {
    spawned.file() == file!()
}

/// Runs the loop on the calling thread until the future of `main` is done, and then drops the other
/// tasks. `on_stall` is called, before any task, when the [`STALL`](vectors::STALL) vector comes.
///
/// The first of the two sources in `parts` is left out while it is [dormant](Source::is_dormant).
pub fn run<O: Source, S: Peers, F: Future + 'static>(
    parts: impl FnOnce() -> (Reactor, (O, S)),
    on_stall: fn(&Reactor, &(O, S)),
    main: impl FnOnce() -> F,
) -> F::Output {
    assert!(super::try_current().is_none(), "a thread has one runtime");
    let event_loop = apart(|| {
        let (reactor, sources) = parts();
        EventLoop {
            reactor,
            sources,
            next_check: Cell::new(0),
            on_stall,
        }
    });
    let (reactor, sources) = (&event_loop.reactor, &event_loop.sources);
    // SAFETY: `event_loop` stays in this frame. The last lines drop every task and thread-local, and
    // take the references back. What `main` returns cannot hold one, since no public type that does is `Send`.
    // `Reactor::new` was promised that the thread is attached.
    unsafe {
        reactor.receiver.attach(reactor.backend);
        context().set_executor(&reactor.executor);
        REACTOR.set(Some(reactor));
        sources.start(reactor);
    }

    let output = Rc::new(Cell::new(None));
    apart(|| {
        let (main, output) = (task::boxed(main), output.clone());
        reactor.executor.spawn(Priority::DEFAULT, async move {
            output.set(Some(main.await));
            super::current().main_is_done.set(true);
            super::current().request_attention();
        });
    });
    event_loop.drive();
    apart(|| {
        reactor.executor.shutdown();
        context().thread_locals.destroy();
        reactor.send_deferred_wakes();
        sources.stop();
        reactor.send_deferred_wakes();
        context().forget_runtime();
    });
    output.take().expect("the main task has finished")
}

/// Keeps the temporaries of `step` out of the caller's frame. So the thread's context, the loop's state
/// and the frames of most polls fit in the first page of the stack.
#[inline(never)]
fn apart<T>(step: impl FnOnce() -> T) -> T {
    step()
}

// Each page that is touched after a switch of address spaces costs a TLB miss. So the loop's
// common path is inlined into one function, which starts a page.
#[cfg(target_os = "none")]
core::arch::global_asm!(
    ".pushsection .text.rel4_loop, \"ax\"",
    ".balign 4096",
    ".popsection"
);

impl<O: Source, S: Peers> EventLoop<O, S> {
    /// Runs until the main task is done.
    #[inline(never)]
    #[cfg_attr(target_os = "none", unsafe(link_section = ".text.rel4_loop"))]
    fn drive(&self) {
        let (reactor, sources) = (&self.reactor, &self.sources);
        let mut woken_by = 0;
        loop {
            let busy = if core::mem::take(&mut woken_by) == vectors::WATCHED.bit()
                && let Some(peer) = sources.1.lone_peer()
                && reactor.sleeps_plainly()
            {
                take_turns(reactor, &sources.0, peer, |pending| {
                    self.dispatch_to_all(pending)
                })
            } else {
                let is_short = sources.wants_short_turn() && !sources.wants_long_turn();
                reactor.executor.run_turn_of(is_short.then_some(SHORT_TURN))
            };
            reactor.turns.update(|turns| turns.wrapping_add(1));
            sources.flush(reactor, busy);
            // After the flush, which may wake tasks of other threads too.
            if !reactor.needs_attention.get() {
                woken_by = self.wait_and_dispatch(&sources.1, busy);
                continue;
            }
            reactor.send_deferred_wakes();
            if reactor.main_is_done.get() {
                return;
            }
            if let Some(listener) = reactor.listener.get() {
                self.listen_and_dispatch(listener);
                continue;
            }
            reactor.needs_attention.set(!sources.0.is_dormant());
            self.wait_and_dispatch(sources, busy);
        }
    }

    /// Waits for events unless there is work, and wakes the tasks that have any. Returns the vectors.
    #[inline(always)]
    fn wait_and_dispatch(&self, sources: &impl Source, busy: bool) -> usize {
        if self.reactor.executor.has_work() || !self.idle(sources) {
            self.stay_awake(busy);
        }
        let pending = self.reactor.receiver.take();
        self.dispatch(sources, pending);
        pending
    }

    /// Like [`wait_and_dispatch`](Self::wait_and_dispatch), with the listener's receive for a sleep.
    #[inline(never)]
    fn listen_and_dispatch(&self, listener: &dyn Listener) {
        let (reactor, sources) = (&self.reactor, &self.sources);
        let mut sleep = Sleep {
            signal: None,
            requests: SleepFlags::empty(),
            deadline: NO_DEADLINE,
        };
        let is_idle = !reactor.executor.has_work()
            && !reactor.receiver.has_pending()
            && sources.prepare_sleep(&mut sleep);
        if is_idle && sleep.requests.is_empty() && reactor.executor.prepare_sleep() {
            reactor.sleeps.update(|sleeps| sleeps + 1);
            reactor.send_hand_over();
            (reactor.receiver).record(listener.receive(reactor.executor.next_deadline()));
            reactor.executor.end_sleep();
            sources.end_sleep();
        } else {
            if !sleep.requests.is_empty() {
                reactor.receiver.submit(SleepFlags::RUN);
            }
            reactor.send_hand_over_if_due();
            reactor.receiver.record(listener.try_receive());
        }
        self.dispatch(sources, reactor.receiver.take());
    }

    #[inline(never)]
    fn dispatch_to_all(&self, pending: usize) {
        self.dispatch(&self.sources, pending);
    }

    #[inline(always)]
    fn dispatch(&self, sources: &impl Source, mut pending: usize) {
        pending |= sources.poll(pending);
        if pending & vectors::FOR_TASKS != 0 {
            if pending & vectors::STALL.bit() != 0 {
                (self.on_stall)(&self.reactor, &self.sources);
            }
            self.reactor.vectors.raise(pending);
        }
    }

    /// Does now and then what a sleep would have done.
    #[inline]
    fn stay_awake(&self, busy: bool) {
        let turn = self.reactor.turns.get();
        self.reactor.send_hand_over_if_due();
        if busy || turn.is_multiple_of(16) {
            self.check_signals_if_due(trap::ticks());
        }
    }

    #[inline]
    fn check_signals_if_due(&self, now: u64) {
        if now >= self.next_check.get() {
            self.check_signals(now);
        }
    }

    #[inline(never)]
    fn check_signals(&self, now: u64) {
        self.next_check.set(now + clock::ticks_in(CHECK_INTERVAL));
        // A kernel entry needs a reason.
        if self.sources.check_signals()
            || self.reactor.vectors.any_claimed()
            || !self.reactor.receiver.look_enters_kernel()
        {
            self.reactor.receiver.look();
        }
    }

    /// Waits for an event. Returns whether that took a sleep.
    #[inline(always)]
    fn idle(&self, sources: &impl Source) -> bool {
        let reactor = &self.reactor;
        let deadline = (reactor.executor.next_deadline()).map_or(NO_DEADLINE, clock::ticks_at);
        let expects_remote = sources.expects_remote() || reactor.expects_remote_wake();
        if !expects_remote || (reactor.hand_over.get().is_some() && !reactor.polling.skips_next()) {
            return self.sleep(sources, deadline);
        }
        self.poll_then_sleep(deadline)
    }

    #[inline(never)]
    fn poll_then_sleep(&self, deadline: u64) -> bool {
        self.sources.before_polling();
        let has_events = |now| {
            self.check_signals_if_due(now);
            self.sources.has_events()
                || self.reactor.executor.has_work()
                || self.reactor.receiver.has_pending()
        };
        (self.reactor.polling).wait(deadline, has_events, || self.sleep(&self.sources, deadline))
    }

    /// Asks every source for a signal, looks once more, and sleeps if there is no event.
    #[inline(always)]
    fn sleep(&self, sources: &impl Source, deadline: u64) -> bool {
        let reactor = &self.reactor;
        let mut sleep = Sleep {
            signal: None,
            requests: SleepFlags::empty(),
            deadline,
        };
        if !(sources.prepare_sleep(&mut sleep) && reactor.executor.prepare_sleep()) {
            return false;
        }
        reactor.sleeps.update(|sleeps| sleeps + 1);
        sleep.signal = reactor.hand_over.take().map(NonZeroUsize::get);
        reactor.receiver.sleep(sleep);
        reactor.executor.end_sleep();
        sources.end_sleep();
        true
    }
}
