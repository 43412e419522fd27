//! The store's calls. They pass batches to the [rounds](crate::rounds), and encode the replies.

use crate::rounds::{Batch, Job};
use alloc::collections::BTreeMap;
use alloc::vec::Vec;
use core::cell::RefCell;
use futures_util::{Stream, stream};
use redis_server::heap;
use redis_server::resp::Encoder;
use redis_server::services::{ClientId, Outcome, Store};
use rel4::ipc::Caller;
use rel4::sync::{mpsc, oneshot};

/// What is kept between two calls, by the front end's process and its client.
type Kept<T> = RefCell<BTreeMap<(u64, ClientId), T>>;

pub struct Service {
    jobs: mpsc::Sender<Job>,
    uploads: Kept<Vec<u8>>,
    replies: Kept<Encoder>,
}

impl Service {
    pub fn new(jobs: mpsc::Sender<Job>) -> Self {
        Self {
            jobs,
            uploads: Kept::default(),
            replies: Kept::default(),
        }
    }
}

impl Store for Service {
    async fn run(&self, caller: Caller, client: ClientId, requests: Vec<u8>) -> Outcome {
        let (done, result) = oneshot::channel();
        _ = self.jobs.send(Job::Run(Batch { requests, done })).await;
        let Ok((taken, replies)) = result.await else {
            // The process is ending, and that will fail the call.
            return core::future::pending().await;
        };
        let mut encoder = Encoder::new(replies);
        let (replies, has_more) = (encoder.next().unwrap_or_default(), !encoder.is_done());
        if has_more {
            (self.replies.borrow_mut()).insert((caller.process, client), encoder);
        }
        Outcome {
            taken,
            replies,
            has_more,
        }
    }

    async fn upload(&self, caller: Caller, client: ClientId, length: usize, part: &[u8]) {
        let mut uploads = self.uploads.borrow_mut();
        let batch = uploads.entry((caller.process, client)).or_default();
        // A part that is left out makes the batch too short to be run.
        if heap::reserve(batch, length.saturating_sub(batch.len())).is_ok() {
            batch.extend_from_slice(part);
        }
    }

    async fn run_upload(&self, caller: Caller, client: ClientId, length: usize) -> Option<Outcome> {
        let batch = self.uploads.borrow_mut().remove(&(caller.process, client));
        let batch = batch.filter(|batch| batch.len() == length)?;
        Some(self.run(caller, client, batch).await)
    }

    async fn rest(&self, caller: Caller, client: ClientId) -> impl Stream<Item = Vec<u8>> {
        let encoder = self.replies.borrow_mut().remove(&(caller.process, client));
        stream::iter(encoder.into_iter().flatten())
    }

    async fn watch(&self) {
        core::future::pending().await
    }

    async fn stop(&self) {
        _ = self.jobs.send(Job::Stop).await;
    }

    fn disconnected(&self, caller: Caller) {
        (self.uploads.borrow_mut()).retain(|&(process, _), _| process != caller.process);
        (self.replies.borrow_mut()).retain(|&(process, _), _| process != caller.process);
    }
}
