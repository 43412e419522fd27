//! Sending, blocking, handling and waiting for signals.

use super::Caller;
use super::descriptors::CREATION_FLAGS;
use crate::abi::*;
use crate::base::clock;
use crate::base::wait::{ALL_EVENTS, WaitQueue};
use crate::file::File;
use crate::process::frame::A0;
use crate::process::signals::SIGNALLED;
use crate::process::task::Task;
use crate::process::{INIT, Process, table};
use crate::streams::events::Signals;
use alloc::rc::Rc;

/// Reads a set of signals that may be blocked or waited for.
pub fn read_set(task: Caller, address: usize, size: usize) -> Result<u64> {
    ensure(size == size_of::<u64>(), EINVAL)?;
    Ok(task.user.read::<u64>(address)? & !UNBLOCKABLE)
}

pub fn sigaction(task: Caller, signal: u32, new: usize, old: usize, size: usize) -> Result<()> {
    ensure(
        size == size_of::<u64>() && (1..=MAX_SIGNAL).contains(&signal),
        EINVAL,
    )?;
    let before = task.process.action(signal);
    if let Some(action) = task.user.read_optional::<SigAction>(new)? {
        ensure(signal_bit(signal) & UNBLOCKABLE == 0, EINVAL)?;
        task.process.set_action(
            signal,
            SigAction {
                mask: action.mask & !UNBLOCKABLE,
                ..action
            },
        );
    }
    task.user.write_optional(old, &before)
}

pub fn sigprocmask(task: Caller, how: u32, new: usize, old: usize, size: usize) -> Result<()> {
    ensure(size == size_of::<u64>(), EINVAL)?;
    let before = task.mask.get();
    if let Some(set) = task.user.read_optional::<u64>(new)? {
        task.set_mask(match how {
            SIG_BLOCK => before | set,
            SIG_UNBLOCK => before & !set,
            SIG_SETMASK => set,
            _ => return Err(EINVAL),
        });
    }
    task.user.write_optional(old, &before)
}

pub fn sigpending(task: Caller, address: usize, size: usize) -> Result<()> {
    let pending = (task.pending.set() | task.process.pending.set()) & task.mask.get();
    task.user
        .write_bytes(address, pending.to_le_bytes().get(..size).ok_or(EINVAL)?)
}

pub async fn sigsuspend(task: Caller<'_>, address: usize, size: usize) -> Result<()> {
    task.set_mask_for_wait(read_set(task, address, size)?);
    while task.wait(None).await.is_ok() {}
    Err(INTERRUPTED)
}

pub async fn sigtimedwait(
    task: Caller<'_>,
    set: usize,
    info_address: usize,
    timeout: usize,
    size: usize,
) -> Result<u32> {
    let wanted = read_set(task, set, size)?;
    let deadline = task.user.read_time(timeout)?.map(clock::after);
    task.awaited.set(wanted);
    let (queue, take) = (SIGNALLED.with(WaitQueue::clone), || {
        task.take_signal(wanted).ok_or(EAGAIN)
    });
    let taken = task.wait_for((&queue, ALL_EVENTS), deadline, take).await;
    task.awaited.set(0);
    let info = taken.map_err(|error| if error == ETIMEDOUT { EAGAIN } else { EINTR })?;
    task.user
        .write_optional(info_address, &info.padded())
        .map(|()| info.signal)
}

pub fn sigreturn(task: Caller) -> Result {
    match task.leave_handler(task.thread.stack_pointer()) {
        Err(EFAULT) => task.force(SIGSEGV, SI_KERNEL, 0),
        left => left?,
    }
    Ok(task.registers.borrow().integer[A0])
}

pub fn sigaltstack(task: Caller, new: usize, old: usize) -> Result<()> {
    let pointer = task.thread.stack_pointer();
    let before = task.signal_stack_at(pointer);
    if let Some(stack) = task.user.read_optional(new)? {
        task.set_signal_stack(pointer, stack)?;
    }
    task.user.write_optional(old, &before)
}

/// The signal 0 only checks that it could be sent.
fn send(task: Caller, process: &Process, thread: Option<&Task>, info: SigInfo) -> Result<()> {
    ensure(info.signal <= MAX_SIGNAL, EINVAL)?;
    let continues_own = info.signal == SIGCONT && process.session == task.process.session;
    ensure(
        continues_own || task.credentials().may_signal(&process.credentials()),
        EPERM,
    )?;
    if info.signal == 0 {
        Ok(())
    } else {
        process.send(thread, info)
    }
}

pub fn kill(task: Caller, id: i32, signal: u32) -> Result<()> {
    let send_to =
        |process: &Process| match send(task, process, None, task.sent_info(signal, SI_USER as i32))
        {
            // One of that number waits already.
            Err(EAGAIN) => Ok(()),
            sent => sent,
        };
    let targets = match id {
        // As on Linux, the first process takes no signal that it has no handler for.
        _ if id == INIT as i32 => {
            return ensure(signal <= MAX_SIGNAL, EINVAL)
                .and(ensure(task.credentials().is_root(), EPERM));
        }
        1.. => return send_to(&*task.process.or_other(id as u32)?),
        0 => table::group(task.process.group.get()),
        -1 => table::processes_where(|process| process.id != task.process.id),
        _ => table::group(id.unsigned_abs()),
    };
    targets
        .iter()
        .map(|process| send_to(process))
        .reduce(Result::or)
        .unwrap_or(Err(ESRCH))
}

fn send_to_thread(task: Caller, process: Option<i32>, id: i32, info: SigInfo) -> Result<()> {
    ensure(id > 0 && process.is_none_or(|process| process > 0), EINVAL)?;
    let target = table::task(id as u32)?;
    ensure(
        process.is_none_or(|process| process as u32 == target.process.id),
        ESRCH,
    )?;
    send(task, &target.process, Some(&target), info)
}

pub fn tkill(task: Caller, id: i32, signal: u32) -> Result<()> {
    send_to_thread(task, None, id, task.sent_info(signal, SI_TKILL))
}

pub fn tgkill(task: Caller, process: i32, id: i32, signal: u32) -> Result<()> {
    send_to_thread(task, Some(process), id, task.sent_info(signal, SI_TKILL))
}

/// Only to itself may a process claim that a signal comes from `kill` or from the kernel.
fn read_info(task: Caller, address: usize, signal: u32, process: i32) -> Result<SigInfo> {
    let info = SigInfo {
        signal,
        ..task.user.read(address)?
    };
    ensure(
        (info.code < 0 && info.code != SI_TKILL) || process as u32 == task.process.id,
        EPERM,
    )
    .map(|()| info)
}

pub fn sigqueueinfo(task: Caller, process: i32, signal: u32, address: usize) -> Result<()> {
    let info = read_info(task, address, signal, process)?;
    send(task, &*table::process(process as u32)?, None, info)
}

pub fn tgsigqueueinfo(
    task: Caller,
    process: i32,
    id: i32,
    signal: u32,
    address: usize,
) -> Result<()> {
    send_to_thread(
        task,
        Some(process),
        id,
        read_info(task, address, signal, process)?,
    )
}

pub fn signalfd(task: Caller, number: i32, set: usize, size: usize, flags: u32) -> Result {
    ensure(flags & !CREATION_FLAGS == 0, EINVAL)?;
    let wanted = read_set(task, set, size)?;
    if number == -1 {
        return task.add_file(
            File::unnamed(Rc::new(Signals::new(wanted)), 0, &task.credentials(), flags),
            flags,
        );
    }
    task.file(number as usize)?
        .stream_as::<Signals>()
        .ok_or(EINVAL)?
        .wanted
        .set(wanted);
    SIGNALLED.with(|queue| queue.notify(ALL_EVENTS));
    Ok(number as usize)
}
