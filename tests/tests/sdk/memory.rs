//! Owned mappings, the allocators and the heap.

use crate::support::{SCRATCH, in_every_way, leaks_nothing, refusal};
use alloc::boxed::Box;
use alloc::collections::BTreeSet;
use alloc::vec;
use alloc::vec::Vec;
use futures_util::future::{join_all, try_join_all};
use rel4::cap::{Endpoint, Frame, Rights, Tcb};
use rel4::device;
use rel4::memory::{self, Mapping, PAGE_SIZE, SDK_BASE, Slot, allocate};
use rel4::{Env, Error, KernelError, Result, thread};

/// Gives each page a content of its own, after checking that it had none.
fn stamp(mapping: &mut Mapping, seed: usize) {
    for (number, page) in (seed..).zip(mapping.chunks_mut(PAGE_SIZE)) {
        let end = page.last_chunk_mut().unwrap();
        assert_eq!(*end, [0; 8]);
        *end = (!number).to_le_bytes();
    }
}

fn is_stamped(mapping: &Mapping, seed: usize) -> bool {
    let mut pages = (seed..).zip(mapping.chunks(PAGE_SIZE));
    pages.all(|(number, page)| page.ends_with(&(!number).to_le_bytes()))
}

#[rel4::test]
async fn a_mapping_starts_zeroed_and_keeps_its_bytes_while_unmapped() -> Result<()> {
    in_every_way(async || {
        let mut mapping = memory::map(65 * PAGE_SIZE + 1).await?;
        assert_eq!(mapping.len(), 66 * PAGE_SIZE);
        stamp(&mut mapping, 0);
        let address = mapping.address();
        let mapping = mapping.unmap().await?.map().await?;
        assert!(mapping.address() == address && is_stamped(&mapping, 0));
        Ok(())
    })
    .await
}

#[rel4::test]
async fn a_mapping_larger_than_the_ring_reads_back() -> Result<()> {
    leaks_nothing(async || {
        let mut mapping = memory::map(1500 * PAGE_SIZE).await?;
        stamp(&mut mapping, 0);
        assert!(is_stamped(&mapping, 0));
        Ok(())
    })
    .await
}

#[rel4::test]
async fn a_mapping_is_physically_consecutive_for_256_kib() -> Result<()> {
    let mapping = memory::map(256 << 10).await?;
    let (first, last) = (mapping.physical_address(0).await?, mapping.len() - 1);
    assert_eq!(mapping.physical_address(last).await?, first + last);
    let beyond = mapping.physical_address(last + 1).await;
    assert!(matches!(beyond, Err(Error::InvalidInput(_))));
    Ok(())
}

#[rel4::test]
async fn map_range_makes_tables_of_both_levels() -> Result<()> {
    // Across the boundary of two gigabytes that nothing has used.
    const START: usize = (12 << 30) - 2 * PAGE_SIZE;
    in_every_way(async || {
        let mut mapping = memory::map_range(START, 4 * PAGE_SIZE).await?;
        assert_eq!(mapping.as_ptr().addr(), START);
        stamp(&mut mapping, 0);
        assert!(is_stamped(&mapping, 0));
        Ok(())
    })
    .await
}

#[rel4::test]
async fn tasks_that_need_the_same_table_share_it() -> Result<()> {
    let map = |page| memory::map_range((14 << 30) + page * PAGE_SIZE, PAGE_SIZE);
    let mut mappings = try_join_all((0..40).map(map)).await?;
    for (seed, mapping) in mappings.iter_mut().enumerate() {
        stamp(mapping, seed);
    }
    // The one that made the tables goes first.
    mappings.remove(0);
    memory::usage();
    assert!(
        (1..)
            .zip(&mappings)
            .all(|(seed, mapping)| is_stamped(mapping, seed))
    );
    Ok(())
}

#[rel4::test]
async fn map_range_leaves_pages_in_use_alone() -> Result<()> {
    in_every_way(async || {
        let mut middle = memory::map_range(SCRATCH + PAGE_SIZE, PAGE_SIZE).await?;
        stamp(&mut middle, 5);
        let over = memory::map_range(SCRATCH, 3 * PAGE_SIZE).await;
        assert_eq!(refusal(over), KernelError::DeleteFirst);
        memory::map_range(SCRATCH, PAGE_SIZE).await?;
        memory::map_range(SCRATCH + 2 * PAGE_SIZE, PAGE_SIZE).await?;

        let code = stamp as *const () as usize / PAGE_SIZE * PAGE_SIZE;
        let over = memory::map_range(code, PAGE_SIZE).await;
        assert_eq!(refusal(over), KernelError::DeleteFirst);
        assert!(is_stamped(&middle, 5));
        Ok(())
    })
    .await
}

#[rel4::test]
async fn map_range_works_where_a_large_frame_has_been(env: Env) -> Result<()> {
    const ADDRESS: usize = SCRATCH + (16 << 20);
    memory::map_tables(SCRATCH, PAGE_SIZE).await?;
    let large = memory::allocate_large_frame().await?;
    large.page_map(env.vspace(), ADDRESS, Rights::READ).await?;
    let over = memory::map_range(ADDRESS, PAGE_SIZE).await;
    assert_eq!(refusal(over), KernelError::DeleteFirst);
    drop(large);
    stamp(&mut memory::map_range(ADDRESS, PAGE_SIZE).await?, 0);
    Ok(())
}

#[rel4::test]
async fn bad_sizes_and_addresses_are_refused() {
    let errors = [
        memory::map(0).await.err(),
        memory::map_range(SCRATCH, 0).await.err(),
        memory::map_range(0, 1).await.err(),
        memory::map_range(SCRATCH + 1, 1).await.err(),
        memory::map_range(SCRATCH, usize::MAX).await.err(),
        memory::map_range(SDK_BASE - PAGE_SIZE, PAGE_SIZE + 1)
            .await
            .err(),
        memory::map_tables(usize::MAX, 2).await.err(),
        memory::map_tables(1 << 38, 1).await.err(),
        memory::allocate_untyped(3).await.err(),
        memory::allocate_untyped(usize::MAX).await.err(),
        memory::allocate_cnode(usize::MAX).await.err(),
        memory::allocate_cnode(0).await.err(),
    ];
    for (case, error) in errors.into_iter().enumerate() {
        assert!(
            matches!(error, Some(Error::InvalidInput(_))),
            "{case}: {error:?}"
        );
    }
}

#[rel4::test]
async fn only_device_memory_is_found_as_such() -> Result<()> {
    let clock = device::find(rel4_sys::hardware::rtc::COMPATIBLE)?[0];
    let frame = device::frame(clock.address + 4)?;
    assert_eq!(frame.page_get_address().await?, clock.address);
    assert_eq!(device::frame(clock.address), Ok(frame));
    let ram = memory::map(1).await?.physical_address(0).await?;
    for address in [ram, usize::MAX] {
        assert_eq!(
            device::frame(address),
            Err(Error::NotFound("device memory"))
        );
    }
    assert_eq!(device::find("no,such-device")?, []);
    Ok(())
}

#[rel4::test]
async fn what_is_freed_is_used_again() -> Result<()> {
    let (mut slots, mut frames, mut addresses) =
        <(BTreeSet<_>, BTreeSet<_>, BTreeSet<_>)>::default();
    for _ in 0..100 {
        let mut mapping = memory::map(PAGE_SIZE).await?;
        stamp(&mut mapping, 0);
        slots.insert(Slot::new()?.cptr());
        frames.insert(mapping.physical_address(0).await?);
        addresses.insert(mapping.address());
    }
    let distinct = [slots.len(), frames.len(), addresses.len()];
    assert!(distinct.iter().all(|&count| count < 10), "{distinct:?}");
    Ok(())
}

#[rel4::test]
async fn objects_of_every_size_come_back() -> Result<()> {
    leaks_nothing(async || {
        let before = memory::usage();
        let _objects = (
            allocate::<Endpoint>().await?,
            allocate::<Tcb>().await?,
            allocate::<Frame>().await?,
            memory::allocate_cnode(10).await?,
            memory::allocate_large_frame().await?,
            memory::allocate_untyped(22).await?,
        );
        let bytes = [4, 11, 12, 15, 21, 22].map(|bits| 1 << bits);
        let taken = before.free_memory - memory::usage().free_memory;
        assert_eq!(taken, bytes.iter().sum());
        Ok(())
    })
    .await
}

#[rel4::test]
async fn the_heap_grows_while_syscalls_are_queued() -> Result<()> {
    let (frame, before) = (allocate::<Frame>().await?, memory::usage());
    let grow = async |size: usize| {
        let address = frame.page_get_address().await;
        (address, vec![size as u8; size << 16])
    };
    let results = join_all((1..=16).map(grow)).await;
    for (size, (address, buffer)) in (1..).zip(&results) {
        assert_eq!(*address, frame.page_get_address_blocking());
        assert!(buffer.iter().step_by(1021).all(|&byte| byte == size));
    }
    assert!(before.free_memory - memory::usage().free_memory >= 2 << 20);
    // Large blocks give their memory back.
    drop(results);
    assert!(before.free_memory - memory::usage().free_memory <= 1 << 20);
    Ok(())
}

#[rel4::test]
async fn the_heap_honours_a_large_alignment() {
    #[repr(align(8192))]
    struct Aligned(#[expect(dead_code)] u8);
    let boxes = [1, 2, 3].map(|byte| core::hint::black_box(Box::new(Aligned(byte))));
    assert!(
        boxes
            .iter()
            .all(|aligned| (&raw const **aligned).is_aligned())
    );
}

#[rel4::test]
async fn threads_allocate_side_by_side(env: Env) -> Result<()> {
    let work = async |seed: usize| -> Result<()> {
        let mut buffers = Vec::new();
        for round in 1..20 {
            let mut mapping = memory::map(round * PAGE_SIZE).await?;
            stamp(&mut mapping, seed);
            buffers.push(vec![seed; round * 300]);
            assert!(is_stamped(&mapping.unmap().await?.map().await?, seed));
        }
        assert!(buffers.iter().flatten().all(|&word| word == seed));
        Ok(())
    };
    let spawn = |id: usize| {
        let builder = thread::Builder::new().core(id % env.cores());
        builder.spawn(move || work(id << 20))
    };
    let threads = try_join_all((0..4).map(spawn)).await?;
    try_join_all(threads).await.map(drop)
}

#[rel4::test]
#[should_panic(expected = "no slot 16 in a CNode of 4 bits")]
async fn a_cnode_gives_only_its_own_slots() {
    let cnode = memory::allocate_cnode(4).await.unwrap();
    assert_ne!(cnode.slot(15), cnode.slot(16));
}
