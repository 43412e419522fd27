//! Devices: finding them, mapping their registers, and awaiting their interrupts.
//!
//! Only the root finds devices and gets their capabilities. It
//! [grants](crate::process::Builder::grant) them to drivers in other processes.

mod irq;
mod mmio;

pub use irq::Irq;
pub use mmio::Mmio;

use crate::boot::root;
use crate::cap::{Frame, IrqControl, IrqHandler, Notification, OWN_CNODE, ObjectType, Untyped};
use crate::lock::Lock;
use crate::memory::{self, Slot, Slots};
use crate::{Error, Result};
use alloc::collections::BTreeMap;
use alloc::vec::Vec;
use fdt::Fdt;
use rel4_sys::boot_info::{BootInfo, slot};
use rel4_sys::{PAGE_BITS, PAGE_SIZE};

/// Capabilities that the kernel gives out once, kept for every later request.
struct Capabilities {
    /// The slot and size of the untyped at each physical address.
    untypeds: BTreeMap<usize, (usize, usize)>,
    frames: BTreeMap<usize, Frame>,
    handlers: BTreeMap<usize, IrqHandler>,
}

static CAPABILITIES: Lock<Capabilities> = Lock::new(Capabilities {
    untypeds: BTreeMap::new(),
    frames: BTreeMap::new(),
    handlers: BTreeMap::new(),
});

pub(crate) async fn set_up(boot_info: &BootInfo) -> Result<()> {
    CAPABILITIES.share(memory::allocate::<Notification>().await?.leak());
    let devices = boot_info
        .untyped
        .range()
        .zip(&boot_info.untyped_list)
        .filter(|(_, untyped)| untyped.is_device != 0);
    let untypeds =
        devices.map(|(slot, untyped)| (untyped.address, (slot, untyped.size_bits.into())));
    CAPABILITIES.with(|capabilities| capabilities.untypeds.extend(untypeds));
    Ok(())
}

/// A node of the device tree.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Device {
    /// The physical address of its first registers.
    pub address: usize,
    /// Their size in bytes.
    pub size: usize,
    /// Its first interrupt source.
    pub irq: Option<usize>,
}

/// The devices that are `compatible` with this name, such as `virtio,mmio`.
pub fn find(compatible: &str) -> Result<Vec<Device>> {
    let root = root::get_for(format_args!("find the device `{compatible}`"))?;
    let tree = Fdt::new(root.device_tree).map_err(|_| Error::NotFound("device tree"))?;
    let nodes = tree.all_nodes().filter(|node| {
        node.compatible()
            .is_some_and(|names| names.all().any(|name| name == compatible))
    });
    let devices = nodes.filter_map(|node| {
        let registers = node.reg()?.next()?;
        let first_cell = node
            .property("interrupts")
            .and_then(|property| property.value.first_chunk());
        let irq = first_cell.map(|&cell| u32::from_be_bytes(cell) as usize);
        Some(Device {
            address: registers.starting_address.addr(),
            size: registers.size.unwrap_or(0),
            irq,
        })
    });
    Ok(devices.collect())
}

/// The 4 KiB frame of device memory that holds this physical address.
pub fn frame(address: usize) -> Result<Frame> {
    root::get_for(format_args!("get the device frame at {address:#x}"))?;
    let address = address / PAGE_SIZE * PAGE_SIZE;
    CAPABILITIES.with(
        |Capabilities {
             untypeds, frames, ..
         }| {
            while !frames.contains_key(&address) {
                let around = untypeds
                    .range(..=address)
                    .next_back()
                    .map(|(&start, &(slot, bits))| (start, slot, bits));
                let around = around.filter(|&(start, _, bits)| {
                    bits >= PAGE_BITS && (address - start) >> bits == 0
                });
                let (start, slot, bits) = around.ok_or_else(|| no_device_memory(address))?;
                let (kind, count) = if bits == PAGE_BITS {
                    (ObjectType::Page, 1)
                } else {
                    (ObjectType::Untyped, 2)
                };
                let slots = Slots::new(count)?;
                let first = slots.range().start;
                Untyped(slot).untyped_retype_blocking(kind, bits - 1, OWN_CNODE, first, count)?;
                core::mem::forget(slots);
                if kind == ObjectType::Page {
                    frames.insert(address, Frame(first));
                } else {
                    untypeds.extend([
                        (start, (first, bits - 1)),
                        (start + (1 << (bits - 1)), (first + 1, bits - 1)),
                    ]);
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
    root::get_for(format_args!("get the handler of interrupt {irq}"))?;
    let control = IrqControl(slot::IRQ_CONTROL);
    CAPABILITIES.with(|Capabilities { handlers, .. }| {
        if let Some(&handler) = handlers.get(&irq) {
            return Ok(handler);
        }
        let slot = Slot::new()?;
        control.irq_control_get_blocking(irq, slot.path())?;
        Ok(*handlers.entry(irq).or_insert(IrqHandler(slot.leak())))
    })
}
