//! Async calls on a plain endpoint.
#![allow(unsafe_code)]

use super::Message;
use crate::base::slots::Pinned;
use crate::base::task::Draw;
use crate::cap::endpoint::GONE;
use crate::cap::message::Transfer;
use crate::cap::{Capability, Endpoint};
use crate::operation::{InFlight, Operations, Start, Status};
use crate::syscall::Queue;
use crate::thread::{Kind, run_on_helper};
use crate::{Error, Result};
use alloc::boxed::Box;
use core::future::poll_fn;
use core::pin::Pin;
use core::task::{Context, Poll, ready};

impl Endpoint {
    /// `seL4_Call`, while this thread's tasks go on. The reply overwrites `message`. If the capability
    /// is revoked, the reply has the label of `seL4_InvalidCapability`.
    ///
    /// It gives [`Error::Disconnected`] if the call was received and can never be answered: the server
    /// has ended or dropped its right to reply, or the capability has neither Grant nor GrantReply. The
    /// same holds if the future has left a thread, and that ends before the next poll and the reply.
    ///
    /// # Dropping the future
    /// A message that no server has received is withdrawn. Otherwise the reply is discarded. On stock
    /// seL4 a helper thread makes the call, which then goes on.
    #[inline]
    pub fn call(self, message: &mut Message) -> impl Future<Output = Result<()>> {
        Call(Exchange::new(self), message)
    }

    /// `seL4_Send`: waits until a server has received the message. It does nothing if the capability
    /// is revoked.
    ///
    /// # Dropping the future
    /// As for [`call`](Self::call).
    #[inline]
    pub fn send(self, message: &Message) -> impl Future<Output = Result<()>> {
        let mut exchange = Exchange::new(self);
        poll_fn(move |task| exchange.poll_send(message, task))
    }
}

/// No `async fn`, whose body the compiler would not inline.
struct Call<'m>(Exchange, &'m mut Message);

impl Future for Call<'_> {
    type Output = Result<()>;

    #[inline(always)]
    fn poll(self: Pin<&mut Self>, task: &mut Context<'_>) -> Poll<Result<()>> {
        let Self(exchange, message) = self.get_mut();
        exchange.poll_call(message, task)
    }
}

/// A helper thread's call or send. It gives back its copy of the message.
type OnHelper = Pin<Box<dyn Future<Output = Result<Message>> + Send + Sync>>;

/// The state of a call or a send.
struct Exchange {
    // First, so that it has ended before the pins go.
    operation: Option<InFlight<()>>,
    endpoint_pin: Pinned,
    transfer: Option<Transfer>,
    on_helper: Option<OnHelper>,
    endpoint: Endpoint,
    has_started: bool,
    /// For an end that needed no wait.
    draw: Draw,
}

impl Exchange {
    #[inline(always)]
    fn new(endpoint: Endpoint) -> Self {
        Self {
            operation: None,
            endpoint_pin: Pinned::default(),
            transfer: None,
            on_helper: None,
            endpoint,
            has_started: false,
            draw: Draw::New,
        }
    }

    #[inline(always)]
    fn poll_call(&mut self, message: &mut Message, task: &mut Context<'_>) -> Poll<Result<()>> {
        if self.needs_helper() {
            return self.poll_call_on_helper(message, task);
        }
        let outcome = match ready!(self.poll_end(Start::Call, message, task))? {
            Status::Done if let Some(operation) = &self.operation => {
                message.load(operation.buffer());
                Ok(())
            }
            Status::Unanswered => Err(Error::Disconnected),
            _ => {
                message.clear();
                message.label = GONE;
                Ok(())
            }
        };
        self.release();
        Poll::Ready(outcome)
    }

    fn poll_send(&mut self, message: &Message, task: &mut Context<'_>) -> Poll<Result<()>> {
        if self.needs_helper() {
            return self.poll_helper(Start::Send, message, task).map_ok(drop);
        }
        ready!(self.poll_end(Start::Send, message, task))?;
        self.release();
        Poll::Ready(Ok(()))
    }

    #[inline(always)]
    fn needs_helper(&self) -> bool {
        self.operation.is_none() && (self.on_helper.is_some() || Operations::current().is_none())
    }

    /// Starts the operation if there is none, and waits for its end.
    #[inline(always)]
    fn poll_end(
        &mut self,
        start: Start,
        message: &Message,
        task: &Context<'_>,
    ) -> Poll<Result<Status>> {
        let label = match start {
            Start::Call => &"a reply on an endpoint",
            _ => &"a receiver on an endpoint",
        };
        if self.operation.is_none() {
            assert!(
                !self.has_started,
                "a call or send was polled after it had ended"
            );
            // By a trap it may end at once.
            if Queue::active().is_none() {
                ready!(self.draw.poll(task.waker()));
            }
            if let Err(error) = self.start(start, message) {
                return self.fail(error, task).map(Err);
            }
        }
        while let Some(operation) = &mut self.operation {
            match ready!(operation.poll(task.waker(), label))? {
                // The thread that started it has ended. The server must not get the call twice.
                Status::Cancelled if operation.buffer().badge.get() != 0 => break,
                // SAFETY: as in `start`, whose pins are still held. The message is still in the buffer.
                // A thread tries again too, and then the capability may turn out to be gone.
                Status::Interrupted | Status::Cancelled => unsafe {
                    operation.start_again(start, self.endpoint.cptr())?;
                },
                status => return Poll::Ready(Ok(status)),
            }
        }
        Poll::Ready(Ok(Status::Unanswered))
    }

    #[inline(always)]
    fn start(&mut self, start: Start, message: &Message) -> Result<()> {
        self.endpoint_pin = self.endpoint.key().pin()?;
        message.pin_capabilities(&mut self.transfer)?;
        let operation = self.operation.insert(InFlight::new(())?);
        message.store(operation.buffer(), self.transfer.as_ref());
        // SAFETY: the endpoint and what the buffer names are pinned. `release` and the order of the
        // fields both end the operation before they let go of those.
        unsafe { operation.start(start, self.endpoint.cptr()) }?;
        self.has_started = true;
        Ok(())
    }

    #[inline(always)]
    fn release(&mut self) {
        if let Some(operation) = self.operation.take() {
            operation.give_back();
        }
        self.endpoint_pin = Pinned::default();
        if self.transfer.is_some() {
            self.transfer = None;
        }
    }

    /// If the task has to yield first, the next poll tries again.
    #[cold]
    fn fail(&mut self, error: Error, task: &Context<'_>) -> Poll<Error> {
        self.release();
        self.draw.poll(task.waker()).map(|()| error)
    }

    #[inline(never)]
    fn poll_call_on_helper(
        &mut self,
        message: &mut Message,
        task: &mut Context<'_>,
    ) -> Poll<Result<()>> {
        let reply = self.poll_helper(Start::Call, message, task);
        reply.map_ok(|reply| *message = reply)
    }

    #[inline(never)]
    fn poll_helper(
        &mut self,
        start: Start,
        message: &Message,
        task: &mut Context<'_>,
    ) -> Poll<Result<Message>> {
        let endpoint = self.endpoint;
        let check = || endpoint.key().pin().map(|_| message.check())?;
        if self.on_helper.is_none()
            && let Err(error) = check()
        {
            return self.fail(error, task).map(Err);
        }
        let on_helper = self.on_helper.get_or_insert_with(|| {
            let mut copy = message.clone();
            Box::pin(run_on_helper(Kind::Syscall, move || {
                match start {
                    Start::Call => endpoint.call_blocking(&mut copy),
                    _ => endpoint.send_blocking(&copy),
                };
                copy
            }))
        });
        on_helper.as_mut().poll(task)
    }
}
