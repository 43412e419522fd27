//! All processes and threads, by their numbers.

use super::limits::{MAX_PROCESSES, MAX_THREADS};
use super::task::Task;
use super::{INIT, Process};
use crate::abi::*;
use crate::base::credentials::Credentials;
use alloc::boxed::Box;
use alloc::collections::BTreeMap;
use alloc::rc::Rc;
use alloc::vec::Vec;
use core::cell::{Cell, RefCell};
use slab::Slab;

pub const MAX_ID: u32 = 1 << 22;
/// Processes and threads that only the user 0 may have, so that it can end another's fork bomb.
const RESERVED: usize = 32;

type Serve = fn(Rc<Task>);

#[derive(Default)]
pub struct Table {
    pub processes: RefCell<BTreeMap<u32, Rc<Process>>>,
    pub tasks: RefCell<BTreeMap<u32, Rc<Task>>>,
    /// The same, by the tokens of their threads.
    pub by_token: RefCell<Slab<Rc<Task>>>,
    /// The token of the thread whose syscall is running.
    pub current: Cell<usize>,
    /// Starts the server's task for a new thread.
    pub serve: Cell<Option<Serve>>,
    last_id: Cell<u32>,
}

rel4::thread_local! {
    static TABLE: &'static Table = Box::leak(Box::default());
}

#[inline]
pub fn table() -> &'static Table {
    TABLE.with(|table| *table)
}

pub fn process(id: u32) -> Result<Rc<Process>> {
    table().processes.borrow().get(&id).cloned().ok_or(ESRCH)
}

pub fn task(id: u32) -> Result<Rc<Task>> {
    table().tasks.borrow().get(&id).cloned().ok_or(ESRCH)
}

/// The process with this number, or with a thread of it.
pub fn process_of(id: u32) -> Result<Rc<Process>> {
    process(id).or_else(|_| Ok(task(id)?.process.clone()))
}

/// The thread whose syscall is running.
pub fn current() -> Result<Rc<Task>> {
    table()
        .by_token
        .borrow()
        .get(table().current.get())
        .cloned()
        .ok_or(ESRCH)
}

pub fn processes_where(wanted: impl Fn(&Process) -> bool) -> Vec<Rc<Process>> {
    Vec::from_iter(
        table()
            .processes
            .borrow()
            .values()
            .filter(|own| wanted(own))
            .cloned(),
    )
}

pub fn group(id: u32) -> Vec<Rc<Process>> {
    processes_where(|process| process.group.get() == id)
}

/// Whether no process of the group has a parent that could continue it.
pub fn is_orphaned(id: u32) -> bool {
    !group(id).iter().any(|member| {
        let is_outside =
            |parent: Rc<Process>| parent.group.get() != id && parent.session == member.session;
        !member.has_ended() && process(member.parent.get()).is_ok_and(is_outside)
    })
}

/// A number for a new thread, or for a new process and its thread. `most` is the user's limit.
pub fn new_id(is_process: bool, user: &Credentials, most: usize) -> Result<u32> {
    let table = table();
    let (processes, tasks) = (table.processes.borrow(), table.tasks.borrow());
    let reserved = if user.is_root() { 0 } else { RESERVED };
    ensure(tasks.len() + reserved < MAX_THREADS, EAGAIN)?;
    ensure(
        !is_process || processes.len() + reserved < MAX_PROCESSES,
        EAGAIN,
    )?;
    let is_users = |task: &&Rc<Task>| task.process.credentials().user.real == user.user.real;
    ensure(
        user.is_root() || tasks.values().filter(is_users).count() < most,
        EAGAIN,
    )?;
    loop {
        let id = (table.last_id.get().max(INIT) + 1) % MAX_ID;
        table.last_id.set(id);
        let names = |process: &Rc<Process>| {
            [process.id, process.group.get(), process.session.get()].contains(&id)
        };
        if id > INIT && !tasks.contains_key(&id) && !processes.values().any(names) {
            return Ok(id);
        }
    }
}
