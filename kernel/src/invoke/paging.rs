//! The invocations of frames and page tables.

use super::{
    DONE, Failure, ILLEGAL, Invocation, Outcome, Reply, invalid_argument, invalid_cap, require,
};
use crate::abi;
use crate::arch::paging::{Entry, Level};
use crate::kernel::Kernel;
use crate::object::cap::{Cap, CapRights};
use crate::object::lookup::End;
use crate::object::reference::Ref;
use crate::object::table::{Mapping, Space, Table};
use crate::vspace::{self, Tables};
use rel4_sys::error::{KernelError, LookupFailure};
use rel4_sys::label::Label;
use rel4_sys::object::VmAttributes;
use rel4_sys::{PAGE_BITS, USER_TOP};

// Raw labels, because decoding any label takes a jump table.
pub const PAGE_MAP: usize = abi::number(Label::PageMap);
pub const PAGE_UNMAP: usize = abi::number(Label::PageUnmap);
const PAGE_GET_ADDRESS: usize = abi::number(Label::PageGetAddress);

#[inline(always)]
pub fn invoke_frame(k: &impl Tables, call: &Invocation<'_>) -> Outcome {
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
        PAGE_MAP => map_frame(k, call, physical, level, rights, mapping)?,
        PAGE_UNMAP => {
            vspace::unmap_frame(k, cap)?;
            None
        }
        PAGE_GET_ADDRESS => return Ok(Reply::Word(physical)),
        _ => return Err(ILLEGAL),
    };
    call.slot.set_frame_mapping(mapping);
    DONE
}

/// Maps a frame, or changes its rights where it is mapped already. Returns where that is.
#[inline(always)]
fn map_frame(
    k: &impl Tables,
    call: &Invocation<'_>,
    physical: usize,
    level: Level,
    rights: CapRights,
    mapping: Option<Mapping>,
) -> Result<Option<Mapping>, Failure> {
    let [address, wanted, attributes] = call.words()?;
    let space = space_argument(k, call.caps::<1>()?[0].cap())?;
    require(address <= USER_TOP - level.size(), invalid_argument(0))?;
    require(
        address.is_multiple_of(level.size()),
        KernelError::AlignmentError,
    )?;
    let place = space.root.walk(address, None);
    require(
        place.level == level,
        End::Destination.missing(place.level.bits()),
    )?;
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
    k.replace(&place, old, new, space.asid)?;
    Ok(Mapping::new(space.asid, address))
}

pub fn map_table(k: &Kernel, call: &Invocation<'_>, table: Ref<Table>) -> Outcome {
    let [address, _attributes] = call.words()?;
    let [root] = call.caps()?;
    let cap = call.slot.cap();
    require(cap.space().is_none(), invalid_cap(0))?;
    let space = space_argument(k, root.cap())?;
    require(address < USER_TOP, invalid_argument(0))?;
    let place = space.root.walk(address, None);
    require(
        place.level != Level::Page && !place.get().is_valid(),
        KernelError::DeleteFirst,
    )?;
    place.set(table.entry_to());
    let mapping = Mapping::new(space.asid, address & !(place.level.size() - 1));
    call.slot.update(cap.with_mapping(mapping));
    DONE
}

pub fn unmap_table(k: &Kernel, call: &Invocation<'_>, table: Ref<Table>) -> Outcome {
    let cap = call.slot.cap();
    require(
        call.slot.is_final() && vspace::space_of(k, cap).is_none(),
        KernelError::RevokeFirst,
    )?;
    vspace::unmap(k, cap);
    table.clear();
    call.slot.update(cap.with_mapping(None));
    DONE
}

#[inline(always)]
fn space_argument(k: &impl Tables, root: Cap) -> Result<Space, Failure> {
    let space = root.space().ok_or(invalid_cap(1))?;
    match vspace::root_of(k, space.asid) {
        Some(root) if root == space.root => Ok(space),
        Some(_) => Err(invalid_cap(1)),
        None => Err(End::Destination.failed(LookupFailure::InvalidRoot).into()),
    }
}
