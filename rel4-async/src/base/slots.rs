//! The slot table, which tells whether a handle still names what it was made for.
//!
//! Each slot of the CSpace has a *generation*. It grows when the slot gets or loses its owner, and
//! before the slot is filled again. A handle holds a [`Key`] with one of two generations:
//!
//! | Key of | Generation | Stale once |
//! |---|---|---|
//! | A typed capability | The current one | The owner is gone, or the slot is refilled |
//! | A `Slot`'s path | The one at which the owner came | The owner is gone |
//!
//! A syscall [pins](Key::pin) each slot from its check until the kernel is done with it. A pinned
//! slot gets no new owner, and is not refilled while it has typed handles.
//!
//! All accesses are `SeqCst`: a thread that pins and one that makes keys stale each write, and then
//! read what the other writes.
#![allow(unsafe_code)]

use super::error::{Error, Result};
use core::ops::Range;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicU8, AtomicU32, AtomicU64, AtomicUsize};
use rel4_sys::PAGE_SIZE;

/// Where every process has its table.
pub const ADDRESS: usize = 0x3f_0000_0000;

/// One generation, in `Entry::state`.
const GENERATION: u64 = 1 << 32;
/// From this generation on a slot is not used again, so that no generation comes twice.
const LAST_GENERATION: u32 = u32::MAX - 4;
/// In `Entry::fills`: a typed handle has the current generation.
const HAS_HANDLES: u32 = 1 << 31;
/// In `Entry::fills`: the slot holds an object that was made for its owner.
const IS_ORIGINAL: u32 = 1 << 30;
/// In `Entry::fills`: the owner is the SDK, which counts on what the slot holds.
const IS_PRIVATE: u32 = 1 << 29;
/// In `Entry::fills`: it was pinned when its owner went, so a fill may follow the owner's delete.
const MAY_BE_FILLED: u32 = 1 << 28;
const FILL_COUNT: u32 = MAY_BE_FILLED - 1;

static LENGTH: AtomicUsize = AtomicUsize::new(0);

/// All zeros is a slot that has never been used.
#[derive(Default)]
#[repr(C, align(32))]
pub struct Entry {
    /// The generation in the upper half, and the number of pins in the lower.
    state: AtomicU64,
    /// The generation at which the owner came, or 0 without one.
    owner: AtomicU32,
    /// The flags above, and the number of syscalls under way that may fill the slot.
    fills: AtomicU32,
    /// The rest is the allocators', under their lock. `next` links a list of slots.
    pub next: AtomicU32,
    pub heap_item: AtomicU32,
    pub parent: AtomicU32,
    pub bits: AtomicU8,
    pub parts: AtomicU8,
    pub free_parts: AtomicU8,
    /// For a TCB: its priority, which the kernel does not tell.
    thread_priority: AtomicU8,
}

const _: () = assert!(size_of::<Entry>() == 32);

/// How many slots a process needs beside `spare` ones to hold `bytes` as frames: for each frame one
/// slot, one for its untyped, and a share of those for the untypeds above.
pub const fn needed_for(bytes: usize, spare: usize) -> usize {
    bytes / PAGE_SIZE * 9 / 4 + spare
}

/// # Safety
/// `length` zeroed entries are mapped at [`ADDRESS`] for good, and the CSpace has as many slots.
pub unsafe fn set_length(length: usize) {
    LENGTH.store(length, Relaxed);
}

pub fn table() -> &'static [Entry] {
    // SAFETY: `set_length`'s caller has mapped the entries, and any bits are valid atomics.
    unsafe { core::slice::from_raw_parts(ADDRESS as *const Entry, LENGTH.load(Relaxed)) }
}

impl Entry {
    fn generation(&self) -> u32 {
        (self.state.load(SeqCst) / GENERATION) as u32
    }

    /// Whether a syscall may still use the slot.
    pub fn is_pinned(&self) -> bool {
        !self.state.load(SeqCst).is_multiple_of(GENERATION)
    }

    /// Whether a slot without an owner must be emptied once more. Ask once it is not pinned.
    pub fn take_may_be_filled(&self) -> bool {
        self.fills.fetch_and(!MAY_BE_FILLED, SeqCst) & MAY_BE_FILLED != 0
    }

    pub fn is_worn_out(&self) -> bool {
        self.generation() >= LAST_GENERATION
    }
}

/// Gives a slot an owner. The program cannot name a private slot by its number.
pub fn issue(slot: usize, is_private: bool) {
    let entry = &table()[slot];
    let before = entry.state.fetch_add(2 * GENERATION, SeqCst) / GENERATION;
    (entry.fills).store(if is_private { IS_PRIVATE } else { 0 }, SeqCst);
    entry.owner.store(before as u32 + 1, SeqCst);
}

/// Makes all keys of a slot stale, because its owner goes.
pub fn expire(slot: usize) {
    let entry = &table()[slot];
    entry.owner.store(0, SeqCst);
    entry.state.fetch_add(GENERATION, SeqCst);
    if entry.is_pinned() {
        entry.fills.fetch_or(MAY_BE_FILLED, SeqCst);
    }
}

/// A slot and a generation. The default key is never stale.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C, align(8))]
pub struct Key {
    /// Of the entry, in bytes. It lies within the table.
    offset: u32,
    generation: u32,
}

impl Key {
    pub const NONE: Self = Self {
        offset: 0,
        generation: 0,
    };

    fn new(slot: usize, generation: u32) -> Self {
        let offset = (slot * size_of::<Entry>()) as u32;
        Self { offset, generation }
    }

    /// The key of a path to the slot. `None` if the slot has no owner.
    pub(crate) fn of_path(slot: usize) -> Option<Self> {
        let owner = table().get(slot)?.owner.load(SeqCst);
        (owner != 0).then(|| Self::new(slot, owner))
    }

    /// The same, if the owner is one of the program's `Slot`s.
    pub(crate) fn of_program_path(slot: usize) -> Option<Self> {
        // Read after the key, which is stale if the slot has had another owner since.
        Self::of_path(slot).filter(|_| table()[slot].fills.load(SeqCst) & IS_PRIVATE == 0)
    }

    /// The key of what the slot holds now. `None` while a syscall may be filling it.
    pub(crate) fn of_content(slot: usize) -> Option<Self> {
        let entry = &table()[slot];
        // Read first: whoever fills the slot after the next line makes this generation stale.
        let generation = entry.generation();
        let fills = entry.fills.fetch_or(HAS_HANDLES, SeqCst) & FILL_COUNT;
        (fills == 0).then(|| Self::new(slot, generation))
    }

    /// Gives an owner to the slot of a new object, and returns the object's key.
    pub(crate) fn issue_for_object(slot: usize) -> Self {
        issue(slot, true);
        let entry = &table()[slot];
        entry.fills.fetch_or(HAS_HANDLES | IS_ORIGINAL, SeqCst);
        Self::new(slot, entry.generation())
    }

    #[inline(always)]
    pub(crate) fn is_none(self) -> bool {
        self.offset == 0
    }

    #[inline(always)]
    fn entry(self) -> Option<&'static Entry> {
        // SAFETY: a key is made only for an entry of the table, which is mapped for good.
        (!self.is_none()).then(|| unsafe { &*((ADDRESS + self.offset as usize) as *const Entry) })
    }

    /// Checks the key, and keeps the slot as it is for as long as the result lives.
    #[inline(always)]
    pub(crate) fn pin(self) -> Result<Pinned, Stale> {
        let Some(entry) = self.entry() else {
            return Ok(Pinned(None));
        };
        let pinned = Pinned(Some(entry));
        if entry.state.fetch_add(1, SeqCst) / GENERATION != u64::from(self.generation) {
            core::hint::cold_path();
            if entry.owner.load(SeqCst) != self.generation {
                return Err(Stale);
            }
        }
        Ok(pinned)
    }

    /// Whether it names an object that was made for the slot's owner, and so no copy of another.
    pub(crate) fn is_original(self) -> bool {
        (self.entry()).is_some_and(|entry| entry.fills.load(SeqCst) & IS_ORIGINAL != 0)
    }

    /// Makes the typed handles of the slot stale, after it has been refilled.
    pub(crate) fn retire_handles(self) {
        if let Ok(Pinned(Some(entry))) = &self.pin() {
            entry.state.fetch_add(GENERATION, SeqCst);
            entry.fills.fetch_and(!IS_ORIGINAL, SeqCst);
        }
    }

    pub(crate) fn thread_priority(self) -> Option<u8> {
        Some(self.entry()?.thread_priority.load(SeqCst))
    }

    pub(crate) fn set_thread_priority(self, priority: u8) {
        if let Ok(Pinned(Some(entry))) = &self.pin() {
            entry.thread_priority.store(priority, SeqCst);
        }
    }
}

pub struct Stale;

impl From<Stale> for Error {
    fn from(_: Stale) -> Self {
        Self::Stale
    }
}

/// A slot that a syscall uses.
#[derive(Default)]
pub struct Pinned(Option<&'static Entry>);

impl Drop for Pinned {
    #[inline(always)]
    fn drop(&mut self) {
        if let Some(entry) = self.0 {
            entry.state.fetch_sub(1, SeqCst);
        }
    }
}

/// Consecutive slots that a syscall may fill. They are pinned, and get no new typed handles.
#[derive(Default)]
pub struct Filling(Range<u32>);

impl Filling {
    /// Adds the slot of `key`, which follows those that this has. Returns whether the slot has typed
    /// handles: then it may be filled only after [`retire_unused_handles`].
    pub fn add(&mut self, key: Key) -> Result<bool, Stale> {
        let pinned = key.pin()?;
        let Some(entry) = pinned.0 else {
            return Ok(false);
        };
        core::mem::forget(pinned);
        let slot = key.offset / size_of::<Entry>() as u32;
        if self.0.is_empty() {
            self.0 = slot..slot;
        }
        assert_eq!(self.0.end, slot, "the slots of a fill are consecutive");
        self.0.end += 1;
        Ok(entry.fills.fetch_add(1, SeqCst) & HAS_HANDLES != 0)
    }
}

impl Drop for Filling {
    #[inline]
    fn drop(&mut self) {
        for slot in self.0.clone() {
            let entry = &table()[slot as usize];
            entry.fills.fetch_sub(1, SeqCst);
            drop(Pinned(Some(entry)));
        }
    }
}

/// Makes the typed handles of a slot stale, unless a call uses one. The caller has it in a [`Filling`].
pub fn retire_unused_handles(slot: usize) -> Result<()> {
    let entry = &table()[slot];
    if entry.is_worn_out() {
        return Err(Error::InvalidInput(
            "the slot has been refilled 2^32 times: take a new one",
        ));
    }
    let retire = |state| (state % GENERATION == 1).then_some(state + GENERATION);
    if entry.state.fetch_update(SeqCst, SeqCst, retire).is_err() {
        return Err(Error::InvalidInput(
            "the slot cannot be refilled while another call uses its earlier capability",
        ));
    }
    entry.fills.fetch_and(!(HAS_HANDLES | IS_ORIGINAL), SeqCst);
    Ok(())
}

/// The address of a capability, and the key that tells whether it is still there. A program can get
/// hold of one through a generic bound, so its methods and the key's are not `pub`.
#[derive(Clone, Copy)]
pub struct Handle {
    cptr: usize,
    key: Key,
}

impl Handle {
    #[inline(always)]
    pub(crate) const fn new(cptr: usize, key: Key) -> Self {
        Self { cptr, key }
    }

    /// A handle that is never checked, for a slot that stays as it is.
    #[inline(always)]
    pub(crate) const fn fixed(cptr: usize) -> Self {
        Self::new(cptr, Key::NONE)
    }

    #[inline(always)]
    pub(crate) const fn cptr(self) -> usize {
        self.cptr
    }

    #[inline(always)]
    pub(crate) const fn key(self) -> Key {
        self.key
    }
}

/// Handles are equal if their addresses are, checked or not.
impl PartialEq for Handle {
    fn eq(&self, other: &Self) -> bool {
        self.cptr == other.cptr
    }
}

impl Eq for Handle {}

impl core::fmt::Debug for Handle {
    fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
        self.cptr.fmt(f)
    }
}
