//! The capabilities that a parent gives to a child.

use crate::cap::{CapKind, Capability, Path, Rights};
use crate::memory::Slot;
use crate::{Error, Result};
use alloc::string::String;
use alloc::sync::Arc;

#[derive(Clone)]
pub struct Grant {
    pub name: String,
    source: Path,
    /// Whether the object can outlive the source's slot. Untyped memory can, but a copy would keep the
    /// parent from using it.
    needs_copy: bool,
    rights: Rights,
    badge: Option<usize>,
    /// A copy of the source, for a restart after the source's slot has gone.
    kept: Option<Arc<Slot>>,
}

impl Grant {
    pub fn new<T: Capability>(name: &str, cap: T, rights: Rights, badge: Option<usize>) -> Self {
        let key = cap.path().key();
        Self {
            name: name.into(),
            source: cap.path(),
            needs_copy: T::KIND != CapKind::Untyped && !key.is_none() && !key.is_original(),
            rights,
            badge,
            kept: None,
        }
    }

    /// Puts the child's copy in `target`.
    pub(super) async fn give(&mut self, target: Path) -> Result<()> {
        let mut source = self.source;
        if self.needs_copy {
            let copy = Slot::private()?;
            match (
                copy.path().cnode_copy(source, Rights::all()).await,
                &self.kept,
            ) {
                (Ok(()), _) => self.kept = Some(Arc::new(copy)),
                (Err(Error::Stale), Some(kept)) if kept.kind() != CapKind::Null => {
                    source = kept.path()
                }
                (Err(error), _) => return Err(error),
            }
        }
        match self.badge {
            Some(badge) => target.cnode_mint(source, self.rights, badge).await,
            None => target.cnode_copy(source, self.rights).await,
        }
    }
}
