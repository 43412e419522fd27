//! Reports the panic or fault of any thread of this process, and ends the process.
//!
//! The thread in trouble may hold any lock, so nothing here takes one or allocates.

use super::{PROCESS, process, root};
use crate::cap::{Endpoint, UserContext};
use crate::sel4::{self, Message};
use crate::thread::Info;
use crate::{print, println};
use rel4_sys::fault::Fault;
use rel4_sys::message::CONTEXT_REGISTERS;
use rel4_sys::report::{MAX_WORDS, PANIC_STATUS, Report};

/// The badge of a thread whose fault only stops it. Every other badge points at an [`Info`].
pub const IGNORED_FAULT: usize = 1;
/// How much of a stack goes to the host for a backtrace.
const STACK_DUMP: usize = 16 * 1024;

pub fn run() -> ! {
    let mut message = Message::new();
    loop {
        let badge = process().faults.recv_blocking(&mut message);
        let Some(fault) = message.fault().filter(|_| badge != IGNORED_FAULT) else {
            continue;
        };
        // SAFETY: `Native::new` made the badge from an `Info` that lives as long as its thread.
        let thread = unsafe { &*core::ptr::with_exposed_provenance::<Info>(badge) };
        let Ok(mut registers) = thread.tcb.tcb_read_registers_blocking(false) else {
            continue;
        };
        if let Some(pc) = uintr_rt::resume_after_lost_doorbell(registers.pc) {
            registers.pc = pc;
            // SAFETY: the thread goes on after a store that it can do without.
            _ = unsafe { thread.tcb.tcb_write_registers_blocking(false, &registers) };
            sel4::reply_blocking(&Message::new());
            continue;
        }
        let (process, name) = (process().name, &thread.name);
        match fault {
            Fault::Memory { address, .. } if thread.is_in_guard(address) => {
                println!(
                    "process '{process}', thread '{name}': stack overflow past its {} bytes",
                    thread.stack.len()
                );
            }
            _ => println!("process '{process}', thread '{name}': {fault}"),
        }
        dump(thread, &registers);
        if root::get().is_ok() {
            root::exit(PANIC_STATUS);
        }
        // The parent learns of it as of a fault of this thread, and never replies.
        Endpoint(super::child::BROKER_SLOT).call_blocking(&mut message);
    }
}

/// Prints the registers and the stack, from which the host tool makes a backtrace.
fn dump(thread: &Info, context: &UserContext) {
    let mut registers = [0; MAX_WORDS];
    for (number, value) in CONTEXT_REGISTERS.into_iter().zip(context.to_words()) {
        registers[usize::from(number)] = value as u64;
    }
    let id = thread.stack.start as u64 ^ rel4_sys::trap::ticks();
    print!(
        "{}",
        Report::Crash {
            id,
            program: process().name,
            registers: &registers
        }
    );
    let read = |address: usize| {
        if !thread.stack.contains(&address) {
            return 0;
        }
        // SAFETY: the stack is mapped, and its thread is stopped or is the caller.
        unsafe { (address as *const u64).read_volatile() }
    };
    let (start, word) = (context.sp & !7, size_of::<u64>());
    for chunk in
        (start..thread.stack.end.min(start.saturating_add(STACK_DUMP))).step_by(MAX_WORDS * word)
    {
        let words: [u64; MAX_WORDS] = core::array::from_fn(|index| read(chunk + index * word));
        print!("{}", Report::Stack { id, words: &words });
    }
    print!("{}", Report::CrashEnd { id });
}

#[cfg_attr(target_os = "none", panic_handler)]
#[cfg_attr(not(target_os = "none"), expect(dead_code))]
#[inline(never)]
fn panic(info: &core::panic::PanicInfo) -> ! {
    let context = crate::runtime::context();
    // The runtime may be in any state, and what it has queued no longer matters.
    context.runtime.set(None);
    let process = PROCESS.get().map_or("starting", |process| process.name);
    println!(
        "process '{process}', thread '{}' {info}",
        context.thread.map_or("initial", |thread| &thread.name)
    );
    #[cfg(target_arch = "riscv64")]
    if let Some(thread) = context.thread {
        let mut here = UserContext::default();
        // SAFETY: this only reads registers.
        unsafe {
            core::arch::asm!("auipc {}, 0", "mv {}, sp", "mv {}, s0", out(reg) here.pc, out(reg) here.sp, out(reg) here.s[0]);
        }
        dump(thread, &here);
    }
    crate::process::exit(PANIC_STATUS)
}
