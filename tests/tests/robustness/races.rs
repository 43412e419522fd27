//! One thread uses a handle while another frees or refills its slot.
#![allow(unsafe_code)]

use crate::support::{INVALID_CAPABILITY, above, other_core};
use alloc::vec::Vec;
use futures_util::future::try_join_all;
use rel4::cap::{CapKind, Capability, Endpoint, Frame, Rights};
use rel4::memory::{self, Slot, allocate};
use rel4::sel4::Message;
use rel4::sync::{mpsc, oneshot};
use rel4::thread::{self, JoinHandle};
use rel4::{Error, Result};

/// A thread that is blocked in sending on the endpoint in `slot`.
async fn blocked_on(slot: &Slot) -> Result<JoinHandle<()>> {
    let (endpoint, message) = (slot.get::<Endpoint>().unwrap(), Message::from_words(&[7])?);
    above()
        .spawn_blocking(move || endpoint.send_blocking(&message))
        .await
}

async fn unblock(endpoint: Endpoint, sender: JoinHandle<()>) {
    let mut message = Message::new();
    endpoint.try_recv(&mut message);
    assert_eq!(message.words(), [7]);
    sender.await;
}

fn is_handed_out(cptr: usize) -> Result<bool> {
    memory::usage();
    let slots = Result::<Vec<_>>::from_iter((0..200).map(|_| Slot::new()))?;
    Ok(slots.iter().any(|slot| slot.cptr() == cptr))
}

#[rel4::test]
async fn a_freed_slot_waits_for_the_thread_that_is_blocked_on_it() -> Result<()> {
    let endpoint = allocate::<Endpoint>().await?;
    let slot = Slot::copy(*endpoint, Rights::all()).await?;
    let (cptr, sender) = (slot.cptr(), blocked_on(&slot).await?);
    drop(slot);
    assert!(!is_handed_out(cptr)?);
    unblock(*endpoint, sender).await;
    assert!(is_handed_out(cptr)?);
    Ok(())
}

#[rel4::test]
async fn a_slot_that_is_dropped_under_a_receiver_comes_back_empty() -> Result<()> {
    let (endpoint, frame) = (allocate::<Endpoint>().await?, allocate::<Frame>().await?);
    let slot = Slot::new()?;
    let (from, cptr, path) = (*endpoint, slot.cptr(), slot.path());
    let receive = move || {
        let mut message = Message::new();
        message.receive_capability_in(path);
        from.recv_blocking(&mut message);
    };
    let receiver = above().spawn_blocking(receive).await?;
    drop(slot);
    // The delete must come before the capability.
    memory::usage();
    let mut message = Message::new();
    message.attach_capability(*frame);
    endpoint.send_blocking(&message);
    receiver.await;

    memory::usage();
    let slots = Result::<Vec<_>>::from_iter((0..200).map(|_| Slot::new()))?;
    let successor = slots.iter().find(|slot| slot.cptr() == cptr);
    assert_eq!(successor.map(Slot::kind), Some(CapKind::Null));
    drop(slots);
    try_join_all((0..200).map(|_| allocate::<Frame>())).await?;
    Ok(())
}

#[rel4::test]
async fn a_slot_is_not_refilled_under_a_blocked_thread() -> Result<()> {
    let (endpoint, frame) = (allocate::<Endpoint>().await?, allocate::<Frame>().await?);
    let slot = Slot::copy(*endpoint, Rights::all()).await?;
    let sender = blocked_on(&slot).await?;
    // SAFETY: it is a copy, on which no memory depends.
    unsafe { slot.path().cnode_delete() }.await?;
    let refill = || slot.path().cnode_copy(frame.path(), Rights::all());
    assert!(matches!(refill().await, Err(Error::InvalidInput(_))));
    assert_eq!(slot.kind(), CapKind::Null);
    unblock(*endpoint, sender).await;
    refill().await
}

/// The kernel restarts the call, which looks its slot up again.
#[rel4::test]
async fn a_blocked_call_ends_when_its_endpoint_is_dropped() -> Result<()> {
    let endpoint = allocate::<Endpoint>().await?;
    let to = *endpoint;
    let call = move || {
        let mut message = Message::new();
        to.call_blocking(&mut message);
        message.label
    };
    let caller = above().spawn_blocking(call).await?;
    // Now the caller cannot run before the slot has had its chance to be filled.
    caller.tcb().tcb_set_priority(thread::tcb(), 1).await?;
    drop(endpoint);
    memory::usage();
    let _successor = allocate::<Endpoint>().await?;
    assert_eq!(caller.await, INVALID_CAPABILITY);
    Ok(())
}

/// Has a thread ask for a frame's address until its handle is stale, while `replace` puts another
/// frame in its slot.
async fn race(replace: impl AsyncFn(Slot, Frame) -> Result<Slot>) -> Result<()> {
    const ROUNDS: usize = 200;
    let (frame, other) = (allocate::<Frame>().await?, allocate::<Frame>().await?);
    let address = frame.page_get_address().await?;
    let (handles, mut queue) =
        mpsc::channel::<(Frame, oneshot::Sender<()>, oneshot::Sender<()>)>(1);
    let ask = async move || {
        let mut rounds = 0;
        while let Some((handle, started, _ended)) = queue.recv().await {
            assert_eq!(handle.page_get_address().await, Ok(address));
            _ = started.send(());
            loop {
                match handle.page_get_address_blocking() {
                    Ok(found) => assert_eq!(found, address, "it reached the other frame"),
                    Err(Error::Stale) => break,
                    // The slot was empty just then.
                    Err(error) => assert!(matches!(error, Error::Kernel(_)), "{error}"),
                }
                thread::yield_now();
            }
            rounds += 1;
        }
        rounds
    };
    let user = thread::Builder::new().core(other_core()).spawn(ask).await?;
    for _ in 0..ROUNDS {
        let slot = Slot::copy(*frame, Rights::all()).await?;
        let ((started, start), (ended, end)) = (oneshot::channel(), oneshot::channel());
        handles
            .send((slot.get().unwrap(), started, ended))
            .await
            .unwrap();
        start.await?;
        let _successor = replace(slot, *other).await?;
        _ = end.await;
    }
    drop(handles);
    assert_eq!(user.await, ROUNDS);
    Ok(())
}

#[rel4::test]
async fn a_use_races_with_a_drop() -> Result<()> {
    race(async |slot, other| {
        drop(slot);
        memory::usage();
        Slot::copy(other, Rights::all()).await
    })
    .await
}

#[rel4::test]
async fn a_use_races_with_a_refill() -> Result<()> {
    race(async |slot, other| {
        // SAFETY: it is a copy that is not mapped.
        unsafe { slot.path().cnode_delete() }.await?;
        loop {
            match slot.path().cnode_copy(other.path(), Rights::all()).await {
                // The other thread is inside a call.
                Err(Error::InvalidInput(_)) => thread::yield_now(),
                refilled => return refilled.map(|()| slot),
            }
        }
    })
    .await
}
