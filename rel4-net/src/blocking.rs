//! TCP for threads that wait in `seL4_Call`, as a server on plain seL4 does. It needs a
//! [blocking stack](crate::stack::Builder::blocking), and uses the same pipes as the async sockets.
//!
//! The stack resets an application's sockets when its channel closes, as it does when its thread
//! ends. So each listener has a small thread that holds the channel until the listener and all its
//! connections are dropped, and is on no request's path.
//!
//! If the stack's process ends, a thread that waits for its reply never returns. Later calls fail
//! with `Disconnected`.

use crate::address;
use crate::protocol::{ControlClient, DataPath, Flags, MAX_BACKLOG, Opened, until};
use crate::window::{Pipe, Window};
use crate::{Error, Result, socket};
use alloc::sync::Arc;
use core::net::SocketAddrV4;
use core::pin::pin;
use core::task::Poll;
use futures_util::future::{Either, select};
use rel4::cap::Endpoint;
use rel4::memory::Slot;
use rel4::sel4::Message;
use rel4::sync::oneshot;
use rel4::thread::{self, Backend};

/// The stack size of the thread that holds a channel.
const HOLDER_STACK: usize = if cfg!(debug_assertions) {
    252 << 10
} else {
    60 << 10
};

struct Attachment {
    endpoint: Endpoint,
    _slot: Slot,
    /// Dropping it ends the thread that holds the channel.
    _in_use: oneshot::Sender<()>,
}

struct Socket {
    stack: Arc<Attachment>,
    pipe: Pipe,
    message: Message,
}

impl Socket {
    fn new(stack: Arc<Attachment>, pipe: Pipe) -> Self {
        Self {
            stack,
            pipe,
            message: Message::new(),
        }
    }

    fn call(&mut self, until: usize) -> Result<()> {
        self.message.label = until;
        self.message.set_words(&[self.pipe.id()])?;
        self.stack.endpoint.call_blocking(&mut self.message);
        match self.message.label {
            until::NOW => Ok(()),
            // The stack does not know the socket, or the kernel says that the endpoint is gone.
            _ => Err(rel4::Error::Disconnected.into()),
        }
    }

    fn complete<T>(
        &mut self,
        until: usize,
        mut attempt: impl FnMut(&Pipe) -> Poll<Result<T>>,
    ) -> Result<T> {
        loop {
            match attempt(&self.pipe) {
                Poll::Ready(outcome) => return outcome,
                Poll::Pending => self.call(until)?,
            }
        }
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        self.pipe.raise(Flags::CLOSED);
        _ = self.call(until::NOW);
    }
}

/// A listening socket, which any thread may use.
pub struct TcpListener(Socket);

impl TcpListener {
    /// Connects to the stack and listens on `port`. The listener and its connections may outlive the
    /// calling thread.
    pub async fn bind(port: u16) -> Result<Self> {
        let (result, opened) = oneshot::channel();
        let (_waiting, cancelled) = oneshot::channel();
        // It sleeps nearly all the time, so it leaves the guest files to other threads.
        let holder = thread::Builder::new().backend(Backend::Notify);
        let holder = holder.name("socket channel").stack(HOLDER_STACK);
        let holder = (holder.spawn(move || hold_channel(port, result, cancelled))).await?;
        let opened = opened.await.map_err(rel4::Error::from)?;
        if opened.is_err() {
            holder.await;
        }
        opened.map(Self)
    }

    /// Blocks until a connection comes, and returns it with its peer's address.
    pub fn accept(&mut self) -> Result<(TcpStream, SocketAddrV4)> {
        let (pipe, endpoints) = self.0.complete(until::READABLE, socket::accept)?;
        let peer = address::narrow(endpoints.peer.into());
        Ok((TcpStream(Socket::new(self.0.stack.clone(), pipe)), peer))
    }
}

/// The main task of the thread that holds a listener's channel.
async fn hold_channel(
    port: u16,
    result: oneshot::Sender<Result<Socket>>,
    cancelled: oneshot::Receiver<()>,
) {
    let (in_use, unused) = oneshot::channel();
    match select(pin!(listen(port, in_use)), cancelled).await {
        Either::Left((Ok((socket, _control)), _)) => {
            drop(result.send(Ok(socket)));
            _ = unused.await;
        }
        Either::Left((Err(error), _)) => drop(result.send(Err(error))),
        Either::Right(_) => {}
    }
}

async fn listen(port: u16, in_use: oneshot::Sender<()>) -> Result<(Socket, ControlClient)> {
    let (control, window, DataPath::Endpoint(slot)) = Window::attach().await? else {
        return Err(Error::WRONG_KIND_OF_STACK);
    };
    let endpoint = slot.get().ok_or(rel4::Error::Disconnected)?;
    let Opened { id, .. } = control
        .open(socket::listener(address::any_v4(port), MAX_BACKLOG)?)
        .await??;
    let stack = Arc::new(Attachment {
        endpoint,
        _slot: slot,
        _in_use: in_use,
    });
    Ok((Socket::new(stack, Pipe::new(&window, id)), control))
}

/// A connection, which any thread may use. It closes as [the async one](crate::TcpStream) does.
pub struct TcpStream(Socket);

impl TcpStream {
    /// Blocks until some bytes come, and returns how many it read: 0 once the peer has sent its last.
    pub fn read(&mut self, bytes: &mut [u8]) -> Result<usize> {
        self.0
            .complete(until::READABLE, |pipe| socket::read(pipe, bytes))
    }

    /// Writes all of `bytes`. The last of them are sent by the next call that blocks or by
    /// [`flush`](Self::flush), so that a reply and the wait for the next request take one `seL4_Call`.
    pub fn write_all(&mut self, mut bytes: &[u8]) -> Result<()> {
        while !bytes.is_empty() {
            let write = |pipe: &Pipe| socket::write(pipe, bytes);
            bytes = &bytes[self.0.complete(until::TAKEN, write)?..];
        }
        Ok(())
    }

    /// Blocks until the stack has taken all that was written.
    pub fn flush(&mut self) -> Result<()> {
        self.0.complete(until::TAKEN, socket::flush)
    }
}
