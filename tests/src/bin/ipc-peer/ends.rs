//! Ways for a process to end.
#![allow(unsafe_code)]

use alloc::vec;
use core::future::pending;
use core::mem::forget;
use rel4::cap::{Endpoint, Frame, Notification, Rights};
use rel4::ipc::{Client, Server};
use rel4::{Env, Result, memory, thread};

/// Reads from an address that this process has not mapped, on a thread other than its main one.
pub async fn read(address: usize) -> Result<()> {
    // SAFETY: the load faults, and the thread never goes on.
    let load = move || unsafe { (address as *const u8).read_volatile() };
    thread::Builder::new().spawn_blocking(load).await?.await;
    Ok(())
}

/// Writes to a frame that it may only read.
pub async fn write_grant(env: Env) -> Result<()> {
    const ADDRESS: usize = 0x2000_0000;
    memory::map_tables(ADDRESS, 1).await?;
    let frame = env.granted::<Frame>("frame")?;
    frame
        .page_map(env.vspace(), ADDRESS, Rights::READ_WRITE)
        .await?;
    // SAFETY: the frame is mapped there, and nothing refers to it.
    unsafe {
        assert_eq!((ADDRESS as *const u32).read_volatile(), 42);
        (ADDRESS as *mut u32).write_volatile(0);
    }
    Ok(())
}

pub fn illegal_instruction() {
    #[cfg(target_arch = "riscv64")]
    // SAFETY: it faults, and the thread never goes on.
    unsafe {
        core::arch::asm!("unimp");
    }
}

/// Makes some of everything and frees none of it. Then it exits, faults, or waits to be killed.
pub async fn litter(env: Env, end: &str) -> Result<()> {
    forget(vec![1u8; 500_000]);
    forget(memory::map(300_000).await?);
    forget(memory::allocate::<Endpoint>().await?);
    forget(Server::listen("litter")?);
    forget(Client::connect("litter").await?);
    forget(Client::connect("parent").await?.buffer(5000).await?);
    for core in 0..env.cores().min(2) {
        let connect = async || {
            let _client = Client::connect("parent").await;
            pending::<()>().await;
        };
        drop(thread::Builder::new().core(core).spawn(connect).await?);
    }
    rel4::spawn_blocking(|| ()).await?;
    env.granted::<Notification>("done")?.signal();
    match end {
        "exit" => rel4::process::exit(3),
        "fault" => illegal_instruction(),
        _ => pending().await,
    }
    Ok(())
}
