//! Memory is limited by memory, and not by slots, tables or the heap's history.
#![allow(unsafe_code)]

use crate::support::{peer, succeeds};
use rel4::cap::{Frame, Rights};
use rel4::device::Mmio;
use rel4::memory::{self, PAGE_SIZE};
use rel4::{Env, KernelError, Result};

#[rel4::test]
async fn scattered_free_slots_serve_a_mapping() -> Result<()> {
    succeeds(peer("scatter-slots")).await
}

#[rel4::test]
async fn owned_frames_fill_a_child_and_their_holes_serve_the_heap() -> Result<()> {
    succeeds(peer("scatter-frames")).await
}

#[rel4::test]
async fn a_child_grows_a_vec_to_half_its_memory_and_then_maps_that() -> Result<()> {
    succeeds(peer("grow-vec").memory(8 << 20)).await
}

#[rel4::test]
async fn a_large_block_keeps_its_bytes_as_it_grows_and_shrinks() -> Result<()> {
    succeeds(peer("resize-block")).await
}

#[rel4::test]
async fn a_large_block_that_is_used_again_is_zeroed() -> Result<()> {
    succeeds(peer("zero-block")).await
}

#[rel4::test]
async fn one_retype_fills_consecutive_slots() -> Result<()> {
    succeeds(peer("retype-several")).await
}

#[rel4::test]
async fn the_same_addresses_take_a_large_frame_and_small_ones_in_turn() -> Result<()> {
    const START: usize = 0x8000_0000;
    const LARGE: usize = 2 << 20;
    let (vspace, rights) = (Env::get().vspace(), Rights::READ_WRITE);
    let last_page = START + LARGE - PAGE_SIZE;
    // SAFETY: the callers have a frame mapped there, to which no reference exists.
    let swap = |value: u32| unsafe { (last_page as *mut u32).replace(value) };

    memory::map_tables(START, LARGE).await?;
    let large = memory::allocate_large_frame().await?;
    // A map that is refused decides nothing.
    let misaligned = large.page_map(vspace, START + PAGE_SIZE, rights).await;
    assert_eq!(misaligned, Err(KernelError::AlignmentError.into()));
    large.page_map(vspace, START, rights).await?;
    assert_eq!((swap(1), swap(2)), (0, 1));
    let refused = memory::map_range(last_page, 1).await.err();
    assert_eq!(refused, Some(KernelError::DeleteFirst.into()));
    drop(large);

    memory::map_tables(START, LARGE).await?;
    let small = memory::allocate::<Frame>().await?;
    small.page_map(vspace, last_page, rights).await?;
    assert_eq!(swap(3), 0);
    assert_eq!(Mmio::map(*small).await?.read(0), 3);
    // A large frame must not take the table from under a small one.
    let large = memory::allocate_large_frame().await?;
    assert!(large.page_map(vspace, START, rights).await.is_err());
    assert_eq!(swap(4), 3);
    memory::map_range(START, PAGE_SIZE).await?.fill(1);
    Ok(())
}

#[rel4::test]
async fn a_block_that_grows_in_small_steps_is_not_moved_each_time() {
    const STEP: usize = 64 << 10;
    let (mut bytes, mut moves) = (alloc::vec![1u8; 8 << 20], 0);
    for _ in 0..64 {
        let before = bytes.as_ptr();
        bytes.reserve_exact(STEP);
        bytes.resize(bytes.len() + STEP, 1);
        moves += usize::from(bytes.as_ptr() != before);
    }
    assert!(moves <= 2, "{moves} moves");
    assert!(bytes.iter().step_by(PAGE_SIZE).all(|&byte| byte == 1));
}

mod slow {
    use super::*;
    use crate::support::leaks_nothing;
    use alloc::vec::Vec;

    #[rel4::test]
    async fn most_of_the_machine_is_mapped_at_once() -> Result<()> {
        let mut mapping = memory::map(400 << 20).await?;
        for (number, page) in mapping.chunks_mut(PAGE_SIZE).enumerate() {
            page[..8].copy_from_slice(&number.to_le_bytes());
        }
        for (number, page) in mapping.chunks(PAGE_SIZE).enumerate() {
            assert_eq!(page[..8], number.to_le_bytes());
        }
        Ok(())
    }

    #[rel4::test]
    async fn owned_frames_hold_160_mib_and_come_back() -> Result<()> {
        leaks_nothing(async || {
            let mut frames = Vec::new();
            for _ in 0..(160 << 20) / PAGE_SIZE {
                frames.push(memory::allocate::<Frame>().await?);
            }
            Ok(())
        })
        .await
    }
}
