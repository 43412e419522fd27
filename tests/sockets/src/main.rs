//! The other party of the network tests.
//!
//! - `serve SOCKETS`, as the root: starts a stack, and serves the host's tests.
//! - `hold ADDRESS`, as a child: listens on port 7, connects to the address, and waits to be killed.
//! - `greet ADDRESS`, as a child: connects, writes, and exits at once.
#![no_std]
#![no_main]

extern crate alloc;

use alloc::rc::Rc;
use core::cell::Cell;
use rel4::time::{Duration, sleep};
use rel4::{Env, println};
use rel4_net::{Error, Impairment, Network, Result, TcpListener, TcpStream, UdpSocket, stack};
use rel4_sys::bundle::GUEST_PORT;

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
    let network = Network::connect().await?;
    let _listener = TcpListener::bind(&network, 7).await?;
    let _datagrams = UdpSocket::bind(&network, 7).await?;
    let stream = TcpStream::connect(&network, argument.parse().unwrap()).await?;
    stream.write_all(b"hello").await?;
    if role == "hold" {
        core::future::pending::<()>().await;
    }
    Ok(())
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
            service => loop {
                match stream.read(&mut bytes).await? {
                    0 => return Ok(()),
                    _ if service == b'd' => {}
                    count => stream.write_all(&bytes[..count]).await?,
                }
            },
        }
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
