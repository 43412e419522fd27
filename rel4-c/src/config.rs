//! What the caller gives a ring.

use crate::error::{Error, Result, require};
use crate::kernel;
use core::ffi::c_void;
use core::ptr;
use rel4_sys::boot_info::slot;
use rel4_sys::extension::operation::TOKENS;
use rel4_sys::label::Abi;
use rel4_sys::message::IpcBuffer;
use rel4_sys::object::CapKind;
use rel4_sys::protocol::start::{BROKER_SLOT, Resources, UINTR_CONTROL_SLOT};
use rel4_sys::{PAGE_SIZE, USER_TOP};
use uintr_rt::Backend;

/// The addresses of a ring: what one page table of the middle level covers.
pub(crate) const ADDRESS_BYTES: usize = 1 << 30;
pub(crate) const MAX_ENTRIES: usize = 8192;
pub(crate) const MAX_CHANNELS: usize = 256;
/// A child's image lies below 16 GiB, and its slot table at the top.
const CHILD_ADDRESS: usize = 32 << 30;

/// What a ring is made from. Start with `rel4_child_config`, or else with zeroes.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Config {
    /// The calling thread's IPC buffer. Any function of the ring may overwrite its message.
    pub ipc_buffer: *mut c_void,
    /// The calling thread. It has no bound notification and no syscall buffer.
    pub tcb: usize,
    /// Its root CNode, whose guard makes the number of each slot its address.
    pub cnode: usize,
    /// Its address space.
    pub vspace: usize,
    /// Untyped memory for the ring's frames and kernel objects. The program may use it too.
    pub untyped: usize,
    /// The first of the empty slots that the ring may fill.
    pub first_slot: usize,
    /// How many there are.
    pub slots: usize,
    /// The start of an aligned GiB of addresses, with no page table, that only the ring uses.
    pub address: usize,
    /// How many entries can be in use at once: 1 to 8192.
    pub entries: usize,
    /// How many operations the ring has: at most 4096.
    pub operations: usize,
    /// How many channels can be open at once, as client and as server together: at most 256.
    pub channels: usize,
    /// The broker's endpoint, or 0 to do without channels.
    pub broker: usize,
    /// The core that the thread runs on.
    pub core: usize,
    /// The `UintrControl` capability for the `aia` backend, or 0 for `notify`.
    pub uintr_control: usize,
    /// The rate of `rel4_ticks`, for the program to work out deadlines. The ring does not read it.
    pub ticks_per_second: u64,
}

impl Config {
    /// For the first thread of a child, whose parent has left `record` above its IPC buffer.
    pub(crate) fn of_child(record: &[u8]) -> Result<Self> {
        let (resources, _) = Resources::read(record).ok_or(Error::BadRecord)?;
        let backend = Backend::from_raw(resources.backend).ok_or(Error::BadRecord)?;
        // A ring has no sender table.
        let has_file = backend.exports_doorbell() && !backend.uses_sender_table();
        let attaches = has_file && resources.has_uintr_control;
        let ipc_buffer = record.as_ptr().addr().wrapping_sub(PAGE_SIZE);
        Ok(Self {
            ipc_buffer: ptr::with_exposed_provenance_mut(ipc_buffer),
            tcb: slot::TCB,
            cnode: slot::CNODE,
            vspace: slot::VSPACE,
            // The largest piece of the budget.
            untyped: slot::FIRST_DYNAMIC,
            first_slot: resources.free_slots.start,
            slots: resources.free_slots.len(),
            address: CHILD_ADDRESS,
            entries: 256,
            operations: 0,
            channels: 16,
            broker: BROKER_SLOT,
            core: resources.core,
            uintr_control: if attaches { UINTR_CONTROL_SLOT } else { 0 },
            ticks_per_second: resources.machine.clock.ticks(1_000_000_000),
        })
    }

    /// Checks what needs no invocation. A call on the wrong capability could block, or be a fault.
    #[rustfmt::skip]
    pub(crate) fn check(&self, abi: Abi) -> Result {
        let holds = |cptr, kind| kernel::holds(abi, cptr, kind);
        let may_hold = |cptr, kind| cptr == 0 || holds(cptr, kind);
        let ipc_buffer = self.ipc_buffer.cast::<IpcBuffer>();
        let has_addresses = self.address.is_multiple_of(ADDRESS_BYTES)
            && (1..=USER_TOP - ADDRESS_BYTES).contains(&self.address);
        require(!ipc_buffer.is_null() && ipc_buffer.is_aligned(), Error::ConfigIpcBuffer)?;
        require(holds(self.tcb, CapKind::Tcb), Error::ConfigTcb)?;
        require(holds(self.cnode, CapKind::CNode), Error::ConfigCnode)?;
        require(holds(self.vspace, CapKind::PageTable), Error::ConfigVspace)?;
        require(holds(self.untyped, CapKind::Untyped), Error::ConfigUntyped)?;
        require(has_addresses, Error::ConfigAddress)?;
        require((1..=MAX_ENTRIES).contains(&self.entries), Error::ConfigEntries)?;
        require(self.operations <= TOKENS, Error::ConfigOperations)?;
        require(self.channels <= MAX_CHANNELS, Error::ConfigChannels)?;
        // Only a child of an SDK program has a broker, and the channels count on its `smp` ABI.
        require(self.broker == 0 || abi != Abi::Mcs, Error::ConfigBroker)?;
        require(may_hold(self.broker, CapKind::Endpoint), Error::ConfigBroker)?;
        require(may_hold(self.uintr_control, CapKind::UintrControl), Error::ConfigUintrControl)
    }
}
