//! The part of a core's state that is used without the lock.

use crate::arch::{MAX_SOURCE, interrupts};
use crate::bits::set_bits;
use core::sync::atomic::Ordering::{Acquire, Relaxed};
use core::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};

const WORD_BITS: usize = u64::BITS as usize;

/// It has a cache line of its own, because other cores spin on it.
#[repr(align(64))]
pub struct Status {
    /// Nonzero while the core runs a thread. A word, as not every machine swaps a smaller one.
    pub(super) in_user_mode: AtomicU32,
    /// How many more syscalls try to share the lock. Only the core itself uses it.
    pub(super) shared_syscalls: AtomicU32,
    pub(super) has_call: AtomicBool,
    /// The core that waits for the remote call.
    pub(super) caller: AtomicU32,
    /// Whether the core may go on reading the syscall buffer that it polls.
    pub polling: AtomicBool,
    /// A bit for each source that the core claimed and has yet to deliver. Only it uses them.
    claimed: [AtomicU64; (MAX_SOURCE + 1) / WORD_BITS],
}

impl Status {
    pub(super) const fn new() -> Self {
        Self {
            in_user_mode: AtomicU32::new(0),
            shared_syscalls: AtomicU32::new(0),
            has_call: AtomicBool::new(false),
            caller: AtomicU32::new(0),
            polling: AtomicBool::new(false),
            claimed: [const { AtomicU64::new(0) }; _],
        }
    }

    /// For the holder of the lock, false stays false until it lets go.
    #[inline]
    pub fn in_user_mode(&self) -> bool {
        // Pairs with the swap in `Locked::enter`: the thread's last accesses came before.
        self.in_user_mode.load(Acquire) != 0
    }

    /// Claims what is pending at the interrupt controller, and keeps the devices' sources for later.
    pub(super) fn claim(&self, core: usize) {
        interrupts::claim(core, |source| {
            if let Some(word) = self.claimed.get(source / WORD_BITS) {
                word.fetch_or(1 << (source % WORD_BITS), Relaxed);
            }
        });
    }

    #[inline]
    pub fn has_claimed(&self) -> bool {
        self.claimed.iter().any(|word| word.load(Relaxed) != 0)
    }

    pub fn take_claimed(&self) -> impl Iterator<Item = usize> {
        let words = self.claimed.iter().map(|word| word.swap(0, Relaxed));
        (words.enumerate())
            .flat_map(|(index, word)| set_bits(word).map(move |bit| index * WORD_BITS + bit))
    }
}
