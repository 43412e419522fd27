//! Writes an empty ext4 file system into a new file.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::time::SystemTime;

use anyhow::Result;
use rsext4::{
    BlockIo, Clock, DeviceCapabilities, DeviceGeometry, Ext4Error, Ext4Result, Ext4Timestamp,
    MkfsOptions, SectorId,
};

pub const BLOCK_SIZE: u32 = 4096;
/// The size of a block group.
const GROUP_MIB: u64 = 128;
/// Every group has as many inodes as the last has room for, so a smaller last group stays unused.
const SMALLEST_GROUP_MIB: u64 = 4;

/// Makes `file`, which must be empty, a sparse image of this size.
pub fn format(file: &File, size_mib: u64) -> Result<()> {
    file.set_len(size_mib << 20)?;
    let unused = Some(size_mib % GROUP_MIB).filter(|rest| *rest < SMALLEST_GROUP_MIB);
    let mut failure = None;
    let device = Device {
        file,
        blocks: ((size_mib - unused.unwrap_or(0)) << 20) / u64::from(BLOCK_SIZE),
        failure: &mut failure,
    };
    let options = MkfsOptions {
        block_size: BLOCK_SIZE,
        ..MkfsOptions::default()
    };
    let formatted = rsext4::format(device, HostClock, options).map(drop);
    match failure {
        Some(error) => Err(error.into()),
        None => Ok(formatted?),
    }
}

struct Device<'a> {
    file: &'a File,
    blocks: u64,
    /// The host's first error, whose cause an [`Ext4Error`] cannot carry.
    failure: &'a mut Option<io::Error>,
}

impl Device<'_> {
    fn check(&mut self, result: io::Result<()>) -> Ext4Result<()> {
        result.map_err(|error| {
            self.failure.get_or_insert(error);
            Ext4Error::io()
        })
    }
}

fn offset(block: SectorId) -> u64 {
    block.raw() * u64::from(BLOCK_SIZE)
}

impl BlockIo for Device<'_> {
    fn read(&mut self, buffer: &mut [u8], block: SectorId, count: u32) -> Ext4Result<()> {
        let buffer = &mut buffer[..count as usize * BLOCK_SIZE as usize];
        self.check(self.file.read_exact_at(buffer, offset(block)))
    }

    fn write(&mut self, buffer: &[u8], block: SectorId, count: u32) -> Ext4Result<()> {
        let buffer = &buffer[..count as usize * BLOCK_SIZE as usize];
        // Zeros that are written over a hole would take up space.
        let mut old = vec![0; buffer.len()];
        self.read(&mut old, block, count)?;
        if old == buffer {
            return Ok(());
        }
        self.check(self.file.write_all_at(buffer, offset(block)))
    }

    fn geometry(&self) -> DeviceGeometry {
        DeviceGeometry::new(BLOCK_SIZE, self.blocks)
    }

    fn capabilities(&self) -> DeviceCapabilities {
        DeviceCapabilities {
            flush: true,
            ..DeviceCapabilities::default()
        }
    }

    /// Nobody sees the file before it is complete, so one sync at the end is enough.
    fn flush(&mut self) -> Ext4Result<()> {
        Ok(())
    }
}

struct HostClock;

impl Clock for HostClock {
    fn now(&self) -> Ext4Result<Ext4Timestamp> {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        Ok(Ext4Timestamp::new(now.as_secs() as i64, now.subsec_nanos()))
    }
}
