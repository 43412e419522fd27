//! A bad network and hard limits, against `net-peer`, whose first byte on a connection picks a service.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpStream, UdpSocket};
use std::thread;
use std::time::Instant;

use rel4_network_tests::{Guest, PATIENCE};

use crate::boot;
use crate::client::*;

/// The limit of the peer's stack.
const SOCKETS: usize = 24;

struct Peer {
    guest: Guest<'static>,
    control: TcpStream,
}

#[derive(Debug)]
struct Status {
    sockets: usize,
    dropped: usize,
    delayed: usize,
    resets: usize,
}

impl Peer {
    fn start(cores: &str) -> Self {
        let arguments = ["serve", &SOCKETS.to_string()];
        let guest = boot("net-peer", &[("cores", cores)], &arguments);
        let control = open(&guest, b"c");
        Self { guest, control }
    }

    /// Sets the shares of frames to lose and to reorder, and returns the status.
    fn impair(&self, loss: u8, reordering: u8) -> Status {
        (&self.control).write_all(&[loss, reordering]).unwrap();
        let [sockets, dropped, delayed, resets] = [(); 4].map(|()| {
            let mut bytes = [0; 8];
            (&self.control).read_exact(&mut bytes).unwrap();
            u64::from_le_bytes(bytes) as usize
        });
        Status {
            sockets,
            dropped,
            delayed,
            resets,
        }
    }

    fn status(&self) -> Status {
        self.impair(0, 0)
    }
}

fn open(guest: &Guest, service: &[u8]) -> TcpStream {
    let stream = guest.address.connect().unwrap();
    round_trip(&stream, service);
    stream
}

#[test]
fn lost_and_reordered_frames_change_no_byte() {
    let peer = Peer::start("1");
    let streams = [(); 8].map(|()| open_echo(peer.guest.address));
    peer.impair(2, 10);
    thread::scope(|scope| {
        for (seed, stream) in streams.iter().enumerate() {
            scope.spawn(move || transfer(stream, &noise(seed, 50_000)));
        }
    });
    let status = peer.status();
    assert!(status.dropped >= 5 && status.delayed >= 25, "{status:?}");
}

#[test]
fn past_its_limit_the_stack_refuses_and_then_recovers() {
    let peer = Peer::start("4");
    let (server, idle) = (peer.guest.address, peer.status().sockets);
    for _ in 0..3 {
        let streams = Vec::from_iter((idle..SOCKETS).map(|_| open_echo(server)));
        for _ in 0..5 {
            // QEMU passes the guest's reset on as an end or as a reset.
            let refused = server.connect().unwrap().read(&mut [0]);
            let refused = refused.map_err(|error| error.kind());
            assert!(matches!(
                refused,
                Ok(0) | Err(std::io::ErrorKind::ConnectionReset)
            ));
        }
        converse(&streams, 2);
        drop(streams);
        eventually("the sockets came back", || peer.status().sockets == idle);
    }
}

#[test]
fn a_reset_with_data_unsent_is_an_error_and_frees_the_socket() {
    let peer = Peer::start("1");
    let idle = peer.status().sockets;
    for round in 1..=10 {
        let stream = open(&peer.guest, b"w");
        expect(&stream, &[b'w'; 10_000]);
        reset(stream);
        eventually("the writer failed and its socket came back", || {
            let status = peer.status();
            (status.resets, status.sockets) == (round, idle)
        });
    }
}

#[test]
fn datagrams_arrive_whole() {
    let peer = Peer::start("4");
    let relay = open(&peer.guest, b"u");
    let socket = UdpSocket::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    for length in [1, 64, 1000, 1472, 1472, 3] {
        let bytes = noise(length, length);
        socket.send_to(&bytes, peer.guest.address.0).unwrap();
        expect(&relay, &(length as u16).to_le_bytes());
        expect(&relay, &bytes);
    }
}

#[test]
fn timers_and_output_go_on_under_ceaseless_input() {
    let peer = Peer::start("1");
    let (ticker, server) = (open(&peer.guest, b"t"), peer.guest.address);
    let sinks = [(); 4].map(|()| open(&peer.guest, b"d"));
    let start = Instant::now();
    thread::scope(|scope| {
        let listener = scope.spawn(|| {
            (&ticker).write_all(b"!").unwrap();
            expect(&ticker, &Vec::from_iter(0..100));
        });
        let socket = UdpSocket::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        while !listener.is_finished() {
            assert!(start.elapsed() < PATIENCE, "input starves the rest");
            for mut sink in &sinks {
                sink.write_all(&[0; 4096]).unwrap();
                socket.send_to(&[0; 64], server.0).unwrap();
            }
        }
    });
}
