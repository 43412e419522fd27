//! The client's end of a stream.

use super::codec;
use super::outlet::Batch;
use crate::Result;
use crate::base::task::Draw;
use core::fmt;
use core::marker::PhantomData;
use core::pin::Pin;
use core::task::{Context, Poll, ready};
use futures_util::stream::{FusedStream, LocalBoxStream};
use futures_util::{Stream, StreamExt};
use serde::de::DeserializeOwned;

/// The items that a service's method streams. It ends with the server's stream, or after one error,
/// such as [`Disconnected`](crate::Error::Disconnected).
///
/// The server makes items only when this is polled and has none left, and then at most one batch: up
/// to 256 items or 16 KiB, of those that are ready. Dropping it drops the server's stream.
///
/// # Dropping the future of `next`
/// No item is lost.
#[must_use = "dropping it ends the stream"]
pub struct Streaming<T> {
    /// `None` after the end.
    batches: Option<LocalBoxStream<'static, Result<Batch>>>,
    batch: Batch,
    /// The bytes of the batch that have been decoded.
    offset: usize,
    max_bytes: usize,
    draw: Draw,
    item: PhantomData<fn() -> T>,
}

impl<T: DeserializeOwned> Streaming<T> {
    pub(super) fn new(batches: LocalBoxStream<'static, Result<Batch>>, max_bytes: usize) -> Self {
        Self {
            batches: Some(batches),
            batch: Batch::default(),
            offset: 0,
            max_bytes,
            draw: Draw::New,
            item: PhantomData,
        }
    }

    fn poll_item(&mut self, task: &mut Context<'_>) -> Poll<Option<Result<T>>> {
        let Some(batches) = &mut self.batches else {
            return Poll::Ready(None);
        };
        if self.batch.count == 0 {
            (self.batch, self.offset) = (Batch::default(), 0);
            match ready!(batches.poll_next_unpin(task)?) {
                Some(batch) => self.batch = batch,
                None => return Poll::Ready(None),
            }
        }
        let Batch {
            count,
            bytes,
            handles,
        } = &mut self.batch;
        let decoded = codec::decode(&bytes[self.offset..], self.max_bytes, Some(handles))?;
        (*count, self.offset) = (*count - 1, bytes.len() - decoded.rest.len());
        Poll::Ready(Some(Ok(decoded.value)))
    }
}

impl<T: DeserializeOwned> Stream for Streaming<T> {
    type Item = Result<T>;

    fn poll_next(self: Pin<&mut Self>, task: &mut Context<'_>) -> Poll<Option<Result<T>>> {
        let this = self.get_mut();
        ready!(this.draw.poll(task.waker()));
        let item = ready!(this.poll_item(task));
        this.draw = Draw::New;
        if !matches!(item, Some(Ok(_))) {
            (this.batches, this.batch) = (None, Batch::default());
        }
        Poll::Ready(item)
    }
}

impl<T: DeserializeOwned> FusedStream for Streaming<T> {
    fn is_terminated(&self) -> bool {
        self.batches.is_none()
    }
}

impl<T> fmt::Debug for Streaming<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Streaming").finish_non_exhaustive()
    }
}
