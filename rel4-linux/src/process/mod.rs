//! Processes and their threads, and what they do to each other.

pub mod exit;
pub mod frame;
pub mod futex;
pub mod limits;
pub mod pending;
pub mod signals;
pub mod table;
pub mod task;
pub mod timers;

use crate::abi::*;
use crate::base::clock;
use crate::base::credentials::Credentials;
use crate::base::wait::WaitQueue;
use crate::fs::inode::Inode;
use alloc::collections::BTreeMap;
use alloc::rc::Rc;
use alloc::vec::Vec;
use core::any::Any;
use core::cell::{Cell, RefCell};
use limits::Limits;
use pending::Pending;
use rel4::sync::oneshot;
use task::Task;
use timers::SignalTimer;

/// The server itself. It is the parent of the programs that it starts, and of orphans.
pub const INIT: u32 = 1;

/// A process that runs, or that has ended and not been waited for.
pub struct Process {
    pub id: u32,
    pub parent: Cell<u32>,
    pub group: Cell<u32>,
    pub session: Cell<u32>,
    pub children: RefCell<Vec<Rc<Process>>>,
    /// It is empty once the process has ended.
    pub tasks: RefCell<Vec<Rc<Task>>>,
    pub credentials: RefCell<Rc<Credentials>>,
    pub limits: RefCell<Limits>,
    /// By the signal's number less one.
    pub actions: RefCell<Rc<[SigAction; MAX_SIGNAL as usize]>>,
    pub pending: Pending,
    /// Notified when a child ends, stops or continues, and when a thread ends.
    pub changed: WaitQueue,
    /// How it ends, as `wait` gives it.
    pub status: Cell<Option<i32>>,
    /// The status with which its first thread has ended, which holds if nothing ends the whole process.
    pub leader_status: Cell<i32>,
    pub is_stopped: Cell<bool>,
    /// The status of a stop or a continuation that the parent has not waited for.
    pub report: Cell<Option<i32>>,
    /// For its parent, when it ends.
    pub exit_signal: Cell<u32>,
    pub has_executed: Cell<bool>,
    pub program: RefCell<Option<Rc<Inode>>>,
    pub name: Cell<[u8; 16]>,
    /// The POSIX timers by their numbers, and those of `setitimer` below zero.
    pub timers: RefCell<BTreeMap<i32, SignalTimer>>,
    /// Its controlling terminal.
    pub terminal: RefCell<Option<Rc<dyn Any>>>,
    pub started: u64,
    /// The CPU time of its threads that have ended, and of the children that it has waited for.
    pub ended_time: Cell<u64>,
    pub children_time: Cell<u64>,
    pub most_pages: Cell<usize>,
    pub nice: Cell<i32>,
    pub is_dumpable: Cell<bool>,
    pub gains_no_privileges: Cell<bool>,
    pub adopts_orphans: Cell<bool>,
    /// The signal that it gets when its parent ends, or 0.
    pub death_signal: Cell<u32>,
    /// For a program that the server has started.
    pub on_exit: Cell<Option<oneshot::Sender<i32>>>,
}

impl Process {
    /// One that leads a session of its own, as the user 0.
    pub fn new(id: u32) -> Self {
        Self {
            id,
            parent: Cell::new(INIT),
            group: Cell::new(id),
            session: Cell::new(id),
            children: RefCell::default(),
            tasks: RefCell::default(),
            credentials: RefCell::default(),
            limits: RefCell::default(),
            actions: RefCell::new(signals::default_actions()),
            pending: Pending::default(),
            changed: WaitQueue::default(),
            status: Cell::new(None),
            leader_status: Cell::new(0),
            is_stopped: Cell::new(false),
            report: Cell::new(None),
            exit_signal: Cell::new(SIGCHLD),
            has_executed: Cell::new(false),
            program: RefCell::default(),
            name: Cell::default(),
            timers: RefCell::default(),
            terminal: RefCell::default(),
            started: clock::now(),
            ended_time: Cell::new(0),
            children_time: Cell::new(0),
            most_pages: Cell::new(0),
            nice: Cell::new(0),
            is_dumpable: Cell::new(true),
            gains_no_privileges: Cell::new(false),
            adopts_orphans: Cell::new(false),
            death_signal: Cell::new(0),
            on_exit: Cell::new(None),
        }
    }

    /// A child, with what it inherits.
    pub fn fork(&self, id: u32) -> Self {
        Self {
            parent: Cell::new(self.id),
            group: self.group.clone(),
            session: self.session.clone(),
            credentials: self.credentials.clone(),
            limits: self.limits.clone(),
            actions: self.actions.clone(),
            program: self.program.clone(),
            name: self.name.clone(),
            terminal: self.terminal.clone(),
            nice: self.nice.clone(),
            is_dumpable: self.is_dumpable.clone(),
            gains_no_privileges: self.gains_no_privileges.clone(),
            ..Self::new(id)
        }
    }

    #[inline]
    pub fn credentials(&self) -> Rc<Credentials> {
        self.credentials.borrow().clone()
    }

    /// The process with this number or with a thread of it, or itself for 0.
    pub fn or_other(self: &Rc<Self>, id: u32) -> Result<Rc<Self>> {
        if id == 0 {
            Ok(self.clone())
        } else {
            table::process_of(id)
        }
    }

    pub fn has_ended(&self) -> bool {
        self.tasks.borrow().is_empty()
    }

    /// Its oldest thread.
    pub fn first_task(&self) -> Option<Rc<Task>> {
        self.tasks.borrow().first().cloned()
    }

    /// The soft limit.
    pub fn limit(&self, resource: u32) -> usize {
        self.limits.borrow().0[resource as usize].current as usize
    }

    pub fn cpu_time(&self) -> u64 {
        let running: u64 = self.tasks.borrow().iter().map(|task| task.cpu_time()).sum();
        self.ended_time.get() + running
    }

    /// The pages in its address space.
    pub fn pages(&self) -> usize {
        let count = |task: Rc<Task>| task.user.memory().with(|state| state.space.page_count());
        let pages = self.first_task().map_or(0, count);
        self.most_pages.update(|most| most.max(pages));
        pages
    }
}
