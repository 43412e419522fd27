//! Making ASID pools, and address spaces from them.

use super::{DONE, Invocation, Outcome, invalid_cap, require};
use crate::arch::paging::Asid;
use crate::cspace;
use crate::kernel::Kernel;
use crate::object::cap::Cap;
use crate::object::lookup::find_empty;
use crate::object::memory;
use crate::object::reference::Ref;
use crate::object::table::{AsidPool, Mapping};
use crate::vspace::VSpace;
use rel4_sys::error::KernelError;
use rel4_sys::object::ASIDS_PER_POOL;

#[allow(unsafe_code)]
pub fn make_pool(k: &Kernel, call: &Invocation<'_>) -> Outcome {
    let [index, depth] = call.words()?;
    let [source, root] = call.caps()?;
    let free = k.spaces().pools().position(|pool| pool.is_none());
    let free = free.ok_or(KernelError::DeleteFirst)?;
    let untyped = source.cap().untyped();
    let untyped =
        untyped.filter(|untyped| untyped.size() == size_of::<AsidPool>() && !untyped.device);
    let untyped = untyped.ok_or(invalid_cap(1))?;
    require(source.first_child().is_none(), KernelError::RevokeFirst)?;
    let destination = find_empty(root.cap(), index, depth)?;

    cspace::finish_deletions_in(k, &untyped.range())?;
    source.update(untyped.exhausted().pack());
    // SAFETY: the untyped is a page of RAM, with no descendants and no deleted objects in it.
    let pool = unsafe { memory::create_pool(untyped.base) };
    k.spaces().add_pool(free, pool);
    let index = free as u8;
    // As in seL4, revoking this capability leaves its copies.
    destination.insert_leaf(Cap::AsidPool { index, pool }, source);
    DONE
}

pub fn assign(call: &Invocation<'_>, index: u8, pool: Ref<AsidPool>) -> Outcome {
    let [slot] = call.caps()?;
    let Cap::Table {
        table,
        mapping: None,
    } = slot.cap()
    else {
        return Err(invalid_cap(1));
    };
    let (asid, entry) = (usize::from(index) * ASIDS_PER_POOL..)
        .zip(&pool.0)
        .find(|&(asid, entry)| asid != 0 && entry.get().is_none())
        .ok_or(KernelError::DeleteFirst)?;
    table.add_window();
    entry.set(Some(table));
    slot.update(slot.cap().with_mapping(Mapping::new(asid as Asid, 0)));
    DONE
}
