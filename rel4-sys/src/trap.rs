//! Raw syscall stubs. Off RISC-V they compile, so that pure code can be tested, and panic if called.
#![allow(unsafe_code)]

use crate::extension::SleepFlags;
use crate::message::{MessageInfo, REGISTER_WORDS};
use crate::syscall::Syscall;

/// The registers that a syscall reads and writes.
#[derive(Clone, Copy, Debug, Default)]
pub struct Registers {
    /// `a0`: a capability address going in, a badge coming out.
    pub first: usize,
    /// `a1`.
    pub info: MessageInfo,
    /// `a2` to `a5`.
    pub words: [usize; REGISTER_WORDS],
}

/// What a loom model puts in place of the instructions that need the machine.
#[cfg(rel4_loom)]
#[doc(hidden)]
pub mod model {
    extern crate std;

    use super::Registers;
    use std::sync::OnceLock;

    pub struct Instructions {
        pub ecall: fn(isize, Registers) -> Registers,
        pub rdtime: fn() -> u64,
        pub uipi_send: fn(usize),
        pub uipi_read: fn() -> usize,
        pub fence: fn(),
    }

    pub static INSTRUCTIONS: OnceLock<Instructions> = OnceLock::new();
}

/// Enters the kernel with any number in `a7`.
///
/// # Safety
/// The call must not unmap or overwrite memory in use, or redirect a thread of this program. No
/// reference to the calling thread's IPC buffer may be live.
#[inline(always)]
pub unsafe fn raw(number: isize, registers: Registers) -> Registers {
    #[cfg(rel4_loom)]
    if let Some(model) = model::INSTRUCTIONS.get() {
        return (model.ecall)(number, registers);
    }
    #[cfg(target_arch = "riscv64")]
    {
        let mut out = registers;
        // SAFETY: the kernel changes only the registers named here, and what the caller allows.
        unsafe {
            core::arch::asm!(
                "ecall",
                in("a7") number,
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
    panic!("syscall {number} ({registers:?}) needs the kernel: run this program with cargo-rel4")
}

/// Makes a syscall.
///
/// # Safety
/// As for [`raw`].
#[inline(always)]
pub unsafe fn syscall(syscall: Syscall, registers: Registers) -> Registers {
    // SAFETY: the caller's promise is the same.
    unsafe { raw(syscall as isize, registers) }
}

/// Makes a syscall that takes `a0` and an empty message, and returns `a0`.
#[inline(always)]
fn simple(number: Syscall, first: usize) -> usize {
    // SAFETY: the callers below invoke nothing, since label 0 is no operation on any object, and
    // receive no message.
    unsafe {
        syscall(
            number,
            Registers {
                first,
                ..Registers::default()
            },
        )
    }
    .first
}

/// `seL4_Signal`, except that it never blocks, even if the slot holds an endpoint.
#[inline]
pub fn signal(notification: usize) {
    simple(Syscall::NBSend, notification);
}

/// `seL4_Yield`.
#[inline]
pub fn yield_thread() {
    simple(Syscall::Yield, 0);
}

/// `seL4_DebugPutChar`.
#[inline]
pub fn put_char(byte: u8) {
    simple(Syscall::DebugPutChar, byte.into());
}

/// `seL4_DebugCapIdentify`: the number of a [`CapKind`](crate::object::CapKind).
#[inline]
pub fn identify(cptr: usize) -> usize {
    simple(Syscall::DebugCapIdentify, cptr)
}

/// `seL4_Wait`, or `seL4_Poll` unless `block`. Returns the badge.
///
/// # Safety
/// No reference to the calling thread's IPC buffer may be live, in case the slot holds an endpoint.
#[inline]
pub unsafe fn wait(notification: usize, block: bool) -> usize {
    let number = if block {
        Syscall::Recv
    } else {
        Syscall::NBRecv
    };
    // SAFETY: receiving writes only the IPC buffer, which the caller has set free.
    unsafe {
        syscall(
            number,
            Registers {
                first: notification,
                ..Registers::default()
            },
        )
    }
    .first
}

/// The Sleep extension. Returns the badge bits of the bound notification.
///
/// Each request that it runs was vouched for by whoever wrote it to the syscall buffer.
#[inline]
pub fn sleep(signal: usize, flags: SleepFlags, deadline: u64) -> usize {
    let words = [deadline as usize, 0, 0, 0];
    let registers = Registers {
        first: signal,
        info: MessageInfo(flags.bits()),
        words,
    };
    // SAFETY: the call itself writes only `a0`.
    unsafe { syscall(Syscall::Sleep, registers) }.first
}

/// The RunWorker extension, on the buffer of the stopped thread `owner`. Returns an error's label, or 0.
///
/// With `RUN`, or with no core idle, the requests run in the call, which may return with some left to the
/// worker. That signals `notification`, an address in the owner's CSpace.
///
/// Each request that it runs was vouched for by whoever wrote it to that buffer.
#[inline]
pub fn run_worker(owner: usize, flags: SleepFlags, notification: usize) -> usize {
    let registers = Registers {
        first: owner,
        info: MessageInfo(flags.bits()),
        words: [notification, 0, 0, 0],
    };
    // SAFETY: the call itself writes only `a0`.
    unsafe { syscall(Syscall::RunWorker, registers) }.first
}

/// The `time` counter.
#[inline]
pub fn ticks() -> u64 {
    #[cfg(rel4_loom)]
    if let Some(model) = model::INSTRUCTIONS.get() {
        return (model.rdtime)();
    }
    #[cfg(target_arch = "riscv64")]
    {
        let ticks;
        // SAFETY: reading a counter has no effect.
        unsafe { core::arch::asm!("rdtime {}", out(reg) ticks, options(nomem, nostack)) };
        ticks
    }
    #[cfg(not(target_arch = "riscv64"))]
    panic!("the clock needs the kernel: run this program with cargo-rel4")
}
