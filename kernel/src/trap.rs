//! From the trap vector to the handlers, and back to a thread.
//!
//! No function here returns, so each path saves only the registers that it needs itself.
#![allow(unsafe_code)]

use crate::arch::entry;
use crate::arch::trap::{Cause, Exception};
use crate::ipc::fastpath::{self, Begun, Fast};
use crate::ipc::fault;
use crate::kernel::Kernel;
use crate::object::operation::Operation;
use crate::object::queue::WaitQueue;
use crate::object::reference::Ref;
use crate::object::thread::Thread;
use crate::scheduler::{self, HandOver, Scheduling, sleep};
use crate::smp::{Guard, Locked, Smp};
use crate::syscall::{self, Path};
use crate::{buffer, dispatch};
use crate::{trace, vspace};
use rel4_sys::extension::Counter;
use rel4_sys::fault::Fault;
use rel4_sys::tool::trace::Kind;

/// Where the trap vector goes, once the thread's registers are saved.
///
/// Another core may take the thread away while this one waits for the lock. Its trap is then
/// dropped, and happens again when it runs again.
///
/// # Safety
/// `core` is what this core passed to `entry::resume`, which gave up its guard.
#[unsafe(no_mangle)]
unsafe extern "C" fn rel4_handle_trap(core: &'static Locked<Kernel>, cause: Cause) -> ! {
    let entered = trace::now();
    if !cause.is_syscall() && !cause.is_interrupt() {
        let exception = cause.exception();
        // SAFETY: by this function's contract the state is this core's, and it has no guard.
        let guard = unsafe { core.enter() };
        trace::note(
            &*guard,
            Kind::Exception,
            entered,
            guard.scheduler().current(),
        );
        handle_exception(guard, exception);
    }
    if core.prefers_sharing() && cause.is_syscall() {
        // SAFETY: this function's contract is the same.
        unsafe { share_for_syscall(core, entered) };
    }
    // SAFETY: by this function's contract the state is this core's, and it has no guard.
    let guard = unsafe { core.enter() };
    if cause.is_interrupt() {
        trace::note(&*guard, Kind::Interrupt, entered, None);
        handle_interrupt(guard, cause);
    }
    begin_syscall(guard, entered)
}

/// # Safety
/// As for [`rel4_handle_trap`].
#[inline(never)]
unsafe fn share_for_syscall(core: &'static Locked<Kernel>, entered: u64) -> ! {
    // SAFETY: by this function's contract the state is this core's, and it has no guard.
    let guard = match unsafe { core.enter_shared() } {
        Ok(shared) => match syscall::in_parallel(&shared) {
            // SAFETY: as in `resume_in_space`.
            Some(thread) => unsafe { entry::resume(&thread.context, shared.exit()) },
            None => shared.give_up(),
        },
        Err(guard) => guard,
    };
    begin_syscall(guard, entered)
}

#[inline(always)]
fn begin_syscall(guard: Guard<Kernel>, entered: u64) -> ! {
    guard.count(Counter::Syscall, 1);
    let Some(thread) = guard.scheduler().current() else {
        schedule(guard);
    };
    trace::syscall(&*guard, entered, thread);
    if thread.is_foreign.get() {
        raise_syscall(guard, thread);
    }
    thread.context.step();
    match syscall::begin(&guard, thread) {
        Path::Fast(Fast::Done(hand_over)) => finish_hand_over(guard, hand_over),
        Path::Fast(Fast::Begun(Begun::Call { server, badge })) => {
            call_operation(guard, thread, server, badge)
        }
        Path::Fast(Fast::Begun(begun)) => finish_reply(guard, thread, begun),
        Path::Fast(Fast::NoWait { endpoint, grant }) => {
            reply_receive(guard, thread, endpoint, grant)
        }
        Path::Sleep => handle_sleep_fast(guard, thread),
        Path::General => handle_syscall(guard, thread),
    }
}

#[inline(never)]
fn reply_receive(
    guard: Guard<Kernel>,
    thread: Ref<Thread>,
    endpoint: Ref<WaitQueue>,
    grant: bool,
) -> ! {
    syscall::reply_receive(&guard, thread, endpoint, grant);
    leave(guard)
}

#[inline(never)]
fn handle_sleep_fast(guard: Guard<Kernel>, thread: Ref<Thread>) -> ! {
    match syscall::sleep_fast::<false>(&guard, thread) {
        Some(hand_over) => finish_hand_over(guard, hand_over),
        None if syscall::only_waits(thread) => handle_sleep_with_deadlines(guard, thread),
        None => handle_sleep(guard, thread),
    }
}

#[inline(never)]
fn handle_sleep_with_deadlines(guard: Guard<Kernel>, thread: Ref<Thread>) -> ! {
    match syscall::sleep_fast::<true>(&guard, thread) {
        Some(hand_over) => finish_hand_over(guard, hand_over),
        None => handle_sleep(guard, thread),
    }
}

#[inline(never)]
fn handle_sleep(guard: Guard<Kernel>, thread: Ref<Thread>) -> ! {
    if syscall::starts_with_run(&guard, thread) {
        share_for_sleep(guard, thread);
    }
    finish_sleep(guard, thread)
}

/// If another core takes the thread away meanwhile, its Sleep starts again when it next runs.
#[inline(never)]
fn share_for_sleep(guard: Guard<Kernel>, thread: Ref<Thread>) -> ! {
    thread.context.rewind();
    let (guard, _) = buffer::parallel::run(guard, thread);
    let Some(thread) = guard.scheduler().current() else {
        schedule(guard);
    };
    thread.context.step();
    finish_sleep(guard, thread)
}

#[inline(always)]
fn finish_sleep(guard: Guard<Kernel>, thread: Ref<Thread>) -> ! {
    match syscall::sleep(&guard, thread) {
        Some(hand_over) => finish_hand_over(guard, hand_over),
        None => leave(guard),
    }
}

/// Apart from [`finish_reply`], so that its arguments stay in registers.
#[inline(never)]
fn call_operation(
    guard: Guard<Kernel>,
    thread: Ref<Thread>,
    server: Ref<Operation>,
    badge: usize,
) -> ! {
    finish_fast(guard, thread, Begun::Call { server, badge })
}

#[inline(never)]
fn finish_reply(guard: Guard<Kernel>, thread: Ref<Thread>, begun: Begun) -> ! {
    finish_fast(guard, thread, begun)
}

#[inline(always)]
fn finish_fast(guard: Guard<Kernel>, thread: Ref<Thread>, begun: Begun) -> ! {
    match fastpath::finish(&*guard, thread, begun) {
        Some(hand_over) => finish_hand_over(guard, hand_over),
        None => handle_syscall(guard, thread),
    }
}

#[inline(never)]
fn handle_syscall(guard: Guard<Kernel>, thread: Ref<Thread>) -> ! {
    if syscall::general(&guard, thread) {
        leave(guard);
    }
    thread.context.rewind();
    raise_syscall(guard, thread)
}

/// Reports the syscall of the current thread, whose pc is at the `ecall`, as a fault.
#[inline(never)]
fn raise_syscall(guard: Guard<Kernel>, thread: Ref<Thread>) -> ! {
    report(guard, thread, fault::unknown_syscall(thread))
}

#[inline(always)]
fn finish_hand_over(guard: Guard<Kernel>, hand_over: HandOver) -> ! {
    #[inline(never)]
    fn switch(guard: Guard<Kernel>, hand_over: HandOver) -> ! {
        hand_over.finish(&*guard);
        leave(guard)
    }

    if !hand_over.try_finish(&*guard) {
        switch(guard, hand_over);
    }
    if guard.scheduler().must_reschedule() {
        schedule(guard);
    }
    resume(guard, hand_over.thread)
}

#[inline(never)]
fn handle_interrupt(guard: Guard<Kernel>, cause: Cause) -> ! {
    if cause.is_external() {
        dispatch::take_external_interrupt(&guard);
    } else {
        dispatch::take_interrupts(&guard);
    }
    leave(guard)
}

#[inline(never)]
fn handle_exception(guard: Guard<Kernel>, exception: Exception) -> ! {
    let k = &*guard;
    k.count(
        if exception == Exception::Wait {
            Counter::Wfi
        } else {
            Counter::Fault
        },
        1,
    );
    if let Some(thread) = k.scheduler().current() {
        let pc = thread.context.pc();
        match exception {
            Exception::Wait => sleep::until_interrupt(k, thread),
            Exception::Memory {
                address,
                access,
                by_page_table,
            } => {
                if !(by_page_table && vspace::is_spurious_fault(k, thread, address, access)) {
                    let fault = Fault::Memory {
                        pc,
                        address,
                        access,
                    };
                    raise(guard, thread, fault);
                }
            }
            Exception::Other {
                cause,
                may_need_fpu,
            } => {
                if !(may_need_fpu && scheduler::grant_fpu(k, thread)) {
                    raise(guard, thread, Fault::UserException { pc, cause });
                }
            }
        }
    }
    leave(guard)
}

/// Reports a fault of the current thread, whose pc is at the faulting instruction.
#[inline(never)]
fn raise(guard: Guard<Kernel>, thread: Ref<Thread>, fault: Fault) -> ! {
    report(guard, thread, fault)
}

#[inline(always)]
fn report(guard: Guard<Kernel>, thread: Ref<Thread>, fault: Fault) -> ! {
    if let Some(hand_over) = fastpath::raise(&*guard, thread, fault) {
        finish_hand_over(guard, hand_over);
    }
    fault::raise(&*guard, thread, fault);
    leave(guard)
}

/// Returns to the current thread, or to a better one.
#[inline(always)]
fn leave(guard: Guard<Kernel>) -> ! {
    match guard.scheduler().current() {
        Some(thread) if !guard.scheduler().must_reschedule() => resume(guard, thread),
        _ => schedule(guard),
    }
}

/// Runs the best thread, as soon as there is one.
#[inline(never)]
pub fn schedule(guard: Guard<Kernel>) -> ! {
    let (guard, thread) = dispatch::next_thread(guard);
    resume(guard, thread)
}

/// Releases the lock and runs the current thread.
#[inline(always)]
fn resume(guard: Guard<Kernel>, thread: Ref<Thread>) -> ! {
    #[inline(never)]
    fn check_and_resume(guard: Guard<Kernel>, thread: Ref<Thread>) -> ! {
        vspace::check_and_enter(&*guard, thread);
        resume_in_space(guard, thread)
    }

    match vspace::try_enter(&*guard, thread) {
        true => resume_in_space(guard, thread),
        false => check_and_resume(guard, thread),
    }
}

#[inline(always)]
fn resume_in_space(guard: Guard<Kernel>, thread: Ref<Thread>) -> ! {
    trace::resume(&*guard, thread);
    let core = guard.exit();
    // SAFETY: a `Kernel` starts with the stack that boot gave its core, and the lock was just
    // released. Whoever wants the context of a current thread first waits for its core to come back
    // into the kernel.
    unsafe { entry::resume(&thread.context, core) }
}
