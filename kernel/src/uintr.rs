//! User interrupts: which thread has which interrupt file, and what the hardware is set up for.
//!
//! A thread that has a file, or a [receiver](crate::uintc), is *attached*. Its vectors reach it without the
//! kernel while it runs. While it sleeps its file is *watched*, so that a pending vector interrupts the
//! kernel instead.

use crate::arch::paging::Level;
use crate::arch::{File, MAX_FILES, uintr as backend};
use crate::bits::set_bits;
use crate::object::cap::Cap;
use crate::object::reference::{Link, Ref};
use crate::object::slot::Slot;
use crate::object::thread::{Attachment, Thread};
use crate::uintc::{self, Uintc};
use core::cell::Cell;
use rel4_sys::MAX_CORES;

/// What stands in for the bit that has no vector, and for a signal without a badge.
const LOWEST_VECTOR: usize = 1;

/// Access to the state of user interrupts.
pub trait UserInterrupts: Uintc {
    fn files(&self) -> &Files;
    fn files_at(&self, core: usize) -> &Files;
    fn doorbells(&self) -> Ref<Doorbells>;
}

/// One core's interrupt files.
pub struct Files {
    /// What the hardware is set up for: the attachment of the current thread.
    loaded: Cell<Attachment>,
    /// That thread has a file, and its wait for an interrupt does not enter the kernel.
    waits_unseen: Cell<bool>,
    /// The files whose threads sleep, and those that the hardware was last told of.
    watched: Cell<u8>,
    watching: Cell<u8>,
    /// Indexed by the file's number, which starts at 1.
    threads: [Link<Thread>; MAX_FILES + 1],
}

impl Files {
    pub const fn new() -> Self {
        Self {
            loaded: Cell::new(Attachment::None),
            waits_unseen: Cell::new(false),
            watched: Cell::new(0),
            watching: Cell::new(0),
            threads: [const { Cell::new(None) }; _],
        }
    }

    /// Whether the core's current thread is attached.
    #[inline(always)]
    pub fn is_loaded(&self) -> bool {
        !matches!(self.loaded.get(), Attachment::None)
    }

    /// Whether it has a file, and so is translated as a guest.
    #[inline]
    pub fn runs_guest(&self) -> bool {
        matches!(self.loaded.get(), Attachment::File(_))
    }

    /// Whether the core's current thread can wait for an interrupt without the kernel knowing.
    #[inline]
    pub fn may_wait_unseen(&self) -> bool {
        self.waits_unseen.get()
    }

    pub fn thread(&self, file: File) -> Option<Ref<Thread>> {
        self.threads[usize::from(file.get())].get()
    }

    pub fn attached_count(&self) -> usize {
        self.threads.iter().filter_map(Cell::get).count()
    }
}

/// For each core and file, the ancestor of every capability to its doorbell.
pub struct Doorbells([[Slot; MAX_FILES]; MAX_CORES]);

impl Doorbells {
    pub const fn new() -> Self {
        Self([const { [const { Slot::new() }; _] }; _])
    }
}

/// Whether the machine has files for threads.
pub fn has_files() -> bool {
    backend::files() != 0
}

fn all_files() -> impl Iterator<Item = File> {
    (1..=backend::files() as u8).filter_map(File::new)
}

/// The slot of the kernel's own capability to a doorbell.
pub fn doorbell(k: &impl UserInterrupts, core: usize, file: File) -> Ref<Slot> {
    k.doorbells()
        .part(|slots| &slots.0[core][usize::from(file.get()) - 1])
}

/// Makes those capabilities, at boot, in the derivation list that starts after `head`.
pub fn create_doorbells(k: &impl UserInterrupts, head: Ref<Slot>) {
    for core in k.cores() {
        for file in all_files() {
            let page = Cap::frame(backend::doorbell(core, file), Level::Page, true);
            doorbell(k, core, file).insert_root(page, head);
        }
    }
}

/// A file of this core that no thread has.
pub fn free_file(k: &impl UserInterrupts, core: usize) -> Option<File> {
    all_files().find(|&file| k.files_at(core).thread(file).is_none())
}

/// Gives a free file of its core to a thread that is not current.
pub fn assign(k: &impl UserInterrupts, thread: Ref<Thread>, file: File) {
    k.files_at(thread.core()).threads[usize::from(file.get())].set(Some(thread));
    thread.attachment.set(Attachment::File(file));
    thread.guest.set(backend::initial_context());
    thread.space.forget();
}

/// Frees the file or the receiver of a thread that is not current.
pub fn release(k: &impl UserInterrupts, thread: Ref<Thread>) {
    unwatch(k, thread);
    match thread.attachment.take() {
        Attachment::None => {}
        Attachment::File(file) => {
            k.files_at(thread.core()).threads[usize::from(file.get())].set(None)
        }
        Attachment::Receiver(receiver) => uintc::release(k, receiver),
    }
}

/// Makes the vector of each bit of a badge pending for an attached thread. If the signal `ends_wait`, that
/// returns the badge, which is enough for a thread with a receiver.
#[inline(never)]
pub fn signal(thread: Ref<Thread>, badge: usize, ends_wait: bool) {
    let mut vectors = badge & !1;
    if vectors == 0 || badge & 1 != 0 {
        vectors |= 1 << LOWEST_VECTOR;
    }
    match thread.attachment.get() {
        Attachment::File(file) => {
            set_bits(vectors as u64).for_each(|vector| backend::signal(thread.core(), file, vector))
        }
        Attachment::Receiver(receiver) if !ends_wait => uintc::signal(receiver, vectors),
        _ => {}
    }
}

/// Sets the hardware up for a thread, if that is attached.
pub fn load(k: &impl UserInterrupts, thread: Ref<Thread>) {
    match thread.attachment.get() {
        Attachment::None => return,
        Attachment::File(file) => {
            backend::load(&thread.guest.get(), file);
            k.files().waits_unseen.set(true);
        }
        Attachment::Receiver(receiver) => uintc::load(k, receiver),
    }
    k.files().loaded.set(thread.attachment.get());
}

/// Undoes [`load`], if it was done for this thread, the current one.
#[inline]
pub fn unload(k: &impl UserInterrupts, thread: Ref<Thread>) {
    match k.files().loaded.get() {
        Attachment::None => return,
        Attachment::File(_) => {
            thread.guest.set(backend::unload());
            k.files().waits_unseen.set(false);
        }
        Attachment::Receiver(receiver) => uintc::unload(receiver),
    }
    k.files().loaded.set(Attachment::None);
}

/// Has the waits of the loaded thread, which has a file, enter the kernel if the core has other work, or
/// any sleeper: the thread's claims may have hidden a sleeper's vector, which only the kernel can look for.
#[inline]
pub fn trap_waits_if_needed(k: &impl UserInterrupts, has_other_work: bool) {
    let files = k.files();
    let trap = has_other_work || files.watched.get() != 0;
    if files.waits_unseen.replace(!trap) == trap {
        backend::trap_waits(trap);
    }
}

/// Has a loaded thread sleep in the kernel the next time. While it waits unseen it seems to run, and so
/// every shootdown in its address space has to wake its core.
pub fn trap_next_wait(k: &impl UserInterrupts) {
    if k.files().may_wait_unseen() {
        trap_waits_if_needed(k, true);
    }
}

/// When the loaded thread's own timer would end its wait.
pub fn wake_time() -> u64 {
    backend::wake_time()
}

/// Notes that the current thread, which is attached, sleeps. Returns the vectors that it has claimed for
/// the thread, or `None` if the hardware is to watch for them, which takes [`update_watch`].
#[inline]
pub fn begin_sleep(k: &impl UserInterrupts, thread: Ref<Thread>) -> Option<usize> {
    if let Some(file) = thread.file() {
        k.files().watched.update(|files| files | 1 << file.get());
    }
    thread.receiver().map(uintc::claim)
}

/// Notes that a thread no longer sleeps. Its core tells the hardware before it runs the thread.
#[inline]
pub fn unwatch(k: &impl UserInterrupts, thread: Ref<Thread>) {
    if let Some(file) = thread.file() {
        let files = k.files_at(thread.core());
        files.watched.update(|files| files & !(1 << file.get()));
    }
}

/// Whether the hardware would interrupt the kernel for this file of this core.
#[inline]
pub fn is_still_watched(k: &impl UserInterrupts, file: File) -> bool {
    k.files().watching.get() >> file.get() & 1 != 0
}

/// Has the hardware watch the files of this core's sleepers. Those that have a vector pending go to
/// `wake`, which must [`unwatch`] them.
pub fn update_watch(k: &impl UserInterrupts, wake: impl Fn(Ref<Thread>)) {
    let files = k.files();
    loop {
        files.watching.set(files.watched.get());
        let pending = backend::watch(files.watched.get());
        if pending == 0 {
            return;
        }
        let sleepers = set_bits(pending.into()).filter_map(|file| files.threads[file].get());
        sleepers.for_each(&wake);
    }
}
