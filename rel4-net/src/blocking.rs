//! TCP for threads that wait in `seL4_Call`, as a server on plain seL4 does. It needs a
//! [blocking stack](crate::stack::Builder::blocking), and uses the same pipes as the async sockets.
//!
//! If the stack's process ends, a thread inside a call never returns, and the next call faults.

use crate::protocol::{Command, Flags, MAX_BACKLOG, Opened, label, until};
use crate::window::{Pipe, Window};
use crate::{Result, socket};
use alloc::sync::Arc;
use async_channel::Sender;
use core::net::SocketAddrV4;
use core::task::Poll;
use rel4::cap::Endpoint;
use rel4::memory::Slot;
use rel4::sel4::Message;

struct Attachment {
    endpoint: Endpoint,
    _slot: Slot,
    /// Dropping it closes the channel.
    _in_use: Sender<()>,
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
            until::UNKNOWN => Err(rel4::Error::Disconnected.into()),
            _ => Ok(()),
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
    /// Connects to the stack and listens on `port`. The listener and its connections work for as
    /// long as the calling thread lives.
    pub async fn bind(port: u16) -> Result<Self> {
        let (client, window, slot) = Window::request(label::ATTACH_BLOCKING).await?;
        let endpoint = slot.and_then(|slot| Some((slot.get()?, slot)));
        let (endpoint, slot) = endpoint.ok_or(rel4::Error::Disconnected)?;
        let open = Command::Open(socket::listener(port, MAX_BACKLOG)?);
        let Opened { id, .. } = open.call(&client).await?;
        let (sender, in_use) = async_channel::bounded(1);
        rel4::spawn(async move {
            _ = in_use.recv().await;
            drop(client);
        });
        let stack = Arc::new(Attachment {
            endpoint,
            _slot: slot,
            _in_use: sender,
        });
        Ok(Self(Socket::new(stack, Pipe::new(&window, id))))
    }

    /// Blocks until a connection comes, and returns it with its peer's address.
    pub fn accept(&mut self) -> Result<(TcpStream, SocketAddrV4)> {
        let (pipe, peer) = self.0.complete(until::READABLE, socket::accept)?;
        Ok((TcpStream(Socket::new(self.0.stack.clone(), pipe)), peer))
    }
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
