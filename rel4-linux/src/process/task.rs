//! A Linux thread, and how its syscalls wait.

use super::Process;
use super::futex::Key;
use super::pending::Pending;
use super::table::table;
use crate::abi::*;
use crate::base::credentials::Credentials;
use crate::base::wait::{Subscription, WaitQueue, Watcher};
use crate::base::{budget, clock};
use crate::file::File;
use crate::file::table::Table;
use crate::fs::inode::Inode;
use crate::fs::path::Walker;
use crate::memory::Memory;
use crate::memory::areas::FEW_AREAS;
use crate::memory::buffers::Buffers;
use crate::memory::user::UserMemory;
use alloc::boxed::Box;
use alloc::rc::{Rc, Weak};
use core::cell::{Cell, OnceCell, RefCell};
use core::future::poll_fn;
use core::pin::Pin;
use core::task::{Poll, Waker};
use rel4::foreign::{Registers, Thread};
use rel4::sync::oneshot;

/// A process with no more than this is among the last to be refused heap.
const FEW_DESCRIPTORS: usize = 64;

/// What threads share with `CLONE_FS`.
#[derive(Clone)]
pub struct Directories {
    pub root: RefCell<Rc<Inode>>,
    pub current: RefCell<Rc<Inode>>,
    pub umask: Cell<u32>,
}

/// What a new thread has, or shares with another.
pub struct Resources {
    pub memory: Rc<Memory>,
    pub files: Rc<Table>,
    pub directories: Rc<Directories>,
}

pub struct Task {
    // First, so that it has stopped when its memory goes.
    pub thread: Thread,
    pub user: UserMemory,
    pub id: Cell<u32>,
    pub token: usize,
    pub process: Rc<Process>,
    pub files: RefCell<Rc<Table>>,
    pub directories: Rc<Directories>,
    pub name: Cell<[u8; 16]>,

    /// The signals that it blocks.
    pub mask: Cell<u64>,
    /// The mask to go back to after a syscall that has set one for its wait.
    pub saved_mask: Cell<Option<u64>>,
    /// The signals that it waits to take with `sigtimedwait`.
    pub awaited: Cell<u64>,
    pub pending: Pending,
    pub signal_stack: Cell<SigStack>,
    /// Whether it is to end.
    pub is_killed: Cell<bool>,
    /// What it goes on with, while it `has_new_registers`.
    pub registers: RefCell<Registers>,
    pub has_new_registers: Cell<bool>,
    /// The futex that it waits for.
    pub futex: Cell<Option<Key>>,

    /// The word to clear and wake when it ends.
    pub clear_address: Cell<usize>,
    pub robust_list: Cell<usize>,
    /// Its parent waits in `vfork` until this is dropped.
    pub vfork: Cell<Option<oneshot::Sender<()>>>,

    /// The cores that it may run on.
    pub affinity: Cell<usize>,
    /// Its syscalls and faults, since the placement of threads last looked.
    pub events: Cell<u32>,
    /// Since when it has not waited, and how long it had run before.
    running_since: Cell<Option<u64>>,
    earlier_time: Cell<u64>,
    is_notified: Cell<bool>,
    /// That of the server's task for it.
    pub waker: OnceCell<Waker>,
}

impl Watcher for Task {
    #[inline]
    fn notify(self: Rc<Self>) {
        self.wake();
    }
}

impl Task {
    /// Adds a thread to a process. It does not run yet.
    pub fn new(id: u32, process: &Rc<Process>, resources: Resources) -> Result<Rc<Self>> {
        let token = table().by_token.borrow().vacant_key();
        let thread = (resources.memory).with(|state| budget::host().thread(token, &state.space))?;
        let task = Rc::new(Self {
            thread,
            user: UserMemory::new(resources.memory),
            id: Cell::new(id),
            token,
            process: process.clone(),
            files: RefCell::new(resources.files),
            directories: resources.directories,
            name: process.name.clone(),
            mask: Cell::new(0),
            saved_mask: Cell::new(None),
            awaited: Cell::new(0),
            pending: Pending::default(),
            signal_stack: Cell::default(),
            is_killed: Cell::new(false),
            registers: RefCell::default(),
            has_new_registers: Cell::new(false),
            futex: Cell::new(None),
            clear_address: Cell::new(0),
            robust_list: Cell::new(0),
            vfork: Cell::new(None),
            affinity: Cell::new((1 << rel4::Env::get().cores()) - 1),
            events: Cell::new(0),
            running_since: Cell::new(Some(clock::now())),
            earlier_time: Cell::new(0),
            is_notified: Cell::new(false),
            waker: OnceCell::new(),
        });
        table().by_token.borrow_mut().insert(task.clone());
        table().tasks.borrow_mut().insert(id, task.clone());
        table()
            .processes
            .borrow_mut()
            .insert(process.id, process.clone());
        process.tasks.borrow_mut().push(task.clone());
        Ok(task)
    }

    #[inline]
    pub fn credentials(&self) -> Rc<Credentials> {
        self.process.credentials()
    }

    pub fn replace_registers(&self, registers: Registers) {
        self.registers.replace(registers);
        self.has_new_registers.set(true);
    }

    /// Lets it run from these registers.
    pub fn start(self: &Rc<Self>, registers: Registers) {
        self.replace_registers(registers);
        self.set_affinity(self.affinity.get());
        table().serve.get().expect("the server has started")(self.clone());
    }

    /// The thread with this number, or itself for 0.
    pub fn or_other(self: &Rc<Self>, id: u32) -> Result<Rc<Self>> {
        if id == 0 {
            Ok(self.clone())
        } else {
            super::table::task(id)
        }
    }

    /// Moves it if it is on another core than these, of which there must be one.
    pub fn set_affinity(&self, cores: usize) {
        self.affinity.set(cores);
        if cores >> self.thread.core() & 1 == 0 {
            self.move_to(cores.trailing_zeros() as usize);
        }
    }

    pub fn move_to(&self, core: usize) {
        self.thread
            .set_core(core)
            .expect("the machine has that core");
    }

    /// Whether it may make the server's heap grow.
    #[inline]
    pub fn may_use_heap(&self) -> bool {
        budget::has_heap(|| {
            self.files.borrow().extent() > FEW_DESCRIPTORS
                || self
                    .user
                    .memory()
                    .with(|state| state.area_count() > FEW_AREAS)
        })
    }

    /// Gives it a table of descriptors of its own.
    pub fn unshare_files(&self) {
        if Rc::strong_count(&self.files.borrow()) > 1 {
            self.files
                .replace_with(|shared| Rc::new(shared.duplicate()));
        }
    }

    pub fn table(&self) -> Rc<Table> {
        self.files.borrow().clone()
    }

    #[inline]
    pub fn file(&self, number: usize) -> Result<Rc<File>> {
        self.files.borrow().file(number)
    }

    /// Gives a file the lowest free descriptor. Of `flags`, only `O_CLOEXEC` counts.
    pub fn add_file(&self, file: Rc<File>, flags: u32) -> Result {
        let number = self.free_descriptor(0)?;
        self.files
            .borrow()
            .set(number, file, flags & O_CLOEXEC != 0);
        Ok(number)
    }

    pub fn free_descriptor(&self, lowest: usize) -> Result {
        (self.files.borrow()).free_number(lowest, self.process.limit(RLIMIT_NOFILE))
    }

    #[inline]
    pub fn buffer(&self, address: usize, length: usize) -> Buffers<'_> {
        Buffers::one(&self.user, address, length)
    }

    pub fn buffers(&self, address: usize, count: usize) -> Result<Buffers<'_>> {
        Buffers::several(&self.user, address, count)
    }

    pub fn walker(&self) -> Walker {
        Walker {
            root: self.directories.root.borrow().clone(),
            credentials: self.credentials(),
            process: self.process.id,
        }
    }

    /// The time for which it has not waited. The kernel does not say how much of that it had a core.
    pub fn cpu_time(&self) -> u64 {
        let running = (self.running_since.get()).map_or(0, |since| clock::now() - since);
        self.earlier_time.get() + running
    }

    pub fn is_waiting(&self) -> bool {
        self.running_since.get().is_none()
    }

    /// Ends its wait, or the next one.
    #[inline]
    pub fn wake(&self) {
        self.is_notified.set(true);
        self.waker.get().inspect(|waker| waker.wake_by_ref());
    }

    #[inline]
    pub fn watch(self: &Rc<Self>, queue: &WaitQueue, events: u32) -> Subscription {
        queue.subscribe(Rc::downgrade(self) as Weak<dyn Watcher>, events)
    }

    /// The signals that it could take now.
    #[inline]
    pub fn deliverable(&self) -> u64 {
        (self.pending.set() | self.process.pending.set()) & !self.mask.get()
    }

    #[inline]
    pub fn is_interrupted(&self) -> bool {
        self.is_killed.get() || self.deliverable() != 0
    }

    /// Returns after a [`wake`](Self::wake), or at the deadline.
    pub async fn park(&self, deadline: Option<u64>) {
        let mut timer = deadline.map(clock::sleep_until);
        let since = self.running_since.take();
        self.earlier_time
            .update(|time| time + since.map_or(0, |since| clock::now() - since));
        poll_fn(|task| match &mut timer {
            _ if self.is_notified.take() => Poll::Ready(()),
            Some(timer) => Pin::new(timer).poll(task),
            None => Poll::Pending,
        })
        .await;
        self.running_since.set(Some(clock::now()));
    }

    pub async fn wait_while_stopped(&self) {
        while self.process.is_stopped.get() && !self.is_killed.get() {
            self.park(None).await;
        }
    }

    /// Waits until something may have changed. The caller then looks again, and only a further wait
    /// fails: with `RESTART` for a signal, or with `ETIMEDOUT`.
    pub async fn wait(&self, deadline: Option<u64>) -> Result<()> {
        ensure(!self.is_interrupted(), RESTART)?;
        ensure(
            deadline.is_none_or(|deadline| clock::now() < deadline),
            ETIMEDOUT,
        )?;
        self.park(deadline).await;
        if self.process.is_stopped.get() {
            Box::pin(self.wait_while_stopped()).await;
        }
        // A thread that is ending must not take what it waited for.
        ensure(!self.is_killed.get(), RESTART)
    }

    /// Runs `attempt` until it gives anything but `EAGAIN`, and again after each of these events.
    pub async fn wait_for<T>(
        self: &Rc<Self>,
        (queue, events): (&WaitQueue, u32),
        deadline: Option<u64>,
        mut attempt: impl FnMut() -> Result<T>,
    ) -> Result<T> {
        let mut subscription = None;
        loop {
            match attempt() {
                Err(EAGAIN) => {}
                outcome => return outcome,
            }
            if subscription.is_none() {
                self.is_notified.set(false);
                subscription = Some(self.watch(queue, events));
            }
            self.wait(deadline).await?;
        }
    }
}
