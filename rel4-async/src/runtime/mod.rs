//! A thread's event loop: it runs the executor, moves the rings along between turns, and sleeps
//! when nothing is left.
#![allow(unsafe_code)]

mod context;
mod parts;
mod spin;
mod stall;
pub mod vectors;

pub use context::{Context, context};
pub use parts::Parts;

use crate::broker::link::Mailbox;
use crate::cap::Notification;
use crate::ipc::Channels;
use crate::syscall::Queue;
use crate::{boot, time};
use alloc::rc::Rc;
use alloc::sync::Arc;
use core::cell::Cell;
use core::time::Duration;
use parts::Bell;
use rel4_executor::{Executor, Platform, Priority};
use rel4_sys::extension::{NO_DEADLINE, SleepFlags};
use rel4_sys::trap;
use spin::Spin;
use uintr_rt::{Backend, Nap, Receiver};
use vectors::Vectors;

/// How long a thread that never sleeps may leave a signal unseen. Rings are watched in memory, so
/// this concerns only interrupts and notifications, and the broker's news.
const LOOK: Duration = Duration::from_micros(20);
/// A peer on this core cannot run before this thread sleeps, so its signal waits to go along with
/// the sleep call, but only this many turns.
const HAND_OVER_TURNS: usize = 16;
/// Polls between flushes while a peer on another core could work on the first messages already.
const SHORT_TURN: u64 = 12;

/// Ties the executor to this machine.
pub enum Rel4 {}

// SAFETY: the context belongs to the calling thread, and names its runtime only while that lives.
unsafe impl Platform for Rel4 {
    #[inline]
    fn current() -> Option<&'static Executor<Self>> {
        try_current().map(|runtime| &runtime.executor)
    }

    #[inline]
    fn now() -> u64 {
        time::now_nanos()
    }
}

pub struct Runtime {
    pub executor: Executor<Rel4>,
    pub receiver: Receiver,
    pub notification: Notification,
    /// `None` on stock seL4.
    pub syscalls: Option<Queue>,
    pub vectors: Vectors,
    pub channels: Channels,
    /// `None` for the broker itself.
    pub mailbox: Option<Mailbox>,
    pub sleeps: Cell<u64>,
    bell: Arc<Bell>,
    spin: Spin,
    main_is_done: Cell<bool>,
    turns: Cell<usize>,
    next_look: Cell<u64>,
    /// A signal for a peer on this core, and the turn in which it became due.
    hand_over: Cell<Option<(usize, usize)>>,
}

/// The calling thread's runtime. No reference to it can outlive it: it cannot leave the thread, and
/// the runtime drops every task before it goes.
#[inline]
pub fn try_current() -> Option<&'static Runtime> {
    if cfg!(target_os = "none") {
        context().runtime.get()
    } else {
        None
    }
}

#[inline]
#[track_caller]
pub fn current() -> &'static Runtime {
    try_current().expect("this thread has no runtime: start it with thread::Builder::spawn")
}

/// Says what the running task is about to wait for, for the report of a stall.
#[inline]
pub fn note_wait(label: &'static &'static str) {
    if let Some(runtime) = try_current() {
        runtime.executor.note_wait(label);
    }
}

/// Runs a runtime on the thread that `parts` were made for, until the future of `main` is done.
pub fn run<F: Future + 'static>(mut parts: Parts, main: impl FnOnce() -> F) -> F::Output {
    let bell = parts.bell.clone();
    let runtime = Runtime {
        executor: Executor::new(move || bell.ring()),
        // SAFETY: `Parts` bound the notification to this thread, and outlives the runtime.
        receiver: unsafe { Receiver::new(parts.notification.0, boot::machine().extensions) },
        notification: *parts.notification,
        // SAFETY: `Parts` registered the buffer for this thread, and outlives the runtime.
        syscalls: parts
            .buffer
            .as_mut()
            .map(|buffer| unsafe { Queue::new(buffer.as_mut_ptr()) }),
        vectors: Vectors::new(),
        channels: Channels::default(),
        mailbox: parts.mailbox.take(),
        sleeps: Cell::new(0),
        bell: parts.bell.clone(),
        spin: Spin::new(),
        main_is_done: Cell::new(false),
        turns: Cell::new(0),
        next_look: Cell::new(0),
        hand_over: Cell::new(None),
    };
    if parts.bell.backend() == Backend::Aia {
        // SAFETY: `Parts` attached this thread, and `runtime` stays in this frame until it is dropped.
        unsafe { runtime.receiver.enable_aia() };
    }
    // SAFETY: the reference is taken back below, and `try_current` says why no copy survives.
    context()
        .runtime
        .set(Some(unsafe { &*core::ptr::from_ref(&runtime) }));

    let (main, output) = (main(), Rc::new(Cell::new(None)));
    let task_output = output.clone();
    runtime.executor.spawn(Priority::DEFAULT, async move {
        task_output.set(Some(main.await));
        current().main_is_done.set(true);
    });
    runtime.executor.spawn(Priority::HIGHEST, recv_reply());
    (runtime.executor).spawn(Priority::HIGHEST, crate::ipc::follow_broker());
    runtime.drive();
    runtime.executor.shutdown();
    runtime.channels.clear();
    crate::syscall::settle();
    context().runtime.set(None);
    output.take().expect("the main task has finished")
}

// Each page that is touched after a switch of address spaces costs a TLB miss. So the loop's
// common path is inlined into one function, which starts a page.
#[cfg(target_os = "none")]
core::arch::global_asm!(
    ".pushsection .text.rel4_loop, \"ax\"",
    ".balign 4096",
    ".popsection"
);

impl Runtime {
    /// Runs until the main task is done.
    #[inline(never)]
    #[cfg_attr(target_os = "none", unsafe(link_section = ".text.rel4_loop"))]
    fn drive(&self) {
        loop {
            let overlaps = self.channels.has_remote() && self.outstanding_syscalls().is_none();
            let busy = self.executor.run_turn_of(overlaps.then_some(SHORT_TURN));
            if self.main_is_done.get() {
                return;
            }
            self.turns.set(self.turns.get().wrapping_add(1));
            if let Some(queue) = self.outstanding_syscalls() {
                queue.advance(busy);
            }
            self.channels.flush(self);
            if self.executor.has_work() || !self.idle() {
                self.stay_awake(busy);
            }
            self.dispatch();
        }
    }

    #[inline]
    fn outstanding_syscalls(&self) -> Option<&Queue> {
        self.syscalls.as_ref().filter(|queue| !queue.is_empty())
    }

    /// Wakes the tasks that have news.
    #[inline]
    fn dispatch(&self) {
        let mut rung = self.receiver.take();
        if self.outstanding_syscalls().is_some_and(Queue::has_answers) {
            rung |= vectors::ANSWERS.bit();
        }
        self.channels.poll(rung);
        if rung & vectors::FOR_TASKS != 0 {
            if rung & vectors::STALL.bit() != 0 {
                stall::report(self);
            }
            self.vectors.raise(rung);
        }
    }

    /// Does now and then what a sleep would have done.
    #[inline]
    fn stay_awake(&self, busy: bool) {
        let turn = self.turns.get();
        if self
            .hand_over
            .get()
            .is_some_and(|(_, since)| turn.wrapping_sub(since) >= HAND_OVER_TURNS)
        {
            self.send_hand_over();
        }
        if busy || turn.is_multiple_of(16) {
            self.look_if_due(trap::ticks());
        }
    }

    #[inline]
    fn look_if_due(&self, now: u64) {
        if now >= self.next_look.get() {
            self.next_look.set(now + time::ticks_in(LOOK));
            // Under `Notify` a look is a kernel entry, so it needs a reason.
            if self.vectors.any_claimed()
                || self.receiver.backend() == Backend::Aia
                || (self.mailbox.as_ref()).is_some_and(|mailbox| mailbox.news.has_changed())
            {
                self.receiver.look();
            }
        }
    }

    /// Signals a peer on this core, together with this thread's next sleep if that comes soon.
    #[inline]
    pub fn hand_over_to(&self, notification: usize) {
        self.send_hand_over();
        self.hand_over.set(Some((notification, self.turns.get())));
    }

    #[inline]
    pub fn send_hand_over(&self) {
        if let Some((notification, _)) = self.hand_over.take() {
            trap::signal(notification);
        }
    }

    /// Shows the peers all that was written to them.
    pub fn flush(&self) {
        self.channels.flush(self);
        self.send_hand_over();
    }

    /// Waits for news. Returns whether that took a sleep.
    #[inline]
    fn idle(&self) -> bool {
        let deadline = self
            .executor
            .next_deadline()
            .map_or(NO_DEADLINE, time::ticks_at);
        let expects_remote = self.channels.has_remote()
            || (self.executor.was_woken_remotely() && self.bell.rung_from_afar())
            || self.outstanding_syscalls().is_some();
        if !expects_remote || self.hand_over.get().is_some() {
            return self.sleep(deadline);
        }
        self.spin_then_sleep(deadline)
    }

    #[inline(never)]
    fn spin_then_sleep(&self, deadline: u64) -> bool {
        let news = |now| {
            self.look_if_due(now);
            self.channels.has_news()
                || self.executor.has_work()
                || self.outstanding_syscalls().is_some_and(Queue::has_answers)
                || self.receiver.is_rung()
        };
        self.spin.wait(deadline, news, || self.sleep(deadline))
    }

    /// Asks every source of news for a doorbell, looks once more, and sleeps if there is none.
    #[inline(always)]
    fn sleep(&self, deadline: u64) -> bool {
        let queue = self.outstanding_syscalls();
        let requests = queue.map_or(Some(SleepFlags::empty()), Queue::prepare_sleep);
        let Some(requests) = requests else {
            return false;
        };
        if !(self.channels.prepare_sleep() && self.executor.prepare_sleep()) {
            return false;
        }
        if self.syscalls.is_none()
            && let Some(mailbox) = &self.mailbox
        {
            mailbox.set_alarm(deadline);
        }
        self.sleeps.set(self.sleeps.get() + 1);
        let signal = self.hand_over.take().map(|(notification, _)| notification);
        self.receiver.sleep(Nap {
            signal,
            requests,
            deadline,
        });
        self.executor.end_sleep();
        queue.inspect(|queue| queue.end_sleep());
        true
    }
}

/// Completes the futures of requests that the kernel answered while this thread did other things.
async fn recv_reply() {
    let runtime = current();
    while let Some(queue) = &runtime.syscalls {
        runtime
            .vectors
            .rung(vectors::ANSWERS, &"answers from another core")
            .await;
        queue.reap();
    }
}
