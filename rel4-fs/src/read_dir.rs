//! Listing a directory.

use crate::protocol::Entry;
use crate::{Dir, FileType, Metadata, Result};
use alloc::borrow::Cow;
use alloc::string::String;
use alloc::vec::{self, Vec};

/// The entries of a directory. One that stays while they are read comes exactly once.
#[derive(Debug)]
pub struct ReadDir {
    dir: Dir,
    entries: vec::IntoIter<Entry>,
    cursor: Option<Vec<u8>>,
}

impl ReadDir {
    pub(crate) fn new(dir: Dir) -> Self {
        Self {
            dir,
            entries: Default::default(),
            cursor: Some(Vec::new()),
        }
    }

    /// The next entry, or `None` at the end.
    ///
    /// # Dropping the future
    /// No entry is lost.
    pub async fn next_entry(&mut self) -> Result<Option<DirEntry>> {
        rel4::task::consume_budget().await;
        while let (0, Some(cursor)) = (self.entries.len(), &self.cursor) {
            let listing = self.dir.calls().list(self.dir.id(), cursor).await??;
            (self.entries, self.cursor) = (listing.entries.into_iter(), listing.next);
        }
        Ok(self.entries.next().map(|entry| DirEntry {
            dir: self.dir.clone(),
            entry,
        }))
    }
}

/// A name in a directory.
#[derive(Clone, Debug)]
pub struct DirEntry {
    pub(crate) dir: Dir,
    pub(crate) entry: Entry,
}

impl DirEntry {
    /// The name, with U+FFFD in place of bytes that are not UTF-8.
    pub fn file_name(&self) -> Cow<'_, str> {
        String::from_utf8_lossy(&self.entry.name)
    }

    /// The name as it is stored.
    pub fn file_name_bytes(&self) -> &[u8] {
        &self.entry.name
    }

    /// The kind of the file. A symbolic link is not followed.
    pub fn file_type(&self) -> FileType {
        self.entry.mode_type.file_type()
    }

    /// The kind of the file, as the `S_IFMT` bits of its [mode](Metadata::mode).
    pub fn mode_type(&self) -> u32 {
        self.entry.mode_type.bits()
    }

    /// The file's inode number.
    pub fn ino(&self) -> u64 {
        self.entry.number
    }

    /// The file's metadata. A symbolic link is not followed.
    pub async fn metadata(&self) -> Result<Metadata> {
        self.dir.symlink_metadata(&self.entry.name).await
    }
}
