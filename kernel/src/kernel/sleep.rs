//! The Sleep syscall, and the trapped `wfi` that is its twin in VS-mode.

use super::Kernel;
use crate::machine::{guest, hart};
use crate::object::cap::Cap;
use crate::object::context::register::{A0, A1, A2};
use crate::object::queue::Notification;
use crate::object::reference::Ref;
use crate::object::thread::{State, Thread, Worker};
use rel4_sys::extension::{NO_DEADLINE, SleepFlags};
use rel4_sys::object::Rights;

/// The notification that the thread's Sleep call signals, and the badge.
#[inline(always)]
pub fn peer_of(thread: Ref<Thread>) -> Option<(Ref<Notification>, usize)> {
    let cptr = Some(thread.context.get(A0)).filter(|&cptr| cptr != 0)?;
    match thread.find(cptr)?.cap() {
        Cap::Notification {
            rights,
            notification,
            badge,
        } if rights.allow(Rights::WRITE) => Some((notification, badge)),
        _ => None,
    }
}

impl Kernel {
    #[inline(never)]
    pub(super) fn sleep(&self, thread: Ref<Thread>) {
        let context = &thread.context;
        let flags = SleepFlags::from_bits_truncate(context.get(A1));
        if let Some((notification, badge)) = peer_of(thread) {
            self.signal(notification, badge);
        }

        let has_requests = flags.intersects(SleepFlags::RUN | SleepFlags::OFFLOAD)
            || thread.buffer.worker.get() != Worker::Unqueued;
        if has_requests && (self.serve_sleeper(thread, flags).is_err() || thread.is_inactive()) {
            return context.rewind();
        }

        let answered = thread.buffer.answered.take();
        match thread.bound.get().and_then(|bound| bound.take()) {
            None if flags.contains(SleepFlags::WAIT) && !answered => {
                self.block_until(thread, State::Sleeping, context.get(A2) as u64);
            }
            bits => context.set(A0, bits.unwrap_or(0)),
        }
    }

    /// Blocks the current thread until its `wfi` would have ended.
    pub(super) fn doze(&self, thread: Ref<Thread>) {
        thread.context.step();
        self.block_until(thread, State::Dozing, guest::wake_time());
    }

    /// Ends a Sleep or a `wfi` that no signal has ended.
    pub(super) fn rouse(&self, thread: Ref<Thread>) {
        if thread.state.get() == State::Sleeping {
            thread.context.set(A0, 0);
        }
        self.cancel_wake_ups(thread);
        self.wake(thread);
    }

    #[inline]
    pub(super) fn cancel_wake_ups(&self, thread: Ref<Thread>) {
        let core = self.core_of(thread);
        core.deadlines.remove(thread);
        if let Some(file) = thread.file.get() {
            core.watched.update(|files| files & !(1 << file.get()));
        }
    }

    #[inline]
    fn block_until(&self, thread: Ref<Thread>, state: State, deadline: u64) {
        self.block(thread, state);
        if deadline != NO_DEADLINE {
            if deadline <= hart::now() {
                return self.rouse(thread);
            }
            self.set_alarm(thread, deadline);
        }
        if let Some(file) = thread.file.get() {
            self.core.watched.update(|files| files | 1 << file.get());
            self.watch_files();
        }
    }
}
