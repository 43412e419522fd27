//! Waking a higher-priority thread of the same core, which at once wants the waker's lock.

use crate::support::{above, pause, until};
use alloc::sync::Arc;
use core::future::poll_fn;
use core::hint::spin_loop;
use core::sync::atomic::{AtomicBool, Ordering::SeqCst};
use core::task::{Context, Poll, Waker};
use rel4::sync::{Mutex, mpsc};
use rel4::{Result, task, thread};

const ROUNDS: usize = 100;
const SUM: usize = ROUNDS * (ROUNDS - 1) / 2;

/// A thread that adds up what it receives.
async fn adder(numbers: async_channel::Receiver<usize>) -> Result<thread::JoinHandle<usize>> {
    let add = async move || {
        let mut sum = 0;
        while let Ok(number) = numbers.recv().await {
            sum += number;
        }
        sum
    };
    above().spawn(add).await
}

#[rel4::test]
async fn async_channel_from_a_task() -> Result<()> {
    let (sender, receiver) = async_channel::bounded(1);
    let adder = adder(receiver).await?;
    for number in 0..ROUNDS {
        sender.send(number).await.unwrap();
    }
    drop(sender);
    assert_eq!(adder.await, SUM);
    Ok(())
}

#[rel4::test]
async fn async_channel_from_a_thread_without_a_runtime() -> Result<()> {
    let (sender, receiver) = async_channel::unbounded();
    let adder = adder(receiver).await?;
    let send = move || (0..ROUNDS).for_each(|number| sender.try_send(number).unwrap());
    thread::Builder::new().spawn_blocking(send).await?.await;
    assert_eq!(adder.await, SUM);
    Ok(())
}

#[rel4::test]
async fn async_channel_makes_room_for_a_higher_sender() -> Result<()> {
    let (sender, receiver) = async_channel::bounded(1);
    let send = async move || {
        for number in 0..ROUNDS {
            sender.send(number).await.unwrap();
        }
    };
    let sender = above().spawn(send).await?;
    for number in 0..ROUNDS {
        assert_eq!(receiver.recv().await, Ok(number));
    }
    sender.await;
    Ok(())
}

/// The locks of `async-lock`.
struct Locks {
    mutex: async_lock::Mutex<()>,
    shared: async_lock::RwLock<()>,
    permits: async_lock::Semaphore,
}

/// Holds all locks, starts a higher thread that waits for each in turn, and lets go of them.
fn release_to_a_higher_thread() -> Result<thread::JoinHandle<()>> {
    let locks = Arc::new(Locks {
        mutex: async_lock::Mutex::new(()),
        shared: async_lock::RwLock::new(()),
        permits: async_lock::Semaphore::new(1),
    });
    let _held = (
        locks.mutex.try_lock().unwrap(),
        locks.shared.try_read().unwrap(),
        locks.permits.try_acquire().unwrap(),
    );
    let wanted = locks.clone();
    rel4::blocking(above().spawn(async move || {
        drop(wanted.mutex.lock().await);
        drop(wanted.shared.write().await);
        drop(wanted.permits.acquire().await);
    }))
}

#[rel4::test]
async fn async_lock_from_a_task() -> Result<()> {
    release_to_a_higher_thread()?.await;
    Ok(())
}

#[rel4::test]
async fn async_lock_from_a_thread_without_a_runtime() -> Result<()> {
    let low = thread::Builder::new()
        .spawn_blocking(release_to_a_higher_thread)
        .await?;
    low.await?.await;
    Ok(())
}

#[rel4::test]
async fn our_channel_from_a_thread_without_a_runtime() -> Result<()> {
    let (sender, mut receiver) = mpsc::channel(1);
    let receive = async move || {
        for number in 0..ROUNDS {
            assert_eq!(receiver.recv().await, Some(number));
        }
    };
    let receiver = above().spawn(receive).await?;
    // There is always room, since the receiver preempts the sender each time.
    let send = move || (0..ROUNDS).for_each(|number| sender.try_send(number).unwrap());
    thread::Builder::new().spawn_blocking(send).await?.await;
    receiver.await;
    Ok(())
}

#[rel4::test]
async fn a_task_calls_a_waker_while_it_holds_a_spin_lock() -> Result<()> {
    let shared = Arc::new(spin::Mutex::new((0, None::<Waker>)));
    let counter = shared.clone();
    let wait = move |task: &mut Context<'_>| {
        let (count, waker) = &mut *counter.lock();
        *waker = Some(task.waker().clone());
        if *count == ROUNDS {
            Poll::Ready(())
        } else {
            Poll::Pending
        }
    };
    let waiter = above().spawn(move || poll_fn(wait)).await?;
    for _ in 0..ROUNDS {
        {
            let (count, waker) = &mut *shared.lock();
            *count += 1;
            waker.take().into_iter().for_each(Waker::wake);
        }
        task::yield_now().await;
    }
    waiter.await;
    Ok(())
}

/// A thread of the tests' core that runs only while a test waits.
fn below() -> thread::Builder {
    thread::Builder::new().priority(50)
}

/// A flag for one waiter, whose plain `Waker` is called under a spin lock.
struct Gate(spin::Mutex<(bool, Option<Waker>)>);

impl Gate {
    const fn new() -> Self {
        Self(spin::Mutex::new((false, None)))
    }

    async fn wait(&self) {
        poll_fn(|task| {
            let (is_open, waker) = &mut *self.0.lock();
            *waker = Some(task.waker().clone());
            if *is_open {
                Poll::Ready(())
            } else {
                Poll::Pending
            }
        })
        .await;
    }

    fn has_waiter(&self) -> bool {
        self.0.try_lock().is_some_and(|state| state.1.is_some())
    }

    fn open(&self) {
        let (is_open, waker) = &mut *self.0.lock();
        *is_open = true;
        waker.take().into_iter().for_each(Waker::wake);
    }
}

#[rel4::test]
async fn a_waker_under_a_spin_lock_for_a_thread_whose_priority_is_lent() -> Result<()> {
    static GATE: Gate = Gate::new();
    static MUTEX: Mutex<()> = Mutex::new(());
    let hold = async || {
        let _guard = MUTEX.lock().await;
        GATE.wait().await;
    };
    let holder = below().spawn(hold).await?;
    until(|| GATE.has_waiter()).await;
    let lender = above().spawn(async || drop(MUTEX.lock().await)).await?;
    pause().await;
    GATE.open();
    holder.await;
    lender.await;
    Ok(())
}

#[rel4::test]
async fn a_deferred_wake_does_not_suppress_another_threads_wake() -> Result<()> {
    static GATES: [Gate; 2] = [const { Gate::new() }; _];
    static IS_DEFERRED: AtomicBool = AtomicBool::new(false);
    static IS_OVER: AtomicBool = AtomicBool::new(false);
    let wait = async || {
        let first = rel4::spawn(GATES[0].wait());
        GATES[1].wait().await;
        first.await.unwrap();
    };
    let high = above().spawn(wait).await?;
    until(|| GATES.iter().all(Gate::has_waiter)).await;
    let wake_and_spin = async || {
        GATES[0].open();
        IS_DEFERRED.store(true, SeqCst);
        while !IS_OVER.load(SeqCst) {
            spin_loop();
        }
    };
    let low = below().spawn(wake_and_spin).await?;
    until(|| IS_DEFERRED.load(SeqCst)).await;
    GATES[1].open();
    high.await;
    IS_OVER.store(true, SeqCst);
    low.await;
    Ok(())
}

#[rel4::test]
async fn our_channel_from_a_task_that_never_yields() -> Result<()> {
    static IS_RECEIVED: AtomicBool = AtomicBool::new(false);
    let (sender, mut receiver) = mpsc::channel(1);
    let receive = async move || {
        assert_eq!(receiver.recv().await, Some(7));
        IS_RECEIVED.store(true, SeqCst);
    };
    let receiver = above().spawn(receive).await?;
    pause().await;
    sender.try_send(7).unwrap();
    while !IS_RECEIVED.load(SeqCst) {
        spin_loop();
    }
    receiver.await;
    Ok(())
}
