//! The supervisor. It starts a key-value server and two clients, has the server crash while they
//! have calls pending, and restarts it.
#![no_std]
#![no_main]
#![forbid(unsafe_code)]

extern crate alloc;

use alloc::vec::Vec;
use kv_service::{FINISH, NAME, StoreClient, Taken, ready_key};
use rel4::process::Child;
use rel4::{Env, Error, Result, println};

/// Each client's badge and name.
const CLIENTS: [(u64, &str); 2] = [(1, "red"), (2, "blue")];
const ENTRIES: usize = 500;

#[rel4::main]
async fn main(env: Env) -> Result<()> {
    let mut cores = (1..).map(|core| core % env.cores());
    let mut spawn = |program| env.spawn_process(program).core(cores.next().unwrap_or(0));

    let server = spawn("kv-server").serves(NAME).start().await?;
    rel4::spawn(supervise(server));
    let mut clients = Vec::new();
    for (badge, name) in CLIENTS {
        let client = spawn("kv-client").arg(name).arg(ENTRIES);
        clients.push(client.uses(NAME).badge(badge).start().await?);
    }

    let store = StoreClient::connect(NAME).await?;
    check(&store).await?;
    assert_eq!(store.crash().await, Err(Error::Disconnected));
    store.reconnect().await?;
    check(&store).await?;

    assert_eq!(store.put(FINISH.into(), Vec::new()).await?, Ok(()));
    for mut client in clients {
        assert!(client.wait().await.success());
    }
    println!("supervisor: both clients have finished");
    Ok(())
}

async fn supervise(mut server: Child) {
    loop {
        let status = server.wait().await;
        println!("supervisor: the server ended with {status}; restarting it");
        server.restart().await.expect("its memory has come back");
    }
}

/// Waits until the store has all that the clients write.
async fn check(store: &StoreClient) -> Result<()> {
    for (owner, name) in CLIENTS {
        store.wait_for(ready_key(name)).await?;
        let overwrite = store.put(ready_key(name), Vec::new()).await?;
        assert_eq!(overwrite, Err(Taken { owner }));
    }
    let keys = store.count().await?;
    assert_eq!(keys, CLIENTS.len() * (ENTRIES + 1));
    println!("supervisor: the store has {keys} keys");
    Ok(())
}
