//! A memory server. Client threads queue requests to allocate and free pages, and the server maps
//! and unmaps them: one trap at a time, or with many syscalls in flight.
#![no_std]
#![no_main]
#![forbid(unsafe_code)]

extern crate alloc;

mod client;
mod server;

use alloc::vec::Vec;
use rel4::{Env, Result, println, thread};
use server::{Mode, Server};

const CLIENTS: usize = 2;
const PAGES_PER_CLIENT: usize = 4096;
const PAIRS: f64 = (CLIENTS * PAGES_PER_CLIENT) as f64;

/// What one map and unmap pair cost.
struct Cost {
    /// The server's time.
    micros: f64,
    /// On all cores, the queue's wake-ups included.
    kernel_entries: f64,
}

#[rel4::main]
async fn main(env: Env) -> Result<()> {
    let mut server = Server::new(CLIENTS * PAGES_PER_CLIENT).await?;
    let (start, rounds) = async_channel::unbounded();
    let mut clients = Vec::new();
    for id in 0..CLIENTS {
        let (queue, rounds) = (server.queue(), rounds.clone());
        let builder = thread::Builder::new()
            .name("client")
            .core((id + 1) % env.cores());
        clients.push(
            builder
                .spawn(move || client::run(id, PAGES_PER_CLIENT, queue, rounds))
                .await?,
        );
    }
    let mut measure = async |mode| -> Result<Cost> {
        let before = rel4::stats();
        for _ in 0..CLIENTS {
            start.send(()).await.expect("the clients are running");
        }
        let time = server.serve(2 * CLIENTS, mode).await?;
        let entries = rel4::stats().kernel_entries - before.kernel_entries;
        Ok(Cost {
            micros: time.as_secs_f64() * 1e6 / PAIRS,
            kernel_entries: entries as f64 / PAIRS,
        })
    };

    // The first round grows the heap.
    measure(Mode::Async { in_flight: 512 }).await?;
    println!(
        "cores: {}, backend: {:?}, map+unmap pairs in each row: {PAIRS}",
        env.cores(),
        thread::backend()
    );
    if !env.has_extensions() {
        println!("stock seL4 traps for every call, and does not count its entries");
    }
    println!("mode   in flight  us/pair  speed-up  entries/pair  entries/syscall");
    let sync = measure(Mode::Sync).await?;
    let print_row = |mode: &str, in_flight: usize, cost: &Cost| {
        let Cost {
            micros,
            kernel_entries,
        } = cost;
        let (speed_up, per_syscall) = (sync.micros / micros, kernel_entries / 2.0);
        println!(
            "{mode:5}  {in_flight:9}  {micros:7.2}  {speed_up:7.2}x  {kernel_entries:12.4}  {per_syscall:15.4}"
        );
    };
    print_row("sync", 1, &sync);
    for in_flight in (0..=9).map(|bits| 1 << bits) {
        print_row(
            "async",
            in_flight,
            &measure(Mode::Async { in_flight }).await?,
        );
    }

    start.close();
    for client in clients {
        client.await;
    }
    Ok(())
}
