//! Owned capability slots.

use super::slot_pool::User;
use super::store;
use crate::base::slots::{self, Handle, Key};
use crate::base::task::budget_failure;
use crate::cap::{CapKind, Capability, Path, Rights};
use crate::{Error, Result, syscall};
use core::ops::Deref;

/// A slot of this process's CSpace. Dropping it deletes the capability in it, if any.
#[derive(Debug)]
pub struct Slot(usize);

impl Slot {
    /// An empty slot.
    pub fn new() -> Result<Self> {
        Self::for_user(User::Program, false)
    }

    /// An empty slot that counts as the program's, but that no retype of the program's can fill.
    pub(crate) fn private() -> Result<Self> {
        Self::for_user(User::Program, true)
    }

    /// A private slot that may be one of those that the program cannot have.
    pub(crate) fn for_sdk() -> Result<Self> {
        Self::for_user(User::Sdk, true)
    }

    fn for_user(user: User, is_private: bool) -> Result<Self> {
        let slot = store::take_slots(user, 1)?.first();
        slots::issue(slot, is_private);
        Ok(Self(slot))
    }

    /// A slot with a copy of `cap` that has at most `rights`.
    pub async fn copy(cap: impl Capability, rights: Rights) -> Result<Self> {
        let slot = budget_failure(Self::new()).await?;
        slot.path().cnode_copy(cap.path(), rights).await?;
        Ok(slot)
    }

    /// A slot with a copy of an endpoint or notification capability that has `badge`.
    pub async fn mint(cap: impl Capability, rights: Rights, badge: usize) -> Result<Self> {
        let slot = budget_failure(Self::new()).await?;
        slot.path().cnode_mint(cap.path(), rights, badge).await?;
        Ok(slot)
    }

    /// Its address.
    pub fn cptr(&self) -> usize {
        self.0
    }

    /// The slot, for the CNode calls. The path stays valid until the slot is dropped.
    pub fn path(&self) -> Path {
        // SAFETY: a `Slot` holds only what its owner has put there.
        unsafe { Path::of_owner(self.0) }
    }

    /// The kind of capability in it. This asks the kernel.
    pub fn kind(&self) -> CapKind {
        syscall::kind_of(self.0)
    }

    /// The capability in it, if that is of kind `T`. This asks the kernel. The result is stale once the
    /// slot is dropped or filled again.
    pub fn get<T: Capability>(&self) -> Option<T> {
        // SAFETY: a `Slot` holds only what its owner has put there.
        unsafe { Self::get_at(self.0) }
    }

    /// [`get`](Self::get) for a slot that is kept for good.
    ///
    /// # Safety
    /// The program may use whatever is in the slot.
    pub(crate) unsafe fn get_at<T: Capability>(slot: usize) -> Option<T> {
        // A fill that this thread has queued must be over.
        syscall::reclaim();
        let handle = Handle::new(slot, Key::of_content(slot)?);
        // SAFETY: the key was made before the kind was read, so a later fill makes the handle stale.
        (syscall::kind_of(slot) == T::KIND).then(|| unsafe { T::from_handle(handle) })
    }

    /// Undoes [`leak`](Self::leak).
    ///
    /// # Safety
    /// `slot` came from there, and is given back once.
    pub(crate) unsafe fn from_leaked(slot: usize) -> Self {
        Self(slot)
    }

    /// Keeps the slot for good, and returns its address.
    pub fn leak(self) -> usize {
        core::mem::ManuallyDrop::new(self).0
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        slots::expire(self.0);
        // SAFETY: the slot is this owner's, and whatever maps a frame from a `Slot` owns that `Slot`.
        unsafe { store::free_slot(self.0) };
    }
}

/// A slot of the SDK's with a capability of known kind, to which it dereferences.
#[derive(Debug)]
pub struct Typed<T> {
    cap: T,
    slot: Slot,
}

impl<T: Capability> Typed<T> {
    /// A copy of `cap` that has at most `rights`.
    pub async fn copy(cap: T, rights: Rights) -> Result<Self> {
        Self::mint(cap, rights, 0).await
    }

    /// The same with a badge or a guard. With 0 it keeps the one that it has.
    pub async fn mint(cap: T, rights: Rights, data: usize) -> Result<Self> {
        let slot = budget_failure(Slot::for_sdk()).await?;
        match data {
            0 => slot.path().cnode_copy(cap.path(), rights).await?,
            _ => slot.path().cnode_mint(cap.path(), rights, data).await?,
        }
        let key = Key::of_content(slot.0).ok_or(Error::Stale)?;
        // SAFETY: a copy is of its source's kind.
        let cap = unsafe { T::from_handle(Handle::new(slot.0, key)) };
        Ok(Self { cap, slot })
    }

    /// `None` if the slot holds no `T`.
    pub fn new(slot: Slot) -> Option<Self> {
        slot.get().map(|cap| Self { cap, slot })
    }

    /// Keeps the slot for good.
    pub fn leak(self) -> T {
        self.slot.leak();
        self.cap
    }
}

impl<T> Deref for Typed<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.cap
    }
}
