//! What the executor takes from the heap, and that it gives it back.

#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::future::pending;

use rel4_executor::{Executor, Priority, yield_now};

use crate::support::{CLOCK, Host, Runtime, Sleep, Timeout, holding, spawn};

thread_local! {
    static ALLOCATIONS: Cell<usize> = const { Cell::new(0) };
    static BYTES: Cell<isize> = const { Cell::new(0) };
}

/// Counts per thread, so that tests can run side by side.
struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: every request goes to `System` unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        BYTES.set(BYTES.get() + layout.size().cast_signed());
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        BYTES.set(BYTES.get() - layout.size().cast_signed());
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[test]
fn wakes_sleeps_and_time_outs_allocate_nothing_once_warm() {
    let runtime = Runtime::new();
    for period in 1..=50 {
        spawn(async move {
            loop {
                let now = CLOCK.get();
                Timeout::until(now + 100, Sleep::until(now + period))
                    .await
                    .unwrap();
                yield_now().await;
            }
        });
    }
    (0..200).for_each(|now| runtime.advance_to(now));
    let (allocations, polls) = (ALLOCATIONS.get(), runtime.polls());
    (200..2000).for_each(|now| runtime.advance_to(now));
    assert_eq!(ALLOCATIONS.get(), allocations);
    assert!(runtime.polls() > polls + 10_000);
}

#[test]
fn a_task_costs_at_most_120_bytes_beside_its_future() {
    const TASKS: isize = 1024;
    let runtime = Runtime::new();
    let before = BYTES.get();
    (0..TASKS).for_each(|_| drop(spawn(pending::<()>())));
    runtime.run_until_idle();
    let each = (BYTES.get() - before) / TASKS;
    assert!((1..=120).contains(&each), "{each} bytes");
}

#[test]
fn everything_comes_back_when_the_executor_and_its_wakers_are_gone() {
    let before = BYTES.get();
    let executor = Executor::<Host>::new(|| {});
    let tasks = [(); 3].map(|()| holding(&executor, Box::new(1)));
    tasks[0].0.abort();
    tasks[1].1.wake_by_ref();
    executor.spawn(Priority::LOWEST, pending::<()>());
    drop(executor);
    assert!(BYTES.get() > before);
    drop(tasks);
    assert_eq!(BYTES.get(), before);
}
