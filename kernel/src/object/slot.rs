//! Slots, and the derivation tree that runs through them.
//!
//! The tree is stored as a list in preorder, without depths: a capability's descendants are the
//! run that follows it and that [`Slot::is_ancestor_of`] accepts. So every change takes constant
//! time, and all capabilities to one object are neighbours. An untyped hands out rising addresses
//! and puts each child first, so objects that do not contain each other come by falling address.

use super::cap::{Cap, Untyped};
use super::lock::ObjectGuard;
use super::reference::{Link, Ref};
use super::table::Mapping;
use core::cell::Cell;
use core::sync::atomic::AtomicU32;
use rel4_sys::error::KernelError;

/// A place for one capability. Zeroed memory is an empty slot.
#[derive(Default)]
#[repr(C, align(32))]
pub struct Slot {
    cap: Cell<Cap>,
    previous: Link<Slot>,
    next: Link<Slot>,
    /// The slot's lock. Once its CNode or thread is deleted, it belongs to the deferred deletions.
    pub note: AtomicU32,
    /// Only an original has descendants. A plain copy is a sibling of further copies.
    original: Cell<bool>,
    /// Starts a family of badged capabilities, apart from an earlier one with the same badge.
    first_badged: Cell<bool>,
    pub(super) held_by: Cell<Holder>,
}

/// The kind of object that uses what a slot holds, and must be told when it goes.
#[derive(Clone, Copy, Default, PartialEq)]
#[repr(u8)]
pub(super) enum Holder {
    #[default]
    None = 0,
    Thread,
    Operation,
    SchedContext,
    SenderTable,
}

#[cfg(target_os = "none")]
const _: () = assert!(size_of::<Slot>() == 1 << rel4_sys::object::SLOT_BITS);

impl Slot {
    pub const fn new() -> Self {
        Self {
            cap: Cell::new(Cap::Null),
            previous: Cell::new(None),
            next: Cell::new(None),
            note: AtomicU32::new(0),
            original: Cell::new(false),
            first_badged: Cell::new(false),
            held_by: Cell::new(Holder::None),
        }
    }

    #[inline]
    pub fn cap(&self) -> Cap {
        self.cap.get()
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.cap().is_null()
    }

    /// Changes the capability in a way that keeps its place in the tree. Reply capabilities have
    /// no place there, and come and go by this too.
    #[inline]
    pub fn update(&self, cap: Cap) {
        self.cap.set(cap);
    }

    /// The slot before this one in the derivation list.
    pub fn previous(&self) -> Option<Ref<Slot>> {
        self.previous.get()
    }

    /// The slots after this one in the derivation list.
    pub fn followers(&self) -> impl Iterator<Item = Ref<Slot>> + use<> {
        core::iter::successors(self.next.get(), |slot| slot.next.get())
    }

    #[inline]
    fn is_ancestor_of(&self, other: &Slot) -> bool {
        let badge = self.cap().badge();
        self.original.get()
            && self.cap().covers(other.cap())
            && (badge == 0 || (badge == other.cap().badge() && !other.first_badged.get()))
    }

    #[inline]
    pub fn first_child(&self) -> Option<Ref<Slot>> {
        self.next.get().filter(|next| self.is_ancestor_of(next))
    }

    /// Whether this is the last capability to its object.
    pub fn is_final(&self) -> bool {
        let shares = |other: Ref<Slot>| other.cap().same_object(self.cap());
        !self.previous.get().is_some_and(shares) && !self.next.get().is_some_and(shares)
    }

    /// What a copy of this capability starts as.
    pub fn derive(&self) -> Result<Cap, KernelError> {
        let cap = self.cap();
        if let Some(untyped) = cap.untyped() {
            return match self.first_child() {
                Some(_) => Err(KernelError::RevokeFirst),
                None => Ok(Untyped::new(untyped.base, untyped.bits, untyped.device).pack()),
            };
        }
        match cap {
            Cap::Null | Cap::IrqControl | Cap::Reply { .. } | Cap::Table { mapping: None, .. } => {
                Err(KernelError::IllegalOperation)
            }
            Cap::Frame { .. } => Ok(cap.with_mapping(None)),
            _ => Ok(cap),
        }
    }
}

/// A core that shares the kernel lock may change where a frame is mapped, while others look at the
/// slot's kind. So these two touch only their own bytes of the capability.
#[allow(unsafe_code)]
impl Slot {
    #[inline(always)]
    pub fn holds_frame(&self) -> bool {
        // SAFETY: a `repr(u8)` enum starts with its discriminant.
        unsafe { self.cap.as_ptr().cast::<u8>().read() == Cap::FRAME_DISCRIMINANT }
    }

    /// Does nothing unless the slot holds a frame.
    #[inline(always)]
    pub fn set_frame_mapping(&self, mapping: Option<Mapping>) {
        if self.holds_frame() {
            // SAFETY: `Cap::Frame` is laid out as in C, so its fields before `mapping` fill one word.
            // A cell lends no reference to its content.
            unsafe { (self.cap.as_ptr().cast::<Option<Mapping>>().add(1)).write(mapping) };
        }
    }

    /// Keeps the other cores that share the kernel lock from a slot that holds a frame.
    #[inline(always)]
    pub fn try_lock_frame(&self) -> Option<ObjectGuard<'_>> {
        (self.holds_frame()).then(|| ObjectGuard::try_lock(&self.note))?
    }
}

impl Ref<Slot> {
    /// Fills an empty slot with a capability that has no ancestor, in the list that starts after the
    /// empty slot `head`. This walks the list, so it is for boot only.
    pub fn insert_root(self, cap: Cap, head: Self) {
        let start = |cap: Cap| cap.memory().map_or(usize::MAX, |memory| memory.start);
        let higher = head
            .followers()
            .take_while(|other| start(other.cap()) > start(cap));
        self.insert_child(cap, higher.last().unwrap_or(head));
    }

    /// Fills an empty slot with the first capability to an object made from `parent`.
    #[inline]
    pub fn insert_child(self, cap: Cap, parent: Self) {
        self.cap.set(cap);
        self.original.set(true);
        self.link_after(parent);
    }

    /// Like [`insert_child`](Self::insert_child), but its copies will be its siblings, so revoking
    /// it leaves them.
    pub fn insert_leaf(self, cap: Cap, parent: Self) {
        self.cap.set(cap);
        self.link_after(parent);
    }

    /// Fills an empty slot with what [`Slot::derive`] made of `source`.
    pub fn insert_copy(self, cap: Cap, source: Self) {
        let newly_badged = cap.badge() != source.cap().badge();
        let untyped = source.cap().untyped();
        if let Some(untyped) = untyped {
            // From now on only the copy hands this memory out.
            source.update(untyped.exhausted().pack());
        }
        self.cap.set(cap);
        self.original.set(newly_badged || untyped.is_some());
        self.first_badged.set(newly_badged);
        self.link_after(source);
    }

    /// Moves the capability in `source`, changed to `cap`, to this empty slot.
    pub fn take_from(self, cap: Cap, source: Self) {
        if let Cap::Reply { caller, .. } = cap {
            caller.reply_slot.set(Some(self));
        }
        self.cap.set(cap);
        self.original.set(source.original.get());
        self.first_badged.set(source.first_badged.take());
        self.link_after(source);
        source.clear();
    }

    /// Empties the slot. Its descendants stay, and belong to its ancestors.
    pub fn clear(self) {
        let (previous, next) = (self.previous.take(), self.next.take());
        let first_badged = self.first_badged.take();
        if let Some(previous) = previous {
            previous.next.set(next);
        }
        if let Some(next) = next {
            next.previous.set(previous);
            next.first_badged.update(|own| own || first_badged);
        }
        self.original.set(false);
        self.cap.set(Cap::Null);
    }

    #[inline]
    fn link_after(self, previous: Self) {
        let next = previous.next.replace(Some(self));
        self.previous.set(Some(previous));
        self.next.set(next);
        if let Some(next) = next {
            next.previous.set(Some(self));
        }
    }
}

/// An array of `1 << radix` slots.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Slots {
    start: SlotsStart,
    radix: u8,
}

#[allow(unsafe_code)]
impl Slots {
    pub fn new(slots: &'static [Slot]) -> Self {
        Self {
            start: SlotsStart(Ref::to(&slots[0])),
            radix: slots.len().ilog2() as u8,
        }
    }

    /// An array that is a part of an object.
    pub fn within<T, const N: usize>(object: Ref<T>, select: fn(&T) -> &[Slot; N]) -> Self {
        Self {
            start: SlotsStart(object.part(|object| &select(object)[0])),
            radix: N.ilog2() as u8,
        }
    }

    /// # Safety
    /// The two come from one array.
    #[inline(always)]
    pub unsafe fn from_parts(start: SlotsStart, radix: u8) -> Self {
        Self { start, radix }
    }

    pub fn start(self) -> SlotsStart {
        self.start
    }

    #[inline(always)]
    pub fn radix(self) -> u8 {
        self.radix
    }

    #[inline(always)]
    pub fn count(self) -> usize {
        1 << self.radix
    }

    /// The slot that the low `radix` bits of `index` select.
    #[inline]
    pub fn get(self, index: usize) -> Ref<Slot> {
        // SAFETY: the index is below the count, which the constructors take from the array itself.
        unsafe { self.start.at(index & (self.count() - 1)) }
    }

    /// The slot at `index`, if there are so many.
    #[inline(always)]
    pub fn try_get(self, index: usize) -> Option<Ref<Slot>> {
        // SAFETY: as in `get`.
        (index >> self.radix == 0).then(|| unsafe { self.start.at(index) })
    }

    pub fn iter(self) -> impl Iterator<Item = Ref<Slot>> {
        (0..self.count()).map(move |index| self.get(index))
    }
}

/// Where an array of slots starts, for places that have no room for a whole [`Slots`].
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct SlotsStart(Ref<Slot>);

#[allow(unsafe_code)]
impl SlotsStart {
    pub fn physical(self) -> usize {
        self.0.physical()
    }

    /// # Safety
    /// The array has more than `index` slots.
    #[inline(always)]
    pub unsafe fn at(self, index: usize) -> Ref<Slot> {
        // SAFETY: by the caller's promise the address is that of a slot of the array.
        unsafe { Ref::at(self.0.address() + index * size_of::<Slot>()) }
    }

    /// How many slots further on `other` starts. Any two arrays in the window are near enough.
    pub fn distance_to(self, other: Self) -> u32 {
        let bytes = other.0.address().wrapping_sub(self.0.address());
        (bytes.cast_signed() / size_of::<Slot>().cast_signed()) as u32
    }

    /// The array at this [distance](Self::distance_to).
    ///
    /// # Safety
    /// There is one.
    pub unsafe fn at_distance(self, distance: u32) -> Self {
        let bytes = distance.cast_signed() as isize * size_of::<Slot>().cast_signed();
        // SAFETY: the caller's promise.
        Self(unsafe { Ref::at(self.0.address().wrapping_add_signed(bytes)) })
    }
}

/// The slots of a new CNode for a test.
#[cfg(test)]
pub fn leak_slots(radix: u8) -> Slots {
    Slots::new(Vec::leak((0..1 << radix).map(|_| Slot::new()).collect()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::arch::paging::Level;
    use crate::object::cap::CapRights;
    use crate::object::reference::leak;

    fn root(cap: Cap) -> Ref<Slot> {
        child(cap, leak())
    }

    fn child(cap: Cap, parent: Ref<Slot>) -> Ref<Slot> {
        let slot = leak::<Slot>();
        slot.insert_child(cap, parent);
        slot
    }

    fn endpoint() -> Ref<Slot> {
        root(Cap::Endpoint {
            rights: CapRights::ALL,
            endpoint: leak(),
            badge: 0,
        })
    }

    fn copy(source: Ref<Slot>) -> Ref<Slot> {
        let slot = leak::<Slot>();
        slot.insert_copy(source.derive().unwrap(), source);
        slot
    }

    fn mint(source: Ref<Slot>, badge: usize) -> Ref<Slot> {
        let slot = leak::<Slot>();
        slot.insert_copy(source.cap().minted(badge).unwrap(), source);
        slot
    }

    /// Returns how many capabilities went.
    fn revoke(slot: Ref<Slot>) -> usize {
        core::iter::from_fn(|| slot.first_child().map(Ref::clear)).count()
    }

    #[test]
    fn a_frames_mapping_changes_alone_and_under_one_lock() {
        let (frame, mapping) = (
            Cap::frame(0x10_0000, Level::Mega, true),
            Mapping::new(3, 0x20_0000),
        );
        let (slot, other) = (root(frame), endpoint());
        let (locked, before) = (slot.try_lock_frame(), other.cap());
        assert!(locked.is_some() && slot.try_lock_frame().is_none());
        assert!(other.try_lock_frame().is_none());
        slot.set_frame_mapping(mapping);
        other.set_frame_mapping(mapping);
        assert_eq!(
            (slot.cap(), other.cap()),
            (frame.with_mapping(mapping), before)
        );
        drop(locked);
        assert!(slot.try_lock_frame().is_some());
    }

    #[test]
    fn only_an_original_has_descendants() {
        let original = endpoint();
        let first = copy(original);
        copy(first);
        assert_eq!(revoke(first), 0);
        assert!(!original.is_final());
        assert_eq!(revoke(original), 2);
        assert!(original.is_final());
    }

    #[test]
    fn two_mints_of_one_badge_are_revoked_apart() {
        let original = endpoint();
        let older = mint(original, 5);
        let survivor = copy(older);
        let newer = mint(original, 5);
        copy(newer);
        // Its copy is left next to the other family.
        older.clear();
        assert_eq!(revoke(newer), 1);
        assert_eq!(survivor.cap().badge(), 5);
    }

    #[test]
    fn a_moved_capability_keeps_its_relatives() {
        let original = endpoint();
        let badged = mint(original, 5);
        copy(badged);
        let moved = leak::<Slot>();
        moved.take_from(badged.cap(), badged);
        assert!(badged.is_empty());
        assert_eq!(revoke(moved), 1);
        assert_eq!(revoke(original), 1);
    }

    #[test]
    fn an_untyped_inherits_the_objects_of_a_deleted_child() {
        let whole = root(Untyped::new(0x10_0000, 20, false).pack());
        let lower = child(Untyped::new(0x10_0000, 19, false).pack(), whole);
        let upper = child(Untyped::new(0x18_0000, 19, false).pack(), whole);
        child(Cap::frame(0x10_0000, Level::Page, false), lower);
        assert_eq!(lower.derive(), Err(KernelError::RevokeFirst));
        lower.clear();
        assert_eq!(revoke(upper), 0);
        assert_eq!(revoke(whole), 2);
    }

    #[test]
    fn only_the_copy_of_an_untyped_hands_its_memory_out() {
        let original = root(Untyped::new(0x10_0000, 20, false).pack());
        let used = |slot: Ref<Slot>| slot.cap().untyped().unwrap().used;
        assert_eq!(used(copy(original)), 0);
        assert_eq!(used(original), 1 << 20);
    }
}
