//! Files that are removed while they are open.
//!
//! ext4 has a list for them, but `rsext4` cannot be mounted again while that has entries, and it must be
//! to empty its journal. So such a file gets a name in the root directory that no client sees.

use super::volume::Volume;
use crate::Result;
use crate::protocol::MAX_ENTRIES;
use alloc::format;
use alloc::string::String;
use rsext4::{DirectoryCursor, FileName, InodeNumber};

const PREFIX: &str = ".rel4-removed-";

pub fn is_reserved(name: &[u8]) -> bool {
    name.starts_with(PREFIX.as_bytes())
}

fn name_of(file: InodeNumber) -> String {
    format!("{PREFIX}{}", file.raw())
}

/// Keeps a file that is about to lose its last name.
pub fn keep(volume: &mut Volume, file: InodeNumber) -> Result<()> {
    let (root, name) = (volume.call(|ext4| Ok(ext4.root_inode()))?, name_of(file));
    let link = volume.add_name(
        root,
        |ext4| ext4.hard_link(file, root, FileName::new(name.as_bytes())?),
        |_| 0,
    );
    link.map(drop)
}

pub fn release(volume: &mut Volume, file: InodeNumber) -> Result<()> {
    let name = name_of(file);
    let removed = volume.take_name(file, |ext4| {
        ext4.unlink(ext4.root_inode(), FileName::new(name.as_bytes())?)
    })?;
    volume.free(removed)
}

/// For after a mount, and before an unmount.
pub fn release_all(volume: &mut Volume) -> Result<()> {
    let mut cursor = DirectoryCursor::Start;
    loop {
        let entries =
            volume.call(|ext4| ext4.read_directory(ext4.root_inode(), cursor, MAX_ENTRIES))?;
        for entry in entries
            .iter()
            .filter(|entry| entry.name == name_of(entry.inode).as_bytes())
        {
            release(volume, entry.inode)?;
        }
        match entries.get(MAX_ENTRIES - 1) {
            Some(last) => cursor = last.next_cursor,
            None => return Ok(()),
        }
    }
}
