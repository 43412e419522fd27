//! Sockets that talk to each other through the stack's own address. Each test has a new stack.
#![no_std]
#![no_main]

extern crate alloc;

mod allowance;
mod blocking;
mod budget;
mod bulk;
mod damage;
mod dns;
mod handoff;
mod handshakes;
mod ipv6;
mod lan;
mod leases;
mod limits;
mod loopback;
mod nal;
mod neighbours;
mod options;
mod polling;
mod processes;
#[path = "../../src/protocol.rs"]
mod protocol;
mod quotas;
mod tcp;
mod timeouts;
mod udp;
#[path = "../../src/worker.rs"]
mod worker;

use core::net::{Ipv4Addr, SocketAddrV4};
use rel4::Env;
use rel4::process::Child;
use rel4::time::{Duration, sleep};
use rel4_net::{Network, Result, TcpListener, TcpStream, stack};
use worker::pattern;

const ADDRESS: Ipv4Addr = Ipv4Addr::new(10, 0, 2, 15);
/// How long a test waits for what a faulty stack would never do.
const PATIENCE: Duration = Duration::from_secs(15);
/// Where the bytes start in a socket's part of a window.
const PIPE_START: usize = 32;

fn local(port: u16) -> SocketAddrV4 {
    SocketAddrV4::new(ADDRESS, port)
}

fn builder() -> stack::Builder {
    let builder = stack::Builder::new("net-stack").address(ADDRESS, 24);
    builder.core(Env::get().cores() - 1)
}

/// A stack with one listener.
struct Host {
    network: Network,
    listener: TcpListener,
    stack: Child,
}

impl Host {
    async fn start(builder: stack::Builder) -> Result<Self> {
        let stack = builder.start().await?;
        let network = Network::connect().await?;
        Ok(Self {
            listener: TcpListener::bind(&network, 0).await?,
            network,
            stack,
        })
    }

    fn address(&self) -> SocketAddrV4 {
        local(self.listener.port())
    }

    async fn pair(&self) -> Result<(TcpStream, TcpStream)> {
        let near = TcpStream::connect(&self.network, self.address()).await?;
        Ok((near, self.listener.accept().await?.0))
    }

    /// Waits until only the listener is left.
    async fn sockets_come_back(&self) -> Result<()> {
        self.wait_for_sockets(1).await
    }

    async fn wait_for_sockets(&self, count: usize) -> Result<()> {
        while self.network.status().await?.sockets != count {
            sleep(Duration::from_millis(5)).await;
        }
        Ok(())
    }
}

/// Starts `net-peer` as a worker.
async fn worker(name: &str) -> Result<(Child, worker::WorkerClient)> {
    let child = rel4::process::Builder::new("net-peer").uses(rel4_net::SERVICE);
    let child = child.serves(name).arg("work").arg(name).start().await?;
    Ok((child, worker::WorkerClient::connect(name).await?))
}

fn is_invalid<T>(result: Result<T>) -> bool {
    matches!(
        result,
        Err(rel4_net::Error::System(rel4::Error::InvalidInput(_)))
    )
}

/// Writes that part of the test stream.
async fn send(stream: &TcpStream, part: core::ops::Range<usize>) -> Result<()> {
    let bytes = alloc::vec::Vec::from_iter(part.map(pattern));
    stream.write_all(&bytes).await
}

/// Reads the test stream from `position` to its end, and returns its length.
async fn receive(stream: &TcpStream, mut position: usize) -> Result<usize> {
    let mut bytes = [0; 1234];
    while let count @ 1.. = stream.read(&mut bytes).await? {
        let expected = (position..position + count).map(pattern);
        assert!(expected.eq(bytes[..count].iter().copied()), "at {position}");
        position += count;
    }
    Ok(position)
}

async fn ping(from: &TcpStream, to: &TcpStream) -> Result<()> {
    let mut bytes = [0; 8];
    from.write_all(b"ping").await?;
    let count = to.read(&mut bytes).await?;
    assert_eq!(&bytes[..count], b"ping");
    Ok(())
}
