//! Threads that the SDK knows nothing of, so that a test can do anything to them.
#![allow(unsafe_code)]

use crate::rig::mcs;
use alloc::boxed::Box;
use rel4::cap::{Capability, Rights};
use rel4::cap::{Endpoint, Frame, Notification, Spaces, Tcb, UserContext, VSpace};
use rel4::device::Mmio;
use rel4::memory::{self, Mapping, Owned, Slot};
use rel4::sel4::Message;
use rel4::{Env, Result, thread};
use rel4_sys::extension::Counter;
use rel4_sys::extension::operation::SharedIpcBuffer;
use rel4_sys::fault::Fault;
use rel4_sys::label::Abi;
use rel4_sys::mcs::McsSyscall;
use rel4_sys::message::{MessageInfo, REGISTER_WORDS};
use rel4_sys::syscall::Syscall;
use rel4_sys::trap::{self, Registers};

/// A priority below the test's own, so that it keeps control on any number of cores.
pub const LOW: u8 = 10;
/// A higher one, still below the test's.
pub const HIGH: u8 = 20;

const STACK_BYTES: usize = 32 * 1024;

/// What a thread runs. It must not allocate, print or panic: it has no runtime.
type Body<'a> = Box<dyn Fn(&Own) + Sync + 'a>;

/// What a thread has to itself.
pub struct Own {
    abi: Abi,
    core: usize,
    ipc_buffer: Mmio,
}

impl Own {
    /// `seL4_Signal` or `seL4_Wait` in the thread's ABI.
    fn on_notification(&self, syscall: Syscall, cptr: usize) {
        let registers = Registers {
            first: cptr,
            ..Registers::default()
        };
        if let Some(number) = self.abi.syscall_number(syscall) {
            // SAFETY: an empty message invokes nothing, and this thread's IPC buffer is never borrowed.
            unsafe { trap::raw(number, registers) };
        }
    }

    /// `seL4_Wait` in the thread's ABI.
    pub fn wait(&self, notification: Notification) {
        self.on_notification(Syscall::Recv, notification.cptr());
    }

    /// A counter of the core that the thread started on. It is not one of those in registers.
    pub fn counter(&self, counter: Counter) -> usize {
        self.counter_of(self.core, counter)
    }

    /// The same for any core.
    pub fn counter_of(&self, core: usize, counter: Counter) -> usize {
        assert!(counter as usize >= REGISTER_WORDS);
        let registers = Registers {
            first: core,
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
    (start.own).on_notification(Syscall::NBSend, start.finished.cptr());
    loop {
        start.own.wait(*start.never);
    }
}

/// A thread in the test's address space. Dropping it stops it, and it must not be leaked.
pub struct Bare<'a> {
    /// The thread.
    pub tcb: Owned<Tcb>,
    /// Where its faults go.
    pub faults: Owned<Endpoint>,
    finished: Owned<Notification>,
    start: Box<Start<'a>>,
    _stack: Mapping,
    _ipc_frame: Owned<Frame>,
}

impl<'a> Bare<'a> {
    /// A thread that runs `body` once it is resumed.
    pub async fn new(core: usize, priority: u8, body: impl Fn(&Own) + Sync + 'a) -> Result<Self> {
        Self::with_abi(Abi::Smp, core, priority, body).await
    }

    /// The same with an ABI, which `body` must keep to. [`Abi::Mcs`] needs a kernel with MCS.
    pub async fn with_abi(
        abi: Abi,
        core: usize,
        priority: u8,
        body: impl Fn(&Own) + Sync + 'a,
    ) -> Result<Self> {
        let (tcb, faults) = (memory::allocate::<Tcb>().await?, memory::allocate().await?);
        if abi == Abi::Mcs {
            mcs::set_abi(*tcb, abi)?;
        }
        let (finished, ipc_frame) = (memory::allocate().await?, memory::allocate().await?);
        let stack = memory::map(STACK_BYTES).await?;
        let start = Box::new(Start {
            body: Box::new(body),
            own: Own {
                abi,
                core,
                ipc_buffer: Mmio::map(*ipc_frame).await?,
            },
            finished: Slot::mint(*finished, Rights::WRITE, 1).await?,
            never: memory::allocate().await?,
        });
        let spaces = spaces(*faults, Env::get().vspace());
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
            start,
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

    /// The ABI that it was made with.
    pub fn abi(&self) -> Abi {
        self.start.own.abi
    }

    /// Its IPC buffer.
    pub fn ipc_buffer(&self) -> &SharedIpcBuffer {
        // SAFETY: the page stays mapped while `self` lives, and any content is valid for atomics.
        unsafe { &*self.start.own.ipc_buffer.as_ptr().cast() }
    }

    /// Blocks the test's whole thread until `body` has returned.
    pub fn join(&self) {
        self.finished.wait_blocking();
    }

    /// Blocks the test's whole thread until this one faults.
    pub fn fault(&self) -> Option<Fault> {
        let mut message = Message::new();
        self.faults.recv_blocking(&mut message);
        message.fault()
    }
}

impl Drop for Bare<'_> {
    fn drop(&mut self) {
        // It fails if the test has deleted the thread.
        _ = self.tcb.tcb_suspend_blocking();
    }
}

/// The test's own CSpace, with this fault endpoint and address space.
pub fn spaces(faults: Endpoint, vspace: VSpace) -> Spaces {
    Spaces {
        fault_endpoint: faults.cptr(),
        cspace: Env::get().cspace(),
        cspace_guard: 0,
        vspace,
    }
}

/// The core that is not the test's own, if there are several.
pub fn last_core() -> usize {
    Env::get().cores() - 1
}

/// Returns once the threads of the last core that are above [`LOW`] have all blocked.
pub async fn settle() -> Result<()> {
    Bare::start(last_core(), LOW, |_| ()).await?.join();
    Ok(())
}

/// One of a core's counters that come in registers, for any thread.
pub fn counter(core: usize, counter: Counter) -> usize {
    let registers = Registers {
        first: core,
        ..Registers::default()
    };
    // SAFETY: the SDK borrows an IPC buffer only inside its own calls, and a bare thread never does.
    unsafe { trap::syscall(Syscall::ReadCounters, registers) }.words[counter as usize]
}

/// `seL4_Wait` or `seL4_Recv`, for a bare thread. Returns the badge.
pub fn wait(cap: impl Capability) -> usize {
    // SAFETY: a bare thread's IPC buffer is never borrowed.
    unsafe { trap::wait(cap.cptr(), true) }
}

/// `seL4_Call` with at most four words, for any thread.
///
/// # Safety
/// What it invokes must not unmap memory in use, or make a thread run code that it should not.
pub unsafe fn call(cptr: usize, label: usize, words: &[usize]) -> Registers {
    let mut registers = Registers {
        first: cptr,
        info: MessageInfo::new(label, 0, words.len()),
        ..Registers::default()
    };
    registers.words[..words.len()].copy_from_slice(words);
    // SAFETY: the caller vouches for the invocation. The SDK borrows an IPC buffer only inside its own
    // calls, and a bare thread never does.
    unsafe { trap::syscall(Syscall::Call, registers) }
}

/// Any syscall, with the further addresses that MCS takes in `a6` and `t0`.
///
/// # Safety
/// As for [`trap::raw`].
pub unsafe fn trap_with(number: isize, registers: Registers, [a6, t0]: [usize; 2]) -> Registers {
    #[cfg(target_arch = "riscv64")]
    {
        let mut out = registers;
        // SAFETY: the kernel changes only the registers named here, and what the caller allows.
        unsafe {
            core::arch::asm!(
                "ecall",
                in("a7") number,
                in("a6") a6,
                in("t0") t0,
                inout("a0") out.first,
                inout("a1") out.info.0,
                inout("a2") out.words[0],
                inout("a3") out.words[1],
                inout("a4") out.words[2],
                inout("a5") out.words[3],
                options(nostack),
            );
        }
        out
    }
    #[cfg(not(target_arch = "riscv64"))]
    panic!("syscall {number} ({registers:?}, {a6}, {t0}) needs the kernel")
}

/// `seL4_Yield`, for a thread with [`Abi::Mcs`].
pub fn yield_budget() {
    // SAFETY: it changes no memory.
    unsafe { trap::raw(McsSyscall::Yield as isize, Registers::default()) };
}
