//! Random numbers.

use crate::support::{entries, peer, require, succeeds};
use alloc::collections::BTreeSet;
use alloc::vec;
use alloc::vec::Vec;
use futures_util::future::join_all;
use rel4::device::virtio;
use rel4::ipc::SharedMemory;
use rel4::{Env, Error, Result, random, thread};

async fn has_device() -> Result<bool> {
    Ok(!virtio::find_all(virtio::ENTROPY).await?.is_empty())
}

fn draw() -> [u8; 16] {
    let mut bytes = [0; 16];
    random::fill(&mut bytes).expect("the machine has a source");
    bytes
}

#[rel4::test]
async fn there_are_numbers_only_with_the_device_which_stays_free() -> Result<()> {
    let outcomes = (random::fill(&mut [0]), getrandom::getrandom(&mut [0]));
    if !has_device().await? {
        let no_source = Error::NotFound("source of random numbers");
        let unsupported = getrandom::Error::UNSUPPORTED;
        assert_eq!(outcomes, (Err(no_source), Err(unsupported)));
        return succeeds(peer("has-no-random-numbers")).await;
    }
    assert_eq!(outcomes, (Ok(()), Ok(())));
    virtio::find(virtio::ENTROPY).await.map(drop)
}

#[rel4::test]
async fn a_request_of_any_length_is_filled_to_its_end() -> Result<()> {
    require!(has_device().await?, "no virtio-rng");
    for length in (0..300).step_by(7).chain([128, 129, 5000]) {
        let (mut bytes, mut ones) = (vec![0; length], vec![0; length]);
        // A given bit stays 0 with a chance of 2^-64.
        for _ in 0..64 {
            getrandom::getrandom(&mut bytes).expect("the machine has a source");
            (ones.iter_mut().zip(&bytes)).for_each(|(ones, byte)| *ones |= byte);
        }
        assert_eq!(ones, vec![u8::MAX; length]);
    }
    Ok(())
}

#[rel4::test]
async fn no_two_threads_or_children_draw_the_same_bytes(env: Env) -> Result<()> {
    require!(has_device().await?, "no virtio-rng");
    let mut threads = Vec::new();
    for index in 0..4 {
        let builder = thread::Builder::new().core(index % env.cores());
        let draw_many = || Vec::from_iter((0..200).map(|_| draw()));
        threads.push(builder.spawn_blocking(draw_many).await?);
    }
    let mut drawn = BTreeSet::from_iter(join_all(threads).await.concat());
    let memory = SharedMemory::new(16).await?;
    // One builder, as a supervisor has for its restarts.
    let child = peer("draw").grant_memory("drawn", &memory);
    for _ in 0..3 {
        succeeds(child.clone()).await?;
        let mut bytes = [0; 16];
        memory.map().await?.read(0, &mut bytes)?;
        drawn.extend([bytes, draw()]);
    }
    assert_eq!(drawn.len(), 4 * 200 + 3 * 2);
    Ok(())
}

#[rel4::test]
async fn drawing_takes_no_kernel_entry(env: Env) -> Result<()> {
    require!(has_device().await?, "no virtio-rng");
    require!(env.has_extensions(), "only our kernel counts its entries");
    let before = entries();
    (0..1000).for_each(|_| _ = draw());
    assert!(entries() - before < 100);
    Ok(())
}
