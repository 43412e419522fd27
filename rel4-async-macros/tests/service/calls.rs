//! Calls through a generated client.

use alloc::collections::BTreeMap;
use alloc::string::String;
use core::cell::RefCell;

use futures::FutureExt;
use rel4_async_macros::service;

use crate::Error;
use crate::ipc::Caller;

/// Public, so that the lints on documentation apply to what is generated.
#[service(version = 3)]
pub trait Store {
    /// Returns the value that was there.
    async fn put(&self, key: String, value: u64) -> Option<u64>;
    /// Empties the store.
    async fn clear(&self);
    /// Returns the caller's identity and the tag.
    async fn identify(&self, caller: rel4::ipc::Caller, tag: u8) -> (u64, u8);
    /// Has a body, and names that the generated code might have used.
    async fn r#match(&self, call: u8, _: bool, (stub, service): (u8, u8), mut name: u8) -> [u8; 4] {
        name += 1;
        [call, stub, service, name]
    }
}

#[derive(Default)]
struct Memory(RefCell<BTreeMap<String, u64>>);

impl Store for Memory {
    async fn put(&self, key: String, value: u64) -> Option<u64> {
        self.0.borrow_mut().insert(key, value)
    }

    async fn clear(&self) {
        self.0.take();
    }

    async fn identify(&self, caller: Caller, tag: u8) -> (u64, u8) {
        (caller.0, tag)
    }
}

fn now<F: Future>(future: F) -> F::Output {
    future.now_or_never().unwrap()
}

#[test]
fn each_call_reaches_its_method_and_clones_share_the_service() {
    let client = StoreClient::local(Memory::default());
    let clone = client.clone();
    assert_eq!(now(client.put("a".into(), 1)), Ok(None));
    assert_eq!(now(clone.put("a".into(), 2)), Ok(Some(1)));
    assert_eq!(now(client.clear()), Ok(()));
    assert_eq!(now(clone.put("a".into(), 3)), Ok(None));
    assert_eq!(now(client.r#match(1, true, (2, 3), 3)), Ok([1, 2, 3, 4]));
}

#[test]
fn the_server_fills_in_the_caller() {
    assert_eq!(
        now(StoreClient::local(Memory::default()).identify(5)),
        Ok((77, 5))
    );
}

#[test]
fn a_malformed_call_is_an_error() {
    let stub = StoreClient::local(Memory::default()).stub;
    assert_eq!(
        now(stub.call::<_, ()>(4, &())),
        Err(Error::UnknownMethod(4))
    );
    assert_eq!(now(stub.call::<_, ()>(0, &())), Err(Error::Encoding));
}

#[test]
fn both_ends_name_the_same_service_and_protocol() {
    let client = now(StoreClient::connect("store")).unwrap_err();
    let server = now(StoreServer::serve("store", Memory::default())).unwrap_err();
    assert!(matches!(&client, Error::Unreachable(name, _) if name == "store"));
    assert_eq!(client, server);
}

#[test]
fn reconnecting_is_left_to_the_runtime() {
    assert_eq!(
        now(StoreClient::local(Memory::default()).reconnect()),
        Err(Error::Local)
    );
}
