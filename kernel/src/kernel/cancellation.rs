//! CancelBadgedSends: a walk along an endpoint's queue that can be preempted.
//!
//! One walk is in progress at most. Whoever wants to start another finishes that one first.

use super::Kernel;
use super::preemption::{Step, Work};
use crate::object::queue::WaitQueue;
use crate::object::reference::{Link, Ref};
use crate::object::thread::{State, Thread};
use core::cell::Cell;

/// The walk in progress.
pub struct Cancellation {
    badge: Cell<usize>,
    /// The sender to look at next.
    next: Link<Thread>,
}

impl Cancellation {
    pub const fn new() -> Self {
        Self {
            badge: Cell::new(0),
            next: Cell::new(None),
        }
    }

    /// The next sender, its endpoint, and whether it has the badge.
    fn position(&self) -> Option<(Ref<Thread>, Ref<WaitQueue>, bool)> {
        let sender = self.next.get()?;
        let State::Sending {
            endpoint, badge, ..
        } = sender.state.get()
        else {
            return None;
        };
        Some((sender, endpoint, badge == self.badge.get()))
    }
}

impl Kernel {
    /// Restarts the senders with this badge that wait on the endpoint.
    pub fn cancel_badged_sends(&self, endpoint: Ref<WaitQueue>, badge: usize) -> Step {
        let walk = &self.shared().cancellation;
        let is_resumed = walk.badge.get() == badge
            && walk
                .position()
                .is_some_and(|(_, walked, _)| walked == endpoint);
        if !is_resumed {
            self.finish_cancellation()?;
            let is_sending =
                |first: &Ref<Thread>| matches!(first.state.get(), State::Sending { .. });
            walk.badge.set(badge);
            walk.next.set(endpoint.threads.first().filter(is_sending));
        }
        self.finish_cancellation()
    }

    /// Takes a sender out of its endpoint's queue, and out of the walk's way.
    #[inline]
    pub(super) fn remove_sender(&self, endpoint: Ref<WaitQueue>, sender: Ref<Thread>) {
        let next = &self.shared().cancellation.next;
        if next.get() == Some(sender) {
            next.set(endpoint.threads.after(sender));
        }
        endpoint.threads.remove(sender);
    }

    fn finish_cancellation(&self) -> Step {
        let walk = &self.shared().cancellation;
        while let Some((sender, endpoint, has_badge)) = walk.position() {
            walk.next.set(endpoint.threads.after(sender));
            if has_badge {
                self.restart(sender);
            }
            if walk.next.get().is_some() {
                self.preemption_point(if has_badge {
                    Work::OBJECT
                } else {
                    Work::GLANCE
                })?;
            }
        }
        Ok(())
    }
}
