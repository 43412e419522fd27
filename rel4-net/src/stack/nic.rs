//! The virtio-net driver, on the queues and the transport of `virtio-drivers`.
//!
//! That crate's own network driver notifies the device for every frame, and negotiates event
//! indices, under which it cannot turn interrupts off. Here frames share a notification,
//! and interrupts are on only while the stack waits.
#![allow(unsafe_code)]

use super::dma::{self, Arena};
use crate::{Result, Status};
use alloc::boxed::Box;
use alloc::vec::Vec;
use core::ptr::NonNull;
use core::sync::atomic::{Ordering::SeqCst, fence};
use rel4::device::Mmio;
use rel4::memory::PAGE_SIZE;
use rel4_sys::hardware::virtio::{DEVICE_ID, INTERRUPT_ACK, STATUS};
use virtio_drivers::device::common::Feature;
use virtio_drivers::queue::VirtQueue;
use virtio_drivers::transport::mmio::MmioTransport;
use virtio_drivers::transport::{DeviceType, Transport};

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
const FEATURE_MAC: u64 = 1 << 5;

const ALL_INTERRUPTS: u32 = 0b11;

pub fn is_network_card(registers: &Mmio) -> bool {
    registers.read(DEVICE_ID) == DeviceType::Network as u32
}

/// Ends the device's DMA.
pub fn reset(registers: &Mmio) {
    registers.write(STATUS, 0);
}

/// A buffer that the driver holds, and the length of the frame in it.
pub struct Frame {
    buffer: &'static mut [u8],
    length: usize,
}

impl Frame {
    pub fn bytes(&mut self) -> &mut [u8] {
        &mut self.buffer[HEADER..][..self.length]
    }
}

/// The index is in the type, so that a buffer is popped in the direction in which it was added.
struct Queue<const INDEX: u16> {
    ring: VirtQueue<Arena, QUEUE_SIZE>,
    /// The frames that the device has, by token.
    in_flight: [Option<Frame>; QUEUE_SIZE],
    /// Buffers that the device has not been told of.
    additions: usize,
}

impl<const INDEX: u16> Queue<INDEX> {
    fn new(transport: &mut MmioTransport) -> Option<Box<Self>> {
        let mut ring = VirtQueue::new(transport, INDEX, false, false).ok()?;
        ring.set_dev_notify(false);
        Some(Box::new(Self {
            ring,
            in_flight: [const { None }; _],
            additions: 0,
        }))
    }

    #[inline(always)]
    fn submit(&mut self, frame: Frame) {
        let bytes = &mut frame.buffer[..HEADER + frame.length];
        // SAFETY: `dma::take` made the buffer, which is never freed. Its only reference stays in
        // `in_flight` until `complete` pops it.
        let token = unsafe {
            match INDEX == RECEIVE {
                true => self.ring.add(&[], &mut [bytes]),
                false => self.ring.add(&[bytes], &mut []),
            }
        };
        self.in_flight[usize::from(token.expect("there is a descriptor for each buffer"))] =
            Some(frame);
        self.additions += 1;
    }

    /// A frame that the device is done with, and how many bytes it wrote.
    #[inline(always)]
    fn complete(&mut self) -> Option<(Frame, usize)> {
        let token = self.ring.peek_used()?;
        let frame = self.in_flight[usize::from(token)].take()?;
        let bytes = &mut frame.buffer[..HEADER + frame.length];
        // SAFETY: `submit` added these same bytes under this token, and in this direction.
        let written = unsafe {
            match INDEX == RECEIVE {
                true => self.ring.pop_used(token, &[], &mut [bytes]),
                false => self.ring.pop_used(token, &[bytes], &mut []),
            }
        };
        Some((frame, written.ok()? as usize))
    }

    /// Tells the device of new buffers, unless it is looking already. Returns whether it did.
    #[inline(always)]
    fn notify(&mut self, transport: &mut MmioTransport) -> bool {
        if core::mem::take(&mut self.additions) == 0 {
            return false;
        }
        // The device asks for notifications, fences, and looks at the ring again.
        fence(SeqCst);
        let should_notify = self.ring.should_notify();
        if should_notify {
            order_device_accesses();
            transport.notify(INDEX);
        }
        should_notify
    }
}

pub struct Nic {
    // Before the registers, since dropping it resets the device.
    transport: MmioTransport<'static>,
    registers: Mmio,
    incoming: Box<Queue<RECEIVE>>,
    outgoing: Box<Queue<TRANSMIT>>,
    /// Buffers to send from, the most recently used last.
    spare: Vec<&'static mut [u8]>,
    pub address: [u8; 6],
    pub counts: Status,
}

impl Nic {
    pub async fn new(registers: Mmio) -> Result<Self> {
        dma::set_up().await?;
        let unsupported = rel4::Error::NotFound("virtio 1.0 network device");
        Ok(Self::start(registers).ok_or(unsupported)?)
    }

    fn start(registers: Mmio) -> Option<Self> {
        let header = NonNull::new(registers.as_ptr())?.cast();
        // SAFETY: `registers` maps a whole page, to which no reference exists, and is dropped after the
        // transport. The parent grants a virtio device's frame, and `new` checks its magic number.
        let mut transport = unsafe { MmioTransport::new(header, PAGE_SIZE) }.ok()?;
        let wanted = Feature::VERSION_1 | Feature::from_bits_retain(FEATURE_MAC);
        if !transport.begin_init(wanted).contains(Feature::VERSION_1) {
            return None;
        }
        let mut nic = Self {
            address: transport.read_config_space(0).ok()?,
            incoming: Queue::new(&mut transport)?,
            outgoing: Queue::new(&mut transport)?,
            spare: (0..QUEUE_SIZE).map(|_| dma::take(BUFFER_BYTES)).collect(),
            counts: Status::default(),
            transport,
            registers,
        };
        for _ in 0..QUEUE_SIZE {
            let buffer = dma::take(BUFFER_BYTES);
            nic.recycle(Frame { buffer, length: 0 });
        }
        nic.transport.finish_init();
        nic.notify();
        Some(nic)
    }

    /// A frame that has arrived, to be given back to [`recycle`](Self::recycle).
    pub fn receive(&mut self) -> Option<Frame> {
        let (mut frame, written) = self.incoming.complete()?;
        frame.length = written.saturating_sub(HEADER).min(frame.length);
        self.counts.received += 1;
        Some(frame)
    }

    pub fn recycle(&mut self, mut frame: Frame) {
        frame.length = BUFFER_BYTES - HEADER;
        self.incoming.submit(frame);
    }

    pub fn can_send(&self) -> bool {
        !self.spare.is_empty() || self.outgoing.ring.can_pop()
    }

    /// A frame to fill, for [`send`](Self::send) or [`discard`](Self::discard).
    pub fn allocate(&mut self, length: usize) -> Frame {
        let used = self.outgoing.complete().map(|(sent, _)| sent.buffer);
        let buffer = used.or_else(|| self.spare.pop());
        let buffer = buffer.expect("the caller has asked `can_send`");
        Frame { buffer, length }
    }

    pub fn send(&mut self, frame: Frame) {
        self.outgoing.submit(frame);
        self.counts.sent += 1;
        if self.outgoing.additions == FRAMES_PER_KICK {
            self.notify();
        }
    }

    pub fn discard(&mut self, frame: Frame) {
        self.spare.push(frame.buffer);
    }

    /// Tells the device of the buffers that it has been given, unless it is looking already.
    pub fn notify(&mut self) {
        if self.outgoing.notify(&mut self.transport) {
            self.counts.kicks += 1;
        }
        if self.incoming.notify(&mut self.transport) {
            self.counts.kicks += 1;
        }
    }

    /// Turns on the interrupt that the stack needs to go on. False if it can go on already.
    pub fn prepare_wait(&mut self, has_work: bool) -> bool {
        // Any work may need a buffer to send from, so without one all of it waits.
        let ring = match self.can_send() {
            true if has_work => return false,
            true => &mut self.incoming.ring,
            false => &mut self.outgoing.ring,
        };
        ring.set_dev_notify(true);
        // The device publishes a buffer, fences, and reads this flag.
        fence(SeqCst);
        !ring.can_pop()
    }

    pub fn end_wait(&mut self, interrupted: bool) {
        self.incoming.ring.set_dev_notify(false);
        self.outgoing.ring.set_dev_notify(false);
        if interrupted {
            // Without a look at the cause, which would double the accesses: the rings tell it.
            self.registers.write(INTERRUPT_ACK, ALL_INTERRUPTS);
            order_device_accesses();
            self.counts.interrupts += 1;
        }
    }
}

/// Rust's fences order only accesses to memory.
fn order_device_accesses() {
    #[cfg(target_arch = "riscv64")]
    // SAFETY: the instruction only orders accesses, and changes no register and no memory.
    unsafe {
        core::arch::asm!("fence iorw, iorw", options(nostack));
    }
}
