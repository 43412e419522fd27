//! Operations: kernel objects that wait on an endpoint or a notification, so that no thread has to.
//!
//! An operation's status in its buffer says whether it has ended. The kernel also reports its token to
//! the thread that owns it, which only serves to wake a task. An operation may move between threads:
//! the one that next starts or awaits it becomes its owner.
#![allow(unsafe_code)]

mod in_flight;
mod source;

pub use in_flight::InFlight;
pub use rel4_sys::extension::operation::{Buffer, Status};
pub use source::Operations;

use crate::Result;
use crate::cap::{Capability, OperationObject};
use crate::memory::{self, Mapping, Owned, PAGE_SIZE};
use crate::reactor::vectors;
use crate::sync::Lock;
use crate::syscall::{Invocation, Release, blocking};
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::ptr;
use core::task::{Poll, Waker};
use rel4_sys::extension::operation::TOKENS;
use rel4_sys::label::Label;
use slab::Slab;

/// More than the heap that the records of a page take, or the task that frees idle operations.
const RECORDS_HEAP: usize = 2048;

/// The numbers of the pages. They are dense, since each thread has a table of wakers by number.
static PAGES: Lock<Slab<()>> = Lock::new(Slab::new());

/// The buffers of several operations.
struct Page {
    mapping: Mapping,
    number: usize,
}

impl Drop for Page {
    fn drop(&mut self) {
        PAGES.with(|pages| pages.remove(self.number));
    }
}

/// What the kernel uses. A queued request keeps it alive too.
struct Object {
    // First, so that the kernel has stopped writing to the page before that goes.
    cap: Owned<OperationObject>,
    page: Arc<Page>,
    buffer: usize,
    number: usize,
}

/// What an operation can be started to do.
#[derive(Clone, Copy)]
pub enum Start {
    Call,
    Send,
    Recv,
}

/// An operation. Give it back with [`Operations::recycle`]; dropping it destroys it.
pub struct Operation {
    object: Arc<Object>,
    /// The [ids](Operations::id) of the thread that owns it, and of the one that started it last.
    owner: u64,
    starter: u64,
}

impl Operation {
    /// Makes a page of them for this thread, by traps, so that tasks that run out together share it.
    #[cold]
    fn make_page(home: &Operations) -> Result<Vec<Self>> {
        drop(memory::reserve_heap(RECORDS_HEAP)?);
        let mapping = blocking(memory::map(PAGE_SIZE))?;
        let number = PAGES.with(|pages| -> Result<usize> {
            if pages.len() == pages.capacity() {
                // The slab doubles, and cannot report a failure. An entry takes two words.
                drop(memory::reserve_heap(4 * size_of::<usize>() * pages.len())?);
                pages.reserve(1);
                drop(memory::reserve_heap(RECORDS_HEAP)?);
            }
            Ok(pages.insert(()))
        })?;
        let page = Arc::new(Page { mapping, number });
        let make = |index| {
            let object = Arc::new(Object {
                cap: blocking(memory::allocate())?,
                page: page.clone(),
                buffer: page.mapping.address() + index * size_of::<Buffer>(),
                number: number * Buffer::PER_PAGE + index,
            });
            let mut operation = Self {
                object,
                owner: 0,
                starter: home.id,
            };
            operation.buffer().set_status(Status::Cancelled);
            operation.bind(home).map(|()| operation)
        };
        (0..Buffer::PER_PAGE).map(make).collect()
    }

    #[inline(always)]
    pub fn buffer(&self) -> &Buffer {
        // SAFETY: the buffer lies in the page, which `self` keeps mapped, and consists of atomics.
        // The page is never borrowed as bytes.
        unsafe { &*ptr::with_exposed_provenance(self.object.buffer) }
    }

    /// The [id](Operations::id) of the thread that started it last. No other has a request for it queued.
    #[inline(always)]
    pub fn starter(&self) -> u64 {
        self.starter
    }

    #[inline(always)]
    fn is_owned_by(&self, home: &Operations) -> bool {
        self.owner == home.id
    }

    /// Makes the calling thread its owner.
    #[inline(always)]
    fn adopt(&mut self, home: &Operations) -> Result<()> {
        match self.is_owned_by(home) {
            true => Ok(()),
            false => self.bind(home),
        }
    }

    #[cold]
    fn bind(&mut self, home: &Operations) -> Result<()> {
        let Object { page, number, .. } = &*self.object;
        home.make_room(*number)?;
        // SAFETY: only its address is used, in the trap below.
        let frame = unsafe { page.mapping.frames().get(0) }.cptr();
        let offset = self.object.buffer % PAGE_SIZE;
        let words = [number % TOKENS, vectors::WAKE.bit(), offset];
        // SAFETY: the kernel writes only to this operation's buffer, which consists of atomics.
        unsafe { Invocation::new(self.cptr(), Label::OperationBind, [frame], words) }.trap()?;
        self.owner = home.id;
        Ok(())
    }

    #[inline(always)]
    fn cptr(&self) -> usize {
        self.object.cap.cptr()
    }

    /// Queues the start of an operation that does not wait now.
    ///
    /// # Safety
    /// Until the operation has ended or been [cancelled](Self::cancel), the slot `target` and those
    /// that the buffer names are pinned, and one that receives a capability may be filled.
    #[inline(always)]
    pub unsafe fn start(&mut self, home: &Operations, start: Start, target: usize) -> Result<()> {
        self.adopt(home)?;
        self.starter = home.id;
        let label = match start {
            Start::Call => Label::OperationCall,
            Start::Send => Label::OperationSend,
            Start::Recv => Label::OperationRecv,
        };
        // SAFETY: the caller's promise is the same.
        unsafe { self.prepare(label, target).queue() };
        Ok(())
    }

    /// Prepares to answer the call that it has received, and then to receive from `target`. This thread
    /// owns it and started it last, and the buffer names no capability to send.
    #[inline(always)]
    pub fn prepare_restart(&self, target: usize) -> Prepared {
        self.prepare(Label::OperationReplyRecv, target)
    }

    #[inline(always)]
    fn prepare(&self, label: Label, target: usize) -> Prepared {
        self.buffer().set_status(Status::Pending);
        Prepared {
            object: self.object.clone(),
            label,
            target,
        }
    }

    /// Queues only the reply of a restart. The buffer is in use until the operation is taken again.
    pub fn reply_instead(&self, restart: Prepared) {
        self.buffer().set_status(Status::Done);
        self.reply_invocation().start(|| keep_alive(restart.object));
    }

    /// Answers that call now, on any thread.
    pub fn reply_by_trap(&self) {
        // It fails only if the program has deleted the operation, and the right to reply with it.
        let _ = self.reply_invocation().trap();
    }

    #[inline(always)]
    fn reply_invocation(&self) -> Invocation<0, 0> {
        // SAFETY: a reply redirects no thread of this process, as `Prepared::queue` argues.
        unsafe { Invocation::new(self.cptr(), Label::OperationReply, [], []) }
    }

    /// Its status once it has ended. Until then, `task` is to be woken by that.
    #[inline(always)]
    pub fn poll(&mut self, task: &Waker, label: &'static &'static str) -> Poll<Result<Status>> {
        if self.buffer().is_pending() {
            let home = Operations::home()?;
            let was_here = self.is_owned_by(home);
            self.adopt(home)?;
            // It may have ended just before it came here, and told only the thread that it left.
            if was_here || self.buffer().is_pending() {
                self.wake_at_end(home, task, label);
                return Poll::Pending;
            }
        }
        Poll::Ready(Ok(self.status()))
    }

    /// For one that is pending, and that this thread owns.
    #[inline(always)]
    pub fn wake_at_end(&self, home: &Operations, task: &Waker, label: &'static &'static str) {
        home.register(self.object.number, task, label);
    }

    #[inline(always)]
    fn status(&self) -> Status {
        self.buffer().status().unwrap_or(Status::Refused)
    }

    /// Ends it now, on any thread, and returns how it ended. If its start is still queued, that does
    /// nothing but the reply of a restart.
    #[inline(never)]
    pub fn cancel(&mut self) -> Status {
        if self.buffer().is_pending() {
            self.buffer().withdraw();
            // SAFETY: it only takes the operation out of a queue.
            let cancel = unsafe { Invocation::new(self.cptr(), Label::OperationCancel, [], []) };
            // It fails only if the program has deleted the operation, which ends it too.
            let _ = cancel.trap();
        }
        self.status()
    }
}

/// The start of an operation whose status is pending already.
#[must_use]
pub struct Prepared {
    object: Arc<Object>,
    label: Label,
    target: usize,
}

impl Prepared {
    /// # Safety
    /// As for [`Operation::start`].
    #[inline(always)]
    pub unsafe fn queue(self) {
        // SAFETY: the caller vouches for the slots. A reply can redirect only a thread whose fault
        // the operation has received, and safe code cannot receive those of this process's threads.
        unsafe { Invocation::new(self.object.cap.cptr(), self.label, [], [self.target]) }
            .start(|| keep_alive(self.object));
    }
}

#[inline(always)]
fn keep_alive(object: Arc<Object>) -> Release {
    unsafe fn let_go([object, _]: [usize; 2]) {
        // SAFETY: it is the pointer from `into_raw` below, which is given back once.
        drop(unsafe { Arc::<Object>::from_raw(ptr::with_exposed_provenance(object)) });
    }
    let object = Arc::into_raw(object).expose_provenance();
    // SAFETY: `let_go` takes back exactly this count.
    unsafe { Release::new(let_go, [object, 0], true) }
}
