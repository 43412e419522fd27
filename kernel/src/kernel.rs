//! The subsystems' state, put together behind the kernel lock.

use crate::arch::{cpu, uintr as backend};
use crate::cspace::{CSpace, Capabilities};
use crate::ipc::Ipc;
use crate::ipc::cancellation::Cancellation;
use crate::irq::{Irq, Sources};
use crate::object::reference::Ref;
use crate::scheduler::{self, Scheduler, Scheduling};
use crate::smp::{self, Lock, Locked, RemoteCall, Smp};
use crate::uintc::{ReceiverUses, Uintc};
use crate::uintr::{self, Doorbells, Files, UserInterrupts};
use crate::vspace::{self, Spaces, Tlb, VSpace};
use core::cell::Cell;
use core::mem::MaybeUninit;
use rel4_sys::MAX_CORES;

/// One core's state. A reference to it also gives access to that of the others, and to what they share.
///
/// The scheduler's long arrays come last, so that every field in frequent use is near the start.
#[repr(C)]
pub struct Kernel {
    /// The top of the core's stack. The trap vector expects it first.
    stack: Cell<usize>,
    tlb: Tlb,
    files: Files,
    core: smp::Core,
    scheduler: Scheduler,
}

/// What belongs to no core.
#[repr(C)]
struct Shared {
    cancellation: Cancellation,
    capabilities: Capabilities,
    spaces: Spaces,
    sources: Sources,
    doorbells: Doorbells,
    receiver_uses: ReceiverUses,
}

/// All the kernel's state that lies in no object.
#[repr(C)]
pub struct System {
    lock: Lock,
    shared: Locked<Shared>,
    cores: [Locked<Kernel>; MAX_CORES],
}

#[cfg(not(test))]
#[inline(always)]
pub fn system() -> &'static System {
    static SYSTEM: System = System::new();
    &SYSTEM
}

/// Each test runs in a thread of its own, and gets a system of its own.
#[cfg(test)]
pub fn system() -> &'static System {
    thread_local!(static SYSTEM: &'static System = Box::leak(Box::new(System::new())));
    SYSTEM.with(|&system| system)
}

impl System {
    #[allow(unsafe_code)]
    const fn new() -> Self {
        let mut cores = [const { MaybeUninit::uninit() }; MAX_CORES];
        let mut index = 0;
        while index < MAX_CORES {
            cores[index].write(Locked::new(Kernel {
                stack: Cell::new(0),
                tlb: Tlb::new(index),
                files: Files::new(),
                core: smp::Core::new(index),
                scheduler: Scheduler::new(),
            }));
            index += 1;
        }
        Self {
            lock: Lock::new(),
            shared: Locked::new(Shared {
                cancellation: Cancellation::new(),
                capabilities: Capabilities::new(),
                spaces: Spaces::new(),
                sources: Sources::new(),
                doorbells: Doorbells::new(),
                receiver_uses: ReceiverUses::new(),
            }),
            // SAFETY: the loop above wrote every element, and the two arrays have one layout.
            cores: unsafe {
                core::mem::transmute::<
                    [MaybeUninit<Locked<Kernel>>; MAX_CORES],
                    [Locked<Kernel>; MAX_CORES],
                >(cores)
            },
        }
    }

    #[inline(always)]
    pub fn core(&self, index: usize) -> &Locked<Kernel> {
        &self.cores[index % MAX_CORES]
    }
}

impl Kernel {
    /// Has this core's traps run on the stack that ends at `top`.
    ///
    /// # Safety
    /// That stack is this core's alone, and every trap may overwrite it.
    #[allow(unsafe_code)]
    pub unsafe fn set_stack(&self, top: usize) {
        self.stack.set(top);
    }

    #[inline(always)]
    fn at(&self, core: usize) -> &Self {
        system().core(core).get(self)
    }

    #[inline(always)]
    fn shared(&self) -> &Shared {
        system().shared.get(self)
    }

    /// Points at a part of the shared state that has slots, which are linked to those of objects.
    #[allow(unsafe_code)]
    #[inline(always)]
    fn shared_part<T>(&self, select: impl FnOnce(&Shared) -> &T) -> Ref<T> {
        let part = core::ptr::from_ref(select(self.shared()));
        // SAFETY: the system is never moved or freed, and lies in the window like all the kernel.
        unsafe { Ref::at(part.expose_provenance()) }
    }
}

#[allow(unsafe_code)]
// SAFETY: a `Kernel` is made only in `System::new`, inside a `Locked`, and there is one system.
unsafe impl Smp for Kernel {
    #[inline(always)]
    fn core(&self) -> &smp::Core {
        &self.core
    }

    #[inline(always)]
    fn core_at(&self, index: usize) -> &smp::Core {
        &self.at(index).core
    }

    #[inline(always)]
    fn lock(&self) -> &Lock {
        &system().lock
    }

    fn run(&self, call: RemoteCall) {
        match call {
            RemoteCall::LeaveUserMode => uintr::trap_next_wait(self),
            RemoteCall::UnloadThread => scheduler::unload_thread(self),
            RemoteCall::UnloadSpaces => vspace::unload(self),
            RemoteCall::SyncInstructions => cpu::sync_instructions(),
            RemoteCall::ResetFile(file) => backend::reset(file),
        }
    }

    fn claimed_while_waiting(&self) {
        self.scheduler.request_reschedule();
    }

    fn finish_shared_work(&self) {
        vspace::finish_shared_changes(self);
    }
}

impl Uintc for Kernel {
    fn receiver_uses(&self) -> &ReceiverUses {
        &self.shared().receiver_uses
    }
}

impl UserInterrupts for Kernel {
    #[inline(always)]
    fn files(&self) -> &Files {
        &self.files
    }

    #[inline(always)]
    fn files_at(&self, core: usize) -> &Files {
        &self.at(core).files
    }

    fn doorbells(&self) -> Ref<Doorbells> {
        self.shared_part(|shared| &shared.doorbells)
    }
}

impl VSpace for Kernel {
    #[inline(always)]
    fn spaces(&self) -> &Spaces {
        &self.shared().spaces
    }

    #[inline(always)]
    fn tlb(&self) -> &Tlb {
        &self.tlb
    }

    #[inline(always)]
    fn tlb_at(&self, core: usize) -> &Tlb {
        &self.at(core).tlb
    }
}

impl Scheduling for Kernel {
    #[inline(always)]
    fn scheduler(&self) -> &Scheduler {
        &self.scheduler
    }

    #[inline(always)]
    fn scheduler_at(&self, core: usize) -> &Scheduler {
        &self.at(core).scheduler
    }
}

impl Ipc for Kernel {
    #[inline(always)]
    fn cancellation(&self) -> &Cancellation {
        &self.shared().cancellation
    }
}

impl Irq for Kernel {
    #[inline(always)]
    fn sources(&self) -> Ref<Sources> {
        self.shared_part(|shared| &shared.sources)
    }
}

impl CSpace for Kernel {
    #[inline(always)]
    fn capabilities(&self) -> Ref<Capabilities> {
        self.shared_part(|shared| &shared.capabilities)
    }
}
