//! Giving a thread more workers. Each is that of a kernel thread which never runs.
#![allow(unsafe_code)]

use super::native::spaces;
use crate::base::thread;
use crate::cap::{Capability, INITIAL_TCB, Rights, Tcb, process};
use crate::memory::{self, Typed};
use crate::reactor::{self, vectors};
use crate::runtime::register_buffer;
use crate::syscall::{Actions, MAX_WORKERS, Owner, Queue};
use crate::{Error, Result, trace};
use alloc::boxed::Box;
use alloc::vec::Vec;
use core::any::Any;

/// Lets `count` more kernel workers carry out this thread's [`page_map`](crate::cap::Frame::page_map)
/// and [`page_unmap`](crate::cap::Frame::page_unmap) calls, each with a syscall buffer of its own. Under the
/// default [policy](crate::syscall::Policy), a worker with 64 requests or more goes to an idle core.
/// They last as long as the thread, and each takes about 130 KiB.
///
/// From then on, such calls on *different* frame capabilities may take effect in any order among
/// themselves. So await the unmap of an address before mapping another frame there. Every other
/// request keeps its place, by waiting for those before it. On stock seL4 this does nothing.
///
/// # Errors
/// `InvalidInput` if the thread would have more than 7, and `OutOf` if memory or slots are short.
/// None is added then.
///
/// # Panics
/// On a thread without a runtime.
pub async fn add_syscall_workers(count: usize) -> Result<()> {
    reactor::current();
    let queue = Queue::current();
    let check_room = || {
        let room = MAX_WORKERS - queue.map_or(0, Queue::worker_count);
        (count <= room).then_some(()).ok_or(TOO_MANY)
    };
    check_room()?;
    let Some(queue) = queue else {
        return Ok(());
    };
    let mut workers = Vec::new();
    for _ in 0..count {
        workers.push(make_worker().await?);
    }
    // Another task may have added some meanwhile.
    check_room()?;
    for (worker, owner, resources) in workers {
        let (name, number) = (&thread::current().name, queue.worker_count() + 1);
        trace::name_thread(format_args!("{name} worker {number}"), owner.tcb);
        queue.add_worker(worker, owner, resources);
    }
    Ok(())
}

const TOO_MANY: Error = Error::InvalidInput("a thread has at most 7 syscall workers");
const _: () = assert!(MAX_WORKERS == 7, "the message and the documentation say so");

/// Its queue, and what must outlive that.
async fn make_worker() -> Result<(Queue, Owner, Box<dyn Any>)> {
    // Under MCS it shares the time of this thread, which retypes it.
    let (own, tcb) = (thread::current(), memory::allocate_for_sdk::<Tcb>().await?);
    // SAFETY: the thread never runs.
    unsafe { tcb.tcb_set_space(spaces(process::faults())) }.await?;
    // With no core idle, the worker takes turns with the thread that uses it.
    (tcb.tcb_set_priority(INITIAL_TCB, own.priority)).await?;
    tcb.tcb_set_affinity(own.core).await?;
    let bound = process::bound_notification();
    let notification = Typed::mint(bound, Rights::WRITE, vectors::ANSWERS.bit()).await?;
    let buffer = register_buffer(*tcb).await?;
    // SAFETY: the buffer is new and only this queue uses it. It is dropped after the queue's last use.
    let worker = unsafe {
        let (requests, answers) = Queue::LAYOUT.rings(buffer.address() as *mut u8);
        Queue::new(requests, answers, Actions::new()?)
    };
    let owner = Owner {
        tcb: tcb.cptr(),
        notification: notification.cptr(),
    };
    Ok((worker, owner, Box::new((tcb, notification, buffer))))
}
