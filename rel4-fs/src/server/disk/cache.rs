//! The disk's blocks in memory, and the order in which changed ones go to the disk. It does no I/O.
//!
//! A write only changes the cache. Writes are gathered in *batches*, and a flush ends one. A batch goes to
//! the disk only when the one before it is there, so the disk sees the order that the journal needs,
//! while nobody who writes or flushes has to wait.

use crate::{Error, Result};
use alloc::collections::{BTreeMap, VecDeque};
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::mem;
use core::num::NonZero;
use lru::LruCache;

/// A batch of this size is ended without a flush, so that the disk can start on it.
const BATCH_BYTES: usize = 1 << 20;

/// A block's contents at one time. A write makes a new one, so readers and batches need no copy.
pub type Block = Arc<Vec<u8>>;

pub struct Batch {
    pub blocks: BTreeMap<u64, Block>,
    pub ends_in_flush: bool,
}

/// `Load` stands for a read from the disk.
pub struct Cache<Load> {
    block_bytes: usize,
    /// The blocks that are the same on the disk.
    clean: LruCache<u64, Block>,
    /// The newest contents of the others.
    dirty: BTreeMap<u64, Block>,
    loading: BTreeMap<u64, Arc<Load>>,
    open_batch: BTreeMap<u64, Block>,
    batches: VecDeque<Batch>,
    /// How many batches have been ended, and how many of them are on the disk.
    ended: u64,
    written: u64,
    /// The blocks in all batches that are not on the disk.
    unwritten: usize,
    needs_flush: bool,
    failure: Option<Error>,
}

impl<Load> Cache<Load> {
    pub fn new(block_bytes: usize, capacity_bytes: usize) -> Self {
        Self {
            block_bytes,
            clean: LruCache::new(
                NonZero::new(capacity_bytes / block_bytes).unwrap_or(NonZero::<usize>::MIN),
            ),
            dirty: BTreeMap::new(),
            loading: BTreeMap::new(),
            open_batch: BTreeMap::new(),
            batches: VecDeque::new(),
            ended: 0,
            written: 0,
            unwritten: 0,
            // A server that died may have left writes that were never flushed.
            needs_flush: true,
            failure: None,
        }
    }

    pub fn get(&mut self, number: u64) -> Option<Block> {
        self.clean
            .get(&number)
            .or_else(|| self.dirty.get(&number))
            .cloned()
    }

    pub fn has(&self, number: u64) -> bool {
        self.clean.contains(&number) || self.dirty.contains_key(&number)
    }

    pub fn load_of(&self, number: u64) -> Option<&Arc<Load>> {
        self.loading.get(&number)
    }

    pub fn loading_bytes(&self) -> usize {
        self.loading.len() * self.block_bytes
    }

    pub fn start_load(&mut self, number: u64, load: &Arc<Load>) {
        self.loading.insert(number, load.clone());
    }

    /// Keeps what `load` has read, unless the block has been written since that started.
    pub fn finish_load(&mut self, number: u64, load: &Arc<Load>, block: Option<Block>) {
        if (self.loading.get(&number)).is_some_and(|own| Arc::ptr_eq(own, load)) {
            self.loading.remove(&number);
            block.and_then(|block| self.clean.put(number, block));
        }
    }

    /// The error of the first batch that could not be written.
    pub fn check(&self) -> Result<()> {
        self.failure.map_or(Ok(()), Err)
    }

    pub fn write(&mut self, number: u64, block: Block) -> Result<()> {
        self.check()?;
        self.clean.pop(&number);
        self.loading.remove(&number);
        self.dirty.insert(number, block.clone());
        self.unwritten += usize::from(self.open_batch.insert(number, block).is_none());
        self.needs_flush = true;
        if self.open_batch.len() * self.block_bytes >= BATCH_BYTES {
            self.end_batch(false);
        }
        Ok(())
    }

    /// Puts all writes so far before all later ones. Returns what to ask [`has_written`](Self::has_written).
    pub fn flush(&mut self) -> u64 {
        if mem::take(&mut self.needs_flush) {
            self.end_batch(true);
        }
        self.ended
    }

    fn end_batch(&mut self, ends_in_flush: bool) {
        let blocks = mem::take(&mut self.open_batch);
        self.batches.push_back(Batch {
            blocks,
            ends_in_flush,
        });
        self.ended += 1;
    }

    pub fn has_written(&self, batches: u64) -> bool {
        self.written >= batches
    }

    /// The memory that waits for the disk. A batch counts as a block, so that they are bounded too.
    pub fn unwritten_bytes(&self) -> usize {
        (self.unwritten + self.batches.len()) * self.block_bytes
    }

    pub fn has_batch(&self) -> bool {
        !self.batches.is_empty()
    }

    /// The next batch to write. Finish it before taking another.
    pub fn take_batch(&mut self) -> Option<Batch> {
        self.batches.pop_front()
    }

    /// After a failure the changed blocks stay, so that reads go on seeing them.
    pub fn finish_batch(&mut self, batch: Batch, outcome: Result<()>) {
        if let Err(error) = outcome {
            self.failure = Some(error);
            return;
        }
        self.unwritten -= batch.blocks.len();
        self.written += 1;
        for (number, block) in batch.blocks {
            if (self.dirty.get(&number)).is_some_and(|newest| Arc::ptr_eq(newest, &block)) {
                self.dirty.remove(&number);
                self.clean.put(number, block);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use alloc::vec;

    const BLOCKS: u64 = 12;
    /// So large that four of them end a batch.
    const BLOCK_BYTES: usize = BATCH_BYTES / 4;

    /// Random writes, flushes, loads and batches, against plain arrays. A block holds one byte here.
    #[test]
    fn reads_see_the_last_write_and_the_disk_sees_each_flush_in_turn() {
        for seed in 0..200 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut cache = Cache::<()>::new(BLOCK_BYTES, 3 * BLOCK_BYTES);
            let (mut newest, mut disk) = ([0; BLOCKS as usize], [0; BLOCKS as usize]);
            let (mut flushes, mut loads) = (BTreeMap::new(), Vec::new());
            for step in 1..=255 {
                let number = random.u64(..BLOCKS);
                match random.u8(..8) {
                    0 | 1 => {
                        cache.write(number, Arc::new(vec![step])).unwrap();
                        newest[number as usize] = step;
                    }
                    2 => _ = flushes.insert(cache.flush(), newest),
                    3 | 4 => {
                        let Some(batch) = cache.take_batch() else {
                            continue;
                        };
                        (batch.blocks.iter())
                            .for_each(|(&number, block)| disk[number as usize] = block[0]);
                        let ends_in_flush = batch.ends_in_flush;
                        cache.finish_batch(batch, Ok(()));
                        let expected = flushes.remove(&cache.written);
                        assert_eq!(expected, ends_in_flush.then_some(disk), "seed {seed}");
                    }
                    5 if !loads.is_empty() => {
                        let (number, load, block) = loads.swap_remove(random.usize(..loads.len()));
                        cache.finish_load(number, &load, Some(block));
                    }
                    _ => match cache.get(number) {
                        Some(block) => {
                            assert_eq!(block[0], newest[number as usize], "seed {seed}")
                        }
                        None => {
                            assert_eq!(
                                disk[number as usize], newest[number as usize],
                                "seed {seed}"
                            );
                            let load = Arc::new(());
                            cache.start_load(number, &load);
                            loads.push((number, load, Arc::new(vec![disk[number as usize]])));
                        }
                    },
                }
            }
        }
    }

    #[test]
    fn after_a_failed_batch_writes_fail_and_reads_go_on() {
        let mut cache = Cache::<()>::new(1024, 1024);
        cache.write(7, Arc::new(vec![1])).unwrap();
        let batches = cache.flush();
        let batch = cache.take_batch().unwrap();
        cache.finish_batch(batch, Err(Error::Io));
        assert!(!cache.has_written(batches));
        assert_eq!(cache.write(7, Arc::new(vec![2])), Err(Error::Io));
        assert_eq!(cache.get(7), Some(Arc::new(vec![1])));
    }
}
