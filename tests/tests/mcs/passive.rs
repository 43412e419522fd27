//! Servers that run on the time of their clients. With several cores, they start on another one.

use crate::support::{Client, ILLEGAL, Server, agent, give_time, reply_for, tcb};
use rel4::Result;
use rel4::cap::{Capability, Endpoint, Notification};
use rel4::memory::allocate;
use rel4_sys::fault::FaultLabel;
use rel4_sys::label::{Abi, Label};
use rel4_sys::mcs::McsSyscall;
use rel4_sys::syscall::Syscall;
use rel4_tests::bare::{Bare, HIGH, last_core};
use rel4_tests::rig::mcs::{Budget, Context, EMPTY, share};
use rel4_tests::rig::{Kind, Message, Party, Place, Request, Rig, Via, WAKE_BADGE};

#[rel4::test]
async fn a_call_lends_the_context_and_the_reply_returns_it() -> Result<()> {
    let rig = Rig::new();
    let (server, client) = (
        Server::passive(&rig).await?,
        Client::new(&rig, Budget::FULL).await?,
    );
    for length in [0, 4, 120] {
        server.take_call(&client, &Message::new(1, length));
        assert_eq!(client.context.take_from(tcb(&client)), ILLEGAL);
        let answer = Message::new(2, length);
        server.reply_recv(&answer);
        assert_eq!(client.arrival(), answer.arrival(0));
        assert_eq!(client.context.take_from(tcb(&server)), ILLEGAL);
    }
    Ok(())
}

#[rel4::test]
async fn a_server_stops_at_a_plain_reply() -> Result<()> {
    let rig = Rig::new();
    let (server, client) = (
        Server::passive(&rig).await?,
        Client::new(&rig, Budget::FULL).await?,
    );
    server.take_call(&client, &Message::new(1, 1));
    let answer = Message::new(2, 1);
    server.syscall(Syscall::Send, server.reply.cptr(), &answer);
    assert_eq!(client.arrival(), answer.arrival(0));
    assert!(server.result().is_none());
    give_time(&server)?;
    assert!(server.result().is_some());
    Ok(())
}

#[rel4::test]
async fn a_server_goes_on_with_the_context_of_a_caller_that_waits() -> Result<()> {
    let rig = Rig::new();
    let server = Server::passive(&rig).await?;
    let (first, second) = (
        Client::new(&rig, Budget::FULL).await?,
        Client::new(&rig, Budget::FULL).await?,
    );
    second.context.configure(0, Budget::FULL)?;
    let (question, answer) = (Message::new(1, 5), Message::new(2, 5));
    server.take_call(&first, &Message::new(3, 0));
    second.syscall(Syscall::Call, server.endpoint.cptr(), &question);
    server.reply_recv(&answer);
    assert_eq!(
        (first.arrival(), server.arrival()),
        (answer.arrival(0), question.arrival(0))
    );
    assert_eq!(first.context.take_from(tcb(&first)), Ok(()));
    assert_eq!(second.context.take_from(tcb(&server)), Ok(()));
    Ok(())
}

#[rel4::test]
async fn nested_calls_return_the_context_step_by_step() -> Result<()> {
    let rig = Rig::new();
    let client = Client::new(&rig, Budget::FULL).await?;
    let servers = [
        Server::passive(&rig).await?,
        Server::passive(&rig).await?,
        Server::passive(&rig).await?,
    ];
    let callers = [&*client, &servers[0], &servers[1]];
    for round in 0..2 {
        for (server, caller) in servers.iter().zip(callers) {
            server.take_call(caller, &Message::new(round, 2));
        }
        rig.check();
        for (depth, (server, caller)) in servers.iter().zip(callers).enumerate().rev() {
            let answer = Message::new(depth, 6);
            server.reply_recv(&answer);
            assert_eq!(caller.arrival(), answer.arrival(0));
        }
    }
    Ok(())
}

#[rel4::test]
async fn a_server_with_time_of_its_own_is_lent_none() -> Result<()> {
    let rig = Rig::new();
    let (server, client) = (
        Server::new(&rig).await?,
        Client::new(&rig, Budget::FULL).await?,
    );
    let own = Context::new(0, Budget::FULL).await?;
    for is_bound in [false, true] {
        if is_bound {
            own.give_to(tcb(&server))?;
        }
        server.recv();
        server.take_call(&client, &Message::new(1, 0));
        assert_eq!(client.context.take_from(tcb(&server)), ILLEGAL);
        server.syscall(Syscall::Send, server.reply.cptr(), &Message::default());
        assert!(server.result().is_some() && client.result().is_some());
    }
    Ok(())
}

#[rel4::test]
async fn a_send_a_thread_that_shares_and_an_operation_lend_nothing() -> Result<()> {
    let message = Message::new(1, 2);
    for way in 0..3 {
        let rig = Rig::new();
        let (server, client) = (
            Server::passive(&rig).await?,
            Client::new(&rig, Budget::FULL).await?,
        );
        let (kind, syscall) = [
            (Kind::Thread, Syscall::Send),
            (Kind::Thread, Syscall::Call),
            (Kind::Operation(Via::Ring), Syscall::Call),
        ][way];
        if way == 1 {
            share(tcb(&client), client.context.cptr())?;
        }
        let party = Party::played_by(client.agent.clone(), kind).await?;
        party.act(syscall, server.endpoint.cptr(), &message);
        assert_eq!(server.arrival(), None, "{kind:?}, {syscall:?}");
        give_time(&server)?;
        assert_eq!(server.arrival(), message.arrival(0));
    }
    Ok(())
}

#[rel4::test]
async fn a_send_before_a_receive_gives_the_context_away() -> Result<()> {
    for syscall in [McsSyscall::NBSendRecv, McsSyscall::NBSendWait] {
        let rig = Rig::new();
        let (first, second) = (Server::new(&rig).await?, Server::passive(&rig).await?);
        let context = Context::new(last_core(), Budget::FULL).await?;
        rig.add_core(last_core()).await?;
        context.give_to(tcb(&first))?;
        for (round, (from, to)) in [(&first, &second), (&second, &first), (&first, &second)]
            .into_iter()
            .enumerate()
        {
            let (own, other) = (from.endpoint.cptr(), to.endpoint.cptr());
            let addresses = match syscall {
                McsSyscall::NBSendRecv => [own, from.reply.cptr(), other],
                _ => [own, other, 0],
            };
            let message = Message::new(round, 7);
            from.mcs_syscall(syscall, addresses, &message);
            assert_eq!(
                (from.arrival(), to.arrival()),
                (None, message.arrival(0)),
                "{syscall:?}"
            );
        }
        assert_eq!(context.take_from(tcb(&second)), Ok(()));
    }
    Ok(())
}

#[rel4::test]
async fn a_signal_lends_the_notifications_context_until_the_next_wait() -> Result<()> {
    let rig = Rig::new();
    rig.add_core(last_core()).await?;
    let (waiter, notification) = (agent(&rig, HIGH).await?, allocate::<Notification>().await?);
    let context = Context::new(last_core(), Budget::FULL).await?;
    waiter.syscall(Syscall::Recv, notification.cptr(), &Message::default());
    share(tcb(&waiter), EMPTY)?;
    context.bind(*notification)?;
    for _ in 0..2 {
        notification.signal();
        rig.settle();
        assert!(waiter.result().is_some());
        waiter.syscall(Syscall::Recv, notification.cptr(), &Message::default());
        assert_eq!(context.take_from(tcb(&waiter)), ILLEGAL);
    }
    context.take_from(*notification)?;
    notification.signal();
    rig.settle();
    assert!(waiter.result().is_none());
    Ok(())
}

/// As Microkit does, this binds the context to the notification while the thread still has it.
#[rel4::test]
async fn a_server_takes_signals_on_its_own_time_and_calls_on_its_clients() -> Result<()> {
    let rig = Rig::new();
    let (server, client) = (
        Server::new(&rig).await?,
        Client::new(&rig, Budget::FULL).await?,
    );
    let own = Context::new(0, Budget::FULL).await?;
    own.give_to(tcb(&server))?;
    server.recv();
    own.bind(*server.bound)?;
    for _ in 0..2 {
        server.signal();
        assert_eq!(server.result().map(|result| result.first), Some(WAKE_BADGE));
        server.recv();
        assert_eq!(own.take_from(tcb(&server)), ILLEGAL);
        server.take_call(&client, &Message::new(1, 1));
        assert_eq!(client.context.take_from(tcb(&client)), ILLEGAL);
        server.reply_recv(&Message::default());
        assert!(client.result().is_some());
    }
    Ok(())
}

#[rel4::test]
async fn a_signal_during_a_call_is_served_after_the_reply() -> Result<()> {
    let rig = Rig::new();
    let (server, client) = (
        Server::passive(&rig).await?,
        Client::new(&rig, Budget::FULL).await?,
    );
    let own = Context::new(0, Budget::FULL).await?;
    own.bind(*server.bound)?;
    server.take_call(&client, &Message::new(1, 1));
    server.signal();
    server.reply_recv(&Message::default());
    assert!(client.result().is_some());
    assert_eq!(server.result().map(|result| result.first), Some(WAKE_BADGE));
    assert_eq!(own.take_from(tcb(&server)), Ok(()));
    Ok(())
}

#[rel4::test]
async fn a_fault_lends_the_context_to_a_passive_handler() -> Result<()> {
    let rig = Rig::new();
    rig.add_core(last_core()).await?;
    let thread = Bare::with_abi(Abi::Mcs, 0, HIGH, |_| {
        // SAFETY: there is no such syscall, so it only faults.
        unsafe { rel4_sys::trap::raw(1, Default::default()) };
    })
    .await?;
    let (handler, context) = (
        Server::new(&rig).await?,
        Context::new(last_core(), Budget::FULL).await?,
    );
    handler.mcs_syscall(
        McsSyscall::Recv,
        [thread.faults.cptr(), handler.reply.cptr(), 0],
        &Message::default(),
    );
    share(tcb(&handler), EMPTY)?;
    context.give_to(*thread.tcb)?;
    thread.tcb.tcb_resume_blocking()?;
    rig.settle();
    let fault = handler.arrival().expect("the handler has run");
    assert_eq!(fault.label, FaultLabel::UnknownSyscall as usize);
    let words = [fault.words[0] + 4].into();
    handler.reply_recv(&Message {
        words,
        ..Message::default()
    });
    thread.join();
    assert_eq!(context.take_from(*thread.tcb), Ok(()));
    Ok(())
}

#[rel4::test]
async fn a_client_with_the_smp_abi_lends_its_context_too() -> Result<()> {
    let rig = Rig::new();
    rig.add_core(last_core()).await?;
    let (server, client) = (
        Server::passive(&rig).await?,
        Party::new(&rig, Kind::Thread, Place::HOME).await?,
    );
    let context = Context::new(last_core(), Budget::FULL).await?;
    context.give_to(tcb(&client.agent))?;
    server.take_call(&client.agent, &Message::new(1, 9));
    let answer = Message::new(2, 9);
    server.reply_recv(&answer);
    assert_eq!(client.arrival(), answer.arrival(0));
    Ok(())
}

#[rel4::test]
async fn a_call_without_a_reply_object_stops_the_caller_and_lends_nothing() -> Result<()> {
    let rig = Rig::new();
    let (server, client) = (
        agent(&rig, HIGH).await?,
        Client::new(&rig, Budget::FULL).await?,
    );
    let (endpoint, message) = (allocate::<Endpoint>().await?, Message::new(1, 1));
    server.syscall(Syscall::Recv, endpoint.cptr(), &Message::default());
    share(tcb(&server), EMPTY)?;
    client.syscall(Syscall::Call, endpoint.cptr(), &message);
    assert_eq!((server.arrival(), client.arrival()), (None, None));
    assert_eq!(client.context.take_from(tcb(&client)), Ok(()));
    give_time(&server)?;
    assert_eq!(server.arrival(), message.arrival(0));
    Ok(())
}

#[rel4::test]
async fn a_server_cannot_unbind_the_context_that_it_runs_on() -> Result<()> {
    let rig = Rig::new();
    let (server, client) = (
        Server::passive(&rig).await?,
        Client::new(&rig, Budget::FULL).await?,
    );
    server.take_call(&client, &Message::default());
    for label in [
        Label::SchedContextUnbind,
        Label::SchedContextUnbindObject,
        Label::SchedContextYieldTo,
    ] {
        let request = Request::new(client.context.cptr(), label, &[tcb(&server).cptr()], &[]);
        assert_eq!(server.invoke(Via::Trap, &request), ILLEGAL, "{label:?}");
    }
    reply_for(&server, &Message::default()).await?;
    assert!(client.result().is_some());
    Ok(())
}
