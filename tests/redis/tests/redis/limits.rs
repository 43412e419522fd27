//! Large values, greedy clients, and a memory or a disk that is full.

use crate::client::{Client, random_bytes};
use crate::disk::Disk;
use crate::server::Server;

const MIB: usize = 1 << 20;
const DISK_FULL: &str = "-MISCONF Errors writing to the AOF file: No space left on device";

/// Sets the keys `0`, `1` and so on until that gives `error`, and returns how many it has set.
fn fill(client: &mut Client, length: usize, error: &str) -> u64 {
    let mut count = 0;
    loop {
        match client.set(&count.to_string(), &random_bytes(count, length)) {
            reply if reply == "+OK" => count += 1,
            reply => break assert_eq!(reply, error),
        }
    }
    client.expect(&format!("exists {count}"), ":0");
    count
}

#[test]
fn a_full_memory_refuses_writes_until_there_is_room() {
    let server = Server::try_start(&[], &["--maxmemory", "1"]).unwrap();
    let mut client = server.client();
    let error = "-OOM command not allowed when used memory > 'maxmemory'.";
    assert_eq!(fill(&mut client, 100_000, error), 10);
    client.expect_value("9", &random_bytes(9, 100_000));
    client.expect("del 0", ":1");
    assert_eq!(client.set("again", &[0; 100_000]), "+OK");

    // What is only announced takes no memory, and what is too large is refused before it is sent.
    let announce = |length: usize| {
        let mut client = server.client();
        let start = format!("ping\r\n*3\r\n$3\r\nset\r\n$1\r\nk\r\n${length}\r\nx");
        client.send(start).unwrap();
        assert_eq!(client.receive().unwrap().text(), "+PONG");
        client
    };
    let _idle = Vec::from_iter((0..100).map(|_| announce(16 * MIB)));
    assert_eq!(client.set("again", &[1; 100_000]), "+OK");
    let error = "-ERR Protocol error: invalid bulk length: a value has at most 16 MiB";
    assert_eq!(announce(16 * MIB + 1).receive().unwrap().text(), error);
    server.shut_down();
}

mod slow {
    use super::*;

    #[test]
    fn a_value_of_16_mib_survives_a_power_cut() {
        let (disk, value) = (Disk::new("64M"), random_bytes(1, 16 * MIB));
        let mut server = disk.boot("1");
        assert_eq!(server.client().set("large", &value), "+OK");
        server.0.kill();
        let server = disk.boot("1");
        // Clients that never read it hold up nobody.
        let mut idle = [(); 3].map(|()| server.client());
        (idle.iter_mut()).for_each(|client| client.send("get large\r\n").unwrap());
        server.client().expect_value("large", &value);
        // A client that sends it all before it reads gets the error too.
        let reply = server.client().set("larger", &vec![0; 16 * MIB + 1]);
        assert!(reply.ends_with("a value has at most 16 MiB"), "{reply}");
        server.shut_down();
    }

    #[test]
    fn a_subscriber_that_does_not_read_is_disconnected() {
        let server = Server::start(&[]);
        let (mut slow, mut publisher) = (server.client(), server.client());
        slow.expect("subscribe news", "*3 $9 subscribe $4 news :1");
        let message = vec![0; MIB];
        let mut publish = || publisher.call(&[b"publish", b"news", &message]).number();
        let delivered = (0..100).take_while(|_| publish() == 1).count();
        assert!((32..100).contains(&delivered), "{delivered} messages");
        assert!(slow.until_closed() < delivered * MIB);
        server.shut_down();
    }

    #[test]
    fn a_full_disk_refuses_writes_until_there_is_room() {
        let disk = Disk::new("32M");
        let mut server = disk.boot("1");
        let mut client = server.client();
        let count = fill(&mut client, 500_000, DISK_FULL);
        assert!(count >= 8, "only {count} values fit");
        // At the limit, the log still has room to be compacted.
        while client.info("aof_rewrites") < 2 {
            assert_eq!(client.set("0", &random_bytes(0, 500_000)), "+OK");
        }
        client.expect("del 1", ":1");
        assert_eq!(client.set("1", &random_bytes(1, 500_000)), "+OK");
        server.0.kill();
        disk.boot("1").shut_down();

        // With another file on the disk, an append fails, and its changes are taken back.
        // It leaves about 200 KB, beside the file server's reserve of 256 KiB.
        disk.write("other", &vec![1; disk.free_bytes() - 460_000]);
        let server = disk.boot("1");
        let mut client = server.client();
        assert_eq!(client.set("0", &[0; 500_000]), DISK_FULL);
        for key in 0..count {
            client.expect_value(&key.to_string(), &random_bytes(key, 500_000));
        }
        client.expect("flushall", "+OK");
        assert_eq!(client.set("0", &[0; 500_000]), "+OK");
        server.shut_down();
        disk.assert_clean();
    }
}
