//! Numbers that neither peers nor applications can predict: SipHash of a counter, under a secret key.

use super::now;
use crate::protocol::Token;
use core::hash::{Hash, Hasher};
use siphasher::sip::SipHasher24;

pub struct Random {
    keyed: SipHasher24,
    counter: u64,
}

impl Random {
    pub fn new() -> Self {
        let mut key = [0; 16];
        if rel4::random::fill(&mut key).is_err() {
            log::warn!(target: "rel4", "there are no random numbers, so the network's sequence numbers, ports and detached sockets can be guessed");
            key = (now().total_micros() as u128).to_le_bytes();
        }
        Self {
            keyed: SipHasher24::new_with_key(&key),
            counter: 0,
        }
    }

    /// The same number for the same value.
    pub fn hash(&self, value: impl Hash) -> u64 {
        let mut hasher = self.keyed;
        value.hash(&mut hasher);
        hasher.finish()
    }

    pub fn number(&mut self) -> u64 {
        self.counter += 1;
        // The time adds a little where the key came from the clock.
        self.hash((self.counter, now().total_micros()))
    }

    pub fn token(&mut self) -> Token {
        Token::from(self.number()) << u64::BITS | Token::from(self.number())
    }
}
