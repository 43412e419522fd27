//! Sv39 page tables, and the kernel's window on physical memory.

use core::num::NonZeroUsize;
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::{Relaxed, Release};
use rel4_sys::PAGE_BITS;
use rel4_sys::fault::Access;
use rel4_sys::hardware::csr::SV39;
use rel4_sys::object::Rights;
use rel4_sys::tool::image::{HIGH_LOAD_ADDRESS, LOAD_ADDRESS};

/// Where the kernel sees physical address 0: the top 32 GiB of the address space.
pub const WINDOW: usize = WINDOW_SIZE.wrapping_neg();
/// How much physical memory the kernel sees.
pub const WINDOW_SIZE: usize = 1 << 35;
/// The physical address of the kernel.
pub(super) const KERNEL_ADDRESS: usize = match cfg!(feature = "high") {
    true => HIGH_LOAD_ADDRESS,
    false => LOAD_ADDRESS,
};

/// Where the kernel sees this physical address.
#[inline]
pub fn pointer<T>(physical: usize) -> *mut T {
    core::ptr::with_exposed_provenance_mut(WINDOW.wrapping_add(physical))
}

/// The physical address of something in the window.
#[inline]
pub fn physical(address: usize) -> usize {
    address.wrapping_sub(WINDOW)
}

pub(super) const MODE_SHIFT: usize = 60;
pub(super) const ASID_SHIFT: usize = 44;
const INDEX_BITS: usize = 9;
const ENTRIES: usize = 1 << INDEX_BITS;

/// A level of the page table, named after the frames that it maps. Its value is their size in bits.
#[derive(Clone, Copy, Debug, PartialEq)]
#[repr(u8)]
pub enum Level {
    Page = 12,
    Mega = 21,
    Giga = 30,
}

impl Level {
    /// The levels whose entries can lead to a table, from the root down.
    pub const UPPER: [Self; 2] = [Self::Giga, Self::Mega];

    #[inline]
    pub const fn bits(self) -> usize {
        self as usize
    }

    #[inline]
    pub const fn size(self) -> usize {
        1 << self.bits()
    }

    /// The position of the entry for this address, in a table of this level.
    #[inline]
    pub const fn index(self, address: usize) -> usize {
        (address >> self.bits()) % ENTRIES
    }
}

/// The number of an address space. 0 is never given out.
pub type Asid = u16;

/// An address space as the hardware is told of it: the value of `satp`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Translation(pub(super) NonZeroUsize);

impl Translation {
    /// The space whose root table is at this physical address.
    ///
    /// # Safety
    /// A root table lies there for as long as any core has the result loaded.
    #[allow(unsafe_code)]
    #[inline]
    pub unsafe fn new(root: usize, asid: Asid) -> Self {
        const MODE: NonZeroUsize = NonZeroUsize::new(SV39).unwrap();
        Self(MODE | usize::from(asid) << ASID_SHIFT | root >> PAGE_BITS)
    }

    #[inline]
    pub fn asid(self) -> Asid {
        (self.0.get() >> ASID_SHIFT) as Asid
    }

    /// The physical address of the root table.
    #[inline]
    pub fn root(self) -> usize {
        (self.0.get() & ((1 << ASID_SHIFT) - 1)) << PAGE_BITS
    }
}

/// The value of a page-table entry.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Entry(usize);

impl Entry {
    pub const INVALID: Self = Self(0);
    const VALID: usize = 1;
    const READ: usize = 1 << 1;
    const WRITE: usize = 1 << 2;
    const EXECUTE: usize = 1 << 3;
    const USER: usize = 1 << 4;
    const GLOBAL: usize = 1 << 5;
    const ACCESSED_DIRTY: usize = 3 << 6;
    /// One of the bits that are left to software.
    const MARK: usize = 1 << 8;
    const PERMISSIONS: usize = Self::READ | Self::WRITE | Self::EXECUTE;
    const PAGE_SHIFT: usize = 10;

    const fn new(physical: usize, flags: usize) -> Self {
        Self(physical >> PAGE_BITS << Self::PAGE_SHIFT | flags | Self::VALID)
    }

    /// An entry that leads to the table at this address.
    ///
    /// # Safety
    /// A page table lies there for as long as a walk can reach the entry.
    #[allow(unsafe_code)]
    #[inline]
    pub unsafe fn table(physical: usize) -> Self {
        Self::new(physical, 0)
    }

    /// A frame for user space. With no access at all it is invalid, or it would read as a table.
    #[inline]
    pub fn frame(physical: usize, rights: Rights, executable: bool) -> Self {
        let flag = |present: bool, bit: usize| if present { bit } else { 0 };
        let permissions = flag(rights.contains(Rights::READ), Self::READ)
            | flag(rights.contains(Rights::READ_WRITE), Self::WRITE)
            | flag(executable, Self::EXECUTE);
        match permissions {
            0 => Self::INVALID,
            _ => Self::new(physical, permissions | Self::USER | Self::ACCESSED_DIRTY),
        }
    }

    #[inline]
    pub fn is_valid(self) -> bool {
        self.0 & Self::VALID != 0
    }

    #[inline]
    pub fn physical(self) -> usize {
        self.0 >> Self::PAGE_SHIFT << PAGE_BITS
    }

    #[inline]
    pub fn is_table(self) -> bool {
        self.0 & (Self::PERMISSIONS | Self::VALID) == Self::VALID
    }

    /// The same entry to the hardware, with a mark for the check of invariants.
    pub fn with_mark(self, marked: bool) -> Self {
        Self(self.0 & !Self::MARK | if marked { Self::MARK } else { 0 })
    }

    pub fn allows(self, access: Access) -> bool {
        let needed = match access {
            Access::Fetch => Self::EXECUTE,
            Access::Load => Self::READ,
            _ => Self::WRITE,
        };
        self.0 & needed != 0
    }
}

/// The place of an entry, which the hardware of other cores reads at any time.
#[repr(transparent)]
pub struct EntryCell(AtomicUsize);

impl EntryCell {
    pub const fn new() -> Self {
        Self(AtomicUsize::new(0))
    }

    #[inline]
    pub fn get(&self) -> Entry {
        Entry(self.0.load(Relaxed))
    }

    /// Whatever zeroed the frame or table is seen before the entry that leads to it.
    #[inline]
    pub fn set(&self, entry: Entry) {
        self.0.swap(entry.0, Release);
    }

    /// Like [`set`](Self::set), if the entry is still `old`.
    #[inline]
    pub fn try_replace(&self, old: Entry, new: Entry) -> bool {
        (self.0.compare_exchange(old.0, new.0, Release, Relaxed)).is_ok()
    }
}

/// The entries of a page table of any level. Zeroed memory is an empty table.
#[repr(C, align(4096))]
pub struct Entries([EntryCell; ENTRIES]);

impl Entries {
    /// The gigabyte of physical memory that holds the kernel's code.
    const KERNEL_CODE: usize = KERNEL_ADDRESS - KERNEL_ADDRESS % Level::Giga.size();
    const WINDOW_START: usize = Level::Giga.index(WINDOW);

    /// A root that maps only the kernel's window. For a core that is turning translation on,
    /// `identity` maps the kernel's code at its physical address too.
    pub(super) const fn kernel_root(identity: bool) -> Self {
        let mut entries = [const { EntryCell::new() }; ENTRIES];
        let mut physical = 0;
        while physical < WINDOW_SIZE {
            let mut flags = Entry::READ | Entry::WRITE | Entry::ACCESSED_DIRTY;
            if physical == Self::KERNEL_CODE {
                flags |= Entry::EXECUTE;
                if identity {
                    let entry = Entry::new(physical, flags);
                    entries[Level::Giga.index(physical)] = EntryCell(AtomicUsize::new(entry.0));
                }
            }
            let entry = Entry::new(physical, flags | Entry::GLOBAL);
            entries[Level::Giga.index(WINDOW + physical)] = EntryCell(AtomicUsize::new(entry.0));
            physical += Level::Giga.size();
        }
        Self(entries)
    }

    /// Turns an empty table into the root of an address space.
    pub fn add_window(&self) {
        for (ours, kernels) in self.0.iter().zip(&KERNEL_ROOT.0).skip(Self::WINDOW_START) {
            ours.set(kernels.get());
        }
    }

    /// The entries, without a root's window.
    pub fn user_entries(&self, is_root: bool) -> &[EntryCell] {
        &self.0[..if is_root { Self::WINDOW_START } else { ENTRIES }]
    }

    pub fn clear(&self) {
        for entry in &self.0 {
            entry.0.store(0, Relaxed);
        }
    }

    #[inline]
    pub fn entry(&self, index: usize) -> &EntryCell {
        &self.0[index]
    }
}

/// The root of a core that has no address space.
pub(super) static KERNEL_ROOT: Entries = Entries::kernel_root(false);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_choice_of_rights_makes_a_frame_read_as_a_table() {
        for (bits, executable) in (0..4).flat_map(|bits| [(bits, false), (bits, true)]) {
            let rights = Rights::from_bits_truncate(bits);
            let entry = Entry::frame(0x8000_0000, rights, executable);
            assert!(!entry.is_table());
            assert_eq!(entry.allows(Access::Load), rights.contains(Rights::READ));
            assert_eq!(entry.allows(Access::Store), rights == Rights::READ_WRITE);
            assert_eq!(entry.allows(Access::Fetch), executable);
        }
    }

    #[test]
    fn the_kernels_root_gives_user_space_nothing() {
        let valid = KERNEL_ROOT
            .0
            .iter()
            .map(EntryCell::get)
            .filter(|entry| entry.is_valid());
        assert!(valid.map(|entry| entry.0 & Entry::USER).eq([0; 32]));
        assert!(
            KERNEL_ROOT
                .user_entries(true)
                .iter()
                .all(|entry| !entry.get().is_valid())
        );
    }
}
