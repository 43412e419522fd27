//! The syscalls that a core carries out while it only shares the lock.
#![allow(unsafe_code)]

use super::sleep_fast;
use crate::ipc::fastpath::{self, Fast, require};
use crate::ipc::parallel;
use crate::kernel::Kernel;
use crate::object::reference::Ref;
use crate::object::thread::Thread;
use crate::scheduler::{HandOver, Scheduling};
use crate::smp::{Shared, Smp};
use crate::vspace;
use rel4_sys::extension::Counter;
use rel4_sys::syscall::Syscall;

/// Carries out the current thread's syscall if it gives the core straight to another thread, and
/// returns that one, ready to run. Otherwise it changes nothing.
#[inline(always)]
pub fn in_parallel(shared: &Shared<Kernel>) -> Option<Ref<Thread>> {
    // SAFETY: this function changes its own core's scheduler, TLB and counters. `hand_over` runs the
    // fast path only after the checks of `ipc::parallel`, and with the endpoint locked. Entering an
    // address space reads the ASID pools, which only a holder changes.
    let k = unsafe { shared.state() };
    require(k.options().fastpath && !k.scheduler().must_reschedule())?;
    let thread = k.scheduler().current()?;
    require(!thread.is_foreign.get() && !thread.uses_mcs_abi())?;
    let hand_over = hand_over(k, thread)?;
    thread.context.step();
    k.count(Counter::Syscall, 1);
    k.count(Counter::ParallelSyscalls, 1);
    let next = hand_over.thread;
    if !hand_over.try_finish(k) {
        hand_over.finish(k);
    }
    if !vspace::try_enter(k, next) {
        vspace::check_and_enter(k, next);
    }
    Some(next)
}

#[inline(always)]
fn hand_over(k: &Kernel, thread: Ref<Thread>) -> Option<HandOver> {
    let number = thread.context.syscall_number();
    if number == Syscall::Sleep as isize && k.options().extensions {
        parallel::may_signal(thread)?;
        return sleep_fast::<true>(k, thread);
    }
    let endpoint = parallel::endpoint_of(thread)?;
    let _locked = endpoint.try_lock()?;
    let fast = if number == Syscall::Call as isize {
        parallel::may_call(thread, endpoint)?;
        fastpath::call(k, thread)
    } else {
        require(number == Syscall::ReplyRecv as isize)?;
        parallel::may_reply(thread)?;
        fastpath::reply_receive(k, thread)
    };
    match fast? {
        Fast::Done(hand_over) => Some(hand_over),
        Fast::Begun(_) | Fast::NoWait { .. } => None,
    }
}
