//! A kernel thread with its stack, its IPC buffer and its fault endpoint.
#![allow(unsafe_code)]

use super::{Builder, set_time};
use crate::Result;
use crate::base::thread::Thread;
use crate::base::{Context, facts};
use crate::cap::sealed::Sealed;
use crate::cap::{
    Capability, Endpoint, INITIAL_TCB, Notification, OWN_CNODE, OWN_VSPACE, Rights, SchedContext,
    Spaces, Tcb, UserContext, process,
};
use crate::memory::{self, Mapping, Owned, PAGE_SIZE, Typed};
use crate::report::{IGNORED_FAULT, registry};
use crate::sync::{Loan, Lock};
use alloc::boxed::Box;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::ptr;
use core::sync::atomic::Ordering::{Acquire, Release, SeqCst};

/// Rust does not probe the stack on this target, so the guard must be wider than any frame.
const GUARD: usize = 64 << 20;

/// Threads that were dropped while they ran. The next spawn frees those that have ended.
#[expect(clippy::vec_box, reason = "each thread points at its own")]
static DETACHED: Lock<Vec<Box<Resources>>> = Lock::new(Vec::new());

type Body = Box<dyn FnOnce() + Send>;
type Step = Box<dyn Fn() + Send + Sync>;

/// Dropping it stops the thread wherever it is.
struct Resources {
    tcb: Owned<Tcb>,
    /// Its own budget.
    _context: Option<Owned<SchedContext>>,
    fault_endpoint: Typed<Endpoint>,
    /// Signalled when the thread has let go of everything.
    end: Owned<Notification>,
    _parker: Owned<Notification>,
    _stack: Mapping,
    /// Its address is the badge of the thread's faults.
    record: Arc<Thread>,
    step: Option<Step>,
}

/// Dropping it frees the thread, or if that is in its body, lets it run on.
pub struct Native {
    /// `None` only during `drop`.
    resources: Option<Box<Resources>>,
    has_body: bool,
}

impl Native {
    pub(super) async fn new(settings: Builder) -> Result<Self> {
        let context = match settings.budget {
            Some(budget) => Some(budget.context(None).await?),
            None => None,
        };
        let bytes = settings.stack.max(PAGE_SIZE).saturating_add(PAGE_SIZE);
        let stack = memory::map_guarded(bytes, GUARD).await?;
        let top = stack.len() - PAGE_SIZE;
        let tcb = memory::allocate_for_sdk::<Tcb>().await?;
        let end = memory::allocate_for_sdk::<Notification>().await?;
        let parker = memory::allocate_for_sdk::<Notification>().await?;
        let record = Arc::new(Thread {
            name: settings.name,
            tcb: tcb.handle(),
            core: settings.core,
            priority: settings.priority,
            stack: stack.address()..stack.address() + top,
            is_system: settings.is_system,
            own_time: context.as_ref().map(|own| own.cptr().into()),
            ..Thread::initial()
        });
        record.parker.use_notification(parker.cptr());
        crate::trace::name_thread(&record.name, tcb.cptr());
        let fault_endpoint = fault_endpoint(Arc::as_ptr(&record).expose_provenance()).await?;
        // SAFETY: the thread has not started, and the page is set aside for its buffer. Were this future
        // dropped, the stack's clean-up would queue behind the request.
        unsafe {
            let buffer = stack.frames().get(top / PAGE_SIZE);
            tcb.tcb_configure(spaces(*fault_endpoint), record.stack.end, buffer)
        }
        .await?;
        (tcb.tcb_set_sched_params(INITIAL_TCB, record.priority, record.priority)).await?;
        tcb.tcb_set_affinity(record.core).await?;
        set_time(*tcb, context.as_ref())?;
        Ok(Self {
            resources: Some(Box::new(Resources {
                tcb,
                _context: context,
                fault_endpoint,
                end,
                _parker: parker,
                _stack: stack,
                record,
                step: None,
            })),
            has_body: false,
        })
    }

    fn resources(&self) -> &Resources {
        self.resources.as_ref().expect("it has not been dropped")
    }

    pub fn record(&self) -> &Arc<Thread> {
        &self.resources().record
    }

    /// Starts the thread.
    pub fn start(&mut self, body: Body) -> Result<()> {
        self.assert_unstarted();
        let body = Box::into_raw(Box::new(body));
        // SAFETY: `enter` takes a box from `into_raw`.
        unsafe {
            self.resources()
                .call(enter as *const (), body.expose_provenance())
        }?;
        self.has_body = true;
        Ok(())
    }

    /// Starts the thread on a loop of `step`. Dropping this then stops it at once, and a fault stops
    /// only the thread.
    ///
    /// # Safety
    /// `step` takes no lock, pins no handle and does not allocate, so it can be stopped anywhere.
    pub async unsafe fn repeat(&mut self, step: Step) -> Result<()> {
        self.assert_unstarted();
        let resources = self.resources.as_mut().expect("it has not been dropped");
        let endpoint = fault_endpoint(IGNORED_FAULT).await?;
        // SAFETY: only the fault endpoint changes.
        unsafe { resources.tcb.tcb_set_space(spaces(*endpoint)) }.await?;
        (resources.fault_endpoint, resources.step) = (endpoint, Some(step));
        // SAFETY: `enter_loop` takes no argument of its own.
        unsafe { resources.call(enter_loop as *const (), 0) }
    }

    fn assert_unstarted(&self) {
        let is_started = self.has_body || self.resources().step.is_some();
        assert!(!is_started, "a thread is started once");
    }

    /// Blocks until the thread has ended. For a thread that has only its last steps left.
    pub fn wait_for_end(&self) {
        if !self.resources().has_ended() {
            // Otherwise this one might be blocked until that one's next period.
            if let Some(own_time) = &self.record().own_time {
                own_time.store(INITIAL_TCB.cptr(), SeqCst);
                _ = set_time(*self.resources().tcb, None);
            }
            // Otherwise any thread that runs in its place would hold this one up.
            let _loan = Loan::new(self.record(), facts::priority_ceiling());
            self.resources().end.wait_blocking();
        }
    }
}

impl Drop for Native {
    fn drop(&mut self) {
        let is_running = |resources: &mut Box<Resources>| self.has_body && !resources.has_ended();
        if let Some(running) = self.resources.take_if(is_running) {
            DETACHED.with(|threads| threads.push(running));
        }
    }
}

/// It takes them one at a time, since the heap may have no room for a list.
pub(super) fn free_ended() {
    let mut next = 0;
    while let Some(ended) = DETACHED.with(|threads| {
        next += (threads.get(next..)?.iter()).position(|own| own.has_ended())?;
        Some(threads.swap_remove(next))
    }) {
        drop(ended);
    }
}

impl Resources {
    fn has_ended(&self) -> bool {
        self.record.has_ended.load(Acquire)
    }

    /// # Safety
    /// The thread has not started, and `entry` is one of the two below, with its argument.
    unsafe fn call(&self, entry: *const (), argument: usize) -> Result<()> {
        let mut registers = UserContext {
            pc: entry as usize,
            sp: self.record.stack.end,
            ..UserContext::default()
        };
        (registers.a[0], registers.a[1]) = (ptr::from_ref(self).expose_provenance(), argument);
        // SAFETY: `drop` takes the thread out of the registry. The registers are a call of the entry on
        // the thread's own stack, and `self` is boxed until the thread has been stopped.
        unsafe {
            registry::add(&self.record);
            self.tcb.tcb_write_registers_blocking(true, &registers)
        }
    }
}

impl Drop for Resources {
    fn drop(&mut self) {
        registry::remove(&self.record);
        // At once, while the rest of the clean-up is queued: the thread may still read its record.
        _ = self.tcb.tcb_suspend_blocking();
    }
}

pub fn is_in_guard(thread: &Thread, address: usize) -> bool {
    (thread.stack.start - GUARD..thread.stack.start).contains(&address)
}

async fn fault_endpoint(badge: usize) -> Result<Typed<Endpoint>> {
    Typed::mint(process::faults(), Rights::all(), badge).await
}

pub(super) fn spaces(fault_endpoint: Endpoint) -> Spaces {
    Spaces {
        fault_endpoint: fault_endpoint.cptr(),
        cspace: OWN_CNODE,
        cspace_guard: 0,
        vspace: OWN_VSPACE,
    }
}

/// # Safety
/// `resources` are the calling thread's, and `body` comes from `Box::into_raw`.
unsafe extern "C" fn enter(resources: &'static Resources, body: *mut Body) -> ! {
    let record = &resources.record;
    let run = || {
        // SAFETY: `start` gave the box to this thread.
        let body = *unsafe { Box::from_raw(body) };
        body();
        registry::remove(record);
        // From here on the thread may be stopped anywhere, so it pins no handle.
        let (end, tcb) = (resources.end.cptr(), resources.tcb.cptr());
        record.has_ended.store(true, Release);
        rel4_sys::trap::signal(end);
        loop {
            // SAFETY: the slot holds this thread's TCB for as long as the thread runs.
            _ = unsafe { Tcb::from_cptr(tcb) }.tcb_suspend_blocking();
        }
    };
    // SAFETY: `Native::new` put the thread's IPC buffer above its stack, and `run` does not return.
    unsafe { Context::enter(record.stack.end, Some(record), run) }
}

/// # Safety
/// `resources` are the calling thread's.
unsafe extern "C" fn enter_loop(resources: &'static Resources) -> ! {
    let (record, step) = (&resources.record, resources.step.as_ref());
    let run = || loop {
        step.expect("`repeat` has set it")();
    };
    // SAFETY: `Native::new` put the thread's IPC buffer above its stack, and `run` does not return.
    unsafe { Context::enter(record.stack.end, Some(record), run) }
}
