//! What the tests do with a connection.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpStream};
use std::thread;
use std::time::{Duration, Instant};

use rel4_network_tests::{Address, PATIENCE};
use socket2::SockRef;

/// Where the guest finds the host's ports.
pub const HOST: [u8; 4] = [10, 0, 2, 4];

pub fn noise(seed: usize, length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    fastrand::Rng::with_seed(seed as u64).fill(&mut bytes);
    bytes
}

#[track_caller]
pub fn expect(mut stream: &TcpStream, expected: &[u8]) {
    let mut received = vec![0; expected.len()];
    stream.read_exact(&mut received).unwrap();
    let wrong = received.iter().zip(expected).position(|(a, b)| a != b);
    assert_eq!(wrong, None, "a byte differs");
}

#[track_caller]
pub fn expect_end(mut stream: &TcpStream) {
    assert_eq!(stream.read(&mut [0]).unwrap(), 0);
}

#[track_caller]
pub fn round_trip(mut stream: &TcpStream, bytes: &[u8]) {
    stream.write_all(bytes).unwrap();
    expect(stream, bytes);
}

/// A connection to an echo server that has answered.
#[track_caller]
pub fn open_echo(server: Address) -> TcpStream {
    let stream = server.connect().unwrap();
    round_trip(&stream, b"e");
    stream
}

/// Sends `bytes` and half-closes, and expects them back with the end of the stream.
pub fn transfer(mut stream: &TcpStream, bytes: &[u8]) {
    thread::scope(|scope| {
        scope.spawn(move || {
            stream.write_all(bytes).unwrap();
            stream.shutdown(Shutdown::Write).unwrap();
        });
        expect(stream, bytes);
        expect_end(stream);
    });
}

/// Has a request in flight on every stream at once, `rounds` times.
pub fn converse(streams: &[TcpStream], rounds: usize) {
    for round in 0..rounds {
        let request = |index| noise(round * streams.len() + index, 64);
        for (index, mut stream) in streams.iter().enumerate() {
            stream.write_all(&request(index)).unwrap();
        }
        for (index, stream) in streams.iter().enumerate() {
            expect(stream, &request(index));
        }
    }
}

/// Ends a connection as a killed client does.
pub fn reset(stream: TcpStream) {
    let socket = SockRef::from(&stream);
    socket.set_linger(Some(Duration::ZERO)).unwrap();
}

#[track_caller]
pub fn eventually(what: &str, mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < PATIENCE, "it never happened that {what}");
        thread::sleep(Duration::from_millis(20));
    }
}
