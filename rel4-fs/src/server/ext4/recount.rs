//! Correcting a directory's count of blocks.
//!
//! When an indexed directory grows, `rsext4` 0.9 leaves the blocks of its extent tree out of that count.
//! `e2fsck` rejects the result, and `rsext4` itself can no longer free the directory. It happens at the
//! fifth extent, and then after each hundred or more.
//!
//! Only the crate's lower interface can set the count, and that needs a mount of its own. So that no power cut
//! can come between the fault and its correction, both are made in memory and then go to the disk as
//! one transaction.

use super::sectors::Sectors;
use super::volume::Mounted;
use alloc::vec::Vec;
use rsext4::bmalloc::AbsoluteBN;
use rsext4::superblock::Ext4Superblock;
use rsext4::{Ext4Error, Ext4FileSystem, Ext4Result, FileExtentTarget, InodeNumber, Jbd2Dev};

const JOURNAL_INODE: u32 = 8;

/// Unmounts, with the uncommitted changes and with `sectors_used` as the count of `dir`.
pub fn unmount_with_count(
    mut mounted: Mounted,
    sectors: &'static Sectors,
    dir: InodeNumber,
    sectors_used: u64,
) -> Ext4Result<()> {
    let journal = InodeNumber::new(JOURNAL_INODE)?;
    let journal = match mounted.inode(journal)?.size {
        0 => Vec::new(),
        _ => {
            (mounted.inode_extents(journal, 0, u64::MAX, FileExtentTarget::Data, usize::MAX)?)
                .extents
        }
    };
    let block_bytes = sectors.block_bytes();
    let device = || Jbd2Dev::initial_jbd2dev(0, sectors, true);

    let changed = sectors.hold_writes(|| {
        mounted.unmount()?;
        let device = &mut device();
        let mut lower = Ext4FileSystem::mount(device)?;
        let is_huge = (lower.superblock)
            .has_feature_ro_compat(Ext4Superblock::EXT4_FEATURE_RO_COMPAT_HUGE_FILE);
        let mut outcome = Ok(());
        lower.modify_inode(device, dir, |inode| {
            outcome = inode.set_blocks_count(sectors_used, block_bytes as u32, is_huge);
        })?;
        outcome.and(lower.umount(device))
    })?;

    // This replays what was committed before, which leaves the journal empty.
    let device = &mut device();
    Ext4FileSystem::mount(device)?;
    for (number, block) in changed {
        let offset = number * block_bytes as u64;
        let in_journal = (journal.iter())
            .any(|part| (part.physical_start..part.physical_start + part.length).contains(&offset));
        if !in_journal && sectors.read_block(number).map_err(|_| Ext4Error::io())? != block {
            device.write_blocks(&block, AbsoluteBN::new(number), 1, true)?;
        }
    }
    device.umount_commit()
}
