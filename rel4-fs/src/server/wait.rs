//! Waiting for a shared resource from a call's handler.
//!
//! A service stops polling the handlers of a client that takes no results. Such a handler would keep a lock
//! or a permit from everyone else, also one that it only waited for. So handlers wait for a condition
//! instead, and act on it at once.

use rel4::sync::Notify;

/// Waits until `look` gives something. Whoever changes what it looks at wakes all waiters of `changed`.
pub async fn until<T>(changed: &Notify, look: impl Fn() -> Option<T>) -> T {
    loop {
        let change = changed.notified();
        match look() {
            Some(value) => return value,
            None => change.await,
        }
    }
}
