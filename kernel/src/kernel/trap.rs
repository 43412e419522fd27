//! From the trap vector to the handlers, and back to a thread.

use super::Kernel;
use crate::machine::{entry, guest, hart};
use crate::object::context::register::PC;
use crate::object::reference::Ref;
use crate::object::thread::Thread;
use rel4_sys::extension::Counter;
use rel4_sys::fault::{Access, Fault};

/// Values of `scause`.
mod cause {
    pub const FETCH_ACCESS: usize = 1;
    pub const ILLEGAL_INSTRUCTION: usize = 2;
    pub const LOAD_ACCESS: usize = 5;
    pub const STORE_ACCESS: usize = 7;
    pub const USER_CALL: usize = 8;
    pub const GUEST_CALL: usize = 10;
    pub const FETCH_PAGE: usize = 12;
    pub const LOAD_PAGE: usize = 13;
    pub const STORE_PAGE: usize = 15;
    pub const FETCH_GUEST_PAGE: usize = 20;
    pub const LOAD_GUEST_PAGE: usize = 21;
    pub const VIRTUAL_INSTRUCTION: usize = 22;
    pub const STORE_GUEST_PAGE: usize = 23;
    pub const INTERRUPT: usize = 1 << 63;
}

/// Where the trap vector goes, once the thread's registers are saved.
pub extern "C" fn handle(kernel: &'static Kernel, cause: usize) -> ! {
    kernel.enter();
    // Another core may have taken the thread away while this one waited. Its trap is then dropped,
    // and happens again when it runs again.
    let thread = kernel.core.current.get();
    if matches!(cause, cause::USER_CALL | cause::GUEST_CALL) {
        kernel.count(Counter::Syscall, 1);
        if let Some(thread) = thread {
            kernel.syscall(thread);
        }
    } else if cause & cause::INTERRUPT != 0 {
        kernel.take_interrupt();
    } else {
        kernel.exception(thread, cause);
    }
    kernel.leave()
}

impl Kernel {
    /// Releases the lock and runs the best thread, as soon as there is one.
    #[allow(unsafe_code)]
    #[inline(always)]
    pub fn leave(&'static self) -> ! {
        let thread = match self.core.current.get() {
            Some(thread) if !self.core.reschedule.get() => thread,
            _ => self.schedule(),
        };
        self.enter_space_of(thread);
        let context = &thread.get().context;
        context.kernel_stack.set(self.core.stack.get());
        context
            .kernel_argument
            .set(core::ptr::from_ref(self).expose_provenance());
        self.exit();
        // SAFETY: both fields were just set. Whoever wants the context of a current thread first
        // waits for its core to come back into the kernel.
        unsafe { entry::resume(context) }
    }

    #[inline(never)]
    fn exception(&self, thread: Option<Ref<Thread>>, cause: usize) {
        let value = hart::trap_value();
        let is_wfi = cause == cause::VIRTUAL_INSTRUCTION && value == guest::WFI;
        self.count(if is_wfi { Counter::Wfi } else { Counter::Fault }, 1);
        let Some(thread) = thread else { return };
        let pc = thread.context.get(PC);
        let access = match cause {
            _ if is_wfi => return self.doze(thread),
            cause::FETCH_ACCESS | cause::FETCH_PAGE | cause::FETCH_GUEST_PAGE => Access::Fetch,
            cause::LOAD_ACCESS | cause::LOAD_PAGE | cause::LOAD_GUEST_PAGE => Access::Load,
            cause::STORE_ACCESS | cause::STORE_PAGE | cause::STORE_GUEST_PAGE => Access::Store,
            cause::ILLEGAL_INSTRUCTION if self.grant_fpu(thread) => return,
            cause::VIRTUAL_INSTRUCTION => {
                let cause = cause::ILLEGAL_INSTRUCTION;
                return self.fault(thread, Fault::UserException { pc, cause });
            }
            _ => return self.fault(thread, Fault::UserException { pc, cause }),
        };
        let from_page_table = cause >= cause::FETCH_PAGE;
        if !(from_page_table && self.catch_up(thread, value, access)) {
            let address = value;
            self.fault(
                thread,
                Fault::Memory {
                    pc,
                    address,
                    access,
                },
            );
        }
    }
}
