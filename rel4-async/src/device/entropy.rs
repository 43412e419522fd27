//! Reading the seed of the random numbers from virtio-rng.

use super::DmaBuffer;
use super::virtio::{self, Device, Queue, Transport};
use crate::base::explain;
use crate::random::{self, SEED_BYTES, Seed};
use crate::time::{Duration, Instant};
use crate::{Error, Result};
use zeroize::Zeroize;

/// QEMU answers at once, unless its host is overloaded.
const PATIENCE: Duration = Duration::from_secs(10);

/// Seeds the root's generator, and leaves the device reset for any other driver. Without a device that
/// works there are no random numbers, and the program still starts.
pub async fn seed() {
    let read = async {
        match virtio::find_all(virtio::ENTROPY).await?.first() {
            Some(device) => read(device).await,
            None => Ok(()),
        }
    };
    if let Err(error) = read.await {
        explain::warn(format_args!("virtio-rng has given no seed: {error}"));
    }
}

/// It polls, since no thread has a runtime yet.
async fn read(device: &Device) -> Result<()> {
    let mut transport = Transport::new(device)?;
    transport.negotiate(0)?;
    let mut queue = Queue::<1>::new(&mut transport, 0)?;
    transport.start();
    let (mut buffer, start) = (DmaBuffer::new(SEED_BYTES).await?, Instant::now());
    let (mut seed, mut filled) = (Seed::default(), 0);
    // The device may give fewer bytes than it is asked for.
    while filled < SEED_BYTES {
        queue.push(buffer, 0, SEED_BYTES - filled);
        queue.notify();
        let used = loop {
            match queue.pop() {
                Some(used) if used.written != 0 => break used,
                None if start.elapsed() < PATIENCE => core::hint::spin_loop(),
                _ => return Err(Error::TimedOut),
            }
        };
        buffer = used.buffer;
        seed[filled..][..used.written].copy_from_slice(&buffer[..used.written]);
        buffer.zeroize();
        filled += used.written;
    }
    random::set_seed(&mut seed);
    Ok(())
}
