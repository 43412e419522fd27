use super::*;
use crate::data::Keyspace;
use crate::testing::{Database, GENERATION, random_requests, replay};
use alloc::vec::Vec;
use alloc::{format, vec};

fn sample() -> Vec<u8> {
    let lines = include_str!("version-1.hex").lines();
    let digits = lines.flat_map(|line| line.split('#').next().unwrap().trim().as_bytes().chunks(2));
    (digits.map(|pair| u8::from_str_radix(str::from_utf8(pair).unwrap(), 16).unwrap())).collect()
}

fn compacted(keyspace: &Keyspace, time: i64) -> Vec<u8> {
    let mut log = Vec::from(file_header(GENERATION));
    for record in snapshot(keyspace, time) {
        log.extend(record.unwrap().seal(GENERATION, log.len() as u64));
    }
    log
}

/// A log of three records, and where its header and each of them end.
fn three_records() -> (Vec<u8>, [usize; 4]) {
    let mut database = Database::new();
    let ends = ["get a", "set a 1", "rpush b x y", "del a; set c 2"].map(|requests| {
        database.run(requests);
        database.log.len()
    });
    (database.log, ends)
}

#[test]
fn the_sample_of_version_1_is_read() {
    let replayed = replay(&sample()).unwrap();
    assert_eq!(replayed.generation, 7);
    assert_eq!(replayed.length, sample().len() as u64);
    let mut database = Database::new();
    (database.keyspace, database.context.now) = (replayed.keyspace, 4_102_444_799_000);
    for (requests, replies) in [
        ("dbsize; get name; pttl name", ":6 $4 rel4 :1000"),
        ("lrange list 0 -1", "*2 $1 b $1 c"),
        ("smembers set; ttl set", "*1 $1 y :-1"),
        ("hgetall hash", "*2 $1 g $1 2"),
        ("zrange zset 0 -1 withscores", "*2 $1 m $3 1.5"),
        (
            "xlen stream; xrange stream - +",
            ":2 *2 *2 $6 4000-0 *4 $1 a $1 1 $1 b $1 2 *2 $6 4000-1 *2 $1 a $1 3",
        ),
    ] {
        assert_eq!(database.run(requests), replies);
    }
}

#[test]
fn the_log_and_a_snapshot_both_give_the_keyspace_back() {
    for seed in 0..20 {
        let (mut database, mut random) = (Database::new(), fastrand::Rng::with_seed(seed));
        for _ in 0..60 {
            database.context.now += random.i64(0..2);
            database.run(&random_requests(&mut random));
            if random.u8(..20) == 0 {
                database.log = compacted(&database.keyspace, database.context.now);
            }
            let mut replayed = replay(&database.log).unwrap();
            replayed.keyspace.expire(database.context.now);
            assert_eq!(replayed.keyspace, database.keyspace, "seed {seed}");
        }
    }
}

#[test]
fn a_snapshot_has_short_records_and_the_size_that_was_estimated() {
    let (mut database, key) = (Database::new(), "k".repeat(1000));
    for number in 0..300 {
        database.run(&format!("hset {key} {number} {}", "v".repeat(10_000)));
    }
    let keyspace = database.keyspace;
    let lengths = Vec::from_iter(snapshot(&keyspace, 0).map(|record| record.unwrap().len()));
    assert!(lengths.len() == 4 && lengths.iter().all(|&length| length < 1_060_000));
    let log = compacted(&keyspace, 0);
    assert!((log.len()..log.len() + 4096).contains(&keyspace.size().disk));
    assert!(replay(&log).unwrap().keyspace == keyspace);
}

#[test]
fn a_torn_tail_is_left_out() {
    let (log, ends) = three_records();
    for cut in ends[0]..log.len() {
        let whole = ends.into_iter().rfind(|&end| end <= cut).unwrap();
        let next = ends.into_iter().find(|&end| end > cut).unwrap();
        let expected = replay(&log[..whole]).unwrap();
        assert_eq!(expected.length, whole as u64);
        // The file's length can reach the disk without its contents, and a later block without an earlier.
        let (mut no_end, mut no_start) = (log[..next].to_vec(), log[..next].to_vec());
        no_end[cut..].fill(0xaa);
        no_start[whole..=cut].fill(0xaa);
        for torn in [&log[..cut], &no_end, &no_start] {
            assert_eq!(replay(torn).as_ref(), Ok(&expected), "cut at {cut}");
        }
    }
}

#[test]
fn damage_before_the_last_record_is_an_error() {
    let (log, ends) = three_records();
    for (byte, bit) in (0..ends[2]).map(|byte| (byte, byte % 8)) {
        let mut damaged = log.clone();
        damaged[byte] ^= 1 << bit;
        let record = ends.into_iter().rfind(|&end| end <= byte);
        let expected = match byte {
            ..8 => ReplayError::NotALog,
            8..12 => ReplayError::Version(VERSION ^ 1 << (8 * (byte - 8) + bit)),
            _ => ReplayError::Damaged(record.unwrap_or(0) as u64),
        };
        assert_eq!(replay(&damaged), Err(expected));
    }
    assert_eq!(replay(b""), Err(ReplayError::NotALog));
}

#[test]
fn a_record_is_found_after_a_long_gap() {
    // Around the end of the first read.
    for offset in [33, 32, 31, 1, 0].map(|before| 20 + (64 << 10) - before) {
        let mut log = Vec::from(file_header(GENERATION));
        log.resize(offset, 0);
        log.extend(Record::new(0).seal(GENERATION, offset as u64));
        assert_eq!(replay(&log), Err(ReplayError::Damaged(20)));
    }
}

#[test]
fn records_of_another_place_or_file_are_only_a_torn_tail() {
    let (log, _) = three_records();
    let end = log.len() as u64;
    let stale = Record::new(0).seal(GENERATION - 1, end).to_vec();
    for tail in [stale, log.clone(), vec![0; 5000]] {
        assert_eq!(replay(&[&log[..], &tail].concat()).unwrap().length, end);
    }
}

#[test]
fn a_stream_whose_ids_go_back_is_damage() {
    let (mut database, mut other) = (Database::new(), Database::new());
    database.run("xadd s 2 f v");
    let offset = database.log.len() as u64;
    other.log = database.log;
    other.run("xadd s 1 f v");
    assert_eq!(replay(&other.log), Err(ReplayError::Damaged(offset)));
}
