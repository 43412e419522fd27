//! The disk behind its cache: the tasks that read missing blocks and write changed ones.

mod blocking;
mod cache;

pub use blocking::Blocking;
pub use cache::Block;

use super::shared::Shared;
use super::wait::until;
use crate::block::client::Client;
use crate::block::protocol::{DEPTH, Geometry, MAX_TRANSFER};
use crate::{Error, Result};
use alloc::boxed::Box;
use alloc::sync::Arc;
use alloc::vec::Vec;
use cache::{Batch, Cache};
use futures_util::{StreamExt, stream};
use rel4::sync::Notify;
use rsext4::endian::DiskFormat;
use rsext4::superblock::Ext4Superblock;
use rsext4::{SUPERBLOCK_OFFSET, SUPERBLOCK_SIZE};

/// A change waits to start while more than this is not on the disk.
const UNWRITTEN_BYTES: usize = 6 << 20;
/// A read waits to start while more than this is being read, or a quarter of the cache.
const LOADING_BYTES: usize = 4 << 20;
/// The rest of the device's queue stays free for reads.
const WRITES_IN_FLIGHT: usize = 2 * DEPTH / 3;

/// A read of consecutive blocks.
struct Load {
    outcome: Shared<Option<Result<()>>>,
    done: Notify,
}

/// What both threads use.
struct Common {
    cache: Shared<Cache<Load>>,
    batch_ended: Notify,
    block_bytes: usize,
    geometry: Geometry,
}

async fn finish(loads: Vec<Arc<Load>>) -> Result<()> {
    for load in loads {
        until(&load.done, || load.outcome.with(|outcome| *outcome)).await?;
    }
    Ok(())
}

pub struct Disk {
    client: Client,
    common: &'static Common,
    batch_written: Notify,
    load_ended: Notify,
    loading_limit: usize,
}

impl Disk {
    /// Attaches to the driver for good. The cache's blocks have the size of the file system's.
    pub async fn open(driver: &str, cache_bytes: usize) -> Result<&'static Self> {
        let client = Client::attach(driver).await?;
        if client.geometry.bytes < SUPERBLOCK_OFFSET + SUPERBLOCK_SIZE as u64 {
            return Err(Error::Damaged);
        }
        let superblock = client.read(SUPERBLOCK_OFFSET, 1, SUPERBLOCK_SIZE).await?;
        let superblock = Ext4Superblock::from_disk_bytes(&superblock[0]);
        let block_bytes = match superblock.checked_block_size() {
            _ if !superblock.is_valid() => return Err(Error::Damaged),
            bytes => bytes.map_err(|_| Error::Unsupported)? as usize,
        };
        let common = Box::leak(Box::new(Common {
            cache: Shared::new(Cache::new(block_bytes, cache_bytes)),
            batch_ended: Notify::new(),
            block_bytes,
            geometry: client.geometry,
        }));
        let disk = &*Box::leak(Box::new(Self {
            client,
            common,
            batch_written: Notify::new(),
            load_ended: Notify::new(),
            loading_limit: LOADING_BYTES.min(cache_bytes / 4),
        }));
        rel4::spawn(disk.write_batches());
        Ok(disk)
    }

    pub fn block_bytes(&self) -> usize {
        self.common.block_bytes
    }

    pub fn geometry(&self) -> Geometry {
        self.common.geometry
    }

    pub async fn driver_gone(&self) -> Error {
        self.client.gone().await
    }

    /// The blocks of these numbers, if all are in the cache.
    pub fn cached(&self, numbers: impl Iterator<Item = u64>) -> Option<Vec<Block>> {
        (self.common.cache).with(|cache| numbers.map(|number| cache.get(number)).collect())
    }

    /// Reads those of these blocks that are not in the cache, all at once. They may be evicted again before
    /// the caller looks, but a handler that is not polled then keeps none of them.
    pub async fn load(&'static self, numbers: &[u64]) -> Result<()> {
        until(&self.load_ended, || self.can_load().then_some(())).await;
        finish(self.start_loads(numbers)).await
    }

    /// Starts to read blocks that may be needed soon, unless the disk is busy. Returns whether it did.
    pub fn read_ahead(&'static self, numbers: &[u64]) -> bool {
        self.can_load().then(|| self.start_loads(numbers)).is_some()
    }

    fn can_load(&self) -> bool {
        self.common.cache.with(|cache| cache.loading_bytes()) < self.loading_limit
    }

    /// Returns the loads that these blocks wait for, also those that had begun.
    fn start_loads(&'static self, mut numbers: &[u64]) -> Vec<Arc<Load>> {
        let mut loads = Vec::new();
        self.common.cache.with(|cache| {
            while let Some(&first) = numbers.first() {
                let consecutive =
                    (numbers.iter().zip(first..)).take(MAX_TRANSFER / self.block_bytes());
                let is_missing = |number| cache.load_of(number).is_none() && !cache.has(number);
                let count = consecutive
                    .take_while(|&(&number, next)| number == next && is_missing(number))
                    .count();
                if count > 0 {
                    let load = Arc::new(Load {
                        outcome: Shared::new(None),
                        done: Notify::new(),
                    });
                    numbers[..count]
                        .iter()
                        .for_each(|&number| cache.start_load(number, &load));
                    rel4::spawn(self.run_load(load, first, count));
                }
                loads.extend(cache.load_of(first).cloned());
                numbers = &numbers[count.max(1)..];
            }
        });
        loads.dedup_by(|one, other| Arc::ptr_eq(one, other));
        loads
    }

    async fn run_load(&self, load: Arc<Load>, first: u64, count: usize) {
        let offset = first.saturating_mul(self.block_bytes() as u64);
        let read = self.client.read(offset, count, self.block_bytes()).await;
        let outcome = read.as_ref().map(drop).map_err(|error| *error);
        let mut blocks = read.into_iter().flatten().map(Arc::new);
        self.common.cache.with(|cache| {
            (first..)
                .take(count)
                .for_each(|number| cache.finish_load(number, &load, blocks.next()));
        });
        load.outcome.with(|own| *own = Some(outcome));
        load.done.notify_waiters();
        self.load_ended.notify_waiters();
    }

    async fn wait(&self, is_done: impl Fn(&Cache<Load>) -> bool) -> Result<()> {
        let look = |cache: &mut Cache<Load>| match cache.check() {
            Ok(()) => is_done(cache).then_some(Ok(())),
            failure => Some(failure),
        };
        until(&self.batch_written, || self.common.cache.with(look)).await
    }

    /// Waits until there is room for a change. It fails once a write has.
    pub async fn room(&self) -> Result<()> {
        self.wait(|cache| cache.unwritten_bytes() <= UNWRITTEN_BYTES)
            .await
    }

    /// Waits until all that has been written so far is safe from a power cut.
    pub async fn flush(&self) -> Result<()> {
        let batches = self.common.cache.with(Cache::flush);
        self.common.batch_ended.notify_one();
        self.wait(|cache| cache.has_written(batches)).await
    }

    async fn write_batches(&self) {
        loop {
            let Some(batch) = self.common.cache.with(Cache::take_batch) else {
                self.common.batch_ended.notified().await;
                continue;
            };
            let outcome = self.write_batch(&batch).await;
            self.common
                .cache
                .with(|cache| cache.finish_batch(batch, outcome));
            self.batch_written.notify_waiters();
            // Later batches must not reach the disk without this one.
            if let Err(error) = outcome {
                return log::error!("the file system takes no more changes: {error}");
            }
        }
    }

    async fn write_batch(&self, batch: &Batch) -> Result<()> {
        let blocks = Vec::from_iter(&batch.blocks);
        let runs = blocks.chunk_by(|(before, _), (after, _)| **before + 1 == **after);
        let writes = runs
            .flat_map(|run| run.chunks(MAX_TRANSFER / self.block_bytes()))
            .map(|run| {
                let offset = run[0].0 * self.block_bytes() as u64;
                self.client
                    .write(offset, run.iter().map(|(_, block)| block.as_slice()))
            });
        // All of them run to their end, also after an error.
        let outcomes = stream::iter(writes).buffer_unordered(WRITES_IN_FLIGHT);
        outcomes
            .fold(Ok(()), async |first, next| first.and(next))
            .await?;
        match batch.ends_in_flush {
            true => self.client.flush().await,
            false => Ok(()),
        }
    }
}
