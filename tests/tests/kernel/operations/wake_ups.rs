//! How an owner learns of an end, and who runs after a call or a reply.

use super::support::{BADGE, Pair, SLEEPER, fast_kinds, for_each_place};
use crate::bare::HIGH;
use rel4::cap::{Capability, Notification, Rights};
use rel4::memory::{Slot, allocate};
use rel4::time::{self, Duration};
use rel4::{KernelError, Result};
use rel4_sys::extension::operation::Status;
use rel4_sys::extension::{NO_DEADLINE, SleepFlags};
use rel4_sys::label::Label::{OperationRecv, OperationReplyRecv};
use rel4_sys::syscall::Syscall;
use rel4_sys::trap;
use rel4_tests::rig::{
    Agent, END_BADGE, Kind, Message, Operation, Party, Place, Request, Via, WAKE_BADGE,
};

const RUN_AND_WAIT: SleepFlags = SleepFlags::RUN.union(SleepFlags::WAIT);

/// A thread as the client, and an operation that waits for its call, with an owner that is awake.
async fn receiving(place: Place) -> Result<Pair> {
    let pair = Pair::new(Kind::Thread, Kind::Operation(Via::Trap), place).await?;
    pair.server.recv(pair.from());
    Ok(pair)
}

fn parts(party: &Party) -> (&Agent, &Operation) {
    (&party.agent, party.operation().expect("it is no thread"))
}

/// Has the client call, and puts the ReplyRecv into the owner's syscall buffer.
fn call_and_submit_reply(pair: &Pair) -> Message {
    let ((owner, operation), reply) = (parts(&pair.server), Message::new(2, 3));
    pair.client.call(pair.to(), &Message::default());
    assert_eq!(pair.server.status(), Some(Status::Done));
    owner.sleep(SleepFlags::empty());
    assert_eq!(owner.woken_with(), END_BADGE);
    (owner.ring).submit(&operation.request(OperationReplyRecv, pair.from(), &reply));
    reply
}

#[rel4::test]
async fn an_end_before_the_sleep_keeps_the_owner_awake() -> Result<()> {
    for place in Place::all() {
        let pair = receiving(place).await?;
        let owner = &pair.server.agent;
        pair.client.call(pair.to(), &Message::default());
        owner.sleep(SleepFlags::WAIT);
        assert_eq!(owner.woken_with(), END_BADGE);
        owner.sleep(SleepFlags::WAIT);
        assert!(owner.is_asleep());
    }
    Ok(())
}

#[rel4::test]
async fn only_the_first_token_of_a_set_is_signalled() -> Result<()> {
    let pair = receiving(Place::HOME).await?;
    let (owner, first) = parts(&pair.server);
    let (second, other) = (
        Operation::new(&pair.server.agent).await?,
        pair.add(Kind::Thread).await?,
    );
    second.start(owner, OperationRecv, pair.from())?;
    for (client, badge) in [(&pair.client, END_BADGE), (&other, 0)] {
        owner.sleep(SleepFlags::WAIT);
        client.call(pair.to(), &Message::default());
        assert_eq!((owner.is_asleep(), owner.woken_with()), (badge == 0, badge));
    }
    assert_eq!(
        [first, &second].map(|one| one.take_end(owner)),
        [Some(Status::Done); 2]
    );
    Ok(())
}

#[rel4::test]
async fn an_end_wakes_an_owner_in_recv_or_wait_but_not_in_a_call() -> Result<()> {
    let pair = receiving(Place::HOME).await?;
    let (owner, elsewhere) = (&pair.server.agent, pair.server.agent.thread.faults.cptr());
    for (syscall, cptr, badge) in [
        (Syscall::Recv, elsewhere, Some(END_BADGE)),
        (Syscall::Recv, pair.from(), Some(END_BADGE)),
        (Syscall::Recv, owner.bound.cptr(), Some(END_BADGE)),
        (Syscall::Call, elsewhere, None),
    ] {
        owner.syscall(syscall, cptr, &Message::default());
        pair.client.call(pair.to(), &Message::default());
        assert_eq!(owner.result().map(|result| result.first), badge);
        assert_eq!(pair.server.status(), Some(Status::Done));
        if badge.is_some() {
            pair.server.reply_recv(pair.from(), &Message::default());
            assert_eq!(pair.client.status(), Some(Status::Done));
        }
    }
    Ok(())
}

#[rel4::test]
async fn an_owner_without_a_notification_gets_the_token_and_sleeps_on() -> Result<()> {
    let pair = receiving(Place::HOME).await?;
    let owner = &pair.server.agent;
    owner.thread.tcb.tcb_unbind_notification_blocking()?;
    owner.sleep(SleepFlags::WAIT);
    pair.client.call(pair.to(), &Message::default());
    assert_eq!(
        (pair.server.status(), owner.is_asleep()),
        (Some(Status::Done), true)
    );
    Ok(())
}

#[rel4::test]
async fn a_suspended_owners_operation_goes_on_and_the_signal_waits() -> Result<()> {
    let pair = receiving(Place::HOME).await?;
    let (owner, call) = (&pair.server.agent, Message::new(1, 2));
    owner.sleep(SleepFlags::WAIT);
    owner.thread.tcb.tcb_suspend_blocking()?;
    pair.client.call(pair.to(), &call);
    assert_eq!(
        (pair.server.arrival(), owner.is_asleep()),
        (call.arrival(BADGE), true)
    );
    owner.thread.tcb.tcb_resume_blocking()?;
    pair.rig.settle();
    assert_eq!(owner.woken_with(), END_BADGE);
    Ok(())
}

#[rel4::test]
async fn a_reply_in_a_sleep_is_answered_without_ending_the_sleep() -> Result<()> {
    for place in Place::all() {
        let pair = receiving(place).await?;
        let owner = &pair.server.agent;
        let ignored = SleepFlags::OFFLOAD | SleepFlags::from_bits_retain(8);
        for (flags, sleeps) in [
            (RUN_AND_WAIT, true),
            (RUN_AND_WAIT | ignored, true),
            (SleepFlags::RUN, false),
        ] {
            let reply = call_and_submit_reply(&pair);
            owner.sleep(flags);
            assert_eq!(pair.client.arrival(), reply.arrival(0));
            assert_eq!(
                (&owner.answers()[..], owner.is_asleep()),
                (&[Ok(())][..], sleeps)
            );
        }
        // Without a flag for them, the requests stay where they are.
        call_and_submit_reply(&pair);
        owner.sleep(SleepFlags::WAIT);
        assert_eq!((pair.client.arrival(), owner.ring.answer()), (None, None));
    }
    Ok(())
}

#[rel4::test]
async fn an_offloaded_reply_is_answered_without_ending_the_sleep() -> Result<()> {
    for place in Place::all() {
        let pair = receiving(place).await?;
        let (owner, reply) = (&pair.server.agent, call_and_submit_reply(&pair));
        owner.sleep(SleepFlags::OFFLOAD | SleepFlags::WAIT);
        // The worker may be on a core that has no agent.
        while owner.answers().is_empty() {
            time::sleep(Duration::from_millis(1)).await;
        }
        pair.rig.settle();
        assert_eq!(
            (pair.client.arrival(), owner.is_asleep()),
            (reply.arrival(0), true)
        );
    }
    Ok(())
}

#[rel4::test]
async fn a_reply_in_a_sleep_leaves_the_owner_awake_for_any_other_reason() -> Result<()> {
    let pair = receiving(Place::HOME).await?;
    let owner = &pair.server.agent;
    let idle = Operation::new(&pair.server.agent).await?;
    let refused = Request {
        length: 0,
        ..idle.bind()
    };
    let reasons: [(&dyn Fn(), u64, usize, &[_]); 4] = [
        (&|| owner.signal(), NO_DEADLINE, WAKE_BADGE, &[Ok(())]),
        (&|| (), 0, 0, &[Ok(())]),
        (
            &|| owner.ring.submit(&idle.cancel()),
            NO_DEADLINE,
            0,
            &[Ok(()); 2],
        ),
        (
            &|| owner.ring.submit(&refused),
            NO_DEADLINE,
            0,
            &[Ok(()), Err(KernelError::TruncatedMessage)],
        ),
    ];
    for (prepare, deadline, badge, answers) in reasons {
        let reply = call_and_submit_reply(&pair);
        prepare();
        owner.begin_sleep(0, RUN_AND_WAIT, deadline);
        pair.rig.settle();
        assert_eq!(pair.client.arrival(), reply.arrival(0));
        assert_eq!((owner.is_asleep(), owner.woken_with()), (false, badge));
        assert_eq!(owner.answers(), answers);
    }
    Ok(())
}

#[rel4::test]
async fn a_reply_in_a_sleep_still_signals_the_peer_and_starts_the_other_requests() -> Result<()> {
    let pair = receiving(Place::HOME).await?;
    let owner = &pair.server.agent;
    let (second, notification) = (
        Operation::new(owner).await?,
        allocate::<Notification>().await?,
    );
    let peer = Slot::mint(*notification, Rights::WRITE, 3).await?;
    let reply = call_and_submit_reply(&pair);
    owner.begin_sleep(peer.cptr(), RUN_AND_WAIT, NO_DEADLINE);
    pair.rig.settle();
    assert_eq!(
        (pair.client.arrival(), notification.poll()),
        (reply.arrival(0), 3)
    );

    call_and_submit_reply(&pair);
    (owner.ring).submit(&second.request(OperationRecv, notification.cptr(), &reply));
    owner.sleep(RUN_AND_WAIT);
    assert_eq!(
        (pair.client.arrival(), owner.is_asleep()),
        (reply.arrival(0), true)
    );
    assert_eq!(owner.answers(), [Ok(()); 3]);
    trap::signal(peer.cptr());
    pair.rig.settle();
    assert_eq!(
        (second.take_end(owner), owner.woken_with()),
        (Some(Status::Done), END_BADGE)
    );
    Ok(())
}

#[rel4::test]
async fn a_withdrawn_reply_recv_replies_and_does_not_receive() -> Result<()> {
    let pair = receiving(Place::HOME).await?;
    let ((owner, operation), reply) = (parts(&pair.server), call_and_submit_reply(&pair));
    operation.buffer().withdraw();
    owner.sleep(RUN_AND_WAIT);
    assert_eq!(
        (pair.client.arrival(), owner.is_asleep()),
        (reply.arrival(0), false)
    );
    assert_eq!(owner.answers(), [Err(KernelError::IllegalOperation)]);
    assert_eq!(operation.take_status(), Some(Status::Cancelled));
    pair.client.call(pair.to(), &reply);
    assert_eq!(pair.server.status(), None);
    Ok(())
}

#[rel4::test]
async fn a_deadline_ends_the_sleep_after_a_reply() -> Result<()> {
    let pair = receiving(Place::HOME).await?;
    let (owner, reply) = (&pair.server.agent, call_and_submit_reply(&pair));
    owner.begin_sleep(0, RUN_AND_WAIT, trap::ticks() + 50_000);
    pair.rig.settle();
    assert_eq!(pair.client.arrival(), reply.arrival(0));
    while owner.is_asleep() {
        time::sleep(Duration::from_millis(1)).await;
    }
    assert_eq!((owner.woken_with(), pair.server.status()), (0, None));
    Ok(())
}

#[rel4::test]
async fn a_call_takes_the_deadline_from_the_sleep_that_it_ends() -> Result<()> {
    let pair = receiving(Place::HOME).await?;
    let (owner, deadline) = (&pair.server.agent, trap::ticks() + 500_000);
    owner.begin_sleep(0, SleepFlags::WAIT, deadline);
    pair.rig.settle();
    pair.client.call(pair.to(), &Message::default());
    assert!(!owner.is_asleep());
    // On a slow host the deadline came first, and this takes the signal.
    owner.sleep(SleepFlags::empty());
    assert_eq!(owner.woken_with(), END_BADGE);
    owner.sleep(SleepFlags::WAIT);
    while trap::ticks() < deadline {
        time::sleep(Duration::from_millis(10)).await;
    }
    pair.rig.settle();
    assert!(owner.is_asleep(), "an earlier deadline ended the sleep");
    Ok(())
}

#[rel4::test]
async fn a_thread_that_replies_with_a_signal_pending_does_not_wait() -> Result<()> {
    let pair @ Pair { client, server, .. } = &Pair::new(SLEEPER, Kind::Thread, Place::HOME).await?;
    let reply = Message::new(2, 2);
    server.recv(pair.from());
    client.call(pair.to(), &Message::default());
    assert_eq!(server.status(), Some(Status::Done));
    server.agent.signal();
    server.reply_recv(pair.from(), &reply);
    assert_eq!(client.arrival(), reply.arrival(0));
    assert_eq!(
        server.arrival().map(|arrival| arrival.badge),
        Some(WAKE_BADGE)
    );
    Ok(())
}

#[rel4::test]
async fn a_thread_can_serve_and_call_its_own_operations() -> Result<()> {
    let pair = Pair::new(Kind::Operation(Via::Trap), Kind::Thread, Place::HOME).await?;
    let ((owner, operation), [call, reply]) = (
        parts(&pair.client),
        [1, 2].map(|label| Message::new(label, 4)),
    );
    pair.client.call(pair.to(), &call);
    owner.syscall(Syscall::Recv, pair.from(), &reply);
    assert_eq!(owner.arrival(), call.arrival(BADGE));
    // The reply signals the thread itself, so it does not wait.
    owner.syscall(Syscall::ReplyRecv, pair.from(), &reply);
    assert_eq!(owner.result().map(|result| result.first), Some(END_BADGE));
    assert_eq!(pair.client.arrival(), reply.arrival(0));

    pair.client.recv(pair.from());
    owner.syscall(Syscall::Call, pair.to(), &call);
    assert_eq!(
        (pair.client.arrival(), owner.arrival()),
        (call.arrival(BADGE), None)
    );
    let answer = operation.request(OperationReplyRecv, pair.from(), &reply);
    pair.server.agent.invoke(Via::Sleep, &answer)?;
    assert_eq!(owner.arrival(), reply.arrival(0));
    Ok(())
}

#[rel4::test]
async fn a_reply_in_a_sleep_to_the_owners_own_call_ends_the_sleep() -> Result<()> {
    let pair = receiving(Place::HOME).await?;
    let ((owner, server), reply) = (parts(&pair.server), Message::new(2, 1));
    let client = Operation::new(&pair.server.agent).await?;
    client.start(owner, rel4_sys::label::Label::OperationCall, pair.to())?;
    assert_eq!(pair.server.status(), Some(Status::Done));
    owner.sleep(SleepFlags::empty());
    assert_eq!(owner.woken_with(), END_BADGE);
    owner.invoke(
        Via::Sleep,
        &server.request(OperationReplyRecv, pair.from(), &reply),
    )?;
    assert_eq!(
        (client.arrival(owner), owner.woken_with()),
        (reply.arrival(0), END_BADGE)
    );
    Ok(())
}

#[rel4::test]
async fn a_server_that_is_not_waiting_yet_gets_the_next_call_too() -> Result<()> {
    for_each_place(async |pair @ Pair { client, server, .. }| {
        let message = Message::new(1, 1);
        for _ in 0..2 {
            client.call(pair.to(), &message);
            server.reply_recv(pair.from(), &message);
            assert_eq!(
                (server.arrival(), client.arrival()),
                (message.arrival(BADGE), None)
            );
            server.reply(&message);
            assert_eq!(client.arrival(), message.arrival(0));
        }
        Ok(())
    })
    .await
}

/// Starts the syscall, or the Sleep call with the request that stands for it, and does not settle.
fn begin(party: &Party, syscall: Syscall, endpoint: usize) {
    let message = Message::default();
    let Some(operation) = party.operation() else {
        return party.agent.begin_syscall(syscall, endpoint, &message);
    };
    let request = operation.request(Party::label(syscall), endpoint, &message);
    party.agent.begin_invocation(Via::Sleep, &request);
}

#[rel4::test]
async fn a_call_or_a_reply_does_not_let_its_receiver_pass_a_higher_priority() -> Result<()> {
    for (client, server) in fast_kinds() {
        let pair = Pair::new(client, server, Place::HOME).await?;
        let third = Agent::new(&pair.rig, Place::at(HIGH - 1)).await?;
        let (client, server) = (&pair.client, &pair.server);
        server.recv(pair.from());
        for priority in [HIGH - 2, HIGH + 2] {
            for (from, syscall, to) in [
                (client, Syscall::Call, server),
                (server, Syscall::ReplyRecv, client),
            ] {
                for (party, priority) in [(from, HIGH), (to, priority)] {
                    (party.agent.thread.tcb)
                        .tcb_set_priority_blocking(rel4::thread::tcb(), priority)?;
                }
                third.begin_syscall(Syscall::DebugSnapshot, 0, &Message::default());
                begin(from, syscall, pair.to());
                pair.rig.settle();
                assert!(third.result().is_some() && to.arrival().is_some());
                assert_eq!(
                    third.finished_before(&to.agent),
                    priority < HIGH,
                    "{syscall:?}"
                );
            }
        }
    }
    Ok(())
}
