//! RISC-V, on the kernel.

use super::Access;
use crate::base::thread::Thread;
use crate::base::{Context, context};
use core::arch::{asm, naked_asm};
use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use rel4_sys::boot_info::slot;
use rel4_sys::label::Label;
use rel4_sys::message::{MessageInfo, UserContext};
use rel4_sys::syscall::Syscall;
use rel4_sys::trap::{self, Registers};

pub use trap::yield_thread;

/// Orders accesses to devices and to memory. Rust's fences order only the latter.
#[inline(always)]
pub fn order_device_accesses() {
    // SAFETY: the instruction only orders accesses, and changes no register and no memory.
    unsafe { asm!("fence iorw, iorw", options(nostack)) };
}

/// Stable Rust has no thread-locals on this target, so `tp` points at the context.
#[inline(always)]
pub fn context_pointer() -> *const Context {
    let context;
    // SAFETY: this only reads a register.
    unsafe { asm!("mv {}, tp", out(reg) context, options(pure, nomem, nostack)) };
    context
}

/// # Safety
/// `context` stays where it is for the rest of the thread's life.
#[inline(always)]
pub unsafe fn set_context_pointer(context: &Context) {
    // SAFETY: the compiler does not use `tp`, and the caller keeps the context alive.
    unsafe { asm!("mv tp, {}", in(reg) context, options(nostack)) };
}

/// Blocks one thread until another lets it go on. It is the slot of a notification.
#[derive(Default)]
pub struct Parker(AtomicUsize);

impl Parker {
    pub const fn new() -> Self {
        Self(AtomicUsize::new(0))
    }

    /// Sets the notification, which nothing else signals and which outlives the thread.
    pub fn use_notification(&self, slot: usize) {
        self.0.store(slot, Relaxed);
    }

    pub fn park(&self) {
        // SAFETY: the IPC buffer is borrowed only while a message is copied, and no lock is taken then.
        unsafe { trap::wait(self.0.load(Relaxed), true) };
    }

    pub fn unpark(&self) {
        trap::signal(self.0.load(Relaxed));
    }
}

/// `seL4_TCB_SetPriority` on a thread of this process. It does nothing if the thread is gone.
pub fn set_priority(thread: &Thread, priority: u8) {
    set_scheduling(thread, Label::TcbSetPriority, slot::TCB, priority.into());
}

/// The same for `TCB_ShareSchedContext`, with the capability in the slot `time`.
pub fn share_time(thread: &Thread, time: usize) {
    set_scheduling(thread, Label::TcbShareSchedContext, time, 0);
}

fn set_scheduling(thread: &Thread, label: Label, cap: usize, word: usize) {
    let Ok(_pinned) = thread.tcb.key().pin() else {
        return;
    };
    let registers = Registers {
        first: thread.tcb.cptr(),
        info: MessageInfo::new(label as usize, 1, 1),
        words: [word, 0, 0, 0],
    };
    // SAFETY: the IPC buffer is this thread's, and is not borrowed while a lock is taken. The pinned
    // slot holds a TCB, whose priority and time have no bearing on memory.
    unsafe {
        (*context().ipc_buffer).caps_or_badges[0] = cap;
        trap::syscall(Syscall::Call, registers);
    }
}

/// The registers from which the tool can trace the caller's stack.
#[inline(always)]
pub fn registers() -> UserContext {
    let mut here = UserContext::default();
    // SAFETY: this only reads registers.
    unsafe {
        asm!("auipc {}, 0", "mv {}, sp", "mv {}, s0", out(reg) here.pc, out(reg) here.sp, out(reg) here.s[0]);
    }
    here
}

/// Loads 32 bits. If that faults, the monitor skips it; see [`skip_access`]. `faulted` is 0.
///
/// # Safety
/// `address` is aligned, and no reference points at it.
#[unsafe(naked)]
pub unsafe extern "C" fn load(address: *const u32, faulted: usize) -> Access {
    naked_asm!(
        ".option push",
        ".option norvc",
        "lwu a0, 0(a0)",
        ".option pop",
        "ret"
    )
}

/// Stores 32 bits, as [`load`] loads them.
///
/// # Safety
/// As for [`load`].
#[unsafe(naked)]
pub unsafe extern "C" fn store(address: *mut u32, faulted: usize, value: u32) -> Access {
    naked_asm!(
        ".option push",
        ".option norvc",
        "sw a2, 0(a0)",
        ".option pop",
        "ret"
    )
}

/// If a thread has faulted in [`load`] or [`store`], makes that call return with `faulted` set.
pub fn skip_access(registers: &mut UserContext) -> bool {
    let is_ours = [load as *const (), store as *const ()].contains(&(registers.pc as *const ()));
    if is_ours {
        (registers.pc, registers.a[1]) = (registers.pc + 4, 1);
    }
    is_ours
}

/// Makes the syscall at which a thread has faulted return an empty message with this label.
pub fn skip_syscall(registers: &mut UserContext, label: usize) {
    registers.pc += 4;
    (registers.a[0], registers.a[1]) = (0, MessageInfo::new(label, 0, 0).0);
}
