//! A low thread has what a high one needs, while a middle one spins. All are on one core.

use crate::support::{above, until};
use alloc::sync::Arc;
use core::future::poll_fn;
use core::hint::{black_box, spin_loop};
use core::pin::Pin;
use core::sync::atomic::{AtomicBool, Ordering::SeqCst};
use futures_util::FutureExt;
use futures_util::future::join_all;
use rel4::cap::Notification;
use rel4::ipc::{Client, Server};
use rel4::memory::{self, Owned, Slot};
use rel4::sync::{Mutex, Semaphore, mpsc};
use rel4::thread::{self, JoinHandle};
use rel4::time::{Duration, sleep, timeout};
use rel4::{Error, Result};

// Below the test's own thread, so that none runs before the test waits.
const LOW: u8 = 40;
const MIDDLE: u8 = 70;
const HIGH: u8 = 100;

fn at(priority: u8) -> thread::Builder {
    thread::Builder::new().priority(priority)
}

/// A thread that starts its work at a signal. Signalling takes no lock, and switches at once.
struct Standby {
    start: Owned<Notification>,
    thread: JoinHandle<()>,
}

impl Standby {
    async fn new(priority: u8, work: impl AsyncFnOnce() + Send + 'static) -> Result<Self> {
        let start = memory::allocate::<Notification>().await?;
        let signal = *start;
        let thread = at(priority).spawn(async move || {
            signal.wait_blocking();
            work().await;
        });
        Ok(Self {
            thread: thread.await?,
            start,
        })
    }

    async fn join(self) {
        self.thread.await;
    }
}

/// Has a thread at `priority` run `hold`, which calls its argument while it has a lock. A high thread
/// then runs `need`, and a middle one spins until that is done.
async fn invert(
    priority: u8,
    hold: impl AsyncFnOnce(&dyn Fn()) + Send + 'static,
    need: impl AsyncFnOnce() + Send + 'static,
) -> Result<()> {
    static IS_DONE: AtomicBool = AtomicBool::new(false);
    static HAS_RUN: [AtomicBool; 2] = [const { AtomicBool::new(false) }; _];
    HAS_RUN
        .iter()
        .chain([&IS_DONE])
        .for_each(|flag| flag.store(false, SeqCst));

    let high = Standby::new(HIGH, async move || {
        need().await;
        IS_DONE.store(true, SeqCst);
    })
    .await?;
    let start_high = *high.start;
    let middle = Standby::new(MIDDLE, async move || {
        start_high.signal();
        while !IS_DONE.load(SeqCst) {
            spin_loop();
        }
    })
    .await?;
    // The kernel does not tell a priority, but it is the one between these two.
    let below = Standby::new(priority - 1, async || HAS_RUN[0].store(true, SeqCst)).await?;
    let above = Standby::new(priority + 1, async || HAS_RUN[1].store(true, SeqCst)).await?;
    let (start_middle, probes, authority) =
        (*middle.start, [*below.start, *above.start], thread::tcb());
    let low = at(LOW).spawn(async move || {
        if priority != LOW {
            thread::tcb().tcb_set_priority(authority, priority).await?;
        }
        hold(&|| start_middle.signal()).await;
        probes.iter().for_each(|probe| probe.signal());
        Ok::<_, Error>(HAS_RUN.each_ref().map(|flag| flag.load(SeqCst)))
    });
    assert_eq!(
        low.await?.await?,
        [false, true],
        "the low thread is not back at its priority"
    );
    for standby in [high, middle, below, above] {
        standby.join().await;
    }
    Ok(())
}

async fn invert_a_critical_section(priority: u8) -> Result<()> {
    static IS_INSIDE: AtomicBool = AtomicBool::new(false);
    let hold = async |contend: &dyn Fn()| {
        critical_section::with(|_| {
            IS_INSIDE.store(true, SeqCst);
            // Leaving an inner section, or the allocator, must not end the inheritance.
            critical_section::with(|_| contend());
            black_box(alloc::vec![0u8; 100]);
            IS_INSIDE.store(false, SeqCst);
        });
    };
    let need = async || critical_section::with(|_| assert!(!IS_INSIDE.load(SeqCst)));
    invert(priority, hold, need).await
}

async fn invert_a_mutex(priority: u8) -> Result<()> {
    let held = Arc::new(Mutex::new(0));
    let needed = held.clone();
    let hold = async move |contend: &dyn Fn()| {
        let mut value = held.lock().await;
        contend();
        rel4::task::yield_now().await;
        *value = 1;
    };
    invert(priority, hold, async move || {
        assert_eq!(*needed.lock().await, 1)
    })
    .await
}

#[rel4::test]
async fn a_critical_section() -> Result<()> {
    invert_a_critical_section(LOW).await
}

#[rel4::test]
async fn a_mutex() -> Result<()> {
    invert_a_mutex(LOW).await
}

#[rel4::test]
async fn a_holder_goes_back_to_the_priority_that_was_set_for_it() -> Result<()> {
    for priority in [LOW - 10, LOW + 10] {
        invert_a_critical_section(priority).await?;
        invert_a_mutex(priority).await?;
    }
    Ok(())
}

#[rel4::test]
async fn a_waiter_that_gives_up_takes_its_priority_back() -> Result<()> {
    let held = Arc::new(Mutex::new(()));
    let needed = held.clone();
    let hold = async move |contend: &dyn Fn()| {
        // Never unlocked, so that only the waiter's leaving can end the loan.
        core::mem::forget(held.lock().await);
        contend();
    };
    let need = async move || assert!(timeout(Duration::ZERO, needed.lock()).await.is_err());
    invert(LOW, hold, need).await
}

/// If the low thread kept the high one's priority, the test's own thread would never run again.
#[rel4::test]
async fn tasks_that_keep_contending_do_not_keep_a_lent_priority() -> Result<()> {
    static MUTEX: Mutex<()> = Mutex::new(());
    static IS_CONTENDED: AtomicBool = AtomicBool::new(false);
    static IS_OVER: AtomicBool = AtomicBool::new(false);
    let contend = async || {
        while !IS_OVER.load(SeqCst) {
            let _guard = MUTEX.lock().await;
            rel4::task::yield_now().await;
            IS_CONTENDED.store(true, SeqCst);
        }
    };
    let tasks = move || join_all((0..3).map(move |_| rel4::spawn(contend())));
    let low = at(LOW).spawn(async move || drop(tasks().await)).await?;
    until(|| IS_CONTENDED.load(SeqCst)).await;
    above()
        .spawn(async || drop(MUTEX.lock().await))
        .await?
        .await;
    IS_OVER.store(true, SeqCst);
    low.await;
    Ok(())
}

/// A low thread repeats `busy`, and a timer has a high one interrupt it anywhere to run `need`. A
/// middle one spins for as long as that takes.
async fn preempt(
    rounds: usize,
    mut busy: impl FnMut() + Send + 'static,
    mut need: impl AsyncFnMut() + Send + 'static,
) -> Result<()> {
    static IS_NEEDED: AtomicBool = AtomicBool::new(false);
    static IS_OVER: AtomicBool = AtomicBool::new(false);
    IS_OVER.store(false, SeqCst);
    let start = memory::allocate::<Notification>().await?;
    let start_middle = *start;
    let low = at(LOW).spawn_blocking(move || {
        while !IS_OVER.load(SeqCst) {
            busy();
        }
    });
    let middle = at(MIDDLE).spawn_blocking(move || {
        while !IS_OVER.load(SeqCst) {
            start_middle.wait_blocking();
            while IS_NEEDED.load(SeqCst) {
                spin_loop();
            }
        }
    });
    let high = at(HIGH).spawn(async move || {
        for _ in 0..rounds {
            sleep(Duration::from_millis(1)).await;
            IS_NEEDED.store(true, SeqCst);
            start_middle.signal();
            need().await;
            IS_NEEDED.store(false, SeqCst);
        }
        IS_OVER.store(true, SeqCst);
        start_middle.signal();
    });
    for thread in [low.await?, middle.await?, high.await?] {
        thread.await;
    }
    Ok(())
}

fn allocate(bytes: usize) {
    black_box(alloc::vec::Vec::<u8>::with_capacity(bytes));
}

#[rel4::test]
async fn the_heap() -> Result<()> {
    preempt(100, || allocate(100), async || allocate(100)).await
}

#[rel4::test]
async fn slots_and_mappings() -> Result<()> {
    let map = || {
        drop((
            Slot::new().unwrap(),
            rel4::blocking(memory::map(1)).unwrap(),
        ))
    };
    preempt(100, map, async move || map()).await
}

#[rel4::test]
async fn the_broker_needs_the_heap_too() -> Result<()> {
    let connect = async || {
        let _server = Server::listen("inverted").unwrap();
        Client::connect("inverted").await.unwrap();
    };
    preempt(20, || allocate(100), connect).await
}

/// The channel stays empty: its queue, unlike its list of waiters, spins on a half-done send.
#[rel4::test]
async fn async_channel_with_a_waiter_that_a_timer_wakes() -> Result<()> {
    let (_sender, receiver) = async_channel::bounded::<()>(1);
    let wait = move || assert!(receiver.recv().now_or_never().is_none());
    preempt(100, wait.clone(), async move || wait()).await
}

#[rel4::test]
async fn async_lock_with_a_waiter_that_a_timer_wakes() -> Result<()> {
    let permits = Arc::new(async_lock::Semaphore::new(0));
    let wait = move || assert!(permits.acquire().now_or_never().is_none());
    preempt(100, wait.clone(), async move || wait()).await
}

#[rel4::test]
async fn our_channel_and_semaphore() -> Result<()> {
    static PERMITS: Semaphore = Semaphore::new(2);
    let (sender, mut receiver) = mpsc::channel(1);
    let busy = move || drop((sender.try_send(()), PERMITS.try_acquire()));
    let need = async move || {
        receiver.try_recv();
        drop(PERMITS.acquire().await);
    };
    preempt(100, busy, need).await
}

/// The result wakes the joiner before the low thread has ended.
#[rel4::test]
async fn joining_a_low_thread() -> Result<()> {
    static HAS_RESULT: AtomicBool = AtomicBool::new(false);
    static IS_JOINED: AtomicBool = AtomicBool::new(false);
    let middle = Standby::new(MIDDLE, async || {
        while !IS_JOINED.load(SeqCst) {
            spin_loop();
        }
    })
    .await?;
    let mut low = at(LOW)
        .spawn_blocking(|| HAS_RESULT.store(true, SeqCst))
        .await?;
    poll_fn(|task| {
        if HAS_RESULT.load(SeqCst) {
            middle.start.signal();
        }
        Pin::new(&mut low).poll(task)
    })
    .await;
    IS_JOINED.store(true, SeqCst);
    middle.start.signal();
    middle.join().await;
    Ok(())
}

/// The second holder began to wait for the first before any priority was lent.
#[rel4::test]
async fn a_loan_passes_along_a_chain_of_mutexes() -> Result<()> {
    static MUTEXES: [Mutex<()>; 2] = [const { Mutex::new(()) }; _];
    static STEPS: [AtomicBool; 4] = [const { AtomicBool::new(false) }; _];
    let ([inner, outer], [has_inner, has_outer, may_unlock, is_done]) = (&MUTEXES, &STEPS);

    let first = at(LOW).spawn(async || {
        let _guard = inner.lock().await;
        has_inner.store(true, SeqCst);
        until(|| may_unlock.load(SeqCst)).await;
    });
    let first = first.await?;
    until(|| has_inner.load(SeqCst)).await;
    let second = at(LOW + 1).spawn(async || {
        let _guard = outer.lock().await;
        let mut lock = core::pin::pin!(inner.lock());
        assert!(lock.as_mut().now_or_never().is_none());
        has_outer.store(true, SeqCst);
        drop(lock.await);
    });
    let second = second.await?;
    until(|| has_outer.load(SeqCst)).await;
    // Lets the second holder go to sleep.
    sleep(Duration::from_millis(5)).await;
    let middle = at(MIDDLE).spawn_blocking(|| {
        may_unlock.store(true, SeqCst);
        while !is_done.load(SeqCst) {
            spin_loop();
        }
    });
    let middle = middle.await?;
    until(|| may_unlock.load(SeqCst)).await;
    drop(outer.lock().await);
    is_done.store(true, SeqCst);
    join_all([first, second, middle]).await;
    Ok(())
}
