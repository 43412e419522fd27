//! The other party of the network tests.
//!
//! - `serve SOCKETS`, as the root: starts a stack, and serves the host's tests.
//! - `hold ADDRESS`, as a child: listens on port 7, connects to the address, and waits to be killed.
//! - `greet ADDRESS`, as a child: connects, writes, and exits at once.
//! - `connect COUNT`, as a child: connects to the stack that often, and then fails to.
//! - `overreach OWNER`, as a child: names that application's sockets, and attaches too many windows.
//! - `work NAME`, as a child: serves the sockets that it is handed, as a `Worker` of this name.
//! - `hoard COUNT`, as a child: connects to itself that often at most, detaches the streams, and exits.
//! - The stack's settings, as a child: runs a stack on a thread that ends once `end` has a server.
#![no_std]
#![no_main]

extern crate alloc;

mod protocol;
mod worker;

use alloc::boxed::Box;
use alloc::rc::Rc;
use alloc::vec::Vec;
use core::cell::{Cell, RefCell};
use core::net::{Ipv4Addr, SocketAddrV4};
use core::pin::pin;
use futures_util::future::{select, try_join};
use protocol::{CHANGES, CLOSED, ControlClient, END_BYTES, FLAGS, Open, WINDOW_BYTES};
use rel4::ipc::{Client, Message, SharedMemory};
use rel4::time::{Duration, sleep};
use rel4::{Env, Resource, println, thread};
use rel4_net::{DetachedStream, SharedListener};
use rel4_net::{Error, Impairment, Network, Result, TcpListener, TcpStream, UdpSocket, stack};
use rel4_sys::tool::bundle::GUEST_PORT;
use worker::{Worker, WorkerServer};

#[rel4::main]
async fn main(env: Env) -> Result<()> {
    let &[role, argument] = env.args() else {
        panic!("expected a role and its argument");
    };
    if role == "serve" {
        let stack = stack::Builder::new("net-stack").core(env.cores() - 1);
        let stack = stack.sockets(argument.parse().unwrap()).allow_impairment();
        let _stack = stack.start().await?;
        return serve(Network::connect().await?).await;
    }
    if role == "blocking=true" {
        return run_stack_on_a_thread_that_ends(env).await;
    }
    if role == "connect" {
        let mut networks = Vec::new();
        for _ in 0..argument.parse().unwrap() {
            networks.push(Network::connect().await?);
        }
        let refused = Network::connect().await.err();
        assert_eq!(refused, Some(rel4::Error::OutOf(Resource::Channels).into()));
        return Ok(());
    }
    if role == "overreach" {
        return overreach(argument.parse().unwrap()).await;
    }
    let network = Network::connect().await?;
    if role == "work" {
        match WorkerServer::serve(argument, Echo(network, RefCell::default())).await? {}
    }
    if role == "hoard" {
        return hoard(&network, argument.parse().unwrap()).await;
    }
    let _listener = TcpListener::bind(&network, 7).await?;
    let _datagrams = UdpSocket::bind(&network, 7).await?;
    let stream = TcpStream::connect(&network, argument.parse().unwrap()).await?;
    stream.write_all(b"hello").await?;
    if role == "hold" {
        core::future::pending::<()>().await;
    }
    Ok(())
}

/// With the streams that it keeps.
struct Echo(Network, RefCell<Vec<TcpStream>>);

impl Echo {
    async fn attach_and_write(&self, stream: DetachedStream, length: usize) -> TcpStream {
        let stream = stream.attach(&self.0).await.unwrap();
        worker::write_stalled(&stream, &Vec::from_iter((0..length).map(worker::pattern))).await;
        stream
    }
}

impl Worker for Echo {
    async fn serve(&self, stream: DetachedStream) -> bool {
        let stream = stream.attach(&self.0).await;
        let echo = async |stream| copy(&stream, &stream).await;
        stream.map(|stream| rel4::spawn(echo(stream))).is_ok()
    }

    async fn accept(&self, listener: SharedListener) -> DetachedStream {
        let listener = listener.attach(&self.0).await.unwrap();
        listener.accept().await.unwrap().0.detach().await.unwrap()
    }

    async fn take_all(&self, networks: usize) -> usize {
        let mut sockets = Vec::new();
        for _ in 0..networks {
            let network = Network::connect().await.unwrap();
            while let Ok(socket) = UdpSocket::bind(&network, 0).await {
                sockets.push(socket);
            }
        }
        sockets.leak().len()
    }

    async fn stall(&self, stream: DetachedStream, length: usize) -> DetachedStream {
        let stream = self.attach_and_write(stream, length).await;
        stream.detach().await.unwrap()
    }

    async fn longest_read(&self, stream: DetachedStream) -> usize {
        let stream = stream.attach(&self.0).await.unwrap();
        let (mut bytes, mut longest) = (alloc::vec![0; 16 << 10], 0);
        while let count @ 1.. = stream.read(&mut bytes).await.unwrap() {
            longest = count.max(longest);
        }
        longest
    }

    async fn keep(&self, stream: DetachedStream) -> bool {
        match stream.attach(&self.0).await {
            Err(Error::OutOfSockets) => return false,
            stream => self.1.borrow_mut().push(stream.unwrap()),
        }
        true
    }

    async fn write_and_keep(&self, stream: DetachedStream, length: usize) {
        let stream = self.attach_and_write(stream, length).await;
        self.1.borrow_mut().push(stream);
    }

    async fn drop_kept(&self) {
        for stream in self.1.take() {
            stream.set_timeout(Duration::from_secs(1)).unwrap();
        }
    }
}

/// It fails unless it gets one connection at least.
async fn hoard(network: &Network, count: usize) -> Result<()> {
    let listener = TcpListener::bind(network, 0).await?;
    let own = SocketAddrV4::new(Ipv4Addr::LOCALHOST, listener.port());
    for made in 0..count {
        let near = match TcpStream::connect(network, own).await {
            Err(Error::OutOfSockets | Error::Refused) if made != 0 => break,
            near => near?,
        };
        let far = listener.accept().await?.0;
        _ = try_join(near.detach(), far.detach()).await?;
    }
    Ok(())
}

async fn overreach(owner: usize) -> Result<()> {
    let memory = SharedMemory::new(WINDOW_BYTES).await?;
    leave_a_closed_socket(&memory).await?;
    let mut attached = Vec::new();
    for _ in 1..30 {
        let control = ControlClient::connect(rel4_net::SERVICE).await?;
        attached.push((control.attach(memory.clone()).await??, control));
    }
    let control = ControlClient::connect(rel4_net::SERVICE).await?;
    let refused = control.attach(memory).await?.err();
    assert_eq!(refused, Some(rel4::Error::OutOf(Resource::Channels)));

    let mut words = [usize::MAX; 9];
    words[0] = owner;
    let client = Client::connect(CHANGES).await?;
    let called = client.call(&mut Message::from_words(&words)?).await;
    assert_eq!(called, Err(rel4::Error::Unanswered));
    Ok(())
}

/// Connects to the stack's own port 7, closes the socket and goes. The socket keeps the window mapped.
async fn leave_a_closed_socket(memory: &SharedMemory) -> Result<()> {
    let control = ControlClient::connect(rel4_net::SERVICE).await?;
    control.attach(memory.clone()).await??;
    let peer = (control.status().await?.address.unwrap(), 7).into();
    let id = control.open(Open::Stream { peer }).await?.unwrap().id;
    let (window, flags, mut stacks) = (memory.map().await?, id * END_BYTES + FLAGS, [0]);
    while stacks == [0] {
        sleep(Duration::from_millis(2)).await;
        window.read(WINDOW_BYTES / 2 + flags, &mut stacks)?;
    }
    Ok(window.write(flags, &[CLOSED])?)
}

/// Leaks the stack's future, so that no destructor can help, and calls `end` afterwards.
async fn run_stack_on_a_thread_that_ends(env: Env) -> Result<()> {
    let main = async move || {
        let mut running = Box::pin(stack::run(env));
        select(running.as_mut(), pin!(Client::connect("end"))).await;
        core::mem::forget(running);
    };
    thread::Builder::new().spawn(main).await?.await;
    let end = Client::connect("end").await?;
    end.call(&mut Message::new()).await?;
    core::future::pending().await
}

struct Server {
    network: Network,
    datagrams: UdpSocket,
    /// How many writers have been told of a reset.
    resets: Cell<u64>,
}

async fn serve(network: Network) -> Result<()> {
    let listener = TcpListener::bind(&network, GUEST_PORT).await?;
    let server = Rc::new(Server {
        datagrams: UdpSocket::bind(&network, GUEST_PORT).await?,
        network,
        resets: Cell::new(0),
    });
    println!("listening");
    loop {
        rel4::spawn(server.clone().attend(listener.accept().await?.0));
    }
}

impl Server {
    /// The first byte picks the service, and is sent back.
    async fn attend(self: Rc<Self>, stream: TcpStream) -> Result<()> {
        let mut bytes = [0; 1500];
        stream.read(&mut bytes[..1]).await?;
        stream.write_all(&bytes[..1]).await?;
        match bytes[0] {
            b'c' => self.control(&stream).await,
            b'l' => self.listen(&stream).await,
            b'o' => self.connect_out(&stream).await,
            b'w' => loop {
                if let Err(error) = stream.write(&[b'w'; 1000]).await {
                    assert_eq!(error, Error::Reset);
                    self.resets.update(|resets| resets + 1);
                    return Ok(());
                }
            },
            b'u' => loop {
                let (length, _) = self.datagrams.recv_from(&mut bytes).await?;
                stream.write_all(&(length as u16).to_le_bytes()).await?;
                stream.write_all(&bytes[..length]).await?;
            },
            b't' => {
                stream.read(&mut bytes).await?;
                for tick in 0..100 {
                    sleep(Duration::from_millis(5)).await;
                    stream.write_all(&[tick]).await?;
                }
                Ok(())
            }
            b'd' => {
                while stream.read(&mut bytes).await? != 0 {}
                Ok(())
            }
            _ => copy(&stream, &stream).await,
        }
    }

    /// Takes a port in one byte, answers once it listens there, and echoes one connection.
    async fn listen(&self, stream: &TcpStream) -> Result<()> {
        let port = read_array::<1>(stream).await?;
        let listener = TcpListener::bind(&self.network, port[0].into()).await?;
        stream.write_all(&port).await?;
        let (other, _) = listener.accept().await?;
        copy(&other, &other).await
    }

    /// Takes an address and a port, answers whether it could connect, and joins the two streams.
    async fn connect_out(&self, stream: &TcpStream) -> Result<()> {
        let address = Ipv4Addr::from(read_array::<4>(stream).await?);
        let address = SocketAddrV4::new(address, u16::from_le_bytes(read_array(stream).await?));
        let other = TcpStream::connect(&self.network, address).await;
        stream.write_all(&[other.is_ok().into()]).await?;
        let other = other?;
        let one_way = async |from: &TcpStream, to: &TcpStream| {
            copy(from, to).await?;
            to.shutdown();
            Ok::<_, Error>(())
        };
        try_join(one_way(stream, &other), one_way(&other, stream)).await?;
        Ok(())
    }

    /// Takes an impairment in two bytes, and answers with four counts.
    async fn control(&self, stream: &TcpStream) -> Result<()> {
        let (mut loss, mut reordering) = ([0], [0]);
        while stream.read(&mut loss).await? + stream.read(&mut reordering).await? == 2 {
            let impairment = Impairment::NONE.loss(loss[0]).reordering(reordering[0]);
            self.network.impair(impairment).await?;
            let status = self.network.status().await?;
            let (sockets, resets) = (status.sockets as u64, self.resets.get());
            let counts = [sockets, status.dropped, status.delayed, resets].map(u64::to_le_bytes);
            stream.write_all(counts.as_flattened()).await?;
        }
        Ok(())
    }
}

async fn read_array<const N: usize>(stream: &TcpStream) -> Result<[u8; N]> {
    let mut bytes = [0; N];
    for byte in bytes.chunks_mut(1) {
        stream.read(byte).await?;
    }
    Ok(bytes)
}

async fn copy(from: &TcpStream, to: &TcpStream) -> Result<()> {
    let mut bytes = [0; 1500];
    while let count @ 1.. = from.read(&mut bytes).await? {
        to.write_all(&bytes[..count]).await?;
    }
    Ok(())
}
