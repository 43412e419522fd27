//! Sends a child's faults to its parent.
//!
//! The kernel sends those of the first thread. In a program on the SDK that thread is the monitor,
//! which passes on those of the others in the same form. An empty reply makes either try again.

use super::Loaded;
use crate::base::facts::{BROKER_SLOT, PAGER_SLOT};
use crate::cap::{Capability, Endpoint, Rights, Spaces, Tcb};
use crate::memory::Owned;
use crate::sync::Lock;
use crate::{Error, Result};
use alloc::sync::{Arc, Weak};

/// It lasts as long as the child does, so the child's end destroys the endpoint.
pub struct Pager {
    endpoint: Lock<Option<Owned<Endpoint>>>,
    tcb: Tcb,
    spaces: Spaces,
}

impl Pager {
    fn send_faults_to(&self, fault_endpoint: usize) -> Result<()> {
        let spaces = Spaces {
            fault_endpoint,
            ..self.spaces
        };
        // SAFETY: the thread is the child's, which this process's SDK does not run. The handles are
        // checked, so they reach nothing once the child has been freed.
        unsafe { self.tcb.tcb_set_space_blocking(spaces) }
    }

    /// Makes each later fault end the child. A thread that is still sending one repeats it.
    pub fn close(&self) {
        if let Some(endpoint) = self.endpoint.with(Option::take) {
            // It fails only if the child has ended.
            _ = self.send_faults_to(BROKER_SLOT);
            crate::syscall::blocking(async { drop(endpoint) });
        }
    }
}

impl Loaded {
    /// Has the faults of a child that has not run go to `endpoint`.
    pub fn set_pager(&mut self, endpoint: Owned<Endpoint>) -> Result<Weak<Pager>> {
        if self.pager.is_some() {
            return Err(Error::InvalidInput(
                "the process's faults have been taken already",
            ));
        }
        // Without Grant, so that the child cannot fill the parent's slots. With a badge, so that it cannot
        // mint the one that stops the parent's `sel4::Server`.
        let (rights, badge) = (Rights::WRITE | Rights::GRANT_REPLY, 1);
        (self.cnode.slot(PAGER_SLOT)).cnode_mint_blocking(endpoint.path(), rights, badge)?;
        let pager = Pager {
            endpoint: Lock::new(Some(endpoint)),
            tcb: self.tcb(),
            spaces: Spaces {
                fault_endpoint: BROKER_SLOT,
                cspace: self.cspace(),
                cspace_guard: 0,
                vspace: self.vspace(),
            },
        };
        pager.send_faults_to(PAGER_SLOT)?;
        Ok(Arc::downgrade(self.pager.insert(Arc::new(pager))))
    }
}
