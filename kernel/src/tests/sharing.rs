//! What a core that shares the lock does when another is in its way. On the machine that is too rare to test.

use super::machine::{Machine, on, received, running, trap};
use crate::arch::paging::{Entry, EntryCell};
use crate::kernel::system;
use crate::object::queue::WaitQueue;
use crate::object::reference::{Ref, leak};
use crate::object::thread::Thread;
use crate::syscall;
use crate::vspace::{self, SharedTables, Tables};
use rel4_sys::message::MessageInfo;
use rel4_sys::object::Rights;
use rel4_sys::syscall::Syscall;

/// Has `client` call with the lock shared. Returns the thread that runs next, if that was enough.
#[allow(unsafe_code)]
fn call_in_parallel(client: Ref<Thread>, endpoint: usize) -> Option<Ref<Thread>> {
    assert_eq!(running(client.core()), Some(client));
    let arguments = [endpoint, MessageInfo::new(0, 0, 1).0, 20];
    (client.context).prepare_syscall(Syscall::Call as isize, &arguments);
    // SAFETY: this host thread has the system to itself, and no guard.
    let Ok(shared) = (unsafe { system().core(client.core()).enter_shared() }) else {
        panic!("nobody holds the lock");
    };
    let next = syscall::in_parallel(&shared);
    shared.exit();
    next
}

#[test]
fn a_call_needs_its_endpoints_lock_and_a_server_of_its_core() {
    let (machine, queue) = (Machine::new(2), leak::<WaitQueue>());
    let [near, far] = [0, 1].map(|core| machine.thread(core, 5));
    let (server, endpoint) = (machine.thread(0, 6), machine.endpoint(queue, 7));
    trap(server, Syscall::Recv, &[endpoint]);
    assert_eq!(call_in_parallel(far, endpoint), None);
    let locked = queue.try_lock();
    assert_eq!(call_in_parallel(near, endpoint), None);
    assert!(server.is_blocked() && near.is_runnable() && far.is_runnable());
    drop(locked);
    assert_eq!(call_in_parallel(near, endpoint), Some(server));
    assert_eq!(received(server), (7, vec![20]));
}

#[test]
fn an_entry_changes_only_from_what_was_read_and_in_one_address_space() {
    let _machine = Machine::new(2);
    let frame = |page: usize| Entry::frame(page << 12, Rights::READ, false);
    let (first, second) = (EntryCell::new(), EntryCell::new());
    first.set(frame(1));
    second.set(frame(2));
    on(0, |k| {
        let tables = SharedTables::new(k);
        let replace = |place, old, new, asid| tables.replace(place, old, new, asid).is_ok();
        assert!(!replace(&first, Entry::INVALID, frame(3), 1));
        assert!(replace(&first, frame(1), Entry::INVALID, 1));
        assert!(!replace(&second, frame(2), Entry::INVALID, 2));
        vspace::finish_shared_changes(k);
        assert!(replace(&second, frame(2), Entry::INVALID, 2));
    });
}
