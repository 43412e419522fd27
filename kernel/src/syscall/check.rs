//! A check of the kernel's invariants, for tests. It is slow, and panics on a violation.

use super::check_mcs;
use crate::abi::IS_MCS;
use crate::cspace;
use crate::irq;
use crate::kernel::Kernel;
use crate::object::cap::Cap;
use crate::object::operation::Operation;
use crate::object::queue::{Notification, WaitQueue};
use crate::object::reference::Ref;
use crate::object::slot::{Slot, Slots};
use crate::object::table::{Space, Table, next_table};
use crate::object::thread::{Role, State, Thread, Worker};
use crate::object::uintc::SenderTable;
use crate::object::waiter::Waiter;
use crate::scheduler::Scheduling;
use crate::smp::Smp;
use crate::uintc::Uintc;
use crate::uintr::UserInterrupts;
use crate::vspace::{self, VSpace};
use core::ops::Range;
use core::sync::atomic::Ordering::Relaxed;

/// What the capabilities lead to, to be compared with what the kernel's own structures hold.
#[derive(Default)]
struct Totals {
    objects: usize,
    runnable: usize,
    workers: usize,
    files: usize,
    receiver_uses: usize,
    pools: usize,
    spaces: usize,
}

/// Returns the number of objects that have a capability.
pub fn invariants(k: &Kernel) -> usize {
    let mut totals = Totals::default();
    let mut previous = cspace::list_head(k);
    let mut last_in_memory = Cap::Null;
    for slot in previous.followers() {
        let cap = slot.cap();
        assert_eq!(slot.previous(), Some(previous), "a broken derivation list");
        assert!(
            !matches!(cap, Cap::Null | Cap::Reply { .. } | Cap::Receiver(_)),
            "{cap:?} is in the derivation list"
        );
        if let Some((place, ..)) = vspace::entry_of(k, cap) {
            place.set(place.get().with_mark(true));
        }
        let is_copy = previous.cap().same_object(cap);
        if let Some(memory) = cap.memory() {
            check_placement(last_in_memory, is_copy, &memory);
            last_in_memory = cap;
        }
        if !is_copy {
            check_object(k, slot, &mut totals);
        }
        previous = slot;
    }
    check_spaces(k, &totals);
    check_cores(k, &totals);
    totals.objects
}

fn check_object(k: &Kernel, slot: Ref<Slot>, totals: &mut Totals) {
    totals.objects += 1;
    match slot.cap() {
        Cap::Thread(thread) => check_thread(k, thread, totals),
        Cap::Operation(operation) => check_operation(operation),
        Cap::Endpoint { endpoint, .. } => check_endpoint(endpoint),
        Cap::Notification { notification, .. } => check_notification(notification),
        cap @ Cap::CNode { .. } => {
            for slot in cap.slots().into_iter().flat_map(Slots::iter) {
                assert_eq!(slot.note.load(Relaxed), 0, "{slot:?} was left locked");
                check_slot(slot);
            }
        }
        Cap::AsidPool { index, pool } => {
            assert_eq!(k.spaces().pools().nth(index.into()), Some(Some(pool)));
            totals.pools += 1;
        }
        Cap::UintrReceiver(receiver) => {
            let thread = receiver.thread.get();
            assert!(thread.is_none_or(|thread| thread.receiver() == Some(receiver)));
        }
        Cap::SenderTable(table) => totals.receiver_uses += check_sender_table(table),
        Cap::IrqHandler(irq) => assert!(irq::has_handler(k, irq), "IRQ {irq} is free"),
        Cap::SchedContext { context, .. } => {
            check_slot(context.outer_slot());
            check_mcs::check_context(context);
        }
        Cap::ReplyObject { object, .. } => check_mcs::check_reply_object(object),
        cap => totals.spaces += usize::from(vspace::space_of(k, cap).is_some()),
    }
}

fn check_thread(k: &Kernel, thread: Ref<Thread>, totals: &mut Totals) {
    let core = thread.core();
    check_waiter(thread.waiter());
    if IS_MCS {
        check_mcs::check_thread(k, thread);
        (Role::OF_MCS.into_iter()).for_each(|role| check_slot(thread.slot(role)));
    }
    let is_queued = thread.is_runnable() && !thread.mcs.is_throttled.get();
    let is_in_place = match thread.state.get() {
        State::Runnable if is_queued => k.scheduler_at(core).threads().any(|other| other == thread),
        State::AwaitingInterrupt => thread.file().is_some(),
        _ => true,
    };
    assert!(
        is_in_place,
        "{thread:?} is lost in {:?}",
        thread.state.get()
    );
    if thread.space.epoch.get() == k.tlb_at(core).epoch() {
        let space = vspace::space_of(k, thread.vspace().cap()).filter(|_| thread.file().is_none());
        let checked = thread.space.translation.get();
        assert_eq!(
            checked,
            space.map(Space::translation),
            "{thread:?} would skip a needed check"
        );
    }
    totals.runnable += usize::from(is_queued);

    let mut owned = thread.buffer.operations.iter();
    assert!(owned.all(|operation| operation.owner.get() == Some(thread)));
    assert_eq!(
        thread.buffer.exists(),
        thread.buffer.completions.get().is_some()
    );
    if let Some(notification) = thread.bound.get() {
        assert_eq!(notification.bound.get(), Some(thread));
    }
    if let Some(number) = thread.file() {
        assert_eq!(k.files_at(core).thread(number), Some(thread));
        totals.files += 1;
    }
    if let Some(receiver) = thread.receiver() {
        let sender = receiver.table.get().and_then(|table| table.thread.get());
        assert_eq!([receiver.thread.get(), sender], [Some(thread); 2]);
        totals.receiver_uses += 1;
    }
    if let Worker::Queued(core) = thread.buffer.worker.get()
        && thread.buffer.next_refill.time.get().is_none()
    {
        let mut queued = k.scheduler_at(core.into()).workers();
        assert!(thread.buffer.exists() && queued.any(|other| other == thread));
        totals.workers += 1;
    }
    if thread.buffer.worker.get() == Worker::Unqueued {
        let unpublished = thread
            .buffer
            .with_rings(|rings| rings.answers.unpublished());
        assert_eq!(unpublished.unwrap_or(0), 0, "nobody will publish answers");
    }
    assert!(thread.buffer.user.get().is_none() || (thread.is_inactive() && thread.buffer.exists()));
    let has_frame = !thread.slot(Role::IpcFrame).is_empty();
    assert!(
        has_frame || thread.send_buffer.get().is_none(),
        "an IPC buffer without a frame"
    );
    thread.slots().iter().for_each(check_slot);
}

/// Returns the number of valid entries.
fn check_sender_table(table: Ref<SenderTable>) -> usize {
    let table_of = |thread: Ref<Thread>| thread.receiver()?.table.get();
    assert!((table.thread.get()).is_none_or(|thread| table_of(thread) == Some(table)));
    for (index, slot) in table.slots().iter().enumerate() {
        check_slot(slot);
        assert_eq!(slot.is_empty(), table.entries.receiver(index).is_none());
    }
    table.slots().iter().filter(|slot| !slot.is_empty()).count()
}

fn check_operation(operation: Ref<Operation>) {
    check_waiter(operation.waiter());
    [operation.frame_slot(), operation.reply_slot()]
        .into_iter()
        .for_each(check_slot);
    assert_eq!(
        operation.frame_slot().is_empty(),
        operation.buffer.get().is_none()
    );
    if operation.state.get() == State::AwaitingReply {
        let has_replier = operation.waiter().reply_slot.get().is_some();
        assert!(
            has_replier,
            "{operation:?} waits for a reply that cannot come"
        );
    }
    match operation.owner.get() {
        Some(owner) => {
            let buffer = &owner.buffer;
            assert!(buffer.exists() || buffer.next_removed.get().is_some());
            assert!(buffer.operations.iter().any(|other| other == operation));
            assert!(operation.buffer.get().is_some());
        }
        None => assert!(!operation.is_waiting(), "{operation:?} waits for nobody"),
    }
}

fn check_waiter(waiter: Ref<Waiter>) {
    let waits_in = |queue: &WaitQueue| queue.waiters.iter().any(|other| other == waiter);
    let is_in_place = match waiter.state() {
        State::Sending { endpoint, .. } | State::Receiving { endpoint, .. } => waits_in(&endpoint),
        State::Waiting(notification) => waits_in(&notification.queue),
        _ => true,
    };
    assert!(is_in_place, "{waiter:?} is lost in {:?}", waiter.state());
    if let Some(slot) = waiter.reply_slot.get() {
        assert!(matches!(slot.cap(), Cap::Reply { caller, .. } if caller == waiter));
        assert_eq!(waiter.state(), State::AwaitingReply);
    }
}

fn check_spaces(k: &Kernel, totals: &Totals) {
    let (mut pools, mut spaces) = (0, 0);
    for pool in k.spaces().pools().flatten() {
        let roots = pool.0.iter().filter_map(|root| root.get());
        spaces += roots.inspect(|root| check_marks(root, true)).count();
        pools += 1;
    }
    assert_eq!(pools, totals.pools, "ASID pools without a capability");
    assert_eq!(spaces, totals.spaces, "address spaces without a capability");
    for space in k.cores().flat_map(|core| k.tlb_at(core).loaded()) {
        let root = vspace::root_of(k, space.asid()).map(Ref::physical);
        assert_eq!(root, Some(space.root()), "a core keeps a deleted root");
    }
}

/// Each thread was found in its place, so equal counts leave no room for a deleted one.
fn check_cores(k: &Kernel, totals: &Totals) {
    let total = |count: &dyn Fn(usize) -> usize| k.cores().map(count).sum::<usize>();
    let runnable = total(&|core| k.scheduler_at(core).threads().count());
    assert_eq!(runnable, totals.runnable, "runnable threads");
    let workers = total(&|core| k.scheduler_at(core).workers().count());
    assert_eq!(workers, totals.workers, "queued workers");
    let attached = total(&|core| k.files_at(core).attached_count());
    assert_eq!(attached, totals.files, "threads with a file");
    let uses = k.receiver_uses().total();
    assert_eq!(uses, totals.receiver_uses, "uses of receivers");
    assert_eq!(k.lock().look().sharing(), 0, "the lock is held and shared");
    for core in k.cores() {
        assert!(
            !k.tlb_at(core).owes_shootdown(),
            "a shootdown was left undone"
        );
        let scheduler = k.scheduler_at(core);
        let is_queued = |owner| scheduler.workers().any(|other| other == owner);
        assert!(scheduler.sharing_worker().is_none_or(is_queued));
    }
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
        Cap::Reply { caller, .. } => assert_eq!(caller.reply_slot.get(), Some(slot)),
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
    let is_sending = |waiter: Ref<Waiter>| match waiter.state() {
        State::Sending { endpoint: own, .. } if own == endpoint => true,
        State::Receiving { endpoint: own, .. } if own == endpoint => false,
        state => panic!("{waiter:?} waits on {endpoint:?} in {state:?}"),
    };
    assert!(
        endpoint.try_lock().is_some(),
        "{endpoint:?} was left locked"
    );
    check_mcs::check_order(&endpoint);
    let mut directions = endpoint.waiters.iter().map(is_sending);
    let first = directions.next();
    assert!(
        directions.all(|sending| Some(sending) == first),
        "senders and receivers wait together"
    );
}

fn check_notification(notification: Ref<Notification>) {
    check_mcs::check_order(&notification.queue);
    if let Some(context) = notification.context.get() {
        assert_eq!(context.notification.get(), Some(notification));
    }
    for waiter in notification.queue.waiters.iter() {
        assert_eq!(waiter.state(), State::Waiting(notification));
        assert!(!notification.is_signalled(), "{waiter:?} missed a signal");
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
        if let Some(next) = next_table(place) {
            check_marks(&next, false);
        }
    }
}
