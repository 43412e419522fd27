//! Whether a revoke reaches the copies of a capability that an invocation other than Retype has made.

use crate::source::{Kind, Source};
use rel4::cap::{AsidPool, CapKind, Capability, Rights};
use rel4::memory::{Slot, allocate_untyped};
use rel4::{Env, Result};
use rel4_sys::PAGE_BITS;

#[rel4::test]
async fn a_new_pools_copies_go_only_with_its_untyped(env: Env) -> Result<()> {
    let (untyped, slot) = (allocate_untyped(PAGE_BITS).await?, Slot::new()?);
    (env.asid_control()?).asid_control_make_pool_blocking(*untyped, slot.path())?;
    let pool: AsidPool = slot.get().expect("it was just made");
    let copy = Slot::copy(pool, Rights::all()).await?;
    for (revoked, left) in [
        (pool.path(), CapKind::AsidPool),
        (untyped.path(), CapKind::Null),
    ] {
        // SAFETY: the pool is all that either revoke can reach, and it has no address spaces.
        unsafe { revoked.cnode_revoke_blocking()? };
        assert_eq!([slot.kind(), copy.kind()], [left; 2]);
    }
    Ok(())
}

#[rel4::test]
async fn an_irq_handlers_copies_go() -> Result<()> {
    let source = Source::new(Kind::Clock).await?;
    let copy = Slot::copy(source.handler, Rights::all()).await?;
    // SAFETY: the handler is the test's own, and this is its only copy.
    unsafe { source.handler.path().cnode_revoke_blocking()? };
    assert_eq!(copy.kind(), CapKind::Null);
    source.interrupt();
    Ok(())
}
