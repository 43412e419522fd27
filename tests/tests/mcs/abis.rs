//! What differs between the two ABIs, and how their threads meet.

use crate::support::{Client, ILLEGAL, Server, agent, tcb};
use alloc::sync::Arc;
use rel4::cap::{Capability, Endpoint, Frame, ObjectType, Rights};
use rel4::memory::{Slot, allocate, allocate_untyped};
use rel4::{Env, KernelError, Result, thread};
use rel4_sys::extension::{ABI_MCS, ABI_SMP};
use rel4_sys::fault::{Fault, FaultLabel};
use rel4_sys::label::{Abi, Label};
use rel4_sys::mcs::McsSyscall;
use rel4_sys::object::CapKind;
use rel4_sys::syscall::Syscall;
use rel4_sys::trap::{self, Registers};
use rel4_tests::bare::{Bare, HIGH, LOW};
use rel4_tests::rig::mcs::{
    Budget, Context, EMPTY, Object, invoke, invoke_with, sched_control, set_abi, share,
};
use rel4_tests::rig::{Agent, Kind, Message, Operation, Party, Place, Request, Rig, Via};

const ABIS: [Abi; 2] = [Abi::Smp, Abi::Mcs];
/// Nothing is mapped there.
const NOWHERE: usize = 8;

/// A thread that has a page fault each time that it is resumed.
async fn faulty(abi: Abi) -> Result<Bare<'static>> {
    Bare::with_abi(abi, 0, HIGH, |_| {
        // SAFETY: the load only faults.
        _ = unsafe { (NOWHERE as *const u8).read_volatile() }
    })
    .await
}

/// Resumes such a thread, and returns whether its fault comes to this endpoint.
async fn faults_to(thread: &Bare<'_>, endpoint: Endpoint) -> Result<bool> {
    let handler = Party::new(&Rig::new(), Kind::Thread, Place::HOME).await?;
    thread.tcb.tcb_resume_blocking()?;
    handler.recv(endpoint.cptr());
    let has_come = handler.arrival().is_some();
    thread.tcb.tcb_suspend_blocking().map(|()| has_come)
}

fn identify(agent: &Agent, cptr: usize) -> usize {
    agent.syscall(Syscall::DebugCapIdentify, cptr, &Message::default());
    agent.result().expect("it has returned").first
}

#[rel4::test]
async fn each_abi_has_its_numbers_for_kinds() -> Result<()> {
    let (context, reply) = (Context::new(0, Budget::FULL).await?, Object::reply().await?);
    let operation = Operation::unbound().await?;
    let control = (Env::get().uintr_control()).or(Env::get().uintc_control());
    let control = control.expect("the machine has hardware for user interrupts");
    let caps = [
        context.cptr(),
        sched_control(0).await?,
        control.cptr(),
        operation.slot.cptr(),
        reply.cptr(),
    ];
    for (abi, expected) in [
        (Abi::Smp, [26, 28, 22, 24, 8]),
        (Abi::Mcs, [22, 24, 26, 28, 8]),
    ] {
        let agent = Agent::with_abi(&Rig::new(), Place::HOME, abi).await?;
        assert_eq!(caps.map(|cptr| identify(&agent, cptr)), expected);
    }
    Ok(())
}

#[rel4::test]
async fn each_abi_has_its_numbers_and_sizes_for_objects() -> Result<()> {
    const MEMORY_BITS: usize = 22;
    let root = Env::get().cspace().cptr();
    for abi in ABIS {
        let agent = Agent::with_abi(&Rig::new(), Place::HOME, abi).await?;
        for (kind, made) in [
            (ObjectType::Notification, CapKind::Notification),
            (ObjectType::SchedContext, CapKind::SchedContext),
            (ObjectType::Reply, CapKind::Reply),
            (ObjectType::Page, CapKind::Frame),
            (ObjectType::MegaPage, CapKind::Frame),
            (ObjectType::PageTable, CapKind::PageTable),
            (ObjectType::Operation, CapKind::Operation),
        ] {
            let (memory, slots) = (
                allocate_untyped(MEMORY_BITS).await?,
                [Slot::new()?, Slot::new()?],
            );
            let retype = |kind, bits, slot: &Slot| {
                let words = [abi.object_number(kind), bits, 0, 0, slot.cptr(), 1];
                agent.invoke(
                    Via::Ring,
                    &Request::new(memory.cptr(), Label::UntypedRetype, &[root], &words),
                )
            };
            retype(kind, 9, &slots[0])?;
            assert_eq!(slots[0].kind(), made);
            let free = (1 << MEMORY_BITS) - (1 << abi.size_bits(kind, 9));
            let answer = retype(ObjectType::Untyped, MEMORY_BITS, &slots[1]);
            assert_eq!(
                answer,
                Err(KernelError::NotEnoughMemory { free }),
                "{abi:?}, {kind:?}"
            );
        }
    }
    Ok(())
}

#[rel4::test]
async fn the_mcs_abi_lacks_the_labels_and_syscalls_that_only_smp_has() -> Result<()> {
    let client = Client::new(&Rig::new(), Budget::FULL).await?;
    client.syscall(
        Syscall::Call,
        client.context.cptr(),
        &Message::new(Label::SchedContextConsumed as usize, 0),
    );
    assert_eq!(
        client.arrival().map(|reply| reply.label),
        Some(KernelError::IllegalOperation.encode().0)
    );
    for (abi, number) in [(Abi::Mcs, -19), (Abi::Mcs, 0), (Abi::Smp, -16)] {
        let thread = Bare::with_abi(abi, 0, LOW, |_| {
            // SAFETY: it only faults.
            _ = unsafe { trap::raw(number, Registers::default()) }
        })
        .await?;
        thread.tcb.tcb_resume_blocking()?;
        assert!(
            matches!(thread.fault(), Some(Fault::UnknownSyscall { number: own, .. }) if own == number)
        );
    }
    Ok(())
}

#[rel4::test]
async fn a_client_of_either_abi_calls_a_server_of_the_other() -> Result<()> {
    let rig = Rig::new();
    for kind in Kind::ALL {
        let (other, server) = (
            Party::new(&rig, kind, Place::HOME).await?,
            Server::new(&rig).await?,
        );
        let (client, endpoint) = (
            Client::new(&rig, Budget::FULL).await?,
            server.endpoint.cptr(),
        );
        for length in [0, 4, 120] {
            let (question, answer) = (Message::new(1, length), Message::new(2, length));
            server.recv();
            other.call(endpoint, &question);
            assert_eq!(server.arrival(), question.arrival(0));
            server.syscall(Syscall::Send, server.reply.cptr(), &answer);
            assert!(server.result().is_some());
            assert_eq!(other.arrival(), answer.arrival(0), "{kind:?}");

            other.recv(endpoint);
            client.syscall(Syscall::Call, endpoint, &question);
            assert_eq!(other.arrival(), question.arrival(0));
            other.reply(&answer);
            assert_eq!(client.arrival(), answer.arrival(0), "{kind:?}");
        }
    }
    Ok(())
}

#[rel4::test]
async fn an_smp_server_can_save_an_mcs_caller() -> Result<()> {
    let rig = Rig::new();
    let (server, client) = (
        Party::new(&rig, Kind::Thread, Place::HOME).await?,
        Client::new(&rig, Budget::FULL).await?,
    );
    let (endpoint, saved, answer) = (
        allocate::<Endpoint>().await?,
        Slot::new()?,
        Message::new(2, 5),
    );
    server.recv(endpoint.cptr());
    client.syscall(Syscall::Call, endpoint.cptr(), &Message::default());
    assert!(server.arrival().is_some());
    (server.agent).invoke(
        Via::Trap,
        &Request::on_slot(Label::CNodeSaveCaller, saved.cptr()),
    )?;
    server.send(saved.cptr(), &answer);
    assert_eq!(
        (client.arrival(), saved.kind()),
        (answer.arrival(0), CapKind::Null)
    );
    Ok(())
}

#[rel4::test]
async fn a_reply_object_lasts_and_grants_only_with_the_right() -> Result<()> {
    let rig = Rig::new();
    let (server, client) = (
        Server::new(&rig).await?,
        Party::new(&rig, Kind::Thread, Place::HOME).await?,
    );
    let (weak, root) = (Slot::new()?, Env::get().cspace().cptr());
    let words = [
        weak.cptr(),
        64,
        server.reply.cptr(),
        64,
        Rights::WRITE.bits(),
    ];
    invoke(&Request::new(root, Label::CNodeCopy, &[root], &words))?;
    for (reply, expected) in [
        (server.reply.cptr(), CapKind::Tcb),
        (weak.cptr(), CapKind::Null),
    ] {
        let received = Slot::new()?;
        client.receive_in(&received);
        server.recv();
        server.take_call(&client.agent, &Message::default());
        server.syscall(
            Syscall::Send,
            reply,
            &Message::default().with_caps(&[tcb(&server).cptr()]),
        );
        assert!(server.result().is_some() && client.arrival().is_some());
        assert_eq!(received.kind(), expected);
    }
    Ok(())
}

#[rel4::test]
async fn receiving_with_anything_but_a_reply_object_is_a_fault() -> Result<()> {
    let server = Server::new(&Rig::new()).await?;
    let endpoint = server.endpoint.cptr();
    server.mcs_syscall(
        McsSyscall::Recv,
        [endpoint, endpoint, 0],
        &Message::default(),
    );
    let fault = server.thread.fault();
    assert!(
        matches!(fault, Some(Fault::Capability { cptr, receiving: true, .. }) if cptr == endpoint),
        "{fault:?}"
    );
    Ok(())
}

#[rel4::test]
async fn a_fault_has_the_label_of_its_handlers_abi() -> Result<()> {
    for (own, handlers) in ABIS
        .into_iter()
        .flat_map(|own| ABIS.map(|other| (own, other)))
    {
        for kind in [Kind::Thread, Kind::Operation(Via::Sleep)] {
            let (rig, thread) = (Rig::new(), faulty(own).await?);
            let handler =
                Party::played_by(Agent::with_abi(&rig, Place::HOME, handlers).await?, kind).await?;
            handler.recv(thread.faults.cptr());
            thread.tcb.tcb_resume_blocking()?;
            rig.settle();
            let fault = handler.arrival().expect("there was a fault");
            let expected = (handlers.fault_number(FaultLabel::Memory), NOWHERE);
            assert_eq!(
                (fault.label, fault.words[1]),
                expected,
                "{own:?} to {handlers:?}, {kind:?}"
            );
        }
    }
    Ok(())
}

#[rel4::test]
async fn the_last_fault_handler_that_either_abi_has_set_holds() -> Result<()> {
    let (env, caller) = (Env::get(), agent(&Rig::new(), HIGH).await?);
    let (cspace, vspace) = (env.cspace().cptr(), env.vspace().cptr());
    for abi in ABIS {
        let (thread, endpoint, frame) = (
            faulty(abi).await?,
            allocate::<Endpoint>().await?,
            allocate::<Frame>().await?,
        );
        let set = |label, caps: &[usize], words: &[usize]| {
            caller.invoke(
                Via::Trap,
                &Request::new(thread.tcb.cptr(), label, caps, words),
            )
        };
        let copy = Slot::copy(*endpoint, Rights::all()).await?;
        set(Label::TcbSetSpace, &[copy.cptr(), cspace, vspace], &[0, 0])?;
        // The thread has its own capability, and needs none in its CSpace.
        drop(copy);
        set(
            Label::TcbConfigure,
            &[cspace, vspace, frame.cptr()],
            &[0, 0, 0],
        )?;
        assert!(faults_to(&thread, *endpoint).await?);

        // SAFETY: only the fault endpoint changes.
        unsafe {
            (thread.tcb)
                .tcb_set_space_blocking(rel4_tests::bare::spaces(*thread.faults, env.vspace()))
        }?;
        assert!(faults_to(&thread, *thread.faults).await?);

        let context = Context::new(0, Budget::FULL).await?;
        share(*thread.tcb, EMPTY)?;
        let caps = [thread::tcb().cptr(), context.cptr(), endpoint.cptr()];
        set(Label::TcbSetSchedParams, &caps, &[0, HIGH.into()])?;
        assert!(faults_to(&thread, *endpoint).await?);
    }
    Ok(())
}

#[rel4::test]
async fn a_change_of_abi_takes_the_handlers_away() -> Result<()> {
    let (thread, timeouts) = (faulty(Abi::Mcs).await?, allocate::<Endpoint>().await?);
    set_abi(*thread.tcb, Abi::Mcs)?;
    assert!(
        faults_to(&thread, *thread.faults).await?,
        "that was no change"
    );
    invoke_with(
        thread.tcb.cptr(),
        Label::TcbSetTimeoutEndpoint,
        timeouts.cptr(),
    )?;
    set_abi(*thread.tcb, Abi::Smp)?;
    set_abi(*thread.tcb, Abi::Mcs)?;
    assert!(!faults_to(&thread, *thread.faults).await?);
    // Deleting the last capability to an endpoint ends the operations on it.
    let waiter = Party::new(&Rig::new(), Kind::Operation(Via::Trap), Place::HOME).await?;
    waiter.recv(timeouts.cptr());
    // SAFETY: the endpoint is the test's.
    unsafe { waiter.agent.rig.delete(timeouts.path()) }?;
    assert!(waiter.status().is_some());
    Ok(())
}

#[rel4::test]
async fn a_thread_that_changes_its_own_abi_loses_its_caller() -> Result<()> {
    let rig = Rig::new();
    let (server, client) = (
        Party::new(&rig, Kind::Thread, Place::HOME).await?,
        Party::new(&rig, Kind::Thread, Place::HOME).await?,
    );
    let (endpoint, own) = (allocate::<Endpoint>().await?, tcb(&server.agent).cptr());
    server.recv(endpoint.cptr());
    client.call(endpoint.cptr(), &Message::default());
    assert!(server.arrival().is_some());
    // SAFETY: the thread is back at its own ABI before it makes another kind of syscall.
    let set_abi =
        move |word| unsafe { rel4_tests::bare::call(own, Label::TcbSetAbi as usize, &[word]) };
    server
        .agent
        .begin(Arc::new(move || [ABI_MCS, ABI_SMP].map(set_abi)[0]));
    rig.settle();
    assert_eq!(server.arrival().map(|reply| reply.label), Some(0));
    server.reply(&Message::default());
    assert_eq!(client.arrival(), None);
    Ok(())
}

#[rel4::test]
async fn set_affinity_is_refused_for_a_bound_thread() -> Result<()> {
    let (thread, context) = (
        faulty(Abi::Smp).await?,
        Context::new(0, Budget::FULL).await?,
    );
    let set = || {
        invoke(&Request::new(
            thread.tcb.cptr(),
            Label::TcbSetAffinity,
            &[],
            &[0],
        ))
        .map(drop)
    };
    context.give_to(*thread.tcb)?;
    assert_eq!(set(), ILLEGAL);
    share(*thread.tcb, context.cptr())?;
    assert_eq!(set(), Ok(()));
    Ok(())
}
