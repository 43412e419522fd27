//! The CNode invocations.

use super::{CNode, Capability, OWN_CNODE, Rights, invocations};
use crate::base::slots::{Handle, Key};
use crate::syscall::Fill;

/// A slot, named by an index of `depth` bits from a root CNode.
///
/// Safe code gets one from a [capability](super::Capability::path), from a
/// [`Slot`](crate::memory::Slot::path), or from a [CNode that it made](crate::memory::Owned::slot).
/// It is stale once that capability is, or once that owner is dropped.
#[derive(Clone, Copy, Debug)]
pub struct Path {
    pub(super) root: CNode,
    pub(super) index: usize,
    pub(super) depth: usize,
    /// For a slot of this process's own CSpace.
    slot_key: Key,
}

impl PartialEq for Path {
    fn eq(&self, other: &Self) -> bool {
        (self.root, self.index, self.depth) == (other.root, other.index, other.depth)
    }
}

impl Eq for Path {}

impl Path {
    /// Any slot: the one that `depth` bits of `index` reach from `root`.
    ///
    /// # Safety
    /// No call on the result, or on a copy of its capability, may disturb an object that the SDK owns,
    /// or fill a slot that has typed handles in use.
    pub const unsafe fn new(root: CNode, index: usize, depth: u8) -> Self {
        Self {
            root,
            index,
            depth: depth as usize,
            slot_key: Key::NONE,
        }
    }

    /// A slot of this process's own CSpace.
    pub(super) const fn own(slot: Handle) -> Self {
        Self {
            root: OWN_CNODE,
            index: slot.cptr(),
            depth: usize::BITS as usize,
            slot_key: slot.key(),
        }
    }

    /// A slot that has an owner, until that is dropped.
    ///
    /// # Safety
    /// The program may have copies of whatever the owner keeps in the slot.
    pub(crate) unsafe fn of_owner(slot: usize) -> Self {
        let key = Key::of_path(slot).expect("the slot has an owner");
        Self::own(Handle::new(slot, key))
    }

    /// The one key that a use of the slot's content depends on.
    #[inline]
    pub(crate) fn key(self) -> Key {
        if self.slot_key.is_none() {
            self.root.key()
        } else {
            self.slot_key
        }
    }

    pub(super) fn fill(self) -> Fill {
        Fill(Handle::new(self.index, self.slot_key))
    }

    invocations! {
        /// `seL4_CNode_Copy`: fills this slot with a copy of `source` that has at most `rights`.
        cnode_copy / cnode_copy_blocking(self, source: Path, rights: Rights) = self.root, CNodeCopy,
            [source.root.cptr()], [self.index, self.depth, source.index, source.depth, rights.bits()],
            uses [self.root, source] then self.fill();

        /// `seL4_CNode_Mint`: copies, and sets the copy's badge or [guard](super::cnode_guard).
        cnode_mint / cnode_mint_blocking(self, source: Path, rights: Rights, data: usize) = self.root, CNodeMint,
            [source.root.cptr()], [self.index, self.depth, source.index, source.depth, rights.bits(), data],
            uses [self.root, source] then self.fill();

        /// `seL4_CNode_Move`: moves `source` into this slot.
        ///
        /// # Safety
        /// The SDK does not own `source`.
        [unsafe] cnode_move / cnode_move_blocking(self, source: Path) = self.root, CNodeMove,
            [source.root.cptr()], [self.index, self.depth, source.index, source.depth],
            uses [self.root, source] then self.fill();

        /// `seL4_CNode_Mutate`: moves, and sets the capability's guard.
        ///
        /// # Safety
        /// The SDK does not own `source`.
        [unsafe] cnode_mutate / cnode_mutate_blocking(self, source: Path, data: usize) = self.root, CNodeMutate,
            [source.root.cptr()], [self.index, self.depth, source.index, source.depth, data],
            uses [self.root, source] then self.fill();

        /// `seL4_CNode_Rotate`: moves `pivot` into this slot, and `source` into `pivot`.
        ///
        /// # Safety
        /// The SDK owns neither `pivot` nor `source`. The typed handles of this slot and of `pivot` become
        /// stale only as this returns, and are not used before that.
        [unsafe] cnode_rotate / cnode_rotate_blocking(self, data: usize, pivot: Path, pivot_data: usize, source: Path) =
            self.root, CNodeRotate, [pivot.root.cptr(), source.root.cptr()],
            [self.index, self.depth, data, pivot.index, pivot.depth, pivot_data, source.index, source.depth],
            uses [self, pivot, source], move |_| [self, pivot].iter().for_each(|slot| slot.slot_key.retire_handles());

        /// `seL4_CNode_Delete`: empties this slot.
        ///
        /// # Safety
        /// No memory or thread in use depends on the capability.
        [unsafe] cnode_delete / cnode_delete_blocking(self) = self.root, CNodeDelete, [], [self.index, self.depth],
            uses [self];

        /// `seL4_CNode_Revoke`: deletes everything derived from this slot.
        ///
        /// # Safety
        /// No memory or thread in use depends on what is deleted.
        [unsafe] cnode_revoke / cnode_revoke_blocking(self) = self.root, CNodeRevoke, [], [self.index, self.depth],
            uses [self];

        /// `seL4_CNode_CancelBadgedSends`: restarts the senders that wait with this slot's badge.
        cnode_cancel_badged_sends / cnode_cancel_badged_sends_blocking(self) =
            self.root, CNodeCancelBadgedSends, [], [self.index, self.depth],
            uses [self];

        /// `seL4_CNode_SaveCaller`: moves the calling thread's reply capability into this slot.
        cnode_save_caller / cnode_save_caller_blocking(self) = self.root, CNodeSaveCaller, [], [self.index, self.depth],
            uses [self.root] then self.fill();
    }
}
