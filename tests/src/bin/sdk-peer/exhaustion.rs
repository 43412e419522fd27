//! Runs out of one resource, checks the error, frees it, and goes on.

use alloc::vec;
use alloc::vec::Vec;
use futures_util::future::poll_immediate;
use rel4::cap::{Endpoint, Frame};
use rel4::memory::{self, PAGE_SIZE, Slot, allocate};
use rel4::sel4::Message;
use rel4::task::yield_now;
use rel4::time::{Duration, sleep};
use rel4::{Error, Resource, Result, thread};

/// Makes things until that fails, twice over: the second round must get as far as the first.
async fn exhaust<T>(resource: Resource, make: impl AsyncFn() -> Result<T>) {
    // The heap cannot grow once memory is gone.
    let mut held = Vec::with_capacity(2048);
    let mut counts = [0; 2];
    for count in &mut counts {
        let error = loop {
            match make().await {
                Ok(thing) => held.push(thing),
                Err(error) => break error,
            }
        };
        assert_eq!(error, Error::OutOf(resource));
        *count = held.len();
        held.clear();
    }
    assert!(counts[0] > 0 && counts[1] >= counts[0], "{counts:?}");
}

pub async fn memory() -> Result<()> {
    exhaust(Resource::Memory, async || memory::map(16 * PAGE_SIZE).await).await;
    exhaust(Resource::Memory, async || memory::map(PAGE_SIZE).await).await;
    exhaust(Resource::Memory, allocate::<Frame>).await;
    // The small blocks are joined again.
    exhaust(Resource::Memory, async || {
        memory::allocate_untyped(18).await
    })
    .await;
    Ok(())
}

fn reserve(bytes: usize) -> Result<Vec<u8>> {
    let mut buffer = Vec::new();
    let reserved = buffer.try_reserve_exact(bytes);
    reserved.map_err(|_| Error::OutOf(Resource::Memory))?;
    Ok(buffer)
}

fn fill_heap(blocks: &mut Vec<Vec<u8>>) {
    for bytes in [8192, 512, 32, 1] {
        blocks.extend(core::iter::from_fn(|| reserve(bytes).ok()));
    }
}

pub async fn heap() -> Result<()> {
    assert!(reserve(1 << 30).is_err());
    // That failure has not used up the memory.
    memory::map(64 * PAGE_SIZE).await?;
    exhaust(Resource::Memory, async || reserve(10_000)).await;
    Ok(())
}

pub async fn slots() -> Result<()> {
    exhaust(Resource::Slots, async || Slot::new()).await;
    exhaust(Resource::Slots, allocate::<Endpoint>).await;
    // Mappings have slots of their own.
    let _all = Vec::from_iter(core::iter::from_fn(|| Slot::new().ok()));
    memory::map(PAGE_SIZE).await.map(drop)
}

pub async fn with_threads() -> Result<()> {
    for _ in 0..2 {
        let (stop, stopped) = async_channel::bounded::<()>(1);
        let mut threads = Vec::new();
        let error = loop {
            let stopped = stopped.clone();
            let wait = async move || stopped.recv().await;
            match thread::Builder::new().spawn(wait).await {
                Ok(thread) => threads.push(thread),
                Err(error) => break error,
            }
        };
        assert_eq!(error, Error::OutOf(Resource::Memory));
        assert!(!threads.is_empty());
        drop(stop);
        for thread in threads {
            assert!(thread.await.is_err());
        }
    }
    Ok(())
}

/// With the heap full, frees memory page by page, and each time starts as many plain calls as fit.
pub async fn with_calls() -> Result<()> {
    const PAGES: usize = 128;
    let endpoint = allocate::<Endpoint>().await?;
    let mut pages = Vec::with_capacity(PAGES);
    while pages.len() < PAGES {
        pages.push(allocate::<Frame>().await?);
    }
    let mut messages = vec![Message::new(); 4 * PAGES];
    let (mut calls, mut blocks) = (Vec::with_capacity(4 * PAGES), Vec::with_capacity(8192));
    let mut messages = messages.iter_mut();
    fill_heap(&mut blocks);
    while pages.pop().is_some() {
        let error = loop {
            let mut call = endpoint.call(messages.next().expect("fewer fit"));
            yield_now().await;
            match poll_immediate(&mut call).await {
                None => calls.push(call),
                Some(outcome) => break outcome,
            }
        };
        assert_eq!(error, Err(Error::OutOf(Resource::Memory)));
    }
    assert!(calls.len() > PAGES, "{}", calls.len());
    fill_heap(&mut blocks);
    drop(calls);
    // Their memory is back at once.
    assert!(memory::usage().free_memory > PAGES / 4 * PAGE_SIZE);
    Ok(())
}

/// With the heap full, frees memory page by page until a thread starts. That thread must then run.
pub async fn before_a_thread() -> Result<()> {
    let mut pages = Vec::with_capacity(256);
    while pages.len() < pages.capacity() {
        pages.push(memory::map(PAGE_SIZE).await?);
    }
    let mut blocks = Vec::with_capacity(8192);
    // It allocates its name, so it is made while there is room.
    let builders = vec![thread::Builder::new().stack(128 << 10); pages.len()];
    // The first spawn finds a detached thread to free.
    let detached = thread::Builder::new().stack(128 << 10);
    drop(detached.spawn_blocking(|| ()).await?);
    sleep(Duration::from_millis(2)).await;
    fill_heap(&mut blocks);
    for (refusals, builder) in builders.into_iter().enumerate() {
        match builder.spawn(async || rel4::stats().heap_bytes).await {
            Ok(thread) => {
                assert!(thread.await > 0);
                assert!(refusals > 0);
                return Ok(());
            }
            Err(error) => assert_eq!(error, Error::OutOf(Resource::Memory)),
        }
        pages.pop();
    }
    panic!("no thread started");
}
