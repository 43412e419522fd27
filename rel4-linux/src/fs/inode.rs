//! A file of any kind, and its attributes.

use super::cache::Cache;
use super::locks::Lock;
use super::volume::Volume;
use crate::abi::*;
use crate::base::clock;
use crate::base::credentials::{Credentials, MAY_EXECUTE};
use alloc::boxed::Box;
use alloc::rc::{Rc, Weak};
use alloc::vec::Vec;
use core::any::Any;
use core::cell::{Cell, RefCell};
use hashbrown::HashMap;
use rel4::time::{Duration, SystemTime, UNIX_EPOCH};
use rel4_fs::{Attributes, Metadata, Node, Permissions};

pub type Name = Rc<[u8]>;

/// A directory's entries. On a disk they are those that are cached, with `None` for a name that is free.
pub type Entries = HashMap<Name, Option<Rc<Inode>>>;

pub struct Inode {
    pub volume: Rc<Volume>,
    pub number: u64,
    /// The type and the permissions.
    pub mode: Cell<u32>,
    /// The user and the group.
    pub owner: Cell<(u32, u32)>,
    pub links: Cell<u32>,
    pub size: Cell<u64>,
    /// The device that it stands for.
    pub device: Cell<u64>,
    pub accessed: Cell<Timespec>,
    pub modified: Cell<Timespec>,
    pub changed: Cell<Timespec>,
    /// Its directory and its name there. With several names it is the last that was found.
    pub place: RefCell<Option<(Rc<Inode>, Name)>>,
    /// Whether a path has led to it since cached names were last dropped.
    pub is_recent: Cell<bool>,
    pub content: Content,
    pub locks: RefCell<Vec<Lock>>,
    /// The file on the disk.
    pub node: Option<Node>,
}

#[expect(clippy::large_enum_variant, reason = "most inodes are files")]
pub enum Content {
    File(Cache),
    Directory(RefCell<Entries>),
    Link(Vec<u8>),
    /// A device, or a FIFO or socket with what is open under its name.
    Special(RefCell<Option<Weak<dyn Any>>>),
    Generated(Box<dyn Generator>),
}

/// A directory's entry, as `getdents` gives it.
pub struct Listed {
    pub name: Name,
    pub number: u64,
    pub mode: u32,
}

/// A symbolic link's target.
pub struct Target {
    pub text: Vec<u8>,
    /// Where it leads whatever the text says, as the links in `/proc` do.
    pub inode: Option<Rc<Inode>>,
}

/// The content of a file that is made when it is asked for. `process` is the one that asks.
pub trait Generator {
    fn child(&self, _own: &Inode, _name: &[u8]) -> Option<Inode> {
        None
    }

    fn children(&self, _own: &Inode) -> Vec<Listed> {
        Vec::new()
    }

    /// A file's text, or a link's target.
    fn read(&self, _process: u32) -> Result<Target> {
        Err(EINVAL)
    }
}

/// A change to some of an inode's attributes.
#[derive(Clone, Copy, Default)]
pub struct Change {
    pub permissions: Option<u32>,
    pub owner: Option<(u32, u32)>,
    pub accessed: Option<Timespec>,
    pub modified: Option<Timespec>,
}

fn from_disk(time: SystemTime) -> Timespec {
    let since = time.duration_since(UNIX_EPOCH).unwrap_or_default();
    Timespec::from_nanos(since.as_nanos() as u64)
}

/// The nearest time that the disk can store.
pub fn for_disk(time: Timespec) -> SystemTime {
    UNIX_EPOCH + Duration::from_secs(time.seconds.clamp(0, u32::MAX.into()) as u64)
}

impl Content {
    /// What a new file of this mode starts with.
    pub fn new(mode: u32, target: &[u8]) -> Self {
        match mode & S_IFMT {
            S_IFREG => Self::File(Cache::default()),
            S_IFDIR => Self::Directory(RefCell::default()),
            S_IFLNK => Self::Link(target.into()),
            _ => Self::Special(RefCell::default()),
        }
    }
}

impl Inode {
    /// One that is only in memory.
    pub fn new(volume: &Rc<Volume>, mode: u32, owner: (u32, u32), content: Content) -> Self {
        let now = Cell::new(clock::date());
        Self {
            volume: volume.clone(),
            number: volume.next_number(),
            mode: Cell::new(mode),
            owner: Cell::new(owner),
            links: Cell::new(if mode & S_IFMT == S_IFDIR { 2 } else { 1 }),
            size: Cell::new(match &content {
                Content::Link(target) => target.len() as u64,
                _ => 0,
            }),
            device: Cell::new(0),
            accessed: now.clone(),
            modified: now.clone(),
            changed: now,
            place: RefCell::default(),
            is_recent: Cell::new(true),
            content,
            locks: RefCell::default(),
            node: None,
        }
    }

    /// One that is in no directory.
    pub fn unnamed(mode: u32, credentials: &Credentials) -> Rc<Self> {
        let owner = (credentials.user.effective, credentials.group.effective);
        let content = Content::new(mode, b"");
        Rc::new(Self::new(&Volume::unnamed(), mode, owner, content))
    }

    /// The inode of a file on the disk, which may be in memory already.
    pub async fn of_node(volume: &Rc<Volume>, (node, found): (Node, Metadata)) -> Result<Rc<Self>> {
        let inodes = &volume.disk.as_ref().expect("it is on a disk").inodes;
        if let Some(known) = inodes.borrow().get(&found.ino()).and_then(Weak::upgrade) {
            return Ok(known);
        }
        let target = match found.is_symlink() {
            true => node.read_link().await?,
            false => Vec::new(),
        };
        let (mode, owner) = (found.mode(), (found.uid(), found.gid()));
        let mut inode = Self::new(volume, mode, owner, Content::new(mode, &target));
        (inode.number, inode.node) = (found.ino(), Some(node));
        inode.links.set(found.nlink() as u32);
        inode.size.set(found.len());
        inode.device.set(found.rdev());
        inode.accessed.set(from_disk(found.accessed()));
        inode.modified.set(from_disk(found.modified()));
        inode.changed.set(from_disk(found.changed()));
        if let Content::File(cache) = &inode.content {
            cache.disk_size.set(found.len());
            cache.disk_blocks.set(found.blocks());
        }
        let inode = Rc::new(inode);
        (inodes.borrow_mut()).insert(inode.number, Rc::downgrade(&inode));
        Ok(inode)
    }

    /// The `S_IFMT` bits.
    #[inline]
    pub fn kind(&self) -> u32 {
        self.mode.get() & S_IFMT
    }

    #[inline]
    pub fn is_directory(&self) -> bool {
        self.kind() == S_IFDIR
    }

    pub fn is_on_same_volume(&self, other: &Self) -> bool {
        Rc::ptr_eq(&self.volume, &other.volume)
    }

    #[inline]
    pub fn check_access(&self, credentials: &Credentials, wanted: u32) -> Result<()> {
        let mode = self.mode.get();
        // Even the user 0 runs only what someone may run.
        let is_runnable = wanted & MAY_EXECUTE == 0 || self.is_directory() || mode & 0o111 != 0;
        let is_allowed = credentials.may(wanted, mode, self.owner.get());
        ensure(is_runnable && is_allowed, EACCES)
    }

    /// Notes that its content has changed.
    #[inline]
    pub fn touch(&self) {
        let now = clock::date();
        self.modified.set(now);
        self.changed.set(now);
    }

    pub async fn change(&self, change: Change) -> Result<()> {
        if let Some(node) = &self.node {
            let mut attributes = Attributes::default();
            attributes.permissions = change.permissions.map(Permissions::from_mode);
            (attributes.uid, attributes.gid) = change.owner.unzip();
            attributes.accessed = change.accessed.map(for_disk);
            attributes.modified = change.modified.map(for_disk);
            node.set_attributes(attributes).await?;
        }
        (change.permissions).inspect(|bits| self.mode.set(self.kind() | bits));
        change.owner.inspect(|&owner| self.owner.set(owner));
        change.accessed.inspect(|&time| self.accessed.set(time));
        change.modified.inspect(|&time| self.modified.set(time));
        self.changed.set(clock::date());
        Ok(())
    }

    pub fn target(&self, process: u32) -> Result<Target> {
        match &self.content {
            Content::Link(text) => Ok(Target {
                text: text.clone(),
                inode: None,
            }),
            Content::Generated(generator) if self.kind() == S_IFLNK => generator.read(process),
            _ => Err(EINVAL),
        }
    }

    /// What is open under the name of a FIFO or a socket.
    pub fn attached<T: Any>(&self) -> Option<Rc<T>> {
        let Content::Special(attached) = &self.content else {
            return None;
        };
        attached.borrow().as_ref()?.upgrade()?.downcast().ok()
    }

    pub fn attach<T: Any>(&self, open: &Rc<T>) {
        if let Content::Special(attached) = &self.content {
            attached.replace(Some(Rc::downgrade(open) as Weak<dyn Any>));
        }
    }

    /// The space that it takes, in units of 512 bytes.
    pub fn blocks(&self) -> u64 {
        match &self.content {
            Content::File(cache) => cache.blocks(self.node.is_some()),
            Content::Directory(_) => self.size.get().div_ceil(512),
            _ => 0,
        }
    }
}

impl Drop for Inode {
    fn drop(&mut self) {
        if let Content::File(cache) = &self.content {
            cache.remove_from(&self.volume, 0);
        }
        if let Some(disk) = &self.volume.disk {
            let mut inodes = disk.inodes.borrow_mut();
            // The disk may have given a removed directory's number to another file.
            if (inodes.get(&self.number)).is_some_and(|known| known.strong_count() == 0) {
                inodes.remove(&self.number);
            }
        }
        // In a loop, since a chain of directories can be longer than the stack allows.
        let mut parent = self.place.take();
        while let Some(only) = parent.and_then(|(directory, _)| Rc::into_inner(directory)) {
            parent = only.place.take();
        }
    }
}
