//! Reading and writing another thread's registers.

use super::{Failure, ILLEGAL, Invocation, Outcome, Reply, require, require_range};
use crate::kernel::Kernel;
use crate::object::reference::Ref;
use crate::object::thread::Thread;
use rel4_sys::error::KernelError;
use rel4_sys::message::{CONTEXT_WORDS, FRAME_WORDS};
use rel4_sys::object::CopyFlags;

/// The flag that suspends before a read, and resumes after a write.
const CHANGE_STATE: usize = 1;

pub fn read(kernel: &Kernel, call: &Invocation<'_>, thread: Ref<Thread>) -> Outcome {
    let [flags, count] = call.words()?;
    require_range(count, 1, CONTEXT_WORDS)?;
    require(thread != call.caller && count <= call.reply_room, ILLEGAL)?;
    if flags & CHANGE_STATE != 0 {
        kernel.suspend(thread);
    }
    kernel.evict(thread);
    Ok(Reply::Registers { thread, count })
}

pub fn write(kernel: &Kernel, call: &Invocation<'_>, thread: Ref<Thread>) -> Result<(), Failure> {
    let [flags, count] = call.words()?;
    let values = call.words[2..]
        .get(..count)
        .ok_or(KernelError::TruncatedMessage)?;
    require(thread != call.caller, ILLEGAL)?;
    kernel.evict(thread);
    for (position, &value) in (0..CONTEXT_WORDS).zip(values) {
        thread.context.set_user_word(position, value);
    }
    if flags & CHANGE_STATE != 0 {
        kernel.restart(thread);
    }
    Ok(())
}

pub fn copy(kernel: &Kernel, call: &Invocation<'_>, target: Ref<Thread>) -> Result<(), Failure> {
    let [flags] = call.words()?.map(CopyFlags::from_bits_truncate);
    let source = call.thread_argument()?;
    if flags.contains(CopyFlags::SUSPEND_SOURCE) {
        kernel.suspend(source);
    }
    kernel.evict(source);
    kernel.evict(target);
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
        kernel.restart(target);
    }
    Ok(())
}
