//! The mounted file system, and when its journal is committed and emptied.

use super::convert;
use super::sectors::Sectors;
use crate::server::store::pieces;
use crate::{Error, Result};
use alloc::collections::BTreeSet;
use core::sync::atomic::Ordering::Relaxed;
use rel4::time::SystemTime;
use rsext4::{BlockIo, Clock, Ext4Result, Ext4Timestamp, InodeNumber};
use rsext4::{MountOptions, MountServices, MountedServices, NoopObserver};

// With that feature `rsext4` holds data back, which reads from our cache would not see.
#[cfg(target_os = "none")]
const _: () = assert!(
    !rsext4::config::USE_MULTILEVEL_CACHE,
    "rel4-fs needs rsext4 without its default features"
);

/// The journal is emptied after this much has been written to it.
const CHECKPOINT_BYTES: usize = 4 << 20;
const JOURNAL_INODE: u32 = 8;

pub type Mounted = rsext4::Ext4<&'static Sectors, MountedServices<(), NoopObserver>>;

/// The memory for the journal of a disk of this size, which `rsext4` keeps a copy of. It covers the journals
/// that `mke2fs` makes on disks below 16 GiB.
pub fn journal_memory(disk_bytes: u64) -> usize {
    (disk_bytes / 32).clamp(16 << 20, 64 << 20) as usize
}

struct WallClock;

impl Clock for WallClock {
    fn now(&self) -> Ext4Result<Ext4Timestamp> {
        Ok(convert::timestamp(SystemTime::now()).unwrap_or(Ext4Timestamp::new(0, 0)))
    }
}

pub struct Volume {
    sectors: &'static Sectors,
    mounted: Result<Mounted>,
    /// The files that have no name, but are still open.
    orphans: BTreeSet<InodeNumber>,
    /// Whether blocks were freed since the last commit.
    has_freed: bool,
    /// What may be written to a journal that is larger than its memory.
    journal_limit: Option<usize>,
}

fn mount(sectors: &'static Sectors) -> Result<Mounted> {
    let options = MountOptions {
        readonly: sectors.capabilities().read_only,
        ..MountOptions::read_write()
    };
    let services = MountServices::new(WallClock, (), NoopObserver);
    Mounted::mount(sectors, services, options).map_err(convert::error)
}

impl Volume {
    /// Replays the journal, and frees the files that were open when they were removed.
    pub fn mount(sectors: &'static Sectors) -> Result<Self> {
        let mut mounted = mount(sectors)?;
        let journal = InodeNumber::new(JOURNAL_INODE).and_then(|number| mounted.inode(number));
        let geometry = sectors.geometry();
        let memory = journal_memory(geometry.block_count * u64::from(geometry.logical_block_size));
        sectors.written.store(0, Relaxed);
        Ok(Self {
            sectors,
            mounted: Ok(mounted),
            orphans: BTreeSet::new(),
            has_freed: false,
            journal_limit: journal
                .is_ok_and(|journal| journal.size > memory as u64)
                .then_some(memory),
        })
    }

    pub fn block_bytes(&self) -> usize {
        self.sectors.block_bytes()
    }

    /// Runs an operation of `rsext4` that needs none of this type's rules.
    pub fn call<R>(&mut self, operation: impl FnOnce(&mut Mounted) -> Ext4Result<R>) -> Result<R> {
        operation(self.mounted.as_mut().map_err(|error| *error)?).map_err(convert::error)
    }

    /// Runs an operation that may write to new blocks without the journal.
    pub fn change_with_new_blocks<R>(
        &mut self,
        operation: impl FnOnce(&mut Mounted) -> Ext4Result<R>,
    ) -> Result<R> {
        // `rsext4` gives a freed block out at once. A power cut would then bring the old file back with new bytes in it.
        if self.has_freed {
            self.commit()?;
        }
        self.change(operation)
    }

    /// Runs any other operation that changes the file system.
    pub fn change<R>(
        &mut self,
        operation: impl FnOnce(&mut Mounted) -> Ext4Result<R>,
    ) -> Result<R> {
        self.limit_journal()?;
        self.call(operation)
    }

    /// `rsext4` keeps the journal in memory, searches it for each block, and empties it only when it unmounts.
    /// It cannot unmount while there are orphans, and the journal then fills up.
    fn limit_journal(&mut self) -> Result<()> {
        let journaled = self.sectors.written.load(Relaxed);
        if journaled > CHECKPOINT_BYTES && self.orphans.is_empty() {
            self.call(Mounted::unmount)?;
            self.mounted = mount(self.sectors);
            self.sectors.written.store(0, Relaxed);
        } else if self.journal_limit.is_some_and(|limit| journaled > limit) {
            log::warn!(
                "the journal does not fit the server's memory: close the files that have been removed"
            );
            return Err(Error::OUT_OF_MEMORY);
        }
        Ok(())
    }

    pub fn commit(&mut self) -> Result<()> {
        self.call(Mounted::sync)?;
        self.has_freed = false;
        Ok(())
    }

    pub fn write(&mut self, file: InodeNumber, offset: u64, bytes: &[u8]) -> Result<()> {
        let written = self.change_with_new_blocks(|ext4| ext4.write_inode(file, offset, bytes));
        if written == Err(Error::StorageFull) {
            // It has left what it could allocate past the end, and only a shortening frees that.
            let length = self.call(|ext4| ext4.inode(file))?.size;
            self.set_len(file, length + 1)?;
            self.set_len(file, length)?;
        }
        written?;
        // Data does not go through the journal.
        let data = pieces(offset..offset + bytes.len() as u64, self.block_bytes()).count()
            * self.block_bytes();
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

    /// Notes that a file has lost its last name.
    pub fn add_orphan(&mut self, number: InodeNumber) {
        self.orphans.insert(number);
    }

    /// Frees an orphan.
    pub fn free(&mut self, number: InodeNumber) -> Result<()> {
        if self.orphans.contains(&number) {
            self.has_freed = true;
            self.call(|ext4| ext4.reap_unlinked_inode(number))?;
            self.orphans.remove(&number);
        }
        Ok(())
    }

    pub fn unmount(&mut self) -> Result<()> {
        if matches!(self.mounted, Err(Error::ShutDown)) {
            return Ok(());
        }
        while let Some(&orphan) = self.orphans.first() {
            self.free(orphan)?;
        }
        self.call(Mounted::unmount)?;
        self.mounted = Err(Error::ShutDown);
        self.sectors.mark_clean()
    }
}
