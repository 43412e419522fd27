//! Reports the fault of any thread of this process, and ends the process. When the run's time is
//! up, it shows where the threads are that could not say so themselves.
//!
//! A thread in trouble may hold any lock, so nothing here takes one or allocates.

use super::dump::Dump;
use super::{process, roll, root, watchdog};
use crate::cap::Endpoint;
use crate::identity;
use crate::sel4::{self, Message};
use crate::thread::Info;
use rel4_sys::fault::Fault;
use rel4_sys::report::PANIC_STATUS;

/// The badge of a thread whose fault only stops it.
pub const IGNORED_FAULT: usize = 1;
/// The badge of the signal that time is up. Every other badge points at an [`Info`].
pub const TIME_UP: usize = 2;

pub fn run() -> ! {
    let mut message = Message::new();
    loop {
        let badge = process().faults.recv_blocking(&mut message);
        if badge == TIME_UP {
            roll::call().for_each(inspect);
            continue;
        }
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
        let (process, name, mut dump) = (identity::get(), &thread.name, Dump::begin());
        match fault {
            Fault::Memory { address, .. } if thread.is_in_guard(address) => {
                dump.line(format_args!(
                    "{process}, thread '{name}': stack overflow past its {} bytes\n\
                     note: `#[rel4::main(stack = BYTES)]` and `thread::Builder::stack` set the size",
                    thread.stack.len()
                ));
            }
            _ => dump.line(format_args!("{process}, thread '{name}': {fault}")),
        }
        dump.backtrace(thread, &registers);
        drop(dump);
        if root::is_this_process() {
            root::exit(PANIC_STATUS);
        }
        // The parent learns of it as of a fault of this thread, and never replies.
        Endpoint(super::child::BROKER_SLOT).call_blocking(&mut message);
    }
}

fn inspect(thread: &Info) {
    if !watchdog::is_exempt(thread)
        && let Ok(registers) = thread.tcb.tcb_read_registers_blocking(true)
    {
        let (process, name, core) = (identity::get(), &thread.name, thread.core);
        let mut dump = Dump::begin();
        dump.line(format_args!(
            "time is up: {process}, thread '{name}' on core {core} is busy or in a blocking call"
        ));
        dump.backtrace(thread, &registers);
    }
}
