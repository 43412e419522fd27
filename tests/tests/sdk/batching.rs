//! Many syscalls in flight: their order, their cost, and what dropping one does.

use crate::support::{
    POLICIES, SCRATCH, entries, leaks_nothing, refusal, require, under_each_policy,
};
use alloc::boxed::Box;
use alloc::rc::Rc;
use alloc::vec::Vec;
use core::cell::{Cell, RefCell};
use core::pin::pin;
use futures_util::future::{join, join_all, try_join_all};
use futures_util::stream::{self, FuturesUnordered};
use futures_util::{FutureExt, StreamExt};
use rel4::cap::{CapKind, Capability, Frame, Notification, ObjectType, Rights};
use rel4::memory::{self, Mapping, Owned, PAGE_SIZE, Slot, allocate};
use rel4::syscall::{Policy, set_policy};
use rel4::task::yield_now;
use rel4::{Env, KernelError, Result, stats};
use rel4_sys::extension::syscall_buffer::MAX_CAPACITY;

async fn frames(count: usize) -> Result<Vec<Owned<Frame>>> {
    try_join_all((0..count).map(|_| allocate())).await
}

#[rel4::test]
async fn five_hundred_in_one_task_make_one_batch(env: Env) -> Result<()> {
    require!(env.has_extensions(), "stock seL4 has no ring");
    let frames = frames(500).await?;
    let all = || join_all(frames.iter().map(|frame| frame.page_get_address()));
    // The first round grows the heap.
    all().await;
    let (before, first_entry) = (stats(), entries());
    let addresses = all().await;
    let (entries, after) = (entries() - first_entry, stats());
    assert_eq!(after.batches - before.batches, 1);
    assert_eq!(after.batched_requests - before.batched_requests, 500);
    assert!(entries < 20, "{entries} kernel entries");
    let by_trap = frames.iter().map(|frame| frame.page_get_address_blocking());
    assert_eq!(addresses, Vec::from_iter(by_trap));
    Ok(())
}

#[rel4::test]
async fn with_256_in_flight_a_hundred_syscalls_share_an_entry(env: Env) -> Result<()> {
    const PAGES: usize = 2048;
    require!(env.has_extensions(), "stock seL4 has no ring");
    let pages = try_join_all((0..PAGES).map(|_| memory::map(PAGE_SIZE))).await?;
    let remap = async |page: Mapping| page.unmap().await?.map().await;
    let mut remapped = Vec::with_capacity(PAGES);
    let mut in_flight = stream::iter(pages).map(remap).buffer_unordered(256);
    let before = entries();
    while let Some(page) = in_flight.next().await {
        remapped.push(page?);
    }
    let entries = entries() - before;
    assert!(
        entries * 100 <= 2 * PAGES as u64,
        "{entries} kernel entries"
    );
    Ok(())
}

#[rel4::test]
async fn each_of_many_tasks_gets_its_own_answer() -> Result<()> {
    let frames = frames(700).await?;
    under_each_policy(async || {
        let ask = |frame: &Owned<Frame>| rel4::spawn(frame.page_get_address());
        let tasks = Vec::from_iter(frames.iter().map(ask));
        for (task, frame) in tasks.into_iter().zip(&frames) {
            assert_eq!(task.await?, frame.page_get_address_blocking());
        }
        Ok(())
    })
    .await
}

/// Retypes take consecutive addresses, so those show how often each request ran, and in what order.
#[rel4::test]
async fn ten_rings_full_run_once_each_and_in_order(env: Env) -> Result<()> {
    const COUNT: usize = 10 * MAX_CAPACITY;
    under_each_policy(async || {
        let untyped = memory::allocate_untyped(25).await?;
        let slots = Result::<Vec<_>>::from_iter((0..COUNT).map(|_| Slot::new()))?;
        let retype =
            |slot: &Slot| untyped.untyped_retype(ObjectType::Page, 0, env.cspace(), slot.cptr(), 1);
        let mut pending = FuturesUnordered::from_iter(slots.iter().map(retype));
        let mut answers = 0;
        while let Some(answer) = pending.next().await {
            answer?;
            answers += 1;
            yield_now().await;
        }
        assert_eq!(answers, COUNT);
        let address = |slot: &Slot| slot.get::<Frame>().unwrap().page_get_address_blocking();
        let first = address(&slots[0])?;
        for (page, slot) in slots.iter().enumerate().step_by(7) {
            assert_eq!(address(slot)?, first + page * PAGE_SIZE);
        }
        Ok(())
    })
    .await
}

#[rel4::test]
async fn a_failure_cancels_nothing_behind_it() -> Result<()> {
    under_each_policy(async || {
        let source = allocate::<Notification>().await?;
        let (first, second) = (Slot::new()?, Slot::new()?);
        let copies = [
            (&second, first.path()),
            (&first, source.path()),
            (&first, source.path()),
            (&second, first.path()),
        ];
        let copy = |(slot, source): (&Slot, _)| slot.path().cnode_copy(source, Rights::all());
        let results = join_all(copies.map(copy)).await;
        let early = refusal(results[0]);
        assert!(matches!(early, KernelError::FailedLookup { .. }));
        assert_eq!(refusal(results[2]), KernelError::DeleteFirst);
        assert_eq!((results[1], results[3]), (Ok(()), Ok(())));
        Ok(())
    })
    .await
}

#[rel4::test]
async fn a_blocking_call_comes_after_what_is_queued() -> Result<()> {
    under_each_policy(async || {
        let source = allocate::<Notification>().await?;
        let (first, second) = (Slot::new()?, Slot::new()?);
        let queued = first.path().cnode_copy(source.path(), Rights::all());
        let trap = async {
            second
                .path()
                .cnode_copy_blocking(first.path(), Rights::all())
        };
        assert_eq!(join(queued, trap).await, (Ok(()), Ok(())));
        Ok(())
    })
    .await
}

#[rel4::test]
async fn an_always_ready_task_does_not_hold_up_syscalls() -> Result<()> {
    let frames = frames(100).await?;
    let busy = rel4::spawn(async {
        loop {
            yield_now().await;
        }
    });
    under_each_policy(async || {
        frames[0].page_get_address().await?;
        try_join_all(frames.iter().map(|frame| frame.page_get_address())).await?;
        Ok(())
    })
    .await?;
    busy.abort();
    Ok(())
}

#[rel4::test]
async fn a_loop_of_syscalls_lets_other_tasks_run() -> Result<()> {
    let frame = allocate::<Frame>().await?;
    under_each_policy(async || {
        let ran = Rc::new(Cell::new(false));
        let flag = ran.clone();
        rel4::spawn(async move { flag.set(true) });
        for _ in 0..1000 {
            frame.page_get_address().await?;
        }
        assert!(ran.get());
        Ok(())
    })
    .await
}

#[rel4::test]
async fn the_policy_says_which_core_does_the_work(env: Env) -> Result<()> {
    require!(env.has_extensions(), "stock seL4 has no ring");
    let frames = frames(100).await?;
    for policy in POLICIES {
        set_policy(policy);
        let before = stats();
        for _ in 0..10 {
            try_join_all(frames.iter().map(|frame| frame.page_get_address())).await?;
        }
        let after = stats();
        let offloaded = after.offloaded_requests - before.offloaded_requests;
        let entries = after.kernel_entries - before.kernel_entries;
        match policy {
            Policy::Trap => assert!(entries >= 1000 && offloaded == 0),
            Policy::OwnCore => assert_eq!(offloaded, 0),
            Policy::IdleCore => assert_eq!(offloaded > 0, env.cores() > 1),
            _ => {}
        }
    }
    Ok(())
}

#[rel4::test]
async fn a_future_acts_only_once_it_is_polled() -> Result<()> {
    under_each_policy(async || {
        let (source, slot) = (allocate::<Notification>().await?, Slot::new()?);
        let copy = || slot.path().cnode_copy(source.path(), Rights::all());
        drop(copy());
        assert_eq!(slot.kind(), CapKind::Null);
        assert_eq!(copy().now_or_never(), None);
        assert_eq!(slot.kind(), CapKind::Notification);
        Ok(())
    })
    .await
}

#[rel4::test]
async fn a_future_wakes_the_task_that_polled_it_last() -> Result<()> {
    let frame = allocate::<Frame>().await?;
    under_each_policy(async || {
        let mut moved = Box::pin(frame.page_get_address());
        assert_eq!(moved.as_mut().now_or_never(), None);
        assert_eq!(rel4::spawn(moved).await?, frame.page_get_address_blocking());
        Ok(())
    })
    .await
}

#[rel4::test]
async fn a_dropped_map_leaves_the_slots_next_object_alone(env: Env) -> Result<()> {
    memory::map_tables(SCRATCH, 2 * PAGE_SIZE).await?;
    under_each_policy(async || {
        let old = allocate::<Frame>().await?;
        let (stale, map) = (*old, old.page_map(env.vspace(), SCRATCH, Rights::READ));
        assert_eq!(map.now_or_never(), None);
        drop(old);
        memory::usage();
        let new = allocate::<Frame>().await?;
        assert_eq!(*new, stale);
        // This is refused for a frame that is mapped elsewhere.
        let next = SCRATCH + PAGE_SIZE;
        new.page_map(env.vspace(), next, Rights::READ).await?;
        memory::map_range(SCRATCH, PAGE_SIZE).await.map(drop)
    })
    .await
}

#[rel4::test]
async fn ten_thousand_dropped_allocations_all_come_back() -> Result<()> {
    leaks_nothing(async || {
        for _ in 0..20 {
            let mut submitted = Vec::from_iter((0..500).map(|_| Box::pin(allocate::<Frame>())));
            for allocation in &mut submitted {
                assert!(allocation.now_or_never().is_none());
            }
        }
        Ok(())
    })
    .await
}

#[rel4::test]
async fn a_mapping_dropped_at_any_step_comes_back() -> Result<()> {
    let drop_at_each_step = async || {
        for steps in 0.. {
            let mut mapping = pin!(async {
                let unmapped = memory::map(70 * PAGE_SIZE).await?.unmap().await?;
                unmapped.map().await
            });
            for _ in 0..steps {
                if let Some(done) = mapping.as_mut().now_or_never() {
                    return done.map(drop);
                }
                yield_now().await;
            }
        }
        unreachable!()
    };
    leaks_nothing(drop_at_each_step).await
}

#[rel4::test]
async fn aborted_tasks_give_back_what_they_were_allocating() -> Result<()> {
    let scenario = async || {
        let held = Rc::new(RefCell::new(Vec::new()));
        let hoard = |held: Rc<RefCell<Vec<_>>>| async move {
            while let Ok(frame) = allocate::<Frame>().await {
                held.borrow_mut().push(frame);
            }
        };
        let tasks = Vec::from_iter((0..50).map(|_| rel4::spawn(hoard(held.clone()))));
        while held.borrow().len() < 100 {
            yield_now().await;
        }
        tasks.iter().for_each(|task| task.abort());
        assert!(join_all(tasks).await.iter().all(Result::is_err));
        Ok(())
    };
    under_each_policy(async || leaks_nothing(scenario).await).await
}
