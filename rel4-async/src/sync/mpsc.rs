//! A bounded channel from any number of senders to one receiver.

use super::waker_cell::wake_at_once;
use super::{Lock, Permit, Semaphore, WakerCell};
use crate::base::task::consume_budget;
use alloc::collections::VecDeque;
use alloc::sync::Arc;
use core::fmt;
use core::future::poll_fn;
use core::task::Poll;

struct Shared<T> {
    /// A permit for each free place.
    room: Semaphore,
    state: Lock<State<T>>,
}

struct State<T> {
    queue: VecDeque<T>,
    senders: usize,
    has_receiver: bool,
    receiver: WakerCell<core::task::Waker>,
}

/// A channel that holds up to `capacity` values. It takes memory only as it fills.
///
/// # Panics
/// If `capacity` is 0.
#[track_caller]
pub fn channel<T>(capacity: usize) -> (Sender<T>, Receiver<T>) {
    assert!(capacity != 0, "a channel's capacity is at least 1");
    let shared = Arc::new(Shared {
        room: Semaphore::new(capacity),
        state: Lock::new(State {
            queue: VecDeque::new(),
            senders: 1,
            has_receiver: true,
            receiver: WakerCell::new(),
        }),
    });
    (Sender(shared.clone()), Receiver(shared))
}

/// The sending end, which can be cloned.
pub struct Sender<T>(Arc<Shared<T>>);

impl<T> Sender<T> {
    /// Waits its turn for room, and sends. It fails only with [`SendError::Closed`].
    ///
    /// # Dropping the future
    /// The value is dropped with it, and was not sent.
    pub async fn send(&self, value: T) -> Result<(), SendError<T>> {
        let label = &"room in an mpsc channel";
        match self.0.room.acquire_unless_closed(label).await {
            Some(room) => self.push(room, value),
            None => Err(SendError::Closed(value)),
        }
    }

    /// Sends if there is room. It works on a thread without a runtime too.
    pub fn try_send(&self, value: T) -> Result<(), SendError<T>> {
        match self.0.room.try_acquire() {
            Some(room) => self.push(room, value),
            None if self.is_closed() => Err(SendError::Closed(value)),
            None => Err(SendError::Full(value)),
        }
    }

    /// Whether the receiver is gone.
    pub fn is_closed(&self) -> bool {
        !self.0.state.with(|state| state.has_receiver)
    }

    fn push(&self, room: Permit, value: T) -> Result<(), SendError<T>> {
        room.forget();
        let waker = self.0.state.with(|state| {
            if !state.has_receiver {
                return Err(SendError::Closed(value));
            }
            state.queue.push_back(value);
            Ok(state.receiver.take())
        })?;
        wake_at_once(waker);
        Ok(())
    }
}

impl<T> Clone for Sender<T> {
    fn clone(&self) -> Self {
        self.0.state.with(|state| state.senders += 1);
        Self(self.0.clone())
    }
}

impl<T> Drop for Sender<T> {
    fn drop(&mut self) {
        let waker = self.0.state.with(|state| {
            state.senders -= 1;
            (state.senders == 0).then(|| state.receiver.take())
        });
        wake_at_once(waker.flatten());
    }
}

/// The receiving end. Dropping it drops the values in the channel, and fails every send.
pub struct Receiver<T>(Arc<Shared<T>>);

impl<T> Receiver<T> {
    /// Waits for the next value. `None` once all senders are gone and the channel is empty.
    ///
    /// # Dropping the future
    /// No value is lost.
    pub async fn recv(&mut self) -> Option<T> {
        consume_budget().await;
        let next = poll_fn(|task| {
            self.0.state.with(|state| {
                if state.queue.is_empty() && state.senders != 0 {
                    state.receiver.register(task.waker(), &"an mpsc channel");
                    return Poll::Pending;
                }
                Poll::Ready(state.queue.pop_front())
            })
        });
        next.await.inspect(|_| self.0.room.add_permits(1))
    }

    /// The next value, if there is one just now.
    pub fn try_recv(&mut self) -> Option<T> {
        let next = self.0.state.with(|state| state.queue.pop_front());
        next.inspect(|_| self.0.room.add_permits(1))
    }
}

impl<T> Drop for Receiver<T> {
    fn drop(&mut self) {
        // Dropped outside the lock, since their destructors may do anything.
        let _unused = self.0.state.with(|state| {
            state.has_receiver = false;
            (core::mem::take(&mut state.queue), state.receiver.take())
        });
        self.0.room.close();
    }
}

/// Why a value was not sent, and the value.
#[derive(Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum SendError<T> {
    /// The channel has no room.
    Full(T),
    /// The receiver is gone.
    Closed(T),
}

impl<T> SendError<T> {
    /// The value.
    pub fn into_inner(self) -> T {
        let (Self::Full(value) | Self::Closed(value)) = self;
        value
    }
}

impl<T> fmt::Debug for SendError<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Full(_) => "Full(..)",
            Self::Closed(_) => "Closed(..)",
        })
    }
}

impl<T> fmt::Display for SendError<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Full(_) => "the channel is full",
            Self::Closed(_) => "the receiver is gone",
        })
    }
}

impl<T> core::error::Error for SendError<T> {}

impl<T> fmt::Debug for Sender<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sender").finish_non_exhaustive()
    }
}

impl<T> fmt::Debug for Receiver<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Receiver").finish_non_exhaustive()
    }
}
