//! The invocations of a CNode.

use super::{DONE, Failure, ILLEGAL, Invocation, Outcome, require};
use crate::kernel::Kernel;
use crate::object::cap::{Cap, CapRights};
use crate::object::lookup::{End, require_empty};
use crate::object::reference::Ref;
use crate::object::slot::Slot;
use crate::object::thread::Role;
use crate::{cspace, threads};
use rel4_sys::label::Label;

pub fn invoke(k: &Kernel, call: &Invocation<'_>, label: Label) -> Outcome {
    let own_labels = Label::CNodeRevoke as usize..=Label::CNodeSaveCaller as usize;
    require(own_labels.contains(&(label as usize)), ILLEGAL)?;
    let [index, depth] = call.words()?;
    let slot = End::Destination.find(call.slot.cap(), index, depth)?;
    match label {
        Label::CNodeRevoke => revoke(k, call, slot)?,
        Label::CNodeDelete => cspace::deleting(k, call.caller, || {
            cspace::delete(k, slot);
            Ok(())
        })?,
        Label::CNodeCancelBadgedSends => match slot.cap() {
            Cap::Endpoint {
                rights: CapRights::ALL,
                endpoint,
                badge,
            } if badge != 0 => threads::cancel_badged_sends(k, call.caller, endpoint, badge)?,
            Cap::Endpoint {
                rights: CapRights::ALL,
                ..
            } => {}
            _ => return Err(ILLEGAL),
        },
        Label::CNodeRotate => rotate(k, call, slot)?,
        Label::CNodeSaveCaller => {
            let reply = call.caller.slot(Role::Reply);
            require_empty(slot)?;
            if !reply.is_empty() {
                slot.take_from(reply.cap(), reply);
            }
        }
        _ => copy_or_move(call, label, slot)?,
    }
    DONE
}

fn revoke(k: &Kernel, call: &Invocation<'_>, slot: Ref<Slot>) -> Result<(), Failure> {
    let untyped = slot.cap().untyped();
    cspace::deleting(k, call.caller, || cspace::revoke(k, slot))?;
    // Someone else may have left the deletion of one of its objects unfinished.
    if let Some(untyped) = untyped {
        cspace::finish_deletions_in(k, &untyped.range())?;
    }
    Ok(())
}

fn copy_or_move(
    call: &Invocation<'_>,
    label: Label,
    destination: Ref<Slot>,
) -> Result<(), Failure> {
    let [_, _, index, depth] = call.words()?;
    let [root] = call.caps()?;
    require_empty(destination)?;
    let source = End::Source.find(root.cap(), index, depth)?;
    require(!source.is_empty(), End::Source.missing(depth))?;
    match label {
        Label::CNodeCopy => {
            let [.., rights] = call.words::<5>()?;
            destination.insert_copy(source.derive()?.with_rights(rights), source);
        }
        Label::CNodeMint => {
            let [.., rights, data] = call.words::<6>()?;
            let cap = source.derive()?.with_rights(rights).minted(data);
            destination.insert_copy(cap.ok_or(ILLEGAL)?, source);
        }
        Label::CNodeMutate => {
            let [.., data] = call.words::<5>()?;
            destination.take_from(source.cap().mutated(data).ok_or(ILLEGAL)?, source);
        }
        _ => destination.take_from(source.cap(), source),
    }
    Ok(())
}

/// Moves the pivot's capability to the destination, and the source's to the pivot.
fn rotate(k: &Kernel, call: &Invocation<'_>, destination: Ref<Slot>) -> Result<(), Failure> {
    let [
        _,
        _,
        pivot_data,
        pivot_index,
        pivot_depth,
        source_data,
        source_index,
        source_depth,
    ] = call.words()?;
    let [pivot_root, source_root] = call.caps()?;
    let source = End::Source.find(source_root.cap(), source_index, source_depth)?;
    let pivot = End::Source.find(pivot_root.cap(), pivot_index, pivot_depth)?;
    require(pivot != source && pivot != destination, ILLEGAL)?;
    if source != destination {
        require_empty(destination)?;
    }
    require(!source.is_empty(), End::Source.missing(source_depth))?;
    require(!pivot.is_empty(), End::Destination.missing(pivot_depth))?;
    let from_source = source.cap().mutated(source_data).ok_or(ILLEGAL)?;
    let from_pivot = pivot.cap().mutated(pivot_data).ok_or(ILLEGAL)?;

    // By way of a spare slot, in case the source is the destination.
    let spare = cspace::spare_slot(k);
    spare.take_from(from_source, source);
    destination.take_from(from_pivot, pivot);
    pivot.take_from(from_source, spare);
    Ok(())
}
