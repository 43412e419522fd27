//! A file system: on a disk, or only in memory.

use super::inode::Inode;
use crate::abi::{PAGE_SIZE, Result};
use crate::base::budget;
use alloc::rc::{Rc, Weak};
use core::cell::{Cell, RefCell};
use hashbrown::HashMap;
use rel4::sync::Mutex;
use rel4_fs::{Dir, Space};

pub struct Volume {
    /// The name of its type, as in `/proc/mounts`.
    pub kind: &'static str,
    pub device: u64,
    pub disk: Option<Disk>,
    /// The pages of its files that are in memory.
    pub pages: Cell<usize>,
    /// Without a disk, its names. Each counts as a page, which bounds their use of the heap.
    pub names: Cell<usize>,
    /// The most pages and names that there may be.
    pub most_pages: usize,
    last_number: Cell<u64>,
}

pub struct Disk {
    pub dir: Dir,
    /// Held while a name is looked up on the disk or changed, so that the cached names stay true.
    pub names: Mutex<()>,
    /// Those in memory, by number.
    pub inodes: RefCell<HashMap<u64, Weak<Inode>>>,
    /// The names that have been cached since the last were dropped.
    pub new_names: Cell<usize>,
    /// At most the pages that are free on the disk and that no dirty page will take.
    pub room: Cell<usize>,
}

rel4::thread_local! {
    static LAST_DEVICE: Cell<u64> = Cell::new(0);
    /// For pipes, sockets, shared memory and whatever else has no name.
    static UNNAMED: Rc<Volume> = Volume::in_memory("unnamed", usize::MAX);
}

impl Volume {
    fn new(kind: &'static str, disk: Option<Disk>, most_pages: usize) -> Rc<Self> {
        LAST_DEVICE.set(LAST_DEVICE.get() + 1);
        Rc::new(Self {
            kind,
            device: LAST_DEVICE.get(),
            disk,
            pages: Cell::new(0),
            names: Cell::new(0),
            most_pages,
            last_number: Cell::new(0),
        })
    }

    pub fn in_memory(kind: &'static str, most_pages: usize) -> Rc<Self> {
        Self::new(kind, None, most_pages)
    }

    /// With room for a quarter of the memory, so that a full one leaves programs enough.
    pub fn tmpfs() -> Rc<Self> {
        Self::in_memory("tmpfs", budget::total_bytes() / 4 / PAGE_SIZE)
    }

    pub fn unnamed() -> Rc<Self> {
        UNNAMED.with(Rc::clone)
    }

    pub fn on_disk(dir: Dir) -> Rc<Self> {
        let disk = Disk {
            dir,
            names: Mutex::new(()),
            inodes: RefCell::default(),
            new_names: Cell::new(0),
            room: Cell::new(0),
        };
        Self::new("ext4", Some(disk), usize::MAX)
    }

    pub fn free_pages(&self) -> usize {
        self.most_pages
            .saturating_sub(self.pages.get() + self.names.get())
    }

    /// For a new inode in memory.
    pub fn next_number(&self) -> u64 {
        self.last_number.update(|last| last + 1);
        self.last_number.get()
    }

    pub async fn disk_space(&self) -> Result<Option<Space>> {
        match &self.disk {
            Some(disk) => Ok(Some(disk.dir.space().await?)),
            None => Ok(None),
        }
    }
}
