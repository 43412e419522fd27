//! What waits to be written to a client: its replies, and messages that any thread publishes.

use super::budget::{Charge, REPLIES};
use crate::resp::{Encoder, Reply};
use alloc::collections::VecDeque;
use alloc::sync::Arc;
use alloc::vec;
use alloc::vec::Vec;
use core::pin::pin;
use core::sync::atomic::{AtomicBool, Ordering::SeqCst};
use futures_util::future::select;
use rel4::sync::{Mutex, Notify};

/// Past this many bytes, a client's requests wait, and a subscriber is disconnected.
const LIMIT: usize = 32 << 20;
/// What a part takes beside its bytes.
pub const OVERHEAD: usize = 192;

/// The connection is over.
#[derive(Debug, PartialEq, Eq)]
pub struct Closed;

/// Encoded replies or a message.
#[derive(Clone)]
pub struct Part {
    /// The writer holds only these. So closing an outbox frees its budget at once, also from
    /// another thread, and no second client is closed for the same shortage.
    bytes: Arc<Vec<u8>>,
    _charge: Arc<Charge>,
}

impl Part {
    pub fn new(bytes: Vec<u8>, charge: Charge) -> Self {
        Self {
            bytes: Arc::new(bytes),
            _charge: Arc::new(charge),
        }
    }
}

#[derive(Clone, Copy)]
enum Kind {
    Reply,
    Message,
}

/// A client's queue of parts.
#[derive(Default)]
pub struct Outbox {
    queue: Mutex<Queue>,
    /// Set while `queue` is locked.
    is_closed: AtomicBool,
    filled: Notify,
    emptied: Notify,
    closing: Notify,
}

#[derive(Default)]
struct Queue {
    /// The first stays here while it is written.
    parts: VecDeque<(Kind, Part)>,
    reply_bytes: usize,
    message_bytes: usize,
}

impl Queue {
    fn bytes(&mut self, kind: Kind) -> &mut usize {
        match kind {
            Kind::Reply => &mut self.reply_bytes,
            Kind::Message => &mut self.message_bytes,
        }
    }

    fn first(&self) -> Option<Arc<Vec<u8>>> {
        self.parts.front().map(|(_, part)| part.bytes.clone())
    }
}

impl Outbox {
    /// Adds a whole reply.
    pub(super) async fn answer(&self, reply: Reply) -> Result<(), Closed> {
        for part in Encoder::new(vec![reply]) {
            self.answer_part(part).await?;
        }
        Ok(())
    }

    /// Adds a part of a reply. Without room for it, that waits until the client has read the others.
    pub(super) async fn answer_part(&self, bytes: Vec<u8>) -> Result<(), Closed> {
        let charge = match REPLIES.charge(bytes.capacity() + OVERHEAD) {
            Ok(charge) if self.len().await < LIMIT => charge,
            _ => {
                self.until_empty().await?;
                REPLIES.nothing()
            }
        };
        self.push(Kind::Reply, Part::new(bytes, charge)).await
    }

    /// Adds a message. A publisher never waits for a subscriber, so one that is too slow is closed.
    pub(super) async fn deliver(&self, message: Part) -> Result<(), Closed> {
        if self.message_bytes().await >= LIMIT {
            self.close().await;
        }
        self.push(Kind::Message, message).await
    }

    async fn push(&self, kind: Kind, part: Part) -> Result<(), Closed> {
        let mut queue = self.queue.lock().await;
        self.check_open()?;
        *queue.bytes(kind) += part.bytes.len();
        queue.parts.push_back((kind, part));
        drop(queue);
        self.filled.notify_one();
        Ok(())
    }

    /// The bytes that wait.
    async fn len(&self) -> usize {
        let queue = self.queue.lock().await;
        queue.reply_bytes + queue.message_bytes
    }

    /// The bytes of the messages that wait.
    pub(super) async fn message_bytes(&self) -> usize {
        self.queue.lock().await.message_bytes
    }

    fn check_open(&self) -> Result<(), Closed> {
        match self.is_closed.load(SeqCst) {
            true => Err(Closed),
            false => Ok(()),
        }
    }

    /// Only the connection's own task waits for this.
    pub async fn until_empty(&self) -> Result<(), Closed> {
        while self.len().await != 0 {
            self.emptied.notified().await;
        }
        self.check_open()
    }

    /// Drops what waits, and ends the connection.
    pub async fn close(&self) {
        let mut queue = self.queue.lock().await;
        self.is_closed.store(true, SeqCst);
        *queue = Queue::default();
        drop(queue);
        self.emptied.notify_one();
        self.closing.notify_waiters();
    }

    /// It takes no lock, since a connection does not poll it while it runs requests. A lock that
    /// was granted meanwhile would stay held, and stop the connection and every publisher.
    pub async fn until_closed(&self) {
        let closing = self.closing.notified();
        if self.check_open().is_ok() {
            closing.await;
        }
    }

    /// Writes the parts as they come, until this is closed or `write` fails.
    pub async fn transmit(&self, write: impl AsyncFn(&[u8]) -> Result<(), Closed>) {
        let write_all = async {
            loop {
                self.filled.notified().await;
                let mut next = self.queue.lock().await.first();
                while let Some(bytes) = next {
                    if write(&bytes).await.is_err() {
                        return;
                    }
                    next = self.advance().await;
                }
            }
        };
        select(pin!(self.until_closed()), pin!(write_all)).await;
        self.close().await;
    }

    /// Removes the first part, and returns the next.
    async fn advance(&self) -> Option<Arc<Vec<u8>>> {
        let mut queue = self.queue.lock().await;
        let (kind, part) = queue.parts.pop_front()?;
        *queue.bytes(kind) -= part.bytes.len();
        if queue.parts.is_empty() {
            queue.parts.shrink_to(8);
            self.emptied.notify_one();
        }
        queue.first()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use futures_util::FutureExt;

    #[test]
    fn a_wait_for_closing_that_is_not_polled_holds_up_nobody() {
        let outbox = Outbox::default();
        let mut closed = pin!(outbox.until_closed());
        let publisher = outbox.queue.try_lock().unwrap();
        assert_eq!(closed.as_mut().now_or_never(), None);
        drop(publisher);
        assert_eq!(outbox.close().now_or_never(), Some(()));
        assert_eq!(closed.now_or_never(), Some(()));
    }
}
