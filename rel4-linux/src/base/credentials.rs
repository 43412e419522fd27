//! Who a thread acts as. The user 0 has every capability, and no other has any.

use alloc::vec::Vec;

/// A user's or a group's number, in its three roles.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Ids {
    pub real: u32,
    pub effective: u32,
    pub saved: u32,
}

impl Ids {
    pub fn contains(self, id: u32) -> bool {
        [self.real, self.effective, self.saved].contains(&id)
    }
}

#[derive(Clone, Default)]
pub struct Credentials {
    pub user: Ids,
    pub group: Ids,
    /// In order.
    pub groups: Vec<u32>,
}

pub const MAY_READ: u32 = 4;
pub const MAY_WRITE: u32 = 2;
pub const MAY_EXECUTE: u32 = 1;

impl Credentials {
    #[inline]
    pub fn is_root(&self) -> bool {
        self.user.effective == 0
    }

    pub fn is_in_group(&self, group: u32) -> bool {
        self.group.effective == group || self.groups.binary_search(&group).is_ok()
    }

    pub fn owns(&self, user: u32) -> bool {
        self.is_root() || self.user.effective == user
    }

    /// Whether the permission bits of something with this owner give the `wanted` access.
    #[inline]
    pub fn may(&self, wanted: u32, mode: u32, (user, group): (u32, u32)) -> bool {
        let bits = match () {
            () if self.is_root() => return true,
            () if self.user.effective == user => mode >> 6,
            () if self.is_in_group(group) => mode >> 3,
            () => mode,
        };
        bits & wanted == wanted
    }

    /// Whether it is the user 0, or the only user that `target` acts as.
    pub fn is_same_user(&self, target: &Self) -> bool {
        [target.user.real, target.user.effective, target.user.saved]
            .into_iter()
            .all(|id| self.owns(id))
    }

    pub fn may_signal(&self, target: &Self) -> bool {
        let is_its_user = |id| id == target.user.real || id == target.user.saved;
        self.is_root() || is_its_user(self.user.real) || is_its_user(self.user.effective)
    }
}
