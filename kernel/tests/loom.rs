//! Models of the kernel lock and of an object's lock, on the files that ship.
//!
//! A core is a thread, and an interrupt is a flag with a condition variable. What a lock guards is in one
//! of loom's cells, which fails if two accesses are not ordered. A lost interrupt shows as a deadlock.
#![cfg(rel4_loom)]
#![allow(unsafe_code)]

#[path = "../src/object/lock.rs"]
mod object_lock;
#[path = "../src/smp/protocol.rs"]
mod protocol;

use loom::cell::UnsafeCell;
use loom::sync::atomic::{self, AtomicU32};
use loom::sync::{Arc, Condvar, Mutex};
use object_lock::ObjectGuard;
use protocol::{Lock, Seen, Waiter};

/// One look, so that the models reach the stop.
const SPINS: usize = 1;

fn spin_loop() {}

#[derive(Default)]
struct Machine {
    lock: Lock,
    interrupts: [(Mutex<bool>, Condvar); 3],
    /// Holders write it, and sharers read it.
    state: UnsafeCell<usize>,
    /// Each core's shootdown that it has left to the next holder.
    owed: [UnsafeCell<bool>; 3],
    object_lock: AtomicU32,
    object: UnsafeCell<usize>,
}

struct Core {
    index: usize,
    machine: Arc<Machine>,
}

impl Waiter for Core {
    fn index(&self) -> usize {
        self.index
    }

    fn claim(&self) {
        *self.machine.interrupts[self.index].0.lock().unwrap() = false;
    }

    fn stop(&self) {
        let (pending, changed) = &self.machine.interrupts[self.index];
        let mut pending = pending.lock().unwrap();
        while !*pending {
            pending = changed.wait(pending).unwrap();
        }
    }
}

fn read<T: Copy>(cell: &UnsafeCell<T>) -> T {
    // SAFETY: loom runs one thread at a time, and reports an access that the locks do not order.
    cell.with(|value| unsafe { *value })
}

fn write<T>(cell: &UnsafeCell<T>, new: T) {
    // SAFETY: as in `read`.
    cell.with_mut(|value| unsafe { *value = new });
}

impl Core {
    fn interrupt(&self, cores: u8) {
        for (index, (pending, changed)) in self.machine.interrupts.iter().enumerate() {
            if cores >> index & 1 != 0 {
                *pending.lock().unwrap() = true;
                changed.notify_one();
            }
        }
    }

    fn hold(&self) {
        let before = self.machine.lock.request();
        self.take_turn(Some(before).filter(|before| !before.is_free()));
    }

    /// As in the kernel, only a holder that has waited looks for what sharers have left.
    fn take_turn(&self, wait: Option<Seen>) {
        let machine = &self.machine;
        if let Some(before) = wait {
            machine.lock.wait_for_turn(self, before, || ());
            machine.owed.iter().for_each(|owed| write(owed, false));
        }
        assert!(!machine.owed.iter().any(read), "a shootdown was missed");
        write(&machine.state, read(&machine.state) + 1);
        let before = machine.lock.release();
        if before.stopped() != 0 {
            self.interrupt(machine.lock.next_holder(before));
        }
    }

    /// Shares the lock, changes the object, and leaves as a call does. It holds the lock if it cannot.
    fn call(&self) {
        let machine = &self.machine;
        if machine.lock.share(|| false).is_none() {
            return self.hold();
        }
        read(&machine.state);
        let Some(locked) = ObjectGuard::try_lock(&machine.object_lock) else {
            return self.upgrade();
        };
        write(&machine.object, read(&machine.object) + 1);
        drop(locked);
        self.interrupt(machine.lock.unshare());
    }

    /// Shares the lock and leaves a shootdown, with one pause if the lock is wanted. Then it holds it.
    fn unmap(&self) {
        let machine = &self.machine;
        if machine.lock.share(|| false).is_none() {
            return self.hold();
        }
        read(&machine.state);
        write(&machine.owed[self.index], true);
        if machine.lock.look().wanting() == 0 {
            return self.upgrade();
        }
        self.interrupt(machine.lock.unshare());
        self.hold();
    }

    fn upgrade(&self) {
        let (before, to_interrupt) = self.machine.lock.upgrade();
        self.interrupt(to_interrupt);
        self.take_turn(Some(before));
    }
}

/// Runs each step on a core of its own. Each must have had its effect once.
fn check(steps: &'static [fn(&Core)]) {
    let mut model = loom::model::Builder::new();
    model
        .preemption_bound
        .get_or_insert(if steps.len() > 2 { 2 } else { 4 });
    model.check(move || {
        let machine = Arc::new(Machine::default());
        let core = |index| Core {
            index,
            machine: machine.clone(),
        };
        let others = (1..steps.len()).map(core);
        let others = others.map(|core| loom::thread::spawn(move || steps[core.index](&core)));
        let others = Vec::from_iter(others);
        steps[0](&core(0));
        others.into_iter().for_each(|other| other.join().unwrap());
        assert_eq!(read(&machine.state) + read(&machine.object), steps.len());
        let end = machine.lock.look();
        assert!(end.is_free() && end.stopped() == 0);
    });
}

#[test]
fn holders_take_turns_and_none_stays_stopped() {
    check(&[Core::hold, Core::hold, Core::hold]);
}

#[test]
fn a_holder_waits_for_the_last_sharer_which_wakes_it() {
    check(&[Core::hold, Core::call]);
    check(&[Core::hold, Core::call, Core::call]);
}

#[test]
fn two_sharers_never_have_one_object() {
    check(&[Core::call, Core::call]);
}

#[test]
fn the_next_holder_does_a_sharers_shootdown() {
    check(&[Core::unmap, Core::hold]);
    check(&[Core::unmap, Core::unmap]);
    check(&[Core::unmap, Core::hold, Core::call]);
}
