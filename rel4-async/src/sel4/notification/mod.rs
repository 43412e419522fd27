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
        if let Some(earlier) = self.take_bits() {
            self.start();
            syscall::drain();
            return earlier | self.take_bits().unwrap_or(0);
        }
        self.start();
        _ = self.operation.end(&"a notification").await;
        match self.take_bits() {
            Some(bits) => bits,
            // No signal can come from a notification that is gone.
            None => core::future::pending().await,
        }
    }

    fn start(&mut self) {
        if !self.is_started {
            let source = self.operation.guard().cptr();
            // SAFETY: the slot is the guard, and a wait receives no capability.
            self.is_started = unsafe { self.operation.start(Start::Recv, source) }.is_ok();
        }
    }

    /// The badge of a wait that has got a signal.
    fn take_bits(&mut self) -> Option<usize> {
        let buffer = self.operation.buffer();
        let has_signal = self.is_started && buffer.status() == Some(Status::Done);
        self.is_started &= !has_signal;
        has_signal.then(|| buffer.badge.get())
    }
}
