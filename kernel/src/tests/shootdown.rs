//! QEMU never walks a page table ahead of time, and empties its TLB at each change of address space.
//! So only these tests show the need for some fences.

use super::machine::{Machine, on, running};
use crate::arch::File;
use crate::arch::host::{self, Request};
use crate::arch::paging::{Asid, Entry, Level};
use crate::kernel::Kernel;
use crate::object::cap::Cap;
use crate::object::reference::{Ref, leak};
use crate::object::slot::Slot;
use crate::object::table::{AsidPool, Mapping, ROOT_ASID, Space, Table};
use crate::object::thread::{Role, Thread};
use crate::vspace::{self, VSpace};
use crate::{cspace, uintr};
use rel4_sys::object::Rights;

const FRAME: usize = 0x8000_0000;

#[allow(unsafe_code)]
fn zeroed<T: 'static>() -> Ref<T> {
    // SAFETY: the callers make page tables and ASID pools, for which zeroes are valid.
    Ref::to(Box::leak(unsafe { Box::new_zeroed().assume_init() }))
}

/// Puts a thread that has no address space in a new, empty one. Its capability is not the last.
fn give_space(thread: Ref<Thread>, pool: Ref<AsidPool>, asid: Asid) -> Space {
    let (table, mapping, original) = (zeroed(), Mapping::new(asid, 0), leak::<Slot>());
    let cap = Cap::Table { table, mapping };
    pool.entry(asid).set(Some(table));
    on(0, |k| original.insert_root(cap, cspace::list_head(k)));
    thread.slot(Role::VSpace).insert_copy(cap, original);
    Space { root: table, asid }
}

/// A space with one table and one frame in it. Core 1 has entered it, and core 2 never has.
struct Fixture {
    machine: Machine,
    pool: Ref<AsidPool>,
    thread: Ref<Thread>,
    space: Space,
    table: Cap,
    frame: Cap,
}

impl Fixture {
    fn new() -> Self {
        let (machine, pool, table) = (Machine::new(3), zeroed(), zeroed::<Table>());
        let (thread, mapping) = (machine.thread(1, 1), Mapping::new(ROOT_ASID, 0));
        on(0, |k| k.spaces().add_pool(0, pool));
        let space = give_space(thread, pool, ROOT_ASID);
        space.root.walk(0, None).set(table.entry_to());
        (space.root.walk(0, None)).set(Entry::frame(FRAME, Rights::READ, false));
        running(1);
        enter(1, thread);
        Self {
            machine,
            pool,
            thread,
            space,
            table: Cap::Table { table, mapping },
            frame: Cap::frame(FRAME, Level::Mega, false).with_mapping(mapping),
        }
    }

    /// Another thread, in a space of its own.
    fn add_thread(&self, asid: Asid) -> (Ref<Thread>, Space) {
        let thread = self.machine.thread(1, 0);
        (thread, give_space(thread, self.pool, asid))
    }
}

fn load(space: Space) -> Request {
    Request::Load(Some(space.translation()))
}

fn enter(core: usize, thread: Ref<Thread>) -> Vec<Request> {
    host::requests();
    on(core, |k| {
        if !vspace::try_enter(k, thread) {
            vspace::check_and_enter(k, thread);
        }
    });
    host::requests()
}

/// What it takes for this core to make a change and finish its shootdown.
fn change(core: usize, make: fn(&Kernel, Cap), cap: Cap) -> Vec<Request> {
    on(core, |k| {
        make(k, cap);
        vspace::finish_shootdown(k);
    });
    // The called core's answer interrupts the caller.
    let mut requests = host::requests();
    requests.retain(|&request| request != Request::InterruptCore(core));
    requests
}

const CORE_1_UNLOADS: [Request; 3] = [
    Request::InterruptCore(1),
    Request::Load(None),
    Request::Fence,
];

#[test]
fn a_removed_table_makes_each_core_that_has_the_space_loaded_drop_it() {
    let table = Fixture::new().table;
    assert_eq!(change(0, vspace::unmap, table), CORE_1_UNLOADS);
}

#[test]
fn a_deleted_root_makes_each_core_that_has_it_loaded_drop_it() {
    let root = Fixture::new().thread.vspace().cap();
    assert_eq!(change(0, vspace::delete_table, root), CORE_1_UNLOADS);
}

#[test]
fn the_core_that_removes_a_table_fences_at_once() {
    let table = Fixture::new().table;
    assert_eq!(change(1, vspace::unmap, table), [Request::Fence]);
}

#[test]
fn a_removed_frame_costs_a_fence_only_when_the_space_is_entered() {
    let Fixture { thread, frame, .. } = Fixture::new();
    assert_eq!(change(0, vspace::unmap, frame), [Request::InterruptCore(1)]);
    assert_eq!(enter(1, thread), [Request::Fence]);
    assert_eq!(enter(1, thread), []);
}

#[test]
fn a_frame_removed_after_a_thread_has_moved_is_fenced_away_on_both_cores() {
    let fixture = Fixture::new();
    assert_eq!(enter(2, fixture.thread), [load(fixture.space)]);
    change(0, vspace::unmap, fixture.frame);
    for core in [2, 1] {
        assert_eq!(enter(core, fixture.thread), [Request::Fence], "{core}");
    }
}

#[test]
fn an_ended_space_is_not_entered_again_and_its_asid_is_reused_after_a_fence() {
    let fixture = Fixture::new();
    let (other, _) = fixture.add_thread(ROOT_ASID + 1);
    enter(1, other);
    change(0, vspace::delete_table, fixture.thread.vspace().cap());
    let (successor, space) = fixture.add_thread(ROOT_ASID);
    assert_eq!(enter(1, fixture.thread), [Request::Load(None)]);
    assert_eq!(enter(1, successor), [load(space), Request::Fence]);
}

#[test]
fn a_thread_that_is_given_another_space_enters_that_one() {
    let Fixture { thread, pool, .. } = Fixture::new();
    on(0, |k| cspace::delete(k, thread.slot(Role::VSpace)));
    let space = give_space(thread, pool, ROOT_ASID + 1);
    assert_eq!(enter(1, thread), [load(space)]);
}

#[test]
fn a_thread_with_a_file_enters_its_space_as_a_guest() {
    let Fixture { thread, space, .. } = Fixture::new();
    on(0, |k| uintr::assign(k, thread, File::MIN));
    assert_eq!(enter(1, thread), [load(space), Request::Fence]);
}

#[test]
fn a_thread_with_a_receiver_is_no_guest_and_loses_a_removed_frame() {
    let Fixture { thread, frame, .. } = Fixture::new();
    super::uintc::attach(thread);
    running(1);
    assert_eq!(enter(1, thread), []);
    assert_eq!(change(0, vspace::unmap, frame), [Request::InterruptCore(1)]);
    assert_eq!(enter(1, thread), [Request::Fence]);
}
