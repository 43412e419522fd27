use super::machine::{Machine, bind_notification, on, received, resumed, running, send, trap};
use crate::arch::host::{self, Request};
use crate::arch::{File, Line};
use crate::object::queue::Notification;
use crate::object::reference::{Ref, leak};
use crate::object::slot::Slot;
use crate::object::thread::Thread;
use crate::options::Options;
use crate::{cspace, dispatch, ipc, irq, threads, uintr};
use proptest::prelude::*;
use rel4_sys::syscall::Syscall;

#[test]
fn a_call_waits_for_its_reply() {
    let machine = Machine::new(1);
    let [client, server] = [5, 6].map(|priority| machine.thread(0, priority));
    let endpoint = machine.endpoint(leak(), 7);
    trap(server, Syscall::Recv, &[endpoint]);
    send(client, Syscall::Call, endpoint, 20);
    assert_eq!(received(server), (7, vec![20]));
    assert!(client.is_blocked());
    send(server, Syscall::ReplyRecv, endpoint, 21);
    assert_eq!(
        (running(0), received(client)),
        (Some(client), (0, vec![21]))
    );
}

#[test]
fn senders_are_received_in_order_except_those_that_left_or_did_not_wait() {
    let (machine, endpoint) = (Machine::new(1), leak());
    let [receiver, senders @ ..] = [1, 5, 4, 3, 2].map(|priority| machine.thread(0, priority));
    for (badge, sender) in (1..).zip(senders) {
        let cptr = machine.endpoint(endpoint, badge);
        send(sender, Syscall::NBSend, cptr, 0);
        send(sender, Syscall::Call, cptr, 10 * badge);
    }
    on(0, |k| threads::suspend(k, senders[1]));
    for badge in [1, 3, 4] {
        trap(receiver, Syscall::Recv, &[machine.endpoint(endpoint, 0)]);
        assert_eq!(received(receiver), (badge, vec![10 * badge]));
    }
    assert_eq!(endpoint.waiters.first(), None);
}

#[test]
fn cancelling_a_badge_restarts_only_its_senders() {
    let (machine, endpoint) = (Machine::new(1), leak());
    let [caller, senders @ ..] = [1, 4, 3, 2].map(|priority| machine.thread(0, priority));
    for (badge, sender) in [8, 9, 8].into_iter().zip(senders) {
        send(sender, Syscall::Send, machine.endpoint(endpoint, badge), 0);
    }
    assert!(on(0, |k| threads::cancel_badged_sends(k, caller, endpoint, 8)).is_ok());
    assert_eq!(
        senders.map(|sender| sender.is_runnable()),
        [true, false, true]
    );
    assert_eq!(senders[0].context.pc(), 0, "it makes its call again");
    assert!(endpoint.waiters.iter().eq([senders[1].waiter()]));
}

#[test]
fn signals_add_up_until_the_bound_thread_receives() {
    let machine = Machine::new(1);
    let thread = machine.thread(0, 1);
    let (notification, endpoint) = (bind_notification(thread), machine.endpoint(leak(), 0));
    for badge in [1, 4] {
        on(0, |k| ipc::signal(k, notification, badge));
    }
    trap(thread, Syscall::Recv, &[endpoint]);
    assert_eq!(received(thread).0, 5);
    trap(thread, Syscall::Recv, &[endpoint]);
    assert_eq!(running(0), None);
    on(0, |k| ipc::signal(k, notification, 2));
    assert_eq!((running(0), received(thread).0), (Some(thread), 2));
}

#[test]
fn a_server_that_replies_takes_its_signal_and_does_not_wait() {
    let machine = Machine::new(1);
    let [client, server] = [5, 6].map(|priority| machine.thread(0, priority));
    let (notification, endpoint) = (bind_notification(server), machine.endpoint(leak(), 0));
    trap(server, Syscall::Recv, &[endpoint]);
    send(client, Syscall::Call, endpoint, 0);
    on(0, |k| ipc::signal(k, notification, 4));
    send(server, Syscall::ReplyRecv, endpoint, 0);
    assert_eq!((resumed(0), received(server).0), (Some(server), 4));
}

#[test]
fn an_attached_thread_gets_a_signal_as_vectors() {
    let (machine, file) = (Machine::new(1), File::MIN);
    let thread = machine.thread(0, 1);
    let notification = bind_notification(thread);
    on(0, |k| uintr::assign(k, thread, file));
    on(0, |k| ipc::signal(k, notification, 1 << 9 | 1));
    assert_eq!(
        host::requests(),
        [1, 9].map(|vector| Request::SignalFile { file, vector })
    );
    assert!(!notification.is_signalled());
}

const IRQ: u8 = 11;
const LINE: Line = Line {
    source: IRQ as usize,
    edge: true,
    core: 0,
};
const MASK_AND_UNMASK: [Request; 2] = [Request::Mask(LINE.source), Request::Unmask(LINE)];

/// Sends the source to the notification with badge 2. Returns the capability that it has a copy of.
fn connect_source(notification: Ref<Notification>) -> Ref<Slot> {
    let (machine, original) = (Machine::new(1), leak::<Slot>());
    let slot = (machine.thread(0, 1)).lookup(machine.notification(notification, 2));
    on(0, |k| {
        original.insert_root(slot.unwrap().cap(), cspace::list_head(k));
        irq::add_handler(k, IRQ, LINE.edge);
        irq::connect(k, IRQ, original, LINE.core);
    });
    original
}

/// Raises the source, and returns what the notification then holds.
fn fire(notification: Ref<Notification>) -> Option<usize> {
    host::ASSERTED.set(vec![LINE.source]);
    on(0, dispatch::take_external_interrupt);
    notification.take()
}

#[test]
fn a_source_signals_once_until_it_is_acknowledged() {
    let notification = leak();
    connect_source(notification);
    assert_eq!([notification; 2].map(fire), [Some(2), None]);
    on(0, |k| irq::acknowledge(k, IRQ));
    assert_eq!(host::requests(), MASK_AND_UNMASK);
    assert_eq!(fire(notification), Some(2));
}

#[test]
fn a_source_whose_notification_was_revoked_is_still_masked() {
    let notification = leak();
    let original = connect_source(notification);
    assert!(on(0, |k| cspace::revoke(k, original)).is_ok());
    assert_eq!([notification; 2].map(fire), [None, None]);
    on(0, |k| irq::acknowledge(k, IRQ));
    assert_eq!(host::requests(), MASK_AND_UNMASK);
}

const SYSCALLS: [Syscall; 7] = [
    Syscall::Call,
    Syscall::Call,
    Syscall::ReplyRecv,
    Syscall::ReplyRecv,
    Syscall::Send,
    Syscall::Recv,
    Syscall::Reply,
];

/// Which thread made each syscall, and what it had received before.
fn history(
    fastpath: bool,
    priorities: [u8; 4],
    steps: &[(usize, usize)],
) -> Vec<(usize, (usize, Vec<usize>))> {
    let machine = Machine::with_options(
        1,
        Options {
            fastpath,
            ..Options::DEFAULT
        },
    );
    let all = priorities.map(|priority| machine.thread(0, priority));
    let endpoints = [1, 2].map(|badge| machine.endpoint(leak(), badge));
    let position = |thread: Ref<Thread>| all.iter().position(|&own| own == thread).unwrap();
    let run = |(word, &(syscall, endpoint)): (usize, &(usize, usize))| {
        let thread = resumed(0)?;
        let before = received(thread);
        send(thread, SYSCALLS[syscall], endpoints[endpoint], word);
        Some((position(thread), before))
    };
    steps.iter().enumerate().map_while(run).collect()
}

proptest! {
    #[test]
    fn no_thread_can_tell_the_fast_path_from_the_general_one(
        priorities in prop::array::uniform4(1..4u8),
        steps in prop::collection::vec((0..SYSCALLS.len(), 0..2usize), 0..40),
    ) {
        // A new host thread has a new system.
        let [fast, general] = [true, false].map(|fastpath| {
            std::thread::scope(|scope| scope.spawn(|| history(fastpath, priorities, &steps)).join().unwrap())
        });
        prop_assert_eq!(fast, general);
    }
}
