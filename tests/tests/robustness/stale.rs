//! A handle that has outlived its owner, or its slot's content, reaches no other object.

use crate::support::{Flag, INVALID_CAPABILITY, above, in_every_way, peer, succeeds, until};
use alloc::vec::Vec;
use rel4::cap::{
    CapKind, Capability, Endpoint, Frame, Notification, Object, ObjectType, Rights, Tcb,
};
use rel4::device::Mmio;
use rel4::memory::{self, Owned, Slot, allocate};
use rel4::process::ExitStatus;
use rel4::sel4::{self, AsyncNotification, Message};
use rel4::{Env, Error, KernelError, Result, thread};
use rel4_tests::require;

const STALE: Option<Error> = Some(Error::Stale);
/// Far more free slots than can come before one that was just freed.
const TRIES: usize = 1000;

/// An empty `Slot` at this address, which has just been freed.
fn slot_at(cptr: usize) -> Result<Slot> {
    memory::usage();
    let mut others = Vec::new();
    while others.len() < TRIES {
        match Slot::new()? {
            slot if slot.cptr() == cptr => return Ok(slot),
            slot => others.push(slot),
        }
    }
    panic!("slot {cptr} is not used again");
}

/// A handle of a dropped `T`, and the new owner of its slot, which holds a copy of `successor`.
async fn replaced<T: Object>(successor: impl Capability) -> Result<(T, Slot)> {
    let stale = *allocate::<T>().await?;
    let slot = slot_at(stale.cptr())?;
    slot.path()
        .cnode_copy(successor.path(), Rights::all())
        .await?;
    Ok((stale, slot))
}

/// A slot that a revoke has emptied, and a handle of the frame that it held.
async fn emptied() -> Result<(Slot, Frame)> {
    let frame = allocate::<Frame>().await?;
    let slot = Slot::copy(*frame, Rights::all()).await?;
    let handle = slot.get().expect("it holds the copy");
    drop(frame);
    assert_eq!(slot.kind(), CapKind::Null);
    Ok((slot, handle))
}

async fn assert_stale(frame: Frame) {
    assert_eq!(frame.page_get_address().await.err(), STALE);
    assert_eq!(frame.page_get_address_blocking().err(), STALE);
    assert_eq!(Slot::copy(frame, Rights::all()).await.err(), STALE);
    assert_eq!(Mmio::map(frame).await.err(), STALE);
}

/// The physical address of the frame in `slot`, through a new handle.
async fn address_in(slot: &Slot) -> Result<usize> {
    let frame = slot.get::<Frame>().expect("it holds a frame");
    frame.page_get_address().await
}

#[rel4::test]
async fn a_dropped_object_is_not_the_next_one_in_its_slot() -> Result<()> {
    in_every_way(async || {
        let stale = *allocate::<Frame>().await?;
        assert_stale(stale).await;
        memory::usage();
        let mut frames = Vec::<Owned<Frame>>::new();
        while frames.last().is_none_or(|last| last.cptr() != stale.cptr()) {
            assert!(frames.len() < TRIES, "the slot is not used again");
            frames.push(allocate().await?);
        }
        assert_stale(stale).await;
        frames[frames.len() - 1].page_get_address().await.map(drop)
    })
    .await
}

#[rel4::test]
async fn a_dropped_slot_is_stale_even_with_the_same_object_in_it_again() -> Result<()> {
    in_every_way(async || {
        let frame = allocate::<Frame>().await?;
        let stale: Frame = Slot::copy(*frame, Rights::all()).await?.get().unwrap();
        let slot = slot_at(stale.cptr())?;
        slot.path().cnode_copy(frame.path(), Rights::all()).await?;
        assert_stale(stale).await;
        assert_eq!(address_in(&slot).await, frame.page_get_address().await);
        Ok(())
    })
    .await
}

#[rel4::test]
async fn a_refill_by_copy_or_mint() -> Result<()> {
    in_every_way(async || {
        let next = allocate::<Frame>().await?;
        let (slot, stale) = emptied().await?;
        slot.path().cnode_copy(next.path(), Rights::all()).await?;
        assert_stale(stale).await;
        assert_eq!(address_in(&slot).await, next.page_get_address().await);

        let (slot, stale) = emptied().await?;
        slot.path()
            .cnode_mint(next.path(), Rights::all(), 0)
            .await?;
        assert_stale(stale).await;
        Ok(())
    })
    .await
}

#[rel4::test]
async fn a_refill_by_retype_also_through_a_copy_of_the_cspace() -> Result<()> {
    in_every_way(async || {
        let (cspace, untyped) = (Env::get().cspace(), memory::allocate_untyped(13).await?);
        let alias = Slot::copy(cspace, Rights::all()).await?;
        for cnode in [cspace, alias.get().unwrap()] {
            let (slot, stale) = emptied().await?;
            untyped
                .untyped_retype(ObjectType::Page, 0, cnode, slot.cptr(), 1)
                .await?;
            assert_stale(stale).await;
            address_in(&slot).await?;
        }
        Ok(())
    })
    .await
}

#[rel4::test]
async fn a_retype_through_a_copy_of_the_cspace_needs_a_slot() -> Result<()> {
    in_every_way(async || {
        let untyped = memory::allocate_untyped(13).await?;
        let alias = Slot::copy(Env::get().cspace(), Rights::all()).await?;
        let (cspace, freed) = (alias.get().unwrap(), Slot::new()?.cptr());
        // Stale handles send to slot 0, so it must stay empty.
        for cptr in [0, freed] {
            let retyped = untyped
                .untyped_retype(ObjectType::CNode, 4, cspace, cptr, 1)
                .await;
            assert!(
                matches!(retyped, Err(Error::InvalidInput(_))),
                "{retyped:?}"
            );
        }
        assert_eq!(slot_at(freed)?.kind(), CapKind::Null);
        Ok(())
    })
    .await
}

#[rel4::test]
async fn a_retype_through_a_copy_of_another_cnode_needs_no_slot() -> Result<()> {
    in_every_way(async || {
        // One has fewer slots than a CSpace has fixed ones.
        for bits in [1, 8] {
            let untyped = memory::allocate_untyped(13).await?;
            let cnode = memory::allocate_cnode(bits).await?;
            let alias = Slot::copy(*cnode, Rights::all()).await?;
            untyped
                .untyped_retype(ObjectType::Page, 0, alias.get().unwrap(), 0, 2)
                .await?;
            for index in 0..2 {
                let copy = Slot::new()?;
                copy.path()
                    .cnode_copy(cnode.slot(index), Rights::all())
                    .await?;
                address_in(&copy).await?;
            }
        }
        Ok(())
    })
    .await
}

#[rel4::test]
async fn a_retype_into_the_caller_slot_of_a_request_is_refused(env: Env) -> Result<()> {
    require!(
        !env.has_extensions(),
        "an operation holds the right to reply"
    );
    let (endpoint, untyped) = (
        allocate::<Endpoint>().await?,
        memory::allocate_untyped(13).await?,
    );
    let (mut server, mut message) = (sel4::Server::new(*endpoint).await?, Message::new());
    // A send leaves the caller slot empty.
    endpoint.send_blocking(&message);
    let request = server.recv(&mut message).await?;
    // Only `Debug` tells the slot's number.
    let text = alloc::format!("{request:?}");
    let (_, rest) = text.split_once("Caller(Slot(").unwrap();
    let caller = rest.split_once(')').unwrap().0.parse().unwrap();

    let cspace = env.cspace();
    let alias = Slot::copy(cspace, Rights::all()).await?;
    for cnode in [cspace, alias.get().unwrap()] {
        let retyped = untyped
            .untyped_retype(ObjectType::CNode, 4, cnode, caller, 1)
            .await;
        assert!(
            matches!(retyped, Err(Error::InvalidInput(_))),
            "{retyped:?}"
        );
    }
    Ok(())
}

#[rel4::test]
async fn a_refill_by_a_received_capability() -> Result<()> {
    let (endpoint, next) = (allocate::<Endpoint>().await?, allocate::<Frame>().await?);
    let (slot, stale) = emptied().await?;
    let (mut sent, mut received, to) = (Message::new(), Message::new(), *endpoint);
    sent.attach_capability(*next);
    let sender = above()
        .spawn_blocking(move || to.send_blocking(&sent))
        .await?;
    received.receive_capability_in(slot.path());
    endpoint.try_recv(&mut received);
    sender.await;
    assert!(received.received_capability());
    assert_stale(stale).await;
    assert_eq!(address_in(&slot).await, next.page_get_address().await);
    Ok(())
}

#[rel4::test]
async fn a_refill_of_a_grant_that_the_parent_has_revoked() -> Result<()> {
    let (gift, ready) = (allocate::<Endpoint>().await?, Flag::new().await?);
    let child = peer("refill-grant").grant("gift", *gift, Rights::all());
    let mut child = child
        .grant("ready", ready.badged, Rights::WRITE)
        .start()
        .await?;
    until(|| ready.take()).await;
    drop(gift);
    assert_eq!(child.wait().await, ExitStatus::Exited(0));
    Ok(())
}

#[rel4::test]
async fn a_refused_refill_leaves_the_handle_valid() -> Result<()> {
    in_every_way(async || {
        let (frame, other) = (allocate::<Frame>().await?, allocate::<Frame>().await?);
        let address = frame.page_get_address().await?;
        let refill = frame.path().cnode_copy(other.path(), Rights::all()).await;
        assert_eq!(refill, Err(KernelError::DeleteFirst.into()));
        assert_eq!(frame.page_get_address().await, Ok(address));
        Ok(())
    })
    .await
}

#[rel4::test]
async fn a_path_is_neither_source_nor_destination() -> Result<()> {
    in_every_way(async || {
        let (frame, all) = (allocate::<Frame>().await?, Rights::all());
        let (cptr, stale) = Slot::new().map(|slot| (slot.cptr(), slot.path()))?;
        let (successor, empty) = (slot_at(cptr)?, Slot::new()?);
        assert_eq!(stale.cnode_copy(frame.path(), all).await.err(), STALE);
        assert_eq!(stale.cnode_mint(frame.path(), all, 0).await.err(), STALE);
        assert_eq!(stale.cnode_save_caller().await.err(), STALE);
        assert_eq!(successor.kind(), CapKind::Null);

        successor.path().cnode_copy(frame.path(), all).await?;
        assert_eq!(empty.path().cnode_copy(stale, all).await.err(), STALE);
        assert_eq!(empty.path().cnode_mint(stale, all, 0).await.err(), STALE);
        assert_eq!(stale.cnode_cancel_badged_sends().await.err(), STALE);
        assert_eq!(empty.kind(), CapKind::Null);
        Ok(())
    })
    .await
}

#[rel4::test]
async fn a_path_into_a_dropped_cnode() -> Result<()> {
    in_every_way(async || {
        let (frame, all) = (allocate::<Frame>().await?, Rights::all());
        let (next, cnode) = (
            memory::allocate_cnode(2).await?,
            memory::allocate_cnode(2).await?,
        );
        let (cptr, full, empty) = (cnode.cptr(), cnode.slot(0), cnode.slot(1));
        drop(cnode);
        let successor = slot_at(cptr)?;
        successor.path().cnode_copy(next.path(), all).await?;
        next.slot(0).cnode_copy(frame.path(), all).await?;
        assert_eq!(empty.cnode_copy(frame.path(), all).await.err(), STALE);
        assert_eq!(next.slot(1).cnode_copy(full, all).await.err(), STALE);
        Ok(())
    })
    .await
}

#[rel4::test]
async fn a_future_checks_its_handle_at_its_first_poll() -> Result<()> {
    in_every_way(async || {
        let frame = allocate::<Frame>().await?;
        let address = (*frame).page_get_address();
        drop(frame);
        assert_eq!(address.await.err(), STALE);
        Ok(())
    })
    .await
}

/// Any message to a notification would signal it.
#[rel4::test]
async fn an_endpoint_sends_nothing_to_its_successor() -> Result<()> {
    let (flag, mut message) = (Flag::new().await?, Message::new());
    let (stale, _slot) = replaced::<Endpoint>(flag.badged).await?;
    assert_eq!(stale.call(&mut message).await.err(), STALE);
    assert_eq!(stale.send(&message).await.err(), STALE);
    assert_eq!(sel4::Server::new(stale).await.err(), STALE);
    stale.send_blocking(&message);
    stale.try_send(&message);
    stale.call_blocking(&mut message);
    assert_eq!(message.label, INVALID_CAPABILITY);
    assert!(!flag.take());

    flag.badged.signal();
    assert_eq!(stale.try_recv(&mut message), 0);
    assert_eq!(message.label, INVALID_CAPABILITY);
    assert!(flag.take());
    Ok(())
}

#[rel4::test]
async fn a_notification_neither_signals_nor_polls_its_successor() -> Result<()> {
    let flag = Flag::new().await?;
    let (stale, _slot) = replaced::<Notification>(flag.badged).await?;
    stale.signal();
    assert!(!flag.take());
    flag.badged.signal();
    assert_eq!(stale.poll(), 0);
    assert_eq!(AsyncNotification::new(stale).await.err(), STALE);
    assert!(flag.take());
    Ok(())
}

#[rel4::test]
async fn an_attached_capability_stays_behind() -> Result<()> {
    let (endpoint, secret) = (allocate::<Endpoint>().await?, allocate::<Frame>().await?);
    let mut server = sel4::Server::new(*endpoint).await?;
    let (stale, _slot) = replaced::<Frame>(*secret).await?;
    let (mut sent, mut received, to) = (Message::from_words(&[7])?, Message::new(), *endpoint);
    sent.attach_capability(stale);
    assert_eq!(to.send(&sent).await.err(), STALE);
    assert_eq!(to.call(&mut sent).await.err(), STALE);

    let caller = above()
        .spawn_blocking(move || to.call_blocking(&mut sent))
        .await?;
    let mut request = server.recv(&mut received).await?;
    assert_eq!(received.words(), [7]);
    assert!(request.take_capability().is_none());
    request.reply(&received);
    caller.await;
    Ok(())
}

#[rel4::test]
async fn no_capability_is_received_into_a_stale_path() -> Result<()> {
    let (endpoint, frame) = (allocate::<Endpoint>().await?, allocate::<Frame>().await?);
    let (mut sent, mut received, to) = (Message::from_words(&[7])?, Message::new(), *endpoint);
    sent.attach_capability(*frame);
    let sender = above()
        .spawn_blocking(move || to.send_blocking(&sent))
        .await?;
    let (cptr, stale) = Slot::new().map(|slot| (slot.cptr(), slot.path()))?;
    let successor = slot_at(cptr)?;
    received.receive_capability_in(stale);
    endpoint.try_recv(&mut received);
    sender.await;
    assert_eq!(received.words(), [7]);
    assert!(!received.received_capability());
    assert_eq!(successor.kind(), CapKind::Null);
    Ok(())
}

/// Nobody receives on the endpoint, so an invocation that reached it would never return.
#[rel4::test]
async fn page_map_does_not_call_the_endpoint_in_its_slot() -> Result<()> {
    in_every_way(async || {
        let (vspace, endpoint) = (Env::get().vspace(), allocate::<Endpoint>().await?);
        let (stale, _slot) = replaced::<Frame>(*endpoint).await?;
        let (address, rights) = (0x4000_0000, Rights::READ_WRITE);
        assert_eq!(stale.page_map(vspace, address, rights).await.err(), STALE);
        assert_eq!(
            stale.page_map_blocking(vspace, address, rights).err(),
            STALE
        );
        assert_eq!(endpoint.try_recv(&mut Message::new()), 0);
        Ok(())
    })
    .await
}

#[rel4::test]
async fn a_thread_handle_does_not_suspend_its_successor() -> Result<()> {
    let (stale, _slot) = replaced::<Tcb>(thread::tcb()).await?;
    assert_eq!(stale.tcb_suspend().await.err(), STALE);
    assert_eq!(stale.tcb_read_registers(true).await.err(), STALE);
    assert_eq!(thread::tcb().tcb_set_priority(stale, 1).await.err(), STALE);
    Ok(())
}

#[rel4::test]
async fn a_restart_grants_the_same_object() -> Result<()> {
    let (granted, other) = (Flag::new().await?, Flag::new().await?);
    let slot = Slot::copy(granted.badged, Rights::all()).await?;
    let (cptr, handle) = (slot.cptr(), slot.get::<Notification>().unwrap());
    let mut child = peer("signal")
        .grant("ready", handle, Rights::WRITE)
        .start()
        .await?;
    assert_eq!(child.wait().await, ExitStatus::Exited(0));
    assert!(granted.take());

    drop(slot);
    let successor = slot_at(cptr)?;
    successor
        .path()
        .cnode_copy(other.badged.path(), Rights::all())
        .await?;
    for _ in 0..2 {
        child.restart().await?;
        assert_eq!(child.wait().await, ExitStatus::Exited(0));
        assert_eq!((granted.take(), other.take()), (true, false));
    }
    Ok(())
}

#[rel4::test]
async fn a_stale_grant_starts_no_child() -> Result<()> {
    let flag = Flag::new().await?;
    let (stale, _slot) = replaced::<Notification>(flag.badged).await?;
    let started = succeeds(peer("signal").grant("ready", stale, Rights::WRITE)).await;
    assert_eq!(started.err(), STALE);
    assert!(!flag.take());
    Ok(())
}
