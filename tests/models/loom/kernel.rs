//! The kernel as `docs/kernel.md` describes it, as far as a runtime uses it, the clock, and a UINTC.

use std::cell::{Cell, OnceCell, RefCell};
use std::mem;
use std::rc::Rc;

use loom::sync::atomic::{AtomicUsize, Ordering, fence};
use loom::sync::{Condvar, Mutex};
use rel4::__models::{Clock, MACHINE, Machine};
use rel4_sys::extension::{NO_DEADLINE, SleepFlags};
use rel4_sys::syscall::Syscall;
use rel4_sys::trap::Registers;
use rel4_sys::trap::model::{INSTRUCTIONS, Instructions};
use uintr_rt::{Doorbell, Vector};

use crate::worker::Worker;

/// Each reading of the clock takes a tick. Ticks this long keep the poll before a sleep to a few looks.
const HERTZ: u64 = 100_000;

loom::thread_local! {
    static TCB: OnceCell<Tcb> = OnceCell::new();
    // Each thread has a clock of its own, so that reading it orders nothing.
    static TIME: Cell<u64> = Cell::new(0);
}

/// Gives the SDK this machine. The tests of the process share it, and it has no state.
pub fn boot() {
    INSTRUCTIONS.get_or_init(|| Instructions {
        ecall,
        rdtime,
        uipi_send,
        uipi_read: || current().notification.claim(),
        fence: || fence(Ordering::SeqCst),
    });
    MACHINE.call_once(|| Machine {
        cores: 2,
        extensions: true,
        features: 0,
        decodes_dumps: false,
        clock: Clock::new(HERTZ),
    });
}

#[derive(Default)]
pub struct Notification {
    badges: Mutex<usize>,
    signalled: Condvar,
    /// Every badge that has come. Hidden from loom, so that recording orders nothing.
    history: Cell<usize>,
    /// If its thread is attached to the UINTC, the vectors that wait there. They wake nobody.
    receiver: Option<AtomicUsize>,
    /// Guarded by the lock of `badges`, which stands for the kernel's.
    is_blocked: Cell<bool>,
}

impl Notification {
    /// That of a thread which is attached to the UINTC.
    pub fn with_receiver() -> Self {
        Self {
            receiver: Some(AtomicUsize::new(0)),
            ..Self::default()
        }
    }

    /// The controller's registers order nothing by themselves.
    fn claim(&self) -> usize {
        (self.receiver.as_ref()).map_or(0, |pending| pending.swap(0, Ordering::Relaxed))
    }

    pub fn signal(&self, badge: usize) {
        self.history.update(|history| history | badge);
        let mut badges = self.badges.lock().unwrap();
        match self.receiver.as_ref().filter(|_| !self.is_blocked.take()) {
            Some(pending) => _ = pending.fetch_or(badge, Ordering::Release),
            None => *badges |= badge,
        }
        drop(badges);
        self.signalled.notify_one();
    }

    pub fn receive(&self, block: bool) -> usize {
        let mut badges = self.badges.lock().unwrap();
        if block && self.receiver.is_some() {
            *badges = self.claim();
            // As the kernel does after each access to the controller.
            fence(Ordering::Acquire);
            self.is_blocked.set(*badges == 0);
        }
        while block && *badges == 0 {
            badges = self.signalled.wait(badges).unwrap();
        }
        mem::take(&mut *badges)
    }

    pub fn has_had(&self, vector: Vector) -> bool {
        self.history.get() & vector.bit() != 0
    }
}

/// The capabilities of the one process: notifications, each with a badge.
#[derive(Clone, Default)]
pub struct CSpace(Rc<RefCell<Vec<Capability>>>);

type Capability = (Rc<Notification>, usize);

impl CSpace {
    /// Returns the new slot. Slot 0 stays empty.
    pub fn mint(&self, notification: &Rc<Notification>, badge: usize) -> usize {
        let mut slots = self.0.borrow_mut();
        slots.push((notification.clone(), badge));
        slots.len()
    }

    fn get(&self, cptr: usize) -> Capability {
        self.0.borrow()[cptr - 1].clone()
    }

    fn signal(&self, cptr: usize) {
        let (notification, badge) = self.get(cptr);
        notification.signal(badge);
    }
}

/// What the kernel keeps of a thread.
#[derive(Clone, Default)]
pub struct Tcb {
    pub cspace: CSpace,
    pub notification: Rc<Notification>,
    pub worker: Option<Rc<Worker>>,
}

impl Tcb {
    /// Another thread of the same process.
    pub fn sibling(&self) -> Self {
        Self {
            cspace: self.cspace.clone(),
            ..Self::default()
        }
    }

    pub fn doorbell(&self, vector: Vector) -> Doorbell {
        Doorbell::new(self.cspace.mint(&self.notification, vector.bit()), vector)
    }

    /// Makes the calling loom thread this thread.
    pub fn enter(&self) {
        TCB.with(|tcb| assert!(tcb.set(self.clone()).is_ok()));
    }

    fn sleep(&self, signal: usize, flags: SleepFlags, deadline: u64) -> usize {
        if signal != 0 {
            self.cspace.signal(signal);
        }
        let has_answered = (self.worker.as_ref()).is_some_and(|worker| worker.submit(flags));
        let waits = flags.contains(SleepFlags::WAIT) && !has_answered;
        let badges = self.notification.receive(waits && deadline == NO_DEADLINE);
        if waits && badges == 0 {
            TIME.with(|time| time.update(|now| now.max(deadline)));
        }
        badges
    }
}

fn current() -> Tcb {
    TCB.with(|tcb| tcb.get().expect("the thread has entered").clone())
}

/// Each capability is also in every sender table, in the entry that has its slot's number.
fn uipi_send(entry: usize) {
    let (notification, badge) = current().cspace.get(entry);
    let pending = notification.receiver.as_ref().expect("it is attached");
    pending.fetch_or(badge, Ordering::Relaxed);
}

fn ecall(number: isize, mut registers: Registers) -> Registers {
    let tcb = current();
    let Registers { first, info, words } = registers;
    match Syscall::from_raw(number) {
        Some(Syscall::NBSend) => tcb.cspace.signal(first),
        Some(Syscall::NBRecv) => registers.first = tcb.cspace.get(first).0.receive(false),
        Some(Syscall::Sleep) => {
            let flags = SleepFlags::from_bits_truncate(info.0);
            registers.first = tcb.sleep(first, flags, words[0] as u64);
        }
        other => panic!("the model has no syscall {other:?}"),
    }
    registers
}

fn rdtime() -> u64 {
    TIME.with(|time| time.replace(time.get() + 1))
}
