//! The file server's end of the protocol.

use super::protocol::{DEPTH, DiskClient, Geometry, MAX_TRANSFER};
use crate::{Error, Result};
use alloc::vec::Vec;
use core::cell::RefCell;
use rel4::ipc::{SharedMapping, SharedMemory};
use rel4::sync::{Permit, Semaphore};
use rel4::time::{Duration, timeout};

/// How long a driver may take to start listening.
const START: Duration = Duration::from_secs(10);

/// Connects to the driver of this name.
pub async fn connect(name: &str) -> Result<DiskClient> {
    let missing =
        rel4::Error::NotFound("driver for the disk: start one with `rel4_fs::block::Builder`");
    Ok((timeout(START, DiskClient::connect(name)).await).map_err(|_| missing)??)
}

/// The disk. Its futures must not be dropped, since the driver would go on using their part of the window.
pub struct Client {
    calls: DiskClient,
    window: SharedMapping,
    /// Where the free parts of the window start.
    free: RefCell<Vec<usize>>,
    places: Semaphore,
    pub geometry: Geometry,
}

/// A part of the window, which is free again when this is dropped.
struct Part<'a> {
    client: &'a Client,
    start: usize,
    _permit: Permit<'a>,
}

impl Drop for Part<'_> {
    fn drop(&mut self) {
        self.client.free.borrow_mut().push(self.start);
    }
}

impl Client {
    pub async fn attach(driver: &str) -> Result<Self> {
        let calls = connect(driver).await?;
        let window = SharedMemory::new(DEPTH * MAX_TRANSFER).await?;
        calls.attach(window.clone()).await??;
        Ok(Self {
            geometry: calls.geometry().await?,
            calls,
            window: window.map().await?,
            free: RefCell::new((0..DEPTH).map(|index| index * MAX_TRANSFER).collect()),
            places: Semaphore::new(DEPTH),
        })
    }

    async fn part(&self) -> Part<'_> {
        Part {
            _permit: self.places.acquire().await,
            start: (self.free.borrow_mut().pop()).expect("there is a part for each permit"),
            client: self,
        }
    }

    /// Reads `count` blocks of `size` bytes, at most [`MAX_TRANSFER`] together.
    pub async fn read(&self, offset: u64, count: usize, size: usize) -> Result<Vec<Vec<u8>>> {
        let part = self.part().await;
        let range = part.start..part.start + count * size;
        self.calls.read(offset, range.clone()).await??;
        let copy_out = |start| {
            let mut block = alloc::vec![0; size];
            self.window.read(start, &mut block)?;
            Ok(block)
        };
        range.step_by(size).map(copy_out).collect()
    }

    /// Writes consecutive blocks, at most [`MAX_TRANSFER`] together.
    pub async fn write(&self, offset: u64, blocks: impl Iterator<Item = &[u8]>) -> Result<()> {
        let part = self.part().await;
        let mut end = part.start;
        for block in blocks {
            self.window.write(end, block)?;
            end += block.len();
        }
        self.calls.write(offset, part.start..end).await?
    }

    pub async fn flush(&self) -> Result<()> {
        self.calls.flush().await?
    }

    /// Waits until the driver is gone.
    pub async fn gone(&self) -> Error {
        _ = self.calls.watch().await;
        Error::Disconnected
    }
}
