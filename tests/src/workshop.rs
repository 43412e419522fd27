//! A service with a method for each limit, and for each kind of thing that a call can carry.

use crate::ipc::{Clerk, DeskClient};
use alloc::boxed::Box;
use alloc::collections::BTreeMap;
use alloc::rc::Rc;
use alloc::string::String;
use alloc::vec::Vec;
use core::cell::{Cell, RefCell};
use futures_util::stream::{self, Stream, StreamExt};
use rel4::cap::{Notification, Rights};
use rel4::ipc::{Caller, SharedMemory};
use rel4::memory::Slot;
use rel4::sync::Semaphore;
use rel4::time::{Duration, sleep};
use rel4::{Error, Result};
use serde::{Deserialize, Serialize};

/// The name of the peer's [`Workshop`].
pub const WORKSHOP: &str = "workshop";

/// A chain of this type is nested as deep as it is long.
#[derive(Serialize, Deserialize)]
pub enum Chain {
    /// The last link.
    End,
    /// Any other.
    Link(Box<Chain>),
}

/// Takes a byte or two in a call, and over 4 KiB once it is decoded.
#[derive(Serialize, Deserialize)]
pub struct Wide {
    /// Left out of the call.
    pub padding: Option<[[u64; 32]; 16]>,
    /// Another, for nesting.
    pub next: Option<Box<Wide>>,
}

impl Wide {
    /// This many, each within the last.
    pub fn nested(count: usize) -> Option<Box<Self>> {
        let padding = None;
        (0..count).fold(None, |next, _| Some(Box::new(Self { padding, next })))
    }
}

/// Takes far more memory than its type shows.
#[derive(Serialize, Deserialize)]
pub enum Sparse {
    /// Each map has a node with room for many entries.
    Maps(Vec<BTreeMap<String, String>>),
    /// Each box is large.
    Boxes(Vec<Option<Box<Wide>>>),
    /// A level that takes little stack.
    Within(Box<Sparse>),
}

/// What has happened in a [`Bench`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Counts {
    /// Handlers and streams that have started, and have neither ended nor been dropped.
    pub running: usize,
    /// Handlers that have run to their end.
    pub finished: usize,
    /// The items that streams have made.
    pub items: usize,
    /// The most bytes that the heap has held when a handler looked.
    pub peak_heap: i64,
}

/// The methods that say "held" wait for [`release`](Self::release).
#[rel4::service]
pub trait Workshop {
    /// Lets all held handlers go on, now and later.
    async fn release(&self);
    /// Returns the counts.
    async fn counts(&self) -> Counts;
    /// Returns the connections that have gone, in order, each with the handlers that ran then.
    async fn departed(&self) -> Vec<(u64, usize)>;
    /// Returns who calls, and the number that this server was made with.
    async fn who(&self, caller: Caller) -> (Caller, usize);

    /// Is held, and returns the length.
    async fn store(&self, bytes: Vec<u8>) -> usize;
    /// Is held.
    async fn store_sparse(&self, value: Sparse);
    /// Is held.
    async fn store_memories(&self, memories: Vec<SharedMemory>);
    /// Is held, and returns this many bytes.
    async fn fetch(&self, length: usize) -> Vec<u8>;
    /// Is held, unless it is dropped with its call.
    #[drop_with_call]
    async fn watch(&self);
    /// Ends when its call is cancelled.
    async fn until_cancelled(&self);

    /// Returns the number of links.
    async fn measure(&self, chain: Chain) -> usize;
    /// Returns the number of items.
    async fn count_units(&self, units: Vec<()>) -> usize;
    /// Returns the two as one, after a wait.
    async fn join(&self, text: &str, bytes: &[u8]) -> Result<String>;

    /// The numbers below `count`, each as `width` bytes.
    async fn numbers(&self, count: usize, width: usize) -> impl Stream<Item = Vec<u8>>;
    /// One item, once it is no longer held.
    async fn later(&self) -> impl Stream<Item = u8>;
    /// Shared memory that holds each number below `count`.
    async fn pages(&self, count: u8) -> impl Stream<Item = SharedMemory>;

    /// Signals each notification, and returns a read-only copy of the last.
    async fn signal(&self, notifications: Vec<Slot>) -> Result<Slot>;
    /// Adds 1 to the first byte of the memory, and keeps it.
    async fn increment(&self, memory: SharedMemory) -> Result<()>;
    /// Returns the memory that it has kept, and lets go of it.
    async fn hand_back(&self) -> Option<SharedMemory>;
    /// Adds through the client, and returns the total, who the desk says calls, and the client.
    async fn add_at(&self, desk: DeskClient, amount: u64) -> Result<(u64, Caller, DeskClient)>;
    /// A desk of the caller's own.
    async fn new_desk(&self) -> DeskClient;

    /// Notes the connection.
    fn disconnected(&self, caller: Caller);
}

/// The implementation.
pub struct Bench {
    number: usize,
    counts: Rc<Cell<Counts>>,
    released: Semaphore,
    departed: RefCell<Vec<(u64, usize)>>,
    kept: Cell<Option<SharedMemory>>,
}

/// Counts as running while it lives.
struct Running(Rc<Cell<Counts>>);

impl Running {
    fn count(&self, change: impl FnOnce(&mut Counts)) {
        let mut counts = self.0.get();
        change(&mut counts);
        counts.peak_heap = counts.peak_heap.max(rel4::stats().heap_bytes);
        self.0.set(counts);
    }

    fn finish(self) {
        self.count(|counts| counts.finished += 1);
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.count(|counts| counts.running -= 1);
    }
}

impl Bench {
    /// `number` tells the servers of one name apart.
    pub fn new(number: usize) -> Self {
        Self {
            number,
            counts: Rc::default(),
            released: Semaphore::new(0),
            departed: RefCell::default(),
            kept: Cell::new(None),
        }
    }

    fn start(&self) -> Running {
        let running = Running(self.counts.clone());
        running.count(|counts| counts.running += 1);
        running
    }

    async fn hold(&self) {
        let running = self.start();
        drop(self.released.acquire().await);
        running.finish();
    }
}

impl Workshop for Bench {
    async fn release(&self) {
        self.released.add_permits(1 << 20);
    }

    async fn counts(&self) -> Counts {
        self.counts.get()
    }

    async fn departed(&self) -> Vec<(u64, usize)> {
        self.departed.borrow().clone()
    }

    async fn who(&self, caller: Caller) -> (Caller, usize) {
        (caller, self.number)
    }

    async fn store(&self, bytes: Vec<u8>) -> usize {
        self.hold().await;
        bytes.len()
    }

    async fn store_sparse(&self, _value: Sparse) {
        self.hold().await;
    }

    async fn store_memories(&self, _memories: Vec<SharedMemory>) {
        self.hold().await;
    }

    async fn fetch(&self, length: usize) -> Vec<u8> {
        self.hold().await;
        alloc::vec![7; length]
    }

    async fn watch(&self) {
        self.hold().await;
    }

    async fn until_cancelled(&self) {
        let running = self.start();
        rel4::service::cancelled().await;
        running.finish();
    }

    async fn measure(&self, chain: Chain) -> usize {
        let links = core::iter::successors(Some(&chain), |chain| match chain {
            Chain::End => None,
            Chain::Link(next) => Some(next),
        });
        links.count() - 1
    }

    async fn count_units(&self, units: Vec<()>) -> usize {
        units.len()
    }

    async fn join(&self, text: &str, bytes: &[u8]) -> Result<String> {
        sleep(Duration::from_millis(1)).await;
        let rest = str::from_utf8(bytes).or(Err(Error::InvalidInput("the bytes are no text")))?;
        Ok([text, rest].concat())
    }

    async fn numbers(&self, count: usize, width: usize) -> impl Stream<Item = Vec<u8>> {
        let running = self.start();
        stream::iter(0..count).map(move |number| {
            running.count(|counts| counts.items += 1);
            alloc::vec![number as u8; width]
        })
    }

    async fn later(&self) -> impl Stream<Item = u8> {
        stream::once(self.hold()).map(|()| 9)
    }

    async fn pages(&self, count: u8) -> impl Stream<Item = SharedMemory> {
        stream::iter(0..count).then(async |number| {
            let memory = SharedMemory::new(1).await.expect("there is memory");
            let mapping = memory.map().await.expect("it can be mapped");
            mapping.write(0, &[number]).expect("it is writable");
            memory
        })
    }

    async fn signal(&self, notifications: Vec<Slot>) -> Result<Slot> {
        let mut last = Err(Error::NotFound("notification"));
        for slot in &notifications {
            last = slot
                .get::<Notification>()
                .ok_or(Error::NotFound("notification"));
            last?.signal();
        }
        Slot::copy(last?, Rights::READ).await
    }

    async fn increment(&self, memory: SharedMemory) -> Result<()> {
        let (mapping, mut first) = (memory.map().await?, [0]);
        self.kept.set(Some(memory));
        mapping.read(0, &mut first)?;
        mapping.write(0, &[first[0] + 1])
    }

    async fn hand_back(&self) -> Option<SharedMemory> {
        self.kept.take()
    }

    async fn add_at(&self, desk: DeskClient, amount: u64) -> Result<(u64, Caller, DeskClient)> {
        Ok((desk.add(amount).await?, desk.who().await?, desk))
    }

    async fn new_desk(&self) -> DeskClient {
        DeskClient::local(Clerk::default())
    }

    fn disconnected(&self, caller: Caller) {
        let running = self.counts.get().running;
        self.departed
            .borrow_mut()
            .push((caller.connection, running));
    }
}

/// The name of the peer's [`Archive`].
pub const ARCHIVE: &str = "archive";

/// A service whose values may be larger than a default child's budget for calls.
#[rel4::service(capacity = 16, max_bytes = 3 << 20)]
pub trait Archive {
    /// Waits a little, and returns the length.
    async fn store(&self, bytes: &[u8]) -> usize;
    /// Returns this many bytes, at once or after a wait.
    async fn load(&self, length: usize, waits: bool) -> Vec<u8>;
}

impl Archive for () {
    async fn store(&self, bytes: &[u8]) -> usize {
        sleep(Duration::from_millis(20)).await;
        bytes.len()
    }

    async fn load(&self, length: usize, waits: bool) -> Vec<u8> {
        if waits {
            sleep(Duration::from_millis(20)).await;
        }
        alloc::vec![0; length]
    }
}
