//! The kernel's extensions, from threads with the `mcs` ABI and a scheduling context of their own.

use crate::support::{Client, Server, tcb};
use crate::timeline::{Clock, Subject, Timeline, assert_near};
use alloc::sync::Arc;
use rel4::cap::{Capability, Endpoint};
use rel4::memory::allocate;
use rel4::{KernelError, Result};
use rel4_sys::extension::SleepFlags;
use rel4_sys::extension::operation::Status;
use rel4_sys::fault::Fault;
use rel4_sys::label::{Abi, Label};
use rel4_sys::mcs::McsSyscall;
use rel4_sys::syscall::Syscall;
use rel4_sys::trap::{self, Registers};
use rel4_tests::bare::{Bare, HIGH, LOW};
use rel4_tests::rig::mcs::{Budget, Context, invoke};
use rel4_tests::rig::{Kind, Message, Party, Request, Rig, Via, WAKE_BADGE};

const BUDGET: Budget = Budget::new(500, 2000);

#[rel4::test]
async fn a_request_has_the_labels_of_its_owners_abi() -> Result<()> {
    let owner = Client::new(&Rig::new(), Budget::FULL).await?;
    let (consumed, reply) = (
        Label::SchedContextConsumed,
        Server::new(&owner.rig).await?.reply,
    );
    let request = Request::new(owner.context.cptr(), consumed, &[], &[]);
    owner.ring.submit(&request.in_abi(Abi::Mcs));
    owner.ring.submit(&request);
    owner
        .ring
        .submit(&Request::new(reply.cptr(), consumed, &[], &[]));
    owner.sleep(SleepFlags::RUN);
    let illegal = Err(KernelError::IllegalOperation);
    assert_eq!(owner.answers(), [Ok(()), illegal, illegal]);
    Ok(())
}

#[rel4::test]
async fn operations_call_and_serve_without_reply_objects() -> Result<()> {
    let (rig, endpoint) = (Rig::new(), allocate::<Endpoint>().await?);
    for via in Via::ALL {
        let (first, second) = (
            Client::new(&rig, Budget::FULL).await?,
            Client::new(&rig, Budget::FULL).await?,
        );
        let client = Party::played_by(first.agent.clone(), Kind::Operation(via)).await?;
        let server = Party::played_by(second.agent.clone(), Kind::Operation(via)).await?;
        server.recv(endpoint.cptr());
        for length in [0, 120] {
            let (question, answer) = (Message::new(1, length), Message::new(2, length));
            client.call(endpoint.cptr(), &question);
            assert_eq!(server.arrival(), question.arrival(0));
            server.reply_recv(endpoint.cptr(), &answer);
            assert_eq!(client.arrival(), answer.arrival(0));
        }
        server.stop()?;
    }
    Ok(())
}

#[rel4::test]
async fn an_operations_call_ends_with_the_reply_object_that_holds_it() -> Result<()> {
    for way in 0..3 {
        let rig = Rig::new();
        let (server, owner) = (
            Server::new(&rig).await?,
            Client::new(&rig, Budget::FULL).await?,
        );
        let client = Party::played_by(owner.agent.clone(), Kind::Operation(Via::Trap)).await?;
        server.recv();
        client.call(server.endpoint.cptr(), &Message::default());
        assert!(server.arrival().is_some());
        match way {
            // SAFETY: the object is the test's.
            0 => unsafe { rig.delete(server.reply.slot.path()) }?,
            1 => server.recv(),
            _ => client
                .stop()
                .map(|()| server.reply_recv(&Message::default()))?,
        }
        assert_eq!(
            client.status(),
            Some([Status::Unanswered, Status::Unanswered, Status::Cancelled][way])
        );
    }
    Ok(())
}

#[rel4::test]
async fn a_sleeping_server_keeps_the_context_that_it_was_lent() -> Result<()> {
    let rig = Rig::new();
    let (server, own) = (
        Server::passive(&rig).await?,
        Context::new(0, Budget::FULL).await?,
    );
    own.bind(*server.bound)?;
    server.signal();
    assert!(server.result().is_some());
    server.sleep(SleepFlags::WAIT);
    server.signal();
    assert_eq!(server.woken_with(), WAKE_BADGE);
    server.sleep(SleepFlags::WAIT);
    assert_eq!(own.take_from(tcb(&server)), Ok(()));
    Ok(())
}

#[rel4::test]
async fn a_sleep_hands_no_time_to_a_peer_without_budget() -> Result<()> {
    let rig = Rig::new();
    let (peer, waker) = (
        Client::new(&rig, BUDGET).await?,
        Client::new(&rig, Budget::FULL).await?,
    );
    let (timeline, clock) = (Timeline::new(), Clock::start(&[]).await?);
    let own = timeline.clone();
    peer.begin(Arc::new(move || {
        loop {
            own.work(100);
            trap::sleep(0, SleepFlags::WAIT, u64::MAX);
        }
    }));
    let doorbell = peer.bound.cptr();
    waker.begin(Arc::new(move || {
        loop {
            trap::sleep(doorbell, SleepFlags::WAIT, trap::ticks() + 1200);
        }
    }));
    clock.until(1900).await;
    assert_near(timeline.total(0, 1900), 490);
    Ok(())
}

#[rel4::test]
async fn an_attached_thread_is_held_to_its_budget() -> Result<()> {
    let (subject, _context) = Subject::bound(HIGH, BUDGET, Timeline::spin).await?;
    let _attachment = rel4_tests::attach(subject.tcb()).await?;
    Clock::start(&[&subject]).await?.until(3000).await;
    subject.timeline.assert(&[[0, 500], [2000, 2500]]);
    Ok(())
}

#[cfg(target_arch = "riscv64")]
#[rel4::test]
async fn an_attached_thread_with_a_budget_uses_none_in_wfi(env: rel4::Env) -> Result<()> {
    rel4_tests::require!(env.uintr_control().is_some(), "no guest files");
    let (subject, context) = Subject::bound(HIGH, BUDGET, |_| {
        loop {
            // SAFETY: it only waits.
            unsafe { core::arch::asm!("wfi") };
        }
    })
    .await?;
    let _attachment = rel4_tests::attach(subject.tcb()).await?;
    subject.tcb().tcb_resume_blocking()?;
    // Nothing else runs, so without a limit it would stay in the thread.
    rel4::time::sleep(rel4::time::Duration::from_millis(5)).await;
    assert_near(context.consumed(), 0);
    Ok(())
}

#[rel4::test]
async fn every_syscall_of_a_foreign_thread_is_a_fault() -> Result<()> {
    let server = Server::passive(&Rig::new()).await?;
    let first = server.endpoint.cptr();
    for number in McsSyscall::ALL
        .iter()
        .map(|&own| own as isize)
        .chain([-18, Syscall::Sleep as isize])
    {
        let trap = |_: &_| {
            // SAFETY: it only faults.
            _ = unsafe {
                trap::raw(
                    number,
                    Registers {
                        first,
                        ..Registers::default()
                    },
                )
            }
        };
        let (thread, context) = (
            Bare::with_abi(Abi::Mcs, 0, LOW, trap).await?,
            Context::new(0, BUDGET).await?,
        );
        context.give_to(*thread.tcb)?;
        invoke(&Request::new(
            thread.tcb.cptr(),
            Label::TcbSetForeign,
            &[],
            &[],
        ))?;
        thread.tcb.tcb_resume_blocking()?;
        let fault = thread.fault();
        assert!(
            matches!(fault, Some(Fault::UnknownSyscall { number: own, .. }) if own == number),
            "{number}: {fault:?}"
        );
    }
    assert_eq!(server.arrival(), None);
    Ok(())
}
