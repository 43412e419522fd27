//! Accesses that must fault. Each function returns only if its access did not.
#![allow(unsafe_code)]

use core::hint::{black_box, spin_loop};
use core::sync::atomic::{AtomicBool, Ordering::SeqCst};
use futures_util::future::try_join;
use rel4::cap::{Frame, Rights};
use rel4::memory::{self, PAGE_SIZE};
use rel4::time::{Duration, sleep};
use rel4::{Env, Result, thread};

pub fn read(address: usize) -> u8 {
    // SAFETY: the address is mapped, or the fault ends the process.
    unsafe { (address as *const u8).read_volatile() }
}

pub async fn read_unmapped(address: usize) -> Result<()> {
    let mut mapping = memory::map_range(address, PAGE_SIZE).await?;
    mapping.fill(1);
    let _kept = mapping.unmap().await?;
    read(address);
    Ok(())
}

pub async fn read_dropped(address: usize) -> Result<()> {
    memory::map_range(address, PAGE_SIZE).await?.fill(1);
    // Any later syscall comes after the clean-up.
    memory::allocate::<Frame>().await?;
    read(address);
    Ok(())
}

pub async fn write_read_only(env: Env, address: usize) -> Result<()> {
    let frame = memory::allocate::<Frame>().await?;
    memory::map_tables(address, PAGE_SIZE).await?;
    frame.page_map(env.vspace(), address, Rights::READ).await?;
    assert_eq!(read(address), 0);
    // SAFETY: nothing else uses the page.
    unsafe { (address as *mut u8).write_volatile(1) };
    Ok(())
}

pub async fn execute_data(address: usize) -> Result<()> {
    const RETURN: u32 = 0x8067;
    let mut mapping = memory::map_range(address, PAGE_SIZE).await?;
    mapping[..4].copy_from_slice(&RETURN.to_le_bytes());
    // SAFETY: the page holds a function that only returns.
    unsafe { core::mem::transmute::<usize, extern "C" fn()>(address)() };
    Ok(())
}

/// Another core has the page in its TLB, and makes no syscall between that and its next read.
pub async fn read_stale(env: Env, address: usize) -> Result<()> {
    static TOUCHED: AtomicBool = AtomicBool::new(false);
    static UNMAPPED: AtomicBool = AtomicBool::new(false);
    let page = memory::map_range(address, PAGE_SIZE).await?;
    let neighbour = memory::map(PAGE_SIZE).await?;
    let reader = thread::Builder::new().core(env.cores() - 1);
    let reader = reader.spawn(async move || {
        read(address);
        TOUCHED.store(true, SeqCst);
        while !UNMAPPED.load(SeqCst) {
            spin_loop();
        }
        read(address);
    });
    let reader = reader.await?;
    while !TOUCHED.load(SeqCst) {
        sleep(Duration::from_millis(1)).await;
    }
    // Two, so that they go through the ring and share a shootdown.
    let _kept = try_join(page.unmap(), neighbour.unmap()).await?;
    UNMAPPED.store(true, SeqCst);
    reader.await;
    Ok(())
}

pub async fn overflow(body: fn() -> u8) -> Result<()> {
    // It lies just under the stack's guard, where a frame that leapt the guard would land.
    let _neighbour = memory::map(64 * PAGE_SIZE).await?;
    let thread = thread::Builder::new().stack(16 * PAGE_SIZE);
    thread.spawn_blocking(body).await?.await;
    Ok(())
}

/// Takes about twice the stack of [`overflow`].
pub fn recurse(depth: usize) -> u8 {
    let frame = [0; 256];
    match black_box((depth, &frame)) {
        (512, _) => 0,
        _ => recurse(depth + 1) ^ black_box(&frame)[0],
    }
}

pub fn huge_local() -> u8 {
    black_box(&[black_box(1); 32 * PAGE_SIZE])[7]
}
