//! The cores, the lock that they share, and the calls that its holder makes on the others.
//!
//! Each subsystem keeps its state in structures with private fields, and names them in a trait that
//! extends [`Smp`]. So a function's bound lists all the state that it can touch, and the only way to
//! a value with that bound is through the lock's [`Guard`].

mod lock;
mod protocol;
mod remote;
mod sharing;
mod status;

pub use lock::{Guard, Locked};
pub use protocol::Lock;
#[cfg(test)]
pub use remote::serve_call;
pub use remote::{RemoteCall, call_on, call_on_each};
pub use sharing::{Shared, Stop};
pub use status::Status;

use crate::options::Options;
use core::cell::Cell;
use core::hint::spin_loop;
use core::sync::atomic;
use rel4_sys::MAX_CORES;
use rel4_sys::extension::{COUNTERS, Counter};

/// How often a waiter looks before it stops: about as long as it takes to wake a stopped core.
const SPINS: usize = 1000;

/// One core's view of the kernel.
///
/// # Safety
/// A reference to the implementor is had only from [`Locked`], and [`lock`](Self::lock) returns the
/// same lock on every core. So the reference proves that its core holds that lock, or has
/// promised to keep to the rules for [sharing](Shared::state) it.
#[allow(unsafe_code)]
pub unsafe trait Smp {
    fn core(&self) -> &Core;
    fn core_at(&self, index: usize) -> &Core;
    fn lock(&self) -> &Lock;

    /// Does on this core what the holder of the lock has asked for.
    fn run(&self, call: RemoteCall);

    /// This core has claimed a device's interrupt while it waited, and must deliver it.
    fn claimed_while_waiting(&self);

    /// Does what cores that shared the lock have left to its next holder.
    fn finish_shared_work(&self);

    /// Whether it is of use to share the lock. A trace has one list of events, which needs it held.
    #[inline(always)]
    fn may_share(&self) -> bool {
        self.cores().len() > 1 && !cfg!(feature = "trace")
    }

    /// This core's number.
    #[inline(always)]
    fn index(&self) -> usize {
        self.core().index.into()
    }

    /// The numbers of all cores.
    #[inline]
    fn cores(&self) -> core::ops::Range<usize> {
        0..self.core().count.get().into()
    }

    #[inline(always)]
    fn options(&self) -> Options {
        self.core().options.get()
    }

    #[inline(always)]
    fn count(&self, counter: Counter, events: usize) {
        self.core().counters[counter as usize].update(|count| count.wrapping_add(events));
    }
}

/// What every core has, whatever it runs.
#[repr(C)]
pub struct Core {
    index: u8,
    /// Copies of two facts from boot, where the fast paths reach them with one load.
    count: Cell<u8>,
    options: Cell<Options>,
    /// The cores to interrupt once the lock is released.
    to_interrupt: Cell<u8>,
    call: Cell<RemoteCall>,
    counters: [Cell<usize>; COUNTERS],
    pub status: Status,
}

impl Core {
    pub const fn new(index: usize) -> Self {
        Self {
            index: index as u8,
            count: Cell::new(0),
            options: Cell::new(Options::DEFAULT),
            to_interrupt: Cell::new(0),
            call: Cell::new(RemoteCall::LeaveUserMode),
            counters: [const { Cell::new(0) }; _],
            status: Status::new(),
        }
    }

    pub fn counter(&self, position: usize) -> usize {
        self.counters[position].get()
    }
}

/// Tells every core, at boot, how many there are and what the options say.
pub fn configure(k: &impl Smp, count: usize, options: Options) {
    for core in (0..MAX_CORES).map(|index| k.core_at(index)) {
        core.count.set(count as u8);
        core.options.set(options);
    }
}

/// Interrupts another core when this one releases the lock, so that it does not wake only to wait.
#[inline]
pub fn interrupt_after_unlock(k: &impl Smp, core: usize) {
    k.core().to_interrupt.update(|cores| cores | 1 << core);
}
