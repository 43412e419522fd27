//! Timeout faults.

use crate::support::{Client, Server, reply_for, tcb};
use crate::timeline::{Clock, Subject, Timeline, assert_near, sleep_until};
use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use rel4::Result;
use rel4::cap::{Capability, Rights, Tcb};
use rel4::memory::Slot;
use rel4_sys::fault::FaultLabel;
use rel4_sys::label::{Abi, Label};
use rel4_sys::mcs::ContextFlags;
use rel4_sys::syscall::Syscall;
use rel4_tests::bare::{HIGH, yield_budget};
use rel4_tests::rig::mcs::{Budget, Context, EMPTY, invoke_with, share};
use rel4_tests::rig::{Kind, Message, Party, Place, Rig};

const BUDGET: Budget = Budget::new(500, 2000);
const ENDPOINT_BADGE: usize = 77;

/// Makes the server a thread's timeout handler, for as long as the result lives.
async fn handle(handler: &Server, thread: Tcb) -> Result<Slot> {
    let badged = Slot::mint(*handler.endpoint, Rights::all(), ENDPOINT_BADGE).await?;
    invoke_with(thread.cptr(), Label::TcbSetTimeoutEndpoint, badged.cptr())?;
    Ok(badged)
}

#[track_caller]
fn assert_timeout(handler: &Server, consumed: usize) {
    let fault = handler.arrival().expect("there was a fault");
    let label = Abi::Mcs.fault_number(FaultLabel::Timeout);
    assert_eq!(
        (fault.label, fault.badge, fault.words.len()),
        (label, ENDPOINT_BADGE, 2)
    );
    assert_eq!(fault.words[0], BUDGET.badge);
    assert_near(fault.words[1], consumed);
}

/// A thread whose handler waits.
struct Watched {
    subject: Subject,
    context: Context,
    handler: Server,
    _badged: Slot,
}

impl Watched {
    async fn new(budget: Budget, body: impl Fn(&Timeline) + Sync + 'static) -> Result<Self> {
        let (subject, context) = Subject::bound(HIGH, budget, body).await?;
        let handler = Server::new(&Rig::new()).await?;
        let _badged = handle(&handler, subject.tcb()).await?;
        handler.recv();
        Ok(Self {
            subject,
            context,
            handler,
            _badged,
        })
    }

    /// A spinner that has had its first fault, at time 1000.
    async fn faulted() -> Result<(Self, Clock)> {
        let watched = Self::new(BUDGET, Timeline::spin).await?;
        let clock = watched.run(1000).await?;
        assert_timeout(&watched.handler, 500);
        Ok((watched, clock))
    }

    async fn run(&self, time: usize) -> Result<Clock> {
        let clock = Clock::start(&[&self.subject]).await?;
        clock.until(time).await;
        Ok(clock)
    }
}

#[rel4::test]
async fn the_thread_waits_for_the_reply_and_then_for_its_refill() -> Result<()> {
    let (watched, clock) = Watched::faulted().await?;
    watched.handler.reply_recv(&Message::default());
    clock.until(5000).await;
    assert_timeout(&watched.handler, 500);
    watched.handler.reply_recv(&Message::default());
    assert_timeout(&watched.handler, 500);
    watched
        .subject
        .timeline
        .assert(&[[0, 500], [2000, 2500], [5000, 5500]]);
    Ok(())
}

#[rel4::test]
async fn a_reply_with_a_label_leaves_the_thread_stopped() -> Result<()> {
    let (watched, clock) = Watched::faulted().await?;
    watched.handler.reply_recv(&Message::new(1, 0));
    clock.until(2500).await;
    watched.subject.tcb().tcb_resume_blocking()?;
    clock.until(3200).await;
    watched.subject.timeline.assert(&[[0, 500], [2500, 3000]]);
    Ok(())
}

#[rel4::test]
async fn a_handler_can_give_more_budget() -> Result<()> {
    let (watched, _clock) = Watched::faulted().await?;
    watched.context.configure(0, Budget::new(800, 2000))?;
    watched.handler.reply_recv(&Message::default());
    assert_timeout(&watched.handler, 800);
    watched.subject.timeline.assert(&[[0, 500], [1000, 1800]]);
    Ok(())
}

#[rel4::test]
async fn the_reply_can_rewrite_every_register() -> Result<()> {
    static ARGUMENT: AtomicUsize = AtomicUsize::new(0);
    extern "C" fn recover(argument: usize) -> ! {
        loop {
            ARGUMENT.store(argument, Relaxed);
        }
    }
    let (watched, clock) = Watched::faulted().await?;
    let thread = watched.subject.tcb();
    let mut registers = thread.tcb_read_registers_blocking(false)?;
    registers.pc = recover as *const () as usize;
    (registers.ra, registers.gp, registers.tp) = (1, 2, 3);
    registers.s = core::array::from_fn(|index| 100 + index);
    registers.a = core::array::from_fn(|index| 200 + index);
    registers.t = core::array::from_fn(|index| 300 + index);
    let words = registers.to_words().into();
    watched.handler.reply_recv(&Message {
        words,
        ..Message::default()
    });
    assert_eq!(thread.tcb_read_registers_blocking(false)?, registers);
    clock.until(3000).await;
    assert_eq!(ARGUMENT.load(Relaxed), 200);
    assert_timeout(&watched.handler, 500);
    watched.subject.timeline.assert(&[[0, 500]]);
    Ok(())
}

#[rel4::test]
async fn there_is_none_for_a_full_budget_a_yield_or_a_thread_that_keeps_its_budget() -> Result<()> {
    let yielder: fn(&Timeline) = |timeline| loop {
        timeline.work(400);
        yield_budget();
    };
    let sleeper: fn(&Timeline) = |timeline| {
        for next in [2100, 4200] {
            timeline.work(400);
            sleep_until(next);
        }
    };
    for (budget, body, total) in [
        (Budget::new(500, 500), Timeline::spin as fn(&Timeline), 3000),
        (BUDGET, yielder, 800),
        (BUDGET, sleeper, 800),
    ] {
        let watched = Watched::new(budget, body).await?;
        watched.run(3000).await?;
        assert_eq!(watched.handler.arrival(), None);
        assert_near(watched.subject.timeline.total(0, 3000), total);
    }
    Ok(())
}

#[rel4::test]
async fn there_is_none_while_another_refill_is_due() -> Result<()> {
    // The first piece comes back at 2000, while the second is in use.
    let watched = Watched::new(BUDGET.with(ContextFlags::SPORADIC), |timeline| {
        timeline.work(200);
        sleep_until(1900);
        timeline.spin();
    })
    .await?;
    watched.run(3000).await?;
    assert_timeout(&watched.handler, 700);
    watched.subject.timeline.assert(&[[0, 200], [1900, 2400]]);
    Ok(())
}

#[rel4::test]
async fn there_is_none_once_the_handler_is_gone_or_the_thread_shares() -> Result<()> {
    for way in 0..3 {
        let watched = Watched::new(BUDGET, Timeline::spin).await?;
        let thread = watched.subject.tcb();
        match way {
            0 => invoke_with(thread.cptr(), Label::TcbSetTimeoutEndpoint, EMPTY)?,
            // SAFETY: only the handler's capability derives from it.
            1 => unsafe { watched.handler.endpoint.path().cnode_revoke_blocking() }?,
            _ => share(thread, watched.context.cptr())?,
        }
        watched.run(3000).await?;
        assert_eq!(watched.handler.arrival(), None);
        watched.subject.timeline.assert(&[[0, 500], [2000, 2500]]);
    }
    Ok(())
}

#[rel4::test]
async fn a_handler_with_the_smp_abi_gets_its_own_label_as_a_thread_or_an_operation() -> Result<()> {
    for kind in Kind::ALL {
        let rig = Rig::new();
        let (subject, _context) = Subject::bound(HIGH, BUDGET, Timeline::spin).await?;
        let (unused, handler) = (
            Server::new(&rig).await?,
            Party::new(&rig, kind, Place::HOME).await?,
        );
        let _badged = handle(&unused, subject.tcb()).await?;
        let clock = Clock::start(&[&subject]).await?;
        // The fault waits in the queue.
        clock.until(700).await;
        handler.recv(unused.endpoint.cptr());
        let fault = handler.arrival().expect("there was a fault");
        assert_eq!((fault.label, fault.words[0]), (6, BUDGET.badge), "{kind:?}");
        assert_near(fault.words[1], 500);
        handler.reply(&Message::default());
        clock.until(2700).await;
        subject.timeline.assert(&[[0, 500], [2000, 2500]]);
    }
    Ok(())
}

#[rel4::test]
async fn a_passive_handler_is_lent_no_time() -> Result<()> {
    let watched = Watched::new(BUDGET, Timeline::spin).await?;
    share(tcb(&watched.handler), EMPTY)?;
    watched.run(2500).await?;
    assert_eq!(watched.handler.arrival(), None);
    assert_eq!(watched.context.take_from(watched.subject.tcb()), Ok(()));
    Ok(())
}

#[rel4::test]
async fn the_handler_of_a_passive_server_can_answer_the_client_whose_budget_ran_out() -> Result<()>
{
    let rig = Rig::new();
    let (server, handler) = (Server::passive(&rig).await?, Server::new(&rig).await?);
    let _badged = handle(&handler, tcb(&server)).await?;
    handler.recv();
    let (client, timeline) = (Client::new(&rig, BUDGET).await?, Timeline::new());
    let clock = Clock::start(&[]).await?;
    server.take_call(&client, &Message::new(1, 0));
    server.begin(timeline.job(usize::MAX));
    clock.until(700).await;
    assert_timeout(&handler, 500);
    let refusal = Message::new(9, 1);
    handler.syscall(Syscall::Send, server.reply.cptr(), &refusal);
    assert_eq!(client.arrival(), None, "it has no budget yet");
    clock.until(2700).await;
    assert_eq!(client.arrival(), refusal.arrival(0));
    timeline.assert(&[[0, 500]]);
    Ok(())
}

#[rel4::test]
async fn a_client_whose_context_comes_back_empty_has_a_fault() -> Result<()> {
    let rig = Rig::new();
    let (server, handler) = (Server::passive(&rig).await?, Server::new(&rig).await?);
    let client = Client::new(&rig, Budget::new(500, 1_000_000)).await?;
    let _badged = handle(&handler, tcb(&client)).await?;
    handler.recv();
    let clock = Clock::start(&[]).await?;
    server.take_call(&client, &Message::new(1, 0));
    server.begin(Timeline::new().job(usize::MAX));
    clock.until(700).await;
    assert_eq!(handler.arrival(), None, "the server has no handler");
    let answer = Message::new(2, 0);
    reply_for(&server, &answer).await?;
    assert_timeout(&handler, 500);
    Ok(())
}
