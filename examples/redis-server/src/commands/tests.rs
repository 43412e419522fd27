//! What needs a clock or limits that the test controls. `tests/redis` has the replies of each command.

use super::*;
use crate::data::Keyspace;
use crate::testing::{Database, batch, random_requests, replay};
use alloc::collections::BTreeSet;
use alloc::string::ToString;

fn refusal(error: Error) -> String {
    format!("-{error}")
}

#[test]
fn the_table_is_sorted_for_its_binary_search() {
    assert!(COMMANDS.is_sorted_by(|first, second| first.name < second.name));
}

#[test]
fn no_command_panics_on_the_arguments_that_its_arity_allows() {
    let words = [
        "k",
        "1",
        "-1",
        "0",
        "ex",
        "*",
        "+",
        "count",
        "9223372036854775807",
        "-9223372036854775808",
    ];
    let (mut database, mut random) = (Database::new(), fastrand::Rng::with_seed(1));
    for _ in 0..10_000 {
        let mut request = random.choice(COMMANDS).unwrap().name.to_string();
        for _ in 0..random.usize(..6) {
            request = format!("{request} {}", random.choice(words).unwrap());
        }
        assert!(!database.run(&request).is_empty());
    }
}

#[test]
fn keys_and_patterns_that_would_take_too_long_are_refused() {
    let (mut database, long) = (Database::new(), "k".repeat(1025));
    assert!(
        database
            .run(&format!("rpush {long} a"))
            .contains("at most 1024 bytes")
    );
    assert!(
        database
            .run(&format!("keys *{long}"))
            .contains("at most 256 bytes")
    );
    assert_eq!(
        database.run(&format!("set {long} a ex 9; dbsize")),
        "+OK :1"
    );
}

#[test]
fn a_key_lasts_until_its_expiry() {
    let mut database = Database::new();
    let set =
        "set a 1 ex 10; incr a; set a 3 keepttl; rpush b x; pexpire b 1500; setex c 1 x; set c y";
    database.run(set);
    assert_eq!(database.run("ttl a; pttl b; ttl c"), ":10 :1500 :-1");
    database.context.now += 1499;
    assert_eq!(database.run("ttl a; pttl b"), ":9 :1");
    database.context.now += 1;
    assert_eq!(
        database.run("ttl b; dbsize; incr b; ttl b"),
        ":-2 :2 :1 :-1"
    );
}

#[test]
fn past_a_limit_only_growth_is_refused() {
    for error in [Error::MaxMemory, Error::DiskFull] {
        let mut database = Database::new();
        database.run("set a 11; rpush list x y; xadd stream * f v");
        let (size, log) = (database.keyspace.size(), database.log.clone());
        match error {
            Error::MaxMemory => database.context.limit.memory = size.memory + 2,
            _ => database.context.limit.disk = size.disk + 2,
        }
        // The first half of this would fit.
        assert_eq!(database.run("mset a 222 b 1"), refusal(error.clone()));
        assert_eq!(database.run("xadd stream * f v"), refusal(error.clone()));
        assert_eq!(database.run("rpush list z"), refusal(error));
        assert_eq!((database.keyspace.size(), &database.log), (size, &log));

        database.context.limit = Default::default();
        assert_eq!(database.run("incr a; lpop list; del a"), ":12 $1 x :1");
    }
}

#[test]
fn a_read_only_transaction_answers_reads() {
    let mut database = Database::new();
    database.run("set a 1");
    database.context.is_read_only = true;
    let expected = format!("{} $1 1", refusal(Error::DiskFull));
    assert_eq!(database.run("del a; get a"), expected);
}

#[test]
fn a_roll_back_restores_the_keyspace() {
    let (mut database, mut random) = (Database::new(), fastrand::Rng::with_seed(2));
    for _ in 0..200 {
        database.run(&random_requests(&mut random));
        let requests = random_requests(&mut random);
        let mut transaction = Transaction::new(&mut database.keyspace, database.context, 0);
        run(&mut transaction, &mut &batch(&requests)[..]);
        transaction.roll_back();
        let logged = replay(&database.log).unwrap().keyspace;
        assert_eq!(database.keyspace, logged, "{requests}");
    }
    database.run("del a b c d e f");
    assert_eq!(database.keyspace, Keyspace::default());
}

#[test]
fn a_batch_stops_when_its_replies_are_long() {
    let mut database = Database::new();
    database.run(&format!("rpush list{}", " x".repeat(BATCH_ELEMENTS / 2)));
    let requests = batch("lrange list 0 -1; lrange list 0 -1; llen list");
    let mut transaction = Transaction::new(&mut database.keyspace, database.context, 0);
    let mut rest = &requests[..];
    assert_eq!(run(&mut transaction, &mut rest).len(), 2);
    assert_eq!(rest, batch("llen list"));
}

#[test]
fn spop_can_take_any_member() {
    let mut database = Database::new();
    let taken = (0..50).map(|_| database.run("sadd s ant bee cat; spop s; del s"));
    assert_eq!(BTreeSet::from_iter(taken).len(), 3);
}

#[test]
fn the_elements_of_nested_replies_count_toward_a_batch() {
    let mut database = Database::new();
    database.run(&format!("xadd s 1{}", " f v".repeat(BATCH_ELEMENTS / 2)));
    assert_eq!(
        database.run("xrange s - +; xlen s"),
        database.run("xrange s - +")
    );
}

#[test]
fn ids_follow_the_clock_and_never_go_back() {
    let mut database = Database::new();
    let twice = "xadd s * f v; xadd s * f v";
    assert_eq!(database.run(twice), "$9 1000000-0 $9 1000000-1");
    database.context.now += 5;
    assert_eq!(database.run(twice), "$9 1000005-0 $9 1000005-1");
    database.run(&format!("xadd s 2000000-{} f v", u64::MAX));
    assert_eq!(database.run(twice), "$9 2000001-0 $9 2000001-1");
}

/// The next cursor, and the keys.
fn scan(database: &mut Database, arguments: &str) -> (String, Vec<String>) {
    let reply = database.run(&format!("scan {arguments}"));
    let words = reply
        .split(' ')
        .filter(|word| !word.starts_with(['*', '$']));
    let mut words = words.map(String::from);
    (words.next().unwrap(), words.collect())
}

#[test]
fn scan_gives_each_lasting_key_once_through_changes_and_restarts() {
    let mut database = Database::new();
    let mut lasting = Vec::from_iter((0..200).map(|number| format!("lasting:{number}")));
    for (number, key) in lasting.iter().enumerate() {
        database.run(&format!("set {key} 1; set other:{number} 1"));
    }
    let (mut cursor, mut found) = ("0".to_string(), Vec::new());
    for call in 0..100 {
        let (next, keys) = scan(&mut database, &format!("{cursor} match lasting:*"));
        assert!(keys.len() <= 10);
        found.extend(keys);
        cursor = next;
        if cursor == "0" {
            break;
        }
        database.run(&format!(
            "del other:{call}; set new:{call} 1; incr lasting:{call}"
        ));
        database.keyspace = replay(&database.log).unwrap().keyspace;
    }
    found.sort();
    lasting.sort();
    assert_eq!((cursor.as_str(), found), ("0", lasting));
}

#[test]
fn one_scan_looks_at_a_bounded_part_of_the_keys() {
    for (keys, digits, most) in [(1100, 4, 1000), (40, 32 << 10, 32)] {
        let mut database = Database::new();
        for number in 0..keys {
            database.run(&format!("set {number:0digits$} 1"));
        }
        let (cursor, found) = scan(&mut database, "0 count 1000000");
        assert_eq!(found.len(), most);
        let none = scan(&mut database, "0 count 1000000 match x");
        assert_eq!(none, (cursor, Vec::new()));
    }
}
