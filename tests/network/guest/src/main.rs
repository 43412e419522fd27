//! Serves datagrams by their first byte.
//!
//! - `s`, an address, a port and a payload: sends the payload there from the server's own socket.
//! - `a` and the same: sends it from a new socket, and answers with the sender and payload of the reply.
//! - `w`: answers with the address and port that it came from.
//! - `f` and a round's number: sends that back. The first time, it at once keeps the stack from running, for twice
//!   as long as in the round before, and counts the frames that it takes in before each of some calls returns.
//! - `c` and a round's number: answers with that, and the last counts.
//! - `i`: ignores it.
//! - Any other is sent back.
#![no_std]
#![no_main]

extern crate alloc;

use alloc::rc::Rc;
use alloc::vec::Vec;
use core::net::SocketAddrV4;
use rel4::time::{Duration, Instant};
use rel4_net::{MAX_DATAGRAM, Network, Result, UdpSocket, stack};
use rel4_sys::tool::bundle::GUEST_PORT;

const ABOVE_THE_STACK: u8 = 200;
const FIRST_STALL: Duration = Duration::from_millis(300);

#[rel4::main]
async fn main(_env: rel4::Env) -> Result<()> {
    let _stack = stack::Builder::new("net-stack").start().await?;
    let network = Network::connect().await?;
    let server = Rc::new(UdpSocket::bind(&network, GUEST_PORT).await?);
    rel4::println!("listening");
    let mut bytes = [0; MAX_DATAGRAM];
    let (mut last_round, mut counts) = (None, Vec::new());
    loop {
        let (length, client) = server.recv_from(&mut bytes).await?;
        match bytes[..length] {
            [
                service @ (b's' | b'a'),
                a,
                b,
                c,
                d,
                high,
                low,
                ref payload @ ..,
            ] => {
                let to = SocketAddrV4::new([a, b, c, d].into(), u16::from_be_bytes([high, low]));
                if service == b's' {
                    server.send_to(payload, to).await?;
                } else {
                    let socket = UdpSocket::bind(&network, 0).await?;
                    socket.send_to(payload, to).await?;
                    rel4::spawn(pass_reply_on(socket, server.clone(), client));
                }
            }
            [b'w'] => server.send_to(&encode(client, &[]), client).await?,
            [b'i'] => {}
            [b'f', round] => {
                if last_round < Some(round) {
                    last_round = Some(round);
                    let thread = rel4::thread::Builder::new().priority(ABOVE_THE_STACK);
                    let count = move || count_frames_after_a_stall(round, client);
                    counts = thread.spawn(count).await?.await?;
                } else {
                    server.send_to(&[b'f', round], client).await?;
                }
            }
            [b'c', round] => {
                let answer = [&[b'c', round], &counts[..]].concat();
                server.send_to(&answer, client).await?;
            }
            ref other => server.send_to(other, client).await?,
        }
    }
}

async fn count_frames_after_a_stall(round: u8, client: SocketAddrV4) -> Result<Vec<u8>> {
    let network = Network::connect().await?;
    let socket = UdpSocket::bind(&network, 0).await?;
    // The answer starts the flood, so the stall must follow as soon as the stack has sent it.
    let mut status = network.status().await?;
    let sent = status.sent;
    socket.send_to(&[b'f', round], client).await?;
    while status.sent == sent {
        status = network.status().await?;
    }
    let mut last = status.received;
    let start = Instant::now();
    while start.elapsed() < FIRST_STALL * (1 << round) {}
    let mut counts = Vec::new();
    for _ in 0..100 {
        let received = network.status().await?.received;
        counts.extend((received - core::mem::replace(&mut last, received)).to_le_bytes());
    }
    Ok(counts)
}

async fn pass_reply_on(from: UdpSocket, server: Rc<UdpSocket>, client: SocketAddrV4) -> Result<()> {
    let mut bytes = [0; MAX_DATAGRAM];
    let (length, sender) = from.recv_from(&mut bytes).await?;
    let answer = encode(sender, &bytes[..length]);
    server.send_to(&answer, client).await
}

fn encode(address: SocketAddrV4, payload: &[u8]) -> Vec<u8> {
    let port = address.port().to_be_bytes();
    [&address.ip().octets()[..], &port, payload].concat()
}
