//! Async calls on a plain endpoint.
#![allow(unsafe_code)]

use super::Message;
use crate::Error;
use crate::Result;
use crate::base::slots::Pinned;
use crate::base::task::budget_failure;
use crate::cap::endpoint::GONE;
use crate::cap::message::Transfer;
use crate::cap::{Capability, Endpoint};
use crate::operation::{InFlight, Operations, Start, Status};
use crate::thread::{Kind, run_on_helper};
use alloc::boxed::Box;

/// What a message names. It is filled in place, since it is large and mostly empty.
#[derive(Default)]
struct Pins {
    endpoint: Pinned,
    transfer: Option<Transfer>,
}

impl Endpoint {
    /// `seL4_Call`, while this thread's tasks go on. The reply overwrites `message`. If the capability
    /// is revoked, the reply has the label of `seL4_InvalidCapability`.
    ///
    /// It gives [`Error::Disconnected`] if the call was received and can never be answered: the server
    /// has ended or dropped its right to reply, or the capability has neither Grant nor GrantReply.
    ///
    /// # Dropping the future
    /// A message that no server has received is withdrawn. Otherwise the reply is discarded. On stock
    /// seL4 a helper thread makes the call, which then goes on.
    pub async fn call(self, message: &mut Message) -> Result<()> {
        if Operations::current().is_none() {
            return Box::pin(self.call_on_helper(message)).await;
        }
        let mut pins = Pins::default();
        if let Err(error) = self.pin(message, &mut pins) {
            return budget_failure(Err(error)).await;
        }
        loop {
            let mut call = match self.start(Start::Call, message, &pins) {
                Ok(call) => call,
                Err(error) => return budget_failure(Err(error)).await,
            };
            match call.end(&"a reply on an endpoint").await? {
                Status::Done => message.load(call.buffer()),
                Status::Unanswered => return Err(Error::Disconnected),
                // As a thread does, and then the capability may turn out to be gone.
                Status::Interrupted | Status::Cancelled => continue,
                _ => {
                    message.clear();
                    message.label = GONE;
                }
            }
            return Ok(());
        }
    }

    /// `seL4_Send`: waits until a server has received the message. It does nothing if the capability
    /// is revoked.
    ///
    /// # Dropping the future
    /// As for [`call`](Self::call).
    pub async fn send(self, message: &Message) -> Result<()> {
        if Operations::current().is_none() {
            return Box::pin(self.send_on_helper(message)).await;
        }
        let mut pins = Pins::default();
        budget_failure(self.pin(message, &mut pins)).await?;
        loop {
            let mut send = budget_failure(self.start(Start::Send, message, &pins)).await?;
            match send.end(&"a receiver on an endpoint").await? {
                Status::Interrupted | Status::Cancelled => {}
                _ => return Ok(()),
            }
        }
    }

    #[inline(always)]
    fn pin(self, message: &Message, pins: &mut Pins) -> Result<()> {
        pins.endpoint = self.key().pin()?;
        message.pin_capabilities(&mut pins.transfer)
    }

    #[inline(always)]
    fn start<'p>(self, start: Start, message: &Message, pins: &'p Pins) -> Result<InFlight<&'p Pins>> {
        let mut operation = InFlight::new(pins)?;
        message.store(operation.buffer(), pins.transfer.as_ref());
        // SAFETY: the guard pins the endpoint and what the buffer names. It lies in the same future,
        // so it is not dropped unless the operation has been.
        unsafe { operation.start(start, self.cptr()) }?;
        Ok(operation)
    }

    async fn call_on_helper(self, message: &mut Message) -> Result<()> {
        budget_failure(self.check(message)).await?;
        let mut copy = message.clone();
        let call = move || {
            self.call_blocking(&mut copy);
            copy
        };
        *message = run_on_helper(Kind::Syscall, call).await?;
        Ok(())
    }

    async fn send_on_helper(self, message: &Message) -> Result<()> {
        budget_failure(self.check(message)).await?;
        let copy = message.clone();
        run_on_helper(Kind::Syscall, move || self.send_blocking(&copy)).await
    }

    fn check(self, message: &Message) -> Result<()> {
        self.key().pin()?;
        message.check()
    }
}
