//! Reports the fault of any thread of this process, and ends the process, unless the parent repairs
//! the fault. When the run's time is up, it shows where the threads are that could not say so themselves.
//!
//! A thread in trouble may hold any lock, so nothing here takes one or allocates.

use crate::base::thread::Thread;
use crate::base::{arch, ending, facts, identity};
use crate::cap::endpoint::GONE;
use crate::cap::{CapKind, Capability, UserContext, process};
use crate::report::{Dump, IGNORED_FAULT, TIME_UP, registry};
use crate::sel4::{self, Message};
use crate::syscall::kind_of;
use crate::thread::is_in_guard;
use core::sync::atomic::Ordering::Relaxed;
use rel4_sys::fault::Fault;
use rel4_sys::tool::report::PANIC_STATUS;

pub fn run() -> ! {
    let mut message = Message::new();
    loop {
        let badge = process::faults().recv_blocking(&mut message);
        if badge == TIME_UP {
            registry::freeze().for_each(inspect);
            continue;
        }
        let Some(fault) = message.fault().filter(|_| badge != IGNORED_FAULT) else {
            continue;
        };
        // SAFETY: `Native::new` made the badge from a record that lives as long as its thread.
        let thread = unsafe { &*core::ptr::with_exposed_provenance::<Thread>(badge) };
        let Ok(mut registers) = process::tcb_of(thread).tcb_read_registers_blocking(false) else {
            continue;
        };
        if recover(thread, fault, &mut registers) {
            // SAFETY: the thread goes on after an instruction whose code expects it to be skipped.
            _ = unsafe { process::tcb_of(thread).tcb_write_registers_blocking(false, &registers) };
            sel4::reply_blocking(&Message::new());
            continue;
        }
        if ask_pager(&message) {
            sel4::reply_blocking(&Message::new());
            continue;
        }
        let is_first = ending::begin(thread, PANIC_STATUS);
        let (process, name, mut dump) = (identity::get(), &thread.name, Dump::begin());
        match fault {
            Fault::Memory { address, .. } if is_in_guard(thread, address) => {
                dump.line(format_args!(
                    "{process}, thread '{name}': stack overflow past its {} bytes\n\
                     note: `#[rel4::main(stack = BYTES)]` and `thread::Builder::stack` set the size. \
                     Without optimisation, `Box::pin` around an awaited call saves much stack",
                    thread.stack.len()
                ));
            }
            _ => dump.line(format_args!("{process}, thread '{name}': {fault}")),
        }
        // SAFETY: the thread is stopped, and a thread that has not ended is not freed.
        unsafe { dump.backtrace(thread, &registers) };
        drop(dump);
        if facts::is_root() || !is_first {
            crate::process::end(ending::status(is_first));
        }
        // The parent learns of it as of a fault of this thread, and never replies.
        process::PARENT.call_blocking(&mut message);
    }
}

/// Skips an instruction that may fault because a peer has revoked a capability.
fn recover(thread: &Thread, fault: Fault, registers: &mut UserContext) -> bool {
    if let Some(pc) = uintr_rt::resume_after_lost_doorbell(registers.pc) {
        registers.pc = pc;
        return true;
    }
    match fault {
        Fault::Capability {
            receiving: true, ..
        } if thread.tolerates_cap_fault.load(Relaxed) => {
            arch::skip_syscall(registers, GONE);
            true
        }
        _ => arch::skip_access(registers),
    }
}

/// Passes a fault to the parent, if that takes them. Returns whether the thread is to try again.
fn ask_pager(fault: &Message) -> bool {
    if kind_of(process::PAGER.cptr()) != CapKind::Endpoint {
        return false;
    }
    let mut message = fault.clone();
    process::PAGER.call_blocking(&mut message);
    message.label == 0
}

fn inspect(thread: &Thread) {
    if !thread.is_system
        && let Ok(registers) = process::tcb_of(thread).tcb_read_registers_blocking(true)
    {
        let (process, name, core) = (identity::get(), &thread.name, thread.core);
        let mut dump = Dump::begin();
        dump.line(format_args!(
            "time is up: {process}, thread '{name}' on core {core} is busy or in a blocking call"
        ));
        // SAFETY: the thread is stopped, and a thread that has not ended is not freed.
        unsafe { dump.backtrace(thread, &registers) };
    }
}
