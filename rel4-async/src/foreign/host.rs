//! Where a thread gets its foreign threads, spaces and pages.

use super::alarm::Alarm;
use super::page::Page;
use super::receiver::{Listening, Receiver, Syscall};
use super::space::{Space, Spaces};
use super::thread::{Thread, Threads};
use crate::base::{clock, facts, thread};
use crate::cap::{ASID_CONTROL, AsidPool};
use crate::memory::{self, Slot, Typed};
use crate::syscall::{self, Policy};
use crate::{Error, Result, reactor};
use alloc::boxed::Box;
use rel4_sys::PAGE_BITS;

/// Makes foreign threads and what they run in, and receives their events.
///
/// Its methods trap and do not wait. Their errors are [`Error::OutOf`].
pub struct Host {
    threads: Threads,
    spaces: Spaces,
}

fn check_thread() -> Result<()> {
    let refusal =
        Error::InvalidInput("a thread is a host at most once, and needs `Backend::Notify`");
    reactor::current().can_listen().then_some(()).ok_or(refusal)
}

impl Host {
    /// Makes the calling thread a host, for good. That is a thread of the root with the
    /// [`Notify`](crate::thread::Backend::Notify) backend.
    ///
    /// Its foreign threads have `priority`, which should be below its own.
    ///
    /// `at_once` sees a syscall first if the runtime is idle, with the token of its thread. A result from
    /// it saves the turn of a task. It must not use the runtime: whatever it woke or queued would wait.
    pub async fn new(
        priority: u8,
        at_once: impl Fn(usize, &Syscall) -> Option<usize> + 'static,
    ) -> Result<&'static Self> {
        facts::root_for(format_args!("run foreign programs"))?;
        if !facts::machine().extensions {
            return Err(Error::InvalidInput(
                "foreign programs need the kernel's extensions: turn `stock-abi` off",
            ));
        }
        check_thread()?;
        let (memory, slot) = (memory::allocate_untyped(PAGE_BITS).await?, Slot::private()?);
        (ASID_CONTROL.asid_control_make_pool(*memory, slot.path())).await?;
        let asids = Typed::<AsidPool>::new(slot).ok_or(Error::Stale)?;
        let receiver = Receiver::new(memory::allocate().await?, Alarm::new().await?);
        // Another task may have made a host meanwhile.
        check_thread()?;
        memory.leak();
        let host = &*Box::leak(Box::new(Self {
            threads: Threads::new(receiver, thread::current().core, priority),
            spaces: Spaces::new(asids.leak()),
        }));
        // A foreign thread waits for each batch, so another core could only delay it.
        syscall::set_policy(Policy::OwnCore);
        let receiver = &host.threads.receiver;
        reactor::current().listen(Box::leak(Box::new(Listening { receiver, at_once })));
        Ok(host)
    }

    /// An empty address space. There can be 512.
    pub fn space(&'static self) -> Result<Space> {
        self.spaces.take()
    }

    /// A thread in `space`, which waits for [`Thread::resume_with`].
    pub fn thread(&'static self, token: usize, space: &Space) -> Result<Thread> {
        self.threads.take(token, space)
    }

    /// A page of zeros.
    #[inline]
    pub fn page(&'static self) -> Result<Page> {
        self.spaces.pool.take(true)
    }

    /// A page that may have the bytes of an earlier one, for a caller that overwrites all of them.
    #[inline]
    pub fn used_page(&'static self) -> Result<Page> {
        self.spaces.pool.take(false)
    }

    /// Makes pages run out while the process still has this many bytes free.
    pub fn set_reserve(&self, bytes: usize) {
        self.spaces.pool.reserve.set(bytes);
    }

    /// How many more pages there can be.
    pub fn available_pages(&self) -> usize {
        self.spaces.pool.available()
    }

    /// Gives the memory of freed pages back to the process, but for `kept` pages.
    pub fn trim(&self, kept: usize) {
        self.spaces.pool.trim(kept);
    }

    /// Returns when no thread has a right that a [`Space`] has taken away.
    pub fn flush(&self) {
        self.spaces.pool.flush();
    }

    /// The nanoseconds of [`Instant`](crate::time::Instant) in 2^32 ticks of the `time` counter, for a
    /// program that reads the counter itself.
    pub fn clock_factor(&self) -> u64 {
        clock::nanos_in(1 << 32)
    }
}
