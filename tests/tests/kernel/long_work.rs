//! Kernel work that is too long to do in one piece.

use crate::bare::{Bare, LOW};
use crate::progress::{Progress, until};
use core::sync::atomic::Ordering::SeqCst;
use rel4::cap::{CNode, CapKind, Capability, ObjectType, Rights};
use rel4::memory::{self, Owned, Slot};
use rel4::{Env, Result};
use rel4_sys::label::Label;
use rel4_sys::message::MessageInfo;
use rel4_sys::object::RETYPE_FAN_OUT;
use rel4_sys::syscall::Syscall;
use rel4_sys::trap::{self, Registers};

const BITS: u8 = 15;
const OBJECTS: usize = 1 << BITS;

fn is_full(cnode: &Owned<CNode>, index: usize) -> Result<bool> {
    let copy = Slot::new()?;
    _ = copy
        .path()
        .cnode_copy_blocking(cnode.slot(index), Rights::all());
    Ok(copy.kind() == CapKind::Endpoint)
}

/// Has a thread of low priority revoke many endpoints. True if this one got to see it half done.
async fn revoke_is_seen_half_done(core: usize) -> Result<bool> {
    let cnode = memory::allocate_cnode(BITS.into()).await?;
    let untyped =
        memory::allocate_untyped(ObjectType::Endpoint.size_bits(0) + usize::from(BITS)).await?;
    for first in (0..OBJECTS).step_by(RETYPE_FAN_OUT) {
        untyped.untyped_retype_blocking(ObjectType::Endpoint, 0, *cnode, first, RETYPE_FAN_OUT)?;
    }
    let revoke = Registers {
        first: Env::get().cspace().cptr(),
        info: MessageInfo::new(Label::CNodeRevoke as usize, 0, 2),
        words: [untyped.cptr(), usize::BITS as usize, 0, 0],
    };
    let (error, done) = (Progress::default(), Progress::default());
    let _revoker = Bare::start(core, LOW, |_| {
        // SAFETY: nothing uses the endpoints.
        let reply = unsafe { trap::syscall(Syscall::Call, revoke) };
        error.0.store(reply.info.label(), SeqCst);
        done.step();
    })
    .await?;

    // The kernel may start from either end.
    let ends = || Ok([is_full(&cnode, 0)?, is_full(&cnode, OBJECTS - 1)?]);
    until(|| ends() != Ok::<_, rel4::Error>([true; 2])).await;
    let is_half_done = ends()? != [false; 2];
    until(|| done.get() != 0).await;
    assert_eq!((error.get(), ends()?), (0, [false; 2]));
    Ok(is_half_done)
}

async fn expect_half_done_revoke(core: usize) -> Result<()> {
    // The host can hold an emulated timer or core back for as long as the whole revoke takes.
    for _ in 0..20 {
        if revoke_is_seen_half_done(core).await? {
            return Ok(());
        }
    }
    panic!("nothing else ran during a revoke");
}

#[rel4::test]
async fn a_revoke_gives_way_to_a_higher_priority() -> Result<()> {
    expect_half_done_revoke(0).await
}

#[rel4::test]
async fn a_revoke_shares_the_lock_with_other_cores() -> Result<()> {
    let Some(core) = crate::progress::other_core() else {
        return Ok(());
    };
    expect_half_done_revoke(core).await
}
