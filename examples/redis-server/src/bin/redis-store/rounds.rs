//! The store's loop. A *round* runs the batches that wait, flushes their changes, and only then
//! lets their replies go. The batches that arrive meanwhile share the next round, and its flush.
//!
//! Nothing runs during a flush, so no reply can show a change that is not on the disk.

use crate::log::Log;
use alloc::vec::Vec;
use redis_server::commands;
use redis_server::data::{Keyspace, Size, Time};
use redis_server::resp::Reply;
use redis_server::transaction::{Context, Transaction};
use rel4::sync::{mpsc, oneshot};
use rel4::time::{Instant, SystemTime, UNIX_EPOCH};
use rel4_fs::Result;

/// A round takes no further batch once it has this many bytes of them.
const ROUND_BYTES: usize = 1 << 20;

pub enum Job {
    Run(Batch),
    Stop,
}

pub struct Batch {
    pub requests: Vec<u8>,
    pub done: oneshot::Sender<Done>,
}

/// How many bytes of a batch were run, and the replies to those.
type Done = (usize, Vec<Reply>);

pub async fn run(
    mut keyspace: Keyspace,
    mut log: Log,
    max_memory: usize,
    mut jobs: mpsc::Receiver<Job>,
) -> Result<()> {
    let mut now = clock();
    loop {
        let (batches, is_last) = gather(&mut jobs).await;
        // The log could not show that a key had expired at a later time than its next record's.
        now = now.max(clock());
        let mut context = Context {
            now,
            limit: Size {
                memory: max_memory,
                disk: log.max_data(),
            },
            is_read_only: false,
            log: log.status(),
        };
        let results = loop {
            match round(&mut keyspace, &mut log, context, &batches).await? {
                Some(results) => break results,
                // Once more, so that the reads get their answers and the writes their errors.
                None => context.is_read_only = true,
            }
        };
        for (batch, done) in batches.into_iter().zip(results) {
            _ = batch.done.send(done);
        }
        if is_last {
            return log.close(now).await;
        }
    }
}

/// Waits for a job, and takes those behind it. Also says whether the store is to stop after them.
async fn gather(jobs: &mut mpsc::Receiver<Job>) -> (Vec<Batch>, bool) {
    let (mut batches, mut bytes) = (Vec::new(), 0);
    let mut job = jobs.recv().await;
    while let Some(Job::Run(batch)) = job {
        bytes += batch.requests.len();
        batches.push(batch);
        job = (bytes < ROUND_BYTES).then(|| jobs.try_recv()).flatten();
        if job.is_none() {
            return (batches, false);
        }
    }
    (batches, true)
}

/// `None` if the disk is full. Then nothing has changed.
async fn round(
    keyspace: &mut Keyspace,
    log: &mut Log,
    context: Context,
    batches: &[Batch],
) -> Result<Option<Vec<Done>>> {
    let seed = Instant::now().since_boot().as_nanos() as u64;
    let mut transaction = Transaction::new(keyspace, context, seed);
    let results = Vec::from_iter(batches.iter().map(|batch| {
        let mut rest = &batch.requests[..];
        let replies = commands::run(&mut transaction, &mut rest);
        (batch.requests.len() - rest.len(), replies)
    }));
    let (record, keyspace) = transaction.record();
    if log.commit(record, keyspace).await? {
        return Ok(Some(results));
    }
    transaction.roll_back();
    Ok(None)
}

fn clock() -> Time {
    let since_1970 = SystemTime::now().duration_since(UNIX_EPOCH);
    since_1970.map_or(0, |duration| duration.as_millis() as Time)
}
