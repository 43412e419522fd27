//! Awaiting a plain notification.
#![allow(unsafe_code)]

mod helper;

use crate::Result;
use crate::base::task::consume_budget;
use crate::cap::{Capability, Notification, Rights};
use crate::memory::Typed;
use crate::operation::{InFlight, Operations, Start, Status};

/// Takes every signal of a notification, for a task to await. The notification must not be bound to a
/// thread.
pub struct AsyncNotification(Waiter);

enum Waiter {
    Operation(Wait),
    Helper(helper::Helper),
}

struct Wait {
    /// With a slot of its own, which no other object can come to fill.
    operation: InFlight<Typed<Notification>>,
    is_started: bool,
}

impl AsyncNotification {
    /// Starts to take the signals, until this or the notification is dropped.
    pub async fn new(notification: Notification) -> Result<Self> {
        if Operations::current().is_none() {
            return Ok(Self(Waiter::Helper(
                helper::Helper::new(notification).await?,
            )));
        }
        let operation = InFlight::new(Typed::copy(notification, Rights::READ).await?)?;
        Ok(Self(Waiter::Operation(Wait {
            operation,
            is_started: false,
        })))
    }

    /// `seL4_Wait`: waits for a signal, and returns the badge bits of all that have come.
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
        // A wait that was dropped has taken one signal at most, and the notification has any others.
        let mut earlier = None;
        if self.is_started && !self.operation.buffer().is_pending() {
            self.is_started = false;
            earlier = self.bits();
        }
        if !self.is_started {
            let source = self.operation.guard().cptr();
            // SAFETY: the slot is the guard, and a wait receives no capability.
            self.is_started = unsafe { self.operation.start(Start::Recv, source) }.is_ok();
        }
        if let Some(earlier) = earlier {
            crate::syscall::drain();
            let later = self.bits();
            self.is_started &= later.is_none();
            return earlier | later.unwrap_or(0);
        }
        match self.operation.end(&"a notification").await {
            Ok(Status::Done) => {
                self.is_started = false;
                self.operation.buffer().badge.get()
            }
            // No signal can come from a notification that is gone.
            _ => core::future::pending().await,
        }
    }

    fn bits(&self) -> Option<usize> {
        let buffer = self.operation.buffer();
        (buffer.status() == Some(Status::Done)).then(|| buffer.badge.get())
    }
}
