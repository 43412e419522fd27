//! What the threads of a process know of each other.

use super::arch::Parker;
use super::slots::Handle;
use super::{context, facts};
use alloc::string::String;
use core::ops::Range;
use core::sync::atomic::{AtomicBool, AtomicPtr, AtomicU8, AtomicU32, AtomicUsize};
use rel4_sys::boot_info::slot;

/// The priority of the root's main thread, and of child processes unless they are given another.
pub const DEFAULT_PRIORITY: u8 = 128;

/// The process's first thread, which becomes its monitor.
pub static INITIAL: Thread = Thread::initial();

pub struct Thread {
    pub name: String,
    pub tcb: Handle,
    /// The core and the priority that it was started with.
    pub core: usize,
    pub priority: u8,
    /// The IPC buffer is the page above it.
    pub stack: Range<usize>,
    /// Whether the report of a stall depends on this thread, which then goes on and is not reported.
    pub is_system: bool,
    /// Set during a receive that returns nothing, and does not end the process, if its capability is gone.
    pub tolerates_cap_fault: AtomicBool,
    /// For a thread with a budget, the slot of the time that it runs on while it has inherited none.
    pub own_time: Option<AtomicUsize>,
    pub has_ended: AtomicBool,
    pub parker: Parker,
    pub inheritance: Inheritance,
}

/// The state of priority inheritance, which `sync` manages.
pub struct Inheritance {
    pub state: AtomicU8,
    /// The highest priority that has a loan, and the number of loans of each.
    pub highest_loan: AtomicU8,
    pub loans: [AtomicU32; 256],
    /// The next thread that waits for the same lock.
    pub next_waiter: AtomicPtr<Thread>,
}

impl Thread {
    pub const fn initial() -> Self {
        Self {
            name: String::new(),
            tcb: Handle::fixed(slot::TCB),
            core: 0,
            priority: u8::MAX,
            stack: 0..0,
            is_system: true,
            tolerates_cap_fault: AtomicBool::new(false),
            own_time: None,
            has_ended: AtomicBool::new(false),
            parker: Parker::new(),
            inheritance: Inheritance {
                state: AtomicU8::new(0),
                highest_loan: AtomicU8::new(0),
                loans: [const { AtomicU32::new(0) }; _],
                next_waiter: AtomicPtr::new(core::ptr::null_mut()),
            },
        }
    }

    /// Its priority while it has inherited none.
    pub fn own_priority(&self) -> u8 {
        let set = self.tcb.key().thread_priority();
        set.unwrap_or(self.priority).min(facts::priority_ceiling())
    }
}

/// The calling thread.
#[inline]
pub fn current() -> &'static Thread {
    context().thread.map_or(&INITIAL, |thread| thread)
}
