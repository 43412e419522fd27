//! The blocking IPC syscalls.

use super::Endpoint;
use super::message::Message;
use crate::Error;
use crate::base::slots::{Handle, Pinned};
use crate::base::thread;
use core::sync::atomic::Ordering::Relaxed;
use rel4_sys::syscall::Syscall;

/// The label of what a receive gives if its capability is gone: `seL4_InvalidCapability`.
pub const GONE: usize = rel4_sys::error::KernelError::InvalidCapability { capability: 0 }
    .encode()
    .0;

/// A stale handle stands for the slot that is always empty.
#[inline(always)]
fn pin_or_empty(handle: Handle) -> (usize, Pinned) {
    (handle.key().pin()).map_or((0, Pinned::default()), |pinned| (handle.cptr(), pinned))
}

#[inline(always)]
#[track_caller]
pub(super) fn pin_for_receive(handle: Handle) -> Pinned {
    match handle.key().pin() {
        Ok(pinned) => pinned,
        Err(_) => panic!("cannot receive: {}", Error::Stale),
    }
}

/// Runs a receive on `handle`. If that is stale, this gives `None`. If it has been revoked, the monitor
/// makes the syscall return badge 0 and the label [`GONE`].
pub fn receive_unless_gone<R>(handle: Handle, receive: impl FnOnce() -> R) -> Option<R> {
    let _pinned = handle.key().pin().ok()?;
    let tolerates = &thread::current().tolerates_cap_fault;
    tolerates.store(true, Relaxed);
    let received = receive();
    tolerates.store(false, Relaxed);
    Some(received)
}

impl Endpoint {
    /// `seL4_Call`. The reply overwrites `message`. If the capability is stale or revoked, the reply
    /// has the label of `seL4_InvalidCapability`.
    #[inline(always)]
    pub fn call_blocking(self, message: &mut Message) {
        let (cptr, _pinned) = pin_or_empty(self.0);
        // SAFETY: the slot is pinned, and holds an endpoint or nothing.
        unsafe { message.exchange(Syscall::Call, cptr) };
    }

    /// `seL4_Send`. It does nothing if the capability is stale or revoked.
    #[inline]
    pub fn send_blocking(self, message: &Message) {
        let (cptr, _pinned) = pin_or_empty(self.0);
        // SAFETY: the slot is pinned, and holds an endpoint or nothing.
        unsafe { message.send(Syscall::Send, cptr) };
    }

    /// `seL4_NBSend`: the message is dropped unless a receiver is waiting.
    #[inline]
    pub fn try_send(self, message: &Message) {
        let (cptr, _pinned) = pin_or_empty(self.0);
        // SAFETY: the slot is pinned, and holds an endpoint or nothing.
        unsafe { message.send(Syscall::NBSend, cptr) };
    }

    /// `seL4_Recv`. Returns the sender's badge, or with an empty message that of a signal to the
    /// thread's bound notification. Use it on a thread [without a runtime](crate::thread::Builder::spawn_blocking):
    /// on one with a runtime, a signal for a task ends it too, and still wakes that task.
    ///
    /// # Panics
    /// If the capability is stale. If it is revoked, the thread faults, as on seL4.
    #[inline]
    #[track_caller]
    pub fn recv_blocking(self, message: &mut Message) -> usize {
        let _pinned = pin_for_receive(self.0);
        message.receive(Syscall::Recv, self.0.cptr())
    }

    /// `seL4_NBRecv`: with no sender waiting, the badge is 0 and the message is empty. So they are if
    /// the capability is stale or revoked, and then the label is that of `seL4_InvalidCapability`.
    #[inline]
    pub fn try_recv(self, message: &mut Message) -> usize {
        self.recv_unless_gone(Syscall::NBRecv, message)
    }

    pub(crate) fn recv_unless_gone(self, syscall: Syscall, message: &mut Message) -> usize {
        receive_unless_gone(self.0, || message.receive(syscall, self.0.cptr())).unwrap_or_else(
            || {
                message.clear();
                message.label = GONE;
                0
            },
        )
    }

    /// `seL4_ReplyRecv`: answers the last caller with `message`, then receives into it.
    ///
    /// # Panics
    /// As [`recv_blocking`](Self::recv_blocking) does.
    #[inline(always)]
    #[track_caller]
    pub fn reply_recv_blocking(self, message: &mut Message) -> usize {
        let _pinned = pin_for_receive(self.0);
        // SAFETY: it sends only to the caller, and safe code cannot receive the faults of this
        // process's threads, whose replies redirect them.
        unsafe { message.send_and_receive(Syscall::ReplyRecv, self.0.cptr()) }
    }
}

/// `seL4_Reply`: answers the calling thread's last caller.
#[inline]
pub fn reply_blocking(message: &Message) {
    // SAFETY: a reply can redirect only a thread whose fault this one has received, and safe code
    // cannot receive the faults of this process's threads.
    unsafe { message.send(Syscall::Reply, 0) };
}
