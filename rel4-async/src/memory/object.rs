//! Owned kernel objects.

use super::slot_pool::User;
use super::store::{self, Release};
use super::untyped::Block;
use crate::cap::{self, CNode, Capability, Frame, OWN_CNODE, Object, ObjectType, Path, Untyped};
use crate::{Error, Result};
use core::ops::{Deref, Range};
use rel4_sys::label::Label;
use rel4_sys::object::{MAX_UNTYPED_BITS, MIN_UNTYPED_BITS, SLOT_BITS};

/// Objects of one kind, in consecutive slots and at consecutive addresses, in a block of their own.
#[derive(Debug)]
pub struct Objects {
    block: Block,
    block_slot: usize,
    first_slot: usize,
    count: u16,
}

impl Objects {
    /// Frames of 4 KiB for the SDK.
    pub fn frames(count: usize) -> impl Future<Output = Result<Self>> {
        Self::new(User::Sdk, ObjectType::Page, 0, count as u16)
    }

    async fn new(user: User, kind: ObjectType, size_argument: usize, count: u16) -> Result<Self> {
        let bits = kind.size_bits(size_argument);
        if !(MIN_UNTYPED_BITS..=MAX_UNTYPED_BITS).contains(&bits) {
            return Err(Error::InvalidInput("an object has from 2^4 to 2^38 bytes"));
        }
        let block_bits = bits + count.next_power_of_two().ilog2() as usize;
        let (block, block_slot, first_slot) = store::take_block(block_bits, user, count.into())?;
        // The owner exists before the objects do, so that a dropped future frees them.
        let objects = Self {
            block,
            block_slot,
            first_slot,
            count,
        };
        Untyped(block_slot)
            .untyped_retype(kind, size_argument, OWN_CNODE, first_slot, count.into())
            .await?;
        Ok(objects)
    }

    #[inline]
    pub fn slots(&self) -> Range<usize> {
        self.first_slot..self.first_slot + usize::from(self.count)
    }
}

impl Drop for Objects {
    fn drop(&mut self) {
        let Self {
            block,
            block_slot,
            first_slot,
            count,
        } = *self;
        store::clean_up(Label::CNodeRevoke, block_slot).detach(Release::Objects {
            block,
            first_slot,
            count,
        });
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
        Ok(Self {
            cap: cap::typed(objects.first_slot),
            objects,
        })
    }

    /// Keeps the object for good, and returns its capability.
    pub fn leak(self) -> T {
        core::mem::ManuallyDrop::new(self).cap
    }
}

impl Owned<CNode> {
    /// One of its own slots. [`Path::new`] reaches through the CNodes that it holds.
    ///
    /// # Panics
    /// If it has no such slot.
    #[track_caller]
    pub fn slot(&self, index: usize) -> Path {
        let bits = store::bits_of(self.objects.block) - SLOT_BITS;
        assert!(
            index >> bits == 0,
            "no slot {index} in a CNode of {bits} bits"
        );
        self.cap.slot(index, bits as u8)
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

/// Like [`allocate`], in a slot that no stale capability of the program names.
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
        return Err(Error::InvalidInput("a CNode has at least two slots"));
    }
    Owned::new(User::Program, ObjectType::CNode, bits).await
}

/// Sets aside `2^bits` bytes of untyped memory.
pub async fn allocate_untyped(bits: usize) -> Result<Owned<Untyped>> {
    Owned::new(User::Program, ObjectType::Untyped, bits).await
}
