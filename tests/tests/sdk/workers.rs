//! Several workers for one thread's maps and unmaps.
#![allow(unsafe_code)]

use crate::support::{SCRATCH, leaks_nothing, require, under_each_policy};
use alloc::boxed::Box;
use alloc::vec::Vec;
use futures_util::FutureExt;
use futures_util::future::{join, join3, try_join_all};
use rel4::cap::{Capability, Frame, Rights, Tcb};
use rel4::memory::{self, Owned, PAGE_SIZE, allocate};
use rel4::syscall::{Policy, set_policy};
use rel4::thread::{self, Builder, add_syscall_workers};
use rel4::{Env, Error, KernelError, Result, stats};
use rel4_sys::extension::SleepFlags;
use rel4_sys::label::Label;
use rel4_sys::trap;
use rel4_tests::bare::{Bare, LOW};
use rel4_tests::rig::ring::{Request, Ring};

async fn map(frame: Frame, page: usize) -> Result<()> {
    let address = SCRATCH + page * PAGE_SIZE;
    (frame.page_map(Env::get().vspace(), address, Rights::READ_WRITE)).await
}

async fn unmap(frame: Frame) -> Result<()> {
    // SAFETY: nothing refers to the page.
    unsafe { frame.page_unmap() }.await
}

/// Runs `test` on a thread that has three workers and `count` frames.
async fn with_workers(
    count: usize,
    test: impl AsyncFnOnce(Vec<Owned<Frame>>) -> Result<()> + Send + 'static,
) -> Result<()> {
    memory::map_tables(SCRATCH, count * PAGE_SIZE).await?;
    let main = move || async move {
        add_syscall_workers(3).await?;
        test(try_join_all((0..count).map(|_| allocate())).await?).await
    };
    Builder::new().spawn(main).await?.await
}

#[rel4::test]
async fn each_worker_takes_a_share_of_more_requests_than_one_buffer_holds(env: Env) -> Result<()> {
    require!(env.has_extensions(), "stock seL4 has no ring");
    with_workers(900, async |frames| {
        let maps = || try_join_all((0..).zip(&frames).map(|(page, frame)| map(**frame, page)));
        // The first round grows the heap.
        maps().await?;
        set_policy(Policy::OwnCore);
        let before = stats();
        maps().await?;
        assert_eq!(stats().batches - before.batches, 3);
        set_policy(Policy::IdleCore);
        // Other cores may be busy for a moment.
        for _ in 0..20 {
            maps().await?;
        }
        let offloaded = stats().offloaded_requests - before.offloaded_requests;
        assert_eq!(offloaded >= 900, Env::get().cores() > 1, "{offloaded}");
        Ok(())
    })
    .await
}

#[rel4::test]
async fn one_frames_requests_and_all_other_kinds_keep_their_order() -> Result<()> {
    with_workers(200, async |frames| {
        under_each_policy(async || {
            let pairs = (0..).zip(&frames).map(async |(page, frame)| {
                let moved = join3(map(**frame, page), unmap(**frame), map(**frame, page + 200));
                let (first, second, third) = moved.await;
                first.and(second).and(third)
            });
            memory::map_tables(SCRATCH, 400 * PAGE_SIZE).await?;
            try_join_all(pairs).await?;
            // The request between them makes the map wait for the unmap of another frame.
            let (last, first) = (*frames[199], *frames[0]);
            unmap(first).await?;
            let swapped = join3(unmap(last), last.page_get_address(), map(first, 399)).await;
            swapped.0.and(swapped.1).and(swapped.2)?;
            let taken = map(last, 399).await;
            assert_eq!(taken, Err(KernelError::DeleteFirst.into()));
            try_join_all(frames.iter().map(|frame| unmap(**frame))).await?;
            Ok(())
        })
        .await
    })
    .await
}

/// Queues 99 maps and keeps so many of their futures. Then blocking calls must find every page taken.
async fn maps_come_first(kept: usize) -> Result<()> {
    with_workers(100, async move |frames| {
        let maps = (0..).zip(&frames[1..]);
        let mut maps = Vec::from_iter(maps.map(|(page, frame)| Box::pin(map(**frame, page))));
        maps.iter_mut().for_each(|map| _ = map.now_or_never());
        maps.truncate(kept);
        for page in 0..99 {
            let address = SCRATCH + page * PAGE_SIZE;
            let second = frames[0].page_map_blocking(Env::get().vspace(), address, Rights::READ);
            assert_eq!(second, Err(KernelError::DeleteFirst.into()));
        }
        try_join_all(maps).await.map(drop)
    })
    .await
}

#[rel4::test]
async fn queued_requests_happen_before_a_blocking_call() -> Result<()> {
    maps_come_first(99).await
}

#[rel4::test]
async fn dropped_requests_happen_and_leave_the_others_their_answers() -> Result<()> {
    maps_come_first(50).await
}

#[rel4::test]
async fn workers_go_with_their_thread() -> Result<()> {
    leaks_nothing(async || with_workers(1, async |frames| map(*frames[0], 0).await).await).await
}

#[rel4::test]
async fn more_than_seven_are_refused_at_once(env: Env) -> Result<()> {
    const TOO_MANY: Result<()> = Err(Error::InvalidInput(
        "a thread has at most 7 syscall workers",
    ));
    let main = move || async move {
        assert_eq!(add_syscall_workers(usize::MAX).await, TOO_MANY);
        add_syscall_workers(6).await?;
        let (first, second) = join(add_syscall_workers(1), add_syscall_workers(1)).await;
        if env.has_extensions() {
            assert_eq!((first.or(second), first.and(second)), (Ok(()), TOO_MANY));
        }
        Ok(())
    };
    Builder::new().spawn(main).await?.await
}

#[rel4::test]
async fn a_refused_call_adds_no_worker(env: Env) -> Result<()> {
    require!(env.has_extensions(), "stock seL4 has no ring");
    let main = || async {
        let (many, one) = join(add_syscall_workers(7), add_syscall_workers(1)).await;
        assert!(many.is_err() && one.is_ok(), "{many:?}, {one:?}");
        add_syscall_workers(6).await
    };
    leaks_nothing(async || Builder::new().spawn(main).await?.await).await
}

#[rel4::test]
async fn the_kernel_runs_only_the_buffer_of_a_stopped_thread(env: Env) -> Result<()> {
    require!(env.has_extensions(), "stock seL4 has no ring");
    let run = |cptr| trap::run_worker(cptr, SleepFlags::RUN, 0);
    let (illegal, no_buffer) = (KernelError::IllegalOperation, allocate::<Tcb>().await?);
    assert_eq!(run(thread::tcb().cptr()), illegal.encode().0);
    assert_eq!(run(no_buffer.cptr()), illegal.encode().0);
    let invalid = KernelError::InvalidCapability { capability: 0 };
    assert_eq!(run(env.vspace().cptr()), invalid.encode().0);
    Ok(())
}

#[rel4::test]
async fn a_stopped_threads_request_may_stop_the_caller_or_end_its_own_buffer(
    env: Env,
) -> Result<()> {
    require!(env.has_extensions(), "stock seL4 has no ring");
    let owner = Bare::new(0, LOW, |_| ()).await?;
    let (ring, cptr) = (Ring::new(*owner.tcb).await?, owner.tcb.cptr());
    let caller = Bare::new(0, LOW, |_| _ = trap::run_worker(cptr, SleepFlags::RUN, 0)).await?;
    ring.submit(&Request::new(
        caller.tcb.cptr(),
        Label::TcbSuspend,
        &[],
        &[],
    ));
    caller.tcb.tcb_resume().await?;
    while ring.answer().is_none() {
        rel4::time::sleep(rel4::time::Duration::from_millis(1)).await;
    }
    caller.tcb.tcb_resume().await?;
    caller.join();

    let remove = Request::new(cptr, Label::TcbSetSyscallBuffer, &[], &[0]);
    (0..2).for_each(|_| ring.submit(&remove));
    assert_eq!(trap::run_worker(cptr, SleepFlags::RUN, 0), 0);
    assert_eq!((ring.answer(), ring.answer()), (Some(Ok(())), None));
    let illegal = KernelError::IllegalOperation.encode().0;
    assert_eq!(trap::run_worker(cptr, SleepFlags::RUN, 0), illegal);
    Ok(())
}
