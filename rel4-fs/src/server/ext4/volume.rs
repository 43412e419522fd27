//! The mounted file system, and when its journal is committed and emptied.

use super::sectors::Sectors;
use super::{convert, recount};
use crate::block::protocol::SECTOR;
use crate::server::store::pieces;
use crate::{Error, Result};
use core::mem;
use core::ops::Range;
use core::sync::atomic::Ordering::Relaxed;
use rsext4::{BlockIo, Ext4Result, FileExtent, FileExtentTarget, InodeNumber, UnlinkOutcome};
use rsext4::{
    DeviceNumber, InodeMetadataUpdate, MountOptions, MountServices, MountedServices, NoopObserver,
};

// With that feature `rsext4` holds data back, which reads from our cache would not see.
#[cfg(target_os = "none")]
const _: () = assert!(
    !rsext4::config::USE_MULTILEVEL_CACHE,
    "rel4-fs needs rsext4 without its default features"
);

/// The journal is emptied after this much has been written to it.
const CHECKPOINT_BYTES: usize = 4 << 20;
/// Bounds a transaction, which waits in memory, and which `rsext4` copies at each change.
const CHANGES_PER_COMMIT: usize = 128;

/// Kept free for trees of extents, and for the names that removing or renaming a file on a full disk needs.
const RESERVED_BLOCKS: u64 = 64;

pub type Mounted = rsext4::Ext4<&'static Sectors, MountedServices<(), NoopObserver>>;

pub struct Volume {
    sectors: &'static Sectors,
    mounted: Result<Mounted>,
    /// Since the last commit: how many changes were made, and whether one has freed blocks.
    changes: usize,
    has_freed: bool,
    /// A directory that needs a [`recount`] before the next commit, and its true count.
    miscounted: Option<(InodeNumber, u64)>,
}

fn mount(sectors: &'static Sectors) -> Result<Mounted> {
    let options = MountOptions {
        readonly: sectors.capabilities().read_only,
        ..MountOptions::read_write()
    };
    let mounted = Mounted::mount(
        sectors,
        MountServices::new(sectors, (), NoopObserver),
        options,
    );
    sectors.written.store(0, Relaxed);
    mounted.map_err(convert::error)
}

impl Volume {
    /// Replays the journal.
    pub fn mount(sectors: &'static Sectors) -> Result<Self> {
        Ok(Self {
            sectors,
            mounted: Ok(mount(sectors)?),
            changes: 0,
            has_freed: false,
            miscounted: None,
        })
    }

    pub fn block_bytes(&self) -> usize {
        self.sectors.block_bytes()
    }

    /// Runs an operation of `rsext4` that changes nothing, or that finishes the last change.
    pub fn call<R>(&mut self, operation: impl FnOnce(&mut Mounted) -> Ext4Result<R>) -> Result<R> {
        operation(self.mounted.as_mut().map_err(|error| *error)?).map_err(convert::error)
    }

    /// Runs an operation that changes the file system.
    pub fn change<R>(
        &mut self,
        operation: impl FnOnce(&mut Mounted) -> Ext4Result<R>,
    ) -> Result<R> {
        self.prepare_change()?;
        self.call(operation)
    }

    fn prepare_change(&mut self) -> Result<()> {
        self.correct_count()?;
        // `rsext4` keeps the journal in memory, searches it for each block, and empties it only when it unmounts.
        if self.sectors.written.load(Relaxed) > CHECKPOINT_BYTES {
            self.remount(|mut mounted| mounted.unmount())?;
        } else if self.changes >= CHANGES_PER_COMMIT {
            self.commit()?;
        }
        self.changes += 1;
        Ok(())
    }

    /// Call this before an operation that writes to new blocks without the journal. `rsext4` gives a freed
    /// block out at once, so a power cut could bring the old file back with the new bytes in it.
    pub fn commit_freed_blocks(&mut self) -> Result<()> {
        match self.has_freed {
            true => self.commit(),
            false => Ok(()),
        }
    }

    pub fn commit(&mut self) -> Result<()> {
        self.correct_count()?;
        self.call(Mounted::sync)?;
        (self.changes, self.has_freed) = (0, false);
        Ok(())
    }

    fn remount(&mut self, unmount: impl FnOnce(Mounted) -> Ext4Result<()>) -> Result<()> {
        let mounted = mem::replace(&mut self.mounted, Err(Error::Io));
        let unmounted = mounted.and_then(|mounted| unmount(mounted).map_err(convert::error));
        self.mounted = unmounted.and_then(|()| mount(self.sectors));
        (self.changes, self.has_freed) = (0, false);
        self.call(|_| Ok(()))
    }

    /// Runs an operation that adds a name to `dir`. `own_sectors` says what it has allocated for a new file.
    pub fn add_name<R>(
        &mut self,
        dir: InodeNumber,
        operation: impl FnOnce(&mut Mounted) -> Ext4Result<R>,
        own_sectors: impl FnOnce(&R) -> u64,
    ) -> Result<R> {
        let sectors_per_block = (self.block_bytes() / SECTOR) as u64;
        let counts = |ext4: &mut Mounted| {
            Ok((
                ext4.inode(dir)?,
                ext4.statfs().free_blocks * sectors_per_block,
            ))
        };
        let (before, free_before) = self.change(counts)?;
        let outcome = self.call(operation)?;
        let (after, free_after) = self.call(counts)?;
        let used = (before.blocks + free_before).saturating_sub(free_after + own_sectors(&outcome));
        self.miscounted =
            (after.size != before.size && after.blocks != used).then_some((dir, used));
        Ok(outcome)
    }

    fn correct_count(&mut self) -> Result<()> {
        let sectors = self.sectors;
        match self.miscounted.take() {
            Some((dir, used)) => {
                self.remount(|mounted| recount::unmount_with_count(mounted, sectors, dir, used))
            }
            None => Ok(()),
        }
    }

    /// Runs an operation that takes a name from `file`.
    ///
    /// With a device's last name, `rsext4` 0.9 takes its number for that of a block to free. So that is
    /// cleared first.
    pub fn take_name<R>(
        &mut self,
        file: InodeNumber,
        operation: impl FnOnce(&mut Mounted) -> Ext4Result<R>,
    ) -> Result<R> {
        let set_number = |ext4: &mut Mounted, number| {
            let update = InodeMetadataUpdate {
                device_number: Some(number),
                ..InodeMetadataUpdate::default()
            };
            ext4.update_inode_metadata(file, update)
        };
        self.change(|ext4| {
            let info = ext4.inode(file)?;
            let Some(number) = info.device_number.filter(|_| info.links == 1) else {
                return operation(ext4);
            };
            set_number(ext4, DeviceNumber::ZERO)?;
            operation(ext4).inspect_err(|_| _ = set_number(ext4, number))
        })
    }

    /// Frees a file if the last change has removed its last name.
    pub fn free(&mut self, removed: UnlinkOutcome) -> Result<()> {
        if removed.requires_reap() {
            self.has_freed = true;
            self.call(|ext4| ext4.reap_unlinked_inode(removed.inode))?;
        }
        Ok(())
    }

    /// The blocks that clients can still use.
    pub fn available_blocks(&mut self) -> Result<u64> {
        self.call(|ext4| Ok(ext4.statfs().free_blocks.saturating_sub(RESERVED_BLOCKS)))
    }

    /// Call this before a client's operation that may need a block.
    pub fn check_not_full(&mut self) -> Result<()> {
        match self.available_blocks()? {
            0 => Err(Error::StorageFull),
            _ => Ok(()),
        }
    }

    /// `rsext4` would allocate what it can before it fails, and keep that.
    fn check_room(&mut self, file: InodeNumber, bytes: Range<u64>) -> Result<()> {
        let size = self.block_bytes() as u64;
        let (first, end) = (bytes.start / size, bytes.end.div_ceil(size));
        let available = self.available_blocks()?;
        if end - first <= available {
            return Ok(());
        }
        let map = self.call(|ext4| {
            ext4.inode_extents(
                file,
                first * size,
                (end - first) * size,
                FileExtentTarget::Data,
                usize::MAX,
            )
        })?;
        let blocks = |extent: &FileExtent| {
            let own_end = (extent.logical_start + extent.length).div_ceil(size);
            own_end
                .min(end)
                .saturating_sub(first.max(extent.logical_start / size))
        };
        match end - first <= available + map.extents.iter().map(blocks).sum::<u64>() {
            true => Ok(()),
            false => Err(Error::StorageFull),
        }
    }

    pub fn write(&mut self, file: InodeNumber, offset: u64, bytes: &[u8]) -> Result<()> {
        let range = offset..offset + bytes.len() as u64;
        self.check_room(file, range.clone())?;
        self.commit_freed_blocks()?;
        let size = self.block_bytes() as u64;
        self.change(|ext4| {
            // Past the end, the last block can have bytes whose length a power cut has lost. This zeroes them.
            let length = ext4.inode(file)?.size;
            if offset > length && !length.is_multiple_of(size) {
                ext4.truncate_inode(file, offset.min(length.next_multiple_of(size)))?;
            }
            ext4.write_inode(file, offset, bytes)
        })?;
        // Data does not go through the journal.
        let data = pieces(range, self.block_bytes()).count() * self.block_bytes();
        let journaled = self.sectors.written.load(Relaxed).saturating_sub(data);
        self.sectors.written.store(journaled, Relaxed);
        Ok(())
    }

    pub fn set_len(&mut self, file: InodeNumber, length: u64) -> Result<()> {
        let is_shorter = length < self.call(|ext4| ext4.inode(file))?.size;
        let outcome = self.change(|ext4| ext4.truncate_inode(file, length));
        self.has_freed |= is_shorter;
        outcome
    }

    pub fn is_unmounted(&self) -> bool {
        matches!(self.mounted, Err(Error::ShutDown))
    }

    pub fn unmount(&mut self) -> Result<()> {
        self.change(Mounted::unmount)?;
        self.mounted = Err(Error::ShutDown);
        self.sectors.mark_clean()
    }
}
