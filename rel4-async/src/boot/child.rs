//! The start of a child process, and the record that its parent leaves for it.

use super::{MACHINE, Machine, PROCESS, Process};
use crate::cap::{Endpoint, UintrControl};
use crate::identity::{self, Identity};
use crate::runtime::Context;
use crate::thread::Backend;
use crate::{Error, Result, memory};
use alloc::vec::Vec;
use core::ops::Range;
use rel4_sys::PAGE_SIZE;
use rel4_sys::boot_info::slot;
use serde::{Deserialize, Serialize};

/// A child's CSpace begins like the root's, and has these in slots that are empty there.
pub const BROKER_SLOT: usize = 12;
pub const UINTR_CONTROL_SLOT: usize = 13;
pub const FAULTS_SLOT: usize = 14;

/// The first part of the record, which can be read before there is a heap.
#[derive(Serialize, Deserialize)]
pub struct Resources<'a> {
    pub machine: Machine,
    #[serde(borrow)]
    pub identity: Identity<'a>,
    /// The size in bits of the untyped in each slot from [`slot::FIRST_DYNAMIC`] on.
    pub untypeds: &'a [u8],
    pub free_slots: Range<usize>,
}

/// The second part.
#[derive(Serialize, Deserialize)]
pub struct Settings<'a> {
    #[serde(borrow)]
    pub arguments: Vec<&'a str>,
    pub grants: Vec<(&'a str, usize)>,
    pub core: usize,
    pub priority: u8,
    pub prefers_aia: bool,
    pub has_uintr_control: bool,
}

/// # Safety
/// The parent has put the record at `address`, on the page after this thread's IPC buffer.
pub(super) unsafe fn start(address: usize, length: usize) -> ! {
    // SAFETY: the record is mapped for good, and never written.
    let record = unsafe { core::slice::from_raw_parts(address as *const u8, length) };
    // SAFETY: the caller says where the buffer is.
    unsafe { Context::enter(address - PAGE_SIZE, None, || super::run(set_up(record))) }
}

async fn set_up(record: &'static [u8]) -> Result<()> {
    let (resources, rest) =
        postcard::take_from_bytes::<Resources>(record).map_err(|_| Error::Encoding)?;
    identity::set(resources.identity);
    MACHINE.call_once(|| resources.machine);
    memory::add_slots(resources.free_slots);
    for (slot, &bits) in (slot::FIRST_DYNAMIC..).zip(resources.untypeds) {
        memory::add_untyped(slot, bits.into());
    }
    super::set_up_memory().await?;

    let settings: Settings = postcard::from_bytes(rest).map_err(|_| Error::Encoding)?;
    let process = Process {
        arguments: settings.arguments,
        grants: settings.grants,
        core: settings.core,
        priority: settings.priority,
        backend: if settings.prefers_aia {
            Backend::Aia
        } else {
            Backend::Notify
        },
        uintr_control: settings
            .has_uintr_control
            .then_some(UintrControl(UINTR_CONTROL_SLOT)),
        faults: Endpoint(FAULTS_SLOT),
        broker: Endpoint(BROKER_SLOT),
    };
    PROCESS.call_once(|| process);
    Ok(())
}
