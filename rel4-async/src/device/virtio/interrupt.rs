//! Awaiting a device's interrupt.

use super::Device;
use crate::base::task::budget_failure;
use crate::device::Irq;
use crate::{Error, Result};
use virtio_drivers::transport::DeviceStatus;

/// A device's interrupt, delivered to the thread that made this.
pub struct Interrupt {
    irq: Irq,
    device: Device,
}

impl Interrupt {
    /// Starts to receive it, until this is dropped.
    pub async fn new(device: &Device) -> Result<Self> {
        Ok(Self {
            irq: Irq::new(device.irq_handler()).await?,
            device: device.clone(),
        })
    }

    /// Waits for the next interrupt and acknowledges it. It may return without cause, so look at the
    /// queues afterwards. If the device has failed and needs a reset, the error is `Disconnected`.
    ///
    /// # Dropping the future
    /// No interrupt is lost: the next wait gets it.
    pub async fn wait(&mut self) -> Result<()> {
        self.irq.wait().await?;
        self.device.acknowledge();
        match (self.device.status()).contains(DeviceStatus::DEVICE_NEEDS_RESET) {
            true => budget_failure(Err(Error::Disconnected)).await,
            false => Ok(()),
        }
    }
}
