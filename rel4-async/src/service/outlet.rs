//! From a handler's stream to batches of encoded items.
//!
//! The handler leaves a batch in the [`Outlet`] and returns `Pending` with no waker. Whoever drives it
//! takes the batch, and polls it again only when the client wants more. That is the backpressure.

use super::budget::Budget;
use super::codec::{self, Append};
use super::handle::Handles;
use crate::Result;
use crate::base::error::check_size;
use crate::base::task::boxed;
use alloc::boxed::Box;
use alloc::rc::Rc;
use alloc::vec::Vec;
use core::cell::{Cell, OnceCell};
use core::future::poll_fn;
use core::mem::take;
use core::pin::{Pin, pin};
use core::task::Poll;
use futures_util::future::poll_immediate;
use futures_util::{Stream, StreamExt};
use serde::Serialize;

/// A batch goes once it has this many items or bytes, or sooner if the next item is not ready.
pub const BATCH_ITEMS: usize = 256;
const BATCH_BYTES: usize = 16 << 10;

#[derive(Default)]
pub struct Batch {
    pub count: usize,
    pub bytes: Vec<u8>,
    pub handles: Handles,
}

pub struct Outlet {
    max_bytes: usize,
    /// The client's name for the stream.
    token: Cell<usize>,
    stream_bytes: Cell<usize>,
    batch: Cell<Option<Batch>>,
    /// Where an item counts while it waits for the next batch, and against which process.
    budget: OnceCell<(Rc<Budget>, u64)>,
}

impl Outlet {
    pub(super) fn new(max_bytes: usize) -> Self {
        Self {
            max_bytes,
            token: Cell::new(0),
            stream_bytes: Cell::new(0),
            batch: Cell::new(None),
            budget: OnceCell::new(),
        }
    }

    pub(super) fn set_budget(&self, budget: &Rc<Budget>, process: u64) {
        self.budget.get_or_init(|| (budget.clone(), process));
    }

    /// An item that is added to others may not fit, and then has to wait.
    fn has_room_for_item(&self) -> bool {
        (self.budget.get())
            .is_none_or(|(budget, process)| budget.has_room(*process, self.max_bytes))
    }

    pub(super) fn token(&self) -> usize {
        self.token.get()
    }

    /// Runs the handler up to its next batch. `None` at the end of the stream.
    pub(super) fn step(
        &self,
        mut handler: Pin<&mut (impl Future<Output = Result<()>> + ?Sized)>,
    ) -> impl Future<Output = Result<Option<Batch>>> + Unpin {
        poll_fn(move |task| match handler.as_mut().poll(task) {
            Poll::Ready(outcome) => Poll::Ready(outcome.map(|()| None)),
            Poll::Pending => self
                .batch
                .take()
                .map_or(Poll::Pending, |batch| Poll::Ready(Ok(Some(batch)))),
        })
    }

    pub(super) fn stream_bytes(&self) -> usize {
        self.stream_bytes.get()
    }

    /// Puts a stream's handler on the heap, or every waiting call of the service would have its size.
    pub fn start<F: Future>(&self, handler: impl FnOnce() -> F) -> Pin<Box<F>> {
        self.stream_bytes.set(size_of::<F>());
        boxed(handler)
    }

    /// The rest of a handler that has made its stream. The first batch is empty, and says so.
    pub async fn run(&self, token: usize, stream: impl Stream<Item: Serialize>) -> Result<()> {
        self.token.set(token);
        self.deliver(Batch::default()).await;
        let mut batch = Batch::default();
        let outcome = self.fill(pin!(stream), &mut batch).await;
        if batch.count != 0 {
            self.deliver(batch).await;
        }
        outcome
    }

    async fn fill(
        &self,
        mut stream: Pin<&mut impl Stream<Item: Serialize>>,
        batch: &mut Batch,
    ) -> Result<()> {
        let mut bytes = Vec::new();
        loop {
            let next = match batch.count {
                0 => Some(stream.next().await),
                _ => poll_immediate(stream.next()).await,
            };
            let mut handles = Handles::new();
            match next {
                None => {
                    bytes = Vec::new();
                    self.deliver(take(batch)).await;
                    continue;
                }
                Some(None) => return Ok(()),
                Some(Some(item)) => codec::encode(
                    &item,
                    Append(&mut bytes),
                    self.max_bytes,
                    Some(&mut handles),
                )?,
            }
            check_size(bytes.len(), self.max_bytes)?;
            if batch.bytes.len() + bytes.len() > self.max_bytes {
                let _charge = (self.budget.get())
                    .map(|(budget, process)| budget.charge(*process, bytes.capacity()));
                self.deliver(take(batch)).await;
            }
            if batch.bytes.is_empty() {
                batch.bytes = take(&mut bytes);
            } else {
                batch.bytes.append(&mut bytes);
            }
            batch.count += 1;
            batch.handles = handles;
            if batch.count == BATCH_ITEMS
                || batch.bytes.len() >= BATCH_BYTES
                || !batch.handles.is_empty()
                || (batch.count == 1 && !self.has_room_for_item())
            {
                // A stream that waits should hold no large buffer.
                bytes = Vec::new();
                self.deliver(take(batch)).await;
            }
        }
    }

    async fn deliver(&self, batch: Batch) {
        let mut batch = Some(batch);
        poll_fn(|_| match batch.take() {
            None => Poll::Ready(()),
            batch => {
                self.batch.set(batch);
                Poll::Pending
            }
        })
        .await;
    }
}
