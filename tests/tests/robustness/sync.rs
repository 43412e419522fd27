//! `rel4::sync` and critical sections, between threads of all cores and of several priorities.

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use futures_util::future::join_all;
use rel4::sync::{Mutex, Notify, Semaphore, mpsc, oneshot};
use rel4::task::yield_now;
use rel4::{Env, Result, thread};

const THREADS: usize = 6;
const ROUNDS: usize = 100;

/// Starts the threads, each with its number. They begin together, or the first could be done too soon.
async fn start_all(
    work: impl AsyncFnOnce(usize) + Clone + Send + 'static,
) -> Result<impl Future<Output = Vec<()>>> {
    let (gate, mut threads) = (Arc::new(Semaphore::new(0)), Vec::new());
    for number in 0..THREADS {
        let (gate, work) = (gate.clone(), work.clone());
        let builder = thread::Builder::new().core(number % Env::get().cores());
        let thread = builder
            .priority(100 + 10 * (number % 3) as u8)
            .spawn(async move || {
                gate.acquire().await.forget();
                work(number).await;
            });
        threads.push(thread.await?);
    }
    gate.add_permits(THREADS);
    Ok(join_all(threads))
}

#[rel4::test]
async fn a_mutex_loses_no_update() -> Result<()> {
    static COUNT: Mutex<usize> = Mutex::new(0);
    let add = async |_| {
        for _ in 0..ROUNDS {
            let mut count = COUNT.lock().await;
            let before = *count;
            yield_now().await;
            *count = before + 1;
        }
    };
    start_all(add).await?.await;
    assert_eq!(*COUNT.lock().await, THREADS * ROUNDS);
    Ok(())
}

#[rel4::test]
async fn a_critical_section_loses_no_update() -> Result<()> {
    static COUNT: AtomicUsize = AtomicUsize::new(0);
    let add = async |_| {
        for _ in 0..ROUNDS {
            critical_section::with(|_| {
                let before = COUNT.load(SeqCst);
                thread::yield_now();
                COUNT.store(before + 1, SeqCst);
            });
        }
    };
    start_all(add).await?.await;
    assert_eq!(COUNT.load(SeqCst), THREADS * ROUNDS);
    Ok(())
}

#[rel4::test]
async fn a_semaphore_admits_no_more_than_its_permits() -> Result<()> {
    static PERMITS: Semaphore = Semaphore::new(2);
    static INSIDE: AtomicUsize = AtomicUsize::new(0);
    let enter = async |_| {
        for _ in 0..ROUNDS {
            let _permit = PERMITS.acquire().await;
            assert!(INSIDE.fetch_add(1, SeqCst) < 2);
            thread::yield_now();
            INSIDE.fetch_sub(1, SeqCst);
        }
    };
    start_all(enter).await?.await;
    assert_eq!(PERMITS.available_permits(), 2);
    Ok(())
}

#[rel4::test]
async fn a_channel_keeps_each_senders_order_and_replies_come_back() -> Result<()> {
    let (sender, mut receiver) = mpsc::channel(2);
    let ask = async move |number| {
        for round in 0..ROUNDS {
            let (reply, answer) = oneshot::channel();
            sender.send((number, round, reply)).await.unwrap();
            if round % 4 == 0 {
                assert_eq!(answer.await.ok(), Some(number + round));
            }
        }
    };
    let (threads, mut next) = (start_all(ask).await?, [0; THREADS]);
    while let Some((number, round, reply)) = receiver.recv().await {
        assert_eq!(round, next[number]);
        next[number] += 1;
        _ = reply.send(number + round);
    }
    threads.await;
    assert_eq!(next, [ROUNDS; THREADS]);
    Ok(())
}

#[rel4::test]
async fn a_notification_goes_round_the_threads() -> Result<()> {
    static TURNS: [Notify; THREADS] = [const { Notify::new() }; _];
    static STEPS: AtomicUsize = AtomicUsize::new(0);
    let pass_on = async |number: usize| {
        for round in 0..ROUNDS / 4 {
            TURNS[number].notified().await;
            assert_eq!(STEPS.fetch_add(1, SeqCst), round * THREADS + number);
            TURNS[(number + 1) % THREADS].notify_one();
        }
    };
    TURNS[0].notify_one();
    start_all(pass_on).await?.await;
    Ok(())
}
