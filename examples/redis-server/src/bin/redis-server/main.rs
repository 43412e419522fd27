//! A Redis server that keeps its data through a power cut:
//! `./x run redis-server --port 6379 --disk redis.img [--cores 4] [-- --maxmemory MIB]`.
//!
//! This is the root process. It starts the others, and then [supervises](supervisor) them.
#![no_std]
#![no_main]
#![forbid(unsafe_code)]

extern crate alloc;

mod error;
mod options;
mod process;
mod service;
mod supervisor;

use alloc::vec::Vec;
use error::Result;
use options::Options;
use process::Process;
use redis_server::services::{STORE, SUPERVISOR};
use rel4::{Env, println};
use rel4_fs::{block, server};
use rel4_net::stack;
use supervisor::Supervisor;

const MIB: usize = 1 << 20;
/// What the store has beside the data, for the largest request, its record and the values that it replaces.
const STORE_MEMORY: usize = 192 * MIB;
/// The front end's three budgets, and the buffers of all sockets.
const FRONT_MEMORY: usize = 512 * MIB;
const RAM_DISK: usize = 256 * MIB;

#[rel4::main]
async fn main(env: Env) -> Result<()> {
    let options = Options::parse(env.args())?;
    let storage = start_storage(env, options.max_memory).await?;
    let network = start_network(env).await?;
    Supervisor { storage, network }
        .run(options.shutdown_timeout)
        .await
}

async fn start_storage(env: Env, max_memory: usize) -> Result<Vec<Process>> {
    let mut chain = Vec::new();
    let driver = block::Builder::new("block-driver").core(2 % env.cores());
    let mut files = server::Builder::new("file-server").core(2 % env.cores());
    match driver.start().await {
        Err(rel4_fs::Error::System(rel4::Error::NotFound(_))) => {
            println!("redis-server: there is no --disk, so the data is in RAM and will be lost");
            files = files.ram(RAM_DISK);
        }
        started => chain.push(Process::new("block-driver", started)?),
    }
    chain.push(Process::new("file-server", files.start().await)?);

    let store = (env.spawn_process("redis-store").core(1 % env.cores()))
        .arg(max_memory)
        .memory(max_memory + STORE_MEMORY)
        .uses(rel4_fs::SERVICE)
        .serves(STORE);
    chain.push(Process::new("redis-store", store.start().await)?);
    Ok(chain)
}

async fn start_network(env: Env) -> Result<Vec<Process>> {
    let stack = stack::Builder::new("net-stack").core(3 % env.cores());
    // It starts a thread on each of the other cores.
    let front = (env.spawn_process("redis-front").memory(FRONT_MEMORY))
        .uses(rel4_net::SERVICE)
        .uses(STORE)
        .uses(SUPERVISOR);
    Ok(Vec::from([
        Process::new("net-stack", stack.start().await)?,
        Process::new("redis-front", front.start().await)?,
    ]))
}
