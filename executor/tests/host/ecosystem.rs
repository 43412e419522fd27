//! Other crates' futures on this executor.

use std::rc::Rc;

use futures::future::{Either, join_all, select};
use futures::stream::{FuturesUnordered, StreamExt};
use rel4_executor::yield_now;

use crate::support::{CLOCK, Runtime, Sleep, spawn};

async fn sleep_until(nanos: u64) -> u64 {
    Sleep::until(nanos).await;
    CLOCK.get()
}

#[test]
fn join_all_runs_many_futures_in_one_task() {
    let woken_at = Runtime::new().block_on(join_all((0..500).rev().map(sleep_until)));
    assert_eq!(woken_at, Vec::from_iter((0..500).rev()));
}

#[test]
fn an_unordered_set_yields_in_order_of_completion() {
    let set = FuturesUnordered::from_iter([30, 10, 20].map(sleep_until));
    assert_eq!(
        Runtime::new().block_on(set.collect::<Vec<_>>()),
        [10, 20, 30]
    );
}

#[test]
fn select_takes_the_first_and_keeps_the_other() {
    let runtime = Runtime::new();
    let outcome = runtime.block_on(select(Sleep::until(20), Sleep::until(10)));
    assert!(matches!(outcome, Either::Right(_)));
    assert_eq!(runtime.next_deadline(), Some(20));
}

#[test]
fn an_async_mutex_excludes_across_suspensions() {
    let total = Runtime::new().block_on(async {
        let total = Rc::new(async_lock::Mutex::new(0));
        let add = |total: Rc<async_lock::Mutex<u32>>| async move {
            let mut total = total.lock().await;
            let before = *total;
            yield_now().await;
            *total = before + 1;
        };
        join_all((0..100).map(|_| spawn(add(total.clone())))).await;
        *total.lock().await
    });
    assert_eq!(total, 100);
}

#[test]
fn a_bounded_channel_delivers_everything_in_order() {
    let received = Runtime::new().block_on(async {
        let (sender, receiver) = async_channel::bounded(2);
        spawn(async move {
            for number in 0..1000 {
                sender.send(number).await.unwrap();
            }
        });
        receiver.collect::<Vec<u32>>().await
    });
    assert_eq!(received, Vec::from_iter(0..1000));
}
