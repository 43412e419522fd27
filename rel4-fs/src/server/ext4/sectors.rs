//! The disk as `rsext4` addresses it, in sectors.

use super::convert;
use crate::Result;
use crate::block::protocol::SECTOR;
use crate::server::disk::{Block, Blocking};
use crate::server::shared::Shared;
use crate::server::store::pieces;
use alloc::collections::BTreeMap;
use alloc::sync::Arc;
use core::ops::Range;
use core::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use rel4::time::SystemTime;
use rsext4::endian::DiskFormat;
use rsext4::jbd2::jbdstruct::{
    JBD2_BLOCKTYPE_SUPERBLOCK_V1, JBD2_BLOCKTYPE_SUPERBLOCK_V2, JBD2_MAGIC,
};
use rsext4::superblock::Ext4Superblock;
use rsext4::{BlockIo, DeviceCapabilities, DeviceGeometry, Ext4Error, Ext4Result, SectorId};
use rsext4::{Clock, Ext4Timestamp, SUPERBLOCK_OFFSET, SUPERBLOCK_SIZE};

const NEEDS_RECOVERY: u32 = Ext4Superblock::EXT4_FEATURE_INCOMPAT_RECOVER;

/// From its first write until [`mark_clean`](Self::mark_clean), the superblock on the disk says that the
/// journal needs a replay. `rsext4` changes that flag through the journal itself, so a power cut could
/// leave it off while the journal has data, which the next mount would then ignore.
pub struct Sectors {
    disk: Blocking,
    is_marked: AtomicBool,
    /// What has been written during [`hold_writes`](Self::hold_writes).
    held: Shared<Option<BTreeMap<u64, Block>>>,
    /// Counts the bytes of the blocks that are written.
    pub written: AtomicUsize,
}

fn bytes(sector: SectorId, count: u32) -> Range<u64> {
    let offset = |sector: u64| sector.saturating_mul(SECTOR as u64);
    offset(sector.raw())..offset(sector.raw().saturating_add(count.into()))
}

fn is_journal_superblock(block: &[u8]) -> bool {
    let kinds = [JBD2_BLOCKTYPE_SUPERBLOCK_V1, JBD2_BLOCKTYPE_SUPERBLOCK_V2];
    (kinds.iter())
        .any(|&kind| block.starts_with([JBD2_MAGIC, kind].map(u32::to_be_bytes).as_flattened()))
}

impl Sectors {
    pub fn new(disk: Blocking) -> Self {
        Self {
            disk,
            is_marked: AtomicBool::new(false),
            held: Shared::new(None),
            written: AtomicUsize::new(0),
        }
    }

    pub fn block_bytes(&self) -> usize {
        self.disk.block_bytes()
    }

    /// Runs `operation` on a copy of the disk, and returns the blocks that it wrote.
    pub fn hold_writes(
        &self,
        operation: impl FnOnce() -> Ext4Result<()>,
    ) -> Ext4Result<BTreeMap<u64, Block>> {
        self.held.with(|held| *held = Some(BTreeMap::new()));
        let outcome = operation();
        let held = self.held.with(Option::take);
        outcome.map(|()| held.unwrap_or_default())
    }

    pub fn read_block(&self, number: u64) -> Result<Block> {
        let held = self.held.with(|held| held.as_ref()?.get(&number).cloned());
        held.map_or_else(|| self.disk.read(number), Ok)
    }

    fn write_block(&self, number: u64, block: Block) -> Result<()> {
        match self
            .held
            .with(|held| held.as_mut().map(|held| held.insert(number, block.clone())))
        {
            Some(_) => Ok(()),
            None => self.disk.write(number, block),
        }
    }

    /// The block that has the superblock, and its place there.
    fn superblock(&self) -> (u64, Range<usize>) {
        let bytes = SUPERBLOCK_OFFSET..SUPERBLOCK_OFFSET + SUPERBLOCK_SIZE as u64;
        (pieces(bytes, self.block_bytes()).next()).expect("it is not empty")
    }

    fn set_flag(&self, block: &mut [u8], needs_recovery: bool) {
        let bytes = &mut block[self.superblock().1];
        let mut superblock = Ext4Superblock::from_disk_bytes(bytes);
        superblock.s_feature_incompat &= !NEEDS_RECOVERY;
        if needs_recovery && superblock.has_journal() {
            superblock.s_feature_incompat |= NEEDS_RECOVERY;
        }
        superblock.update_checksum();
        superblock.to_disk_bytes(bytes);
    }

    fn mark(&self, needs_recovery: bool) -> Result<()> {
        let number = self.superblock().0;
        let mut block = Arc::unwrap_or_clone(self.read_block(number)?);
        self.set_flag(&mut block, needs_recovery);
        self.disk.flush()?;
        self.disk.write(number, Arc::new(block))?;
        self.is_marked.store(needs_recovery, Relaxed);
        self.disk.flush()
    }

    /// For after an unmount, when the journal is empty.
    pub fn mark_clean(&self) -> Result<()> {
        match self.is_marked.load(Relaxed) {
            true => self.mark(false),
            false => Ok(()),
        }
    }

    fn read_bytes(&self, mut buffer: &mut [u8], bytes: Range<u64>) -> Result<()> {
        for (number, within) in pieces(bytes, self.block_bytes()) {
            let (piece, rest) = buffer.split_at_mut(within.len());
            piece.copy_from_slice(&self.read_block(number)?[within]);
            buffer = rest;
        }
        Ok(())
    }

    fn write_bytes(&self, mut buffer: &[u8], bytes: Range<u64>) -> Result<()> {
        if !self.is_marked.load(Relaxed) {
            self.mark(true)?;
        }
        // After a replay, `rsext4` 0.9 empties the journal without first flushing what it has replayed.
        if is_journal_superblock(buffer) {
            self.disk.flush()?;
        }
        let superblock = self.superblock().0;
        for (number, within) in pieces(bytes, self.block_bytes()) {
            let (piece, rest) = buffer.split_at(within.len());
            let mut block = if piece.len() == self.block_bytes() {
                piece.to_vec()
            } else {
                let mut block = Arc::unwrap_or_clone(self.read_block(number)?);
                block[within].copy_from_slice(piece);
                block
            };
            if number == superblock {
                self.set_flag(&mut block, true);
            }
            self.write_block(number, Arc::new(block))?;
            self.written.fetch_add(self.block_bytes(), Relaxed);
            buffer = rest;
        }
        Ok(())
    }
}

/// The lower interface of `rsext4` takes the time from the device.
impl Clock for &Sectors {
    fn now(&self) -> Ext4Result<Ext4Timestamp> {
        Ok(convert::timestamp(SystemTime::now()).unwrap_or(Ext4Timestamp::new(0, 0)))
    }
}

impl BlockIo for &Sectors {
    fn read(&mut self, buffer: &mut [u8], sector: SectorId, count: u32) -> Ext4Result<()> {
        (self.read_bytes(buffer, bytes(sector, count))).map_err(|_| Ext4Error::io())
    }

    fn write(&mut self, buffer: &[u8], sector: SectorId, count: u32) -> Ext4Result<()> {
        (self.write_bytes(buffer, bytes(sector, count))).map_err(|_| Ext4Error::io())
    }

    fn flush(&mut self) -> Ext4Result<()> {
        self.disk.flush().map_err(|_| Ext4Error::io())
    }

    fn geometry(&self) -> DeviceGeometry {
        DeviceGeometry::new(SECTOR as u32, self.disk.geometry().bytes / SECTOR as u64)
    }

    fn capabilities(&self) -> DeviceCapabilities {
        DeviceCapabilities {
            read_only: self.disk.geometry().is_read_only,
            flush: true,
            ..DeviceCapabilities::default()
        }
    }
}
