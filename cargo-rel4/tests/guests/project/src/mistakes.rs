//! Mistakes that a new user makes, in the root and in its child.

extern crate alloc;

use crate::trouble::{SleeperClient, SleeperServer};
use alloc::rc::Rc;
use alloc::vec::Vec;
use core::cell::OnceCell;
use core::hint::black_box;
use rel4::cap::Frame;
use rel4::ipc::{Client, Server};
use rel4::time::{Duration, sleep, timeout};
use rel4::{Env, Error, Result, device, memory, println, thread};

pub async fn make(env: Env, mistake: &str) -> Result<()> {
    if env.name() == "app" && matches!(mistake, "permissions" | "memory") {
        let child = env.spawn_process("helper").arg("mistake").arg(mistake);
        let mut child = child.memory(2 << 20).start().await?;
        println!("the parent sees: {}", child.wait().await);
    }
    match (mistake, env.name()) {
        ("permissions", "helper") => go_past_permissions(env).await,
        ("missing", _) => ask_for_what_is_missing(env).await,
        ("wait", _) => drop(SleeperClient::connect("sleepr").await?),
        ("cycle", _) => call_in_a_circle().await?,
        ("twice", _) => {
            (0..3).for_each(|_| drop(rel4::spawn(SleeperServer::serve("sleeper", ()))));
            sleep(Duration::from_millis(1)).await;
        }
        ("memory", _) => {
            println!(
                "the map failed: {}",
                memory::map(1 << 30).await.unwrap_err()
            );
            black_box(Vec::<u8>::with_capacity(1 << 30));
        }
        _ => {}
    }
    Ok(())
}

#[rel4::service(capacity = 2)]
trait Relay {
    async fn pass(&self, hops: u8);
}

/// Passes each call on to the other relay, through the connection that all its handlers share.
struct Onward(Rc<OnceCell<RelayClient>>);

impl Relay for Onward {
    async fn pass(&self, hops: u8) {
        if let (1.., Some(other)) = (hops, self.0.get()) {
            _ = other.pass(hops - 1).await;
        }
    }
}

async fn call_in_a_circle() -> Result<()> {
    let [to_first, to_second] = [(); 2].map(|()| Rc::new(OnceCell::new()));
    rel4::spawn(RelayServer::serve("first", Onward(to_second.clone())));
    rel4::spawn(RelayServer::serve("second", Onward(to_first.clone())));
    _ = to_second.set(RelayClient::connect("second").await?);
    let first = RelayClient::connect("first").await?;
    to_first.get_or_init(|| first).pass(9).await
}

async fn go_past_permissions(env: Env) {
    let refusals = [
        Server::listen("clock").err(),
        Client::connect("disk").await.err(),
        device::find("virtio,mmio").err(),
        device::frame(0x1000_0000).err(),
        device::irq_handler(10).err(),
        env.asid_pool().err(),
        env.spawn_process("helper").start().await.err(),
    ];
    assert_eq!(refusals, [Some(Error::Denied); 7]);
}

async fn ask_for_what_is_missing(env: Env) {
    let on_core = thread::Builder::new().core(2);
    let errors = [
        env.granted::<Frame>("uart").err(),
        env.spawn_process("hepler").start().await.err(),
        env.spawn_process("helper").core(5).start().await.err(),
        on_core.spawn_blocking(|| ()).await.err(),
        device::frame(0x8020_0000).err(),
    ];
    for error in errors {
        println!("{}", error.unwrap());
    }
    let connect = timeout(Duration::from_millis(200), Client::connect("sleepr"));
    assert!(connect.await.is_err());
}
