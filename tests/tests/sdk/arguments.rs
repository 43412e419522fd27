//! The ring carries whole arguments, and checks capabilities as a trap does.
#![allow(unsafe_code)]

use crate::support::{SCRATCH, in_every_way, refusal, under_each_policy};
use alloc::vec::Vec;
use futures_util::future::{LocalBoxFuture, join_all};
use futures_util::{FutureExt, TryFutureExt};
use rel4::cap::{
    AsidControl, AsidPool, CapKind, Capability, DomainSet, Endpoint, Frame, IrqControl, IrqHandler,
    Notification, ObjectType, PageTable, Path, Rights, Spaces, Tcb, TcbFlags, Untyped,
};
use rel4::device::{self, Mmio};
use rel4::memory::{self, PAGE_SIZE, SDK_BASE, Slot, allocate};
use rel4::{Env, Result};

#[rel4::test]
async fn slots_badges_and_addresses_keep_their_high_bits(env: Env) -> Result<()> {
    const BADGE: usize = 0x8765_4321_0fed_cba9;
    const ADDRESS: usize = SDK_BASE - PAGE_SIZE;
    memory::map_tables(ADDRESS, PAGE_SIZE).await?;
    memory::usage();
    let _low_slots = Result::<Vec<_>>::from_iter((0..=u16::MAX).map(|_| Slot::new()))?;
    in_every_way(async || {
        let notification = allocate::<Notification>().await?;
        let badged = Slot::mint(*notification, Rights::WRITE, BADGE).await?;
        assert!(badged.cptr().min(notification.cptr()) > u16::MAX.into());
        badged.get::<Notification>().unwrap().signal();
        assert_eq!(notification.poll(), BADGE);

        let frame = allocate::<Frame>().await?;
        frame.page_map(env.vspace(), ADDRESS, Rights::READ).await?;
        Mmio::map(*frame).await?.write(0, 9);
        // SAFETY: the page is mapped, and no reference points into it.
        assert_eq!(unsafe { (ADDRESS as *const u32).read_volatile() }, 9);
        Ok(())
    })
    .await
}

/// Each invocation that can go through the ring, with `cptr` in each place of a capability that is
/// not of `kind`. `thread` and `frame` are valid, and `slot` is empty.
fn misuses(
    (cptr, kind): (usize, CapKind),
    (thread, frame, slot): (Tcb, Frame, &Slot),
) -> Result<Vec<LocalBoxFuture<'static, Result<()>>>> {
    fn cast<T: Capability>(cptr: usize) -> T {
        // SAFETY: every call on it is refused.
        unsafe { T::from_cptr(cptr) }
    }
    let (env, all, none) = (Env::get(), Rights::all(), TcbFlags::empty());
    let (empty, offset, page) = (slot.path(), slot.cptr(), ObjectType::Page);
    let (vspace, cspace, pool) = (env.vspace(), env.cspace(), env.asid_pool()?);
    let spaces = Spaces {
        fault_endpoint: 0,
        cspace,
        cspace_guard: 0,
        vspace,
    };
    let mut calls = Vec::new();
    macro_rules! unless_it_is {
        ($($kind:ident: [$($call:expr),* $(,)?],)*) => {$(
            if kind != CapKind::$kind {
                $(calls.push($call.map_ok(drop).boxed_local());)*
            }
        )*};
    }
    // SAFETY: every call is refused.
    unsafe {
        let (tcb, path) = (cast::<Tcb>(cptr), Path::new(cast(cptr), 0, 1));
        unless_it_is! {
            Untyped: [
                cast::<Untyped>(cptr).untyped_retype(page, 0, cspace, offset, 1),
                env.asid_control()?.asid_control_make_pool(cast(cptr), empty),
            ],
            Frame: [
                cast::<Frame>(cptr).page_map(vspace, SCRATCH, all),
                cast::<Frame>(cptr).page_unmap(),
                cast::<Frame>(cptr).page_get_address(),
                thread.tcb_set_ipc_buffer(SCRATCH, cast(cptr)),
                thread.tcb_configure(spaces, SCRATCH, cast(cptr)),
            ],
            PageTable: [
                cast::<PageTable>(cptr).page_table_map(vspace, SCRATCH),
                cast::<PageTable>(cptr).page_table_unmap(),
                frame.page_map(cast(cptr), SCRATCH, all),
                pool.asid_pool_assign(cast(cptr)),
                thread.tcb_set_space(Spaces { vspace: cast(cptr), ..spaces }),
            ],
            CNode: [
                path.cnode_copy(frame.path(), all),
                path.cnode_mint(frame.path(), all, 0),
                path.cnode_move(frame.path()),
                path.cnode_mutate(frame.path(), 0),
                path.cnode_rotate(0, frame.path(), 0, thread.path()),
                path.cnode_delete(),
                path.cnode_revoke(),
                path.cnode_cancel_badged_sends(),
                path.cnode_save_caller(),
                empty.cnode_copy(path, all),
                env.irq_control()?.irq_control_get(20, path),
                thread.tcb_set_space(Spaces { cspace: cast(cptr), ..spaces }),
            ],
            Tcb: [
                tcb.tcb_configure(spaces, SCRATCH, frame),
                tcb.tcb_set_space(spaces),
                tcb.tcb_set_ipc_buffer(SCRATCH, frame),
                tcb.tcb_set_tls_base(0),
                tcb.tcb_set_priority(thread, 0),
                tcb.tcb_set_mc_priority(thread, 0),
                tcb.tcb_set_sched_params(thread, 0, 0),
                tcb.tcb_resume(),
                tcb.tcb_bind_notification(cast(cptr)),
                tcb.tcb_unbind_notification(),
                tcb.tcb_set_flags(none, none),
                thread.tcb_set_priority(tcb, 0),
                env.domain_set()?.domain_set(0, tcb),
            ],
            Notification: [thread.tcb_bind_notification(cast(cptr))],
            IrqControl: [
                cast::<IrqControl>(cptr).irq_control_get(20, empty),
                cast::<IrqControl>(cptr).irq_control_get_trigger(20, true, empty),
            ],
            IrqHandler: [
                cast::<IrqHandler>(cptr).irq_handler_ack(),
                cast::<IrqHandler>(cptr).irq_handler_clear(),
                cast::<IrqHandler>(cptr).irq_handler_set_notification(cast(cptr)),
                cast::<IrqHandler>(cptr).irq_handler_route(thread, 1),
            ],
            AsidControl: [cast::<AsidControl>(cptr).asid_control_make_pool(cast(cptr), empty)],
            AsidPool: [cast::<AsidPool>(cptr).asid_pool_assign(vspace)],
            Domain: [cast::<DomainSet>(cptr).domain_set(0, thread)],
        }
    }
    Ok(calls)
}

/// Endpoints and notifications are left out: any call on one is a message.
#[rel4::test]
async fn each_wrong_kind_of_capability_gets_the_error_of_a_trap(env: Env) -> Result<()> {
    fn entry<T: Capability>(cap: T) -> (usize, CapKind) {
        (cap.cptr(), T::KIND)
    }
    let (thread, frame) = (allocate::<Tcb>().await?, allocate::<Frame>().await?);
    let (untyped, cnode) = (
        memory::allocate_untyped(12).await?,
        memory::allocate_cnode(1).await?,
    );
    let (table, slot) = (allocate::<PageTable>().await?, Slot::new()?);
    let valid = (*thread, *frame, &slot);
    let wrong = [
        (slot.cptr(), CapKind::Null),
        entry(*untyped),
        entry(*frame),
        entry(*table),
        entry(*cnode),
        entry(*thread),
        entry(env.irq_control()?),
        entry(device::irq_handler(21)?),
        entry(env.asid_control()?),
        entry(env.asid_pool()?),
        entry(env.domain_set()?),
    ];
    let mut by_trap = Vec::new();
    for cap in wrong {
        let calls = misuses(cap, valid)?.into_iter();
        by_trap.push(Vec::from_iter(
            calls.map(|call| refusal(rel4::blocking(call))),
        ));
    }
    under_each_policy(async || {
        for (cap, expected) in wrong.into_iter().zip(&by_trap) {
            let answers = join_all(misuses(cap, valid)?).await;
            let errors = Vec::from_iter(answers.into_iter().map(refusal));
            assert_eq!(&errors, expected, "on {:?}", cap.1);
        }
        Ok(())
    })
    .await
}

#[rel4::test]
async fn a_slot_gives_its_capability_only_as_what_it_is() -> Result<()> {
    let endpoint = allocate::<Endpoint>().await?;
    let copy = Slot::copy(*endpoint, Rights::all()).await?;
    assert!(copy.get::<Endpoint>().is_some() && copy.get::<Frame>().is_none());
    drop(endpoint);
    assert_eq!(copy.kind(), CapKind::Null);
    Ok(())
}
