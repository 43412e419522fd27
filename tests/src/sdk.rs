//! What the SDK's tests and their peer share.

use rel4::cap::ObjectType;
use rel4::memory::{self, Slot};
use rel4::{Env, Result};

/// Where a test or the peer maps pages of its own. No test leaves it mapped.
pub const SCRATCH: usize = 0x4000_0000;
/// Where the peer's own page table shows the gigabyte that it is after.
pub const WINDOW: usize = 0xffff_ffc0_0000_0000;

/// Whether the kernel makes scheduling contexts.
pub async fn has_mcs(env: Env) -> Result<bool> {
    let (untyped, slot) = (memory::allocate_untyped(8).await?, Slot::new()?);
    let retype = untyped.untyped_retype(ObjectType::SchedContext, 8, env.cspace(), slot.cptr(), 1);
    Ok(retype.await.is_ok())
}
