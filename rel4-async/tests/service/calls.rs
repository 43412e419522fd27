//! What a method can take and return.

use crate::now;
use rel4::ipc::Caller;
use rel4::{Error, KernelError, service};
use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;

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
        (caller.connection, tag)
    }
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
        Ok((0, 5))
    );
}

#[service]
trait Mirror {
    async fn join(&self, caller: Caller, text: &str, bytes: Option<&[u8]>) -> Vec<u8>;
    async fn fail(&self, error: Error) -> rel4::Result<u8>;
    async fn put_through(&self, store: StoreClient) -> StoreClient;
    fn disconnected(&self, caller: Caller);
}

/// Counts its disconnects.
#[derive(Default)]
struct Disconnects(Rc<Cell<usize>>);

impl Mirror for Disconnects {
    async fn join(&self, _: Caller, text: &str, bytes: Option<&[u8]>) -> Vec<u8> {
        [text.as_bytes(), bytes.unwrap_or_default()].concat()
    }

    async fn fail(&self, error: Error) -> rel4::Result<u8> {
        Err(error)
    }

    async fn put_through(&self, store: StoreClient) -> StoreClient {
        assert_eq!(store.put("a".into(), 1).await, Ok(None));
        store
    }

    fn disconnected(&self, _: Caller) {
        self.0.update(|count| count + 1);
    }
}

#[test]
fn arguments_can_be_borrowed() {
    let mirror = MirrorClient::local(Disconnects::default());
    for length in [0, 90, 30_000] {
        let (text, bytes) = ("x".repeat(length), vec![0xff; length]);
        assert_eq!(
            now(mirror.join(&text, Some(&bytes))),
            Ok([text.as_bytes(), &bytes].concat())
        );
    }
}

#[test]
fn an_error_arrives_as_it_was() {
    let mirror = MirrorClient::local(Disconnects::default());
    for error in [
        Error::Disconnected,
        Error::NotFound("key"),
        Error::InvalidInput("the key is empty"),
        Error::TooLarge { size: 9, limit: 8 },
        Error::Kernel(KernelError::RangeError { min: 1, max: 64 }),
    ] {
        assert_eq!(now(mirror.fail(error)), Ok(Err(error)));
    }
}

#[test]
fn a_client_can_be_passed_but_not_written_to_another_format() {
    let (mirror, store) = (
        MirrorClient::local(Disconnects::default()),
        StoreClient::local(Memory::default()),
    );
    let returned = now(mirror.put_through(store.clone())).unwrap();
    assert_eq!(now(returned.put("a".into(), 2)), Ok(Some(1)));
    assert!(postcard::to_allocvec(&store).is_err());
    assert!(postcard::from_bytes::<StoreClient>(&[]).is_err());
}

#[test]
fn the_service_learns_when_the_last_clone_has_gone() {
    let disconnects = Rc::new(Cell::new(0));
    let mirror = MirrorClient::local(Disconnects(disconnects.clone()));
    drop(mirror.clone());
    assert_eq!(disconnects.get(), 0);
    drop(mirror);
    assert_eq!(disconnects.get(), 1);
}

#[expect(
    deprecated,
    reason = "the macro warns that the server does not call it"
)]
mod with_async_disconnected {
    #[rel4::service]
    trait Mistaken {
        async fn disconnected(&self, caller: rel4::ipc::Caller);
    }
}
