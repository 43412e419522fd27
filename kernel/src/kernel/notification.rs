//! Signals.

use super::Kernel;
use crate::object::context::register::A0;
use crate::object::queue::Notification;
use crate::object::reference::Ref;
use crate::object::thread::{State, Thread};

impl Kernel {
    #[inline]
    pub fn signal(&self, notification: Ref<Notification>, badge: usize) {
        let bound = notification.bound.get();
        let rung = bound.is_some_and(|thread| self.ring_vectors(thread, badge));
        let listener = notification
            .waiters
            .threads
            .first()
            .or(bound.filter(|thread| {
                matches!(
                    thread.state.get(),
                    State::Receiving { .. } | State::Sleeping
                )
            }));
        if let Some(listener) = listener {
            self.stop_waiting(listener);
            listener.context.set(A0, badge);
            self.wake(listener);
        } else if !rung {
            notification.post(badge);
        }
    }

    pub(super) fn wait(
        &self,
        thread: Ref<Thread>,
        notification: Ref<Notification>,
        blocking: bool,
    ) {
        match notification.take() {
            None if blocking => {
                notification.waiters.threads.push_back(thread);
                self.block(thread, State::Waiting(notification));
            }
            bits => thread.context.set(A0, bits.unwrap_or(0)),
        }
    }

    /// Parts a thread from its notification, if it has one.
    pub fn unbind(&self, thread: Ref<Thread>) {
        if let Some(notification) = thread.bound.take() {
            notification.bound.set(None);
        }
    }
}
