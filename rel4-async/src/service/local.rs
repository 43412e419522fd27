//! A client whose service is in the same thread. Its calls are encoded and counted all the same, so
//! that they meet the limits and the errors of a server.

use super::budget::{self, Budget};
use super::call::Call;
use super::current::Current;
use super::dispatch::Dispatch;
use super::outlet::Batch;
use super::server::serve_unnamed;
use super::spec::{Kind, Spec};
use crate::base::OnDrop;
use crate::base::task::boxed;
use crate::channel::{Caller, max_streams};
use crate::ipc::handle::Permit;
use crate::sync::Permits;
use crate::{Error, Resource, Result};
use alloc::rc::Rc;
use core::cell::{Cell, OnceCell};
use core::future::poll_fn;
use core::task::{Context, Waker};
use futures_util::StreamExt;
use futures_util::future::LocalBoxFuture;
use futures_util::stream::{LocalBoxStream, try_unfold};

/// [`Dispatch`], as a trait object.
trait Service {
    fn dispatch_boxed<'a>(&'a self, call: &'a mut Call) -> LocalBoxFuture<'a, Result<()>>;
    fn export(self: Rc<Self>, client: Option<u64>) -> LocalBoxFuture<'static, Result<Permit>>;
    fn note_disconnect(&self);
}

impl<D: Dispatch> Service for D {
    fn dispatch_boxed<'a>(&'a self, call: &'a mut Call) -> LocalBoxFuture<'a, Result<()>> {
        boxed(|| self.dispatch(call))
    }

    fn export(self: Rc<Self>, client: Option<u64>) -> LocalBoxFuture<'static, Result<Permit>> {
        boxed(|| serve_unnamed(self, client))
    }

    fn note_disconnect(&self) {
        self.disconnected(Caller::default());
    }
}

pub struct Local {
    service: Rc<dyn Service>,
    spec: &'static Spec,
    calls: Permits,
    streams: Permits,
    /// Held by a call that waits for memory, so that no later one passes it.
    turn: Permits,
    budget: Rc<Budget>,
    handle_bytes: usize,
    was_called: Cell<bool>,
    was_passed: Cell<bool>,
}

impl Local {
    pub fn new<D: Dispatch>(service: D) -> Self {
        let limit = budget::limit_for(D::SPEC, 1, 0);
        Self {
            service: Rc::new(service),
            spec: D::SPEC,
            calls: Permits::new(D::SPEC.capacity),
            streams: Permits::new(max_streams(D::SPEC.capacity)),
            turn: Permits::new(1),
            budget: Budget::new(limit),
            handle_bytes: budget::handle_bytes(limit, 1),
            was_called: Cell::new(false),
            was_passed: Cell::new(false),
        }
    }

    /// Waits as a call on a channel would. The result holds its place.
    async fn admit(&self, call: &mut Call) -> Result<impl Drop + use<'_>> {
        self.was_called.set(true);
        let place = self.calls.hold(&"room in a channel").await?;
        let _turn = self.turn.hold(&"memory for a call").await?;
        if let bytes @ 1.. = call.long_bytes(self.handle_bytes) {
            self.budget.until_room(0, bytes).await;
            call.set_charge(Rc::new(self.budget.charge(0, bytes)));
        }
        Ok(place)
    }

    /// `write` encodes long arguments, once they have room.
    pub async fn call(
        &self,
        call: &mut Call,
        write: &dyn Fn(&mut Call) -> Result<()>,
    ) -> Result<()> {
        let _place = self.admit(call).await?;
        write(call)?;
        let kind = self.spec.kind(call.method());
        let mut handler = Handler {
            future: self.service.dispatch_boxed(call),
            cancellation: OnceCell::new(),
            is_waiting: false,
            kind,
        };
        poll_fn(|task| {
            handler.is_waiting = false;
            let poll =
                Current::Local(&handler.cancellation).enter(|| handler.future.as_mut().poll(task));
            handler.is_waiting = poll.is_pending();
            poll
        })
        .await
    }

    pub async fn open(
        self: Rc<Self>,
        mut call: Call,
    ) -> Result<LocalBoxStream<'static, Result<Batch>>> {
        if !self.streams.try_take() {
            return Err(Error::OutOf(Resource::Streams));
        }
        let this = self.clone();
        let counted = OnDrop(move || this.streams.give());
        let _place = self.admit(&mut call).await?;
        let (outlet, service, charge) = (call.outlet(), self.service.clone(), call.charge());
        let mut handler = boxed(|| async move {
            let mut future = service.dispatch_boxed(&mut call);
            // Otherwise `cancelled()` would find the call of a handler that reads this stream.
            poll_fn(|task| Current::Local(&OnceCell::new()).enter(|| future.as_mut().poll(task)))
                .await
        });
        outlet.step(handler.as_mut()).await?;
        charge.inspect(|charge| _ = charge.resize(0));
        let batches = try_unfold(
            (handler, outlet, counted),
            async |(mut handler, outlet, counted)| {
                let batch = outlet.step(handler.as_mut()).await?;
                Ok(batch.map(|batch| (batch, (handler, outlet, counted))))
            },
        );
        Ok(batches.boxed_local())
    }

    /// See [`serve_unnamed`].
    pub async fn export(&self, client: Option<u64>) -> Result<Permit> {
        self.was_passed.set(true);
        self.service.clone().export(client).await
    }
}

impl Drop for Local {
    fn drop(&mut self) {
        // One that was made only to be passed on was never a client, and its service lives on.
        if self.was_called.get() || !self.was_passed.get() {
            self.service.note_disconnect();
        }
    }
}

/// It is dropped with its call. If it waits for that, it is polled once more first.
struct Handler<'a> {
    future: LocalBoxFuture<'a, Result<()>>,
    cancellation: OnceCell<Rc<Permits>>,
    is_waiting: bool,
    kind: Kind,
}

impl Drop for Handler<'_> {
    fn drop(&mut self) {
        if self.is_waiting
            && let Some(cancellation) = self.cancellation.get()
        {
            cancellation.close();
            if self.kind == Kind::Plain {
                let task = &mut Context::from_waker(Waker::noop());
                _ = Current::Local(&self.cancellation).enter(|| self.future.as_mut().poll(task));
            }
        }
    }
}
