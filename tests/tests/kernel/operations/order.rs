//! Threads and operations share a queue, and operations end in any order.

use super::support::{BADGE, Pair, SLEEPER};
use alloc::vec::Vec;
use rel4::Result;
use rel4::cap::{Capability, Notification, Rights};
use rel4::memory::{Slot, allocate};
use rel4_sys::extension::SleepFlags;
use rel4_sys::extension::operation::Status;
use rel4_sys::label::Label::{OperationCall, OperationRecv, OperationReply};
use rel4_sys::trap;
use rel4_tests::rig::ring::CAPACITY;
use rel4_tests::rig::{Kind, Message, Operation, Party, Place, Via, mcs};

/// Each kind next to each other, with priorities that must not matter. Under MCS they do, so they are equal.
async fn mixed(pair: &Pair) -> Result<Vec<Party>> {
    let mut parties = Vec::new();
    let kinds = Kind::ALL.into_iter().chain(Kind::ALL.into_iter().rev());
    let mut places = Place::all();
    places.retain(|place| place.priority == Place::HOME.priority || !mcs::is_present());
    for (kind, place) in kinds.zip(places.into_iter().cycle()) {
        parties.push(Party::new(&pair.rig, kind, place).await?);
    }
    Ok(parties)
}

/// The positions of those that have ended, all with this status.
fn ended(parties: &[Party], status: Status) -> Vec<usize> {
    let has_ended = |&index: &usize| {
        parties[index]
            .status()
            .inspect(|&own| assert_eq!(own, status))
            .is_some()
    };
    Vec::from_iter((0..parties.len()).filter(has_ended))
}

#[rel4::test]
async fn senders_are_received_in_their_order() -> Result<()> {
    for kind in [Kind::Thread, SLEEPER] {
        let pair = Pair::new(Kind::Thread, kind, Place::HOME).await?;
        let senders = mixed(&pair).await?;
        for (index, sender) in senders.iter().enumerate() {
            sender.send(pair.to(), &Message::new(index, index));
        }
        for index in 0..senders.len() {
            pair.server.recv(pair.from());
            assert_eq!(
                pair.server.arrival(),
                Message::new(index, index).arrival(BADGE)
            );
            assert_eq!(ended(&senders, Status::Done), [index]);
        }
    }
    Ok(())
}

#[rel4::test]
async fn receivers_and_waiters_are_served_in_their_order_less_those_that_left() -> Result<()> {
    let pair = Pair::new(Kind::Thread, Kind::Thread, Place::HOME).await?;
    let notification = allocate::<Notification>().await?;
    for source in [pair.from(), notification.cptr()] {
        let receivers = mixed(&pair).await?;
        receivers.iter().for_each(|receiver| receiver.recv(source));
        for index in [0, 1, 4, 7] {
            receivers[index].stop()?;
        }
        assert_eq!(ended(&receivers, Status::Cancelled), [1, 4]);
        receivers[1].recv(source);
        for expected in [&[2][..], &[3], &[5], &[6], &[1], &[]] {
            trap::signal(source);
            pair.rig.settle();
            assert_eq!(ended(&receivers, Status::Done), expected);
        }
    }
    Ok(())
}

#[rel4::test]
async fn cancelling_a_badge_interrupts_its_operations_and_sends_its_threads_to_the_back()
-> Result<()> {
    let pair = Pair::new(SLEEPER, SLEEPER, Place::HOME).await?;
    let (senders, kept) = (
        mixed(&pair).await?,
        Slot::mint(*pair.endpoint, Rights::all(), 1).await?,
    );
    // A call that was received is in no queue.
    let holder = pair.add(Kind::Thread).await?;
    holder.recv(pair.from());
    pair.client.call(pair.to(), &Message::default());
    for (index, sender) in senders.iter().enumerate() {
        let to = if index % 2 == 0 {
            pair.to()
        } else {
            kept.cptr()
        };
        sender.call(to, &Message::new(index, 0));
    }
    pair.badged.path().cnode_cancel_badged_sends_blocking()?;
    pair.rig.settle();
    assert_eq!(ended(&senders, Status::Interrupted), [2, 4, 6]);
    assert_eq!(pair.client.status(), None);
    for expected in [Some(1), Some(3), Some(5), Some(7), Some(0), None] {
        pair.server.recv(pair.from());
        assert_eq!(pair.server.arrival().map(|arrival| arrival.label), expected);
    }
    Ok(())
}

#[rel4::test]
async fn a_batch_of_calls_is_answered_in_order_and_ends_in_the_order_of_the_replies() -> Result<()>
{
    let pair = Pair::new(Kind::Thread, Kind::Thread, Place::HOME).await?;
    let (client, server) = (&pair.client.agent, &pair.server.agent);
    let (mut calls, mut receives) = (Vec::new(), Vec::new());
    for _ in 0..CAPACITY {
        calls.push(Operation::new(client).await?);
        receives.push(Operation::new(server).await?);
    }
    for (agent, operations, label) in [
        (client, &calls, OperationCall),
        (server, &receives, OperationRecv),
    ] {
        for (index, operation) in operations.iter().enumerate() {
            (agent.ring).submit(&operation.request(label, pair.to(), &Message::new(index, index)));
        }
        agent.sleep(SleepFlags::RUN);
        assert_eq!(agent.answers(), [Ok(()); CAPACITY]);
    }
    for index in (0..CAPACITY).map(|step| (step * 27 + 5) % CAPACITY) {
        assert_eq!(
            receives[index].arrival(server),
            Message::new(index, index).arrival(BADGE)
        );
        assert!(calls.iter().all(|call| call.take_end(client).is_none()));
        let reply = Message::new(index + CAPACITY, 5);
        server.invoke(
            Via::Ring,
            &receives[index].request(OperationReply, 0, &reply),
        )?;
        assert_eq!(calls[index].arrival(client), reply.arrival(0));
    }
    Ok(())
}

#[rel4::test]
async fn a_start_and_its_cancel_can_share_a_batch_with_other_invocations() -> Result<()> {
    let pair = Pair::new(Kind::Operation(Via::Ring), Kind::Thread, Place::HOME).await?;
    let (owner, operation) = (&pair.client.agent, pair.client.operation().unwrap());
    let start = operation.request(OperationCall, pair.to(), &Message::default());
    let on_endpoint = rel4_tests::rig::Request {
        cptr: pair.to(),
        ..start
    };
    for request in [
        start,
        on_endpoint,
        start,
        operation.cancel(),
        start,
        operation.bind(),
    ] {
        owner.ring.submit(&request);
    }
    owner.sleep(SleepFlags::RUN);
    // The last start finds the status that the cancel has left.
    let illegal = Err(rel4::KernelError::IllegalOperation);
    assert_eq!(
        owner.answers(),
        [Ok(()), illegal, illegal, Ok(()), illegal, Ok(())]
    );
    pair.server.recv(pair.from());
    assert_eq!(
        [pair.client.status(), pair.server.status()],
        [Some(Status::Cancelled), None]
    );
    Ok(())
}
