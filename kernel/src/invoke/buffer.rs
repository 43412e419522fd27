//! Registering a syscall buffer.

use super::{Failure, Invocation, invalid_argument, require};
use crate::arch::paging::{Level, WINDOW, pointer};
use crate::cspace;
use crate::kernel::Kernel;
use crate::object::cap::Cap;
use crate::object::reference::Ref;
use crate::object::slot::Slot;
use crate::object::thread::{Rings, Thread};
use rel4_sys::PAGE_SIZE;
use rel4_sys::error::KernelError;
use rel4_sys::extension::operation::COMPLETIONS_OFFSET;
use rel4_sys::extension::syscall_buffer::{self, Layout, MAX_CAPACITY, MAX_FRAMES, MIN_CAPACITY};
use rel4_sys::object::Rights;

/// The words before the frames: capacity and badge.
const HEAD_WORDS: usize = 2;

#[allow(unsafe_code)]
pub fn set(k: &Kernel, call: &Invocation<'_>, owner: Ref<Thread>) -> Result<(), Failure> {
    let [capacity] = call.words()?;
    if capacity == 0 {
        cspace::remove_buffer(k, owner);
        return Ok(cspace::end_deferred_waits(k)?);
    }
    let (min, max) = (MIN_CAPACITY, MAX_CAPACITY);
    let is_valid = capacity.is_power_of_two() && (min..=max).contains(&capacity);
    require(is_valid, KernelError::RangeError { min, max })?;
    let [_, badge] = call.words()?;
    let cptrs = call.words[HEAD_WORDS..].get(..syscall_buffer::frames(capacity));
    let cptrs = cptrs.ok_or(KernelError::TruncatedMessage)?;
    require(!owner.buffer.exists(), KernelError::DeleteFirst)?;

    let (mut sources, mut base) = ([None; MAX_FRAMES], None);
    for (position, &cptr) in cptrs.iter().enumerate() {
        let found = writable_page(call.caller, cptr)
            .filter(|&(_, address)| address == *base.get_or_insert(address) + position * PAGE_SIZE);
        sources[position] = Some(found.ok_or(invalid_argument(HEAD_WORDS + position))?.0);
    }
    let base = base.ok_or(KernelError::TruncatedMessage)?;

    // Operations of an earlier buffer must not pass for this one's.
    cspace::end_deferred_waits(k)?;

    for (slot, source) in owner.buffer_frames().zip(sources.into_iter().flatten()) {
        slot.insert_copy(source.cap().with_mapping(None), source);
    }
    // SAFETY: the frames are consecutive pages of RAM, as many as the layout takes. The thread now
    // has a capability to each, and drops the rings when it loses one.
    let (requests, answers) = unsafe { Layout::new(capacity).rings(pointer(base)) };
    // SAFETY: the set lies in the first frame, is aligned, and consists of atomics. The thread
    // forgets it together with the rings.
    let completions = unsafe { Ref::at(WINDOW + base + COMPLETIONS_OFFSET) };
    owner.buffer.completions.set(Some(completions));
    owner.buffer.badge.set(badge);
    owner.buffer.rings.replace(Some(Rings {
        requests: requests.consumer(),
        answers: answers.producer(),
    }));
    Ok(())
}

/// The slot and the physical address of a small frame of RAM that the caller may write.
fn writable_page(caller: Ref<Thread>, cptr: usize) -> Option<(Ref<Slot>, usize)> {
    let slot = caller.find(cptr)?;
    match slot.cap() {
        cap @ Cap::Frame {
            level: Level::Page,
            device: false,
            rights,
            ..
        } if rights.allow(Rights::READ_WRITE) => Some((slot, cap.memory()?.start)),
        _ => None,
    }
}
