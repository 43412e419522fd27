//! Checks of what the parent has set, from the inside.

use alloc::vec::Vec;
use rel4::cap::{Endpoint, Frame, Notification};
use rel4::device::{self, Mmio};
use rel4::ipc::{Client, Server};
use rel4::time::{Duration, Instant};
use rel4::{Env, Error, Resource, Result, memory, thread};

pub fn arguments(env: Env, arguments: &[&str]) {
    assert_eq!(env.name(), "ipc-peer");
    assert_eq!(
        arguments,
        ["two words", "", "größe", "7", &"x".repeat(10_000)]
    );
}

/// Counts in the granted frame for ever, and never gives up its core.
pub async fn spin(env: Env) -> Result<()> {
    let counter = Mmio::map(env.granted("frame")?).await?;
    loop {
        counter.write(0, counter.read(0).wrapping_add(1).max(1));
    }
}

/// Has 1 in the granted frame for many time slices, and 2 after them.
pub async fn work_a_while(env: Env) -> Result<()> {
    let state = Mmio::map(env.granted("frame")?).await?;
    state.write(0, 1);
    let start = Instant::now();
    while start.elapsed() < Duration::from_millis(60) {}
    state.write(0, 2);
    Ok(())
}

pub async fn ceiling(priority: u8) -> Result<()> {
    let spawn = |priority| {
        thread::Builder::new()
            .priority(priority)
            .spawn_blocking(|| ())
    };
    spawn(priority).await?.await;
    assert!(spawn(priority + 1).await.is_err());
    Ok(())
}

pub async fn budget(bytes: usize) -> Result<()> {
    const PIECE: usize = 64 << 10;
    let mut pieces = Vec::with_capacity(bytes / PIECE);
    let error = loop {
        match memory::map(PIECE).await {
            Ok(piece) => pieces.push(piece),
            Err(error) => break error,
        }
    };
    assert_eq!(error, Error::OutOf(Resource::Memory));
    // The rest is its heap, its stack and its rings.
    let mapped = pieces.len() * PIECE;
    assert!(
        mapped < bytes && mapped + (1 << 20) >= bytes,
        "{mapped} of {bytes}"
    );
    Ok(())
}

pub async fn grants(env: Env) -> Result<()> {
    let shared = Mmio::map(env.granted::<Frame>("frame")?).await?;
    shared.write(4, shared.read(0) + 1);
    env.granted::<Notification>("bell")?.signal();
    assert!(matches!(
        env.granted::<Endpoint>("bell"),
        Err(Error::InvalidInput(_))
    ));
    assert!(matches!(
        env.granted::<Frame>("other"),
        Err(Error::NotFound(_))
    ));
    Ok(())
}

pub async fn unprivileged(env: Env) {
    let refusals = [
        Server::listen("parent").err(),
        Server::listen("free").err(),
        Client::connect("parent").await.err(),
        env.spawn_process("ipc-peer").start().await.err(),
        env.irq_control().err(),
        device::frame(0x1000_0000).err(),
    ];
    assert_eq!(refusals, [Some(Error::Denied); 6]);
}
