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
        database.run("set a 11; rpush list x y");
        let (size, log) = (database.keyspace.size(), database.log.clone());
        match error {
            Error::MaxMemory => database.context.limit.memory = size.memory + 2,
            _ => database.context.limit.disk = size.disk + 2,
        }
        // The first half of this would fit.
        assert_eq!(database.run("mset a 222 b 1"), refusal(error.clone()));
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
