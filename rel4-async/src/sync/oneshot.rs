//! A channel for one value.

use super::waker_cell::wake_at_once;
use super::{Lock, WakerCell};
use crate::base::task::Draw;
use alloc::sync::Arc;
use core::fmt;
use core::pin::Pin;
use core::task::{Context, Poll, ready};

struct State<T> {
    value: Option<T>,
    /// Whether either end is gone.
    is_closed: bool,
    receiver: WakerCell<core::task::Waker>,
}

/// The two ends of a new channel.
pub fn channel<T>() -> (Sender<T>, Receiver<T>) {
    labelled(&"a oneshot channel")
}

/// With what the report of a stall says that the receiver waits for.
pub(crate) fn labelled<T>(label: &'static &'static str) -> (Sender<T>, Receiver<T>) {
    let state = Arc::new(Lock::new(State {
        value: None,
        is_closed: false,
        receiver: WakerCell::new(),
    }));
    let (sender, draw) = (Sender(state.clone()), Draw::New);
    (sender, Receiver { state, label, draw })
}

/// Sends the value. Dropping it instead gives the receiver [`Closed`].
pub struct Sender<T>(Arc<Lock<State<T>>>);

impl<T> Sender<T> {
    /// Sends without waiting, or gives the value back if the receiver is gone.
    pub fn send(self, value: T) -> Result<(), T> {
        // The drop of `self` wakes the receiver.
        self.0.with(|state| {
            if state.is_closed {
                return Err(value);
            }
            state.value = Some(value);
            Ok(())
        })
    }

    /// Whether the receiver is gone.
    pub fn is_closed(&self) -> bool {
        self.0.with(|state| state.is_closed)
    }
}

impl<T> Drop for Sender<T> {
    fn drop(&mut self) {
        let waker = self.0.with(|state| {
            state.is_closed = true;
            state.receiver.take()
        });
        wake_at_once(waker);
    }
}

/// A future of the value. Polled again after that, it gives [`Closed`].
#[must_use = "futures do nothing unless awaited"]
pub struct Receiver<T> {
    state: Arc<Lock<State<T>>>,
    label: &'static &'static str,
    draw: Draw,
}

impl<T> Future for Receiver<T> {
    type Output = Result<T, Closed>;

    fn poll(self: Pin<&mut Self>, task: &mut Context<'_>) -> Poll<Self::Output> {
        let Self { state, label, draw } = self.get_mut();
        ready!(draw.poll(task.waker()));
        state.with(|state| {
            if state.is_closed {
                *draw = Draw::New;
                return Poll::Ready(state.value.take().ok_or(Closed));
            }
            state.receiver.register(task.waker(), label);
            Poll::Pending
        })
    }
}

impl<T> Drop for Receiver<T> {
    fn drop(&mut self) {
        // Dropped outside the lock, since their destructors may do anything.
        let _unused = self.state.with(|state| {
            state.is_closed = true;
            (state.value.take(), state.receiver.take())
        });
    }
}

/// The sender was dropped without sending.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Closed;

impl fmt::Display for Closed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the sender was dropped without sending")
    }
}

impl core::error::Error for Closed {}

impl From<Closed> for crate::Error {
    fn from(_: Closed) -> Self {
        Self::Disconnected
    }
}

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
