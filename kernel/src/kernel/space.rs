//! Address spaces: finding them, entering them, and taking translations away from all cores.
//!
//! A new mapping needs no shootdown. A core that has cached its absence faults, finds the mapping,
//! and fences then.

use super::Kernel;
use super::lock::Errand;
use crate::machine::{guest, mmu, platform};
use crate::object::cap::Cap;
use crate::object::reference::{Link, Ref};
use crate::object::set_bits;
use crate::object::table::{Asid, Entry, EntryCell, Space, Table};
use crate::object::thread::Thread;
use rel4_sys::PAGE_BITS;
use rel4_sys::extension::Counter;
use rel4_sys::fault::Access;
use rel4_sys::object::ASIDS_PER_POOL;

fn pool_of(asid: Asid) -> usize {
    usize::from(asid) / ASIDS_PER_POOL
}

impl Kernel {
    /// The root of the address space that has this ASID.
    #[inline]
    pub fn root_of(&self, asid: Asid) -> Option<Ref<Table>> {
        self.asid_entry(asid)?.get()
    }

    /// The address space that a capability is the root of.
    #[inline]
    pub fn space_of(&self, cap: Cap) -> Option<Space> {
        cap.space()
            .filter(|space| self.root_of(space.asid) == Some(space.root))
    }

    /// The entry that a frame or page-table capability made, and its ASID, if it is still there.
    #[inline(always)]
    pub(super) fn entry_of(&self, cap: Cap) -> Option<(&'static EntryCell, Asid)> {
        let (mapping, physical, table, level) = match cap {
            Cap::Frame {
                level,
                page,
                mapping,
                ..
            } => (mapping?, (page as usize) << PAGE_BITS, None, Some(level)),
            Cap::Table { table, mapping } => (mapping?, table.physical(), Some(table), None),
            _ => return None,
        };
        let (place, found) = self
            .root_of(mapping.asid())?
            .get()
            .walk(mapping.address(), table);
        let entry = place.get();
        (entry.is_valid()
            && entry.physical() == physical
            && level.is_none_or(|level| level == found))
        .then_some((place, mapping.asid()))
    }

    /// Removes the entry that a frame or page-table capability made, if it is still there.
    #[inline(always)]
    pub fn unmap(&self, cap: Cap) {
        if let Some((place, asid)) = self.entry_of(cap) {
            place.set(Entry::INVALID);
            self.invalidate(asid);
        }
    }

    /// Takes a page table out of its address space. If it is the root, that ends the space.
    pub(super) fn delete_table(&self, cap: Cap) {
        if let Some(Space { asid, .. }) = self.space_of(cap)
            && let Some(entry) = self.asid_entry(asid)
        {
            entry.set(None);
            self.abandon_spaces(|other| other == asid);
            self.invalidate(asid);
        } else {
            self.unmap(cap);
        }
    }

    /// Ends every address space of an ASID pool.
    pub(super) fn delete_pool(&self, index: u8) {
        let index = usize::from(index);
        self.shared().pools[index].set(None);
        self.abandon_spaces(|asid| pool_of(asid) == index);
        for asid in index * ASIDS_PER_POOL..(index + 1) * ASIDS_PER_POOL {
            self.invalidate(asid as Asid);
        }
    }

    /// Notes that a translation was removed or changed. [`finish_shootdown`](Self::finish_shootdown)
    /// must follow before the lock is released or any memory is reused.
    #[inline]
    pub fn invalidate(&self, asid: Asid) {
        if self.shared().shootdown.asid.get() != Some(asid) {
            self.mark_stale(asid);
        }
    }

    /// Returns once no core can use a removed translation: each fences before it runs there again.
    #[inline]
    pub(super) fn finish_shootdown(&self) {
        if self.shared().shootdown.asid.get().is_some() {
            self.stop_stale_cores();
        }
    }

    /// Makes the hardware translate for the current thread.
    #[inline(always)]
    pub(super) fn enter_space_of(&self, thread: Ref<Thread>) {
        // A space that is loaded is valid, or `abandon_spaces` would have unloaded it.
        let claimed = thread.vspace().cap().space();
        if self.core.in_guest.get()
            || !claimed.is_some_and(|space| self.core.tlb.is_ready_for(space))
        {
            self.change_space(thread);
        }
    }

    pub(super) fn enter_host_space(&self, space: Option<Space>) {
        let steps = self.core.tlb.enter_host(space, platform::has_asids());
        self.count(Counter::TlbChanges, (steps.load || steps.fence).into());
        if steps.load {
            mmu::load_host(space);
        }
        if steps.fence {
            mmu::fence_host();
        }
    }

    /// After a page fault, fences and returns true if the page table allows the access by now.
    pub(super) fn catch_up(&self, thread: Ref<Thread>, address: usize, access: Access) -> bool {
        let space = self.space_of(thread.vspace().cap());
        if !space.is_some_and(|space| space.root.allows(address, access)) {
            return false;
        }
        self.count(Counter::TlbChanges, 1);
        if !self.core.in_guest.get() {
            mmu::fence_host();
            return true;
        }
        mmu::fence_guest();
        // Otherwise the address is one of the thread's own making, and says nothing.
        !guest::translates()
    }

    #[inline(never)]
    fn change_space(&self, thread: Ref<Thread>) {
        let space = self.space_of(thread.vspace().cap());
        if !self.core.in_guest.get() {
            return self.enter_host_space(space);
        }
        let steps = self.core.tlb.enter_guest(space);
        self.count(Counter::TlbChanges, steps.fence.into());
        if steps.load {
            mmu::load_guest(self.core.index().into(), space);
        }
        if steps.fence {
            mmu::fence_guest();
        }
    }

    #[inline(never)]
    fn mark_stale(&self, asid: Asid) {
        let shootdown = &self.shared().shootdown;
        shootdown.asid.set(Some(asid));
        for core in self.cores() {
            if core.tlb.invalidate(asid) {
                shootdown.counts.set(true);
            }
            let running_in = if core.in_guest.get() {
                core.tlb.guest()
            } else {
                core.tlb.host()
            };
            if !self.is_own(core) && running_in.is_some_and(|space| space.asid == asid) {
                shootdown.cores.update(|cores| cores | core.bit());
            }
        }
    }

    #[inline(never)]
    fn stop_stale_cores(&self) {
        let shootdown = &self.shared().shootdown;
        shootdown.asid.set(None);
        self.count(Counter::Shootdowns, shootdown.counts.take().into());
        let running = set_bits(shootdown.cores.take().into())
            .map(|index| self.core_at(index))
            .filter(|core| core.hart().in_user_mode())
            .fold(0, |cores, core| cores | core.bit());
        if running != 0 {
            self.send_all_on(running, Errand::LeaveUserMode);
        }
    }

    /// Makes every core let go of these roots. Even an idle one runs the kernel through its root.
    fn abandon_spaces(&self, ended: impl Fn(Asid) -> bool) {
        let has_ended = |space: Option<Space>| space.is_some_and(|space| ended(space.asid));
        for core in self.cores() {
            if has_ended(core.tlb.host()) {
                self.send_on(core, Errand::UnloadSpace);
            }
            if has_ended(core.tlb.guest()) {
                self.send_on(core, Errand::LeaveUserMode);
                mmu::load_guest(core.index().into(), None);
                core.tlb.forget_guest();
            }
        }
    }

    #[inline]
    fn asid_entry(&self, asid: Asid) -> Option<&'static Link<Table>> {
        let pool = self.shared().pools[pool_of(asid)].get()?;
        Some(&pool.get().0[usize::from(asid) % ASIDS_PER_POOL])
    }
}
