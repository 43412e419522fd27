//! A virtio-console device, over which the tool answers requests.

use alloc::vec::Vec;
use core::mem;
use rel4::device::DmaBuffer;
use rel4::device::virtio::{self, Interrupt, Queue, Transport};
use rel4::{Error, Result};
use rel4_sys::tool::input::{Reply, Request};
use rel4_sys::tool::output::MAX_WRITE;
use zerocopy::{FromBytes, IntoBytes};

const RECEIVE_QUEUE: u16 = 0;
const TRANSMIT_QUEUE: u16 = 1;

/// QEMU fills a buffer with at most this much.
const BUFFER_BYTES: usize = 4096;
const BUFFERS: usize = 16;
/// The most bytes that the input's buffers take in one reply.
pub const READ_BYTES: usize = BUFFERS * BUFFER_BYTES - size_of::<Reply>();

/// What tells the tool's two devices apart.
pub struct Port {
    /// How many console devices the device tree lists after it. The tool's are in low slots, which
    /// come after those of `qemu-arg`.
    from_end: usize,
    receive_buffers: usize,
    /// The most bytes that follow a request.
    max_payload: usize,
    missing: &'static str,
}

impl Port {
    pub fn input() -> Self {
        /// The linker keeps it only in a program that opens the device, and the tool looks for its section.
        // SAFETY: nothing else has a section of this name, and no code gives it a meaning.
        #[allow(unsafe_code)]
        #[cfg_attr(target_os = "none", unsafe(link_section = "rel4_input"))]
        static READS_INPUT: u8 = 1;

        core::hint::black_box(&READS_INPUT);
        Self {
            from_end: 0,
            receive_buffers: BUFFERS,
            max_payload: 0,
            missing: "console input: it needs a machine with virtio, and the tool to run it",
        }
    }

    pub fn output() -> Self {
        /// As for the input.
        // SAFETY: nothing else has a section of this name, and no code gives it a meaning.
        #[allow(unsafe_code)]
        #[cfg_attr(target_os = "none", unsafe(link_section = "rel4_output"))]
        static WRITES_OUTPUT: u8 = 1;

        core::hint::black_box(&WRITES_OUTPUT);
        Self {
            from_end: 1,
            receive_buffers: 1,
            max_payload: MAX_WRITE,
            missing: "console output: it needs a machine with virtio, and the tool to run it",
        }
    }
}

pub struct Driver {
    receive: Queue<BUFFERS>,
    transmit: Queue<2>,
    interrupt: Interrupt,
    /// `None` while the device has it.
    request: Option<DmaBuffer>,
    is_asking: bool,
    /// As much of the reply as has come.
    reply: Vec<u8>,
    _transport: Transport,
}

impl Driver {
    pub async fn open(port: Port) -> Result<Self> {
        let devices = virtio::find_all(virtio::CONSOLE).await?;
        let device = devices.iter().nth_back(port.from_end);
        let device = device.ok_or(Error::NotFound(port.missing))?;
        let mut transport = Transport::new(device)?;
        transport.negotiate(0)?;
        let mut receive = Queue::new(&mut transport, RECEIVE_QUEUE)?;
        let transmit = Queue::new(&mut transport, TRANSMIT_QUEUE)?;
        let interrupt = Interrupt::new(device).await?;
        let mut memory = DmaBuffer::new(port.receive_buffers * BUFFER_BYTES).await?;
        for _ in 0..port.receive_buffers {
            receive.push(memory.split_to(BUFFER_BYTES), 0, BUFFER_BYTES);
        }
        let request = DmaBuffer::new(size_of::<Request>() + port.max_payload).await?;
        transport.start();
        Ok(Self {
            receive,
            transmit,
            interrupt,
            request: Some(request),
            is_asking: false,
            reply: Vec::new(),
            _transport: transport,
        })
    }

    /// Whether a request has been sent whose reply nobody has taken.
    pub fn is_asking(&self) -> bool {
        self.is_asking
    }

    /// Sends a request and the bytes that it announces. The last one's reply must have been taken.
    /// If the future is dropped, nothing is sent.
    pub async fn ask(&mut self, request: Request, payload: &[u8]) -> Result<()> {
        let mut buffer = match self.request.take() {
            Some(buffer) => buffer,
            None => self.transmit.next(&mut self.interrupt).await?.buffer,
        };
        let (header, rest) = buffer.split_at_mut(size_of::<Request>());
        header.copy_from_slice(request.as_bytes());
        rest[..payload.len()].copy_from_slice(payload);
        (self.transmit).push(buffer, size_of::<Request>() + payload.len(), 0);
        self.transmit.notify();
        self.is_asking = true;
        Ok(())
    }

    /// Waits for the reply and the bytes that it announces. If the future is dropped, the next call gets them.
    pub async fn reply(&mut self) -> Result<(Reply, Vec<u8>)> {
        let reply = loop {
            if let Ok((reply, bytes)) = Reply::read_from_prefix(&self.reply)
                && bytes.len() >= reply.length()
            {
                break reply;
            }
            let used = self.receive.next(&mut self.interrupt).await?;
            self.reply.extend_from_slice(&used.buffer[..used.written]);
            self.receive.push(used.buffer, 0, BUFFER_BYTES);
        };
        self.is_asking = false;
        let mut bytes = mem::take(&mut self.reply);
        bytes.drain(..size_of::<Reply>());
        Ok((reply, bytes))
    }
}
