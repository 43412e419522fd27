//! The start of a child process.

use crate::base::facts::{
    BROKER_DOORBELL_SLOT, BROKER_SLOT, FAULTS_SLOT, MACHINE, PROCESS, Process, UINTR_CONTROL_SLOT,
};
use crate::base::{Context, identity, slots};
use crate::loader::record::{Resources, Settings};
use crate::thread::Backend;
use crate::{Error, Result, memory, random};
use rel4_sys::PAGE_SIZE;
use rel4_sys::boot_info::slot;

/// # Safety
/// The parent has put the record at `address`, on the page after this thread's IPC buffer.
pub(super) unsafe fn start(address: usize, length: usize) -> ! {
    // SAFETY: the record is mapped writable for good, and nothing else refers to it.
    let record = unsafe { core::slice::from_raw_parts_mut(address as *mut u8, length) };
    // SAFETY: the caller says where the buffer and the record are, and `run` does not return.
    unsafe { Context::enter(address - PAGE_SIZE, None, || super::run(set_up(record))) }
}

/// # Safety
/// The record is the parent's.
async unsafe fn set_up(record: &'static mut [u8]) -> Result<()> {
    const MISMATCH: Error = Error::InvalidInput(
        "this program and its parent were built with different versions of the SDK",
    );
    let (record, seed) = record.split_last_chunk_mut().ok_or(MISMATCH)?;
    let (resources, rest) = Resources::read(record).ok_or(MISMATCH)?;
    identity::set(resources.identity);
    MACHINE.call_once(|| resources.machine);
    let sizes = resources.untypeds.iter().map(|&bits| bits.into());
    // SAFETY: the parent has mapped the table, and made these slots and untypeds for this process.
    unsafe {
        slots::set_length(resources.free_slots.end);
        memory::set_up(resources.free_slots, (slot::FIRST_DYNAMIC..).zip(sizes));
    }
    super::set_up_heap().await?;
    if *seed != random::Seed::default() {
        random::set_seed(seed);
    }

    let (settings, mut files) =
        postcard::take_from_bytes::<Settings>(rest).map_err(|_| Error::Encoding)?;
    let programs =
        (settings.programs.iter()).map(|&(name, length)| Some((name, files.split_off(..length)?)));
    (settings.grants.iter()).for_each(|&(_, slot)| slots::issue(slot, false));
    let process = Process {
        arguments: settings.arguments,
        grants: settings.grants,
        programs: programs.collect::<Option<_>>().ok_or(Error::Encoding)?,
        core: resources.core,
        priority: settings.priority,
        priority_ceiling: settings.priority,
        backend: Backend::from_raw(resources.backend).ok_or(Error::Encoding)?,
        boot_time: settings.boot_time,
        uintr_control: resources.has_uintr_control.then_some(UINTR_CONTROL_SLOT),
        faults: FAULTS_SLOT,
        broker: BROKER_SLOT,
        broker_doorbell: BROKER_DOORBELL_SLOT,
    };
    PROCESS.call_once(|| process);
    Ok(())
}
