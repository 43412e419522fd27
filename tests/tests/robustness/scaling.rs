//! Cost does not grow with what is idle. Under `icount` the clock counts instructions.
#![no_std]
#![no_main]

extern crate alloc;

use alloc::vec::Vec;
use rel4::Result;
use rel4::ipc::{Client, Message};
use rel4::memory::{self, Mapping, PAGE_SIZE};
use rel4::process::Builder;
use rel4::time::Instant;

/// The instructions of one `operation`, of all threads and the kernel, once it has warmed up.
async fn cost(rounds: u128, mut operation: impl AsyncFnMut() -> Result<()>) -> Result<u128> {
    let mut start = Instant::now();
    for round in 0..2 * rounds {
        if round == rounds {
            start = Instant::now();
        }
        operation().await?;
    }
    Ok(start.elapsed().as_nanos() / rounds)
}

#[track_caller]
fn assert_flat(few: u128, many: u128) {
    rel4::println!("{few} instructions among few, {many} among many");
    assert!(4 * many <= 5 * few);
}

#[rel4::test]
async fn a_call_beside_idle_channels() -> Result<()> {
    /// All that one process may have.
    const CHANNELS: usize = 256;
    let server = Builder::new("robustness-peer")
        .arg("echo")
        .arg(2)
        .arg(PAGE_SIZE);
    let _server = server.serves("echo").start().await?;
    let (client, mut idle) = (Client::connect("echo").await?, Vec::new());
    let call = async || client.call(&mut Message::new()).await;
    let few = cost(1000, call).await?;
    for _ in 1..CHANNELS {
        let client = Client::connect("echo").await?;
        client.call(&mut Message::new()).await?;
        idle.push(client);
    }
    assert_flat(few, cost(1000, call).await?);
    Ok(())
}

/// Pages with `count` holes of one page between them.
async fn holes(count: usize) -> Result<Vec<Mapping>> {
    let mut pages = Vec::new();
    for _ in 0..2 * count {
        pages.push(memory::map(PAGE_SIZE).await?);
    }
    Ok(pages.into_iter().step_by(2).collect())
}

#[rel4::test]
async fn a_map_among_holes() -> Result<()> {
    let mut costs = Vec::new();
    for count in [200, 2000] {
        let _pages = holes(count).await?;
        // One that fits each hole, and one that fits none.
        for pages in [1, 4] {
            costs.push(cost(100, async || memory::map(pages * PAGE_SIZE).await.map(drop)).await?);
        }
    }
    assert_flat(costs[0], costs[2]);
    assert_flat(costs[1], costs[3]);
    Ok(())
}

#[rel4::test]
async fn a_service_copies_a_byte_vector_in_bulk_at_any_depth() -> Result<()> {
    const BYTES: usize = 32 << 10;
    #[rel4::service]
    trait Sink {
        async fn take(&self, tagged: (u8, Option<Vec<u8>>)) -> usize;
    }
    impl Sink for () {
        async fn take(&self, (_, bytes): (u8, Option<Vec<u8>>)) -> usize {
            bytes.map_or(0, |bytes| bytes.len())
        }
    }
    let server = rel4::spawn(SinkServer::serve("sink", ()));
    let sink = SinkClient::connect("sink").await?;
    let mut vectors = alloc::vec![alloc::vec![1; BYTES]; 20];
    let call = async || {
        sink.take((0, vectors.pop()))
            .await
            .map(|length| assert_eq!(length, BYTES))
    };
    let instructions = cost(10, call).await?;
    rel4::println!("{instructions} instructions for {BYTES} bytes");
    assert!(instructions <= 60_000 || cfg!(debug_assertions));
    server.abort();
    Ok(())
}
