//! Sockets on their way to another thread or process.

use crate::protocol::{Open, Token};
use crate::{Network, Result, TcpListener, TcpStream};
use serde::{Deserialize, Serialize};

/// A connection that belongs to no thread. It is `Send`, and can be an argument or a result of a
/// [service](macro@rel4::service)'s method.
///
/// It holds a secret of 128 bits, and whoever has that can take the connection, once. Meanwhile the
/// stack sends what was written and keeps what arrives, even if the sender ends. If nobody takes the
/// connection within the stack's [time-out](crate::stack::Builder::timeout), it is reset. Dropping this
/// value does not make that sooner. Until then it counts among the sender's sockets. Once the sender's
/// process has no [`Network`] left, it gives way if others need the room.
///
/// ```no_run
/// # use rel4_net::{Network, Result, TcpStream};
/// # async fn hand_over(stream: TcpStream) -> Result<()> {
/// let detached = stream.detach().await?;
/// let serve = async move || {
///     let stream = detached.attach(&Network::connect().await?).await?;
///     stream.write_all(b"hello from core 1\n").await
/// };
/// rel4::thread::Builder::new().core(1).spawn(serve).await?.await
/// # }
/// ```
#[derive(Serialize, Deserialize)]
#[must_use = "the connection stays open until the stack's time-out, unless it is attached"]
pub struct DetachedStream(Token);

impl TcpStream {
    /// Gives the connection up, for another thread or process to [attach](DetachedStream::attach). Bytes
    /// that have not been read or sent go with it, and so do its options and a shutdown. Once this process
    /// has its share of the stack's memory for such bytes, a stream with a long write pending waits as
    /// [`flush`](Self::flush) does.
    ///
    /// If the future is dropped, nobody can take the connection.
    pub async fn detach(self) -> Result<DetachedStream> {
        self.0.detach().await.map(DetachedStream)
    }
}

impl DetachedStream {
    /// Takes the connection. If it has failed meanwhile, reading and writing say so.
    ///
    /// After [`OutOfSockets`](crate::Error::OutOfSockets) it can be tried again. It gives
    /// [`NotFound`](rel4::Error::NotFound) if the connection has been taken or has waited too long. If the
    /// future is dropped, the connection may be closed.
    pub async fn attach(&self, network: &Network) -> Result<TcpStream> {
        network.open(Open::Detached(self.0)).await.map(TcpStream)
    }
}

/// The right to accept connections on a listener's port. It is `Send` and `Clone`, and can be an argument
/// or a result of a [service](macro@rel4::service)'s method. It holds a secret of 128 bits.
///
/// Each new connection goes to the listener with the fewest that wait to be accepted, and among equals to
/// each in turn. So every listener of the port must accept, the first one too, or be dropped. When one is
/// dropped or its thread ends, the others get the connections that it had not accepted. The port is open
/// until the last one goes.
///
/// ```no_run
/// # use rel4_net::{Network, Result, TcpListener};
/// # async fn serve(listener: TcpListener) -> Result<()> { Ok(()) }
/// # async fn on_every_core(env: rel4::Env) -> Result<()> {
/// let listener = TcpListener::bind(&Network::connect().await?, 8000).await?;
/// for core in 1..env.cores() {
///     let shared = listener.share().await?;
///     let main = async move || serve(shared.attach(&Network::connect().await?).await?).await;
///     rel4::thread::Builder::new().core(core).spawn(main).await?;
/// }
/// serve(listener).await
/// # }
/// ```
#[derive(Clone, Serialize, Deserialize)]
pub struct SharedListener(Token);

impl TcpListener {
    /// Lets other threads and processes [accept](SharedListener::attach) some of its connections.
    pub async fn share(&self) -> Result<SharedListener> {
        self.0.share().await.map(SharedListener)
    }
}

impl SharedListener {
    /// Makes another listener of the port, with a backlog of its own. It gives
    /// [`NotFound`](rel4::Error::NotFound) once all the others have been dropped.
    pub async fn attach(&self, network: &Network) -> Result<TcpListener> {
        network.open(Open::Shared(self.0)).await.map(TcpListener)
    }
}
