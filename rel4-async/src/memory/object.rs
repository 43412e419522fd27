//! Owned kernel objects.

use super::slot_pool::{SlotList, User};
use super::store;
use crate::base::slots::{self, Handle, Key, table};
use crate::base::task::budget_failure;
use crate::cap::{CNode, Capability, Frame, Object, ObjectType, Path, SchedContext, Untyped};
use crate::syscall::Batch;
use crate::{Error, Result};
use core::ops::Deref;
use core::pin::pin;
use core::sync::atomic::Ordering::Relaxed;
use rel4_sys::object::{MAX_UNTYPED_BITS, MIN_UNTYPED_BITS, SLOT_BITS};

/// Objects of one kind at consecutive addresses, in a block of their own.
#[derive(Debug)]
pub struct Objects {
    block: usize,
    slots: SlotList,
}

impl Objects {
    /// Frames of 4 KiB for the SDK.
    pub fn frames(count: usize) -> impl Future<Output = Result<Self>> {
        Self::new(User::Sdk, ObjectType::Page, 0, count)
    }

    async fn new(user: User, kind: ObjectType, size_argument: usize, count: usize) -> Result<Self> {
        let take = || {
            let bits = kind.size_bits(size_argument);
            if !(MIN_UNTYPED_BITS..=MAX_UNTYPED_BITS).contains(&bits) {
                return Err(Error::InvalidInput("an object has from 2^4 to 2^38 bytes"));
            }
            let block_bits = bits + count.next_power_of_two().ilog2() as usize;
            let (block, slots) = store::take_block(block_bits, user, count)?;
            Ok(Self { block, slots })
        };
        // The owner exists before the objects do, so that a dropped future frees them.
        let objects = budget_failure(take()).await?;
        let batch = pin!(Batch::new());
        // SAFETY: the owner has both, and its drop queues their release behind these requests.
        unsafe { store::retypes(objects.block, kind, size_argument, objects.slots) }
            .for_each(|retype| batch.as_ref().submit(retype));
        batch.into_ref().finish().await?;
        Ok(objects)
    }

    pub fn len(&self) -> usize {
        self.slots.len()
    }

    #[inline]
    pub fn slots(&self) -> impl Iterator<Item = usize> + use<> {
        self.slots.iter(table())
    }
}

impl Drop for Objects {
    fn drop(&mut self) {
        // SAFETY: both are this owner's, and whatever lends out their memory borrows the owner.
        unsafe { store::free_block(self.block, self.slots) };
    }
}

/// A kernel object, which dereferences to its capability.
///
/// Dropping it destroys the object, with every copy of the capability in any process, and frees its
/// memory and slot.
#[derive(Debug)]
pub struct Owned<T> {
    cap: T,
    objects: Objects,
}

impl<T: Capability> Owned<T> {
    async fn new(user: User, kind: ObjectType, size_argument: usize) -> Result<Self> {
        let objects = Objects::new(user, kind, size_argument, 1).await?;
        let slot = objects.slots.first();
        // SAFETY: the callers below pass the object type of `T`.
        let cap = unsafe { T::from_handle(Handle::new(slot, Key::issue_for_object(slot))) };
        Ok(Self { cap, objects })
    }

    /// Keeps the object for good, and returns its capability.
    pub fn leak(self) -> T {
        core::mem::ManuallyDrop::new(self).cap
    }
}

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        slots::expire(self.objects.slots.first());
    }
}

impl Owned<CNode> {
    /// One of its own slots. [`Path::new`] reaches through the CNodes that it holds.
    ///
    /// # Panics
    /// If it has no such slot.
    #[track_caller]
    pub fn slot(&self, index: usize) -> Path {
        let bits = usize::from(table()[self.objects.block].bits.load(Relaxed)) - SLOT_BITS;
        assert!(
            index >> bits == 0,
            "no slot {index} in a CNode of {bits} bits"
        );
        // SAFETY: the slot lies in the program's own CNode, and has no typed handles.
        unsafe { Path::new(self.cap, index, bits as u8) }
    }
}

impl<T> Deref for Owned<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        &self.cap
    }
}

/// Makes an object of fixed size.
pub async fn allocate<T: Object>() -> Result<Owned<T>> {
    Owned::new(User::Program, T::TYPE, 0).await
}

/// Like [`allocate`], in a slot that may be one of those that the program cannot have.
pub async fn allocate_for_sdk<T: Object>() -> Result<Owned<T>> {
    Owned::new(User::Sdk, T::TYPE, 0).await
}

/// Makes a frame of 2 MiB.
pub async fn allocate_large_frame() -> Result<Owned<Frame>> {
    Owned::new(User::Program, ObjectType::MegaPage, 0).await
}

/// Makes a CNode of `2^bits` slots, with no guard.
pub async fn allocate_cnode(bits: usize) -> Result<Owned<CNode>> {
    if bits == 0 {
        return budget_failure(Err(Error::InvalidInput("a CNode has at least two slots"))).await;
    }
    Owned::new(User::Program, ObjectType::CNode, bits).await
}

/// Makes a scheduling context of `2^bits` bytes, which has no time yet.
pub async fn allocate_sched_context(bits: usize) -> Result<Owned<SchedContext>> {
    Owned::new(User::Program, ObjectType::SchedContext, bits).await
}

/// Sets aside `2^bits` bytes of untyped memory.
pub async fn allocate_untyped(bits: usize) -> Result<Owned<Untyped>> {
    Owned::new(User::Program, ObjectType::Untyped, bits).await
}
