//! The virtio-net driver.
//!
//! The one in `virtio-drivers` notifies the device for every frame, and cannot turn interrupts off.
//! Here frames share a notification, and interrupts are on only while the stack waits.

use crate::{Result, Status};
use alloc::vec::Vec;
use rel4::device::DmaBuffer;
use rel4::device::virtio::{Device, Queue, Transport};

/// The longest Ethernet frame, without its checksum.
pub const MAX_FRAME: usize = 1514;

const QUEUE_SIZE: usize = 256;
const BUFFER_BYTES: usize = 2048;
/// The device's header, which stays zero on the way out, since nothing is offloaded.
const HEADER: usize = 12;
/// In a long batch the device is told after this many frames, and sends them during the rest.
const FRAMES_PER_KICK: usize = 8;
const RECEIVE: u16 = 0;
const TRANSMIT: u16 = 1;
/// The device's configuration starts with its address.
const FEATURE_MAC: u64 = 1 << 5;
/// A locally administered address, for a device that has none.
const DEFAULT_ADDRESS: [u8; 6] = [2, 0, 0, 0, 0, 1];

/// A buffer that the driver holds, and the length of the frame in it.
pub struct Frame {
    buffer: DmaBuffer,
    length: usize,
}

impl Frame {
    pub fn bytes(&mut self) -> &mut [u8] {
        &mut self.buffer[HEADER..][..self.length]
    }
}

pub struct Nic {
    _transport: Transport,
    device: Device,
    incoming: Queue<QUEUE_SIZE>,
    outgoing: Queue<QUEUE_SIZE>,
    /// Buffers to send from, the most recently used last.
    spare: Vec<DmaBuffer>,
    pub address: [u8; 6],
    pub counts: Status,
}

impl Nic {
    pub async fn new(device: Device) -> Result<Self> {
        let mut memory = DmaBuffer::new(2 * QUEUE_SIZE * BUFFER_BYTES).await?;
        let mut transport = Transport::new(&device)?;
        let address = match transport.negotiate(FEATURE_MAC)? {
            FEATURE_MAC => transport.config(0)?,
            _ => DEFAULT_ADDRESS,
        };
        let mut incoming = Queue::new(&mut transport, RECEIVE)?;
        let outgoing = Queue::new(&mut transport, TRANSMIT)?;
        let mut spare = Vec::with_capacity(QUEUE_SIZE);
        for _ in 0..QUEUE_SIZE {
            spare.push(memory.split_to(BUFFER_BYTES));
            incoming.push(memory.split_to(BUFFER_BYTES), 0, BUFFER_BYTES);
        }
        transport.start();
        incoming.notify();
        Ok(Self {
            _transport: transport,
            device,
            incoming,
            outgoing,
            spare,
            address,
            counts: Status::default(),
        })
    }

    /// A frame that has arrived, to be given back to [`recycle`](Self::recycle).
    pub fn receive(&mut self) -> Option<Frame> {
        let used = self.incoming.pop()?;
        self.counts.received += 1;
        Some(Frame {
            length: used.written.saturating_sub(HEADER),
            buffer: used.buffer,
        })
    }

    pub fn recycle(&mut self, frame: Frame) {
        self.incoming.push(frame.buffer, 0, BUFFER_BYTES);
    }

    pub fn can_send(&self) -> bool {
        !self.spare.is_empty() || self.outgoing.can_pop()
    }

    /// A frame to fill, for [`send`](Self::send) or [`discard`](Self::discard).
    pub fn allocate(&mut self, length: usize) -> Frame {
        let sent = self.outgoing.pop().map(|used| used.buffer);
        let buffer = sent.or_else(|| self.spare.pop());
        let buffer = buffer.expect("the caller has asked `can_send`");
        Frame { buffer, length }
    }

    pub fn send(&mut self, frame: Frame) {
        self.outgoing.push(frame.buffer, HEADER + frame.length, 0);
        self.counts.sent += 1;
        if self.outgoing.unannounced() == FRAMES_PER_KICK {
            self.notify();
        }
    }

    pub fn discard(&mut self, frame: Frame) {
        self.spare.push(frame.buffer);
    }

    /// Tells the device of the buffers that it has been given, unless it is looking already.
    pub fn notify(&mut self) {
        if self.outgoing.notify() {
            self.counts.kicks += 1;
        }
        if self.incoming.notify() {
            self.counts.kicks += 1;
        }
    }

    /// Turns on the interrupt that the stack needs to go on. False if it can go on already.
    pub fn prepare_wait(&mut self, has_work: bool) -> bool {
        // Any work may need a buffer to send from, so without one all of it waits.
        match self.can_send() {
            true if has_work => false,
            true => self.incoming.enable_interrupt(),
            false => self.outgoing.enable_interrupt(),
        }
    }

    pub fn end_wait(&mut self, interrupted: bool) {
        self.incoming.disable_interrupt();
        self.outgoing.disable_interrupt();
        if interrupted {
            self.device.acknowledge();
            self.counts.interrupts += 1;
        }
    }
}
