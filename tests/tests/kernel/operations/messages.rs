//! A message and its reply are the same, whether a thread or an operation is on either side.

use super::support::{BADGE, Pair, SLEEPER, for_each_pair, for_each_place};
use alloc::vec::Vec;
use rel4::Result;
use rel4::cap::{CapKind, Capability, Endpoint, Notification, Rights};
use rel4::memory::{Slot, allocate};
use rel4_sys::extension::operation::Status;
use rel4_sys::label::Label;
use rel4_sys::message::{MAX_WORDS, MessageInfo};
use rel4_sys::trap;
use rel4_tests::rig::{Kind, Message, Party, Place, Request, Via};

/// Around the words that a thread has in registers, and the most.
const LENGTHS: [usize; 7] = [0, 1, 2, 3, 4, 5, MAX_WORDS];

/// Has the server loop in ReplyRecv. A reply has the length of the next call.
fn serve(pair: &Pair, lengths: &[usize]) {
    let Pair { client, server, .. } = pair;
    server.recv(pair.from());
    for (&length, &next) in lengths.iter().zip(lengths.iter().cycle().skip(1)) {
        let (call, reply) = (
            Message::new(length + 1, length),
            Message::new(!0 >> 12, next),
        );
        assert_eq!(server.arrival(), None);
        client.call(pair.to(), &call);
        assert_eq!(server.arrival(), call.arrival(BADGE));
        assert_eq!(client.arrival(), None);
        server.reply_recv(pair.from(), &reply);
        assert_eq!(client.arrival(), reply.arrival(0));
    }
}

#[rel4::test]
async fn calls_reach_a_server_that_waits() -> Result<()> {
    for_each_pair(async |pair| {
        serve(pair, &LENGTHS);
        Ok(())
    })
    .await
}

#[rel4::test]
async fn calls_reach_a_server_of_any_priority_and_core() -> Result<()> {
    for_each_place(async |pair| {
        serve(pair, &LENGTHS);
        Ok(())
    })
    .await
}

#[rel4::test]
async fn every_length_arrives_whole() -> Result<()> {
    let lengths = Vec::from_iter(0..=MAX_WORDS);
    for (client, server) in [
        (Kind::Thread, SLEEPER),
        (SLEEPER, Kind::Thread),
        (SLEEPER, SLEEPER),
    ] {
        serve(&Pair::new(client, server, Place::HOME).await?, &lengths);
    }
    Ok(())
}

#[rel4::test]
async fn a_length_over_the_most_is_cut_and_a_message_overwrites_only_its_words() -> Result<()> {
    let pair = Pair::new(SLEEPER, SLEEPER, Place::HOME).await?;
    let (from, to) = (
        pair.client.operation().unwrap(),
        pair.server.operation().unwrap(),
    );
    let full = Message::new(1, MAX_WORDS);
    to.buffer().message.user_data.set(7);
    pair.client.send(pair.to(), &full);
    from.buffer().message.tag.set(MessageInfo::new(1, 0, 127).0);
    pair.server.recv(pair.from());
    assert_eq!(pair.server.arrival(), full.arrival(BADGE));
    assert_eq!(to.buffer().message.tag.get() & 0x7f, MAX_WORDS);
    assert_eq!(to.buffer().message.user_data.get(), 7);

    let thread = pair.add(Kind::Thread).await?;
    for length in 0..6 {
        pair.server.recv(pair.from());
        thread.call(pair.to(), &Message::new(2, length));
        assert_eq!(pair.server.status(), Some(Status::Done));
        assert_eq!(to.buffer().message.words[length].get(), full.words[length]);
        pair.server.reply(&Message::default());
        assert_eq!(thread.status(), Some(Status::Done));
    }
    Ok(())
}

#[rel4::test]
async fn a_call_waits_for_its_server_and_is_answered_once() -> Result<()> {
    for_each_pair(async |pair @ Pair { client, server, .. }| {
        let (call, reply) = (Message::new(1, 9), Message::new(2, 6));
        client.call(pair.to(), &call);
        server.recv(pair.from());
        assert_eq!(server.arrival(), call.arrival(BADGE));
        assert_eq!(client.arrival(), None);
        server.reply(&reply);
        assert_eq!(client.arrival(), reply.arrival(0));

        client.call(pair.to(), &call);
        server.reply(&reply);
        assert_eq!(client.arrival(), None);
        Ok(())
    })
    .await
}

#[rel4::test]
async fn a_send_ends_when_it_is_taken_and_gets_no_reply() -> Result<()> {
    for_each_pair(async |pair @ Pair { client, server, .. }| {
        let (early, late) = (Message::new(1, 5), Message::new(2, 3));
        client.send(pair.to(), &early);
        assert_eq!(client.status(), None);
        server.recv(pair.from());
        assert_eq!(server.arrival(), early.arrival(BADGE));
        assert_eq!(client.status(), Some(Status::Done));

        server.reply_recv(pair.from(), &early);
        client.send(pair.from(), &late);
        assert_eq!(server.arrival(), late.arrival(0));
        assert_eq!(client.status(), Some(Status::Done));
        Ok(())
    })
    .await
}

#[rel4::test]
async fn reply_recv_takes_a_call_that_waits() -> Result<()> {
    for_each_place(async |pair @ Pair { client, server, .. }| {
        let next = pair.add(Kind::Thread).await?;
        let [first, second, reply] = [1, 2, 3].map(|label| Message::new(label, 2));
        client.call(pair.to(), &first);
        next.call(pair.from(), &second);
        server.recv(pair.from());
        assert_eq!(server.arrival(), first.arrival(BADGE));
        server.reply_recv(pair.from(), &reply);
        assert_eq!(client.arrival(), reply.arrival(0));
        assert_eq!(server.arrival(), second.arrival(0));
        server.reply_recv(pair.from(), &first);
        assert_eq!((next.arrival(), server.arrival()), (first.arrival(0), None));
        Ok(())
    })
    .await
}

#[rel4::test]
async fn reply_recv_can_wait_on_a_notification() -> Result<()> {
    for_each_pair(async |pair @ Pair { client, server, .. }| {
        let (notification, reply) = (allocate::<Notification>().await?, Message::new(2, 1));
        let signal = Slot::mint(*notification, Rights::WRITE, 6).await?;
        server.recv(pair.from());
        client.call(pair.to(), &Message::new(1, 0));
        assert_eq!(server.status(), Some(Status::Done));
        server.reply_recv(notification.cptr(), &reply);
        assert_eq!(
            (client.arrival(), server.arrival()),
            (reply.arrival(0), None)
        );
        trap::signal(signal.cptr());
        pair.rig.settle();
        assert_eq!(server.arrival().map(|arrival| arrival.badge), Some(6));
        Ok(())
    })
    .await
}

#[rel4::test]
async fn a_wait_takes_the_signals_so_far_or_the_next() -> Result<()> {
    for kind in Kind::ALL {
        let Pair { server, rig, .. } = &Pair::new(Kind::Thread, kind, Place::HOME).await?;
        let notification = allocate::<Notification>().await?;
        let signal = async |badge| {
            trap::signal(
                Slot::mint(*notification, Rights::WRITE, badge)
                    .await?
                    .cptr(),
            );
            rig.settle();
            Ok::<_, rel4::Error>(())
        };
        signal(1).await?;
        signal(BADGE).await?;
        server.recv(notification.cptr());
        assert_eq!(server.arrival(), Message::default().arrival(BADGE | 1));
        for badge in [4, 0] {
            server.recv(notification.cptr());
            assert_eq!(server.arrival(), None);
            signal(badge).await?;
            assert_eq!(server.arrival(), Message::default().arrival(badge));
        }
        assert_eq!(notification.poll(), 0);
    }
    Ok(())
}

/// Whether a capability that is sent arrives in the receiver's slot.
async fn transfers(receiver: &Party, send: impl Fn(&Message)) -> Result<bool> {
    let (gift, slot) = (allocate::<Notification>().await?, Slot::new()?);
    let message = Message::new(3, 2).with_caps(&[gift.cptr()]);
    receiver.receive_in(&slot);
    send(&message);
    let arrival = receiver.arrival().expect("the message has arrived");
    let has_arrived = slot.kind() == CapKind::Notification;
    assert_eq!(arrival.words, message.words);
    assert_eq!(arrival.caps, [None][..has_arrived.into()]);
    Ok(has_arrived)
}

#[rel4::test]
async fn capabilities_need_grant_from_the_sender_and_in_a_reply_from_the_receiver() -> Result<()> {
    for_each_pair(async |pair @ Pair { client, server, .. }| {
        let without = Slot::copy(*pair.endpoint, Rights::all() - Rights::GRANT).await?;
        let cptr = |grant| if grant { pair.from() } else { without.cptr() };
        for (sends, replies) in [(true, true), (true, false), (false, true), (false, false)] {
            server.recv(cptr(replies));
            let call = |message: &_| client.call(cptr(sends), message);
            assert_eq!(transfers(server, call).await?, sends);
            let reply = |message: &_| server.reply_recv(pair.from(), message);
            assert_eq!(transfers(client, reply).await?, replies);
            // The server waits again, with other rights than the next round needs.
            client.send(pair.to(), &Message::default());
            assert_eq!([client.status(), server.status()], [Some(Status::Done); 2]);
        }
        Ok(())
    })
    .await
}

#[rel4::test]
async fn capabilities_to_the_endpoint_are_unwrapped_and_one_other_has_a_slot() -> Result<()> {
    for_each_pair(async |pair @ Pair { client, server, .. }| {
        let (other, slot) = (allocate::<Endpoint>().await?, Slot::new()?);
        let (own, other) = (pair.to(), other.cptr());
        server.receive_in(&slot);
        for (sent, arrived) in [
            ([own, other, other], &[Some(BADGE), None][..]),
            // The slot is full now.
            ([own, other, own], &[Some(BADGE)]),
            (
                [pair.from(), own, own],
                &[Some(0), Some(BADGE), Some(BADGE)],
            ),
        ] {
            client.send(own, &Message::new(1, 7).with_caps(&sent));
            server.recv(pair.from());
            assert_eq!(server.arrival().unwrap().caps, arrived);
            assert_eq!(client.status(), Some(Status::Done));
        }
        assert_eq!(slot.kind(), CapKind::Endpoint);
        Ok(())
    })
    .await
}

#[rel4::test]
async fn a_call_without_either_grant_right_cannot_be_answered() -> Result<()> {
    for server_waits in [true, false] {
        for_each_pair(async |pair @ Pair { client, server, .. }| {
            let (weak, call) = (
                Slot::copy(*pair.endpoint, Rights::WRITE).await?,
                Message::new(1, 1),
            );
            server_waits.then(|| server.recv(pair.from()));
            client.call(weak.cptr(), &call);
            (!server_waits).then(|| server.recv(pair.from()));
            assert_eq!(server.arrival(), call.arrival(0));
            pair.expect_unanswered();
            server.reply(&call);
            assert_eq!(client.status(), None);
            Ok(())
        })
        .await?;
    }
    Ok(())
}

#[rel4::test]
async fn a_new_receive_gives_up_the_right_to_reply() -> Result<()> {
    for_each_pair(async |pair @ Pair { client, server, .. }| {
        client.call(pair.to(), &Message::default());
        server.recv(pair.from());
        assert_eq!(server.status(), Some(Status::Done));
        server.recv(pair.from());
        pair.expect_unanswered();
        Ok(())
    })
    .await
}

#[rel4::test]
async fn a_server_keeps_the_right_to_reply_through_a_call_of_its_own() -> Result<()> {
    for_each_pair(async |pair @ Pair { client, server, .. }| {
        let (backend, reply) = (pair.add(Kind::Thread).await?, Message::new(4, 4));
        client.call(pair.to(), &Message::default());
        server.recv(pair.from());
        assert_eq!(server.status(), Some(Status::Done));
        backend.recv(pair.from());
        server.call(pair.to(), &Message::default());
        assert_eq!(backend.status(), Some(Status::Done));
        backend.reply_recv(pair.from(), &Message::default());
        assert_eq!(
            (server.status(), client.status()),
            (Some(Status::Done), None)
        );
        server.reply(&reply);
        assert_eq!(client.arrival(), reply.arrival(0));
        Ok(())
    })
    .await
}

#[rel4::test]
async fn a_saved_reply_capability_answers_an_operation_or_ends_it_when_deleted() -> Result<()> {
    let pair @ Pair { client, server, .. } = &Pair::new(SLEEPER, Kind::Thread, Place::HOME).await?;
    let (saved, moved, reply) = (Slot::new()?, Slot::new()?, Message::new(5, 8));
    let save = || {
        client.call(pair.to(), &Message::default());
        server.recv(pair.from());
        assert_eq!(server.status(), Some(Status::Done));
        let request = Request::on_slot(Label::CNodeSaveCaller, saved.cptr());
        server.agent.invoke(Via::Trap, &request)?;
        // SAFETY: both slots are the test's, and hold only the reply capability.
        unsafe { moved.path().cnode_move_blocking(saved.path()) }
    };
    save()?;
    server.send(moved.cptr(), &reply);
    assert_eq!(
        (client.arrival(), server.status()),
        (reply.arrival(0), Some(Status::Done))
    );
    save()?;
    // SAFETY: the slot holds the reply capability.
    unsafe { pair.rig.delete(moved.path()) }?;
    assert_eq!(client.status(), Some(Status::Unanswered));
    save()?;
    client.stop()?;
    assert_eq!(
        (client.status(), moved.kind()),
        (Some(Status::Cancelled), CapKind::Null)
    );
    Ok(())
}
