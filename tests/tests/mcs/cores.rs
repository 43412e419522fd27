//! Contexts, threads and workers on other cores than the test's.

use crate::flood::Flood;
use crate::progress::{Progress, linger, until};
use crate::support::{Client, Server, tcb};
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use rel4::cap::{Capability, Notification};
use rel4::memory::allocate;
use rel4::{Env, Result};
use rel4_sys::extension::{Counter, SleepFlags};
use rel4_sys::label::{Abi, Label};
use rel4_sys::mcs::ContextFlags;
use rel4_sys::trap::{self, Registers};
use rel4_tests::bare::{Bare, HIGH, LOW, counter, last_core};
use rel4_tests::rig::mcs::{Budget, Context, EMPTY, invoke_with, share};
use rel4_tests::rig::{Message, Rig};
use rel4_tests::stress::check_kernel;

/// A thread uses it up at once, and the refill comes after the test.
const ONCE: Budget = Budget::new(200, 1 << 40).with(ContextFlags::SIGNAL_OVERRUN);

/// A thread that counts its syscalls, and the context that it is bound to.
async fn busy(count: &Progress, core: usize, budget: Budget) -> Result<(Bare<'_>, Context)> {
    let context = Context::new(core, budget).await?;
    let thread = Bare::with_abi(Abi::Mcs, 0, LOW, |_| {
        loop {
            trap::sleep(0, SleepFlags::empty(), 0);
            count.step();
        }
    })
    .await?;
    context.give_to(*thread.tcb)?;
    thread.tcb.tcb_resume_blocking()?;
    Ok((thread, context))
}

/// The cores other than the test's on which syscalls are made while the count grows.
async fn busy_cores(count: &Progress) -> Vec<usize> {
    let read = |core| counter(core, Counter::Syscall);
    let (before, start) = (Vec::from_iter((0..=last_core()).map(read)), count.get());
    until(|| count.get() > start + 100).await;
    Vec::from_iter((1..=last_core()).filter(|&core| read(core) > before[core] + 50))
}

/// Returns once a context with [`ONCE`] has run out.
async fn overrun(context: &Context, start: impl FnOnce() -> Result<()>) -> Result<()> {
    let notification = allocate::<Notification>().await?;
    context.bind(*notification)?;
    start()?;
    until(|| notification.poll() == ONCE.badge).await;
    Ok(context.take_from(*notification)?)
}

#[rel4::test]
async fn a_running_thread_follows_its_context_from_core_to_core() -> Result<()> {
    let count = Progress::default();
    let (thread, context) = busy(&count, 1, Budget::FULL).await?;
    assert_eq!(busy_cores(&count).await, [1]);
    for (core, budget) in [
        (2, Budget::FULL),
        (3, Budget::new(500, 1000)),
        (1, Budget::new(500, 1000)),
    ] {
        context.configure(core, budget)?;
        assert_eq!(busy_cores(&count).await, [core]);
        check_kernel();
    }
    let other = Context::new(2, Budget::FULL).await?;
    other.give_to(*thread.tcb)?;
    assert_eq!(busy_cores(&count).await, [2]);
    Ok(())
}

#[rel4::test]
async fn a_thread_that_shares_keeps_its_core_and_one_with_a_guest_file_stays() -> Result<()> {
    let count = Progress::default();
    let (thread, context) = busy(&count, 1, Budget::FULL).await?;
    share(*thread.tcb, context.cptr())?;
    context.configure(2, Budget::FULL)?;
    assert_eq!(busy_cores(&count).await, [1]);
    thread.tcb.tcb_set_affinity_blocking(3)?;
    let _attachment = rel4_tests::attach(*thread.tcb).await?;
    context.give_to(*thread.tcb)?;
    let has_file = Env::get().uintr_control().is_some();
    assert_eq!(busy_cores(&count).await, [if has_file { 3 } else { 2 }]);
    check_kernel();
    Ok(())
}

#[rel4::test]
async fn a_passive_server_runs_on_the_core_of_each_client() -> Result<()> {
    static COUNT: Progress = Progress(AtomicUsize::new(0));
    static DONE: AtomicBool = AtomicBool::new(false);
    let rig = Rig::new();
    let (server, client) = (
        Server::passive(&rig).await?,
        Client::new(&rig, Budget::FULL).await?,
    );
    for core in 1..=last_core() {
        rig.add_core(core).await?;
        client.context.configure(core, Budget::FULL)?;
        server.take_call(&client, &Message::new(core, 1));
        DONE.store(false, SeqCst);
        server.begin(Arc::new(|| {
            while !DONE.load(SeqCst) {
                trap::sleep(0, SleepFlags::empty(), 0);
                COUNT.step();
            }
            Registers::default()
        }));
        assert_eq!(busy_cores(&COUNT).await, [core]);
        DONE.store(true, SeqCst);
        rig.settle();
        assert!(server.result().is_some());
        server.reply_recv(&Message::default());
        assert!(client.result().is_some());
    }
    Ok(())
}

#[rel4::test]
async fn a_thread_on_another_core_has_stopped_when_its_time_is_taken() -> Result<()> {
    for way in 0..5 {
        let count = Progress::default();
        let (thread, context) = busy(&count, last_core(), Budget::FULL).await?;
        if way >= 3 {
            share(*thread.tcb, context.cptr())?;
        }
        count.advances().await;
        match way {
            0 => context.unbind()?,
            1 | 3 => share(*thread.tcb, EMPTY)?,
            // SAFETY: only the context is made from it.
            _ => unsafe { context.object.memory.path().cnode_revoke_blocking() }?,
        }
        count.stands_still().await;
        check_kernel();
    }
    Ok(())
}

#[rel4::test]
async fn a_new_budget_stops_and_starts_threads_on_other_cores() -> Result<()> {
    for shares in [false, true] {
        let (counts, context) = (
            [(); 3].map(|()| Progress::default()),
            Context::new(1, Budget::FULL).await?,
        );
        let (counts, mut threads) = (&counts[..if shares { 3 } else { 1 }], Vec::new());
        for (count, core) in counts.iter().zip(1..) {
            let thread = count.spinner(core, LOW).await?;
            match shares {
                true => share(*thread.tcb, context.cptr())?,
                false => context.give_to(*thread.tcb)?,
            }
            count.advances().await;
            threads.push(thread);
        }
        overrun(&context, || Ok(context.configure(1, ONCE)?)).await?;
        // Each core can still use what it has found of the budget, and must then run something else.
        for core in 1..=last_core() {
            Bare::start(core, LOW - 1, |_| ()).await?.join();
        }
        let before = Vec::from_iter(counts.iter().map(Progress::get));
        linger().await;
        assert_eq!(Vec::from_iter(counts.iter().map(Progress::get)), before);
        check_kernel();
        context.configure(1, Budget::FULL)?;
        for (count, thread) in counts.iter().zip(&threads) {
            if shares {
                share(*thread.tcb, context.cptr())?;
            }
            count.advances().await;
        }
    }
    Ok(())
}

#[rel4::test]
async fn a_timeout_fault_reaches_a_handler_on_another_core() -> Result<()> {
    let (count, handler) = (Progress::default(), Server::new(&Rig::new()).await?);
    let (thread, context) = busy(&count, last_core(), Budget::FULL).await?;
    invoke_with(
        thread.tcb.cptr(),
        Label::TcbSetTimeoutEndpoint,
        handler.endpoint.cptr(),
    )?;
    handler.recv();
    for _ in 0..20 {
        context.configure(last_core(), ONCE)?;
        let fault = loop {
            rel4_tests::pause().await;
            if let Some(fault) = handler.arrival() {
                break fault;
            }
        };
        assert_eq!(fault.words[0], ONCE.badge);
        assert!(fault.words[1] >= ONCE.amount / 2, "{fault:?}");
        context.configure(last_core(), Budget::FULL)?;
        handler.reply_recv(&Message::default());
        count.advances().await;
    }
    Ok(())
}

#[rel4::test]
async fn a_worker_on_an_idle_core_is_charged_and_stops_with_the_budget() -> Result<()> {
    let owner = Client::new(&Rig::new(), Budget::FULL).await?;
    let _flood = Flood::submit(&owner).await?;
    tcb(&owner).tcb_suspend_blocking()?;
    // With the owner's core taken, only an idle one can run the worker.
    let hog = Progress::default();
    let spinner = hog.spinner(last_core(), HIGH + 1).await?;
    hog.advances().await;
    owner.context.configure(last_core(), ONCE)?;
    owner.context.consumed();
    let wake = || {
        assert_eq!(
            trap::run_worker(tcb(&owner).cptr(), SleepFlags::OFFLOAD, owner.bound.cptr()),
            0
        );
        Ok(())
    };
    overrun(&owner.context, wake).await?;
    assert!(owner.context.consumed() >= ONCE.amount / 2);
    linger().await;
    // How many there are depends on when the host delivers the timer's interrupt.
    owner.answers();
    linger().await;
    assert_eq!(owner.answers(), []);
    drop(spinner);
    owner.context.configure(last_core(), Budget::FULL)?;
    until(|| {
        assert!(owner.answers().iter().all(Result::is_ok));
        owner.ring.outstanding() == 0
    })
    .await;
    Ok(())
}

#[rel4::test]
async fn idle_cores_get_no_timer_entries() -> Result<()> {
    let count = Progress::default();
    let (thread, _context) = busy(&count, last_core(), Budget::new(200, 2000)).await?;
    count.advances().await;
    drop(thread);
    // A timer that was set before may still end.
    for core in 1..=last_core() {
        Bare::start(core, LOW, |_| ()).await?.join();
    }
    for core in 1..=last_core() {
        let before = counter(core, Counter::Timer);
        linger().await;
        assert!(counter(core, Counter::Timer) - before <= 1, "core {core}");
    }
    Ok(())
}
