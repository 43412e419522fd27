//! What the server needs from a file system.

use crate::protocol::{Listing, New};
use crate::{Attributes, Error, FileType, Metadata, Result, Space};
use alloc::vec::Vec;
use core::ops::Range;

/// The longest file that ext4 can have, with blocks of 4 KiB.
pub const MAX_FILE_BYTES: u64 = (u32::MAX as u64) << 12;

/// A name in a directory. It is a valid one, and neither `.` nor `..`.
pub type Name<'a, Node> = (&'a Node, &'a [u8]);

/// A file system. Each operation is one step, which is whole or not made at all, also if its future
/// is dropped. The server has checked the kinds of the nodes that it passes.
pub trait Store: 'static {
    /// A file of any kind. One that has been removed keeps its contents until the last clone is dropped.
    type Node: Clone;

    fn root(&self) -> Self::Node;
    fn is_read_only(&self) -> bool;
    fn metadata(&self, node: &Self::Node) -> Metadata;
    async fn set_attributes(&self, node: &Self::Node, attributes: Attributes) -> Result<()>;

    async fn lookup(&self, name: Name<'_, Self::Node>) -> Result<Option<Self::Node>>;
    async fn list(&self, dir: &Self::Node, cursor: &[u8]) -> Result<Listing>;
    async fn create(&self, name: Name<'_, Self::Node>, new: New) -> Result<Self::Node>;
    async fn link(&self, name: Name<'_, Self::Node>, node: &Self::Node) -> Result<()>;
    async fn remove(&self, name: Name<'_, Self::Node>, is_dir: bool) -> Result<()>;
    async fn rename(&self, from: Name<'_, Self::Node>, to: Name<'_, Self::Node>) -> Result<()>;
    async fn read_link(&self, link: &Self::Node) -> Result<Vec<u8>>;

    async fn read(&self, file: &Self::Node, offset: u64, length: usize) -> Result<Vec<u8>>;
    /// Writes at `offset`, or else at the end. Returns the offset after the bytes.
    async fn write(&self, file: &Self::Node, offset: Option<u64>, bytes: &[u8]) -> Result<u64>;
    async fn set_len(&self, file: &Self::Node, length: u64) -> Result<()>;

    async fn space(&self) -> Result<Space>;
    async fn sync(&self) -> Result<()>;
    async fn shut_down(&self) -> Result<()>;
}

/// The offset after `length` bytes at `offset`, if a file can be that long.
pub fn end_of(offset: u64, length: usize) -> Result<u64> {
    let end = offset.checked_add(length as u64);
    end.filter(|&end| end <= MAX_FILE_BYTES)
        .ok_or(Error::FileTooLarge)
}

/// For each block of `size` bytes that these bytes touch: its number, and their place in it.
pub fn pieces(bytes: Range<u64>, size: usize) -> impl Iterator<Item = (u64, Range<usize>)> {
    let size = size as u64;
    let end = if bytes.is_empty() {
        0
    } else {
        bytes.end.div_ceil(size)
    };
    (bytes.start / size..end).map(move |number| {
        let within = |offset: u64| offset.saturating_sub(number * size).min(size) as usize;
        (number, within(bytes.start)..within(bytes.end))
    })
}

/// Checks that a file which is to be removed or replaced is a directory just if `is_dir`.
pub fn check_kind(kind: FileType, is_dir: bool) -> Result<()> {
    match (kind.is_dir(), is_dir) {
        (true, false) => Err(Error::IsADirectory),
        (false, true) => Err(Error::NotADirectory),
        _ => Ok(()),
    }
}
