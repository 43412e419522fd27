//! A service with streams, calls that end only when they are dropped, and a small memory budget.
//!
//! A client gives each call a *tag*. It seeds the call's content, and names its handler in later calls.

use super::Place;
use alloc::rc::Rc;
use alloc::vec::Vec;
use core::cell::RefCell;
use core::future::pending;
use fastrand::Rng;
use futures_util::stream::{self, Stream};
use rel4::ipc::{Caller, SharedMemory};
use rel4::sync::Notify;
use rel4::{Result, process, task};

pub(super) const CAPACITY: usize = 16;
pub(super) const MAX_BYTES: usize = 32 << 10;
const MEMORY: usize = 8 * MAX_BYTES;

#[rel4::service(capacity = CAPACITY, max_bytes = MAX_BYTES, memory = MEMORY)]
pub(super) trait Feed {
    /// Each [`item`] below `count`. Then it ends, or waits for ever.
    async fn items(
        &self,
        caller: Caller,
        tag: u64,
        count: u64,
        ends: bool,
    ) -> impl Stream<Item = (u64, Vec<u8>)>;
    /// Checks the bytes, and returns `length` others after some turns of the executor.
    async fn exchange(&self, caller: Caller, tag: u64, bytes: Vec<u8>, length: usize) -> Vec<u8>;
    /// Keeps the bytes until it is dropped.
    #[drop_with_call]
    async fn keep(&self, caller: Caller, tag: u64, bytes: Vec<u8>);
    /// Returns once its call is cancelled.
    async fn until_cancelled(&self, caller: Caller, tag: u64);
    /// Returns the length.
    async fn measure(&self, memory: SharedMemory) -> usize;

    /// Waits until at least `count` handlers with this tag run.
    #[drop_with_call]
    async fn until_running(&self, tag: u64, count: usize);
    /// Waits until none does.
    #[drop_with_call]
    async fn until_ended(&self, tag: u64);
    /// Waits until a process has no handler and no stream. `None` is the caller.
    #[drop_with_call]
    async fn until_idle(&self, caller: Caller, process: Option<u64>);
}

pub(super) fn content(seed: u64, length: usize) -> Vec<u8> {
    let mut bytes = alloc::vec![0; length];
    Rng::with_seed(seed).fill(&mut bytes);
    bytes
}

/// Some streams fill a batch with their number of items, and others with their bytes.
pub(super) fn item(tag: u64, number: u64) -> (u64, Vec<u8>) {
    let seed = tag.wrapping_add(number);
    let widest = match tag % 4 {
        0 if number.is_multiple_of(16) => MAX_BYTES - 32,
        1 => 300,
        _ => 8,
    };
    (number, content(seed, Rng::with_seed(seed).usize(..widest)))
}

#[derive(Clone, Copy, PartialEq)]
struct Handler {
    process: u64,
    tag: u64,
    bytes: usize,
}

#[derive(Default)]
struct Handlers {
    running: RefCell<Vec<Handler>>,
    changed: Notify,
}

/// Counts as running while it lives.
struct Running(Rc<Handlers>, Handler);

impl Drop for Running {
    fn drop(&mut self) {
        let mut running = self.0.running.borrow_mut();
        let position = running.iter().position(|other| *other == self.1);
        running.swap_remove(position.expect("it has started"));
        self.0.changed.notify_waiters();
    }
}

#[derive(Default)]
struct Source(Rc<Handlers>);

impl Source {
    fn start(&self, Caller { process, .. }: Caller, tag: u64, bytes: &[u8]) -> Running {
        assert!(bytes == content(tag, bytes.len()), "wrong arguments");
        let handler = Handler {
            process,
            tag,
            bytes: bytes.len(),
        };
        let mut running = self.0.running.borrow_mut();
        // The new one is left out: on a closed channel it starts without room, and ends at once.
        let own = running.iter().filter(|other| other.process == process);
        let held: usize = own.map(|other| other.bytes).sum();
        assert!(held <= MEMORY / 2, "a process has {held} bytes");
        running.push(handler);
        self.0.changed.notify_waiters();
        Running(self.0.clone(), handler)
    }

    fn count(&self, which: impl Fn(&&Handler) -> bool) -> usize {
        self.0.running.borrow().iter().filter(which).count()
    }

    async fn until(&self, condition: impl Fn() -> bool) {
        while !condition() {
            self.0.changed.notified().await;
        }
    }
}

impl Feed for Source {
    async fn items(
        &self,
        caller: Caller,
        tag: u64,
        count: u64,
        ends: bool,
    ) -> impl Stream<Item = (u64, Vec<u8>)> {
        stream::unfold(
            (self.start(caller, tag, &[]), 0),
            move |(running, number)| async move {
                if number == count && !ends {
                    pending::<()>().await;
                }
                // An item that is not ready ends its batch.
                if Rng::with_seed(tag ^ number).u64(..1 << (tag >> 60)) == 0 {
                    task::yield_now().await;
                }
                (number < count).then(|| (item(tag, number), (running, number + 1)))
            },
        )
    }

    async fn exchange(&self, caller: Caller, tag: u64, bytes: Vec<u8>, length: usize) -> Vec<u8> {
        let _running = self.start(caller, tag, &bytes);
        for _ in 0..tag % 16 {
            task::yield_now().await;
        }
        content(!tag, length)
    }

    async fn keep(&self, caller: Caller, tag: u64, bytes: Vec<u8>) {
        let _running = self.start(caller, tag, &bytes);
        pending().await
    }

    async fn until_cancelled(&self, caller: Caller, tag: u64) {
        let _running = self.start(caller, tag, &[]);
        rel4::service::cancelled().await;
    }

    async fn measure(&self, memory: SharedMemory) -> usize {
        memory.len()
    }

    async fn until_running(&self, tag: u64, count: usize) {
        self.until(|| self.count(|one| one.tag == tag) >= count)
            .await;
    }

    async fn until_ended(&self, tag: u64) {
        self.until(|| self.count(|one| one.tag == tag) == 0).await;
    }

    async fn until_idle(&self, caller: Caller, process: Option<u64>) {
        let process = process.unwrap_or(caller.process);
        self.until(|| self.count(|one| one.process == process) == 0)
            .await;
    }
}

/// It has little memory, so that it runs out if it keeps what it should have dropped.
pub(super) fn server(place: Place, name: &str) -> process::Builder {
    place.peer("feed").arg(name).serves(name).memory(2 << 20)
}

/// The server's `main`.
pub async fn serve(name: &str) -> Result<u8> {
    match FeedServer::serve(name, Source::default()).await? {}
}
