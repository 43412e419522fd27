//! The invocations of frames and page tables.

use super::{
    DONE, Failure, ILLEGAL, Invocation, Outcome, Reply, invalid_argument, invalid_cap, require,
};
use crate::kernel::Kernel;
use crate::object::cap::{Cap, CapRights};
use crate::object::lookup::End;
use crate::object::reference::Ref;
use crate::object::table::{Entry, Level, Mapping, Space, Table};
use rel4_sys::error::{KernelError, LookupFailure};
use rel4_sys::label::Label;
use rel4_sys::object::VmAttributes;
use rel4_sys::{PAGE_BITS, USER_TOP};

// Raw labels, because decoding any label takes a jump table.
const MAP: usize = Label::PageMap as usize;
const UNMAP: usize = Label::PageUnmap as usize;
const GET_ADDRESS: usize = Label::PageGetAddress as usize;

#[inline(always)]
pub fn invoke_frame(kernel: &Kernel, call: &Invocation<'_>) -> Outcome {
    let cap = call.slot.cap();
    let Cap::Frame {
        level,
        rights,
        page,
        mapping,
        ..
    } = cap
    else {
        return Err(ILLEGAL);
    };
    let physical = (page as usize) << PAGE_BITS;
    let mapping = match call.label {
        MAP => map_frame(kernel, call, physical, level, rights, mapping)?,
        UNMAP => {
            kernel.unmap(cap);
            None
        }
        GET_ADDRESS => return Ok(Reply::Word(physical)),
        _ => return Err(ILLEGAL),
    };
    call.slot.update(cap.with_mapping(mapping));
    DONE
}

/// Maps a frame, or changes its rights where it is mapped already. Returns where that is.
#[inline(always)]
fn map_frame(
    kernel: &Kernel,
    call: &Invocation<'_>,
    physical: usize,
    level: Level,
    rights: CapRights,
    mapping: Option<Mapping>,
) -> Result<Option<Mapping>, Failure> {
    let [address, wanted, attributes] = call.words()?;
    let space = space_argument(kernel, call.caps::<1>()?[0].cap())?;
    require(address <= USER_TOP - level.size(), invalid_argument(0))?;
    require(
        address.is_multiple_of(level.size()),
        KernelError::AlignmentError,
    )?;
    let (place, found) = space.root.walk(address, None);
    require(found == level, End::Destination.missing(found.bits()))?;
    let old = place.get();
    if let Some(mapping) = mapping {
        require(mapping.asid() == space.asid, invalid_cap(1))?;
        require(mapping.address() == address, invalid_argument(0))?;
    } else {
        require(!old.is_valid(), KernelError::DeleteFirst)?;
    }

    let executable =
        !VmAttributes::from_bits_truncate(attributes).contains(VmAttributes::EXECUTE_NEVER);
    let new = Entry::frame(physical, rights.masked(wanted).get(), executable);
    place.set(new);
    if old.is_valid() && old != new {
        kernel.invalidate(space.asid);
    }
    Ok(Mapping::new(space.asid, address))
}

pub fn map_table(kernel: &Kernel, call: &Invocation<'_>, table: Ref<Table>) -> Outcome {
    let [address, _attributes] = call.words()?;
    let [root] = call.caps()?;
    let cap = call.slot.cap();
    require(cap.space().is_none(), invalid_cap(0))?;
    let space = space_argument(kernel, root.cap())?;
    require(address < USER_TOP, invalid_argument(0))?;
    let (place, level) = space.root.walk(address, None);
    require(
        level != Level::Page && !place.get().is_valid(),
        KernelError::DeleteFirst,
    )?;
    place.set(Entry::table(table));
    let mapping = Mapping::new(space.asid, address & !(level.size() - 1));
    call.slot.update(cap.with_mapping(mapping));
    DONE
}

pub fn unmap_table(kernel: &Kernel, call: &Invocation<'_>, table: Ref<Table>) -> Outcome {
    let cap = call.slot.cap();
    require(
        call.slot.is_final() && kernel.space_of(cap).is_none(),
        KernelError::RevokeFirst,
    )?;
    kernel.unmap(cap);
    table.clear();
    call.slot.update(cap.with_mapping(None));
    DONE
}

#[inline(always)]
fn space_argument(kernel: &Kernel, root: Cap) -> Result<Space, Failure> {
    let space = root.space().ok_or(invalid_cap(1))?;
    match kernel.root_of(space.asid) {
        Some(root) if root == space.root => Ok(space),
        Some(_) => Err(invalid_cap(1)),
        None => Err(End::Destination.failed(LookupFailure::InvalidRoot).into()),
    }
}
