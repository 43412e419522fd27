//! Which process this is, for its messages. It is known before there is a heap.

use core::fmt;
use serde::{Deserialize, Serialize};
use spin::Once;

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Identity<'a> {
    /// The program's name.
    pub name: &'a str,
    /// What `Child::id` gives, and 0 for the root.
    pub number: u64,
    /// The bytes of memory that a child was given.
    pub budget: Option<usize>,
}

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

/// Two children of one program differ in their numbers.
impl fmt::Display for Identity<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.number != 0 {
            write!(f, "child {}, ", self.number)?;
        }
        write!(f, "process '{}'", self.name)
    }
}
