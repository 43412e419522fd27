//! `examples/tcp-server`, async and sync.

use std::io::{ErrorKind, Write};
use std::process::Command;
use std::time::Duration;
use std::{fs, thread};

use rel4_network_tests::{Address, Guest, PATIENCE};

use crate::boot;
use crate::client::*;

macro_rules! configurations {
    ($($name:ident: $settings:expr, $arguments:expr;)*) => {$(
        #[test]
        fn $name() {
            serves_every_kind_of_client(&mut boot("tcp-server", &$settings, &$arguments));
        }
    )*};
}

// Without ticks, nothing covers for a lost interrupt or doorbell.
configurations! {
    async_on_one_core: [("uintr", "notify")], [];
    async_on_four_cores_with_aia: [("cores", "4"), ("uintr", "aia"), ("tick", "false")], [];
    sync_on_one_core: [], ["--sync"];
}

fn serves_every_kind_of_client(guest: &mut Guest) {
    let server = guest.address;
    let silent = open_echo(server);
    bulk_transfers(server);
    many_at_once(server);
    churn(server);
    one_who_does_not_read(server);
    round_trip(&silent, b"still here");
    idles(guest);
    guest.check().unwrap();
}

fn bulk_transfers(server: Address) {
    let streams = [1 << 20, 100_000, 1504, 1, 0].map(|length| (open_echo(server), length));
    thread::scope(|scope| {
        for (stream, length) in &streams {
            scope.spawn(|| transfer(stream, &noise(*length, *length)));
        }
    });
}

fn many_at_once(server: Address) {
    let streams = Vec::from_iter((0..256).map(|_| open_echo(server)));
    converse(&streams, 3);
}

/// With those before, there are more connections than the stack has sockets.
fn churn(server: Address) {
    for index in 0..300 {
        let mut stream = open_echo(server);
        match index % 4 {
            0 => transfer(&stream, &noise(index, index)),
            1 => reset(stream),
            // It goes without reading its answer.
            2 => stream.write_all(&noise(index, 5000)).unwrap(),
            _ => (noise(index, 4).chunks(1)).for_each(|byte| round_trip(&stream, byte)),
        }
    }
}

/// It is made to wait, holds up nobody else, and loses nothing.
fn one_who_does_not_read(server: Address) {
    let (mut stalled, other) = (open_echo(server), open_echo(server));
    let socket = socket2::SockRef::from(&stalled);
    socket.set_send_buffer_size(64 << 10).unwrap();
    (stalled.set_write_timeout(Some(Duration::from_millis(300)))).unwrap();
    let (bytes, mut sent) = (noise(7, 32 << 20), 0);
    loop {
        assert!(sent < bytes.len(), "the server takes input without bound");
        match stalled.write(&bytes[sent..]) {
            Ok(count) => sent += count,
            Err(error) if error.kind() == ErrorKind::WouldBlock => break,
            Err(error) => panic!("{error}"),
        }
    }
    round_trip(&other, b"not held up");
    stalled.set_write_timeout(Some(PATIENCE)).unwrap();
    expect(&stalled, &bytes[..sent]);
    transfer(&stalled, b"and on it goes");
}

/// With a connection open, QEMU uses at most 2% of a core.
fn idles(guest: &Guest) {
    if !cfg!(target_os = "linux") {
        return;
    }
    let hundredths = || {
        let stat = fs::read_to_string(format!("/proc/{}/stat", guest.process_id())).unwrap();
        let user_and_system = stat.rsplit(')').next().unwrap().split_whitespace();
        let times = user_and_system.skip(11).take(2);
        times.map(|time| time.parse::<u64>().unwrap()).sum::<u64>()
    };
    eventually("QEMU came to rest", || {
        let before = hundredths();
        thread::sleep(Duration::from_secs(1));
        hundredths() - before <= 2
    });
}

/// While QEMU is stopped, all of them have to wait in its backlog.
#[cfg(target_os = "linux")]
#[test]
fn answers_a_hundred_simultaneous_connects() {
    let guest = boot("tcp-server", &[], &[]);
    let signal = |name| {
        let kill = format!("kill -{name} {}", guest.process_id());
        assert!(
            Command::new("sh")
                .args(["-c", &kill])
                .status()
                .unwrap()
                .success()
        );
    };
    signal("STOP");
    let streams = Vec::from_iter((0..100).map(|_| guest.address.connect().unwrap()));
    signal("CONT");
    converse(&streams, 1);
}

mod slow {
    use super::*;

    configurations! {
        async_on_one_core_with_aia: [("uintr", "aia")], [];
        async_on_four_cores: [("cores", "4"), ("machine", "plic"), ("tick", "false")], [];
        sync_on_four_cores_of_plain_sel4: [("cores", "4"), ("stock-abi", "true")], ["--sync"];
    }

    /// The indices of the device's queues have 16 bits.
    #[test]
    fn goes_on_past_65536_frames_each_way() {
        let guest = boot("tcp-server", &[], &[]);
        let streams = Vec::from_iter((0..64).map(|_| open_echo(guest.address)));
        converse(&streams, 1040);
    }
}
