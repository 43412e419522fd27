//! Open files, and the tables of descriptors that name them.

pub mod regular;
pub mod table;

use crate::abi::*;
use crate::base::credentials::Credentials;
use crate::base::wait::WaitQueue;
use crate::fs::inode::{Inode, Listed};
use crate::fs::locks::Owner;
use crate::memory::buffers::Buffers;
use alloc::rc::Rc;
use alloc::vec::Vec;
use core::any::Any;
use core::cell::{Cell, RefCell};

pub const READABLE: u32 = POLLIN | POLLRDNORM;
pub const WRITABLE: u32 = POLLOUT | POLLWRNORM;

/// These events if the condition holds, and else none.
#[inline]
pub fn when(condition: bool, events: u32) -> u32 {
    if condition { events } else { 0 }
}

/// What is open behind a pipe, a socket, a device or the like. It is closed by its drop.
///
/// No method waits. `EAGAIN` says that the caller has to, until the queue is notified.
pub trait Stream: Any {
    /// Stores what there is. No bytes are the end of the stream.
    fn read(&self, _buffers: &mut Buffers) -> Result<()> {
        Err(EINVAL)
    }

    /// Takes what there is room for.
    fn write(&self, _buffers: &mut Buffers) -> Result<()> {
        Err(EINVAL)
    }

    /// The `POLL` bits that hold now. It must not notify a queue.
    fn poll(&self) -> u32 {
        READABLE | WRITABLE
    }

    /// Without one, it is always ready.
    fn queue(&self) -> Option<&WaitQueue> {
        None
    }

    /// How many bytes a read would give.
    fn unread(&self) -> Result {
        Err(ENOTTY)
    }

    /// Whether a read goes on until its buffers are full.
    fn is_endless(&self) -> bool {
        false
    }

    /// What a read gives after its time limit.
    fn timed_out(&self) -> Result<()> {
        Err(EAGAIN)
    }

    /// How long a read, or a write, may wait.
    fn time_limit(&self, _is_write: bool) -> Option<u64> {
        None
    }

    /// What `/proc` shows for a stream that has no path.
    fn name(&self) -> &'static str {
        "anon_inode"
    }
}

pub enum Kind {
    Regular,
    /// With its entries as they were when the reading began.
    Directory(RefCell<Vec<Listed>>),
    /// A generated file, with its text as it was when the reading began.
    Text(RefCell<Option<Vec<u8>>>),
    /// Opened with `O_PATH`.
    Path,
    Stream(Rc<dyn Stream>),
}

/// What descriptors from one `open` share.
pub struct File {
    pub inode: Rc<Inode>,
    pub kind: Kind,
    /// The access mode and the status flags.
    pub flags: Cell<u32>,
    pub position: Cell<u64>,
    /// The number from `F_SETOWN`.
    pub owner: Cell<i32>,
}

impl File {
    pub fn new(inode: Rc<Inode>, kind: Kind, flags: u32) -> Rc<Self> {
        const FOR_OPEN: u32 = O_CREAT | O_EXCL | O_NOCTTY | O_TRUNC | O_CLOEXEC;
        Rc::new(Self {
            inode,
            kind,
            flags: Cell::new(flags & !FOR_OPEN),
            position: Cell::new(0),
            owner: Cell::new(0),
        })
    }

    /// A stream with an inode of its own, of this type, for reading and writing.
    pub fn unnamed(stream: Rc<dyn Stream>, kind: u32, owner: &Credentials, flags: u32) -> Rc<Self> {
        let inode = Inode::unnamed(kind | if kind == S_IFSOCK { 0o777 } else { 0o600 }, owner);
        Self::new(inode, Kind::Stream(stream), O_RDWR | flags & O_NONBLOCK)
    }

    #[inline]
    pub fn has_flag(&self, flag: u32) -> bool {
        self.flags.get() & flag != 0
    }

    #[inline]
    pub fn can_read(&self) -> bool {
        matches!(self.flags.get() & O_ACCMODE, O_RDONLY | O_RDWR)
    }

    #[inline]
    pub fn can_write(&self) -> bool {
        matches!(self.flags.get() & O_ACCMODE, O_WRONLY | O_RDWR)
    }

    #[inline]
    pub fn stream(&self) -> Option<&Rc<dyn Stream>> {
        match &self.kind {
            Kind::Stream(stream) => Some(stream),
            _ => None,
        }
    }

    /// Its stream, if that is a `T`.
    pub fn stream_as<T: Stream>(&self) -> Option<Rc<T>> {
        (self.stream()?.clone() as Rc<dyn Any>).downcast().ok()
    }

    pub fn poll(&self) -> u32 {
        self.stream()
            .map_or(READABLE | WRITABLE, |stream| stream.poll())
    }

    pub fn queue(&self) -> Option<&WaitQueue> {
        self.stream()?.queue()
    }

    /// What tells it from every other open file.
    pub fn identity(&self) -> usize {
        core::ptr::from_ref(self).addr()
    }
}

impl Drop for File {
    fn drop(&mut self) {
        self.inode.release_locks(Owner::File(self.identity()));
        self.inode.release_locks(Owner::Whole(self.identity()));
    }
}
