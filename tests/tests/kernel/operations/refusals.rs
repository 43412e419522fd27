//! Requests that an operation refuses. None of them changes anything.

use super::support::Pair;
use rel4::KernelError::{
    self, IllegalOperation, InvalidArgument, InvalidCapability, RangeError, TruncatedMessage,
};
use rel4::cap::{Capability, Notification, Rights};
use rel4::memory::{self, PAGE_SIZE, Slot, allocate};
use rel4::{Result, device};
use rel4_sys::extension::operation::{Buffer, Status, TOKENS};
use rel4_sys::hardware::virtio;
use rel4_sys::label::Label::{
    self, OperationCall, OperationRecv, OperationReply, OperationReplyRecv, OperationSend,
};
use rel4_tests::rig::{Agent, Kind, Message, Operation, Place, Request, Rig, Via};

const STARTS: [Label; 4] = [
    OperationCall,
    OperationSend,
    OperationRecv,
    OperationReplyRecv,
];

/// The client is an operation, which the tests invoke themselves.
async fn pair() -> Result<Pair> {
    Pair::new(Kind::Operation(Via::Trap), Kind::Thread, Place::HOME).await
}

#[track_caller]
fn expect_error(agent: &Agent, request: &Request, error: KernelError) {
    for via in Via::ALL {
        assert_eq!(agent.invoke(via, request), Err(error), "{request:x?}");
        assert!(!agent.is_asleep(), "an error did not end the sleep");
    }
}

#[rel4::test]
async fn a_bad_bind_leaves_the_owner_and_the_buffer() -> Result<()> {
    let pair = pair().await?;
    let (operation, other) = (pair.client.operation().unwrap(), &pair.server.agent);
    pair.client.recv(pair.from());
    let (frame, bind) = (allocate::<rel4::cap::Frame>().await?, operation.bind());
    let (large, empty) = (memory::allocate_large_frame().await?, Slot::new()?);
    let [readable, writable] = [
        Slot::copy(*frame, Rights::READ).await?,
        Slot::copy(*frame, Rights::WRITE).await?,
    ];
    let registers = device::frame(device::find(virtio::COMPATIBLE)?[0].address)?;
    let with = |frame: usize, words: &[usize]| {
        Request::new(bind.cptr, Label::OperationBind, &[frame], words)
    };

    expect_error(other, &with(frame.cptr(), &[0, 0]), TruncatedMessage);
    expect_error(
        other,
        &Request {
            cap_count: 0,
            ..bind
        },
        TruncatedMessage,
    );
    for token in [TOKENS, 1 << 16, usize::MAX] {
        let error = RangeError {
            min: 0,
            max: TOKENS - 1,
        };
        expect_error(other, &with(frame.cptr(), &[token, 0, 0]), error);
    }
    for wrong in [
        empty.cptr(),
        pair.to(),
        bind.cptr,
        readable.cptr(),
        writable.cptr(),
        registers.cptr(),
    ] {
        expect_error(
            other,
            &with(wrong, &[0; 3]),
            InvalidCapability { capability: 1 },
        );
    }
    let last = |size: usize| size - size_of::<Buffer>();
    for (frame, size) in [(frame.cptr(), PAGE_SIZE), (large.cptr(), 2 << 20)] {
        for offset in [
            1,
            8,
            last(size) + 16,
            size,
            !15,
            size_of::<Buffer>().wrapping_neg(),
        ] {
            expect_error(
                other,
                &with(frame, &[0, 0, offset]),
                InvalidArgument { argument: 2 },
            );
        }
    }
    other.invoke(Via::Trap, &other.remove_buffer())?;
    assert_eq!(other.invoke(Via::Trap, &bind), Err(IllegalOperation));

    pair.server.send(pair.from(), &Message::new(1, 9));
    assert_eq!(pair.client.arrival(), Message::new(1, 9).arrival(0));
    let highest = with(large.cptr(), &[TOKENS - 1, 0, last(2 << 20)]);
    pair.client.agent.invoke(Via::Trap, &highest)?;
    operation.start(&pair.client.agent, OperationRecv, empty.cptr())?;
    assert_eq!(
        (
            pair.client.agent.take_token(TOKENS - 1),
            operation.take_status()
        ),
        (true, None)
    );
    Ok(())
}

#[rel4::test]
async fn an_operation_that_was_never_bound_can_only_be_cancelled() -> Result<()> {
    let (agent, operation) = (
        Agent::new(&Rig::new(), Place::HOME).await?,
        Operation::unbound().await?,
    );
    for label in STARTS.into_iter().chain([OperationReply]) {
        let request = operation.request(label, agent.thread.faults.cptr(), &Message::default());
        expect_error(&agent, &request, IllegalOperation);
    }
    agent.invoke(Via::Ring, &operation.cancel())?;
    assert_eq!(operation.take_end(&agent), None);
    Ok(())
}

#[rel4::test]
async fn a_start_needs_a_target_a_pending_status_and_an_operation_that_does_not_wait() -> Result<()>
{
    let pair = pair().await?;
    let (owner, operation) = (&pair.client.agent, pair.client.operation().unwrap());
    let start = |label| operation.request(label, pair.to(), &Message::default());
    for label in STARTS {
        expect_error(
            owner,
            &Request {
                length: 0,
                ..start(label)
            },
            TruncatedMessage,
        );
        for &status in &Status::ALL[1..] {
            operation.buffer().set_status(status);
            expect_error(owner, &start(label), IllegalOperation);
            assert_eq!(operation.take_status(), Some(status));
        }
    }
    // It holds the right to reply, which the refused requests must not use.
    pair.server.call(pair.to(), &Message::default());
    pair.client.recv(pair.from());
    assert_eq!(pair.client.status(), Some(Status::Done));
    pair.client.send(pair.to(), &Message::default());
    for label in STARTS.into_iter().chain([OperationReply]) {
        expect_error(owner, &start(label), IllegalOperation);
    }
    assert_eq!([pair.client.status(), pair.server.status()], [None; 2]);
    Ok(())
}

#[rel4::test]
async fn an_operation_and_other_objects_do_not_know_each_others_labels() -> Result<()> {
    let pair = pair().await?;
    let (owner, operation) = (&pair.client.agent, pair.client.operation().unwrap());
    let own = Label::OperationBind as usize..=Label::OperationCancel as usize;
    for label in [0, 1, own.start() - 1, own.end() + 1, 1 << 32 | own.start()] {
        expect_error(
            owner,
            &Request {
                label,
                ..operation.bind()
            },
            IllegalOperation,
        );
    }
    for label in own {
        for cptr in [
            owner.thread.tcb.cptr(),
            operation.frame.cptr(),
            operation.memory.cptr(),
        ] {
            expect_error(
                owner,
                &Request {
                    label,
                    cptr,
                    ..operation.bind()
                },
                IllegalOperation,
            );
        }
    }
    Ok(())
}

#[rel4::test]
async fn a_start_ends_as_refused_where_a_thread_would_fault() -> Result<()> {
    for kind in &Kind::ALL[1..] {
        let pair @ Pair { client, .. } = &Pair::new(*kind, Kind::Thread, Place::HOME).await?;
        let (empty, notification) = (Slot::new()?, allocate::<Notification>().await?);
        let no_write = Slot::copy(*pair.endpoint, Rights::all() - Rights::WRITE).await?;
        let no_read = Slot::copy(*pair.endpoint, Rights::all() - Rights::READ).await?;
        let no_wait = Slot::copy(*notification, Rights::WRITE).await?;
        let own = client.operation().unwrap().slot.cptr();
        let never = [
            0,
            usize::MAX,
            empty.cptr(),
            own,
            client.agent.thread.tcb.cptr(),
        ];
        let (plain, bad_cap) = (
            Message::default(),
            Message::default().with_caps(&[own, usize::MAX]),
        );

        let targets = never
            .into_iter()
            .chain([no_write.cptr(), notification.cptr()]);
        for (target, message) in targets
            .map(|target| (target, &plain))
            .chain([(pair.to(), &bad_cap)])
        {
            client.call(target, message);
            assert_eq!(client.status(), Some(Status::Refused), "{target:#x}");
            client.send(target, message);
            assert_eq!(client.status(), Some(Status::Refused), "{target:#x}");
        }
        let bound = [client, &pair.server].map(|party| party.agent.bound.cptr());
        for source in never
            .into_iter()
            .chain([no_read.cptr(), no_wait.cptr()])
            .chain(bound)
        {
            client.recv(source);
            assert_eq!(client.status(), Some(Status::Refused), "{source:#x}");
            pair.server.call(pair.to(), &plain);
            client.recv(pair.from());
            assert_eq!(client.status(), Some(Status::Done));
            // As by a trap, the reply comes first.
            client.reply_recv(source, &plain);
            assert_eq!(
                [pair.server.status(), client.status()],
                [Some(Status::Done), Some(Status::Refused)]
            );
        }
    }
    Ok(())
}

#[rel4::test]
async fn a_notification_on_which_an_operation_waits_cannot_be_bound() -> Result<()> {
    let (pair, notification) = (pair().await?, allocate::<Notification>().await?);
    let thread = allocate::<rel4::cap::Tcb>().await?;
    pair.client.recv(notification.cptr());
    assert_eq!(
        thread.tcb_bind_notification_blocking(*notification),
        Err(IllegalOperation.into())
    );
    pair.client.stop()?;
    thread.tcb_bind_notification_blocking(*notification)
}
