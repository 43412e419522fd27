//! The kernel lock, and the errands that its holder sends other cores on.
//!
//! The lock is a ticket lock, so it is fair. A waiter spins briefly and then stops in `wfi`: under
//! an emulator, the core that it waits for may need this very host CPU to make progress.
//!
//! A core runs errands while it waits for the lock, and an interrupt makes it wait. The holder
//! does nothing until the errand is done, so the runner may touch its own `Core` meanwhile.

use super::{Core, Kernel};
use crate::machine::{entry, guest, hart, platform};
use crate::object::set_bits;
use crate::object::thread::GuestFile;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, fence};

/// Looks before a waiter stops, about as long as it takes to wake a stopped core.
const SPINS: usize = 1000;

/// The whole lock, so that taking it and releasing it are one atomic operation each. From the top:
/// the ticket being served, how many cores hold or want the lock, a bit for each stopped core.
#[repr(align(64))]
struct Lock(AtomicU64);

static LOCK: Lock = Lock(AtomicU64::new(0));

const SERVING_SHIFT: u32 = 32;
const WANTING_SHIFT: u32 = 8;

fn serving(lock: u64) -> u32 {
    (lock >> SERVING_SHIFT) as u32
}

fn wanting(lock: u64) -> u8 {
    (lock >> WANTING_SHIFT) as u8
}

fn stopped(lock: u64) -> u8 {
    lock as u8
}

/// What only the core itself can do.
#[derive(Clone, Copy)]
pub enum Errand {
    /// Nothing more than coming into the kernel. The core cannot leave before it gets the lock.
    LeaveUserMode,
    /// Save what the hardware holds of the current thread.
    UnloadThread,
    /// Stop using the address space in `satp`.
    UnloadSpace,
    /// Fetch the code that other cores have written.
    SyncInstructions,
    ResetFile(GuestFile),
}

/// The part of a core's state that is used without the lock.
#[repr(align(64))]
pub struct Hart {
    /// Nonzero while the core runs a thread. A word, as RISC-V swaps nothing smaller.
    in_user_mode: AtomicU32,
    ticket: AtomicU32,
    has_errand: AtomicBool,
    /// The core that waits for the errand.
    sender: AtomicU32,
    /// Whether the core may go on reading the syscall buffer that it polls.
    pub polling: AtomicBool,
    /// The sources that the core claimed and has yet to deliver, in halves.
    claimed: [AtomicU64; 2],
}

impl Hart {
    pub const fn new() -> Self {
        Self {
            in_user_mode: AtomicU32::new(0),
            ticket: AtomicU32::new(0),
            has_errand: AtomicBool::new(false),
            sender: AtomicU32::new(0),
            polling: AtomicBool::new(false),
            claimed: [const { AtomicU64::new(0) }; _],
        }
    }

    /// For the holder of the lock, false stays false until it lets go.
    #[inline]
    pub fn in_user_mode(&self) -> bool {
        // Pairs with the swap in `Kernel::enter`: the thread's last accesses came before.
        self.in_user_mode.load(Acquire) != 0
    }

    /// Silences the interrupt controller, and keeps the devices' interrupts for later.
    pub fn claim(&self, core: u8) {
        let sources = platform::get().controller.claim_all(core.into());
        for (half, bits) in self.claimed.iter().zip([sources, sources >> u64::BITS]) {
            half.store(half.load(Relaxed) | bits as u64, Relaxed);
        }
    }

    #[inline]
    pub fn has_claimed(&self) -> bool {
        self.claimed.iter().any(|half| half.load(Relaxed) != 0)
    }

    pub fn take_claimed(&self) -> impl Iterator<Item = usize> {
        let [low, high] = self.claimed.each_ref().map(|half| half.swap(0, Relaxed));
        set_bits(low).chain(set_bits(high).map(|bit| bit + u64::BITS as usize))
    }
}

fn interrupt(core: usize) {
    platform::get().controller.interrupt(core);
}

impl Kernel {
    /// Takes the lock on the way in from a thread.
    #[inline(always)]
    pub(super) fn enter(&self) {
        self.hart.in_user_mode.swap(0, Release);
        self.lock();
    }

    /// Releases the lock on the way out to a thread.
    #[inline(always)]
    pub(super) fn exit(&self) {
        self.hart.in_user_mode.store(1, Relaxed);
        self.unlock();
    }

    /// Runs `work` without the lock. It must be `Send`, so it cannot hold on to any object.
    pub(super) fn unlocked<T>(&self, work: impl FnOnce(&Hart) -> T + Send) -> T {
        self.unlock();
        let result = work(&self.hart);
        self.lock();
        result
    }

    pub(super) fn lock_is_wanted(&self) -> bool {
        wanting(LOCK.0.load(Relaxed)) > 1
    }

    #[inline(always)]
    pub(super) fn lock(&self) {
        let before = LOCK.0.fetch_add(1 << WANTING_SHIFT, Acquire);
        if wanting(before) != 0 {
            self.wait_for_turn(serving(before).wrapping_add(wanting(before).into()));
        }
    }

    #[inline(always)]
    fn unlock(&self) {
        let to_interrupt = self.core.to_interrupt.take();
        let step = (1 << SERVING_SHIFT) - (1 << WANTING_SHIFT);
        let before = LOCK.0.fetch_add(step, Release);
        if stopped(before) | to_interrupt != 0 {
            wake_after_unlock(before, to_interrupt);
        }
    }

    /// Has `core` run an errand, and waits until it is done.
    pub(super) fn send_on(&self, core: &Core, errand: Errand) {
        if self.is_own(core) {
            self.run(errand);
        } else {
            self.send_all_on(core.bit(), errand);
        }
    }

    /// Has each of these other cores run an errand, and waits until all are done.
    pub(super) fn send_all_on(&self, cores: u8, errand: Errand) {
        for core in set_bits(cores.into()) {
            self.core_at(core).errand.set(errand);
            let hart = Hart::of(core);
            hart.sender.store(self.core.index().into(), Relaxed);
            hart.has_errand.store(true, Release);
            interrupt(core);
        }
        self.wait_until(|| {
            set_bits(cores.into()).all(|core| !Hart::of(core).has_errand.load(Acquire))
        });
    }

    #[cold]
    fn wait_for_turn(&self, ticket: u32) {
        self.hart.ticket.store(ticket, Relaxed);
        self.wait_until(|| {
            self.run_pending_errand();
            serving(LOCK.0.load(Acquire)) == ticket
        });
    }

    /// Waits for a condition whose maker interrupts this core if it finds it stopped. At the end
    /// this core holds the lock.
    fn wait_until(&self, done: impl Fn() -> bool) {
        for _ in 0..SPINS {
            if done() {
                return;
            }
            core::hint::spin_loop();
        }
        // The maker stores and then reads this bit, and this core the other way round.
        LOCK.0.fetch_or(self.core.bit().into(), SeqCst);
        loop {
            self.hart.claim(self.core.index());
            if done() {
                break;
            }
            hart::wait_for_controller();
        }
        LOCK.0.fetch_and(!u64::from(self.core.bit()), Relaxed);
        if self.hart.has_claimed() {
            self.core.reschedule.set(true);
        }
    }

    fn run_pending_errand(&self) {
        if !self.hart.has_errand.load(Relaxed) {
            return;
        }
        fence(Acquire);
        self.run(self.core.errand.get());
        let sender = self.hart.sender.load(Relaxed);
        self.hart.has_errand.store(false, Release);
        fence(SeqCst);
        if stopped(LOCK.0.load(Relaxed)) >> sender & 1 != 0 {
            interrupt(sender as usize);
        }
    }

    fn run(&self, errand: Errand) {
        match errand {
            Errand::LeaveUserMode => {}
            Errand::UnloadThread => self.unload_thread(),
            Errand::UnloadSpace => self.enter_host_space(None),
            Errand::SyncInstructions => entry::sync_instructions(),
            Errand::ResetFile(file) => {
                if let Some(aia) = platform::get().guest_controller() {
                    guest::reset_file(file, aia.identities());
                }
            }
        }
    }
}

/// Interrupts the cores that have new work, and the next holder if it has stopped.
#[cold]
fn wake_after_unlock(before: u64, mut cores: u8) {
    // Pairs with the setting of a stopped bit, which comes after the store of the ticket.
    fence(Acquire);
    let turn = serving(before).wrapping_add(1);
    for core in set_bits(stopped(before).into()) {
        if Hart::of(core).ticket.load(Relaxed) == turn {
            cores |= 1 << core;
        }
    }
    set_bits(cores.into()).for_each(interrupt);
}
