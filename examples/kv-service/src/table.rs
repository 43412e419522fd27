//! The store, in memory.

use crate::{Store, Taken};
use alloc::collections::BTreeMap;
use alloc::string::String;
use alloc::vec::Vec;
use core::cell::RefCell;
use event_listener::Event;
use rel4::ipc::Caller;

struct Entry {
    /// A badge, since a process's number changes when it is restarted.
    owner: u64,
    value: Vec<u8>,
}

/// A [`Store`] that starts empty.
#[derive(Default)]
pub struct Table {
    /// Handlers share one thread, and none keeps a borrow across an `await`.
    entries: RefCell<BTreeMap<String, Entry>>,
    changed: Event,
}

impl Store for Table {
    async fn put(&self, caller: Caller, key: String, value: Vec<u8>) -> Result<(), Taken> {
        let (mut entries, owner) = (self.entries.borrow_mut(), caller.badge);
        if let Some(other) = entries.get(&key).filter(|entry| entry.owner != owner) {
            return Err(Taken { owner: other.owner });
        }
        entries.insert(key, Entry { owner, value });
        self.changed.notify(usize::MAX);
        Ok(())
    }

    async fn get(&self, key: String) -> Option<Vec<u8>> {
        Some(self.entries.borrow().get(&key)?.value.clone())
    }

    async fn wait_for(&self, key: String) -> Vec<u8> {
        loop {
            match self.get(key.clone()).await {
                Some(value) => return value,
                None => self.changed.listen().await,
            }
        }
    }

    async fn count(&self) -> usize {
        self.entries.borrow().len()
    }

    async fn crash(&self, caller: Caller) {
        assert!(caller.process != 0, "crashing, as the supervisor asks");
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::StoreClient;
    use alloc::vec;
    use core::pin::pin;
    use futures_util::FutureExt;

    /// A local call that waits for nothing is done at its first poll.
    fn done<T>(call: impl Future<Output = rel4::Result<T>>) -> T {
        call.now_or_never().expect("it does not wait").unwrap()
    }

    #[test]
    fn a_value_is_read_as_last_written() {
        let store = StoreClient::local(Table::default());
        assert_eq!(done(store.get("key".into())), None);
        for value in [vec![1], vec![2; 5000]] {
            assert_eq!(done(store.put("key".into(), value.clone())), Ok(()));
            assert_eq!(done(store.get("key".into())), Some(value));
        }
        assert_eq!(done(store.count()), 1);
    }

    #[test]
    fn only_the_first_writer_may_change_a_key() {
        let table = Table::default();
        let put = |badge| {
            let mut caller = Caller::default();
            caller.badge = badge;
            table.put(caller, "key".into(), vec![]).now_or_never()
        };
        assert_eq!(put(1), Some(Ok(())));
        assert_eq!(put(2), Some(Err(Taken { owner: 1 })));
    }

    #[test]
    fn a_wait_ends_with_its_own_key() {
        let store = StoreClient::local(Table::default());
        let mut wait = pin!(store.wait_for("late".into()));
        for key in ["other", "late"] {
            assert!(wait.as_mut().now_or_never().is_none());
            done(store.put(key.into(), key.into())).unwrap();
        }
        assert_eq!(done(wait), b"late");
    }
}
