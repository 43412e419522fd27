//! Receivers and sender tables, on a controller that has two receivers.

use super::machine::{Machine, bind_notification, on, received, resumed, running, trap};
use crate::arch::host::{self, Request};
use crate::arch::uintc::{claim, signal};
use crate::invoke::{self, Failure, Invocation};
use crate::object::cap::{Cap, CapRights};
use crate::object::queue::Notification;
use crate::object::reference::{Ref, leak};
use crate::object::slot::{Slot, leak_slots};
use crate::object::thread::{State, Thread};
use crate::object::uintc::{Receiver, SenderTable};
use crate::uintc::Uintc;
use crate::{cspace, ipc};
use rel4_sys::error::KernelError;
use rel4_sys::extension::{NO_DEADLINE, SleepFlags};
use rel4_sys::label::Label;
use rel4_sys::object::Rights;
use rel4_sys::syscall::Syscall;

const SLEEP: [usize; 3] = [0, SleepFlags::WAIT.bits(), NO_DEADLINE as usize];

/// The only capability to its object.
fn original(cap: Cap) -> Ref<Slot> {
    let slot = leak_slots(1).get(0);
    on(0, |k| slot.insert_root(cap, cspace::list_head(k)));
    slot
}

fn perform(
    slot: Ref<Slot>,
    label: Label,
    words: &[usize],
    caps: &[Ref<Slot>],
) -> Result<(), KernelError> {
    let caller = leak::<Thread>();
    caller.init(0);
    let call = Invocation {
        caller,
        slot,
        label: label as usize,
        words,
        caps,
        is_trap: true,
    };
    match on(0, |k| invoke::perform(k, &call)) {
        Ok(_) => Ok(()),
        Err(Failure::Error(error)) => Err(error),
        Err(Failure::Preempted) => panic!("nothing preempts it"),
    }
}

/// A thread and its two objects, each with its capability.
pub struct Objects {
    slots: [Ref<Slot>; 3],
    table: Ref<SenderTable>,
}

impl Objects {
    fn new(thread: Ref<Thread>) -> Self {
        let (receiver, table) = (leak::<Receiver>(), leak::<SenderTable>());
        let caps = [
            Cap::Thread(thread),
            Cap::UintrReceiver(receiver),
            Cap::SenderTable(table),
        ];
        Self {
            slots: caps.map(original),
            table,
        }
    }

    fn set(&self, index: usize, notification: Ref<Slot>) -> Result<(), KernelError> {
        perform(
            self.slots[2],
            Label::SenderTableSet,
            &[index],
            &[notification],
        )
    }
}

fn attach_with(caps: [Ref<Slot>; 3]) -> Result<(), KernelError> {
    let control = original(Cap::UintrControl);
    perform(control, Label::UintrControlAttachReceiver, &[], &caps)
}

pub fn attach(thread: Ref<Thread>) -> Objects {
    let objects = Objects::new(thread);
    attach_with(objects.slots).unwrap();
    objects
}

fn badged(notification: Ref<Notification>, rights: Rights, badge: usize) -> Ref<Slot> {
    let cap = |rights, badge| Cap::Notification {
        rights,
        notification,
        badge,
    };
    let slot = leak_slots(1).get(0);
    let rights = CapRights::ALL.masked(rights.bits());
    slot.insert_copy(cap(rights, badge), original(cap(CapRights::ALL, 0)));
    slot
}

fn delete(slot: Ref<Slot>) {
    on(0, |k| {
        cspace::delete(k, slot);
        assert!(cspace::finish_deletions(k).is_ok());
    });
}

fn uses() -> usize {
    on(0, |k| k.receiver_uses().total())
}

#[test]
fn an_entry_names_the_receiver_and_the_vector_until_its_capability_is_revoked() {
    let machine = Machine::new(1);
    let [sender, target] = [(); 2].map(|()| machine.thread(0, 1));
    let (objects, _) = (attach(sender), attach(target));
    let authority = badged(bind_notification(target), Rights::WRITE, 1 << 30);
    objects.set(255, authority).unwrap();
    assert_eq!(objects.table.entries.word(255), 1 << 48 | 30 << 16 | 1);
    assert_eq!((objects.table.entries.word(254), uses()), (0, 3));
    assert!(on(0, |k| cspace::revoke(k, authority)).is_ok());
    assert_eq!((objects.table.entries.word(255), uses()), (0, 2));

    objects.set(255, authority).unwrap();
    perform(objects.slots[2], Label::SenderTableClear, &[255], &[]).unwrap();
    assert_eq!((objects.table.entries.word(255), uses()), (0, 2));
}

#[test]
fn a_wrong_request_makes_no_entry() {
    let machine = Machine::new(1);
    let (thread, plain) = (machine.thread(0, 1), machine.thread(0, 1));
    let (objects, bound) = (attach(thread), bind_notification(thread));
    let good = badged(bound, Rights::WRITE, 2);
    objects.set(0, good).unwrap();
    let invalid = KernelError::InvalidCapability { capability: 1 };
    let range = |min, max| KernelError::RangeError { min, max };
    for (index, slot, error) in [
        (0, good, KernelError::DeleteFirst),
        (256, good, range(0, 255)),
        (1, objects.slots[0], invalid),
        (1, badged(bound, Rights::READ, 2), invalid),
        (1, badged(bound, Rights::WRITE, 6), invalid),
        (1, badged(bound, Rights::WRITE, 1), range(1, 30)),
        (1, badged(bound, Rights::WRITE, 1 << 31), range(1, 30)),
        (
            1,
            badged(leak(), Rights::WRITE, 2),
            KernelError::IllegalOperation,
        ),
        (
            1,
            badged(bind_notification(plain), Rights::WRITE, 2),
            KernelError::IllegalOperation,
        ),
    ] {
        assert_eq!(objects.set(index, slot), Err(error));
    }
    assert_eq!((objects.table.entries.word(1), uses()), (0, 2));
}

#[test]
fn each_object_serves_one_thread() {
    let machine = Machine::new(1);
    let (used, free) = (
        attach(machine.thread(0, 1)),
        Objects::new(machine.thread(0, 1)),
    );
    for position in 0..3 {
        let mut caps = free.slots;
        caps[position] = used.slots[position];
        assert_eq!(attach_with(caps), Err(KernelError::IllegalOperation));
        caps[position] = free.slots[(position + 1) % 3];
        let capability = position + 1;
        assert_eq!(
            attach_with(caps),
            Err(KernelError::InvalidCapability { capability })
        );
    }
    assert_eq!(uses(), 1);
}

#[test]
fn a_receiver_is_not_used_again_while_an_entry_names_it() {
    let machine = Machine::new(1);
    let [sender, gone, next] = [(); 3].map(|()| machine.thread(0, 1));
    let (sender, old, new) = (attach(sender), attach(gone), Objects::new(next));
    (sender.set(3, badged(bind_notification(gone), Rights::WRITE, 2))).unwrap();
    delete(old.slots[1]);
    signal(1, 2);
    assert_eq!(
        attach_with(new.slots),
        Err(KernelError::NotEnoughMemory { free: 0 })
    );
    perform(sender.slots[2], Label::SenderTableClear, &[3], &[]).unwrap();
    attach_with(new.slots).unwrap();
    assert_eq!((next.receiver().unwrap().number.get(), claim(1)), (1, 0));
}

#[test]
fn deleting_any_of_the_three_takes_the_thread_off_the_hardware() {
    let machine = Machine::new(2);
    for position in 0..3 {
        let thread = machine.thread(1, 1 + position as u8);
        let objects = attach(thread);
        (objects.set(9, badged(bind_notification(thread), Rights::WRITE, 2))).unwrap();
        running(1);
        assert!(host::requests().contains(&Request::LoadReceiver {
            receiver: 0,
            core: 1
        }));
        delete(objects.slots[position]);
        assert!(host::requests().contains(&Request::UnloadReceiver(0)));
        assert!(!thread.is_attached() && objects.table.thread.get().is_none());
        delete(objects.slots[2]);
        assert_eq!(uses(), 0);
    }
}

#[test]
fn a_signal_interrupts_a_thread_that_runs_and_only_wakes_one_that_sleeps() {
    let thread = Machine::new(1).thread(0, 1);
    let (_, notification) = (attach(thread), bind_notification(thread));
    on(0, |k| ipc::signal(k, notification, 1 << 63 | 1));
    assert_eq!(
        (claim(0), notification.is_signalled()),
        (1 << 63 | 2, false)
    );

    trap(thread, Syscall::Sleep, &SLEEP);
    assert_eq!(resumed(0), None);
    on(0, |k| ipc::signal(k, notification, 4));
    assert_eq!(
        (resumed(0), received(thread).0, claim(0)),
        (Some(thread), 4, 0)
    );
}

#[test]
fn a_sleep_returns_the_vectors_that_are_pending() {
    let thread = Machine::new(1).thread(0, 1);
    attach(thread);
    signal(0, 1 << 5);
    trap(thread, Syscall::Sleep, &SLEEP);
    assert_eq!(
        (resumed(0), received(thread).0, claim(0)),
        (Some(thread), 1 << 5, 0)
    );
}

#[test]
fn a_signal_ends_a_receive_and_a_wait_and_raises_no_vector() {
    let machine = Machine::new(1);
    let thread = machine.thread(0, 1);
    let (_, notification) = (attach(thread), bind_notification(thread));
    for source in [
        machine.endpoint(leak(), 0),
        machine.notification(notification, 0),
    ] {
        trap(thread, Syscall::Recv, &[source]);
        assert_eq!(resumed(0), None);
        on(0, |k| ipc::signal(k, notification, 4));
        assert_eq!(
            (resumed(0), received(thread).0, claim(0)),
            (Some(thread), 4, 0)
        );
    }
}

#[test]
fn unbinding_the_notification_leaves_its_entries_no_thread_to_reach() {
    let thread = Machine::new(1).thread(0, 1);
    let objects = attach(thread);
    (objects.set(0, badged(bind_notification(thread), Rights::WRITE, 2))).unwrap();
    perform(objects.slots[0], Label::TcbUnbindNotification, &[], &[]).unwrap();
    assert!(!thread.is_attached());
    attach_with(objects.slots).unwrap();
    let number = thread.receiver().unwrap().number.get();
    assert_eq!((objects.table.entries.receiver(0), number), (Some(0), 1));
}

/// As in seL4, the copies of a copy belong to its original.
#[test]
fn an_entry_from_a_copy_goes_when_the_original_is_revoked() {
    let thread = Machine::new(1).thread(0, 1);
    let (objects, copy) = (attach(thread), leak_slots(1).get(0));
    let minted = badged(bind_notification(thread), Rights::WRITE, 2);
    copy.insert_copy(minted.cap(), minted);
    objects.set(0, copy).unwrap();
    for (slot, receiver) in [(copy, Some(0)), (minted, None)] {
        assert!(on(0, |k| cspace::revoke(k, slot)).is_ok());
        assert_eq!(objects.table.entries.receiver(0), receiver);
    }
}

#[test]
fn clearing_the_last_capability_to_a_notification_restarts_its_waiter() {
    let machine = Machine::new(1);
    let thread = machine.thread(0, 1);
    let (objects, notification) = (attach(thread), bind_notification(thread));
    let minted = badged(notification, Rights::WRITE, 2);
    objects.set(0, minted).unwrap();
    [minted.previous().unwrap(), minted]
        .into_iter()
        .for_each(delete);
    trap(
        thread,
        Syscall::Recv,
        &[machine.notification(notification, 0)],
    );
    assert_eq!(
        (resumed(0), thread.state.get()),
        (None, State::Waiting(notification))
    );
    perform(objects.slots[2], Label::SenderTableClear, &[0], &[]).unwrap();
    assert!(thread.is_runnable() && thread.bound.get().is_none());
}

#[test]
fn attaching_waits_for_the_sends_that_other_cores_have_begun() {
    let machine = Machine::new(2);
    let (_, thread) = (machine.thread(1, 1), machine.thread(0, 1));
    running(1);
    host::requests();
    attach(thread);
    assert!(host::requests().contains(&Request::InterruptCore(1)));
}
