//! Uses of memory that depend on how much the process has, or on what it has done before.

use alloc::boxed::Box;
use alloc::vec::Vec;
use core::hint::black_box;
use futures_util::future::{join, try_join_all};
use rel4::cap::{CapKind, Frame, Notification, ObjectType};
use rel4::memory::{self, PAGE_SIZE, Slot};
use rel4::time::{Duration, sleep};
use rel4::{Env, Error, Resource, Result};

const MIB: usize = 1 << 20;

fn drop_every_other<T>(items: &mut Vec<T>) {
    let mut keep = false;
    items.retain(|_| {
        keep = !keep;
        keep
    });
}

pub async fn scatter_slots() -> Result<()> {
    let mut slots = Vec::with_capacity(memory::usage().free_slots);
    slots.extend(core::iter::from_fn(|| Slot::new().ok()));
    assert_eq!(Slot::new().err(), Some(Error::OutOf(Resource::Slots)));
    drop_every_other(&mut slots);
    memory::map(memory::usage().free_memory * 3 / 4)
        .await?
        .fill(1);
    Ok(())
}

pub async fn scatter_frames() -> Result<()> {
    let mut frames = Vec::with_capacity(memory::usage().free_memory / PAGE_SIZE);
    let error = loop {
        match memory::allocate::<Frame>().await {
            Ok(frame) => frames.push(frame),
            Err(error) => break error,
        }
    };
    assert_eq!(error, Error::OutOf(Resource::Memory));
    assert!(frames.len() * PAGE_SIZE > 6 * MIB);
    drop_every_other(&mut frames);
    black_box(alloc::vec![1u8; 2 * MIB]);
    Ok(())
}

pub async fn grow_vec() -> Result<()> {
    let (mut bytes, mut small) = (Vec::new(), Vec::new());
    for page in 0..4 * MIB / PAGE_SIZE {
        bytes.extend_from_slice(&[page as u8; PAGE_SIZE]);
        small.push(black_box(Box::new([page; 8])));
    }
    for (page, bytes) in bytes.chunks(PAGE_SIZE).enumerate() {
        assert_eq!((bytes[0], bytes[PAGE_SIZE - 1]), (page as u8, page as u8));
        assert_eq!(*small[page], [page; 8]);
    }
    drop(bytes);
    memory::map(4 * MIB).await?.fill(1);
    Ok(())
}

pub fn resize_block() -> Result<()> {
    // Its length is prime, so that a page in the wrong place shows.
    let pattern = Vec::from_iter((0..4099).map(|index: usize| (index % 251) as u8));
    let mut block = Vec::<u8>::new();
    // Across the size from which a block has its own pages, and on both sides of a page's end.
    for size in [
        1000,
        300_000,
        MIB - 1,
        MIB,
        MIB + 1,
        3 * MIB,
        2 * MIB - 40,
        256 << 10,
        2 * MIB,
        5000,
    ] {
        block.truncate(size);
        block.shrink_to_fit();
        block.reserve_exact(size - block.len());
        // A size that cannot be had leaves the block as it is.
        assert!(block.try_reserve_exact(64 * MIB).is_err());
        while block.len() < size {
            let rest = &pattern[block.len() % pattern.len()..];
            block.extend_from_slice(&rest[..rest.len().min(size - block.len())]);
        }
        let mut chunks = black_box(&block).chunks(pattern.len());
        assert!(
            chunks.all(|chunk| pattern.starts_with(chunk)),
            "at {size} bytes"
        );
    }
    Ok(())
}

pub fn zero_block() -> Result<()> {
    // A freed block serves a slightly smaller one, or one that ends later in the same page.
    for size in [
        MIB,
        MIB,
        MIB + 2000,
        MIB - 50_000,
        MIB,
        300_000,
        300_000,
        5000,
        5000,
    ] {
        let mut block = black_box(alloc::vec![0u8; size]);
        assert!(
            block
                .chunks(PAGE_SIZE)
                .all(|page| [0; PAGE_SIZE].starts_with(page)),
            "at {size} bytes"
        );
        block.fill(0xff);
        black_box(block);
    }
    Ok(())
}

pub async fn retype_several(env: Env) -> Result<()> {
    let untyped = memory::allocate_untyped(12).await?;
    // The second time the slots have been used before.
    for _ in 0..2 {
        let (mut slots, mut mappings) = (Vec::new(), Vec::new());
        for _ in 0..8 {
            slots.push(Slot::new()?);
            // The SDK's own slots do not come between the program's.
            mappings.push(memory::map(PAGE_SIZE).await?);
        }
        let first = slots[0].cptr();
        assert!(slots.iter().map(Slot::cptr).eq(first..first + 8));
        let retype =
            |count| untyped.untyped_retype(ObjectType::Endpoint, 0, env.cspace(), first, count);
        assert!(retype(9).await.is_err(), "the ninth slot has no owner");
        retype(8).await?;
        assert!(slots.iter().all(|slot| slot.kind() == CapKind::Endpoint));
        drop((slots, mappings));
        memory::usage();
    }
    Ok(())
}

pub async fn many_jobs() -> Result<()> {
    let baton = memory::allocate::<Notification>().await?;
    let signal = *baton;
    let jobs = (0..200).map(|number| {
        rel4::spawn_blocking(move || {
            signal.wait_blocking();
            signal.signal();
            number
        })
    });
    let release = async {
        sleep(Duration::from_millis(2)).await;
        // The helpers have left memory for the rest of the program.
        black_box(alloc::vec![1u8; MIB / 2]);
        baton.signal();
    };
    let (numbers, ()) = join(try_join_all(jobs), release).await;
    assert!(numbers?.into_iter().eq(0..200));
    Ok(())
}
