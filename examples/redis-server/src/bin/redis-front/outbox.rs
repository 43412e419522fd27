//! What waits to be written to a client: its replies, and messages that any thread publishes.

use crate::budget::{Charge, REPLIES};
use alloc::collections::VecDeque;
use alloc::sync::Arc;
use alloc::vec;
use alloc::vec::Vec;
use core::pin::pin;
use futures_util::future::select;
use redis_server::resp::{Encoder, Reply};
use rel4::sync::{Mutex, Notify};
use rel4_net::TcpStream;

/// Past this many bytes, a client's requests wait, and a subscriber is disconnected.
const LIMIT: usize = 32 << 20;
/// What a part takes beside its bytes.
pub const OVERHEAD: usize = 128;

/// The connection is over.
pub struct Closed;

/// Encoded replies or a message.
pub struct Part {
    bytes: Vec<u8>,
    _charge: Charge,
}

impl Part {
    pub fn new(bytes: Vec<u8>, _charge: Charge) -> Arc<Self> {
        Arc::new(Self { bytes, _charge })
    }
}

#[derive(Default)]
pub struct Outbox {
    queue: Mutex<Queue>,
    filled: Notify,
    emptied: Notify,
    closing: Notify,
}

#[derive(Default)]
struct Queue {
    /// The first stays here while it is written.
    parts: VecDeque<Arc<Part>>,
    bytes: usize,
    is_closed: bool,
}

impl Outbox {
    /// Adds a whole reply.
    pub async fn answer(&self, reply: Reply) -> Result<(), Closed> {
        for part in Encoder::new(vec![reply]) {
            self.answer_part(part).await?;
        }
        Ok(())
    }

    /// Adds a part of a reply. Without room for it, that waits until the client has read the others.
    pub async fn answer_part(&self, bytes: Vec<u8>) -> Result<(), Closed> {
        let charge = match REPLIES.charge(bytes.capacity() + OVERHEAD) {
            Ok(charge) if self.len().await < LIMIT => charge,
            _ => {
                self.until_empty().await?;
                REPLIES.nothing()
            }
        };
        self.push(Part::new(bytes, charge)).await
    }

    /// Adds a message. A publisher never waits for a subscriber, so one that is too slow is closed.
    pub async fn deliver(&self, message: Arc<Part>) -> Result<(), Closed> {
        if self.len().await >= LIMIT {
            self.close().await;
        }
        self.push(message).await
    }

    async fn push(&self, part: Arc<Part>) -> Result<(), Closed> {
        let mut queue = self.queue.lock().await;
        if queue.is_closed {
            return Err(Closed);
        }
        queue.bytes += part.bytes.len();
        queue.parts.push_back(part);
        drop(queue);
        self.filled.notify_one();
        Ok(())
    }

    /// The bytes that wait.
    pub async fn len(&self) -> usize {
        self.queue.lock().await.bytes
    }

    /// Only the connection's own task waits for this.
    pub async fn until_empty(&self) -> Result<(), Closed> {
        while self.len().await != 0 {
            self.emptied.notified().await;
        }
        match self.queue.lock().await.is_closed {
            true => Err(Closed),
            false => Ok(()),
        }
    }

    /// Drops what waits, and ends the connection.
    pub async fn close(&self) {
        *self.queue.lock().await = Queue {
            is_closed: true,
            ..Queue::default()
        };
        self.emptied.notify_one();
        self.closing.notify_waiters();
    }

    pub async fn until_closed(&self) {
        let closing = self.closing.notified();
        if !self.queue.lock().await.is_closed {
            closing.await;
        }
    }

    /// Writes the parts as they come, until this is closed or the stream fails.
    pub async fn transmit(&self, stream: &TcpStream) {
        let write = async {
            loop {
                self.filled.notified().await;
                let mut next = self.queue.lock().await.parts.front().cloned();
                while let Some(part) = next {
                    if stream.write_all(&part.bytes).await.is_err() {
                        return;
                    }
                    next = self.advance().await;
                }
            }
        };
        select(pin!(self.until_closed()), pin!(write)).await;
        self.close().await;
    }

    /// Removes the first part, and returns the next.
    async fn advance(&self) -> Option<Arc<Part>> {
        let mut queue = self.queue.lock().await;
        queue.bytes -= queue.parts.pop_front()?.bytes.len();
        if queue.parts.is_empty() {
            queue.parts.shrink_to(8);
            self.emptied.notify_one();
        }
        queue.parts.front().cloned()
    }
}
