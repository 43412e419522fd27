//! Threads that the SDK knows nothing of, so that a test can do anything to them.

use alloc::boxed::Box;
use rel4::cap::{Capability, Rights};
use rel4::cap::{Endpoint, Frame, Notification, Spaces, Tcb, UserContext};
use rel4::device::Mmio;
use rel4::memory::{self, Mapping, Owned, Slot};
use rel4::{Env, Result, thread};
use rel4_sys::extension::Counter;
use rel4_sys::message::REGISTER_WORDS;
use rel4_sys::syscall::Syscall;
use rel4_sys::trap::{self, Registers};

/// Priorities below the test's own, so that it keeps control on any number of cores.
pub const LOW: u8 = 10;
pub const HIGH: u8 = 20;

const STACK_BYTES: usize = 32 * 1024;

/// What a thread runs. It must not allocate, print or panic: it has no runtime.
type Body<'a> = Box<dyn Fn(&Own) + Sync + 'a>;

/// What a thread has to itself.
pub struct Own {
    core: usize,
    ipc_buffer: Mmio,
}

impl Own {
    /// A counter of the core that the thread started on. It is not one of those in registers.
    pub fn counter(&self, counter: Counter) -> usize {
        assert!(counter as usize >= REGISTER_WORDS);
        let registers = Registers {
            first: self.core,
            ..Registers::default()
        };
        // SAFETY: the call writes only this thread's IPC buffer, which is never borrowed.
        unsafe { trap::syscall(Syscall::ReadCounters, registers) };
        let offset = (1 + counter as usize) * size_of::<usize>();
        self.ipc_buffer.read(offset) as usize
    }
}

struct Start<'a> {
    body: Body<'a>,
    own: Own,
    finished: Slot,
    never: Owned<Notification>,
}

extern "C" fn enter(start: &Start<'_>) -> ! {
    (start.body)(&start.own);
    trap::signal(start.finished.cptr());
    loop {
        wait(*start.never);
    }
}

/// A thread in the test's address space. Dropping it stops it, and it must not be leaked.
pub struct Bare<'a> {
    pub tcb: Owned<Tcb>,
    pub faults: Owned<Endpoint>,
    finished: Owned<Notification>,
    _start: Box<Start<'a>>,
    _stack: Mapping,
    _ipc_frame: Owned<Frame>,
}

impl<'a> Bare<'a> {
    /// A thread that runs `body` once it is resumed.
    pub async fn new(core: usize, priority: u8, body: impl Fn(&Own) + Sync + 'a) -> Result<Self> {
        let (tcb, faults) = (memory::allocate::<Tcb>().await?, memory::allocate().await?);
        let (finished, ipc_frame) = (memory::allocate().await?, memory::allocate().await?);
        let stack = memory::map(STACK_BYTES).await?;
        let start = Box::new(Start {
            body: Box::new(body),
            own: Own {
                core,
                ipc_buffer: Mmio::map(*ipc_frame).await?,
            },
            finished: Slot::mint(*finished, Rights::WRITE, 1).await?,
            never: memory::allocate().await?,
        });
        let spaces = Spaces {
            fault_endpoint: Endpoint::cptr(*faults),
            cspace: Env::get().cspace(),
            cspace_guard: 0,
            vspace: Env::get().vspace(),
        };
        let mut registers = UserContext {
            pc: enter as *const () as usize,
            sp: stack.address() + STACK_BYTES,
            ..UserContext::default()
        };
        registers.a[0] = (&raw const *start).expose_provenance();
        let buffer = start.own.ipc_buffer.as_ptr().addr();
        // SAFETY: the thread has its own stack, and `Drop` stops it before anything that it uses goes.
        unsafe {
            tcb.tcb_configure(spaces, buffer, *ipc_frame).await?;
            tcb.tcb_write_registers(false, &registers).await?;
        }
        tcb.tcb_set_affinity(core).await?;
        tcb.tcb_set_priority(thread::tcb(), priority).await?;
        Ok(Self {
            tcb,
            faults,
            finished,
            _start: start,
            _stack: stack,
            _ipc_frame: ipc_frame,
        })
    }

    /// A thread that runs `body` now.
    pub async fn start(core: usize, priority: u8, body: impl Fn(&Own) + Sync + 'a) -> Result<Self> {
        let thread = Self::new(core, priority, body).await?;
        thread.tcb.tcb_resume_blocking()?;
        Ok(thread)
    }

    /// Blocks the test's whole thread until `body` has returned.
    pub fn join(&self) {
        self.finished.wait_blocking();
    }
}

impl Drop for Bare<'_> {
    fn drop(&mut self) {
        // It fails if the test has deleted the thread.
        _ = self.tcb.tcb_suspend_blocking();
    }
}

/// The core that is not the test's own, if there are several.
pub fn last_core() -> usize {
    Env::get().cores() - 1
}

/// `seL4_Wait`, for a bare thread.
pub fn wait(notification: Notification) {
    // SAFETY: a bare thread's IPC buffer is never borrowed.
    unsafe { trap::wait(notification.cptr(), true) };
}
