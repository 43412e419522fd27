//! The operations, as the ext4 thread runs them. Each keeps the inodes and names in memory true.

use super::inodes::{Node, Table};
use super::reading::{Layout, extent_at};
use super::volume::{Mounted, Volume};
use super::{convert, removed};
use crate::metadata::ModeType;
use crate::protocol::{Entry, Listing, MAX_ENTRIES, New};
use crate::server::store::{Name, check_kind, end_of};
use crate::{Attributes, Error, Metadata, Permissions, Result, Space};
use alloc::sync::Arc;
use alloc::vec;
use alloc::vec::Vec;
use rsext4::{
    DirectoryCursor, DirectoryEntryType, FileExtent, FileExtentState, FileExtentTarget, FileName,
};
use rsext4::{
    Ext4ErrorKind, Ext4Result, FilePermissions, InodeMetadataUpdate, InodeNumber, MutationContext,
};
use rsext4::{RenameOptions, RenameOutcome, SpecialInodeKind, UnlinkOutcome};

const MAX_CACHED_TARGET: usize = 256;

pub struct Job<'a> {
    pub volume: &'a mut Volume,
    pub table: &'static Table,
}

fn file_name(name: &[u8]) -> Result<FileName<'_>> {
    let name = FileName::new(name)
        .ok()
        .filter(|_| !removed::is_reserved(name));
    name.ok_or(Error::InvalidFilename)
}

fn permission_bits(permissions: Permissions) -> Result<FilePermissions> {
    FilePermissions::new(permissions.mode() as u16).map_err(convert::error)
}

fn check_not_removed(node: &Node) -> Result<()> {
    match node.metadata().links {
        0 => Err(Error::NotFound),
        _ => Ok(()),
    }
}

impl Job<'_> {
    pub fn root(&mut self) -> Result<Node> {
        let root = self.volume.call(|ext4| ext4.inode(ext4.root_inode()))?;
        Ok(self.table.node(&root))
    }

    /// Frees the removed files that were open, unless the disk is read-only.
    pub fn free_removed(&mut self) -> Result<()> {
        match removed::release_all(self.volume) {
            Err(Error::ReadOnlyFilesystem) => Ok(()),
            outcome => outcome,
        }
    }

    pub fn shut_down(&mut self) -> Result<()> {
        if self.volume.is_unmounted() {
            return Ok(());
        }
        let freed = self.free_removed();
        self.volume.unmount().and(freed)
    }

    fn refresh(&mut self, node: &Node) -> Result<()> {
        let metadata = convert::metadata(&self.volume.call(|ext4| ext4.inode(node.number))?);
        node.state.with(|state| {
            let links = if state.is_kept { 0 } else { metadata.links };
            state.metadata = Metadata { links, ..metadata };
        });
        Ok(())
    }

    pub fn lookup(&mut self, (dir, name): Name<'_, Node>) -> Result<Option<Node>> {
        if let Some(known) = self.table.find(dir, name) {
            return Ok(known);
        }
        let own = file_name(name)?;
        let node = match self
            .volume
            .call(|ext4| ext4.lookup_child(dir.number, own))?
        {
            Some(info) if info.links == 0 => return Err(Error::Damaged),
            info => info.map(|info| self.table.node(&info)),
        };
        self.table.record([(dir, name, node.clone())]);
        Ok(node)
    }

    pub fn list(&mut self, dir: &Node, cursor: DirectoryCursor) -> Result<Listing> {
        let found = match dir.is_freed() {
            true => Vec::new(),
            false => {
                (self.volume).call(|ext4| ext4.read_directory(dir.number, cursor, MAX_ENTRIES))?
            }
        };
        let next =
            (found.get(MAX_ENTRIES - 1)).and_then(|last| convert::encode_cursor(last.next_cursor));
        let mut entries = Vec::with_capacity(found.len());
        let is_shown = |name: &[u8]| !matches!(name, b"." | b"..") && !removed::is_reserved(name);
        for entry in found.into_iter().filter(|entry| is_shown(&entry.name)) {
            let kind = match entry.file_type {
                DirectoryEntryType::Unknown => self
                    .volume
                    .call(|ext4| ext4.inode(entry.inode))?
                    .file_type(),
                kind => kind,
            };
            entries.push(Entry {
                name: entry.name,
                number: entry.inode.raw().into(),
                mode_type: convert::mode_type(kind),
            });
        }
        Ok(Listing { entries, next })
    }

    pub fn create(&mut self, (dir, name): Name<'_, Node>, new: New) -> Result<Node> {
        check_not_removed(dir)?;
        self.volume.check_not_full()?;
        let (parent, own) = (dir.number, file_name(name)?);
        let mode = permission_bits(new.permissions)?;
        // A target and a zero byte fill one block at most.
        if new.target.len() >= self.volume.block_bytes() {
            return Err(Error::InvalidFilename);
        }
        if matches!(new.mode_type, ModeType::SYMLINK | ModeType::DIR) {
            self.volume.commit_freed_blocks()?;
        }
        let owner = MutationContext::new(new.uid, new.gid, 0, 0);
        let create = |ext4: &mut Mounted| {
            let device = convert::device_number(new.rdev)?;
            let special = match new.mode_type {
                ModeType::FILE => return ext4.create_regular_file(owner, parent, own, mode),
                ModeType::DIR => return ext4.create_directory(owner, parent, own, mode),
                ModeType::SYMLINK => return ext4.create_symlink(owner, parent, own, &new.target),
                ModeType::CHAR_DEVICE => SpecialInodeKind::CharacterDevice(device),
                ModeType::BLOCK_DEVICE => SpecialInodeKind::BlockDevice(device),
                ModeType::FIFO => SpecialInodeKind::Fifo,
                _ => SpecialInodeKind::Socket,
            };
            ext4.create_special_inode(owner, parent, own, mode, special)
        };
        let node = (self.table).node(&self.volume.add_name(parent, create, |info| info.blocks)?);
        self.table.record([(dir, name, Some(node.clone()))]);
        self.refresh(dir)?;
        Ok(node)
    }

    pub fn link(&mut self, (dir, name): Name<'_, Node>, node: &Node) -> Result<()> {
        check_not_removed(dir)?;
        check_not_removed(node)?;
        self.volume.check_not_full()?;
        let own = file_name(name)?;
        (self.volume).add_name(
            dir.number,
            |ext4| ext4.hard_link(node.number, dir.number, own),
            |_| 0,
        )?;
        self.table.record([(dir, name, Some(node.clone()))]);
        self.refresh(node)?;
        self.refresh(dir)
    }

    pub fn remove(&mut self, (dir, name): Name<'_, Node>, is_dir: bool) -> Result<()> {
        let (node, own) = (
            self.lookup((dir, name))?.ok_or(Error::NotFound)?,
            file_name(name)?,
        );
        check_kind(node.metadata().file_type(), is_dir)?;
        self.take_name((dir, name), node, |volume, file| {
            volume.take_name(file, |ext4| match is_dir {
                true => ext4.remove_empty_directory(dir.number, own),
                false => ext4.unlink(dir.number, own),
            })
        })?;
        self.table.record([(dir, name, None)]);
        self.refresh(dir)
    }

    /// Runs an operation that takes this name from `node`. If it was the last one, the file is freed, or
    /// kept for those who still use it.
    fn take_name(
        &mut self,
        name: Name<'_, Node>,
        node: Node,
        operation: impl FnOnce(&mut Volume, InodeNumber) -> Result<UnlinkOutcome>,
    ) -> Result<()> {
        // First, so that the main thread cannot find the file after its users have been counted.
        self.table.forget_name(name);
        let metadata = node.metadata();
        let is_kept = !metadata.is_dir() && metadata.links == 1 && Arc::strong_count(&node) > 1;
        if is_kept {
            removed::keep(self.volume, node.number)?;
        }
        let outcome = operation(self.volume, node.number).inspect_err(|_| {
            // After an error here too, the next mount does it.
            _ = is_kept.then(|| removed::release(self.volume, node.number));
        })?;
        node.state.with(|state| {
            state.is_kept = is_kept;
            state.metadata.links = if is_kept { 0 } else { outcome.remaining_links };
        });
        if outcome.requires_reap() {
            self.table.forget_inode(&node);
        } else {
            self.refresh(&node)?;
        }
        self.volume.free(outcome)
    }

    pub fn rename(&mut self, from: Name<'_, Node>, to: Name<'_, Node>) -> Result<()> {
        let node = self.lookup(from)?.ok_or(Error::NotFound)?;
        check_not_removed(to.0)?;
        let (old, new) = (file_name(from.1)?, file_name(to.1)?);
        let rename = |ext4: &mut Mounted| {
            ext4.rename(from.0.number, old, to.0.number, new, RenameOptions::REPLACE)
        };
        match self.lookup(to)? {
            Some(replaced) if Arc::ptr_eq(&replaced, &node) => return Ok(()),
            Some(replaced) => {
                check_kind(replaced.metadata().file_type(), node.metadata().is_dir())?;
                self.take_name(to, replaced, |volume, file| {
                    volume
                        .take_name(file, rename)?
                        .replaced
                        .ok_or(Error::Damaged)
                })?;
            }
            None => self.rename_to_new(to.0.number, new, rename)?,
        }
        (self.table).record([(from.0, from.1, None), (to.0, to.1, Some(node.clone()))]);
        self.refresh(&node)?;
        self.refresh(from.0)?;
        self.refresh(to.0)
    }

    /// If the new name splits a block of the directory, `rsext4` 0.9 looks for the old name where it was
    /// before, and gives up. So a file that comes and goes then splits the block first.
    fn rename_to_new(
        &mut self,
        dir: InodeNumber,
        name: FileName,
        rename: impl Fn(&mut Mounted) -> Ext4Result<RenameOutcome>,
    ) -> Result<()> {
        let first_try = |ext4: &mut Mounted| match rename(ext4) {
            // What it finds in that place decides the error.
            Err(error)
                if matches!(
                    error.kind(),
                    Ext4ErrorKind::NotFound | Ext4ErrorKind::Corrupted
                ) =>
            {
                Ok(false)
            }
            outcome => outcome.map(|_| true),
        };
        if self.volume.add_name(dir, first_try, |_| 0)? {
            return Ok(());
        }
        // The steps then fit one transaction, and no power cut leaves that file behind.
        self.volume.commit()?;
        let mode = permission_bits(Permissions::from_mode(0))?;
        let split = |ext4: &mut Mounted| {
            ext4.create_regular_file(MutationContext::new(0, 0, 0, 0), dir, name, mode)?;
            let removed = ext4.unlink(dir, name)?;
            ext4.reap_unlinked_inode(removed.inode)
        };
        self.volume.add_name(dir, split, |()| 0)?;
        self.volume.add_name(dir, rename, |_| 0).map(drop)
    }

    pub fn read_link(&mut self, link: &Node) -> Result<Vec<u8>> {
        let mut target =
            vec![0; link.metadata().length.min(self.volume.block_bytes() as u64) as usize];
        (self.volume).call(|ext4| ext4.read_inode(link.number, 0, &mut target))?;
        if target.len() <= MAX_CACHED_TARGET {
            link.state.with(|state| state.target = Some(target.clone()));
        }
        Ok(target)
    }

    pub fn set_attributes(&mut self, node: &Node, attributes: Attributes) -> Result<()> {
        if node.is_freed() {
            return Err(Error::NotFound);
        }
        let (before, Attributes { uid, gid, .. }) = (node.metadata(), attributes);
        let permissions = permission_bits(attributes.permissions.unwrap_or(before.permissions))?;
        let only_permissions = InodeMetadataUpdate {
            permissions: Some(permissions),
            ..InodeMetadataUpdate::default()
        };
        let update = InodeMetadataUpdate {
            owner: uid
                .or(gid)
                .map(|_| (uid.unwrap_or(before.uid), gid.unwrap_or(before.gid))),
            atime: attributes.accessed.map(convert::timestamp).transpose()?,
            mtime: attributes.modified.map(convert::timestamp).transpose()?,
            ..only_permissions
        };
        self.volume.change(|ext4| {
            let after = ext4.update_inode_metadata(node.number, update)?;
            // With a new owner, `rsext4` clears the set-user-ID and set-group-ID bits.
            if convert::metadata(&after).permissions.mode() != permissions.bits().into() {
                ext4.update_inode_metadata(node.number, only_permissions)?;
            }
            Ok(())
        })?;
        self.refresh(node)
    }

    pub fn layout(&mut self, file: &Node) -> Result<Layout> {
        loop {
            if let Some(layout) = Layout::of(file) {
                return Ok(layout);
            }
            let all = |ext4: &mut Mounted| {
                ext4.inode_extents(file.number, 0, u64::MAX, FileExtentTarget::Data, usize::MAX)
            };
            let mut extents = self.volume.call(all)?.extents;
            extents.retain(|extent| extent.state == FileExtentState::Initialized);
            self.table.keep_extents(file, extents.into());
        }
    }

    pub fn write(&mut self, file: &Node, offset: Option<u64>, bytes: &[u8]) -> Result<u64> {
        let offset = offset.unwrap_or(file.metadata().length);
        let end = end_of(offset, bytes.len())?;
        let outcome = self.volume.write(file.number, offset, bytes);
        let covers = |extent: &FileExtent| end <= extent.logical_start + extent.length;
        let is_overwrite = |extents: &[FileExtent]| extent_at(extents, offset).is_some_and(covers);
        file.state
            .with(|state| _ = state.extents.take_if(|extents| !is_overwrite(extents)));
        let refreshed = self.refresh(file);
        outcome.and(refreshed).map(|()| end)
    }

    pub fn set_len(&mut self, file: &Node, length: u64) -> Result<()> {
        file.state.with(|state| {
            state.extents = None;
            state.shortenings += u64::from(length < state.metadata.length);
        });
        let outcome = self.volume.set_len(file.number, length);
        let refreshed = self.refresh(file);
        outcome.and(refreshed)
    }

    pub fn space(&mut self) -> Result<Space> {
        let counts = self.volume.call(|ext4| Ok(ext4.statfs()))?;
        Ok(Space {
            total: counts.total_blocks * counts.block_size,
            available: self.volume.available_blocks()? * counts.block_size,
            files: counts.total_inodes.into(),
            available_files: counts.free_inodes.into(),
        })
    }
}
