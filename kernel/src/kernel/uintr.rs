//! Guest interrupt files: who has which, and waking a receiver that is off its core.

use super::Kernel;
use super::lock::Errand;
use super::preemption::Step;

use crate::machine::{guest, platform};
use crate::object::cap::Cap;
use crate::object::reference::Ref;
use crate::object::set_bits;
use crate::object::slot::Slot;
use crate::object::table::Level;
use crate::object::thread::{GuestFile, State, Thread};

/// What stands in for the bit that has no vector, and for a signal without a badge.
const LOWEST_VECTOR: usize = 1;

fn file_numbers() -> impl Iterator<Item = GuestFile> {
    (1..=platform::get().guest_files as u8).filter_map(GuestFile::new)
}

impl Kernel {
    /// Makes the kernel's own capability to each doorbell, at boot.
    pub fn create_doorbells(&self) {
        let Some(aia) = platform::get().guest_controller() else {
            return;
        };
        let head = Ref::to(&self.shared().first_slot);
        for core in self.cores() {
            for number in file_numbers() {
                let page = aia.doorbell(core.index().into(), number);
                Ref::to(&core.file(number).doorbell)
                    .insert_root(Cap::frame(page, Level::Page, true), head);
            }
        }
    }

    /// A file of the thread's core that has no receiver.
    pub fn free_file(&self, thread: Ref<Thread>) -> Option<GuestFile> {
        file_numbers().find(|&number| self.core_of(thread).file(number).receiver.get().is_none())
    }

    /// Gives the thread a free file, and puts the doorbell in the empty slot `destination`.
    pub fn attach(&self, thread: Ref<Thread>, number: GuestFile, destination: Ref<Slot>) -> Step {
        let core = self.core_of(thread);
        let file = core.file(number);
        let ancestor = Ref::to(&file.doorbell);

        self.revoke(ancestor)?;
        self.finish_shootdown();
        self.send_on(core, Errand::ResetFile(number));

        destination.insert_child(ancestor.cap(), ancestor);
        self.evict(thread);
        if thread.state.get() == State::Sleeping {
            self.restart(thread);
        }
        file.receiver.set(Some(thread));
        thread.file.set(Some(number));
        thread.guest.set(guest::initial_context());
        Ok(())
    }

    /// Frees the thread's file, if it has one.
    pub fn detach(&self, thread: Ref<Thread>) {
        let Some(number) = thread.file.get() else {
            return;
        };
        self.evict(thread);
        if thread.state.get() == State::Dozing {
            self.rouse(thread);
        }
        self.remove_routes(thread);
        let core = self.core_of(thread);
        core.watched.update(|files| files & !(1 << number.get()));
        core.file(number).receiver.set(None);
        thread.file.set(None);
    }

    /// Turns a signal into doorbell stores. False if the thread has no file.
    #[inline]
    pub(super) fn ring_vectors(&self, thread: Ref<Thread>, badge: usize) -> bool {
        let file = thread.file.get();
        file.inspect(|&file| ring(thread.core.get(), file, badge))
            .is_some()
    }

    /// Has the hardware watch the files of this core's sleepers, and wakes those that were rung.
    pub(super) fn watch_files(&self) {
        let core = &self.core;
        loop {
            core.watching.set(core.watched.get());
            let rung = guest::watch(core.watched.get());
            if rung == 0 {
                return;
            }
            let receivers =
                set_bits(rung.into()).filter_map(|file| core.files[file].receiver.get());
            receivers.for_each(|thread| self.rouse(thread));
        }
    }

    /// Before its receiver runs. Whoever woke it may have been on another core.
    pub(super) fn stop_watching(&self, file: GuestFile) {
        if self.core.watching.get() >> file.get() & 1 != 0 {
            self.watch_files();
        }
    }
}

#[inline(never)]
fn ring(core: u8, file: GuestFile, badge: usize) {
    let mut vectors = badge & !1;
    if vectors == 0 || badge & 1 != 0 {
        vectors |= 1 << LOWEST_VECTOR;
    }
    if let Some(aia) = platform::get().guest_controller() {
        set_bits(vectors as u64).for_each(|vector| aia.ring(core.into(), file, vector));
    }
}
