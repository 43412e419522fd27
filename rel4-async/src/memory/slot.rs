//! Owned capability slots.

use super::slot_pool::User;
use super::store::{self, Release};
use crate::cap::{self, CapKind, Capability, Path, Rights};
use crate::{Result, syscall};
use core::ops::Range;
use rel4_sys::label::Label;
use rel4_sys::trap;

/// Consecutive slots of the SDK's, which are emptied and freed on drop.
#[derive(Debug)]
pub struct Slots(Range<usize>);

impl Slots {
    pub fn new(count: usize) -> Result<Self> {
        store::take_slots(User::Sdk, count).map(|first| Self(first..first + count))
    }

    pub fn range(&self) -> Range<usize> {
        self.0.clone()
    }
}

impl Drop for Slots {
    fn drop(&mut self) {
        self.range().for_each(free);
    }
}

fn free(slot: usize) {
    store::clean_up(Label::CNodeDelete, slot).detach(Release::Slot(slot));
}

/// A slot of this process's CSpace. Dropping it deletes the capability in it, if any.
#[derive(Debug)]
pub struct Slot(usize);

impl Slot {
    /// An empty slot.
    pub fn new() -> Result<Self> {
        store::take_slots(User::Program, 1).map(Self)
    }

    /// An empty slot that no stale capability of the program names.
    pub(crate) fn for_sdk() -> Result<Self> {
        store::take_slots(User::Sdk, 1).map(Self)
    }

    /// A slot with a copy of `cap` that has at most `rights`.
    pub async fn copy(cap: impl Capability, rights: Rights) -> Result<Self> {
        let slot = Self::new()?;
        slot.path().cnode_copy(cap.path(), rights).await?;
        Ok(slot)
    }

    /// A slot with a copy of an endpoint or notification capability that has `badge`.
    pub async fn mint(cap: impl Capability, rights: Rights, badge: usize) -> Result<Self> {
        let slot = Self::new()?;
        slot.path().cnode_mint(cap.path(), rights, badge).await?;
        Ok(slot)
    }

    /// Its address.
    pub fn cptr(&self) -> usize {
        self.0
    }

    /// The slot, for the CNode calls.
    pub fn path(&self) -> Path {
        Path::own(self.0)
    }

    /// The kind of capability in it. This asks the kernel.
    pub fn kind(&self) -> CapKind {
        kind_of(self.0)
    }

    /// The capability in it, if that is of kind `T`. This asks the kernel.
    pub fn get<T: Capability>(&self) -> Option<T> {
        (self.kind() == T::KIND).then(|| cap::typed(self.0))
    }

    /// Keeps the slot for good, and returns its address.
    pub fn leak(self) -> usize {
        core::mem::ManuallyDrop::new(self).0
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        free(self.0);
    }
}

pub fn kind_of(cptr: usize) -> CapKind {
    syscall::drain();
    CapKind::from_raw(trap::identify(cptr)).unwrap_or(CapKind::Null)
}
