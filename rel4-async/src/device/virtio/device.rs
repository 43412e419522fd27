//! Finding a device, and the registers that are used outside its transport.

use crate::base::task::budget_failure;
use crate::base::{arch, explain};
use crate::cap::{Frame, IrqHandler};
use crate::device::{self, Mmio};
use crate::{Error, Result};
use alloc::sync::Arc;
use alloc::vec::Vec;
use alloc::{format, string::String};
use rel4_sys::hardware::virtio::{self, DEVICE_ID, INTERRUPT_ACK, QUEUE_NOTIFY, STATUS};
use virtio_drivers::transport::{DeviceStatus, InterruptStatus};

/// How often the status is read before a reset counts as failed. QEMU is done at the first.
const RESET_READS: usize = 1_000_000;

/// A device's registers and its interrupt. Clones name the same device, on any thread.
#[derive(Clone, Debug)]
pub struct Device {
    pub(crate) frame: Frame,
    pub(super) registers: Arc<Mmio>,
    irq: IrqHandler,
}

/// The first device of this kind that no driver has set up. `kind` is a device ID of the virtio
/// specification, such as [`BLOCK`](super::BLOCK). Only the root may call it.
pub async fn find(kind: u32) -> Result<Device> {
    let all = find_all(kind).await?;
    let is_missing = all.is_empty();
    let idle = all.into_iter().find(|device| !device.is_in_use());
    let error = || match is_missing {
        true => missing(kind),
        false => Error::InvalidInput(explain::with_details(
            "the virtio device is in use",
            format_args!("the virtio device of kind {kind} is in use: end its driver first"),
        )),
    };
    budget_failure(idle.ok_or_else(error)).await
}

fn missing(kind: u32) -> Error {
    let cure = match kind {
        virtio::NETWORK => "for a network card, set `network` or `port`",
        virtio::BLOCK => "for a disk, set `disk` or `scratch-disk`",
        _ => "add one with `qemu-arg`",
    };
    let message = format_args!("there is no virtio device of kind {kind}: {cure}");
    Error::not_found("virtio device", message)
}

/// Every device of this kind, in use or not, in the order of the device tree. Only the root may call it.
pub async fn find_all(kind: u32) -> Result<Vec<Device>> {
    let mut found = Vec::new();
    for node in budget_failure(device::find(virtio::COMPATIBLE)).await? {
        let frame = device::frame(node.address)?;
        let registers = Mmio::map(frame).await?;
        // An empty slot has the ID 0.
        if let Some(irq) = node
            .irq
            .filter(|_| kind != 0 && registers.read(DEVICE_ID) == kind)
        {
            found.push(Device {
                frame,
                registers: Arc::new(registers),
                irq: device::irq_handler(irq)?,
            });
        }
    }
    Ok(found)
}

impl Device {
    pub(crate) async fn new(frame: Frame, irq: IrqHandler) -> Result<Self> {
        let registers = Arc::new(Mmio::map(frame).await?);
        Ok(Self {
            frame,
            registers,
            irq,
        })
    }

    /// The name under which the interrupt of the device `name` is granted.
    pub(crate) fn irq_grant(name: &str) -> String {
        format!("{name}.irq")
    }

    /// Whether a driver has set it up. Dropping a [`Transport`](super::Transport) of it would reset it.
    pub fn is_in_use(&self) -> bool {
        !self.status().is_empty()
    }

    /// Its interrupt source, for a driver that does not use [`Interrupt`](super::Interrupt).
    pub fn irq_handler(&self) -> IrqHandler {
        self.irq
    }

    /// Lowers its interrupt, for a driver that does not use [`Interrupt`](super::Interrupt). Look at the
    /// queues afterwards.
    #[inline]
    pub fn acknowledge(&self) {
        // Reading the cause first would double the accesses, and the queues tell it.
        (self.registers).write(INTERRUPT_ACK, InterruptStatus::all().bits());
        arch::order_device_accesses();
    }

    #[inline]
    pub(super) fn notify(&self, queue: u16) {
        arch::order_device_accesses();
        self.registers.write(QUEUE_NOTIFY, queue.into());
    }

    pub(super) fn status(&self) -> DeviceStatus {
        DeviceStatus::from_bits_retain(self.registers.read(STATUS))
    }

    /// Ends the device's DMA, and returns whether it has confirmed that.
    pub(crate) fn reset(&self) -> bool {
        let is_reset = self.registers.try_write(STATUS, 0).is_ok()
            && (0..RESET_READS).any(|_| self.status().is_empty());
        arch::order_device_accesses();
        is_reset
    }
}
