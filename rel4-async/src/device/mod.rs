//! Devices: finding them, mapping their registers, awaiting their interrupts, and memory for their DMA.
//!
//! Only the root finds devices and gets their capabilities. It
//! [grants](crate::process::Builder::grant) them to drivers in other processes.

mod dma;
pub(crate) mod entropy;
mod irq;
mod mmio;
pub(crate) mod rtc;
pub mod virtio;

pub use dma::DmaBuffer;
pub use irq::Irq;
pub use mmio::Mmio;

use crate::base::facts;
use crate::cap::{Capability, Frame, IRQ_CONTROL, IrqHandler, OWN_CNODE, ObjectType, Untyped};
use crate::memory::{Slot, Typed};
use crate::sync::Lock;
use crate::{Error, Result};
use alloc::collections::BTreeMap;
use alloc::vec::Vec;
use fdt::Fdt;
use rel4_sys::hardware::device_tree::node::{self, Node};
use rel4_sys::{PAGE_BITS, PAGE_SIZE};

/// Capabilities that the kernel gives out once, kept for every later request.
struct Capabilities {
    /// The untyped at each physical address, and its size in bits.
    untypeds: BTreeMap<usize, (Untyped, usize)>,
    frames: BTreeMap<usize, Frame>,
    handlers: BTreeMap<usize, IrqHandler>,
}

static CAPABILITIES: Lock<Capabilities> = Lock::new(Capabilities {
    untypeds: BTreeMap::new(),
    frames: BTreeMap::new(),
    handlers: BTreeMap::new(),
});

pub(crate) fn add_untyped(address: usize, untyped: Untyped, bits: usize) {
    CAPABILITIES.with(|capabilities| capabilities.untypeds.insert(address, (untyped, bits)));
}

/// Makes the next object from an untyped, in a slot that is kept for good.
fn retype<T: Capability>(untyped: Untyped, kind: ObjectType, bits: usize, slot: Slot) -> Result<T> {
    untyped.untyped_retype_blocking(kind, bits, OWN_CNODE, slot.cptr(), 1)?;
    keep(slot)
}

fn keep<T: Capability>(slot: Slot) -> Result<T> {
    Typed::new(slot).map(Typed::leak).ok_or(Error::Stale)
}

/// A node of the device tree.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Device {
    /// The physical address of its first registers. On a bus without sizes, such as I2C, its address there.
    pub address: usize,
    /// Their size in bytes.
    pub size: usize,
    /// Its first interrupt source.
    pub irq: Option<usize>,
}

/// The devices that are `compatible` with this name, such as `virtio,mmio`.
pub fn find(compatible: &str) -> Result<Vec<Device>> {
    let root = facts::root_for(format_args!("find the device `{compatible}`"))?;
    let tree = Fdt::new(root.device_tree).map_err(|_| Error::NotFound("device tree"))?;
    let mut devices = Vec::new();
    node::find(&tree, |node| {
        if node::is_compatible(node.own, &[compatible]) {
            devices.extend(describe(node));
        }
        None::<()>
    });
    Ok(devices)
}

fn describe(node: Node<'_>) -> Option<Device> {
    let own = node.own.reg()?.next()?;
    let size = own.size.unwrap_or(0);
    let address = match size {
        0 => own.starting_address.addr(),
        _ => node.regions().next()?.start,
    };
    let first_cell = (node.own.property("interrupts")).and_then(|cells| cells.value.first_chunk());
    let irq = first_cell.map(|&cell| u32::from_be_bytes(cell) as usize);
    Some(Device { address, size, irq })
}

/// The 4 KiB frame of device memory that holds this physical address.
pub fn frame(address: usize) -> Result<Frame> {
    facts::root_for(format_args!("get the device frame at {address:#x}"))?;
    let address = address / PAGE_SIZE * PAGE_SIZE;
    CAPABILITIES.with(
        |Capabilities {
             untypeds, frames, ..
         }| {
            while !frames.contains_key(&address) {
                let around = untypeds
                    .range(..=address)
                    .next_back()
                    .map(|(&start, &(untyped, bits))| (start, untyped, bits));
                let around = around.filter(|&(start, _, bits)| {
                    bits >= PAGE_BITS && (address - start) >> bits == 0
                });
                let (start, untyped, bits) = around.ok_or_else(|| no_device_memory(address))?;
                if bits == PAGE_BITS {
                    frames.insert(address, retype(untyped, ObjectType::Page, 0, Slot::new()?)?);
                    continue;
                }
                let halves = [
                    (start, Slot::new()?),
                    (start + (1 << (bits - 1)), Slot::new()?),
                ];
                for (start, half) in halves {
                    let half = retype(untyped, ObjectType::Untyped, bits - 1, half)?;
                    untypeds.insert(start, (half, bits - 1));
                }
            }
            Ok(frames[&address])
        },
    )
}

fn no_device_memory(address: usize) -> Error {
    let cure = "`device::find` gives a device's address";
    let message = format_args!("there is no device memory at {address:#x}: {cure}");
    Error::not_found("device memory", message)
}

/// The handler of an interrupt source.
pub fn irq_handler(irq: usize) -> Result<IrqHandler> {
    facts::root_for(format_args!("get the handler of interrupt {irq}"))?;
    CAPABILITIES.with(|Capabilities { handlers, .. }| {
        if let Some(&handler) = handlers.get(&irq) {
            return Ok(handler);
        }
        let slot = Slot::new()?;
        IRQ_CONTROL.irq_control_get_blocking(irq, slot.path())?;
        Ok(*handlers.entry(irq).or_insert(keep(slot)?))
    })
}
