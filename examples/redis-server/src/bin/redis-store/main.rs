//! The store: the data in memory, and its log on the file server.
//!
//! It has no way to repair itself. After any failure it ends, and its successor reads the log.
#![no_std]
#![no_main]
#![forbid(unsafe_code)]

extern crate alloc;

mod log;
mod rounds;
mod service;

use log::Log;
use redis_server::log::ReplayError;
use redis_server::services::{DISK_FAILED, STORE, StoreServer, UNUSABLE_LOG};
use rel4::sync::mpsc;
use rel4::{Env, println};
use rel4_fs::Dir;
use service::Service;

/// The one argument is the most memory that the data may take.
#[rel4::main]
async fn main(env: Env) -> rel4_fs::Result<u8> {
    match run(env).await {
        Err(rel4_fs::Error::Io) => Ok(DISK_FAILED),
        outcome => outcome,
    }
}

async fn run(env: Env) -> rel4_fs::Result<u8> {
    let max_memory = env.args()[0]
        .parse()
        .expect("the supervisor gives a number");
    let (log, keyspace) = match Log::open(Dir::connect().await?).await {
        Ok(opened) => opened,
        Err(ReplayError::Io(error)) => return Err(error),
        Err(error) => {
            println!("redis-store: cannot use {}: {error}", log::NAME);
            return Ok(UNUSABLE_LOG);
        }
    };
    let (keys, bytes) = (keyspace.keys().len(), log.status().length);
    println!("redis-store: read {keys} keys from a log of {bytes} bytes");

    let (sender, jobs) = mpsc::channel(rel4_net::MAX_SOCKETS);
    rel4::spawn(StoreServer::serve(STORE, Service::new(sender)));
    rounds::run(keyspace, log, max_memory, jobs).await?;
    Ok(0)
}
