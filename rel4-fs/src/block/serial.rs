//! Finding a disk by its serial number.

use super::device::{HEADER, STATUS_OK};
use crate::Result;
use alloc::vec::Vec;
use rel4::device::DmaBuffer;
use rel4::device::virtio::{self, Device, Interrupt, Queue, Transport};

const GET_ID: u8 = 8;
/// A shorter one ends with a zero byte.
const SERIAL_BYTES: usize = 20;

/// Asks each disk that has no driver.
pub async fn find(serial: &str) -> Result<Device> {
    for device in virtio::find_all(virtio::BLOCK).await? {
        if !device.is_in_use()
            && read(&device)
                .await?
                .is_some_and(|own| own == serial.as_bytes())
        {
            return Ok(device);
        }
    }
    log::warn!("no disk has the serial number `{serial}`, or its driver runs already");
    Err(rel4::Error::NotFound("free disk with that serial number").into())
}

/// Leaves the device reset. `None` if it has no serial number.
async fn read(device: &Device) -> Result<Option<Vec<u8>>> {
    let mut transport = Transport::new(device)?;
    transport.negotiate(0)?;
    let mut queue = Queue::<4>::new(&mut transport, 0)?;
    let mut interrupt = Interrupt::new(device).await?;
    transport.start();
    let status = HEADER + SERIAL_BYTES;
    let mut buffer = DmaBuffer::new(status + 1).await?;
    (buffer[0], buffer[status]) = (GET_ID, !STATUS_OK);
    queue.push(buffer, HEADER, SERIAL_BYTES + 1);
    let buffer = queue.next(&mut interrupt).await?.buffer;
    let serial = buffer[HEADER..status].iter().take_while(|&&byte| byte != 0);
    Ok((buffer[status] == STATUS_OK).then(|| serial.copied().collect()))
}
