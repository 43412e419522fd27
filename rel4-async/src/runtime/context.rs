//! What belongs to the calling thread. Stable Rust has no thread-locals here, so `tp` points at it.

use super::Runtime;
use crate::Error;
use crate::thread::Info;
use core::cell::Cell;
use rel4_sys::message::IpcBuffer;

pub struct Context {
    pub ipc_buffer: *mut IpcBuffer,
    /// `None` on the process's first thread.
    pub thread: Option<&'static Info>,
    pub runtime: Cell<Option<&'static Runtime>>,
    /// Inside [`blocking`](crate::blocking).
    pub blocking: Cell<bool>,
    pub allocations: Cell<u64>,
    pub heap_bytes: Cell<i64>,
    /// Why the heap last refused this thread, and the count of allocations then.
    pub heap_failure: Cell<Option<(u64, Error)>>,
}

impl Context {
    /// Makes this the calling thread's context, for the rest of its life.
    ///
    /// # Safety
    /// `ipc_buffer` is the address of the calling thread's IPC buffer, and `body` never returns.
    pub unsafe fn enter<F: FnOnce()>(
        ipc_buffer: usize,
        thread: Option<&'static Info>,
        body: F,
    ) -> ! {
        let context = Self {
            ipc_buffer: ipc_buffer as *mut _,
            thread,
            runtime: Cell::new(None),
            blocking: Cell::new(false),
            allocations: Cell::new(0),
            heap_bytes: Cell::new(0),
            heap_failure: Cell::new(None),
        };
        #[cfg(target_arch = "riscv64")]
        // SAFETY: the compiler leaves `tp` alone, and this frame is never left.
        unsafe {
            core::arch::asm!("mv tp, {}", in(reg) &context, options(nostack));
        }
        // Opaque, so that no read of `tp` in the body is moved above the write.
        core::hint::black_box::<fn(F)>(|body| body())(body);
        unreachable!("the thread with context {:p} returned", &context)
    }
}

#[inline(always)]
pub fn context() -> &'static Context {
    #[cfg(target_arch = "riscv64")]
    {
        let context: *const Context;
        // SAFETY: every thread starts in `Context::enter`, whose frame outlives all that it runs.
        unsafe {
            core::arch::asm!("mv {}, tp", out(reg) context, options(pure, nomem, nostack));
            &*context
        }
    }
    #[cfg(not(target_arch = "riscv64"))]
    panic!("this needs the kernel: run the program with cargo-rel4")
}
