//! A client's process. It keeps its entries in the store, and writes them again if the server is
//! restarted. Its arguments are its name and how many entries it has.
#![no_std]
#![no_main]
#![forbid(unsafe_code)]

extern crate alloc;

use alloc::format;
use alloc::vec::Vec;
use futures_util::future::try_join_all;
use kv_service::{FINISH, NAME, StoreClient, ready_key};
use rel4::{Env, Error, Result, println};

#[rel4::main]
async fn main(env: Env) -> Result<()> {
    let [name, entries] = *env.args() else {
        return Err(Error::InvalidInput("usage: kv-client NAME ENTRIES"));
    };
    let entries = (entries.parse()).map_err(|_| Error::InvalidInput("ENTRIES is a number"))?;
    let store = StoreClient::connect(NAME).await?;
    loop {
        match keep(&store, name, entries).await {
            Err(Error::Disconnected) => {
                println!("{name}: the server is gone; waiting for the next");
                store.reconnect().await?;
            }
            outcome => return outcome,
        }
    }
}

async fn keep(store: &StoreClient, name: &str, entries: usize) -> Result<()> {
    let write_and_check = async |number: usize| {
        // Short values travel in the ring, and long ones in the channel's buffers.
        let key = format!("{name}/{number}");
        let value = key.repeat(number % 32).into_bytes();
        assert_eq!(store.put(key.clone(), value.clone()).await?, Ok(()));
        assert_eq!(store.get(key).await?, Some(value));
        Ok::<_, Error>(())
    };
    try_join_all((0..entries).map(write_and_check)).await?;
    println!("{name}: wrote and checked {entries} entries");
    assert_eq!(store.put(ready_key(name), Vec::new()).await?, Ok(()));
    store.wait_for(FINISH.into()).await.map(drop)
}
