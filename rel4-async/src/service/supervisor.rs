//! Keeping a server's handlers within its memory, and ending those whose client has gone.
//!
//! A request is *admitted* while its process has room in the budget. Until then its channel is paused,
//! so the requests behind it stay in the ring. A result cannot be refused once it is made. So while a
//! process has no room for one, or several already wait for it, its handlers are polled only when the
//! result could go straight into the channel.

use super::budget::{self, Budget, Charge};
use super::call::Call;
use super::current::Current;
use super::spec::Spec;
use crate::channel::{Ended, Request, Subject};
use crate::{Error, Result};
use alloc::boxed::Box;
use alloc::rc::Rc;
use core::cell::Cell;
use core::future::poll_fn;
use core::pin::{Pin, pin};
use core::task::Poll;
use futures_util::FutureExt;
use futures_util::future::select;

/// Clones share their budgets.
#[derive(Clone)]
pub struct Supervisor {
    spec: &'static Spec,
    pub calls: Rc<Budget>,
    /// Apart from the calls, since a stream, or a client that was passed, can stay for ever.
    pub streams: Rc<Budget>,
    /// The memory of a handler that waits.
    pub handler_bytes: usize,
    /// What a handle counts as.
    pub handle_bytes: usize,
    /// One result may be too much for the budget, however little that holds.
    has_large_results: bool,
}

impl Supervisor {
    pub fn new(spec: &'static Spec, servers: usize, handler_bytes: usize) -> Self {
        let limit = budget::limit_for(spec, servers, handler_bytes);
        let calls = Budget::new(limit);
        Self {
            spec,
            has_large_results: !calls.is_large_enough_for(spec.max_bytes),
            calls,
            // A stream takes about as much as four handlers.
            streams: Budget::new(budget::limit_for(spec, servers, 4 * handler_bytes)),
            handler_bytes,
            handle_bytes: budget::handle_bytes(limit, servers),
        }
    }

    /// Whether a request that was just received must go through [`admit`](Self::admit).
    #[inline(always)]
    pub fn must_admit(&self, request: &Request, call: &Call) -> bool {
        call.message.has_attachments()
            || self.calls.is_tight()
            || self.has_large_results
            || request.channel().has_many_buffers_wanted()
    }

    /// Waits for room, and unpacks the request. Returns the charge for its arguments.
    pub async fn admit(&self, request: &Request, call: &mut Call) -> Result<Rc<Charge>> {
        let (channel, process) = (request.channel(), request.caller().process);
        let _paused = channel.pause();
        let bytes = call.long_bytes(self.handle_bytes);
        let needed = bytes + self.handler_bytes;
        // So no client is shut out altogether by the others.
        let is_only_call = bytes == 0 && channel.unanswered() == 1;
        let has_room = self.calls.has_room(process, needed);
        if !has_room && is_only_call {
            call.keep_small();
        } else if !has_room {
            let _shown = channel.show_pause();
            // A closed channel's handlers end at their first wait, so they need no room.
            let closed = Ended::new(channel, Subject::Connection);
            select(pin!(self.calls.until_room(process, needed)), closed).await;
        }
        let charge = Rc::new(self.calls.charge(process, bytes));
        call.set_charge(charge.clone());
        call.unpack().await?;
        // The number of handles is known only now.
        charge.resize(call.long_bytes(self.handle_bytes));
        if self.lacks_room_for_result(request) {
            self.until_result_fits(request).await;
        }
        Ok(charge)
    }

    fn lacks_room_for_result(&self, request: &Request) -> bool {
        request.channel().has_many_buffers_wanted()
            || !self
                .calls
                .fits(request.caller().process, self.spec.max_bytes)
    }

    async fn until_result_fits(&self, request: &Request) {
        // It fails if the channel has closed, and then the result is dropped.
        _ = request.channel().until_free(self.spec.max_bytes).await;
    }

    /// Polls a handler until it is done, or until `ended` is. One that `has_waited` was just polled.
    pub async fn run<T>(
        &self,
        request: &Request,
        ended: &mut Ended,
        mut handler: Pin<&mut (dyn Future<Output = Result<T>> + '_)>,
        mut has_waited: bool,
    ) -> Result<T> {
        let mut gate = None;
        poll_fn(|task| {
            if !core::mem::take(&mut has_waited) {
                if gate.is_none() && self.lacks_room_for_result(request) {
                    gate = Some(Box::pin(self.until_result_fits(request)));
                }
                if gate
                    .as_mut()
                    .is_none_or(|gate| gate.poll_unpin(task).is_ready())
                {
                    gate = None;
                    if let done @ Poll::Ready(_) = Current::Remote(request, &Cell::new(0))
                        .enter(|| handler.as_mut().poll(task))
                    {
                        return done;
                    }
                }
            }
            ended.poll_unpin(task).map(|()| Err(Error::Aborted))
        })
        .await
    }

    /// Moves a long result and its handles into the reply. They count in the budget while they wait.
    pub async fn finish_reply(&self, request: &Request, call: &mut Call) -> Result<()> {
        let bytes = call.long_bytes(self.handle_bytes) + self.handler_bytes;
        let _charge = self.calls.charge(request.caller().process, bytes);
        call.finish_message(request.channel()).await
    }
}
