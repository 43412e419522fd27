//! A Redis server that keeps its data through a power cut:
//! `./x run redis-server --port 6379 --disk redis.img [--cores 4] [-- --maxmemory MIB]`.
//!
//! This is the root process. It starts the others, and then [supervises](supervisor) them.
#![no_std]
#![no_main]
#![forbid(unsafe_code)]

extern crate alloc;

mod error;
mod process;
mod service;
mod supervisor;

use alloc::vec::Vec;
use error::{Error, Result};
use process::Process;
use redis_server::services::{STORE, SUPERVISOR};
use rel4::{Env, println};
use supervisor::Supervisor;

const MIB: usize = 1 << 20;
/// The most memory that the data may take, unless `--maxmemory` says otherwise.
const MAX_MEMORY: usize = 256 * MIB;
/// What the store has beside that, for the largest request, its record and the values that it replaces.
const STORE_MEMORY: usize = 192 * MIB;
/// The front end's three budgets, and the buffers of all sockets.
const FRONT_MEMORY: usize = 512 * MIB;
const RAM_DISK: usize = 256 * MIB;

#[rel4::main]
async fn main(env: Env) -> Result<()> {
    let max_memory = match env.args() {
        [] => MAX_MEMORY,
        ["--maxmemory", mib] if let Ok(mib @ 1..=16384) = mib.parse::<usize>() => mib * MIB,
        _ => return Err(Error::Usage),
    };
    // The front end has a thread on every core, and the others spread over those after the first.
    let core = |wanted: usize| wanted % env.cores();

    // In each of the two chains, a process depends on those before it.
    let mut storage = Vec::new();
    let mut files = rel4_fs::server::Builder::new("file-server").core(core(2));
    match rel4_fs::block::Builder::new("block-driver")
        .core(core(2))
        .start()
        .await
    {
        Err(rel4_fs::Error::System(rel4::Error::NotFound(_))) => {
            println!("redis-server: there is no --disk, so the data is in RAM and will be lost");
            files = files.ram(RAM_DISK);
        }
        driver => storage.push(Process::new("block-driver", driver)?),
    }
    storage.push(Process::new("file-server", files.start().await)?);
    let store = (env.spawn_process("redis-store").core(core(1)))
        .arg(max_memory)
        .memory(max_memory + STORE_MEMORY)
        .uses(rel4_fs::SERVICE)
        .serves(STORE);
    storage.push(Process::new("redis-store", store.start().await)?);

    let stack = rel4_net::stack::Builder::new("net-stack").core(core(3));
    let front = (env.spawn_process("redis-front").memory(FRONT_MEMORY))
        .uses(rel4_net::SERVICE)
        .uses(STORE)
        .uses(SUPERVISOR);
    let network = Vec::from([
        Process::new("net-stack", stack.start().await)?,
        Process::new("redis-front", front.start().await)?,
    ]);

    Supervisor { storage, network }.run().await
}
