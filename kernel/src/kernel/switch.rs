//! Giving a core's hardware to another thread.
//!
//! The FPU is off for a thread until it first uses it, unless the registers are still its own. A
//! thread that leaves its core has them saved if it changed them, so they are never only there.

use super::Kernel;
use crate::machine::{fpu, guest};
use crate::object::reference::Ref;
use crate::object::thread::Thread;

impl Kernel {
    /// Makes this thread, which is in no queue, the current one.
    #[inline(always)]
    pub(super) fn switch_to(&self, thread: Ref<Thread>) {
        let core = &self.core;
        let is_plain = !core.fpu_enabled.get()
            && !core.in_guest.get()
            && core.fpu_owner.get() != Some(thread)
            && thread.file.get().is_none();
        if is_plain {
            core.current.set(Some(thread));
        } else {
            self.switch_extended_state(thread);
        }
        self.start_tick_if_needed(thread);
    }

    /// Leaves the core without a current thread, and all of that thread's state in memory.
    pub(super) fn unload_thread(&self) {
        let Some(thread) = self.core.current.take() else {
            return;
        };
        if self.core.fpu_enabled.take() {
            fpu::disable(&thread.float);
        }
        if self.core.in_guest.take() {
            thread.guest.set(guest::unload());
            self.core.traps_wfi.set(false);
        }
    }

    /// Turns the FPU on after an illegal instruction. False if that cannot be what was missing.
    pub(super) fn grant_fpu(&self, thread: Ref<Thread>) -> bool {
        if thread.fpu_disabled.get() || self.core.fpu_enabled.replace(true) {
            return false;
        }
        fpu::load(&thread.float);
        self.core.fpu_owner.set(Some(thread));
        thread.fpu_core.set(Some(self.core.index()));
        true
    }

    #[inline(never)]
    fn switch_extended_state(&self, thread: Ref<Thread>) {
        let core = &self.core;
        if core.current.get() != Some(thread) {
            self.unload_thread();
            self.load_thread(thread);
        }
        if core.in_guest.get() {
            // Its claims may have hidden a sleeper's ring, which only the kernel can look for.
            let has_sleepers = core.watched.get() != 0;
            let contended = !core.ready.is_empty() || !core.workers.is_empty() || has_sleepers;
            if core.traps_wfi.replace(contended) != contended {
                guest::trap_wfi(contended);
            }
        }
    }

    fn load_thread(&self, thread: Ref<Thread>) {
        let core = &self.core;
        core.current.set(Some(thread));
        if core.fpu_owner.get() == Some(thread)
            && thread.fpu_core.get() == Some(core.index())
            && !thread.fpu_disabled.get()
        {
            fpu::enable();
            core.fpu_enabled.set(true);
        }
        if let Some(file) = thread.file.get() {
            self.stop_watching(file);
            guest::load(&thread.guest.get(), file);
            core.in_guest.set(true);
        }
    }
}
