//! What a child does with shared memory.
#![allow(unsafe_code)]

use alloc::vec::Vec;
use rel4::ipc::{Client, Message, SharedMemory};
use rel4::{Env, Error, Resource, Result};

/// Makes shared memory until its quota is used up, and ends without letting go.
pub async fn exhaust() -> Result<()> {
    let mut all = Vec::new();
    let error = loop {
        match SharedMemory::new(8 << 20).await {
            Ok(memory) => all.push(memory),
            Err(error) => break error,
        }
    };
    assert_eq!((error, all.len()), (Error::OutOf(Resource::Memory), 8));
    core::mem::forget((all[0].map().await?, all));
    Ok(())
}

pub async fn write_through_read_only(env: Env) -> Result<()> {
    let mapping = env.granted_memory("table").await?.map().await?;
    // SAFETY: the page is mapped, and the store is meant to fault.
    unsafe { mapping.as_raw().cast::<u8>().write_volatile(1) };
    Ok(())
}

/// Adds the first byte of `table` to that of `sum`.
pub async fn use_granted(env: Env) -> Result<()> {
    assert!(matches!(
        env.granted_memory("other").await,
        Err(Error::NotFound(_))
    ));
    let [mut addend, mut total] = [[0], [0]];
    let (table, sum) = (
        env.granted_memory("table").await?,
        env.granted_memory("sum").await?.map().await?,
    );
    assert!(!table.is_writable());
    table.map().await?.read(0, &mut addend)?;
    sum.read(0, &mut total)?;
    sum.write(0, &[total[0] + addend[0]])
}

/// Opens four channels, and never looks at what the server has for it.
pub async fn take_no_transfers() -> Result<()> {
    let mut clients = Vec::new();
    for _ in 0..4 {
        let client = Client::connect("sharer").await?;
        client.send(&mut Message::new()).await?;
        clients.push(client);
    }
    core::future::pending().await
}
