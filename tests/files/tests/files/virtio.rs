//! DMA buffers and the virtio layer, on the entropy device and the disk.

use alloc::vec::Vec;
use rel4::device::DmaBuffer;
use rel4::device::virtio::{self, Hal, Interrupt, Queue, Transport};
use rel4::process::{Builder, ExitStatus};
use rel4::{Error, Result};
use virtio_drivers::device::blk::VirtIOBlk;
use virtio_drivers::device::rng::VirtIORng;

fn is_invalid<T>(outcome: Result<T>) -> bool {
    matches!(outcome, Err(Error::InvalidInput(_)))
}

#[rel4::test]
async fn a_device_reaches_every_part_of_a_large_buffer() -> Result<()> {
    let device = virtio::find(virtio::ENTROPY).await?;
    let mut transport = Transport::new(&device)?;
    assert!(is_invalid(Queue::<4>::new(&mut transport, 0)));
    // Event indices, which the queue would not keep to.
    assert!(is_invalid(transport.negotiate(1 << 29)));
    assert_eq!(transport.negotiate(1)?, 0);
    assert!(is_invalid(Queue::<4>::new(&mut transport, 1)));
    let mut queue = Queue::<4>::new(&mut transport, 0)?;
    let mut interrupt = Interrupt::new(&device).await?;
    transport.start();
    assert!(is_invalid(virtio::find(virtio::ENTROPY).await));

    let mut memory = DmaBuffer::new(3 << 20).await?;
    while memory.len() >= 100_000 {
        queue.push(memory.split_to(100_000), 0, 32);
        let used = queue.next(&mut interrupt).await?;
        assert_eq!((used.written, queue.free()), (32, 4));
        assert!(used.buffer[..32] != [0; 32] && used.buffer[32..64] == [0; 32]);
    }
    drop(queue);
    virtio::find(virtio::ENTROPY).await.map(drop)
}

#[rel4::test]
async fn dma_buffers_have_limits_and_come_back() -> Result<()> {
    assert!(is_invalid(DmaBuffer::new(0).await) && is_invalid(DmaBuffer::new(usize::MAX).await));
    for _ in 0..2 {
        let mut buffers = Vec::new();
        while let Ok(buffer) = DmaBuffer::new(1).await {
            buffers.push(buffer);
        }
        // The `Hal` may have kept some from an earlier test.
        assert!((250..=256).contains(&buffers.len()));
    }
    Ok(())
}

#[rel4::test]
async fn the_drivers_of_the_crate_work_with_any_memory() -> Result<()> {
    let transport = Transport::new(&virtio::find(virtio::ENTROPY).await?)?;
    let mut entropy = VirtIORng::<Hal, _>::new(transport).expect("the device works");
    let mut bytes = [0; 32];
    assert_eq!(entropy.request_entropy(&mut bytes), Ok(32));
    assert_ne!(bytes, [0; 32]);

    // The first sectors of an ext4 disk are unused.
    let transport = Transport::new(&virtio::find(virtio::BLOCK).await?)?;
    assert_eq!(transport.config::<[u32; 2]>(0)?, [(32 << 20) / 512, 0]);
    assert!(
        is_invalid(transport.config::<u64>(0))
            && is_invalid(transport.config::<u32>(usize::MAX - 3))
    );
    let mut disk = VirtIOBlk::<Hal, _>::new(transport).expect("the device works");
    let (mut sector, mut direct) = ([0; 512], DmaBuffer::new(512).await?);
    sector[..32].copy_from_slice(&bytes);
    assert_eq!(disk.write_blocks(0, &sector), Ok(()));
    assert_eq!(disk.read_blocks(0, &mut direct), Ok(()));
    assert_eq!(*direct, sector);
    Ok(())
}

#[rel4::test]
async fn a_device_is_reset_when_its_driver_ends() -> Result<()> {
    let missing = virtio::find(virtio::NETWORK).await.err();
    assert_eq!(missing, Some(Error::NotFound("virtio device")));
    let device = virtio::find(virtio::ENTROPY).await?;
    let driver = Builder::new("files-peer").arg("entropy-driver");
    let mut driver = driver.grant_virtio("entropy", &device).start().await?;
    for _ in 0..2 {
        assert_eq!(driver.wait().await, ExitStatus::Exited(8));
        virtio::find(virtio::ENTROPY).await?;
        driver.restart().await?;
    }
    Ok(())
}
