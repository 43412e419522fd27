//! What a child may do through the broker, and what of that it may pass on.

use super::Reply;
use crate::protocol::{MAX_MEMORY_GRANTS, MemoryGrant, Permission, Refusal};
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::ops::RangeInclusive;

/// A descendant shares the text of each name with its parent, so passing names on costs little heap.
pub type Names = Vec<Arc<str>>;

#[derive(Default)]
pub struct Permissions {
    pub serves: Names,
    pub uses: Names,
    /// Who servers are told that it is.
    pub badge: u64,
    /// The badges that it may give its children, beside its own.
    child_badges: Option<RangeInclusive<u64>>,
    /// How many descendants it may have at a time.
    pub children: usize,
    /// Until it starts, when the broker looks the handles up.
    pub memory: Vec<MemoryGrant>,
}

impl Permissions {
    /// Those of a child of the root, which may give any.
    pub fn from_root(given: &[Permission], children: usize) -> Self {
        let mut own = Self {
            children,
            ..Self::default()
        };
        for permission in given {
            match permission {
                Permission::Serves(name) => own.serves.push(name.as_str().into()),
                Permission::Uses(name) => own.uses.push(name.as_str().into()),
                Permission::Badge(badge) => own.badge = *badge,
                Permission::ChildBadges(badges) => own.child_badges = Some(badges.clone()),
                Permission::Memory(grant) => own.memory.push(grant.clone()),
            }
        }
        own
    }

    /// Those that a child of this process has before any is passed on.
    pub(super) fn for_child(&self, children: usize) -> Self {
        Self {
            badge: self.badge,
            children,
            ..Self::default()
        }
    }

    /// Gives `child` one of these permissions.
    pub(super) fn pass_on(&self, permission: Permission, child: &mut Self) -> Reply<()> {
        match permission {
            Permission::Serves(name) => pass_name(&name, &self.serves, &mut child.serves)?,
            Permission::Uses(name) => pass_name(&name, &self.uses, &mut child.uses)?,
            Permission::Badge(badge) if self.has_badges(&(badge..=badge)) => child.badge = badge,
            Permission::ChildBadges(badges) if self.has_badges(&badges) => {
                child.child_badges = Some(badges);
            }
            Permission::Memory(grant) if child.memory.len() < MAX_MEMORY_GRANTS => {
                child.memory.push(grant)
            }
            Permission::Badge(_) | Permission::ChildBadges(_) | Permission::Memory(_) => {
                return Err(Refusal::Denied);
            }
        }
        Ok(())
    }

    fn has_badges(&self, badges: &RangeInclusive<u64>) -> bool {
        let covers =
            |own: &RangeInclusive<u64>| own.contains(badges.start()) && own.contains(badges.end());
        badges.is_empty()
            || covers(&(self.badge..=self.badge))
            || self.child_badges.as_ref().is_some_and(covers)
    }
}

fn pass_name(name: &str, own: &Names, child: &mut Names) -> Reply<()> {
    let name = (own.iter().find(|own| ***own == *name)).ok_or(Refusal::Denied)?;
    // Duplicates from repeated requests would fill the broker's heap.
    if !child.contains(name) {
        child.push(name.clone());
    }
    Ok(())
}
