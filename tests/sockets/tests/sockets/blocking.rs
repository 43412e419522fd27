//! Blocking sockets, and sockets of both kinds whose threads end.

use crate::protocol::{ControlClient, DataPath, END_BYTES, Open, WINDOW_BYTES};
use crate::{ADDRESS, PIPE_START, builder, local};
use core::sync::atomic::Ordering::Release;
use rel4::cap::Endpoint;
use rel4::device::virtio;
use rel4::ipc::{Message, Server, SharedMapping, SharedMemory};
use rel4::memory::{self, Slot, Usage};
use rel4::time::{Duration, sleep, timeout};
use rel4::{process, sel4, thread};
use rel4_net::blocking::{TcpListener, TcpStream};
use rel4_net::{Error, Network, Result, SERVICE, UdpSocket};

const PORT: u8 = 80;
const PAUSE: Duration = Duration::from_millis(5);

/// Async sockets must stay on the thread that has their channels. For a type that is `Send`,
/// the call is ambiguous and does not compile.
const _: fn() = || {
    trait NotSend<Which> {
        fn check() {}
    }
    impl<T> NotSend<()> for T {}
    impl<T: Send> NotSend<u8> for T {}
    <Network as NotSend<_>>::check();
    <UdpSocket as NotSend<_>>::check();
    <rel4_net::TcpListener as NotSend<_>>::check();
    <rel4_net::TcpStream as NotSend<_>>::check();
};

/// A connection to [`PORT`], made by hand since blocking sockets only accept.
struct Peer {
    _control: ControlClient,
    endpoint: Slot,
    id: usize,
    window: SharedMapping,
}

impl Peer {
    async fn connect() -> Result<Self> {
        let control = ControlClient::connect(SERVICE).await?;
        let memory = SharedMemory::new(WINDOW_BYTES).await?;
        let window = memory.map().await?;
        let DataPath::Endpoint(endpoint) = control.attach(memory).await?? else {
            panic!("the stack is not a blocking one");
        };
        let peer = local(PORT.into());
        Ok(Self {
            id: control
                .open(Open::Stream { peer: peer.into() })
                .await?
                .unwrap()
                .id,
            _control: control,
            endpoint,
            window,
        })
    }

    /// Sends the first four bytes, and waits for four in return.
    fn ask(&self, mut bytes: [u8; 4]) -> Result<[u8; 4]> {
        let start = self.id * END_BYTES;
        self.window.write(start + PIPE_START, &bytes)?;
        // The socket's part starts with its count of bytes written.
        self.window.words()?[start / size_of::<usize>()].store(bytes.len(), Release);
        let (mut message, until_readable) = (sel4::Message::new(), 1);
        message.label = until_readable;
        message.set_words(&[self.id])?;
        let endpoint = self.endpoint.get::<Endpoint>().unwrap();
        endpoint.call_blocking(&mut message);
        let stacks = WINDOW_BYTES / 2 + start;
        self.window.read(stacks + PIPE_START, &mut bytes)?;
        Ok(bytes)
    }
}

fn answer(mut stream: TcpStream) -> Result<()> {
    let mut bytes = [0; 8];
    let count = stream.read(&mut bytes)?;
    assert_eq!(&bytes[..count], b"ping");
    stream.write_all(b"pong")?;
    stream.flush()
}

async fn bind_on_a_thread_that_ends() -> Result<TcpListener> {
    let bind = || TcpListener::bind(PORT.into());
    thread::Builder::new().spawn(bind).await?.await
}

/// Binds, accepts and answers, each on a thread of its own, and the last without the listener.
async fn serve_one_connection() -> Result<()> {
    let mut listener = bind_on_a_thread_that_ends().await?;
    let peer = Peer::connect().await?;
    let accepting = thread::Builder::new().spawn_blocking(move || listener.accept());
    let (stream, address) = accepting.await?.await?;
    assert_eq!(*address.ip(), ADDRESS);
    let answering = thread::Builder::new().spawn_blocking(move || answer(stream));
    let answering = answering.await?;
    assert_eq!(&peer.ask(*b"ping")?, b"pong");
    answering.await
}

async fn usage() -> Result<Usage> {
    sleep(PAUSE).await;
    // Starting a thread frees the detached ones that have ended.
    thread::Builder::new().spawn_blocking(|| ()).await?.await;
    Ok(memory::usage())
}

/// Repeats `round` until three in a row leave nothing behind. The first ones grow the heap and make
/// page tables, and what another thread frees comes back a moment later.
async fn assert_no_leak(mut round: impl AsyncFnMut() -> Result<()>) -> Result<()> {
    let start = usage().await?;
    for _ in 0..10 {
        let before = usage().await?;
        for _ in 0..3 {
            round().await?;
        }
        // A window has 2 MiB.
        while usage().await?.free_memory + (1 << 20) < start.free_memory {}
        let after = usage().await?;
        if after.free_memory >= before.free_memory && after.free_slots >= before.free_slots {
            return Ok(());
        }
    }
    panic!("from {start:?} to {:?}", usage().await?);
}

#[rel4::test]
async fn blocking_sockets_outlive_the_thread_that_bound_and_then_free_everything() -> Result<()> {
    let _stack = builder().blocking(true).start().await?;
    // So that the first reading is of a stack that runs.
    drop(TcpListener::bind(0).await?);
    assert_no_leak(serve_one_connection).await
}

/// Starts `net-peer` as `stack::Builder` would, but with permission to use the name `end`.
async fn start_peer_as_stack() -> Result<process::Child> {
    let peer = process::Builder::new("net-peer")
        .arg("blocking=true")
        .arg(format_args!("address={ADDRESS}/24"))
        .serves(SERVICE)
        .uses("end")
        .grant_virtio("network", &virtio::find(virtio::NETWORK).await?);
    Ok(peer.start().await?)
}

#[rel4::test]
async fn a_blocking_stack_outlives_the_thread_that_ran_it() -> Result<()> {
    let _stack = start_peer_as_stack().await?;
    let mut listener = TcpListener::bind(PORT.into()).await?;
    let end = Server::listen("end")?;
    let mut message = Message::new();
    end.recv(&mut message).await.reply(&mut message)?;

    let peer = Peer::connect().await?;
    let answering = thread::Builder::new().spawn_blocking(move || answer(listener.accept()?.0));
    let answering = answering.await?;
    assert_eq!(&peer.ask(*b"ping")?, b"pong");
    answering.await
}

#[rel4::test]
async fn a_failed_bind_leaves_nothing_behind() -> Result<()> {
    let _stack = builder().blocking(true).start().await?;
    let _listener = bind_on_a_thread_that_ends().await?;
    assert_no_leak(async || {
        let again = TcpListener::bind(PORT.into()).await;
        assert_eq!(again.err(), Some(Error::PortInUse));
        Ok(())
    })
    .await
}

#[rel4::test]
async fn a_bind_that_is_dropped_while_there_is_no_stack_leaves_nothing_behind() -> Result<()> {
    assert_no_leak(async || {
        let bound = timeout(PAUSE, TcpListener::bind(PORT.into())).await;
        assert!(bound.is_err());
        Ok(())
    })
    .await
}

#[rel4::test]
async fn a_blocking_call_fails_once_the_stack_is_gone() -> Result<()> {
    let mut stack = builder().blocking(true).start().await?;
    let mut listener = bind_on_a_thread_that_ends().await?;
    stack.kill().await;
    let gone = Error::System(rel4::Error::Disconnected);
    assert_eq!(listener.accept().err(), Some(gone));
    Ok(())
}

#[rel4::test]
async fn a_thread_that_ends_with_async_sockets_in_its_tasks_frees_them() -> Result<()> {
    let _stack = builder().start().await?;
    let _network = Network::connect().await?;
    let main = async || {
        let socket = UdpSocket::bind(&Network::connect().await?, 0).await?;
        rel4::spawn(async move { socket.recv_from(&mut []).await });
        rel4::task::yield_now().await;
        Ok(())
    };
    assert_no_leak(async || thread::Builder::new().spawn(main).await?.await).await
}
