//! The state that belongs to no object.

use super::cancellation::Cancellation;
use super::irq::Source;
use super::lock::{Errand, Hart};
use crate::boot::options::Options;
use crate::machine::controller::MAX_SOURCE;
use crate::machine::platform::MAX_GUEST_FILES;
use crate::object::deadlines::Deadlines;
use crate::object::graveyard::Graveyard;
use crate::object::queue::{AS_THREAD, AS_WORKER};
use crate::object::ready::Ready;
use crate::object::reference::{Link, Ref};
use crate::object::slot::Slot;
use crate::object::table::{Asid, AsidPool};
use crate::object::thread::{GuestFile, Thread};
use crate::object::tlb::Tlb;
use core::cell::Cell;
use rel4_sys::MAX_CORES;
use rel4_sys::extension::{COUNTERS, Counter};
use rel4_sys::object::ASID_POOLS;

/// One core's view of the kernel. Code that has a reference to it runs on that core and, outside
/// the `lock` module, holds the lock.
#[repr(C)]
pub struct Kernel {
    pub(super) hart: Hart,
    pub core: Core,
}

/// What the kernel keeps for each core. The holder of the lock may touch any core's.
#[repr(C)]
pub struct Core {
    pub(super) index: Cell<u8>,
    /// The thread whose registers the core has. It may have blocked since the core entered.
    pub(super) current: Link<Thread>,
    /// The thread last woken by this core, kept out of `ready` because it often runs next.
    pub(super) woken: Link<Thread>,
    /// The scheduler must look before the core returns to a thread.
    pub(super) reschedule: Cell<bool>,
    /// The current thread goes to the back of its queue.
    pub(super) yielded: Cell<bool>,
    /// A worker may run before a thread of its own priority.
    pub(super) workers_turn: Cell<bool>,
    /// The core has no thread to run, and must be interrupted to notice one.
    pub(super) idle: Cell<bool>,
    /// A thread has come to the core whose code another core may have written.
    pub(super) has_new_code: Cell<bool>,
    pub(super) fpu_enabled: Cell<bool>,
    /// The hardware is set up for VS-mode.
    pub(super) in_guest: Cell<bool>,
    pub(super) traps_wfi: Cell<bool>,
    /// The guest files whose threads sleep, and those that the hardware was last told of.
    pub(super) watched: Cell<u8>,
    pub(super) watching: Cell<u8>,
    /// The cores to interrupt once the lock is released.
    pub(super) to_interrupt: Cell<u8>,
    pub(super) errand: Cell<Errand>,
    /// The thread whose floating-point registers the core last loaded. Only ever compared.
    pub(super) fpu_owner: Link<Thread>,
    /// Work done since the last look for a reason to be preempted.
    pub(super) work: Cell<usize>,
    /// Looks in a row that found another core waiting for the lock.
    pub(super) quanta_owed: Cell<u8>,
    pub(super) stack: Cell<usize>,
    pub(super) next_tick: Cell<Option<u64>>,
    /// When the timer will fire.
    pub(super) timer: Cell<u64>,
    pub(super) tlb: Tlb,
    pub(super) deadlines: Deadlines,
    pub(super) counters: [Cell<usize>; COUNTERS],
    pub(super) ready: Ready<AS_THREAD>,
    pub(super) workers: Ready<AS_WORKER>,
    /// Indexed by the file's number, which starts at 1.
    pub(super) files: [File; MAX_GUEST_FILES + 1],
}

/// A guest interrupt file.
pub(super) struct File {
    pub receiver: Link<Thread>,
    /// The ancestor of every capability to the file's doorbell.
    pub doorbell: Slot,
}

/// What all cores share.
#[repr(C)]
pub struct Shared {
    pub options: Cell<Options>,
    pub(super) cores: Cell<usize>,
    pub(super) shootdown: Shootdown,
    pub(super) cancellation: Cancellation,
    /// Comes before every capability in the derivation list.
    pub first_slot: Slot,
    pub graveyard: Graveyard,
    pub pools: [Link<AsidPool>; ASID_POOLS],
    pub(super) sources: [Source; MAX_SOURCE + 1],
    /// Empty except in the middle of an invocation.
    pub spare_slot: Slot,
}

/// The changes to page tables that other cores have yet to hear of.
pub(super) struct Shootdown {
    /// The ASID invalidated last, which a run of unmaps need not invalidate again.
    pub asid: Cell<Option<Asid>>,
    /// The cores that may be running in a changed address space.
    pub cores: Cell<u8>,
    /// Whether some core has a fence to do that it had not before.
    pub counts: Cell<bool>,
}

/// State that only the holder of the kernel lock touches.
struct Locked<T>(T);

#[allow(unsafe_code)]
// SAFETY: the statics below are reached only through a `Kernel`, whose users hold the lock.
unsafe impl<T> Sync for Locked<T> {}

static KERNELS: Locked<[Kernel; MAX_CORES]> = Locked({
    let mut kernels = [const { Kernel::new() }; MAX_CORES];
    let mut index = 0;
    while index < MAX_CORES {
        kernels[index].core.index = Cell::new(index as u8);
        index += 1;
    }
    kernels
});

static SHARED: Locked<Shared> = Locked(Shared {
    options: Cell::new(Options::DEFAULT),
    cores: Cell::new(0),
    shootdown: Shootdown {
        asid: Cell::new(None),
        cores: Cell::new(0),
        counts: Cell::new(false),
    },
    cancellation: Cancellation::new(),
    first_slot: Slot::new(),
    graveyard: Graveyard::new(),
    pools: [const { Cell::new(None) }; _],
    sources: [const { Source::new() }; _],
    spare_slot: Slot::new(),
});

impl Kernel {
    const fn new() -> Self {
        Self {
            hart: Hart::new(),
            core: Core::new(),
        }
    }

    /// Takes the lock for the first time on a core.
    ///
    /// # Safety
    /// This is the only call for `core`, made on that core, which may overwrite its stack from
    /// `stack` down on every trap.
    #[allow(unsafe_code)]
    pub unsafe fn start(core: usize, cores: usize, stack: usize) -> &'static Self {
        let kernel = &KERNELS.0[core];
        kernel.lock();
        kernel.shared().cores.set(cores);
        kernel.core.stack.set(stack);
        kernel.core.reschedule.set(true);
        kernel
    }

    #[inline]
    pub fn shared(&self) -> &'static Shared {
        &SHARED.0
    }

    #[inline]
    pub fn options(&self) -> Options {
        self.shared().options.get()
    }

    #[inline]
    pub fn core_count(&self) -> usize {
        self.shared().cores.get()
    }

    #[inline]
    pub(super) fn cores(&self) -> impl Iterator<Item = &'static Core> + use<> {
        let kernels = KERNELS.0.iter().take(self.core_count());
        kernels.map(|kernel| &kernel.core)
    }

    #[inline]
    pub(super) fn core_at(&self, index: usize) -> &'static Core {
        &KERNELS.0[index % MAX_CORES].core
    }

    #[inline]
    pub(super) fn core_of(&self, thread: Ref<Thread>) -> &'static Core {
        self.core_at(thread.core.get().into())
    }

    #[inline]
    pub(super) fn is_own(&self, core: &Core) -> bool {
        core::ptr::eq(core, &raw const self.core)
    }

    #[inline]
    pub(super) fn count(&self, counter: Counter, events: usize) {
        self.core.counters[counter as usize].update(|count| count.wrapping_add(events));
    }
}

impl Hart {
    /// The part of a core's state that needs no lock.
    #[inline]
    pub(super) fn of(core: usize) -> &'static Self {
        &KERNELS.0[core % MAX_CORES].hart
    }
}

impl Core {
    const fn new() -> Self {
        Self {
            index: Cell::new(0),
            current: Cell::new(None),
            woken: Cell::new(None),
            reschedule: Cell::new(false),
            yielded: Cell::new(false),
            workers_turn: Cell::new(false),
            idle: Cell::new(false),
            has_new_code: Cell::new(false),
            fpu_enabled: Cell::new(false),
            in_guest: Cell::new(false),
            traps_wfi: Cell::new(false),
            watched: Cell::new(0),
            watching: Cell::new(0),
            to_interrupt: Cell::new(0),
            errand: Cell::new(Errand::LeaveUserMode),
            fpu_owner: Cell::new(None),
            work: Cell::new(0),
            quanta_owed: Cell::new(0),
            stack: Cell::new(0),
            next_tick: Cell::new(None),
            timer: Cell::new(u64::MAX),
            tlb: Tlb::new(),
            deadlines: Deadlines::new(),
            counters: [const { Cell::new(0) }; _],
            ready: Ready::new(),
            workers: Ready::new(),
            files: [const {
                File {
                    receiver: Cell::new(None),
                    doorbell: Slot::new(),
                }
            }; _],
        }
    }

    #[inline]
    pub fn index(&self) -> u8 {
        self.index.get()
    }

    pub(super) fn file(&self, number: GuestFile) -> &File {
        &self.files[usize::from(number.get())]
    }

    /// This core in a mask of cores.
    #[inline]
    pub(super) fn bit(&self) -> u8 {
        1 << self.index()
    }

    #[inline]
    pub(super) fn hart(&self) -> &'static Hart {
        Hart::of(self.index().into())
    }
}
