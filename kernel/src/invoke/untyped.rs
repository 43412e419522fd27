//! Retype: making objects from untyped memory.
//!
//! Memory is zeroed when it becomes an object, not when its untyped is reset, so the cost is that
//! of the objects made, however large the untyped.

use super::{
    DONE, Failure, ILLEGAL, Invocation, Outcome, invalid_argument, require, require_range,
};
use crate::abi::IS_MCS;
use crate::kernel::Kernel;
use crate::object::cap::{Cap, Untyped};
use crate::object::lookup::{End, require_empty};
use crate::object::memory;
use crate::object::reference::Ref;
use crate::object::slot::{Slot, Slots};
use crate::scheduler::preemption::{self, Step, Work};
use crate::smp::Smp;
use crate::{cspace, threads, uintc};
use rel4_sys::PAGE_SIZE;
use rel4_sys::error::KernelError;
use rel4_sys::label::Abi;
use rel4_sys::mcs::MIN_CONTEXT_BITS;
use rel4_sys::object::{MAX_UNTYPED_BITS, MIN_UNTYPED_BITS, ObjectType, RETYPE_FAN_OUT};

#[allow(unsafe_code)]
pub fn retype(k: &Kernel, call: &Invocation<'_>) -> Outcome {
    let [kind, size, index, depth, offset, count] = call.words()?;
    let [root] = call.caps()?;
    let (kind, bits) = object_size(k, call.caller.abi(), kind, size)?;
    let slots = destination(root.cap(), index, depth, offset, count)?;

    let mut untyped = call.slot.cap().untyped().ok_or(ILLEGAL)?;
    let is_unused = call.slot.first_child().is_none();
    if is_unused && untyped.used != 0 {
        untyped = Untyped::new(untyped.base, untyped.bits, untyped.device);
    }
    let free = untyped.size() - untyped.used;
    require(count <= free >> bits, KernelError::NotEnoughMemory { free })?;
    let is_frame = matches!(
        kind,
        ObjectType::Page | ObjectType::MegaPage | ObjectType::GigaPage
    );
    require(
        !untyped.device || is_frame || kind == ObjectType::Untyped,
        invalid_argument(1),
    )?;

    if is_unused {
        cspace::finish_deletions_in(k, &untyped.range())?;
    }
    let start = untyped.used.next_multiple_of(1 << bits);
    let end = start + (count << bits);
    if !untyped.device && kind != ObjectType::Untyped {
        zero_up_to(k, call.slot, &mut untyped, end)?;
    }
    untyped.used = end;
    call.slot.update(untyped.pack());
    for position in 0..count {
        let address = untyped.base + start + (position << bits);
        let core = call.caller.core() as u8;
        // SAFETY: the address is aligned, and was above the watermark, where no object lies. The
        // memory was just zeroed unless it is a device's or stays untyped.
        let cap = unsafe { memory::create(kind, address, bits as u8, untyped.device, core) };
        slots.get(offset + position).insert_child(cap, call.slot);
        if IS_MCS && let Cap::Thread(thread) = cap {
            threads::inherit(thread, call.caller);
        }
    }
    DONE
}

/// The kind of object that is asked for, and its size in bits.
fn object_size(
    k: &Kernel,
    abi: Abi,
    kind: usize,
    size: usize,
) -> Result<(ObjectType, usize), Failure> {
    let kind = (abi.object_type(kind))
        .filter(|&kind| match kind {
            ObjectType::Operation => k.options().extensions,
            ObjectType::UintrReceiver | ObjectType::SenderTable => {
                k.options().extensions && uintc::is_available()
            }
            ObjectType::SchedContext | ObjectType::Reply => IS_MCS,
            _ => true,
        })
        .ok_or(invalid_argument(0))?;
    let bits = abi.size_bits(kind, size);
    let too_large = KernelError::RangeError {
        min: 0,
        max: MAX_UNTYPED_BITS,
    };
    require(
        size < usize::BITS as usize && bits <= MAX_UNTYPED_BITS,
        too_large,
    )?;
    let too_small = bits < MIN_UNTYPED_BITS
        || (kind == ObjectType::CNode && size == 0)
        || (IS_MCS && kind == ObjectType::SchedContext && bits < MIN_CONTEXT_BITS);
    require(!too_small, invalid_argument(1))?;
    Ok((kind, bits))
}

/// The CNode that has `count` empty slots from `offset` on.
fn destination(
    root: Cap,
    index: usize,
    depth: usize,
    offset: usize,
    count: usize,
) -> Result<Slots, Failure> {
    let node = match depth {
        0 => root,
        _ => End::Destination.find(root, index, depth)?.cap(),
    };
    let Some(slots) = node.slots() else {
        return Err(End::Destination.missing(depth).into());
    };
    require_range(offset, 0, slots.count() - 1)?;
    require_range(count, 1, RETYPE_FAN_OUT)?;
    require_range(count, 1, slots.count() - offset)?;
    for index in offset..offset + count {
        require_empty(slots.get(index))?;
    }
    Ok(slots)
}

/// Zeroes from the watermark to `end`. If preempted, records in the slot how far it got.
#[allow(unsafe_code)]
fn zero_up_to(k: &Kernel, slot: Ref<Slot>, untyped: &mut Untyped, end: usize) -> Step {
    untyped.zeroed = untyped.zeroed.max(untyped.used);
    while untyped.zeroed < end {
        let next = end.min(untyped.zeroed + PAGE_SIZE);
        // SAFETY: this is RAM above the watermark, where no object lies.
        unsafe { memory::zero(untyped.base + untyped.zeroed..untyped.base + next) };
        untyped.zeroed = next;
        if next < end {
            let step = preemption::point(k, Work::ZEROED_PAGE);
            step.inspect_err(|_| slot.update(untyped.pack()))?;
        }
    }
    Ok(())
}
