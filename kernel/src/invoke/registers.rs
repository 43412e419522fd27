//! Reading and writing another thread's registers.

use super::{Failure, ILLEGAL, Invocation, Outcome, Reply, require, require_range};
use crate::kernel::Kernel;
use crate::object::reference::Ref;
use crate::object::thread::Thread;
use crate::{scheduler, threads};
use rel4_sys::error::KernelError;
use rel4_sys::extension::syscall_buffer::answer;
use rel4_sys::message::{CONTEXT_WORDS, FRAME_WORDS};
use rel4_sys::object::CopyFlags;

/// The flag that suspends before a read, and resumes after a write.
const CHANGE_STATE: usize = 1;

pub fn read(k: &Kernel, call: &Invocation<'_>, thread: Ref<Thread>) -> Outcome {
    let [flags, count] = call.words()?;
    require_range(count, 1, CONTEXT_WORDS)?;
    let fits = call.is_trap || count <= answer::MAX_WORDS;
    require(thread != call.caller && fits, ILLEGAL)?;
    if flags & CHANGE_STATE != 0 {
        threads::suspend(k, thread);
    }
    scheduler::evict(k, thread);
    Ok(Reply::Registers { thread, count })
}

pub fn write(k: &Kernel, call: &Invocation<'_>, thread: Ref<Thread>) -> Result<(), Failure> {
    let [flags, count] = call.words()?;
    let values = call.words[2..]
        .get(..count)
        .ok_or(KernelError::TruncatedMessage)?;
    require(thread != call.caller, ILLEGAL)?;
    scheduler::evict(k, thread);
    // As in seL4, even a write of no register makes a blocked thread go on at its trap.
    thread.context.jump(thread.user_word(0));
    for (position, &value) in (0..CONTEXT_WORDS).zip(values) {
        thread.context.set_user_word(position, value);
    }
    if flags & CHANGE_STATE != 0 {
        threads::restart(k, thread);
    }
    Ok(())
}

pub fn copy(k: &Kernel, call: &Invocation<'_>, target: Ref<Thread>) -> Result<(), Failure> {
    let [flags] = call.words()?.map(CopyFlags::from_bits_truncate);
    let source = call.thread_argument()?;
    if flags.contains(CopyFlags::SUSPEND_SOURCE) {
        threads::suspend(k, source);
    }
    scheduler::evict(k, source);
    scheduler::evict(k, target);
    for (set, positions) in [
        (CopyFlags::FRAME, 0..FRAME_WORDS),
        (CopyFlags::INTEGER, FRAME_WORDS..CONTEXT_WORDS),
    ] {
        for position in positions.filter(|_| flags.contains(set)) {
            target
                .context
                .set_user_word(position, source.user_word(position));
        }
    }
    if flags.contains(CopyFlags::RESUME_TARGET) {
        threads::restart(k, target);
    }
    Ok(())
}
