//! What the disk holds after a shutdown, a power cut or damage.

use std::thread;
use std::time::{Duration, Instant};

use cargo_rel4::Ending;

use crate::client::{encode, random_bytes};
use crate::disk::Disk;
use crate::server::Server;
use crate::workload::Workload;

const LOG: &str = "redis.log";
/// Bytes per second.
const SLOW_DISK: usize = 50_000;

fn cut_the_power(times: usize, cores: &str) {
    let (disk, workload) = (Disk::new("64M"), Workload::default());
    for _ in 0..times {
        let mut server = disk.boot(cores);
        workload.check(&mut server.client());
        workload.run(server.0.address, || server.0.kill());
        disk.assert_clean_after_replay();
    }
    let server = disk.boot(cores);
    workload.check(&mut server.client());
    server.shut_down();
    disk.assert_clean();
}

#[test]
fn a_power_cut_loses_nothing_that_a_client_has_seen() {
    cut_the_power(2, "1");
}

#[test]
fn data_and_expiries_survive_compaction_shutdown_and_a_faulty_disk() {
    let disk = Disk::new("64M");
    let server = disk.boot("1");
    let mut client = server.client();
    client.expect("set long 1 ex 1000", "+OK");
    client.expect("hset hash field 1", ":1");
    client.expect("xadd stream 1 a b c d", "$3 1-0");
    for seed in 0..30 {
        assert_eq!(client.set("value", &random_bytes(seed, 100_000)), "+OK");
        assert!(client.info("aof_current_size") < (1 << 20) + 201_000);
    }
    assert_eq!(client.info("aof_rewrites"), 2);
    client.expect("xadd stream 1-* e f", "$3 1-1");
    client.expect("set short 1 px 1500", "+OK");
    let expiry = Instant::now() + Duration::from_millis(1500);
    server.shut_down();
    disk.assert_clean();

    // The time passes while the machine is off.
    thread::sleep(expiry - Instant::now());
    let mut server = disk.boot_faulty(LOG, SLOW_DISK, &["--shutdown-timeout", "1"]);
    a_failed_write_restarts_the_file_server(&mut server);
    let mut client = server.client();
    client.expect("exists short", ":0");
    assert!((1..999_000).contains(&client.ask("pttl long").number()));
    client.expect("hget hash field", "$1 1");
    let entries = "*2 *2 $3 1-0 *4 $1 a $1 b $1 c $1 d *2 $3 1-1 *2 $1 e $1 f";
    client.expect("xrange stream - +", entries);
    client.expect_value("value", &random_bytes(29, 100_000));
    shutdown_gives_up_on_a_slow_disk(server, &disk);
}

fn a_failed_write_restarts_the_file_server(server: &mut Server) {
    let mut client = server.client();
    let reply = client.ask("set failed 1").text();
    assert!(reply.starts_with("-ERR the store ended"), "{reply}");
    server.until_printed("the disk has failed", 1);
    server.until_printed("redis-store: read", 2);
    client.expect("incr later", ":1");
    assert_eq!(server.0.console.matches("restarting").count(), 1);
}

fn shutdown_gives_up_on_a_slow_disk(mut server: Server, disk: &Disk) {
    // The disk needs over a minute for this.
    let (text, mut writer) = ("never acknowledged", server.client());
    let value = text.repeat(64 * SLOW_DISK / text.len());
    writer
        .send(encode(&[b"set", b"large", value.as_bytes()]))
        .unwrap();
    disk.until_written(text);
    let mut client = server.client();
    client.send("shutdown\r\n").unwrap();
    assert_eq!(server.0.wait().unwrap(), Ending::Exited(1));
    assert!(server.0.console.contains("has not finished in time"));
    disk.assert_clean_after_replay();
}

mod slow {
    use super::*;

    #[test]
    fn many_power_cuts_on_several_cores_lose_nothing() {
        cut_the_power(6, "3");
    }

    #[test]
    fn a_torn_tail_is_cut_off_and_other_damage_is_refused() {
        let disk = Disk::new("32M");
        let server = disk.boot("1");
        for request in ["set first 1", "set second 2"] {
            server.client().expect(request, "+OK");
        }
        server.shut_down();
        let log = disk.read(LOG);

        // The header, the empty snapshot and the first write take 20, 32 and 48 bytes.
        for (byte, cause) in [(8, "it has version 2 "), (140, "it is damaged at byte 100")] {
            let mut damaged = log.clone();
            damaged[byte] ^= 3;
            disk.write(LOG, &damaged);
            let error = Server::try_start(&disk.settings(), &[])
                .err()
                .unwrap()
                .to_string();
            assert!(
                error.contains(cause) && error.contains("status 1"),
                "{error}"
            );
            assert_eq!(disk.read(LOG), damaged);
            disk.assert_clean();
        }

        disk.write(LOG, &log[..140]);
        disk.write("redis.log.new", b"a snapshot that was never finished");
        let server = disk.boot("1");
        assert!(server.0.console.contains("a torn tail of 40 bytes"));
        server.client().expect("mget first second", "*2 $1 1 $-1");
        server.shut_down();
        assert_eq!(disk.read(LOG).len(), 100 + 32);
    }
}
