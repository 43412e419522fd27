//! How a client tells the server that it has dropped a call or a stream.
//!
//! A message would need room in the ring, and the ring may be full of the very calls that were
//! dropped. So each call and each stream has a word of shared memory instead. The client changes the
//! word, counts the change, and signals the server if that has ever waited for one.

use super::wire::index_of;
use crate::extension::ring::Word;
use core::sync::atomic::Ordering::{Acquire, Release, SeqCst};
#[cfg(not(rel4_loom))]
use core::sync::atomic::fence;
#[cfg(rel4_loom)]
use loom::sync::atomic::fence;

/// The client's count of changes.
const CHANGES: usize = 0;
/// Set by the server, for good, when it first waits for a change.
const IS_WATCHED: usize = 1;
/// Set by the server while it leaves the client's requests in the ring.
const IS_PAUSED: usize = 2;
/// Then a word for each call, and one for each stream.
const FIRST_CALL: usize = 3;

/// How many words a channel of this capacity has.
pub const fn words(capacity: usize) -> usize {
    FIRST_CALL + 2 * capacity
}

/// The words of one channel.
pub struct Words(&'static [Word]);

impl Words {
    /// There are as many as [`words`] says.
    pub fn new(words: &'static [Word]) -> Self {
        Self(words)
    }

    /// The channel's capacity.
    #[inline]
    pub fn capacity(&self) -> usize {
        (self.0.len() - FIRST_CALL) / 2
    }

    /// A server gets the token from the client, so any must lead to one of the words.
    fn call(&self, token: usize) -> &Word {
        &self.0[FIRST_CALL + index_of(token) % self.capacity()]
    }

    /// Marks the call with this token as dropped.
    pub fn drop_call(&self, token: usize) {
        self.call(token).set(!token);
    }

    /// Clears the mark once the reply has come, or the call would seem dropped when its token next
    /// comes round.
    pub fn forget_call(&self, token: usize) {
        self.call(token).set(0);
    }

    /// Whether the call with this token is marked.
    pub fn is_dropped(&self, token: usize) -> bool {
        self.call(token).get() == !token
    }

    /// The word that holds a stream's token until the stream is dropped.
    pub fn stream(&self, token: usize) -> &Word {
        &self.0[FIRST_CALL + self.capacity() + token % self.capacity()]
    }

    /// Tells the client whether the server leaves its requests in the ring.
    pub fn set_paused(&self, is_paused: bool) {
        self.0[IS_PAUSED].set(is_paused.into());
    }

    /// What the server has said of that.
    pub fn is_paused(&self) -> bool {
        self.0[IS_PAUSED].get() != 0
    }

    /// Counts the client's changes so far. True if the server must be signalled.
    #[must_use]
    pub fn publish(&self) -> bool {
        // Pairs with the fence in `acquire_changes`.
        fence(Release);
        self.0[CHANGES].set(self.changes().wrapping_add(1));
        // Pairs with the fence in `watch`: this sees the server's flag, or the server sees the words.
        fence(SeqCst);
        self.0[IS_WATCHED].get() != 0
    }

    /// Asks the client for a signal with each later change.
    pub fn watch(&self) {
        self.0[IS_WATCHED].set(1);
        fence(SeqCst);
    }

    /// The client's count.
    #[inline]
    pub fn changes(&self) -> usize {
        self.0[CHANGES].get()
    }

    /// The same, for a server that will now read the changes that it counts.
    pub fn acquire_changes(&self) -> usize {
        let changes = self.changes();
        fence(Acquire);
        changes
    }
}
