//! The front end: sockets, the protocol, and publish and subscribe, with a thread on each core.
#![no_std]
#![no_main]
#![forbid(unsafe_code)]

extern crate alloc;

mod connection;

use alloc::vec::Vec;
use core::convert::Infallible;
use futures_util::future::{FutureExt, select_all};
use redis_server::front::{Services, Store};
use redis_server::services::{SUPERVISOR, SupervisorClient};
use rel4::{Env, println, thread};
use rel4_net::{Network, Result, TcpListener};
use rel4_sys::tool::bundle::GUEST_PORT;

#[rel4::main]
async fn main(env: Env) -> Result<Infallible> {
    let services = connect().await?;
    let listener = TcpListener::bind(&Network::connect().await?, GUEST_PORT).await?;
    let mut threads = Vec::new();
    for core in 1..env.cores() {
        let shared = listener.share().await?;
        let main = async move || {
            let listener = shared.attach(&Network::connect().await?).await?;
            accept(listener, connect().await?).await
        };
        let thread = thread::Builder::new().core(core).spawn(main).await?;
        threads.push(thread.boxed_local());
    }
    threads.push(accept(listener, services).boxed_local());
    println!("redis-front: listening on the guest's port {GUEST_PORT}");
    // The first thread that fails ends the process.
    select_all(threads).await.0
}

/// Each thread has connections of its own.
async fn connect() -> Result<Services> {
    Ok(Services {
        store: Store::connect().await?,
        supervisor: SupervisorClient::connect(SUPERVISOR).await?,
    })
}

async fn accept(listener: TcpListener, services: Services) -> Result<Infallible> {
    loop {
        let (stream, _peer) = listener.accept().await?;
        rel4::spawn(connection::serve(stream, services.clone()));
    }
}
