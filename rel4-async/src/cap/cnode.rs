//! The CNode invocations.

use super::{CNode, OWN_CNODE, Rights, invocations};

/// A slot, named by an index of `depth` bits from a root CNode.
///
/// Safe code gets one from a [capability](super::Capability::path), from a
/// [`Slot`](crate::memory::Slot::path), or from a [CNode that it made](crate::memory::Owned::slot).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Path {
    pub(crate) root: CNode,
    pub(crate) index: usize,
    pub(crate) depth: usize,
}

impl CNode {
    /// The slot that `depth` bits of `index` reach from this CNode.
    pub(crate) const fn slot(self, index: usize, depth: u8) -> Path {
        Path {
            root: self,
            index,
            depth: depth as usize,
        }
    }
}

impl Path {
    /// Any slot: the one that `depth` bits of `index` reach from `root`.
    ///
    /// # Safety
    /// No call on the result, or on a copy of its capability, may disturb an object that the SDK owns.
    pub const unsafe fn new(root: CNode, index: usize, depth: u8) -> Self {
        root.slot(index, depth)
    }

    /// A slot of this process's own CSpace.
    pub(crate) const fn own(cptr: usize) -> Self {
        OWN_CNODE.slot(cptr, usize::BITS as u8)
    }

    invocations! {
        /// `seL4_CNode_Copy`: fills this slot with a copy of `source` that has at most `rights`.
        cnode_copy / cnode_copy_blocking(self, source: Path, rights: Rights) = self.root.0, CNodeCopy,
            [source.root.0], [self.index, self.depth, source.index, source.depth, rights.bits()];

        /// `seL4_CNode_Mint`: copies, and sets the copy's badge or [guard](super::cnode_guard).
        cnode_mint / cnode_mint_blocking(self, source: Path, rights: Rights, data: usize) = self.root.0, CNodeMint,
            [source.root.0], [self.index, self.depth, source.index, source.depth, rights.bits(), data];

        /// `seL4_CNode_Move`: moves `source` into this slot.
        ///
        /// # Safety
        /// The SDK does not own `source`.
        [unsafe] cnode_move / cnode_move_blocking(self, source: Path) = self.root.0, CNodeMove,
            [source.root.0], [self.index, self.depth, source.index, source.depth];

        /// `seL4_CNode_Mutate`: moves, and sets the capability's guard.
        ///
        /// # Safety
        /// The SDK does not own `source`.
        [unsafe] cnode_mutate / cnode_mutate_blocking(self, source: Path, data: usize) = self.root.0, CNodeMutate,
            [source.root.0], [self.index, self.depth, source.index, source.depth, data];

        /// `seL4_CNode_Rotate`: moves `pivot` into this slot, and `source` into `pivot`.
        ///
        /// # Safety
        /// The SDK owns neither `pivot` nor `source`.
        [unsafe] cnode_rotate / cnode_rotate_blocking(self, data: usize, pivot: Path, pivot_data: usize, source: Path) =
            self.root.0, CNodeRotate, [pivot.root.0, source.root.0],
            [self.index, self.depth, data, pivot.index, pivot.depth, pivot_data, source.index, source.depth];

        /// `seL4_CNode_Delete`: empties this slot.
        ///
        /// # Safety
        /// No memory or thread in use depends on the capability.
        [unsafe] cnode_delete / cnode_delete_blocking(self) = self.root.0, CNodeDelete, [], [self.index, self.depth];

        /// `seL4_CNode_Revoke`: deletes everything derived from this slot.
        ///
        /// # Safety
        /// No memory or thread in use depends on what is deleted.
        [unsafe] cnode_revoke / cnode_revoke_blocking(self) = self.root.0, CNodeRevoke, [], [self.index, self.depth];

        /// `seL4_CNode_CancelBadgedSends`: restarts the senders that wait with this slot's badge.
        cnode_cancel_badged_sends / cnode_cancel_badged_sends_blocking(self) =
            self.root.0, CNodeCancelBadgedSends, [], [self.index, self.depth];

        /// `seL4_CNode_SaveCaller`: moves the calling thread's reply capability into this slot.
        cnode_save_caller / cnode_save_caller_blocking(self) = self.root.0, CNodeSaveCaller, [], [self.index, self.depth];
    }
}
