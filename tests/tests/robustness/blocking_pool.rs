//! The helpers of `spawn_blocking` are few, and end when they are idle.

use crate::support::{pause, peer, succeeds, until};
use alloc::collections::BTreeSet;
use alloc::vec::Vec;
use core::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use futures_util::future::{join, try_join_all};
use rel4::cap::{Capability, Notification, Tcb};
use rel4::sync::oneshot;
use rel4::{Error, Result, memory, thread};

const MOST_HELPERS: usize = 64;

async fn until_ended(helpers: Vec<Tcb>) {
    for helper in helpers {
        until(|| helper.tcb_read_registers_blocking(false).err() == Some(Error::Stale)).await;
    }
}

#[rel4::test]
async fn jobs_queue_for_a_bounded_number_of_helpers_which_then_end() -> Result<()> {
    const JOBS: usize = 200;
    static STARTED: AtomicUsize = AtomicUsize::new(0);
    let baton = memory::allocate::<Notification>().await?;
    let (signal, free) = (*baton, memory::usage().free_memory);
    let jobs = (0..JOBS).map(|number| {
        rel4::spawn_blocking(move || {
            STARTED.fetch_add(1, SeqCst);
            signal.wait_blocking();
            signal.signal();
            (number, thread::tcb())
        })
    });
    let release = async {
        until(|| STARTED.load(SeqCst) >= MOST_HELPERS).await;
        pause().await;
        assert_eq!(STARTED.load(SeqCst), MOST_HELPERS);
        baton.signal();
    };
    let (results, ()) = join(try_join_all(jobs), release).await;
    let (numbers, helpers): (Vec<_>, Vec<_>) = results?.into_iter().unzip();
    assert!(numbers.into_iter().eq(0..JOBS));
    assert_eq!(
        BTreeSet::from_iter(helpers.iter().map(|helper| helper.cptr())).len(),
        MOST_HELPERS
    );

    until_ended(helpers).await;
    // The stacks took 16 MiB. What the heap has grown by stays.
    until(|| memory::usage().free_memory + (1 << 20) >= free).await;
    assert_eq!(rel4::spawn_blocking(|| 7).await, Ok(7));
    Ok(())
}

#[rel4::test]
async fn idle_helpers_end_after_the_pools_first_user_has() -> Result<()> {
    const JOBS: usize = 4;
    static STARTED: AtomicUsize = AtomicUsize::new(0);
    // No other test uses the pool of this priority.
    let user = || thread::Builder::new().priority(127);
    let baton = memory::allocate::<Notification>().await?;
    let (signal, (used, first_use)) = (*baton, oneshot::channel());
    let first = user().spawn(async move || {
        _ = used.send(rel4::spawn_blocking(|| ()).await);
        until(|| STARTED.load(SeqCst) == JOBS).await;
    });
    let first = first.await?;
    first_use.await??;

    let job = move || {
        STARTED.fetch_add(1, SeqCst);
        signal.wait_blocking();
        signal.signal();
        thread::tcb()
    };
    let second = user().spawn(async move || {
        let jobs = (0..JOBS).map(|_| rel4::spawn_blocking(job));
        until_ended(try_join_all(jobs).await?).await;
        Ok(())
    });
    let second = second.await?;
    first.await;
    baton.signal();
    second.await
}

#[rel4::test]
async fn a_small_child_runs_more_jobs_than_it_has_memory_for_stacks() -> Result<()> {
    succeeds(peer("many-jobs").memory(4 << 20)).await
}
