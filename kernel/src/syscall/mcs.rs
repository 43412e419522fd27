//! The syscalls of a thread that has the ABI of MCS.

use super::{other, receive, send};
use crate::ipc::fastpath::require;
use crate::ipc::{self, SendMode, fault, passive};
use crate::kernel::Kernel;
use crate::object::cap::Cap;
use crate::object::reference::Ref;
use crate::object::thread::Thread;
use crate::reply_object;
use crate::scheduler::{HandOver, accounting};
use crate::smp::Smp;
use rel4_sys::error::LookupFailure;
use rel4_sys::label::Abi;
use rel4_sys::mcs::McsSyscall;
use rel4_sys::object::Rights;

/// Carries out the syscall if it gives the core straight to another thread.
#[inline(always)]
pub fn fast(k: &Kernel, thread: Ref<Thread>, number: isize) -> Option<HandOver> {
    require(k.options().fastpath)?;
    if number == McsSyscall::Call as isize {
        return passive::call(k, thread);
    }
    require(number == McsSyscall::ReplyRecv as isize)?;
    passive::reply_receive(k, thread)
}

/// False if there is no syscall of that number.
pub fn syscall(k: &Kernel, thread: Ref<Thread>, number: isize) -> bool {
    use McsSyscall::*;

    let Some(syscall) = McsSyscall::from_raw(number) else {
        let common = Abi::Mcs.syscall(number);
        return common.is_some_and(|syscall| other(k, thread, syscall as isize));
    };
    let context = &thread.context;
    let (cptr, reply) = (context.argument(0), context.reply_cptr());
    let receives = match syscall {
        Call | Send | NBSend => {
            let mode = match syscall {
                Call => SendMode::Call,
                Send => SendMode::Blocking,
                _ => SendMode::NonBlocking,
            };
            send(k, thread, cptr, mode);
            false
        }
        Yield => {
            accounting::give_up_refill(k, thread);
            false
        }
        ReplyRecv | NBSendWait => send_first(k, thread, reply),
        NBSendRecv => send_first(k, thread, context.second_cptr()),
        _ => true,
    };
    if receives {
        let reply = matches!(syscall, Recv | NBRecv | ReplyRecv | NBSendRecv).then_some(reply);
        receive_with(k, thread, reply, !matches!(syscall, NBRecv | NBWait));
    }
    true
}

/// The first half of a syscall that sends and receives. False if the syscall must run again.
fn send_first(k: &Kernel, thread: Ref<Thread>, cptr: usize) -> bool {
    // Invoking these could stop the caller or take it off its core.
    let is_refused = matches!(
        thread.find(cptr).map(|slot| slot.cap()),
        Some(
            Cap::Thread(_)
                | Cap::CNode { .. }
                | Cap::Domain
                | Cap::SchedContext { .. }
                | Cap::SchedControl(_)
                | Cap::UintrControl
        )
    );
    let pc = thread.context.pc();
    if !is_refused {
        send(k, thread, cptr, SendMode::Lending);
    }
    thread.context.pc() == pc && thread.is_runnable()
}

fn receive_with(k: &Kernel, thread: Ref<Thread>, reply: Option<usize>, blocking: bool) {
    let source = thread.find(thread.context.argument(0));
    let endpoint = match source.map(|slot| slot.cap()) {
        Some(Cap::Endpoint {
            rights, endpoint, ..
        }) if rights.allow(Rights::READ) => endpoint,
        _ => return receive(k, thread, blocking),
    };
    let find_object = |cptr| match thread.lookup(cptr).map(|slot| slot.cap()) {
        Ok(Cap::ReplyObject { object, .. }) => Ok(object),
        Ok(_) => Err((cptr, LookupFailure::MissingCapability { bits_left: 0 })),
        Err(failure) => Err((cptr, failure)),
    };
    match reply.map(find_object).transpose() {
        Ok(object) => {
            reply_object::receive_with(k, thread, object);
            // The reply object's capability decides whether the reply may carry capabilities.
            ipc::receive(k, thread, endpoint, true, blocking);
        }
        Err((cptr, failure)) => fault::raise_for_cap(k, thread, cptr, true, failure),
    }
}
