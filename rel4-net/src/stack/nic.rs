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

const DEVICE_ID: usize = 0x08;
const INTERRUPT_ACK: usize = 0x64;
const STATUS: usize = 0x70;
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

struct Queue {
    ring: VirtQueue<Arena, QUEUE_SIZE>,
    /// The frames that the device has, by token.
    lent: [Option<Frame>; QUEUE_SIZE],
    index: u16,
    /// Buffers that the device has not been told of.
    additions: usize,
}

impl Queue {
    fn new(transport: &mut MmioTransport, index: u16) -> Option<Box<Self>> {
        let mut ring = VirtQueue::new(transport, index, false, false).ok()?;
        ring.set_dev_notify(false);
        Some(Box::new(Self {
            ring,
            lent: [const { None }; _],
            index,
            additions: 0,
        }))
    }

    #[inline(always)]
    fn lend(&mut self, frame: Frame, to_fill: bool) {
        let bytes = &mut frame.buffer[..HEADER + frame.length];
        // SAFETY: the buffer is never freed, and stays untouched in `lent` until it is popped.
        let token = unsafe {
            match to_fill {
                true => self.ring.add(&[], &mut [bytes]),
                false => self.ring.add(&[bytes], &mut []),
            }
        };
        self.lent[usize::from(token.expect("there is a descriptor for each buffer"))] = Some(frame);
        self.additions += 1;
    }

    /// A frame that the device is done with, and how many bytes it wrote.
    #[inline(always)]
    fn take_back(&mut self, filled: bool) -> Option<(Frame, usize)> {
        let token = self.ring.peek_used()?;
        let frame = self.lent[usize::from(token)].take()?;
        let bytes = &mut frame.buffer[..HEADER + frame.length];
        // SAFETY: these are the bytes that `lend` added under this token.
        let written = unsafe {
            match filled {
                true => self.ring.pop_used(token, &[], &mut [bytes]),
                false => self.ring.pop_used(token, &[bytes], &mut []),
            }
        };
        Some((frame, written.ok()? as usize))
    }
}

pub struct Nic {
    // Before the registers, since dropping it resets the device.
    transport: MmioTransport<'static>,
    registers: Mmio,
    incoming: Box<Queue>,
    outgoing: Box<Queue>,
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
        // SAFETY: the page is a virtio device's, and is mapped for as long as the transport lives.
        let mut transport = unsafe { MmioTransport::new(header, PAGE_SIZE) }.ok()?;
        let wanted = Feature::VERSION_1 | Feature::from_bits_retain(FEATURE_MAC);
        if !transport.begin_init(wanted).contains(Feature::VERSION_1) {
            return None;
        }
        let mut nic = Self {
            address: transport.read_config_space(0).ok()?,
            incoming: Queue::new(&mut transport, RECEIVE)?,
            outgoing: Queue::new(&mut transport, TRANSMIT)?,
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
        let (mut frame, written) = self.incoming.take_back(true)?;
        frame.length = written.saturating_sub(HEADER).min(frame.length);
        self.counts.received += 1;
        Some(frame)
    }

    pub fn recycle(&mut self, mut frame: Frame) {
        frame.length = BUFFER_BYTES - HEADER;
        self.incoming.lend(frame, true);
    }

    pub fn can_send(&self) -> bool {
        !self.spare.is_empty() || self.outgoing.ring.can_pop()
    }

    /// A frame to fill, for [`send`](Self::send) or [`discard`](Self::discard).
    pub fn blank(&mut self, length: usize) -> Frame {
        let used = self.outgoing.take_back(false).map(|(sent, _)| sent.buffer);
        let buffer = used.or_else(|| self.spare.pop());
        let buffer = buffer.expect("the caller has asked `can_send`");
        Frame { buffer, length }
    }

    pub fn send(&mut self, frame: Frame) {
        self.outgoing.lend(frame, false);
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
        for queue in [&mut self.outgoing, &mut self.incoming] {
            if core::mem::take(&mut queue.additions) != 0 {
                // The device asks for notifications, fences, and looks at the ring again.
                fence(SeqCst);
                if queue.ring.should_notify() {
                    order_device_accesses();
                    self.transport.notify(queue.index);
                    self.counts.kicks += 1;
                }
            }
        }
    }

    /// Turns on the interrupt that the stack needs to go on. False if it can go on already.
    pub fn prepare_wait(&mut self, has_work: bool) -> bool {
        // Any work may need a buffer to send from, so without one all of it waits.
        let queue = match self.can_send() {
            true if has_work => return false,
            true => &mut self.incoming,
            false => &mut self.outgoing,
        };
        queue.ring.set_dev_notify(true);
        // The device publishes a buffer, fences, and reads this flag.
        fence(SeqCst);
        !queue.ring.can_pop()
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
    // SAFETY: a fence changes no state.
    unsafe {
        core::arch::asm!("fence iorw, iorw", options(nostack));
    }
}
