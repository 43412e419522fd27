//! What a folder holds, as far as an image of it depends on that.

use std::fs::{self, DirEntry, Metadata};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::format::BLOCK_SIZE;

pub struct Tree {
    /// Absolute, so that no program can read it as an option.
    pub folder: PathBuf,
    pub entries: u64,
    /// At least what its entries take in an image.
    pub bytes: u64,
    /// It changes with any entry's name, contents or attributes.
    pub fingerprint: u64,
    /// Whether any entry belongs to the user of the tool, and that is not root.
    pub has_users_files: bool,
}

impl Tree {
    /// Reads the attributes of all that is in `folder`. It follows no link inside.
    pub fn survey(folder: &Path) -> Result<Self> {
        let folder = folder.canonicalize()?;
        let mut unread = vec![folder.clone()];
        let mut tree = Self {
            folder,
            entries: 0,
            bytes: 0,
            fingerprint: 0,
            has_users_files: false,
        };
        let user = rustix::process::geteuid();
        let mut hasher = DefaultHasher::new();
        while let Some(folder) = unread.pop() {
            let entries = list(&folder);
            folder.hash(&mut hasher);
            for (entry, own) in
                entries.with_context(|| format!("cannot read {}", folder.display()))?
            {
                // A write that keeps the size and the modification time still changes `ctime`.
                let times = [own.mtime(), own.mtime_nsec(), own.ctime(), own.ctime_nsec()];
                (entry.file_name(), own.ino(), own.len(), own.mode(), times).hash(&mut hasher);
                tree.entries += 1;
                tree.bytes += own.len().max(1).next_multiple_of(BLOCK_SIZE.into());
                tree.has_users_files |= !user.is_root() && own.uid() == user.as_raw();
                unread.extend(own.is_dir().then(|| entry.path()));
            }
        }
        tree.fingerprint = hasher.finish();
        Ok(tree)
    }

    /// Whether `path`, which need not exist yet, is inside it.
    pub fn contains(&self, path: &Path) -> bool {
        let existing = path.ancestors().find_map(|own| own.canonicalize().ok());
        existing.is_some_and(|path| path.starts_with(&self.folder))
    }
}

/// In the order of their names.
fn list(folder: &Path) -> io::Result<Vec<(DirEntry, Metadata)>> {
    let mut entries = Vec::new();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let metadata = entry.metadata()?;
        entries.push((entry, metadata));
    }
    entries.sort_by_cached_key(|(entry, _)| entry.file_name());
    Ok(entries)
}
