//! Configure and SetSpace on a thread that holds the last capability to its CNode or address space.

use crate::bare::spaces;
use crate::space::Space;
use rel4::cap::{CNode, Capability, Endpoint, Frame, Rights, Spaces, Tcb};
use rel4::memory::{Owned, PAGE_SIZE, allocate, allocate_cnode};
use rel4::{Env, KernelError, Result};

/// A thread that never runs, with a CNode and an address space of its own.
struct Holder {
    tcb: Owned<Tcb>,
    cnode: Owned<CNode>,
    space: Space,
    faults: Owned<Endpoint>,
    buffer: Owned<Frame>,
}

impl Holder {
    async fn new() -> Result<Self> {
        let holder = Self {
            tcb: allocate().await?,
            cnode: allocate_cnode(1).await?,
            space: Space::new(&[]).await?,
            faults: allocate().await?,
            buffer: allocate().await?,
        };
        let own = Spaces {
            cspace: *holder.cnode,
            ..spaces(*holder.faults, *holder.space.vspace)
        };
        // SAFETY: the thread never runs.
        unsafe { holder.tcb.tcb_set_space(own).await? };
        Ok(holder)
    }

    /// Replaces both by the test's own: with Configure if there is a buffer address, or else SetSpace.
    fn replace(&self, address: Option<usize>) -> Result<()> {
        let (tcb, spaces) = (*self.tcb, spaces(*self.faults, Env::get().vspace()));
        // SAFETY: the thread never runs.
        unsafe {
            match address {
                Some(address) => tcb.tcb_configure_blocking(spaces, address, *self.buffer),
                None => tcb.tcb_set_space_blocking(spaces),
            }
        }
    }
}

/// SetSpace, and Configure with a good buffer.
const BOTH_CALLS: [Option<usize>; 2] = [None, Some(PAGE_SIZE)];

/// Deletes the test's capability to a holder's CNode or address space.
fn give_up(cap: impl Capability) -> Result<()> {
    // SAFETY: the object is a holder's, and no thread that runs depends on it.
    unsafe { cap.path().cnode_delete_blocking() }
}

#[rel4::test]
async fn that_of_a_cnode_cannot_be_replaced() -> Result<()> {
    let holder = Holder::new().await?;
    give_up(*holder.cnode)?;
    for address in BOTH_CALLS {
        let refusal = Err(KernelError::IllegalOperation.into());
        assert_eq!(holder.replace(address), refusal, "{address:?}");
    }
    // The buffer is checked first.
    let misaligned = holder.replace(Some(PAGE_SIZE + 8));
    assert_eq!(misaligned, Err(KernelError::AlignmentError.into()));
    Ok(())
}

#[rel4::test]
async fn a_copy_inside_the_cnode_counts_as_another() -> Result<()> {
    for address in BOTH_CALLS {
        let holder = Holder::new().await?;
        let inside = holder.cnode.slot(0);
        inside.cnode_copy_blocking(holder.cnode.path(), Rights::all())?;
        give_up(*holder.cnode)?;
        holder.replace(address)?;
    }
    Ok(())
}

#[rel4::test]
async fn that_of_an_address_space_can_be_replaced() -> Result<()> {
    for address in BOTH_CALLS {
        let holder = Holder::new().await?;
        give_up(*holder.space.vspace)?;
        holder.replace(address)?;
    }
    Ok(())
}
