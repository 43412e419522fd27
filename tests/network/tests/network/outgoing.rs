//! The guest's connections to a host port. `net-peer` joins each to one that the test has made to it,
//! so the test has both ends: `near` acts as the guest's application, and `far` is the host's server.

use std::io::{ErrorKind, Read, Write};
use std::net::{Ipv4Addr, Shutdown, TcpListener, TcpStream};
use std::thread;

use rel4_network_tests::{Guest, PATIENCE};
use socket2::SockRef;

use crate::boot;
use crate::client::*;

struct Pair {
    guest: Guest<'static>,
    server: TcpListener,
}

impl Pair {
    fn start() -> Self {
        let server = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        // It limits `accept` too, and the connections inherit it.
        let socket = SockRef::from(&server);
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        socket.set_write_timeout(Some(PATIENCE)).unwrap();
        let port = server.local_addr().unwrap().port().to_string();
        let guest = boot("net-peer", &[("host-port", &port)], &["serve", "128"]);
        Self { guest, server }
    }

    fn connect(&self) -> (TcpStream, TcpStream) {
        let port = self.server.local_addr().unwrap().port();
        let mut near = self.guest.address.connect().unwrap();
        let request = [&b"o"[..], &HOST, &port.to_le_bytes()].concat();
        near.write_all(&request).unwrap();
        expect(&near, b"o\x01");
        (near, self.server.accept().unwrap().0)
    }
}

/// Sends `bytes` and half-closes, and expects them at the other end with the end of the stream.
fn send(mut from: &TcpStream, to: &TcpStream, bytes: &[u8]) {
    thread::scope(|scope| {
        scope.spawn(move || {
            from.write_all(bytes).unwrap();
            from.shutdown(Shutdown::Write).unwrap();
        });
        expect(to, bytes);
        expect_end(to);
    });
}

#[test]
fn megabytes_go_both_ways_at_once_and_after_either_half_close() {
    let pair = Pair::start();
    let (out, back) = (noise(1, 2 << 20), noise(2, 2 << 20));
    let (near, far) = pair.connect();
    thread::scope(|scope| {
        scope.spawn(|| send(&near, &far, &out));
        send(&far, &near, &back);
    });
    let (near, far) = pair.connect();
    send(&near, &far, b"request");
    send(&far, &near, &back);
    let (near, far) = pair.connect();
    send(&far, &near, b"greeting");
    send(&near, &far, &out);
}

#[test]
fn the_host_sees_each_end_and_the_guest_sees_the_hosts() {
    let mut pair = Pair::start();
    let has_ended = |mut stream: &TcpStream| match stream.read(&mut [0]) {
        Ok(count) => count == 0,
        Err(error) => error.kind() == ErrorKind::ConnectionReset,
    };
    for _ in 0..20 {
        let (near, far) = pair.connect();
        reset(near);
        assert!(has_ended(&far));
        let (near, far) = pair.connect();
        reset(far);
        assert!(has_ended(&near));
    }
    // A server that answers and closes at once loses none of its answer.
    let (near, mut far) = pair.connect();
    let answer = noise(3, 300_000);
    thread::scope(|scope| {
        let answer = &answer;
        scope.spawn(move || far.write_all(answer).unwrap());
        expect(&near, answer);
        expect_end(&near);
    });
    let (_near, far) = pair.connect();
    pair.guest.kill();
    assert!(has_ended(&far));
}
