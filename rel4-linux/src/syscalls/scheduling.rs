//! Cores and priorities. Every thread has the ordinary policy, and all have one priority.

use super::Caller;
use crate::abi::*;
use crate::base::clock;
use crate::process::task::Task;
use crate::process::{Process, table};
use alloc::rc::Rc;
use alloc::vec::Vec;

/// The kernel runs an answered thread first, so a yield is a short sleep while another could run.
pub async fn sched_yield(task: Caller<'_>) -> Result<()> {
    const PAUSE: u64 = 200_000;
    let competes = |other: &Rc<Task>| {
        other.token != task.token
            && !other.is_waiting()
            && other.thread.core() == task.thread.core()
    };
    if table::table().tasks.borrow().values().any(competes) {
        clock::sleep_until(clock::after(PAUSE)).await;
    }
    Ok(())
}

pub fn sched_getaffinity(task: Caller, id: u32, size: u32, address: usize) -> Result {
    ensure(
        size != 0 && (size as usize).is_multiple_of(size_of::<usize>()),
        EINVAL,
    )?;
    task.user
        .write(address, &task.or_other(id)?.affinity.get())
        .map(|()| size_of::<usize>())
}

pub fn sched_setaffinity(task: Caller, id: u32, size: u32, address: usize) -> Result<()> {
    // One byte has a bit for every core that the kernel can have.
    let first: u8 = if size == 0 {
        0
    } else {
        task.user.read(address)?
    };
    let (cores, target) = (
        usize::from(first) & ((1 << rel4::Env::get().cores()) - 1),
        task.or_other(id)?,
    );
    ensure(task.credentials().may_signal(&target.credentials()), EPERM)?;
    ensure(cores != 0, EINVAL)?;
    target.set_affinity(cores);
    Ok(())
}

pub fn sched_getscheduler(task: Caller, id: u32) -> Result<u32> {
    task.or_other(id).map(|_| SCHED_NORMAL)
}

pub fn sched_setscheduler(task: Caller, id: u32, policy: u32, parameters: usize) -> Result<()> {
    ensure(parameters != 0, EINVAL)?;
    let priority: u32 = task.user.read(parameters)?;
    task.or_other(id)?;
    ensure(
        (sched_get_priority_min(task, policy)?..=sched_get_priority_max(task, policy)?)
            .contains(&priority),
        EINVAL,
    )?;
    ensure(policy == SCHED_NORMAL, EPERM)
}

pub fn sched_getparam(task: Caller, id: u32, parameters: usize) -> Result<()> {
    ensure(parameters != 0, EINVAL)?;
    task.or_other(id)
        .and_then(|_| task.user.write(parameters, &0))
}

pub fn sched_setparam(task: Caller, id: u32, parameters: usize) -> Result<()> {
    sched_setscheduler(task, id, SCHED_NORMAL, parameters)
}

pub fn sched_get_priority_min(_: Caller, policy: u32) -> Result<u32> {
    match policy {
        SCHED_FIFO | SCHED_RR => Ok(1),
        _ => ensure(
            matches!(policy, SCHED_NORMAL | SCHED_BATCH | SCHED_IDLE),
            EINVAL,
        )
        .map(|()| 0),
    }
}

pub fn sched_get_priority_max(task: Caller, policy: u32) -> Result<u32> {
    Ok(sched_get_priority_min(task, policy)? * 99)
}

fn chosen(task: Caller, which: u32, who: u32) -> Result<Vec<Rc<Process>>> {
    let or_own = |own: u32| if who == 0 { own } else { who };
    let user = or_own(task.credentials().user.real);
    let processes = match which {
        PRIO_PROCESS => Vec::from([task.process.or_other(who)?]),
        PRIO_PGRP => table::group(or_own(task.process.group.get())),
        PRIO_USER => table::processes_where(|process| process.credentials().user.real == user),
        _ => return Err(EINVAL),
    };
    ensure(!processes.is_empty(), ESRCH).map(|()| processes)
}

pub fn getpriority(task: Caller, which: u32, who: u32) -> Result {
    let best = chosen(task, which, who)?
        .iter()
        .map(|process| process.nice.get())
        .min();
    Ok((20 - best.unwrap_or(0)) as usize)
}

/// The nice value is kept and shown. Like Linux's it is only a hint, which this scheduler does not take.
pub fn setpriority(task: Caller, which: u32, who: u32, nice: i32) -> Result<()> {
    let (nice, credentials) = (nice.clamp(-20, 19), task.credentials());
    chosen(task, which, who)?.iter().try_for_each(|process| {
        ensure(credentials.may_signal(&process.credentials()), EPERM)?;
        ensure(credentials.is_root() || nice >= process.nice.get(), EACCES)
            .map(|()| process.nice.set(nice))
    })
}

pub fn getcpu(task: Caller, core: usize, node: usize) -> Result<()> {
    task.user
        .write_optional(core, &(task.thread.core() as u32))?;
    task.user.write_optional(node, &0)
}

/// To its query it answers that it has no command.
pub fn membarrier(_: Caller, command: u32, flags: u32) -> Result<()> {
    ensure(command == 0 && flags == 0, EINVAL)
}
