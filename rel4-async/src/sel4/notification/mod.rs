//! Awaiting a plain notification.
#![allow(unsafe_code)]

mod helper;

use crate::base::task::consume_budget;
use crate::cap::{Capability, Notification, Rights};
use crate::memory::Typed;
use crate::operation::{InFlight, Operations, Start, Status};
use crate::{Result, syscall};

/// Takes every signal of a notification, for a task to await. The notification must not be bound to a
/// thread.
pub struct AsyncNotification(Waiter);

enum Waiter {
    Operation(Wait),
    Helper(helper::Helper),
}

/// An operation that is always started, with a slot of its own, which no other object can come to fill.
struct Wait(InFlight<Typed<Notification>>);

impl AsyncNotification {
    /// Starts to take the signals, until this or the notification is dropped.
    pub async fn new(notification: Notification) -> Result<Self> {
        if Operations::current().is_none() {
            return Ok(Self(Waiter::Helper(
                helper::Helper::new(notification).await?,
            )));
        }
        let mut wait = Wait(InFlight::new(
            Typed::copy(notification, Rights::READ).await?,
        )?);
        wait.start()?;
        syscall::drain();
        Ok(Self(Waiter::Operation(wait)))
    }

    /// `seL4_Wait`: waits for a signal, and returns the badge bits of all that have come. If the
    /// notification is destroyed between two waits, its last signals may be lost with it. After that a
    /// wait never ends.
    ///
    /// # Dropping the future
    /// No signal is lost: the next wait gets it.
    pub async fn wait(&mut self) -> usize {
        consume_budget().await;
        match &mut self.0 {
            Waiter::Operation(wait) => wait.next().await,
            Waiter::Helper(helper) => helper.wait().await,
        }
    }
}

impl Wait {
    async fn next(&mut self) -> usize {
        let has_come_early = !self.0.buffer().is_pending();
        _ = self.0.end(&"a notification").await;
        let Some(bits) = self.take_bits() else {
            // No signal can come from a notification that is gone.
            return core::future::pending().await;
        };
        if !has_come_early {
            return bits;
        }
        // The operation has taken one signal, and the notification has any that came after it.
        syscall::drain();
        bits | self.take_bits().unwrap_or(0)
    }

    fn start(&mut self) -> Result<()> {
        let source = self.0.guard().cptr();
        // SAFETY: the slot is the guard, and a wait receives no capability.
        unsafe { self.0.start(Start::Recv, source) }
    }

    /// The badge of the signal that has come, if one has. The operation then waits for the next.
    fn take_bits(&mut self) -> Option<usize> {
        let buffer = self.0.buffer();
        let bits = (buffer.status() == Some(Status::Done)).then(|| buffer.badge.get())?;
        self.start().expect("its thread has started it before");
        Some(bits)
    }
}
