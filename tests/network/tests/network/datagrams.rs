//! UDP between the host's sockets and `udp-peer`, in both directions.

use std::io::ErrorKind;
use std::net::{Ipv4Addr, SocketAddr, UdpSocket};
use std::time::Duration;

use rel4_network_tests::{Guest, PATIENCE, free_address};

use crate::boot;
use crate::client::{HOST, noise};

const GATEWAY: [u8; 4] = [10, 0, 2, 2];

fn socket() -> UdpSocket {
    let socket = UdpSocket::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    socket
}

fn port(socket: &UdpSocket) -> u16 {
    socket.local_addr().unwrap().port()
}

#[track_caller]
fn receive(socket: &UdpSocket) -> (Vec<u8>, SocketAddr) {
    let mut bytes = [0; 2048];
    let (length, sender) = socket.recv_from(&mut bytes).unwrap();
    (bytes[..length].into(), sender)
}

/// The guest's answer, which must come from the forwarded port.
#[track_caller]
fn ask(client: &UdpSocket, guest: &Guest, request: &[u8]) -> Vec<u8> {
    client.send_to(request, guest.address.0).unwrap();
    let (answer, sender) = receive(client);
    assert_eq!(sender, guest.address.0);
    answer
}

fn message(service: &[u8], address: [u8; 4], port: u16, payload: &[u8]) -> Vec<u8> {
    [service, &address, &port.to_be_bytes(), payload].concat()
}

#[test]
fn each_client_gets_its_own_replies_from_the_forwarded_port() {
    // The tool must not count on the card's default address.
    let card = "-global virtio-net-device.mac=52:54:00:aa:0b:cc";
    let guest = boot("udp-peer", &[("qemu-arg", card)], &[]);
    let clients = [(); 8].map(|()| socket());
    for length in [0, 1, 2, 64, 1471, 1472] {
        let request = |index| [&b"e"[..], &noise(index, length)].concat()[..length].to_vec();
        for (index, client) in clients.iter().enumerate() {
            client.send_to(&request(index), guest.address.0).unwrap();
        }
        for (index, client) in clients.iter().enumerate() {
            assert_eq!(receive(client), (request(index), guest.address.0));
        }
    }
    let client = &clients[0];
    let seen_as = message(b"", GATEWAY, port(client), b"");
    assert_eq!(ask(client, &guest, b"w"), seen_as);

    // The stack drops the fragments of this one, and the next gets through.
    client.send_to(&[0; 9000], guest.address.0).unwrap();
    assert_eq!(ask(client, &guest, b"next"), b"next");
}

#[test]
fn the_guest_reaches_its_host_ports_and_no_others() {
    let (server, private, client, stranger) = (socket(), socket(), socket(), socket());
    let late = free_address().unwrap().port();
    let host_ports = format!("{},{late}", port(&server));
    let guest = boot("udp-peer", &[("host-port", &host_ports)], &[]);
    let tell = |request: Vec<u8>| client.send_to(&request, guest.address.0).unwrap();

    // Each query has a socket of its own, and they are more than the tool keeps.
    for round in 0..300 {
        let (query, reply) = (noise(round, round * 4), noise(round + 1000, 1466 - round));
        tell(message(b"a", HOST, port(&server), &query));
        let (received, sender) = receive(&server);
        assert_eq!(received, query);
        stranger.send_to(b"not from the port", sender).unwrap();
        server.send_to(&reply, sender).unwrap();
        let expected = message(b"", HOST, port(&server), &reply);
        assert_eq!(receive(&client).0, expected);
    }

    tell(message(b"s", HOST, port(&private), b"no host port"));
    tell(message(b"s", GATEWAY, port(&private), b"no client"));
    tell(message(b"s", GATEWAY, port(&server), b"no client"));
    tell(message(b"s", HOST, late, b"nobody listens"));
    // The guest and the tool keep the order, so the others have been dealt with after this one.
    tell(message(b"s", HOST, port(&server), b"last"));
    assert_eq!(receive(&server).0, b"last");
    private.set_nonblocking(true).unwrap();
    let nothing = private.recv(&mut [0]).unwrap_err();
    assert_eq!(nothing.kind(), ErrorKind::WouldBlock);

    let late = UdpSocket::bind((Ipv4Addr::LOCALHOST, late)).unwrap();
    late.set_read_timeout(Some(PATIENCE)).unwrap();
    tell(message(b"s", HOST, port(&late), b"now it does"));
    assert_eq!(receive(&late).0, b"now it does");
}

#[test]
fn replies_go_on_after_a_flood_and_a_kill_frees_the_port() {
    let mut guest = boot("udp-peer", &[], &[]);
    let (flooder, client) = (socket(), socket());
    for _ in 0..20_000 {
        flooder.send_to(&[0; 1000], guest.address.0).unwrap();
    }
    // Full buffers drop datagrams, so the client repeats its own.
    client.set_nonblocking(true).unwrap();
    crate::client::eventually("the guest answers", || {
        client.send_to(b"e", guest.address.0).unwrap();
        client.recv(&mut [0]).is_ok()
    });
    guest.kill();
    crate::client::eventually("the port is free", || {
        UdpSocket::bind(guest.address.0).is_ok()
    });
}

/// Repeats a request, which a flood may crowd out, until an answer starts with it. Returns the rest of that.
fn ask_until_answered(guest: &Guest, request: &[u8]) -> Vec<u8> {
    let (client, mut bytes, mut length) = (socket(), [0; 2048], 0);
    client
        .set_read_timeout(Some(Duration::from_millis(100)))
        .unwrap();
    crate::client::eventually("the guest answers", || {
        client.send_to(request, guest.address.0).unwrap();
        length = client.recv(&mut bytes).unwrap_or(0);
        bytes[..length].starts_with(request)
    });
    bytes[request.len()..length].into()
}

#[test]
fn the_stack_answers_calls_during_a_flood_from_the_device() {
    const FLOOD: u64 = 3000;
    const MOST_FRAMES: u64 = 512;
    // A poll that takes in fewer frames has emptied the queue.
    const FULL_POLL: u64 = 64;
    // On one core the caller preempts the stack, so the host cannot let the stack run on without it.
    let guest = boot("udp-peer", &[("cores", "1")], &[]);
    let flooder = socket();
    // The guest learns the gateway's address now, so that no later answer waits for that.
    ask_until_answered(&guest, b"e");
    // QEMU queues the frames while the stack cannot run. A slow host needs a later, longer round.
    let has_built_up = (0..6).any(|round| {
        ask_until_answered(&guest, &[b'f', round]);
        for sent in 0..FLOOD * (1 + u64::from(round)) {
            // The guest ignores these. The pauses keep the host's buffers from dropping them.
            flooder.send_to(b"i", guest.address.0).unwrap();
            if sent % 50 == 0 {
                std::thread::sleep(Duration::from_millis(1));
            }
        }
        let counts = ask_until_answered(&guest, &[b'c', round]);
        let counts = Vec::from_iter(counts.as_chunks().0.iter().copied().map(u64::from_le_bytes));
        let most = *counts.iter().max().unwrap();
        assert!(most <= MOST_FRAMES, "a call waited for {most} frames");
        // A round counts only if a stack that took in its whole backlog at once would have failed it.
        let mut backlogs = counts.split(|&count| count < FULL_POLL);
        backlogs.any(|backlog| backlog.iter().sum::<u64>() > MOST_FRAMES)
    });
    assert!(has_built_up, "the flood never built up a backlog");
}
