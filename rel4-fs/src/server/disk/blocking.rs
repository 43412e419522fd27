//! The disk as the ext4 thread sees it. That thread blocks while the main one reads for it.

use super::{Block, Common, Disk, UNWRITTEN_BYTES, finish};
use crate::block::protocol::Geometry;
use crate::server::shared::Shared;
use crate::{Error, Result};
use alloc::boxed::Box;
use alloc::vec::Vec;
use rel4::cap::Notification;
use rel4::sync::mpsc;

/// With a block of the file system's own structures, the next ones are usually needed too.
const READ_AROUND: u64 = 8;
/// A change that has started waits only past this, so that it seldom holds up the thread.
const MOST_UNWRITTEN_BYTES: usize = UNWRITTEN_BYTES + (4 << 20);

enum Request {
    Read(u64),
    Room,
}

/// For one thread at a time.
pub struct Blocking {
    common: &'static Common,
    requests: mpsc::Sender<Request>,
    answer: &'static Shared<Result<Option<Block>>>,
    answered: Notification,
}

impl Blocking {
    /// Starts the task that serves it, on the thread that has `disk`.
    pub async fn new(disk: &'static Disk) -> Result<Self> {
        let answered = rel4::memory::allocate::<Notification>().await?.leak();
        let answer = &*Box::leak(Box::new(Shared::new(Ok(None))));
        let (requests, mut received) = mpsc::channel(1);
        rel4::spawn(async move {
            while let Some(request) = received.recv().await {
                let outcome = match request {
                    Request::Read(number) => read_around(disk, number).await.map(Some),
                    Request::Room => disk.room().await.map(|()| None),
                };
                answer.with(|answer| *answer = outcome);
                answered.signal();
            }
        });
        Ok(Self {
            common: disk.common,
            requests,
            answer,
            answered,
        })
    }

    fn ask(&self, request: Request) -> Result<Option<Block>> {
        self.requests.try_send(request).map_err(|_| Error::Io)?;
        self.answered.wait_blocking();
        self.answer
            .with(|answer| core::mem::replace(answer, Ok(None)))
    }

    pub fn block_bytes(&self) -> usize {
        self.common.block_bytes
    }

    pub fn geometry(&self) -> Geometry {
        self.common.geometry
    }

    pub fn read(&self, number: u64) -> Result<Block> {
        match self.common.cache.with(|cache| cache.get(number)) {
            Some(block) => Ok(block),
            None => self.ask(Request::Read(number))?.ok_or(Error::Io),
        }
    }

    pub fn write(&self, number: u64, block: Block) -> Result<()> {
        let (has_batch, unwritten) = self.common.cache.with(|cache| {
            cache.write(number, block)?;
            Ok::<_, Error>((cache.has_batch(), cache.unwritten_bytes()))
        })?;
        if has_batch {
            self.common.batch_ended.notify_one();
        }
        if unwritten > MOST_UNWRITTEN_BYTES {
            self.ask(Request::Room)?;
        }
        Ok(())
    }

    /// Puts all writes so far before all later ones, without waiting for them.
    pub fn flush(&self) -> Result<()> {
        self.common
            .cache
            .with(|cache| cache.check().map(|()| cache.flush()))?;
        self.common.batch_ended.notify_one();
        Ok(())
    }
}

async fn read_around(disk: &'static Disk, number: u64) -> Result<Block> {
    let blocks = disk.geometry().bytes / disk.block_bytes() as u64;
    disk.read_ahead(&Vec::from_iter(
        number..blocks.min(number.saturating_add(READ_AROUND)),
    ));
    // The fault may lie in one of the other blocks, so the first failure does not count.
    _ = finish(disk.start_loads(&[number])).await;
    loop {
        match disk.common.cache.with(|cache| cache.get(number)) {
            Some(block) => return Ok(block),
            None => finish(disk.start_loads(&[number])).await?,
        }
    }
}
