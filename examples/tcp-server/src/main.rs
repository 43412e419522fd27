//! An echo server, beside the network stack's process: `./x run tcp-server --port 7000`.
//!
//! With `--sync` it has a thread for each connection instead of a task. With `--counters`, which is
//! for the benchmark, the first connection answers each byte with the count of kernel entries.
#![no_std]
#![no_main]
#![forbid(unsafe_code)]

mod tasks;
mod threads;

use rel4::{Env, Error, println, thread};
use rel4_net::{Result, stack};
use rel4_sys::tool::bundle::GUEST_PORT;

/// The most bytes that a connection echoes at a time.
const CHUNK: usize = 16 << 10;

#[rel4::main]
async fn main(env: Env) -> Result<()> {
    let (mut sync, mut counters) = (false, false);
    for &argument in env.args() {
        match argument {
            "--sync" => sync = true,
            "--counters" => counters = true,
            _ => return Err(Error::InvalidInput("the options are --sync and --counters").into()),
        }
    }
    // The stack has a core to itself if there is one.
    let stack = stack::Builder::new("net-stack").core(env.cores() - 1);
    let _stack = stack.blocking(sync).start().await?;
    match sync {
        true => threads::serve(counters).await,
        false => tasks::serve(counters).await,
    }
}

fn announce(way: &str) {
    let backend = thread::backend();
    println!("listening on the guest's port {GUEST_PORT}: {way}, {backend:?} backend");
}

fn kernel_entries() -> [u8; 8] {
    rel4::stats().kernel_entries.to_le_bytes()
}
