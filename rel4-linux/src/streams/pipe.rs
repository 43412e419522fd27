//! Pipes and FIFOs.

use super::bytes::ByteQueue;
use crate::abi::*;
use crate::base::credentials::Credentials;
use crate::base::wait::{ALL_EVENTS, WaitQueue};
use crate::file::{File, Kind, READABLE, Stream, WRITABLE, when};
use crate::fs::inode::Inode;
use crate::memory::buffers::Buffers;
use crate::process::task::Task;
use alloc::rc::Rc;
use core::cell::{Cell, RefCell};

const DEFAULT_CAPACITY: usize = 16 * PAGE_SIZE;
const MAX_CAPACITY: usize = 1 << 20;

/// The open ends of one side.
#[derive(Default)]
struct Side {
    open: Cell<usize>,
    ever_opened: Cell<usize>,
}

struct Pipe {
    bytes: RefCell<ByteQueue>,
    capacity: Cell<usize>,
    readers: Side,
    writers: Side,
    queue: WaitQueue,
}

pub struct End {
    pipe: Rc<Pipe>,
    reads: bool,
    writes: bool,
    /// A FIFO's reader sees no hang-up before more than this many writers have opened it.
    earlier_writers: usize,
}

impl End {
    /// A new end of the pipe under `inode`, for the access mode in `flags`.
    fn new(inode: &Inode, flags: u32) -> Rc<Self> {
        let pipe = inode.attached().unwrap_or_else(|| {
            Rc::new(Pipe {
                bytes: RefCell::default(),
                capacity: Cell::new(DEFAULT_CAPACITY),
                readers: Side::default(),
                writers: Side::default(),
                queue: WaitQueue::default(),
            })
        });
        inode.attach(&pipe);
        let end = Self {
            reads: flags & O_ACCMODE != O_WRONLY,
            writes: flags & O_ACCMODE != O_RDONLY,
            earlier_writers: pipe.writers.ever_opened.get() - pipe.writers.open.get(),
            pipe,
        };
        for side in end.sides() {
            side.open.update(|open| open + 1);
            side.ever_opened.update(|ever| ever + 1);
        }
        end.pipe.queue.notify(ALL_EVENTS);
        Rc::new(end)
    }

    fn sides(&self) -> impl Iterator<Item = &Side> {
        let (readers, writers) = (&self.pipe.readers, &self.pipe.writers);
        (self.reads.then_some(readers).into_iter()).chain(self.writes.then_some(writers))
    }

    pub fn capacity(&self) -> usize {
        self.pipe.capacity.get()
    }

    pub fn set_capacity(&self, wanted: usize) -> Result {
        ensure(wanted <= MAX_CAPACITY, EPERM)?;
        let capacity = wanted.max(PAGE_SIZE).next_power_of_two();
        ensure(self.pipe.bytes.borrow().len() <= capacity, EBUSY)?;
        self.pipe.capacity.set(capacity);
        self.pipe.queue.notify(WRITABLE);
        Ok(capacity)
    }
}

/// The ends for reading and for writing of a new pipe.
pub fn pair(owner: &Credentials, flags: u32) -> [Rc<File>; 2] {
    let inode = Inode::unnamed(S_IFIFO | 0o600, owner);
    [O_RDONLY, O_WRONLY].map(|mode| {
        let end = Kind::Stream(End::new(&inode, mode));
        File::new(inode.clone(), end, mode | flags & O_NONBLOCK)
    })
}

/// Opens a FIFO, and waits for its other side.
pub async fn open(task: &Rc<Task>, inode: &Rc<Inode>, flags: u32) -> Result<Rc<End>> {
    let end = End::new(inode, flags);
    let other = if end.reads {
        &end.pipe.writers
    } else {
        &end.pipe.readers
    };
    let (before, is_named) = (other.ever_opened.get(), inode.place.borrow().is_some());
    if other.open.get() == 0 && is_named {
        let has_come = || ensure(other.ever_opened.get() != before, EAGAIN);
        match flags & O_NONBLOCK {
            0 => {
                task.wait_for((&end.pipe.queue, ALL_EVENTS), None, has_come)
                    .await?
            }
            _ => ensure(end.reads, ENXIO)?,
        }
    }
    Ok(end)
}

impl Stream for End {
    fn read(&self, buffers: &mut Buffers) -> Result<()> {
        let mut bytes = self.pipe.bytes.borrow_mut();
        if bytes.len() == 0 {
            return ensure(
                self.pipe.writers.open.get() == 0 || buffers.left() == 0,
                EAGAIN,
            );
        }
        let (count, outcome) = bytes.peek(buffers, usize::MAX);
        bytes.consume(count);
        self.pipe.queue.notify(WRITABLE);
        outcome
    }

    fn write(&self, buffers: &mut Buffers) -> Result<()> {
        if buffers.left() == 0 {
            return Ok(());
        }
        ensure(self.pipe.readers.open.get() != 0, EPIPE)?;
        let mut bytes = self.pipe.bytes.borrow_mut();
        let count = bytes.room_for(buffers.left(), self.capacity());
        let outcome = match buffers.done() + buffers.left() <= PIPE_BUF as usize {
            _ if count == 0 => return Err(EAGAIN),
            true if count < buffers.left() => return Err(EAGAIN),
            true => bytes.push_whole(buffers, count),
            false => bytes.push(buffers, count),
        };
        self.pipe.queue.notify(READABLE);
        outcome
    }

    fn poll(&self) -> u32 {
        let (
            Pipe {
                readers, writers, ..
            },
            bytes,
        ) = (&*self.pipe, self.pipe.bytes.borrow());

        let has_hung_up =
            writers.open.get() == 0 && writers.ever_opened.get() > self.earlier_writers;
        when(self.reads && bytes.len() != 0, READABLE)
            | when(self.reads && has_hung_up, POLLHUP)
            | when(
                self.writes && bytes.room(self.capacity()) >= PIPE_BUF as usize,
                WRITABLE,
            )
            | when(self.writes && readers.open.get() == 0, POLLERR)
    }

    fn queue(&self) -> Option<&WaitQueue> {
        Some(&self.pipe.queue)
    }

    fn unread(&self) -> Result {
        Ok(self.pipe.bytes.borrow().len())
    }

    fn name(&self) -> &'static str {
        "pipe"
    }
}

impl Drop for End {
    fn drop(&mut self) {
        self.sides()
            .for_each(|side| side.open.update(|open| open - 1));
        self.pipe.queue.notify(ALL_EVENTS);
    }
}
