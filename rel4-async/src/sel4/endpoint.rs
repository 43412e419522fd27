//! The IPC syscalls.

use super::Message;
use crate::Result;
use crate::cap::Endpoint;
use crate::thread::spawn_blocking;
use rel4_sys::syscall::Syscall;

impl Endpoint {
    /// `seL4_Call` on a helper thread, while this thread's tasks go on. The reply overwrites `message`.
    ///
    /// # Dropping the future
    /// Nothing can wake a thread inside `seL4_Call`: once started, the call goes on, and its reply
    /// is dropped. The endpoint must outlive it.
    pub async fn call(self, message: &mut Message) -> Result<()> {
        let mut copy = message.clone();
        let call = move || {
            self.call_blocking(&mut copy);
            copy
        };
        *message = spawn_blocking(call).await?;
        Ok(())
    }

    /// `seL4_Send` on a helper thread. Like [`call`](Self::call), it cannot be cancelled.
    pub async fn send(self, message: &Message) -> Result<()> {
        let copy = message.clone();
        spawn_blocking(move || self.send_blocking(&copy)).await
    }

    /// `seL4_Call`. The reply overwrites `message`.
    #[inline]
    pub fn call_blocking(self, message: &mut Message) {
        message.exchange(Syscall::Call, self.0);
    }

    /// `seL4_Send`.
    #[inline]
    pub fn send_blocking(self, message: &Message) {
        message.send(Syscall::Send, self.0);
    }

    /// `seL4_NBSend`: the message is dropped unless a receiver is waiting.
    #[inline]
    pub fn try_send(self, message: &Message) {
        message.send(Syscall::NBSend, self.0);
    }

    /// `seL4_Recv`. Returns the sender's badge, or with an empty message that of a signal to the
    /// thread's bound notification. Use it on a thread [without a runtime](crate::thread::Builder::spawn_blocking).
    #[inline]
    pub fn recv_blocking(self, message: &mut Message) -> usize {
        message.clear();
        message.exchange(Syscall::Recv, self.0)
    }

    /// `seL4_NBRecv`: with no sender waiting, the badge is 0 and the message is empty.
    #[inline]
    pub fn try_recv(self, message: &mut Message) -> usize {
        message.clear();
        message.exchange(Syscall::NBRecv, self.0)
    }

    /// `seL4_ReplyRecv`: answers the last caller with `message`, then receives into it.
    #[inline]
    pub fn reply_recv_blocking(self, message: &mut Message) -> usize {
        message.exchange(Syscall::ReplyRecv, self.0)
    }
}

/// `seL4_Reply`: answers the calling thread's last caller.
#[inline]
pub fn reply_blocking(message: &Message) {
    message.send(Syscall::Reply, 0);
}
