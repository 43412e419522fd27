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
    /// Who asked for it. Only ever compared.
    caller: Link<Thread>,
    badge: Cell<usize>,
    /// The sender to look at next.
    next: Link<Thread>,
    /// Where the walk ends. Restarted senders may queue up again behind it, without end.
    last: Link<Thread>,
}

impl Cancellation {
    pub const fn new() -> Self {
        Self {
            caller: Cell::new(None),
            badge: Cell::new(0),
            next: Cell::new(None),
            last: Cell::new(None),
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

    /// Moves past the next sender.
    fn pass(&self, endpoint: Ref<WaitQueue>, sender: Ref<Thread>) {
        let is_last = self.last.get() == Some(sender);
        self.next
            .set(endpoint.threads.after(sender).filter(|_| !is_last));
    }
}

impl Kernel {
    /// Restarts the senders with this badge that wait on the endpoint.
    pub fn cancel_badged_sends(
        &self,
        caller: Ref<Thread>,
        endpoint: Ref<WaitQueue>,
        badge: usize,
    ) -> Step {
        let walk = &self.shared().cancellation;
        let is_resumed = walk.caller.get() == Some(caller)
            && walk.badge.get() == badge
            && walk
                .position()
                .is_some_and(|(_, walked, _)| walked == endpoint);
        if !is_resumed {
            self.finish_cancellation()?;
            let is_sending =
                |first: &Ref<Thread>| matches!(first.state.get(), State::Sending { .. });
            walk.caller.set(Some(caller));
            walk.badge.set(badge);
            walk.last.set(endpoint.threads.last());
            walk.next.set(endpoint.threads.first().filter(is_sending));
        }
        self.finish_cancellation()
    }

    /// Takes a sender out of its endpoint's queue, and out of the walk's way.
    #[inline]
    pub(super) fn remove_sender(&self, endpoint: Ref<WaitQueue>, sender: Ref<Thread>) {
        let walk = &self.shared().cancellation;
        if walk.next.get() == Some(sender) {
            walk.pass(endpoint, sender);
        } else if walk.last.get() == Some(sender) {
            walk.last.set(endpoint.threads.before(sender));
        }
        endpoint.threads.remove(sender);
    }

    fn finish_cancellation(&self) -> Step {
        let walk = &self.shared().cancellation;
        while let Some((sender, endpoint, has_badge)) = walk.position() {
            walk.pass(endpoint, sender);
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
