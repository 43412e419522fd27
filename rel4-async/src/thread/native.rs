//! A kernel thread with its stack, its IPC buffer and its fault endpoint.
#![allow(unsafe_code)]

use crate::Result;
use crate::boot::{self, INITIAL_TCB};
use crate::cap::{
    Capability, Notification, OWN_CNODE, OWN_VSPACE, Rights, Spaces, Tcb, UserContext,
};
use crate::memory::{self, Mapping, Owned, PAGE_SIZE, Slot};
use crate::runtime::Context;
use alloc::boxed::Box;
use alloc::string::String;
use alloc::sync::Arc;
use core::ops::Range;
use core::sync::atomic::{AtomicBool, Ordering};

/// Rust does not probe the stack on this target, so the guard must be wider than any frame.
const GUARD: usize = 64 << 20;

type Body = Box<dyn FnOnce() + Send>;
type Step = Box<dyn Fn() + Send + Sync>;

/// What the fault monitor knows of a thread. Its address is the badge of the thread's faults.
pub struct Info {
    pub name: String,
    pub tcb: Tcb,
    pub core: usize,
    pub priority: u8,
    /// The IPC buffer is the page above it.
    pub stack: Range<usize>,
    /// Signalled when the thread has let go of everything.
    end: Notification,
    ended: AtomicBool,
}

impl Info {
    pub fn is_in_guard(&self, address: usize) -> bool {
        (self.stack.start - GUARD..self.stack.start).contains(&address)
    }
}

/// Dropping it stops the thread wherever it is, so the thread must have ended or hold no lock.
pub struct Native {
    tcb: Owned<Tcb>,
    _fault_endpoint: Slot,
    _end: Owned<Notification>,
    _stack: Mapping,
    info: Arc<Info>,
    step: Option<Arc<Step>>,
}

impl Native {
    pub async fn new(name: String, core: usize, priority: u8, stack_bytes: usize) -> Result<Self> {
        let stack =
            memory::map_guarded(stack_bytes.max(PAGE_SIZE).saturating_add(PAGE_SIZE), GUARD)
                .await?;
        let top = stack.len() - PAGE_SIZE;
        let (tcb, end) = (
            // In a slot of the program's, which may keep the capability after the thread is gone.
            memory::allocate::<Tcb>().await?,
            memory::allocate_for_sdk::<Notification>().await?,
        );
        let range = stack.address()..stack.address() + top;
        let info = Arc::new(Info {
            name,
            tcb: *tcb,
            core,
            priority,
            stack: range,
            end: *end,
            ended: AtomicBool::new(false),
        });
        let fault_endpoint = fault_endpoint(Arc::as_ptr(&info).expose_provenance()).await?;
        // SAFETY: the thread has not started, and the page is set aside for its buffer.
        unsafe {
            tcb.tcb_configure(
                spaces(fault_endpoint.cptr()),
                info.stack.end,
                stack.frame(top / PAGE_SIZE),
            )
        }
        .await?;
        tcb.tcb_set_sched_params(INITIAL_TCB, priority, priority)
            .await?;
        tcb.tcb_set_affinity(core).await?;
        Ok(Self {
            tcb,
            _fault_endpoint: fault_endpoint,
            _end: end,
            _stack: stack,
            info,
            step: None,
        })
    }

    pub fn info(&self) -> &Info {
        &self.info
    }

    /// Starts the thread. Call it once.
    pub fn start(&self, body: Body) -> Result<()> {
        self.call(
            enter as *const (),
            Box::into_raw(Box::new(body)).expose_provenance(),
        )
    }

    /// Starts the thread on a loop of `step`, which takes no lock and does not allocate. The thread
    /// then owns nothing: it can be dropped at any time, and a fault stops only it.
    pub async fn repeat(&mut self, step: Step) -> Result<()> {
        let endpoint = fault_endpoint(boot::IGNORED_FAULT).await?;
        // SAFETY: only the fault endpoint changes.
        unsafe { self.tcb.tcb_set_space(spaces(endpoint.cptr())) }.await?;
        self._fault_endpoint = endpoint;
        let step = Arc::as_ptr(self.step.insert(Arc::new(step)));
        self.call(enter_loop as *const (), step.expose_provenance())
    }

    fn call(&self, entry: *const (), argument: usize) -> Result<()> {
        let mut registers = UserContext {
            pc: entry as usize,
            sp: self.info.stack.end,
            ..UserContext::default()
        };
        (registers.a[0], registers.a[1]) = (Arc::as_ptr(&self.info).expose_provenance(), argument);
        // SAFETY: `drop` takes it off the roll.
        unsafe { boot::roll::enter(&self.info) };
        // SAFETY: the registers are a call of one of the entries below, on the thread's own stack.
        unsafe { self.tcb.tcb_write_registers_blocking(true, &registers) }
    }

    pub fn has_ended(&self) -> bool {
        self.info.ended.load(Ordering::Acquire)
    }

    /// Blocks until the thread has ended. For a thread that has only its last steps left.
    pub fn wait_for_end(&self) {
        if !self.has_ended() {
            self.info.end.wait_blocking();
        }
    }
}

impl Drop for Native {
    fn drop(&mut self) {
        boot::roll::leave(&self.info);
        // At once, while the rest of the clean-up is queued: the thread still reads `info`.
        _ = self.tcb.tcb_suspend_blocking();
    }
}

async fn fault_endpoint(badge: usize) -> Result<Slot> {
    let (slot, faults) = (Slot::for_sdk()?, boot::process().faults.path());
    slot.path().cnode_mint(faults, Rights::all(), badge).await?;
    Ok(slot)
}

fn spaces(fault_endpoint: usize) -> Spaces {
    Spaces {
        fault_endpoint,
        cspace: OWN_CNODE,
        cspace_guard: 0,
        vspace: OWN_VSPACE,
    }
}

/// # Safety
/// `info` outlives the thread, and `body` comes from `Box::into_raw`.
unsafe extern "C" fn enter(info: &'static Info, body: *mut Body) -> ! {
    let run = || {
        // SAFETY: `start` gave the box to this thread.
        let body = *unsafe { Box::from_raw(body) };
        body();
        boot::roll::leave(info);
        info.ended.store(true, Ordering::Release);
        info.end.signal();
        super::stop()
    };
    // SAFETY: `Native::new` put the thread's IPC buffer above its stack.
    unsafe { Context::enter(info.stack.end, Some(info), run) }
}

/// # Safety
/// `info` and `step` outlive the thread.
unsafe extern "C" fn enter_loop(info: &'static Info, step: &'static Step) -> ! {
    // SAFETY: as in `enter`.
    unsafe {
        Context::enter(info.stack.end, Some(info), || {
            loop {
                step()
            }
        })
    }
}
