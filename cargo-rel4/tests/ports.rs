//! Ports that lead into the guest and out of it, against the repository's `net-peer`.

mod common;

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, Shutdown, TcpListener, TcpStream};
use std::os::fd::OwnedFd;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;
use std::{fs, thread};

use common::{Running, TOOL, command, free_ports, tool};
use rustix::net::sockopt::{Timeout, set_socket_recv_buffer_size, set_socket_timeout};

/// Opens a connection, sends `request`, and returns the first byte of the answer.
fn ask(port: u16, request: &[u8]) -> (TcpStream, u8) {
    let mut stream = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).unwrap();
    (stream.set_read_timeout(Some(Duration::from_secs(120)))).unwrap();
    stream.write_all(request).unwrap();
    let mut answer = [0; 2];
    stream.read_exact(&mut answer).unwrap();
    assert_eq!(answer[0], request[0], "the service's letter comes back");
    (stream, answer[1])
}

/// Has the guest connect to `address`, and pass bytes both ways if it can.
fn through_guest(port: u16, address: [u8; 4], its_port: u16) -> Option<TcpStream> {
    let request = [&b"o"[..], &address, &its_port.to_le_bytes()].concat();
    let (stream, is_connected) = ask(port, &request);
    (is_connected == 1).then_some(stream)
}

#[test]
fn only_the_named_ports_lead_in_and_out() {
    let listener = || TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    let (allowed, private) = (listener(), listener());
    let [out, hidden] = [&allowed, &private].map(|own| own.local_addr().unwrap().port());
    let [first, second, closed] = free_ports();
    // QEMU runs the tool for each connection, so its path must survive QEMU's options.
    let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let tool = folder.path().join("the tool's, path");
    fs::hard_link(TOOL, &tool).unwrap();

    let mut command = command(
        tool.to_str().unwrap(),
        Path::new(env!("CARGO_MANIFEST_DIR")),
    );
    let arguments = format!(
        "run net-peer --timeout 240 --port {first} --port {second}:81 \
         --host-port {out},{closed} -- serve 64"
    );
    command.args(arguments.split(' ')).stdout(Stdio::piped());
    let mut running = Running(command.spawn().unwrap());
    let mut console = BufReader::new(running.0.stdout.take().unwrap()).lines();
    assert_eq!(console.next().unwrap().unwrap(), "listening");

    let (_listening, _) = ask(first, &[b'l', 81]);
    assert_eq!(ask(second, b"e!").1, b'!');

    // It limits `accept` too, and the connections inherit it.
    set_socket_timeout(&allowed, Timeout::Recv, Some(Duration::from_secs(120))).unwrap();
    const HOST: [u8; 4] = [10, 0, 2, 4];
    // Each connection is its own, and a half-close travels both ways.
    let pairs = [1, 2, 3].map(|byte| {
        let near = through_guest(first, HOST, out).unwrap();
        (near, allowed.accept().unwrap().0, vec![byte; 100_000])
    });
    thread::scope(|scope| {
        for (near, far, bytes) in &pairs {
            let [mut sender, mut receiver, mut far_in, mut far_out] = [near, near, far, far];
            scope.spawn(move || {
                io::copy(&mut far_in, &mut far_out).unwrap();
                far.shutdown(Shutdown::Write).unwrap();
            });
            scope.spawn(move || {
                sender.write_all(bytes).unwrap();
                near.shutdown(Shutdown::Write).unwrap();
            });
            let mut echo = Vec::new();
            receiver.read_to_end(&mut echo).unwrap();
            assert!(echo == *bytes, "{} bytes came back", echo.len());
        }
    });

    if let Some(mut stream) = through_guest(first, HOST, closed) {
        assert!(!matches!(stream.read(&mut [0]), Ok(1..)));
    }
    assert!(through_guest(first, HOST, hidden).is_none());
    assert!(through_guest(first, [10, 0, 2, 2], hidden).is_none());
    private.set_nonblocking(true).unwrap();
    assert!(private.accept().is_err());
}

#[test]
fn a_relay_delivers_what_the_guest_sent_also_after_the_run() {
    let listener = || TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    let (server, qemu) = (listener(), listener());
    // So that most of the bytes stay on their way.
    set_socket_recv_buffer_size(&server, 4096).unwrap();
    let mut guest = TcpStream::connect(qemu.local_addr().unwrap()).unwrap();
    let mut ended = Command::new("true").spawn().unwrap();
    ended.wait().unwrap();

    let mut relay = tool();
    relay.args(["relay", &server.local_addr().unwrap().port().to_string()]);
    relay.env("CARGO_REL4_PID", ended.id().to_string());
    let relay = relay.stdin(OwnedFd::from(qemu.accept().unwrap().0));
    let mut relay = Running(relay.spawn().unwrap());
    guest.write_all(&[7; 20_000]).unwrap();
    drop(guest);
    let mut late = server.accept().unwrap().0;
    // It does not wait for a server that keeps its connection.
    relay.0.wait().unwrap();
    let mut received = Vec::new();
    late.read_to_end(&mut received).unwrap();
    assert!(received == [7; 20_000]);
}
