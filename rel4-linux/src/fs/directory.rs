//! Finding, making, moving and removing names. The callers check permissions.

use super::inode::{Content, Entries, Inode, Listed, Name};
use super::volume::Disk;
use crate::abi::*;
use crate::base::clock;
use alloc::boxed::Box;
use alloc::rc::{Rc, Weak};
use alloc::vec::Vec;
use core::cell::RefCell;
use core::iter;
use rel4::sync::MutexGuard;
use rel4_fs::NewNode;

/// After this many new names, those that were not used meanwhile are dropped.
const NAMES_PER_SWEEP: usize = 1500;
/// With more inodes than this that happens sooner, since the file server has 4,096 handles for them.
const CROWD: usize = 3500;

/// Drops the cached names that nothing has used since the last sweep.
fn sweep(disk: &Disk) {
    let inodes = Vec::from_iter(disk.inodes.borrow().values().cloned());
    for directory in inodes.iter().filter_map(Weak::upgrade) {
        let Content::Directory(entries) = &directory.content else {
            continue;
        };
        let is_kept = |child: &Rc<Inode>| {
            // Any other file is found again by its number, if it is still in use.
            let is_in_use = child.is_directory() && Rc::strong_count(child) > 1;
            child.is_recent.take() || is_in_use || !child.is_on_same_volume(&directory)
        };
        let mut entries = entries.borrow_mut();
        entries.retain(|_, child| child.as_ref().is_some_and(is_kept));
        entries.shrink_to_fit();
    }
}

impl Inode {
    fn entries(&self) -> Result<&RefCell<Entries>> {
        match &self.content {
            Content::Directory(entries) => Ok(entries),
            _ if self.is_directory() => Err(EACCES),
            _ => Err(ENOTDIR),
        }
    }

    async fn lock_names(&self) -> Option<MutexGuard<'_, ()>> {
        Some(self.volume.disk.as_ref()?.names.lock().await)
    }

    /// Records in memory what a name stands for.
    pub fn set_entry(self: &Rc<Self>, name: &[u8], child: Option<&Rc<Self>>) {
        let Ok(entries) = self.entries() else { return };
        if let Some(disk) = &self.volume.disk {
            disk.new_names.update(|count| (count + 1) % NAMES_PER_SWEEP);
            let is_crowded = disk.inodes.borrow().len() > CROWD;
            if disk.new_names.get() == 0 || (is_crowded && disk.new_names.get().is_multiple_of(32))
            {
                sweep(disk);
            }
        } else if child.is_none() {
            let _old = entries.borrow_mut().remove(name);
            return;
        }
        let name = Name::from(name);
        child.inspect(|child| _ = child.place.replace(Some((self.clone(), name.clone()))));
        let _old = entries.borrow_mut().insert(name, child.cloned());
    }

    /// What `name` stands for, unless that takes the disk.
    #[inline]
    pub fn known_child(self: &Rc<Self>, name: &[u8]) -> Option<Option<Rc<Self>>> {
        match &self.content {
            Content::Directory(entries) => match entries.borrow().get(name) {
                Some(child) => Some(child.clone().inspect(|child| child.is_recent.set(true))),
                None => (self.node.is_none() || self.links.get() == 0).then_some(None),
            },
            Content::Generated(generator) => Some(generator.child(self, name).map(|child| {
                child.place.replace(Some((self.clone(), name.into())));
                Rc::new(child)
            })),
            _ => Some(None),
        }
    }

    #[inline]
    pub async fn child(self: &Rc<Self>, name: &[u8]) -> Result<Option<Rc<Self>>> {
        if let Some(known) = self.known_child(name) {
            return Ok(known);
        }
        Box::pin(async {
            let _names = self.lock_names().await;
            self.child_while_locked(name).await
        })
        .await
    }

    async fn child_while_locked(self: &Rc<Self>, name: &[u8]) -> Result<Option<Rc<Self>>> {
        let (None, Some(node)) = (self.known_child(name), &self.node) else {
            return Ok(self.known_child(name).flatten());
        };
        let child = match node.lookup(name).await? {
            Some(found) => Some(Self::of_node(&self.volume, found).await?),
            None => None,
        };
        self.set_entry(name, child.as_ref());
        Ok(child)
    }

    async fn check_free(self: &Rc<Self>, name: &[u8]) -> Result<()> {
        ensure(self.child_while_locked(name).await?.is_none(), EEXIST)?;
        self.entries()?;
        ensure(self.volume.free_pages() != 0, ENOSPC)?;
        ensure(self.links.get() != 0, ENOENT)
    }

    fn add(self: &Rc<Self>, name: &[u8], child: &Rc<Self>) {
        self.set_entry(name, Some(child));
        self.volume.names.update(|names| names + 1);
        (self.links).update(|links| links + u32::from(child.is_directory()));
        self.touch();
    }

    /// Takes a name away from a file that is moved or removed.
    fn take(self: &Rc<Self>, name: &[u8], child: &Self) {
        self.set_entry(name, None);
        self.volume.names.update(|names| names.saturating_sub(1));
        // ext4 stops counting at 65,000 directories, and says 1.
        (self.links).update(|links| (links - u32::from(child.is_directory())).max(1));
        self.touch();
    }

    fn lose_link(self: &Rc<Self>) {
        self.changed.set(clock::date());
        self.links.update(|links| match self.is_directory() {
            true => 0,
            false => links.saturating_sub(1),
        });
        if self.links.get() == 0 {
            self.unlist();
        }
        if let (Some(disk), true) = (&self.volume.disk, self.is_directory()) {
            // The disk has freed its number.
            disk.inodes.borrow_mut().remove(&self.number);
        }
    }

    pub async fn create(self: &Rc<Self>, name: &[u8], new: NewNode<'_>) -> Result<Rc<Self>> {
        let _names = self.lock_names().await;
        self.check_free(name).await?;
        let child = match &self.node {
            Some(node) => Self::of_node(&self.volume, node.create(name, new).await?).await?,
            None => {
                let content = Content::new(new.mode, new.target);
                let child = Self::new(&self.volume, new.mode, (new.uid, new.gid), content);
                child.device.set(new.rdev);
                Rc::new(child)
            }
        };
        child.touch();
        self.add(name, &child);
        Ok(child)
    }

    pub async fn link(self: &Rc<Self>, name: &[u8], file: &Rc<Self>) -> Result<()> {
        let _names = self.lock_names().await;
        self.check_free(name).await?;
        ensure(self.is_on_same_volume(file), EXDEV)?;
        ensure(!file.is_directory(), EPERM)?;
        ensure(file.links.get() != 0, ENOENT)?;
        if let Some((directory, node)) = self.node.as_ref().zip(file.node.as_ref()) {
            directory.link(name, node).await?;
        }
        file.links.update(|links| links + 1);
        file.changed.set(clock::date());
        self.add(name, file);
        Ok(())
    }

    /// Checks that `child` can lose its name to a removal, or to a rename, of a directory or of another file.
    fn check_removable(&self, child: &Self, as_directory: bool) -> Result<()> {
        ensure(as_directory || !child.is_directory(), EISDIR)?;
        ensure(!as_directory || child.is_directory(), ENOTDIR)?;
        ensure(self.is_on_same_volume(child), EBUSY)?;
        let has_children =
            |entries: &RefCell<Entries>| entries.borrow().values().any(Option::is_some);
        ensure(!child.entries().is_ok_and(has_children), ENOTEMPTY)
    }

    pub async fn remove(self: &Rc<Self>, name: &[u8], is_directory: bool) -> Result<()> {
        let _names = self.lock_names().await;
        let child = self.child_while_locked(name).await?.ok_or(ENOENT)?;
        self.entries()?;
        self.check_removable(&child, is_directory)?;
        if let Some(node) = &self.node {
            node.remove(name, is_directory).await?;
        }
        self.take(name, &child);
        child.lose_link();
        Ok(())
    }

    /// It and the directories above it.
    pub fn ancestors(self: &Rc<Self>) -> impl Iterator<Item = Rc<Self>> + use<> {
        iter::successors(Some(self.clone()), |own| {
            Some(own.place.borrow().as_ref()?.0.clone())
        })
    }

    pub async fn rename(
        self: &Rc<Self>,
        name: &[u8],
        (to, new_name): (&Rc<Self>, &[u8]),
        may_replace: bool,
    ) -> Result<()> {
        ensure(self.is_on_same_volume(to), EXDEV)?;
        let _names = self.lock_names().await;
        let moved = self.child_while_locked(name).await?.ok_or(ENOENT)?;
        let replaced = to.child_while_locked(new_name).await?;
        self.entries().and(to.entries())?;
        ensure(to.links.get() != 0, ENOENT)?;
        ensure(may_replace || replaced.is_none(), EEXIST)?;
        ensure(
            !to.ancestors().any(|above| Rc::ptr_eq(&above, &moved)),
            EINVAL,
        )?;
        ensure(self.is_on_same_volume(&moved), EBUSY)?;
        if let Some(replaced) = &replaced {
            if Rc::ptr_eq(replaced, &moved) {
                return Ok(());
            }
            self.check_removable(replaced, moved.is_directory())?;
            // As on Linux's ext4, a power cut then leaves the old content or all of the new.
            moved.flush(true).await;
        }
        if let Some((old, new)) = self.node.as_ref().zip(to.node.as_ref()) {
            old.rename(name, new, new_name).await?;
        }
        if let Some(replaced) = &replaced {
            to.take(new_name, replaced);
            replaced.lose_link();
        }
        self.take(name, &moved);
        to.add(new_name, &moved);
        moved.changed.set(clock::date());
        Ok(())
    }

    /// All entries, with `.` and `..`.
    pub async fn list(self: &Rc<Self>) -> Result<Vec<Listed>> {
        ensure(self.links.get() != 0, ENOENT)?;
        let listed = |name: Name, inode: &Self| Listed {
            name,
            number: inode.number,
            mode: inode.kind(),
        };
        let parent = self.ancestors().nth(1).unwrap_or_else(|| self.clone());
        let mut list = Vec::from([
            listed(b"."[..].into(), self),
            listed(b".."[..].into(), &parent),
        ]);
        if let Content::Generated(generator) = &self.content {
            list.extend(generator.children(self));
            return Ok(list);
        }
        let entries = self.entries()?;
        // What is mounted here is in memory only, and may hide a name of the disk's.
        let is_in_memory =
            |child: &&Rc<Self>| self.node.is_none() || !child.is_on_same_volume(self);
        if let Some(node) = &self.node {
            let mut on_disk = node.read_dir();
            while let Some(entry) = on_disk.next_entry().await? {
                let name = entry.file_name_bytes();
                let cached = entries.borrow().get(name).cloned().flatten();
                if cached.as_ref().filter(is_in_memory).is_none() {
                    list.push(Listed {
                        name: name.into(),
                        number: entry.ino(),
                        mode: entry.mode_type(),
                    });
                }
            }
        }
        for (name, child) in entries.borrow().iter() {
            let child = child.as_ref().filter(is_in_memory);
            list.extend(child.map(|child| listed(name.clone(), child)));
        }
        Ok(list)
    }

    /// Frees all that is below a directory in memory, whose entries and their parents hold each other.
    pub fn clear_tree(self: &Rc<Self>) {
        let mut left = Vec::from([self.clone()]);
        while let Some(directory) = left.pop() {
            if let Ok(entries) = directory.entries() {
                left.extend(entries.take().into_values().flatten());
                directory.links.set(0);
            }
        }
    }
}
