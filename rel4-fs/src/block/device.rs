//! The virtio-blk device, with many requests in flight.
//!
//! The driver in `virtio-drivers` has room for five, and spins while it flushes.

use super::protocol::{DEPTH, Geometry, MAX_TRANSFER, SECTOR};
use crate::{Error, Result};
use alloc::collections::BTreeMap;
use alloc::vec::Vec;
use core::cell::RefCell;
use core::convert::Infallible;
use core::pin::pin;
use futures_util::future::{Either, select};
use rel4::device::DmaBuffer;
use rel4::device::virtio::{self, Interrupt, Queue, Transport};
use rel4::sync::{Mutex, Notify, Permit, Semaphore, oneshot};

const FEATURE_READ_ONLY: u64 = 1 << 5;
/// Without it, the device has no cache that would need a flush.
const FEATURE_FLUSH: u64 = 1 << 9;

const READ: u32 = 0;
const WRITE: u32 = 1;
const FLUSH: u32 = 4;
pub const STATUS_OK: u8 = 0;

/// A request has its type, 4 reserved bytes and a sector, then its data, and last a byte of status.
pub const HEADER: usize = 16;
/// A multiple of 16, so that all data is aligned.
const BUFFER_BYTES: usize = HEADER + MAX_TRANSFER + 16;
const QUEUE_SIZE: usize = (2 * DEPTH).next_power_of_two();

/// One of the [`DEPTH`] places for a request. It is free again when this is dropped.
pub struct Request {
    device: &'static Device,
    /// `None` while the queue has it.
    buffer: Option<DmaBuffer>,
    _permit: Permit<'static>,
}

pub struct Device {
    _transport: Transport,
    queue: RefCell<Queue<QUEUE_SIZE>>,
    spare: RefCell<Vec<DmaBuffer>>,
    places: Semaphore,
    /// By token. A request keeps its place until the device is done, even if nobody waits for it.
    in_flight: RefCell<BTreeMap<usize, (Request, oneshot::Sender<Request>)>>,
    added: Notify,
    has_cache: bool,
    pub geometry: Geometry,
    /// Held by the disk's user.
    pub in_use: Mutex<()>,
}

impl Device {
    pub async fn new(device: &virtio::Device) -> Result<Self> {
        let mut memory = DmaBuffer::new(DEPTH * BUFFER_BYTES).await?;
        let mut transport = Transport::new(device)?;
        let features = transport.negotiate(FEATURE_READ_ONLY | FEATURE_FLUSH)?;
        let [low, high] = transport.config::<[u32; 2]>(0)?.map(u64::from);
        let queue = RefCell::new(Queue::new(&mut transport, 0)?);
        transport.start();
        Ok(Self {
            _transport: transport,
            queue,
            spare: RefCell::new((0..DEPTH).map(|_| memory.split_to(BUFFER_BYTES)).collect()),
            places: Semaphore::new(DEPTH),
            in_flight: RefCell::default(),
            added: Notify::new(),
            in_use: Mutex::new(()),
            has_cache: features & FEATURE_FLUSH != 0,
            geometry: Geometry {
                bytes: (high << 32 | low).saturating_mul(SECTOR as u64),
                is_read_only: features & FEATURE_READ_ONLY != 0,
            },
        })
    }

    /// Waits for a free place.
    pub async fn request(&'static self) -> Request {
        Request {
            _permit: self.places.acquire().await,
            buffer: self.spare.borrow_mut().pop(),
            device: self,
        }
    }

    /// Waits until the device has finished every request that it has.
    pub async fn drain(&'static self) {
        let mut places = Vec::new();
        while places.len() < DEPTH {
            places.push(self.request().await);
        }
    }

    /// Tells the device of new requests, and hands out the finished ones.
    pub async fn complete_requests(&self, mut interrupt: Interrupt) -> Result<Infallible> {
        loop {
            if self.collect()
                && let Either::Left((waited, _)) =
                    select(pin!(interrupt.wait()), self.added.notified()).await
            {
                waited.map_err(|_| Error::Io)?;
            }
        }
    }

    /// Returns whether an interrupt will come for the next request that finishes.
    fn collect(&self) -> bool {
        let mut queue = self.queue.borrow_mut();
        queue.disable_interrupt();
        queue.notify();
        while let Some(used) = queue.pop() {
            let waiting = self.in_flight.borrow_mut().remove(&used.token);
            let (mut request, waiter) = waiting.expect("each request in the queue was recorded");
            request.buffer = Some(used.buffer);
            _ = waiter.send(request);
        }
        queue.enable_interrupt()
    }
}

impl Request {
    fn bytes(&mut self) -> &mut [u8] {
        self.buffer
            .as_mut()
            .expect("the queue does not have the buffer")
    }

    /// The bytes to write, or those that were read.
    pub fn data(&mut self, length: usize) -> &mut [u8] {
        &mut self.bytes()[HEADER..][..length]
    }

    pub async fn read(self, offset: u64, length: usize) -> Result<Self> {
        self.run(READ, offset, 0, length).await
    }

    pub async fn write(self, offset: u64, length: usize) -> Result<()> {
        self.run(WRITE, offset, length, 0).await.map(drop)
    }

    pub async fn flush(self) -> Result<()> {
        match self.device.has_cache {
            true => self.run(FLUSH, 0, 0, 0).await.map(drop),
            false => Ok(()),
        }
    }

    async fn run(mut self, kind: u32, offset: u64, sent: usize, received: usize) -> Result<Self> {
        let (device, status) = (self.device, HEADER + sent + received);
        let mut buffer = self.buffer.take().expect("a new request has its buffer");
        buffer[..8].copy_from_slice(&u64::from(kind).to_le_bytes());
        buffer[8..HEADER].copy_from_slice(&(offset / SECTOR as u64).to_le_bytes());
        buffer[status] = !STATUS_OK;
        let token = (device.queue.borrow_mut()).push(buffer, HEADER + sent, received + 1);
        let (waiter, finished) = oneshot::channel();
        device.in_flight.borrow_mut().insert(token, (self, waiter));
        device.added.notify_one();
        let mut request = finished.await.expect("`collect` sends every request back");
        match request.bytes()[status] {
            STATUS_OK => Ok(request),
            _ => Err(Error::Io),
        }
    }
}

impl Drop for Request {
    fn drop(&mut self) {
        self.device.spare.borrow_mut().extend(self.buffer.take());
    }
}
