//! The word of the kernel lock, and the rules for changing it.
//!
//! One core may *hold* the lock, or several may *share* it. Holders take tickets, so they are served
//! in order. A core starts to share only while nobody holds or wants the lock, and stops after a
//! short step once somebody does, so sharing cannot keep a holder waiting for long.
//!
//! A waiter spins briefly and then stops until it is interrupted: under an emulator, the core that it
//! waits for may need this very host CPU to make progress.
//!
//! `tests/loom.rs` checks this file as it is.

use super::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst};
use super::atomic::{AtomicU32, AtomicU64, fence};
use super::{SPINS, spin_loop};
use rel4_sys::MAX_CORES;

const SERVING: u64 = 1 << 32;
const SHARING: u64 = 1 << 16;
const WANTING: u64 = 1 << 8;

/// Taking the lock and releasing it are one atomic operation each.
#[derive(Default)]
#[repr(C, align(64))]
pub struct Lock {
    word: AtomicU64,
    /// The ticket of each core that waits.
    tickets: [AtomicU32; MAX_CORES],
}

/// A value of the word. From the top: the ticket being served, how many cores share the lock, how
/// many hold or want it, and a bit for each stopped core.
#[derive(Clone, Copy)]
#[must_use]
pub struct Seen(u64);

impl Seen {
    fn serving(self) -> u32 {
        (self.0 / SERVING) as u32
    }

    pub fn sharing(self) -> u8 {
        (self.0 / SHARING) as u8
    }

    pub fn wanting(self) -> u8 {
        (self.0 / WANTING) as u8
    }

    #[inline(always)]
    pub fn stopped(self) -> u8 {
        self.0 as u8
    }

    /// Whether nobody held, wanted or shared the lock.
    #[inline(always)]
    pub fn is_free(self) -> bool {
        self.0 as u32 / WANTING as u32 == 0
    }
}

/// What a waiting core does with its interrupt controller.
pub trait Waiter {
    fn index(&self) -> usize;
    /// Takes the pending interrupts, so that only a later one ends the next stop.
    fn claim(&self);
    /// Stops until an interrupt is pending.
    fn stop(&self);
}

impl Lock {
    #[cfg(not(rel4_loom))]
    pub const fn new() -> Self {
        Self {
            word: AtomicU64::new(0),
            tickets: [const { AtomicU32::new(0) }; _],
        }
    }

    /// The word as it was a moment ago.
    #[inline(always)]
    pub fn look(&self) -> Seen {
        Seen(self.word.load(Relaxed))
    }

    /// Takes a ticket. Unless the lock [was free](Seen::is_free), [`wait_for_turn`](Self::wait_for_turn) must follow.
    #[inline(always)]
    pub fn request(&self) -> Seen {
        Seen(self.word.fetch_add(WANTING, Acquire))
    }

    /// Calls `meanwhile` until the ticket that was taken at `before` is served, and nobody shares the lock.
    pub fn wait_for_turn(&self, core: &impl Waiter, before: Seen, meanwhile: impl Fn()) {
        let ticket = before.serving().wrapping_add(before.wanting().into());
        self.tickets[core.index()].store(ticket, Relaxed);
        self.wait_until(core, || {
            meanwhile();
            // Pairs with the Release in `release`, `unshare` and `upgrade`.
            let now = Seen(self.word.load(Acquire));
            now.serving() == ticket && now.sharing() == 0
        });
    }

    /// Waits for a condition. Whoever makes it true interrupts this core if it finds it stopped.
    pub fn wait_until(&self, core: &impl Waiter, done: impl Fn() -> bool) {
        for _ in 0..SPINS {
            if done() {
                return;
            }
            spin_loop();
        }
        let bit = 1 << core.index();
        // The other core makes the condition true and then reads this bit; this one does the reverse.
        self.word.fetch_or(bit, SeqCst);
        loop {
            core.claim();
            if done() {
                break;
            }
            core.stop();
        }
        self.word.fetch_and(!bit, Relaxed);
    }

    /// Ends a turn. If a core [has stopped](Seen::stopped), [`next_holder`](Self::next_holder) must follow.
    #[inline(always)]
    pub fn release(&self) -> Seen {
        Seen(self.word.fetch_add(SERVING - WANTING, Release))
    }

    /// The bit of the core to interrupt after the release that saw `before`, or 0.
    pub fn next_holder(&self, before: Seen) -> u8 {
        self.stopped_with(before, before.serving().wrapping_add(1))
    }

    /// Starts to share the lock once nobody wants it, and returns the word before that. It gives up
    /// after a short spin, or when `must_give_up`.
    pub fn share(&self, must_give_up: impl Fn() -> bool) -> Option<Seen> {
        for _ in 0..SPINS {
            let join = |word| (Seen(word).wanting() == 0).then_some(word + SHARING);
            // Pairs with the Release in `release`.
            if let Ok(before) = self.word.fetch_update(Acquire, Relaxed, join) {
                return Some(Seen(before));
            }
            if must_give_up() {
                break;
            }
            spin_loop();
        }
        None
    }

    /// Stops sharing. Returns the bit of the core to interrupt, or 0.
    #[must_use]
    pub fn unshare(&self) -> u8 {
        self.after_last_sharer(Seen(self.word.fetch_sub(SHARING, Release)))
    }

    /// Stops sharing and takes a ticket in one step, so whoever holds the lock next has had to wait for
    /// it. [`wait_for_turn`](Self::wait_for_turn) must follow. Also returns the bit of the core to interrupt.
    pub fn upgrade(&self) -> (Seen, u8) {
        let before = Seen(self.word.fetch_sub(SHARING - WANTING, AcqRel));
        (before, self.after_last_sharer(before))
    }

    fn after_last_sharer(&self, before: Seen) -> u8 {
        match before.sharing() == 1 && before.stopped() != 0 {
            true => self.stopped_with(before, before.serving()),
            false => 0,
        }
    }

    fn stopped_with(&self, before: Seen, ticket: u32) -> u8 {
        // Pairs with the setting of a stopped bit, which comes after the store of the ticket.
        fence(Acquire);
        let has_turn = |&core: &usize| {
            before.stopped() >> core & 1 != 0 && self.tickets[core].load(Relaxed) == ticket
        };
        (0..MAX_CORES).find(has_turn).map_or(0, |core| 1 << core)
    }
}
