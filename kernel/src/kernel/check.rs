//! A check of the kernel's invariants, for tests. It is slow, and panics on a violation.

use super::{Core, Kernel};
use crate::object::cap::Cap;
use crate::object::queue::{Notification, WaitQueue};
use crate::object::reference::Ref;
use crate::object::slot::Slot;
use crate::object::table::Table;
use crate::object::thread::{Role, State, Thread, Worker};
use core::ops::Range;

/// What the capabilities lead to, to be compared with what the kernel's own structures hold.
#[derive(Default)]
struct Census {
    objects: usize,
    runnable: usize,
    workers: usize,
    receivers: usize,
    pools: usize,
    spaces: usize,
}

impl Kernel {
    /// Returns the number of objects that have a capability.
    pub(super) fn check_invariants(&self) -> usize {
        let mut census = Census::default();
        let mut previous = Ref::to(&self.shared().first_slot);
        let mut last_in_memory = Cap::Null;
        for slot in previous.followers() {
            let cap = slot.cap();
            assert_eq!(slot.previous(), Some(previous), "a broken derivation list");
            assert!(
                !matches!(cap, Cap::Null | Cap::Reply { .. }),
                "{cap:?} is in the derivation list"
            );
            if let Some((place, _)) = self.entry_of(cap) {
                place.set(place.get().with_mark(true));
            }
            let is_copy = previous.cap().same_object(cap);
            if let Some(memory) = cap.memory() {
                check_placement(last_in_memory, is_copy, &memory);
                last_in_memory = cap;
            }
            if !is_copy {
                self.check_object(slot, &mut census);
            }
            previous = slot;
        }
        self.check_spaces(&census);
        self.check_cores(&census);
        census.objects
    }

    fn check_object(&self, slot: Ref<Slot>, census: &mut Census) {
        census.objects += 1;
        match slot.cap() {
            Cap::Thread(thread) => self.check_thread(thread, census),
            Cap::Endpoint { endpoint, .. } => check_endpoint(endpoint),
            Cap::Notification { notification, .. } => check_notification(notification),
            Cap::CNode { slots, radix, .. } => {
                (0..1 << radix).for_each(|index| check_slot(slots.get(index, radix)));
            }
            Cap::AsidPool { index, pool } => {
                assert_eq!(self.shared().pools[usize::from(index)].get(), Some(pool));
                census.pools += 1;
            }
            Cap::IrqHandler(irq) => assert!(self.irq_is_claimed(irq), "IRQ {irq} is free"),
            cap => census.spaces += usize::from(self.space_of(cap).is_some()),
        }
    }

    fn check_thread(&self, thread: Ref<Thread>, census: &mut Census) {
        let core = self.core_of(thread);
        let waits_in = |queue: &WaitQueue| queue.threads.iter().any(|other| other == thread);
        let is_in_place = match thread.state.get() {
            State::Runnable => runnable(core).any(|other| other == thread),
            State::Sending { endpoint, .. } | State::Receiving { endpoint, .. } => {
                waits_in(&endpoint)
            }
            State::Waiting(notification) => waits_in(&notification.waiters),
            State::Dozing => thread.file.get().is_some(),
            State::Inactive | State::AwaitingReply | State::Sleeping => true,
        };
        assert!(
            is_in_place,
            "{thread:?} is lost in {:?}",
            thread.state.get()
        );
        census.runnable += usize::from(thread.is_runnable());

        if let Some(slot) = thread.answered_from.get() {
            assert!(matches!(slot.cap(), Cap::Reply { caller, .. } if caller == thread));
            assert_eq!(thread.state.get(), State::AwaitingReply);
        }
        if let Some(notification) = thread.bound.get() {
            assert_eq!(notification.bound.get(), Some(thread));
        }
        if let Some(number) = thread.file.get() {
            assert_eq!(core.file(number).receiver.get(), Some(thread));
            census.receivers += 1;
        }
        if let Worker::Queued(core) = thread.buffer.worker.get() {
            let mut queued = self.core_at(core.into()).workers.iter();
            assert!(thread.buffer.exists() && queued.any(|other| other == thread));
            census.workers += 1;
        }
        let has_frame = !thread.slot(Role::IpcFrame).is_empty();
        assert!(
            has_frame || thread.send_buffer.get().is_none(),
            "an IPC buffer without a frame"
        );
        let (slots, radix) = thread.slots();
        (0..1 << radix).for_each(|index| check_slot(slots.get(index, radix)));
    }

    fn check_spaces(&self, census: &Census) {
        let pools = || self.shared().pools.iter().filter_map(|pool| pool.get());
        let roots = pools()
            .flat_map(|pool| &pool.get().0)
            .filter_map(|root| root.get());
        let spaces = roots.inspect(|root| check_marks(root, true)).count();
        assert_eq!(
            pools().count(),
            census.pools,
            "ASID pools without a capability"
        );
        assert_eq!(spaces, census.spaces, "address spaces without a capability");
        for space in self
            .cores()
            .flat_map(|core| [core.tlb.host(), core.tlb.guest()])
            .flatten()
        {
            assert_eq!(
                self.root_of(space.asid),
                Some(space.root),
                "a core keeps a dead root"
            );
        }
    }

    /// Each living thread was found in its place, so equal counts leave no room for a dead one.
    fn check_cores(&self, census: &Census) {
        let total = |count: fn(&Core) -> usize| self.cores().map(count).sum::<usize>();
        assert_eq!(
            total(|core| runnable(core).count()),
            census.runnable,
            "runnable threads"
        );
        assert_eq!(
            total(|core| core.workers.iter().count()),
            census.workers,
            "queued workers"
        );
        let receivers = |core: &Core| {
            core.files
                .iter()
                .filter_map(|file| file.receiver.get())
                .count()
        };
        assert_eq!(total(receivers), census.receivers, "attached threads");
    }
}

fn runnable(core: &Core) -> impl Iterator<Item = Ref<Thread>> {
    let outside = [core.current.get(), core.woken.get()];
    outside.into_iter().flatten().chain(core.ready.iter())
}

/// Each object is the one before it, or below that one's watermark, or wholly below it. So no two
/// overlap, except for an untyped and what was made from it.
fn check_placement(earlier: Cap, is_copy: bool, memory: &Range<usize>) {
    let Some(before) = earlier.memory() else {
        return;
    };
    let is_inside = earlier.untyped().map_or(is_copy, |untyped| {
        untyped.base <= memory.start && memory.end <= untyped.base + untyped.used
    });
    assert!(
        is_inside || memory.end <= before.start,
        "{memory:#x?} clashes with {earlier:?}"
    );
}

fn check_slot(slot: Ref<Slot>) {
    match slot.cap() {
        Cap::Null => assert_eq!(slot.previous(), None),
        Cap::Reply { caller, .. } => assert_eq!(caller.answered_from.get(), Some(slot)),
        cap => {
            let next_of_previous = slot
                .previous()
                .and_then(|previous| previous.followers().next());
            assert_eq!(
                next_of_previous,
                Some(slot),
                "{cap:?} is not in the derivation list"
            );
        }
    }
}

fn check_endpoint(endpoint: Ref<WaitQueue>) {
    let is_sending = |thread: Ref<Thread>| match thread.state.get() {
        State::Sending { endpoint: own, .. } if own == endpoint => true,
        State::Receiving { endpoint: own, .. } if own == endpoint => false,
        state => panic!("{thread:?} waits on {endpoint:?} in {state:?}"),
    };
    let mut directions = endpoint.threads.iter().map(is_sending);
    let first = directions.next();
    assert!(
        directions.all(|sending| Some(sending) == first),
        "senders and receivers wait together"
    );
}

fn check_notification(notification: Ref<Notification>) {
    for thread in notification.waiters.threads.iter() {
        assert_eq!(thread.state.get(), State::Waiting(notification));
        assert!(!notification.is_signalled(), "{thread:?} missed a signal");
    }
    if let Some(thread) = notification.bound.get() {
        assert_eq!(thread.bound.get(), Some(notification));
    }
}

/// Takes the marks off again. An entry that has none was made by no capability that is left.
fn check_marks(table: &Table, is_root: bool) {
    for place in table
        .user_entries(is_root)
        .iter()
        .filter(|place| place.get().is_valid())
    {
        let entry = place.get();
        assert_eq!(
            entry,
            entry.with_mark(true),
            "a mapping without a capability"
        );
        place.set(entry.with_mark(false));
        if let Some(next) = entry.next_table() {
            check_marks(&next, false);
        }
    }
}
