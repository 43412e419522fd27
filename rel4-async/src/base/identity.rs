//! Which process this is, for its messages. It is known before there is a heap.

use spin::Once;

pub use rel4_sys::protocol::start::Identity;

static IDENTITY: Once<Identity<'static>> = Once::new();

pub fn set(identity: Identity<'static>) {
    IDENTITY.call_once(|| identity);
}

pub fn get() -> Identity<'static> {
    IDENTITY.get().copied().unwrap_or(Identity {
        name: "starting",
        number: 0,
        budget: None,
    })
}
