//! Setting a device up, as section 3.1 of the virtio specification has it.
#![allow(unsafe_code)]

use super::Device;
use crate::base::explain;
use crate::memory::PAGE_SIZE;
use crate::{Error, Result};
use bitflags::Flags;
use core::ptr::NonNull;
use virtio_drivers::PhysAddr;
use virtio_drivers::device::common::Feature;
use virtio_drivers::transport::mmio::{MmioTransport, MmioVersion};
use virtio_drivers::transport::{self, DeviceStatus, DeviceType, InterruptStatus, Transport as _};
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// The bits that mean something for every kind of device. They change how queues work.
const TRANSPORT_FEATURES: u64 = (1 << 42) - (1 << 24);

/// A driver's hold on a [`Device`]. Dropping it resets the device.
///
/// Call [`negotiate`](Self::negotiate), make the [`Queue`](super::Queue)s, and then call
/// [`start`](Self::start). Or give it to a driver of `virtio-drivers`, which does all three.
#[derive(Debug)]
pub struct Transport {
    // Before the device, since dropping it writes a register.
    mmio: MmioTransport<'static>,
    pub(super) device: Device,
}

impl Transport {
    /// Checks that the device is one of virtio 1.0 or later.
    pub fn new(device: &Device) -> Result<Self> {
        let header = NonNull::new(device.registers.as_ptr()).expect("mappings lie above 0");
        // SAFETY: `registers` maps a whole page, and `device` keeps it until `mmio` has been dropped.
        // No reference to the page exists, and every other access to it is volatile too.
        let mmio = unsafe { MmioTransport::new(header.cast(), PAGE_SIZE) };
        let mmio =
            mmio.map_err(|_| Error::InvalidInput("it is no virtio device of a known kind"))?;
        if mmio.version() == MmioVersion::Legacy {
            return Err(Error::InvalidInput(
                "the virtio device is a legacy one: give QEMU `-global virtio-mmio.force-legacy=false`",
            ));
        }
        let device = device.clone();
        Ok(Self { mmio, device })
    }

    /// Resets the device, and agrees on those of the `wanted` feature bits that it offers. Returns them.
    /// `VIRTIO_F_VERSION_1` is always agreed on, and no other feature of bits 24 to 41 can be.
    pub fn negotiate(&mut self, wanted: u64) -> Result<u64> {
        if wanted & TRANSPORT_FEATURES & !Feature::VERSION_1.bits() != 0 {
            return Err(Error::InvalidInput(
                "of the feature bits 24 to 41, a `Queue` supports only VIRTIO_F_VERSION_1",
            ));
        }
        Ok(self.agree(wanted)? & wanted)
    }

    fn agree(&mut self, wanted: u64) -> Result<u64> {
        if !self.device.reset() {
            return Err(Error::InvalidInput(
                "the virtio device does not finish its reset",
            ));
        }
        self.add_status(DeviceStatus::ACKNOWLEDGE);
        self.add_status(DeviceStatus::DRIVER);
        let agreed = self.read_device_features() & (wanted | Feature::VERSION_1.bits());
        self.write_driver_features(agreed);
        self.add_status(DeviceStatus::FEATURES_OK);
        if agreed & Feature::VERSION_1.bits() == 0 || !self.has_features() {
            self.add_status(DeviceStatus::FAILED);
            return Err(Error::InvalidInput(explain::with_details(
                "the virtio device refuses the features",
                format_args!("the virtio device refuses the features {agreed:#x}"),
            )));
        }
        Ok(agreed)
    }

    fn add_status(&mut self, status: DeviceStatus) {
        self.set_status(self.get_status() | status);
    }

    pub(super) fn has_features(&self) -> bool {
        let status = self.get_status();
        status.contains(DeviceStatus::FEATURES_OK) && !status.contains(DeviceStatus::FAILED)
    }

    /// Reads a field of the device's configuration, such as a `u32` or a `[u8; 6]`. Read one of 64 bits
    /// as `[u32; 2]`.
    pub fn config<T: FromBytes + IntoBytes>(&self, offset: usize) -> Result<T> {
        let is_valid = align_of::<T>() <= 4 && offset.is_multiple_of(align_of::<T>());
        let read = || self.read_consistent(|| self.read_config_space(offset)).ok();
        let field = (is_valid && offset < PAGE_SIZE).then(read).flatten();
        field.ok_or(Error::InvalidInput(
            "a field of the configuration is aligned, to at most 4 bytes, and lies in the device's page",
        ))
    }

    /// Tells the device that the driver is ready. Only then does it use its queues.
    pub fn start(&mut self) {
        self.add_status(DeviceStatus::DRIVER_OK);
    }
}

impl Drop for Transport {
    fn drop(&mut self) {
        self.device.reset();
    }
}

/// Implements methods by those of `self.mmio`.
macro_rules! delegate {
    ($(fn $name:ident($this:ident: $receiver:ty $(, $argument:ident: $type:ty)*) $(-> $result:ty)?;)*) => {
        $(fn $name($this: $receiver $(, $argument: $type)*) $(-> $result)? {
            $this.mmio.$name($($argument),*)
        })*
    };
}

impl transport::Transport for Transport {
    delegate! {
        fn device_type(self: &Self) -> DeviceType;
        fn read_device_features(self: &mut Self) -> u64;
        fn write_driver_features(self: &mut Self, features: u64);
        fn get_status(self: &Self) -> DeviceStatus;
        fn set_status(self: &mut Self, status: DeviceStatus);
        fn set_guest_page_size(self: &mut Self, size: u32);
        fn requires_legacy_layout(self: &Self) -> bool;
        fn queue_set(self: &mut Self, queue: u16, size: u32, table: PhysAddr, driver: PhysAddr, device: PhysAddr);
        fn queue_unset(self: &mut Self, queue: u16);
        fn queue_used(self: &mut Self, queue: u16) -> bool;
        fn ack_interrupt(self: &mut Self) -> InterruptStatus;
        fn read_config_generation(self: &Self) -> u32;
    }

    /// The trait allows no error here, so after a failure no queue can be made.
    fn begin_init<F: Flags<Bits = u64>>(&mut self, wanted: F) -> F {
        let agreed = self.agree(wanted.bits());
        let agreed = agreed.inspect_err(|error| explain::warn(format_args!("{error}")));
        F::from_bits_retain(agreed.unwrap_or(0))
    }

    fn finish_init(&mut self) {
        self.start();
    }

    fn max_queue_size(&mut self, queue: u16) -> u32 {
        match self.has_features() {
            true => self.mmio.max_queue_size(queue),
            false => 0,
        }
    }

    fn notify(&mut self, queue: u16) {
        self.device.notify(queue);
    }

    fn read_config_space<T: FromBytes + IntoBytes>(
        &self,
        offset: usize,
    ) -> virtio_drivers::Result<T> {
        self.mmio.read_config_space(offset)
    }

    fn write_config_space<T: IntoBytes + Immutable>(
        &mut self,
        offset: usize,
        value: T,
    ) -> virtio_drivers::Result<()> {
        self.mmio.write_config_space(offset, value)
    }
}
