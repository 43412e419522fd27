//! Each way to end an operation early, in each state in which it can wait. It ends exactly once.

use super::support::{BADGE, Pair, SLEEPER, for_each_pair};
use alloc::rc::Rc;
use rel4::cap::{CapKind, Capability, Endpoint, Notification, ObjectType, Rights, Untyped};
use rel4::memory::{self, Owned, Slot};
use rel4::{Env, KernelError, Result, println};
use rel4_sys::extension::SleepFlags;
use rel4_sys::extension::operation::Status;
use rel4_sys::label::Label::{OperationCall, OperationRecv, OperationReply, OperationSend};
use rel4_sys::syscall::Syscall;
use rel4_sys::trap;
use rel4_tests::rig::{Agent, END_BADGE, Kind, Message, Operation, Party, Place, Rig, Via};

#[derive(Clone, Copy, Debug, PartialEq)]
enum State {
    Sending,
    Calling,
    Receiving,
    Waiting,
    AwaitingReply,
}

/// An operation that waits, whose owner sleeps.
struct Waiting {
    state: State,
    owner: Rc<Agent>,
    operation: Operation,
    peer: Party,
    /// The only capability to the endpoint or the notification.
    target: Slot,
    target_memory: Owned<Untyped>,
}

impl Waiting {
    async fn new(state: State) -> Result<Self> {
        println!("{state:?}");
        let (rig, target) = (Rig::new(), Slot::new()?);
        let (kind, label) = match state {
            State::Sending => (ObjectType::Endpoint, OperationSend),
            State::Calling | State::AwaitingReply => (ObjectType::Endpoint, OperationCall),
            State::Receiving => (ObjectType::Endpoint, OperationRecv),
            State::Waiting => (ObjectType::Notification, OperationRecv),
        };
        let target_memory = memory::allocate_untyped(kind.size_bits(0)).await?;
        target_memory.untyped_retype_blocking(kind, 0, Env::get().cspace(), target.cptr(), 1)?;
        let owner = Agent::new(&rig, *Place::all().last().unwrap()).await?;
        let (operation, peer) = (
            Operation::new(&owner).await?,
            Party::new(&rig, Kind::Thread, Place::HOME).await?,
        );
        operation.start(&owner, label, target.cptr())?;
        if state == State::AwaitingReply {
            peer.recv(target.cptr());
            assert_eq!(peer.status(), Some(Status::Done));
        }
        owner.sleep(SleepFlags::WAIT);
        assert_eq!(
            (operation.take_end(&owner), owner.is_asleep()),
            (None, true)
        );
        Ok(Self {
            state,
            owner,
            operation,
            peer,
            target,
            target_memory,
        })
    }

    fn rig(&self) -> &Rig {
        &self.owner.rig
    }

    /// Has the peer do what the operation was waiting for. Returns whether the peer had to wait.
    fn serve(&self) -> bool {
        let (peer, target, message) = (&self.peer, self.target.cptr(), Message::new(1, 6));
        match self.state {
            State::Sending | State::Calling => peer.recv(target),
            State::Receiving => peer.send(target, &message),
            State::AwaitingReply => peer.reply_recv(target, &message),
            State::Waiting => {
                trap::signal(target);
                return self.target.get::<Notification>().is_some_and(|_| {
                    // A signal that was kept ends this Wait at once.
                    peer.recv(target);
                    peer.status().is_some()
                });
            }
        }
        peer.status().is_none()
    }

    /// Asserts that the operation has this status, and has left its place for good.
    #[track_caller]
    fn expect_status(&self, status: Status) {
        assert_eq!(self.operation.take_status(), Some(status));
        self.rig().check();
        assert!(self.target.kind() == CapKind::Null || self.serve());
        assert_eq!(self.operation.take_status(), None);
        let was_received = status == Status::Cancelled && self.state == State::AwaitingReply;
        assert_eq!(
            Some(self.operation.content()),
            Message::default().arrival(was_received.into())
        );
    }

    /// The same, and that the owner was told once.
    #[track_caller]
    fn expect_end(&self, status: Status) {
        assert!(self.owner.take_token(self.operation.token));
        self.expect_status(status);
        assert!(!self.owner.take_token(self.operation.token));
    }

    /// The same, and that the owner was woken.
    #[track_caller]
    fn expect_wake_up(&self, status: Status) {
        assert_eq!(self.owner.woken_with(), END_BADGE);
        self.expect_end(status);
    }

    /// Asserts that the operation has no owner, and works again once it has one.
    async fn expect_no_owner(&self) -> Result<()> {
        let (heir, operation) = (
            Agent::new(&self.owner.rig, Place::HOME).await?,
            &self.operation,
        );
        let started = operation.start(&heir, OperationRecv, 0);
        assert_eq!(started, Err(KernelError::IllegalOperation));
        // A start without an owner leaves `Cancelled` in the buffer, if there still is one.
        assert!(
            operation
                .take_status()
                .is_none_or(|status| status == Status::Cancelled)
        );
        heir.invoke(Via::Ring, &operation.bind())?;
        operation.start(&heir, OperationRecv, 0)?;
        assert_eq!(operation.take_end(&heir), Some(Status::Refused));
        Ok(())
    }
}

async fn in_each_state(test: impl AsyncFn(&Waiting) -> Result<()>) -> Result<()> {
    use State::*;
    for state in [Sending, Calling, Receiving, Waiting, AwaitingReply] {
        test(&self::Waiting::new(state).await?).await?;
    }
    Ok(())
}

#[rel4::test]
async fn by_a_cancel_of_its_owner() -> Result<()> {
    for via in Via::ALL {
        in_each_state(
            async |waiting @ Waiting {
                       owner, operation, ..
                   }| {
                owner.invoke(via, &operation.cancel())?;
                assert!(!owner.is_asleep());
                waiting.expect_end(Status::Cancelled);
                owner.invoke(via, &operation.cancel())?;
                assert_eq!(operation.take_end(owner), None);
                Ok(())
            },
        )
        .await?;
    }
    Ok(())
}

#[rel4::test]
async fn by_a_cancel_of_another_thread() -> Result<()> {
    in_each_state(async |waiting| {
        (waiting.peer.agent).invoke(Via::Ring, &waiting.operation.cancel())?;
        waiting.expect_wake_up(Status::Cancelled);
        Ok(())
    })
    .await
}

#[rel4::test]
async fn by_the_deletion_of_its_last_capability() -> Result<()> {
    in_each_state(async |waiting @ Waiting { operation, .. }| {
        let copy = Slot::new()?;
        (copy.path()).cnode_copy_blocking(operation.slot.path(), Rights::all())?;
        // SAFETY: the operation is the test's.
        unsafe { waiting.rig().delete(operation.slot.path()) }?;
        assert_eq!(
            (operation.take_status(), copy.kind()),
            (None, CapKind::Operation)
        );
        // SAFETY: the operation is the test's.
        unsafe { waiting.rig().delete(copy.path()) }?;
        waiting.expect_wake_up(Status::Cancelled);
        Ok(())
    })
    .await
}

#[rel4::test]
async fn by_the_revocation_of_its_memory() -> Result<()> {
    in_each_state(async |waiting @ Waiting { operation, .. }| {
        // SAFETY: only the operation is made from it.
        unsafe { waiting.rig().revoke(operation.memory.path()) }?;
        // What takes its place must not be written to.
        let (kind, root) = (ObjectType::Notification, Env::get().cspace());
        (operation.memory).untyped_retype_blocking(kind, 0, root, operation.slot.cptr(), 1)?;
        waiting.expect_wake_up(Status::Cancelled);
        Ok(())
    })
    .await
}

#[rel4::test]
async fn by_the_revocation_of_its_frame() -> Result<()> {
    in_each_state(
        async |waiting @ Waiting {
                   operation, owner, ..
               }| {
            // SAFETY: only the operation has a copy.
            unsafe { waiting.rig().revoke(operation.frame.path()) }?;
            waiting.expect_wake_up(Status::Cancelled);
            assert_eq!(
                operation.start(owner, OperationReply, 0),
                Err(KernelError::IllegalOperation)
            );
            waiting.expect_no_owner().await
        },
    )
    .await
}

#[rel4::test]
async fn by_the_deletion_of_its_owner() -> Result<()> {
    in_each_state(async |waiting| {
        // SAFETY: the thread is the test's.
        unsafe { waiting.rig().delete(waiting.owner.thread.tcb.path()) }?;
        waiting.expect_status(Status::Cancelled);
        waiting.expect_no_owner().await
    })
    .await
}

#[rel4::test]
async fn by_the_removal_of_the_syscall_buffer() -> Result<()> {
    in_each_state(
        async |waiting @ Waiting {
                   owner, operation, ..
               }| {
            (waiting.peer.agent).invoke(Via::Trap, &owner.remove_buffer())?;
            assert_eq!(
                (owner.woken_with(), owner.take_token(operation.token)),
                (END_BADGE, false)
            );
            waiting.expect_status(Status::Cancelled);
            waiting.expect_no_owner().await
        },
    )
    .await
}

#[rel4::test]
async fn by_a_request_that_removes_its_own_syscall_buffer() -> Result<()> {
    in_each_state(async |waiting @ Waiting { owner, .. }| {
        owner.invoke(Via::Ring, &owner.remove_buffer())?;
        waiting.expect_status(Status::Cancelled);
        waiting.expect_no_owner().await
    })
    .await
}

#[rel4::test]
async fn by_a_corrupt_index_in_the_syscall_buffer() -> Result<()> {
    in_each_state(async |waiting @ Waiting { owner, .. }| {
        owner.ring.corrupt();
        owner.sleep(SleepFlags::RUN);
        waiting.expect_status(Status::Cancelled);
        waiting.expect_no_owner().await
    })
    .await
}

#[rel4::test]
async fn by_the_revocation_of_the_syscall_buffers_memory() -> Result<()> {
    in_each_state(async |waiting @ Waiting { owner, .. }| {
        // SAFETY: the test does not look at the buffer again.
        unsafe { waiting.rig().revoke(owner.ring.memory.path()) }?;
        assert_eq!(owner.woken_with(), END_BADGE);
        waiting.expect_status(Status::Cancelled);
        waiting.expect_no_owner().await
    })
    .await
}

#[rel4::test]
async fn by_the_end_of_its_endpoint_or_notification_unless_it_was_received() -> Result<()> {
    for revokes in [false, true] {
        in_each_state(async |waiting| {
            // SAFETY: the object is the test's, and the only one that is made from the memory.
            unsafe {
                match revokes {
                    true => waiting.rig().revoke(waiting.target_memory.path()),
                    false => waiting.rig().delete(waiting.target.path()),
                }
            }?;
            if waiting.state != State::AwaitingReply {
                waiting.expect_wake_up(Status::Interrupted);
                return Ok(());
            }
            let (operation, reply) = (&waiting.operation, Message::new(2, 5));
            assert_eq!(operation.take_status(), None);
            waiting.peer.reply(&reply);
            assert_eq!(operation.arrival(&waiting.owner), reply.arrival(0));
            Ok(())
        })
        .await?;
    }
    Ok(())
}

#[rel4::test]
async fn not_by_deleting_the_capabilities_that_it_was_bound_and_started_with() -> Result<()> {
    in_each_state(
        async |waiting @ Waiting {
                   operation, target, ..
               }| {
            let copy = Slot::new()?;
            (copy.path()).cnode_copy_blocking(target.path(), Rights::all())?;
            let (frame, mut bind) = (
                Slot::copy(*operation.frame, Rights::all()).await?,
                operation.bind(),
            );
            bind.caps[0] = frame.cptr();
            waiting.owner.invoke(Via::Trap, &bind)?;
            // SAFETY: each has another capability, and this one maps nothing.
            unsafe {
                waiting.rig().delete(frame.path())?;
                waiting.rig().delete(target.path())?;
            }
            (target.path()).cnode_copy_blocking(copy.path(), Rights::all())?;
            assert_eq!(operation.take_status(), None);
            waiting.serve();
            if waiting.state == State::Calling {
                waiting.peer.reply(&Message::default());
            }
            assert_eq!(operation.take_end(&waiting.owner), Some(Status::Done));
            Ok(())
        },
    )
    .await
}

#[rel4::test]
async fn not_by_a_new_owner_which_is_told_in_place_of_the_old() -> Result<()> {
    in_each_state(
        async |waiting @ Waiting {
                   owner, operation, ..
               }| {
            let heir = Agent::new(&owner.rig, Place::HOME).await?;
            heir.invoke(Via::Ring, &operation.bind())?;
            // SAFETY: the thread is the test's.
            unsafe { waiting.rig().delete(owner.thread.tcb.path()) }?;
            assert_eq!(operation.take_end(&heir), None);
            heir.invoke(Via::Ring, &operation.cancel())?;
            assert_eq!(
                (heir.woken_with(), heir.take_token(operation.token)),
                (END_BADGE, true)
            );
            waiting.expect_status(Status::Cancelled);
            Ok(())
        },
    )
    .await
}

/// Has the server receive a call of the client.
fn receive_call(pair: &Pair) {
    pair.server.recv(pair.from());
    pair.client.call(pair.to(), &Message::new(1, 1));
    assert_eq!(pair.server.status(), Some(Status::Done));
}

#[rel4::test]
async fn by_the_deletion_of_the_peer_that_could_reply() -> Result<()> {
    for_each_pair(async |pair @ Pair { server, .. }| {
        receive_call(pair);
        let operation = server.operation().map(|operation| operation.slot.path());
        // SAFETY: the operation or the thread is the test's.
        unsafe {
            pair.rig
                .delete(operation.unwrap_or(server.agent.thread.tcb.path()))
        }?;
        pair.expect_unanswered();
        Ok(())
    })
    .await
}

#[rel4::test]
async fn the_right_to_reply_outlasts_a_cancel_and_the_owner() -> Result<()> {
    let pair = Pair::new(SLEEPER, SLEEPER, Place::HOME).await?;
    let (operation, reply) = (pair.server.operation().unwrap(), Message::new(2, 7));
    receive_call(&pair);
    pair.server.stop()?;
    // SAFETY: the thread is the test's.
    unsafe { pair.rig.delete(pair.server.agent.thread.tcb.path()) }?;
    assert_eq!(pair.client.status(), None);
    let other = Agent::new(&pair.rig, Place::HOME).await?;
    other.invoke(Via::Ring, &operation.request(OperationReply, 0, &reply))?;
    assert_eq!(pair.client.arrival(), reply.arrival(0));
    Ok(())
}

#[rel4::test]
async fn a_reply_to_a_caller_that_was_stopped_does_not_answer_its_next_call() -> Result<()> {
    for_each_pair(async |pair @ Pair { client, server, .. }| {
        let (call, [stale, reply]) = (
            Message::new(1, 1),
            [2, 3].map(|label| Message::new(label, 2)),
        );
        receive_call(pair);
        client.stop()?;
        if client.operation().is_some() {
            assert_eq!(client.status(), Some(Status::Cancelled));
            client.call(pair.to(), &call);
        } else {
            client.agent.thread.tcb.tcb_resume_blocking()?;
            pair.rig.settle();
        }
        server.reply_recv(pair.from(), &stale);
        assert_eq!(
            (client.arrival(), server.arrival()),
            (None, call.arrival(BADGE))
        );
        server.reply_recv(pair.from(), &reply);
        assert_eq!(client.arrival(), reply.arrival(0));
        Ok(())
    })
    .await
}

#[rel4::test]
async fn a_reply_to_a_caller_that_was_restarted_or_deleted_goes_nowhere() -> Result<()> {
    for kind in Kind::ALL {
        let pair @ Pair { client, server, .. } =
            &Pair::new(Kind::Thread, kind, Place::HOME).await?;
        let (tcb, reply) = (&client.agent.thread.tcb, Message::new(2, 2));
        receive_call(pair);
        tcb.tcb_resume_blocking()?;
        pair.rig.settle();
        server.reply_recv(pair.from(), &reply);
        assert_eq!(
            (client.status(), server.status()),
            (None, Some(Status::Done))
        );
        // SAFETY: the thread is the test's.
        unsafe { pair.rig.delete(tcb.path()) }?;
        server.reply_recv(pair.from(), &reply);
        assert_eq!((client.status(), server.status()), (None, None));
    }
    Ok(())
}

#[rel4::test]
async fn an_owner_that_waits_behind_its_operation_gets_the_signal_of_the_deletion() -> Result<()> {
    let (rig, endpoint) = (Rig::new(), memory::allocate::<Endpoint>().await?);
    let owner = Agent::new(&rig, Place::HOME).await?;
    let (first, last) = (Operation::new(&owner).await?, Operation::new(&owner).await?);
    first.start(&owner, OperationRecv, endpoint.cptr())?;
    owner.syscall(Syscall::Recv, endpoint.cptr(), &Message::default());
    last.start(
        &*Agent::new(&rig, Place::HOME).await?,
        OperationRecv,
        endpoint.cptr(),
    )?;
    // SAFETY: the endpoint is the test's.
    unsafe { rig.delete(endpoint.path()) }?;
    assert_eq!(owner.result().map(|result| result.first), Some(END_BADGE));
    assert_eq!(
        [first, last].map(|one| one.take_end(&owner)),
        [Some(Status::Interrupted); 2]
    );
    Ok(())
}
