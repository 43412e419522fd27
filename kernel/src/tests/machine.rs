//! A kernel without a trap vector, and threads that make syscalls on it.

use crate::arch::host;
use crate::ipc::fastpath::{self, Fast};
use crate::kernel::{Kernel, system};
use crate::object::cap::{Cap, CapRights};
use crate::object::queue::{Notification, WaitQueue};
use crate::object::reference::{Ref, leak};
use crate::object::slot::{Slots, leak_slots};
use crate::object::thread::Thread;
use crate::options::Options;
use crate::scheduler::{self, Job, Next, Scheduling};
use crate::smp::{self, Smp};
use crate::syscall::Path;
use crate::{buffer, ipc, syscall};
use rel4_sys::message::MessageInfo;
use rel4_sys::syscall::Syscall;
use std::cell::{Cell, RefCell};

const RADIX: u8 = 6;

thread_local! {
    /// For remote calls, which a core serves without the lock.
    static CORES: RefCell<Vec<&'static Kernel>> = const { RefCell::new(Vec::new()) };
}

/// Runs `work` as that core, from its entry to its exit.
#[allow(unsafe_code)]
pub fn on<T>(core: usize, work: impl FnOnce(&Kernel) -> T) -> T {
    // SAFETY: this host thread has the system to itself, and calls of this function do not nest.
    let guard = unsafe { system().core(core).enter() };
    let result = work(&guard);
    guard.exit();
    result
}

/// Schedules a core, and runs its workers, until it has a thread or nothing to do.
pub fn running(core: usize) -> Option<Ref<Thread>> {
    on(core, |k| {
        k.scheduler().set_idle(false);
        loop {
            match scheduler::next(k) {
                Next::Run(Job::Thread(thread)) => return Some(thread),
                Next::Run(Job::Worker(owner)) => {
                    buffer::run_worker(k, owner, buffer::Requests::Published);
                }
                Next::Idle => break,
                Next::Pause | Next::Retry | Next::Overrun(_) => {}
            }
        }
        k.scheduler().set_idle(true);
        None
    })
}

/// The thread that a core returns to. As on the machine, it looks at its queues only when told to.
pub fn resumed(core: usize) -> Option<Ref<Thread>> {
    match on(core, |k| k.scheduler().must_reschedule()) {
        true => running(core),
        false => on(core, |k| k.scheduler().current()),
    }
}

/// All its threads share one CNode.
pub struct Machine {
    slots: Slots,
    used: Cell<usize>,
}

impl Machine {
    pub fn new(cores: usize) -> Self {
        Self::with_options(cores, Options::DEFAULT)
    }

    #[allow(unsafe_code)]
    pub fn with_options(cores: usize, options: Options) -> Self {
        on(0, |k| smp::configure(k, cores, options));
        // SAFETY: the system is never freed, and only this host thread uses it.
        let keep = |k: &Kernel| unsafe { &*core::ptr::from_ref(k) };
        CORES.set((0..cores).map(|core| on(core, keep)).collect());
        host::OTHER_CORES
            .set(|| CORES.with_borrow(|all| all.iter().for_each(|&k| smp::serve_call(k))));
        Self {
            slots: leak_slots(RADIX),
            used: Cell::new(0),
        }
    }

    /// A runnable thread.
    pub fn thread(&self, core: usize, priority: u8) -> Ref<Thread> {
        let thread = leak::<Thread>();
        thread.init(core as u8);
        thread.priority.set(priority);
        (thread.cspace()).update(Cap::cnode(self.slots, 0, usize::BITS as u8 - RADIX));
        on(core, |k| scheduler::resume(k, thread));
        thread
    }

    /// Returns the address of a new capability.
    pub fn insert(&self, cap: Cap) -> usize {
        self.used.update(|used| used + 1);
        self.slots.get(self.used.get()).update(cap);
        self.used.get()
    }

    pub fn endpoint(&self, endpoint: Ref<WaitQueue>, badge: usize) -> usize {
        self.insert(Cap::Endpoint {
            rights: CapRights::ALL,
            endpoint,
            badge,
        })
    }

    pub fn notification(&self, notification: Ref<Notification>, badge: usize) -> usize {
        self.insert(Cap::Notification {
            rights: CapRights::ALL,
            notification,
            badge,
        })
    }
}

pub fn bind_notification(thread: Ref<Thread>) -> Ref<Notification> {
    let notification = leak::<Notification>();
    notification.bound.set(Some(thread));
    thread.bound.set(Some(notification));
    notification
}

/// Has `thread`, which must be the one that its core would run, make a syscall with these arguments.
#[track_caller]
pub fn trap(thread: Ref<Thread>, number: Syscall, arguments: &[usize]) {
    assert_eq!(running(thread.core()), Some(thread), "another thread runs");
    thread.context.prepare_syscall(number as isize, arguments);
    on(thread.core(), |k| {
        assert_eq!(k.index(), thread.core());
        thread.context.step();
        let general = || {
            assert!(syscall::general(k, thread));
            None
        };
        let hand_over = match syscall::begin(k, thread) {
            Path::Fast(Fast::Done(hand_over)) => Some(hand_over),
            Path::Fast(Fast::Begun(begun)) => fastpath::finish(k, thread, begun).or_else(general),
            Path::Fast(Fast::NoWait { endpoint, grant }) => {
                syscall::reply_receive(k, thread, endpoint, grant);
                None
            }
            Path::Sleep => syscall::sleep_fast::<false>(k, thread)
                .or_else(|| syscall::sleep_fast::<true>(k, thread))
                .or_else(|| syscall::sleep(k, thread)),
            Path::General => general(),
        };
        if let Some(hand_over) = hand_over.filter(|hand_over| !hand_over.try_finish(k)) {
            hand_over.finish(k);
        }
    });
}

/// Like [`trap`], with a message of one word.
#[track_caller]
pub fn send(thread: Ref<Thread>, number: Syscall, cptr: usize, word: usize) {
    trap(thread, number, &[cptr, MessageInfo::new(0, 0, 1).0, word]);
}

/// The badge and the words that the thread's last syscall returned.
pub fn received(thread: Ref<Thread>) -> (usize, Vec<usize>) {
    (
        thread.context.argument(0),
        ipc::words(thread, thread.context.info()).collect(),
    )
}
