//! A store for the host's tests, whose log is a `Vec` and whose clock the test sets.

use crate::commands;
use crate::data::{Keyspace, Size};
use crate::log::{self, ReplayError, Replayed};
use crate::resp::{Encoder, Parser};
use crate::transaction::{Context, Transaction};
use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;
use core::convert::Infallible;
use futures_util::FutureExt;

pub const GENERATION: u32 = 3;

pub struct Database {
    pub keyspace: Keyspace,
    pub context: Context,
    pub log: Vec<u8>,
}

impl Database {
    pub fn new() -> Self {
        let (memory, disk) = (usize::MAX, usize::MAX);
        Self {
            keyspace: Keyspace::default(),
            context: Context {
                now: 1_000_000,
                limit: Size { memory, disk },
                is_read_only: false,
                log: log::Status::default(),
            },
            log: log::file_header(GENERATION).into(),
        }
    }

    /// Runs inline requests, with `;` between them, as one record. The replies' lines have spaces between them.
    pub fn run(&mut self, requests: &str) -> String {
        let seed = self.log.len() as u64;
        let mut transaction = Transaction::new(&mut self.keyspace, self.context, seed);
        let replies = commands::run(&mut transaction, &mut &batch(requests)[..]);
        let (record, _) = transaction.record();
        if !record.is_empty() {
            self.log
                .extend(record.seal(GENERATION, self.log.len() as u64));
        }
        let text = String::from_utf8(Encoder::new(replies).flatten().collect()).unwrap();
        text.trim_end().replace("\r\n", " ")
    }
}

pub fn batch(requests: &str) -> Vec<u8> {
    let parse = |line| Parser::default().next(&mut format!("{line}\n").as_bytes());
    (requests
        .split(';')
        .flat_map(|line| parse(line).unwrap().unwrap()))
    .collect()
}

pub fn replay(log: &[u8]) -> Result<Replayed, ReplayError<Infallible>> {
    log::replay(log).now_or_never().unwrap()
}

/// A few requests that change few keys, so that they often meet each other's types and expiries.
pub fn random_requests(random: &mut fastrand::Rng) -> String {
    const FORMS: &str = "set K N,set K N px N,set K N keepttl,incr K,mset K N K N,del K K,pexpire K N,\
        persist K,lpush K N N,rpush K N,lpop K,rpop K N,sadd K N N,srem K N,spop K,spop K N,\
        hset K N N N N,hdel K N N,zadd K N N N N,zrem K N,zpopmin K N,xadd K * N N N N,xadd K N-N N N";
    let forms = Vec::from_iter(FORMS.split(','));
    let requests = Vec::from_iter((0..random.usize(1..6)).map(|_| match random.u8(..) {
        0 => "flushall",
        _ => forms[random.usize(..forms.len())],
    }));
    let fill = |letter| match letter {
        'K' => random.char('a'..='f'),
        'N' => random.char('0'..='4'),
        other => other,
    };
    requests.join(";").chars().map(fill).collect()
}
