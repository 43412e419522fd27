//! Reading a file on the main thread, straight from the disk's cache. So any number of reads can wait for the disk.

use super::inodes::Node;
use crate::server::disk::{Block, Disk};
use crate::server::store::pieces;
use crate::{Error, Result};
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::ops::Range;
use rsext4::FileExtent;

/// A file that is read in order is fetched this far ahead, half of that at a time.
const READ_AHEAD: u64 = 512 << 10;

/// The extent that has the byte at `offset` of its file, unless that lies in a hole.
pub fn extent_at(extents: &[FileExtent], offset: u64) -> Option<&FileExtent> {
    let before = extents.partition_point(|extent| extent.logical_start <= offset);
    let last = extents[..before].last();
    last.filter(|extent| offset - extent.logical_start < extent.length)
}

/// Where a file's bytes were at one time.
pub struct Layout {
    extents: Arc<[FileExtent]>,
    length: u64,
    shortenings: u64,
}

impl Layout {
    /// `None` if the file's extents are not in memory.
    pub fn of(file: &Node) -> Option<Self> {
        file.state.with(|state| {
            Some(Self {
                extents: state.extents.clone()?,
                length: state.metadata.length,
                shortenings: state.shortenings,
            })
        })
    }

    /// For each block of the file that these bytes touch: its number on the disk unless it is a hole,
    /// and their place in it.
    fn blocks(
        &self,
        bytes: Range<u64>,
        size: usize,
    ) -> impl Iterator<Item = (Option<u64>, Range<usize>)> {
        pieces(bytes.start..bytes.end.min(self.length), size).map(move |(index, within)| {
            let offset = index * size as u64;
            let extent = extent_at(&self.extents, offset);
            let on_disk =
                extent.map(|extent| extent.physical_start + (offset - extent.logical_start));
            (on_disk.map(|offset| offset / size as u64), within)
        })
    }

    fn numbers(&self, bytes: Range<u64>, size: usize) -> impl Iterator<Item = u64> {
        self.blocks(bytes, size).filter_map(|(number, _)| number)
    }

    /// Reads those of the bytes that the file has. `None` if it was shortened meanwhile.
    pub async fn read(
        &self,
        disk: &'static Disk,
        file: &Node,
        bytes: Range<u64>,
    ) -> Result<Option<Vec<u8>>> {
        let size = disk.block_bytes();
        self.read_ahead(disk, file, &bytes);
        let numbers = || self.numbers(bytes.clone(), size);
        let blocks = loop {
            match disk.cached(numbers()) {
                Some(blocks) => break blocks,
                None => disk.load(&Vec::from_iter(numbers())).await?,
            }
        };
        match file.state.with(|state| state.shortenings) == self.shortenings {
            true => self.assemble(bytes, size, &blocks).map(Some),
            false => Ok(None),
        }
    }

    fn assemble(&self, bytes: Range<u64>, size: usize, blocks: &[Block]) -> Result<Vec<u8>> {
        let mut all =
            Vec::with_capacity(bytes.end.min(self.length).saturating_sub(bytes.start) as usize);
        let mut blocks = blocks.iter();
        for (number, within) in self.blocks(bytes, size) {
            match number {
                Some(_) => all.extend_from_slice(&blocks.next().ok_or(Error::Io)?[within]),
                None => all.resize(all.len() + within.len(), 0),
            }
        }
        Ok(all)
    }

    fn read_ahead(&self, disk: &'static Disk, file: &Node, bytes: &Range<u64>) {
        let (last_end, mut fetched) = file.progress.with(|progress| *progress);
        if bytes.start != last_end || bytes.start == 0 {
            fetched = bytes.start;
        } else if fetched < bytes.end.saturating_add(READ_AHEAD / 2) {
            let ahead = fetched.max(bytes.start)..bytes.end.saturating_add(READ_AHEAD);
            if disk.read_ahead(&Vec::from_iter(
                self.numbers(ahead.clone(), disk.block_bytes()),
            )) {
                fetched = ahead.end;
            }
        }
        file.progress
            .with(|progress| *progress = (bytes.end, fetched));
    }
}
