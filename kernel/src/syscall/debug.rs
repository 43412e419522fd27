//! The syscalls that print, inspect and count.

use super::check;
use crate::arch::{console, power};
use crate::ipc;
use crate::kernel::Kernel;
use crate::object::cap::Cap;
use crate::object::reference::Ref;
use crate::object::table::ROOT_ASID;
use crate::object::thread::{NAME_BYTES, Thread};
use crate::scheduler::Scheduling;
use crate::smp::Smp;
use crate::trace;
use rel4_sys::extension::{ALL_CORES, COUNTERS};
use rel4_sys::message::MessageInfo;
use rel4_sys::syscall::Syscall;

/// False if the syscall is not one of these.
#[inline(never)]
pub fn syscall(k: &Kernel, thread: Ref<Thread>, syscall: Syscall) -> bool {
    let (context, extensions) = (&thread.context, k.options().extensions);
    let argument = context.argument(0);
    let cap = || thread.lookup(argument).map_or(Cap::Null, |slot| slot.cap());
    match syscall {
        Syscall::DebugPutChar => console::put(argument as u8),
        Syscall::DebugDumpScheduler => dump_scheduler(k),
        Syscall::DebugHalt if is_root_task(thread) => power::exit(0),
        Syscall::DebugCapIdentify => context.set_result(thread.abi().kind_number(cap().kind())),
        Syscall::DebugNameThread => name_thread(thread, cap()),
        Syscall::DebugSnapshot | Syscall::DebugSendIpi => {}
        Syscall::ReadCounters if extensions => read_counters(k, thread, argument),
        Syscall::ConsoleWrite if extensions => {
            console::put_packed(ipc::words(thread, context.info()), context.info().label());
        }
        Syscall::CheckInvariants if extensions && k.options().check => {
            context.set_result(check::invariants(k))
        }
        Syscall::Trace if extensions && trace::IS_ON => {
            trace::add(k, thread, ipc::words(thread, context.info()));
        }
        _ => return false,
    }
    true
}

/// A core that does not exist has counted nothing.
fn read_counters(k: &Kernel, thread: Ref<Thread>, wanted: usize) {
    let totals = (0..COUNTERS).map(|counter| {
        k.cores()
            .filter(|&core| wanted == ALL_CORES || wanted == core)
            .fold(0, |total: usize, core| {
                total.wrapping_add(k.core_at(core).counter(counter))
            })
    });
    let length = ipc::store_message(thread, totals);
    thread.context.set_info(MessageInfo::new(0, 0, length));
}

fn dump_scheduler(k: &Kernel) {
    /// Keeps the time under the lock bounded.
    const MOST_THREADS: usize = 16;
    for core in k.cores() {
        let scheduler = k.scheduler_at(core);
        for thread in scheduler.threads().take(MOST_THREADS) {
            let is_current = scheduler.current() == Some(thread);
            let state = if is_current { "runs" } else { "is ready" };
            let (name, priority) = (thread.display(), thread.priority.get());
            console::report(format_args!(
                "{name} {state} on core {core} at priority {priority}"
            ));
        }
    }
}

fn is_root_task(thread: Ref<Thread>) -> bool {
    let space = thread.vspace().cap().space();
    space.is_some_and(|space| space.asid == ROOT_ASID)
}

fn name_thread(caller: Ref<Thread>, named: Cap) {
    if let (Cap::Thread(named), Some(buffer)) = (named, caller.send_buffer.get()) {
        let mut name = [0; NAME_BYTES];
        for (bytes, word) in name.as_chunks_mut().0.iter_mut().zip(&buffer.words) {
            *bytes = word.get().to_le_bytes();
        }
        named.name.set(name);
    }
}
