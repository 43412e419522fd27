//! Thread-locals and task-locals.

use alloc::boxed::Box;
use alloc::rc::Rc;
use alloc::vec::Vec;
use core::cell::{Cell, RefCell};
use core::future::pending;
use core::pin::Pin;
use futures_util::FutureExt;
use futures_util::future::{join, join_all};
use rel4::cap::Notification;
use rel4::sync::{mpsc, oneshot};
use rel4::task::yield_now;
use rel4::time::{Duration, sleep};
use rel4::{Env, Result, memory, thread};

/// Calls a function when it is dropped.
struct OnDrop(Option<Box<dyn FnOnce()>>);

fn on_drop(action: impl FnOnce() + 'static) -> OnDrop {
    OnDrop(Some(Box::new(action)))
}

impl Drop for OnDrop {
    fn drop(&mut self) {
        self.0.take().into_iter().for_each(|action| action());
    }
}

rel4::thread_local! {
    static COUNT: Cell<usize> = const { Cell::new(0) };
    static FIRST: RefCell<Vec<OnDrop>> = RefCell::new(Vec::new());
    static SECOND: RefCell<Vec<OnDrop>> = RefCell::default();
    static LATE: Cell<OnDrop> = panic!("`set` runs no initialiser");
}

rel4::task_local! {
    static NUMBER: usize;
    static SHARED: Rc<()>
}

#[rel4::test]
async fn each_thread_has_its_own_value(env: Env) -> Result<()> {
    COUNT.set(7);
    let mut threads = Vec::new();
    for index in 0..8 {
        let count = move || {
            for _ in 0..100 {
                COUNT.set(COUNT.get() + index);
                thread::yield_now();
            }
            COUNT.take()
        };
        let builder = thread::Builder::new().core(index % env.cores());
        threads.push(match index % 2 {
            0 => builder.spawn_blocking(count).await?,
            _ => builder.spawn(async move || count()).await?,
        });
    }
    let expected = Vec::from_iter((0..8).map(|index| 100 * index));
    assert_eq!((join_all(threads).await, COUNT.get()), (expected, 7));
    Ok(())
}

#[rel4::test]
async fn a_thread_drops_its_tasks_and_then_its_values_newest_first() -> Result<()> {
    let (sender, mut events) = mpsc::channel(8);
    let note = move |event| sender.try_send(event).expect("there is room");
    let thread = thread::Builder::new().spawn(async move || {
        let (task, first, second) = (note.clone(), note.clone(), note);
        let first = on_drop(move || {
            first(("first", SECOND.try_with(|_| ()).is_ok()));
            LATE.set(on_drop(move || {
                first(("late", LATE.try_with(|_| ()).is_ok()));
            }));
        });
        FIRST.with_borrow_mut(|all| all.push(first));
        let second = on_drop(move || second(("second", FIRST.try_with(|_| ()).is_ok())));
        SECOND.with_borrow_mut(|all| all.push(second));
        let task = on_drop(move || task(("task", SECOND.try_with(|_| ()).is_ok())));
        rel4::spawn(pending::<()>().map(|()| drop(task)));
    });
    thread.await?.await;
    for event in [
        ("task", true),
        ("second", true),
        ("first", false),
        ("late", false),
    ] {
        assert_eq!(events.recv().now_or_never(), Some(Some(event)));
    }
    Ok(())
}

#[rel4::test]
async fn a_plain_thread_and_a_helper_of_the_pool_drop_their_values() -> Result<()> {
    let leave = |sender: oneshot::Sender<()>| move || LATE.set(on_drop(|| _ = sender.send(())));
    let (sender, dropped) = oneshot::channel();
    (thread::Builder::new().spawn_blocking(leave(sender)).await?).await;
    assert_eq!(dropped.now_or_never(), Some(Ok(())));
    let (sender, dropped) = oneshot::channel();
    rel4::spawn_blocking(leave(sender)).await?;
    assert_eq!(dropped.await, Ok(()));
    Ok(())
}

#[rel4::test]
async fn a_value_that_points_into_the_runtime_is_dropped_before_that_ends() -> Result<()> {
    rel4::thread_local!(static TIMER: Cell<Option<Pin<Box<dyn Future<Output = ()>>>>> = Cell::new(None));
    let (sender, had_runtime) = oneshot::channel();
    let thread = thread::Builder::new().spawn(async move || {
        let object = memory::allocate::<Notification>().await?;
        // `backend` panics without a runtime.
        let check = on_drop(|| _ = sender.send(thread::backend()));
        let mut timer = Box::pin(sleep(Duration::MAX).map(|()| drop((object, check))));
        assert!((&mut timer).now_or_never().is_none());
        TIMER.set(Some(timer));
        Result::<_>::Ok(thread::backend())
    });
    let backend = thread.await?.await?;
    assert_eq!(had_runtime.await, Ok(backend));
    Ok(())
}

#[rel4::test]
async fn a_task_local_follows_its_future_and_nests() {
    let check = async |number| {
        for _ in 0..10 {
            yield_now().await;
            assert_eq!(NUMBER.get(), number);
        }
    };
    let nest = move |number| {
        NUMBER.scope(number, async move {
            join(
                check(number),
                NUMBER.scope(number + 100, check(number + 100)),
            )
            .await;
            assert_eq!(NUMBER.sync_scope(0, || NUMBER.get()), 0);
            assert_eq!(rel4::spawn(async { NUMBER.try_get().ok() }).await, Ok(None));
            NUMBER.get()
        })
    };
    let numbers = join_all((1..5).map(|number| rel4::spawn(nest(number)))).await;
    assert_eq!(numbers, [Ok(1), Ok(2), Ok(3), Ok(4)]);
    assert!(NUMBER.try_get().is_err());
}

#[rel4::test]
async fn an_aborted_task_sees_its_value_while_it_is_dropped() {
    let (value, holders) = (Rc::new(()), Rc::new(Cell::new(0)));
    let seen = holders.clone();
    let look = on_drop(move || seen.set(SHARED.with(Rc::strong_count)));
    let task = rel4::spawn(SHARED.scope(value.clone(), pending::<()>().map(|()| drop(look))));
    yield_now().await;
    task.abort();
    assert!(task.await.is_err());
    assert_eq!((holders.get(), Rc::strong_count(&value)), (2, 1));
}
