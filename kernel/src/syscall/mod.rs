//! Syscalls: which one, and on what.

mod check;
mod check_mcs;
mod debug;
mod invocation;
mod mcs;
mod parallel;
mod sleep;
mod worker;

pub use parallel::in_parallel;
pub use sleep::{only_waits, sleep, sleep_fast, starts_with_run};

use crate::abi::IS_MCS;
use crate::ipc::fastpath::{self, Fast};
use crate::ipc::{self, SendMode, fault};
use crate::kernel::Kernel;
use crate::object::cap::Cap;
use crate::object::lookup::ExtraCaps;
use crate::object::queue::WaitQueue;
use crate::object::reference::Ref;
use crate::object::thread::Thread;
use crate::smp::Smp;
use crate::{reply_object, scheduler};
use rel4_sys::error::LookupFailure;
use rel4_sys::message::MessageInfo;
use rel4_sys::object::Rights;
use rel4_sys::syscall::Syscall;

/// The path that a syscall takes. Each has a function of its own, which keeps only the registers that it needs.
pub enum Path {
    Fast(Fast),
    /// In [`sleep_fast`], or else in [`sleep()`].
    Sleep,
    /// In [`general`].
    General,
}

/// Carries out the current thread's syscall if it gives the core straight to another thread.
#[inline(always)]
pub fn begin(k: &Kernel, thread: Ref<Thread>) -> Path {
    let number = thread.context.syscall_number();
    // Not a `match`, whose jump table costs more than these comparisons.
    let fast = if thread.uses_mcs_abi() && number != Syscall::Sleep as isize {
        mcs::fast(k, thread, number).map(Fast::Done)
    } else if number == Syscall::Call as isize && k.options().fastpath {
        fastpath::call(k, thread)
    } else if number == Syscall::ReplyRecv as isize && k.options().fastpath {
        fastpath::reply_receive(k, thread)
    } else if number == Syscall::Sleep as isize {
        return Path::Sleep;
    } else {
        None
    };
    fast.map_or(Path::General, Path::Fast)
}

/// Carries out any other syscall of the current thread. False if there is none of that number.
#[inline(always)]
#[must_use]
pub fn general(k: &Kernel, thread: Ref<Thread>) -> bool {
    let number = thread.context.syscall_number();
    if thread.uses_mcs_abi() {
        return mcs::syscall(k, thread, number);
    } else if let Some(mode) = send_mode(number) {
        send(k, thread, thread.context.argument(0), mode);
    } else if number == Syscall::Yield as isize {
        scheduler::end_turn(k);
    } else {
        return other(k, thread, number);
    }
    true
}

#[inline(always)]
fn send_mode(number: isize) -> Option<SendMode> {
    if number == Syscall::Call as isize {
        Some(SendMode::Call)
    } else if number == Syscall::Send as isize {
        Some(SendMode::Blocking)
    } else {
        (number == Syscall::NBSend as isize).then_some(SendMode::NonBlocking)
    }
}

#[inline(never)]
fn other(k: &Kernel, thread: Ref<Thread>, number: isize) -> bool {
    match Syscall::from_raw(number) {
        Some(syscall @ (Syscall::Recv | Syscall::NBRecv | Syscall::Reply | Syscall::ReplyRecv)) => {
            if matches!(syscall, Syscall::Reply | Syscall::ReplyRecv) {
                ipc::reply(k, thread, thread.reply_slot());
            }
            if syscall != Syscall::Reply {
                receive(k, thread, syscall != Syscall::NBRecv);
            }
        }
        Some(Syscall::RunWorker) if k.options().extensions => worker::run_worker(k, thread),
        Some(syscall) if debug::syscall(k, thread, syscall) => {}
        _ => return false,
    }
    true
}

/// The general path of a ReplyRecv whose endpoint is known.
#[inline(always)]
pub fn reply_receive(k: &Kernel, thread: Ref<Thread>, endpoint: Ref<WaitQueue>, grant: bool) {
    ipc::reply(k, thread, thread.reply_slot());
    ipc::receive(k, thread, endpoint, grant, true);
}

#[inline(always)]
fn send(k: &Kernel, thread: Ref<Thread>, cptr: usize, mode: SendMode) {
    let slot = thread.lookup(cptr).map_err(|failure| (cptr, failure));
    let (slot, caps) = match slot.and_then(|slot| Ok((slot, ExtraCaps::of_message(thread)?))) {
        Ok(found) => found,
        Err(_) if !mode.blocks() => return,
        Err((cptr, failure)) => return fault::raise_for_cap(k, thread, cptr, false, failure),
    };
    match slot.cap() {
        Cap::Endpoint {
            rights,
            endpoint,
            badge,
        } if rights.allow(Rights::WRITE) => {
            return ipc::send(k, thread, endpoint, badge, rights, mode);
        }
        Cap::Notification {
            rights,
            notification,
            badge,
        } if rights.allow(Rights::WRITE) => ipc::signal(k, notification, badge),
        Cap::Reply { .. } => ipc::reply(k, thread, slot),
        Cap::ReplyObject { grant, object } if IS_MCS => {
            reply_object::reply(k, thread, object, grant)
        }
        _ => return invocation::perform(k, thread, slot, caps.slots(), mode == SendMode::Call),
    }
    // Neither a signal nor a reply is answered, so the kernel answers a call that makes one.
    if mode == SendMode::Call {
        thread.context.receive(0, MessageInfo::default());
    }
}

#[inline(always)]
fn receive(k: &Kernel, thread: Ref<Thread>, blocking: bool) {
    let cptr = thread.context.argument(0);
    let failure = match thread.lookup(cptr).map(|slot| slot.cap()) {
        Ok(Cap::Endpoint {
            rights, endpoint, ..
        }) if rights.allow(Rights::READ) => {
            return ipc::receive(k, thread, endpoint, rights.allow(Rights::GRANT), blocking);
        }
        Ok(Cap::Notification {
            rights,
            notification,
            ..
        }) if rights.allow(Rights::READ)
            && notification.bound.get().is_none_or(|bound| bound == thread) =>
        {
            return ipc::wait(k, thread, notification, blocking);
        }
        Ok(_) => LookupFailure::MissingCapability { bits_left: 0 },
        Err(failure) => failure,
    };
    fault::raise_for_cap(k, thread, cptr, true, failure);
}
