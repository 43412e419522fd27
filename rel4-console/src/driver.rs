//! The virtio-console device, over which the tool answers requests for input.

use crate::protocol::Ending;
use alloc::vec::Vec;
use core::mem;
use rel4::device::DmaBuffer;
use rel4::device::virtio::{self, Interrupt, Queue, Transport};
use rel4::{Error, Result};
use rel4_sys::tool::input::{Reply, Request};
use zerocopy::{FromBytes, IntoBytes};

const RECEIVE_QUEUE: u16 = 0;
const TRANSMIT_QUEUE: u16 = 1;

/// QEMU fills a buffer with at most this much.
const BUFFER_BYTES: usize = 4096;
const BUFFERS: usize = 16;
const READ_BYTES: usize = BUFFERS * BUFFER_BYTES - size_of::<Reply>();

/// The linker keeps it only in a program that opens the device, and the tool looks for its section.
// SAFETY: nothing else has a section of this name, and no code gives it a meaning.
#[allow(unsafe_code)]
#[cfg_attr(target_os = "none", unsafe(link_section = "rel4_input"))]
static READS_INPUT: u8 = 1;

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
    pub async fn open() -> Result<Self> {
        core::hint::black_box(&READS_INPUT);
        let devices = virtio::find_all(virtio::CONSOLE).await?;
        // The tool's is in a low slot, which the device tree lists after those of `qemu-arg`.
        let device = devices.last().ok_or(Error::NotFound(
            "console input: it needs a machine with virtio, and the tool to run it",
        ))?;
        let mut transport = Transport::new(device)?;
        transport.negotiate(0)?;
        let mut receive = Queue::new(&mut transport, RECEIVE_QUEUE)?;
        let transmit = Queue::new(&mut transport, TRANSMIT_QUEUE)?;
        let interrupt = Interrupt::new(device).await?;
        let mut memory = DmaBuffer::new(BUFFERS * BUFFER_BYTES).await?;
        for _ in 0..BUFFERS {
            receive.push(memory.split_to(BUFFER_BYTES), 0, BUFFER_BYTES);
        }
        let mut request = DmaBuffer::new(size_of::<Request>()).await?;
        let read = Request {
            command: Request::READ,
            argument: (READ_BYTES as u32).into(),
        };
        request.copy_from_slice(read.as_bytes());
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

    /// Has the tool read its input once. If the future is dropped, the next call gets that reply.
    pub async fn read(&mut self) -> Result<Result<Vec<u8>, Ending>> {
        if !self.is_asking {
            let request = match self.request.take() {
                Some(request) => request,
                None => self.transmit.next(&mut self.interrupt).await?.buffer,
            };
            self.transmit.push(request, size_of::<Request>(), 0);
            self.transmit.notify();
            self.is_asking = true;
        }
        let ending = loop {
            match Reply::read_from_prefix(&self.reply) {
                Ok((Reply::END, _)) => break Some(Ending::End),
                Ok((Reply::FAILED, _)) => break Some(Ending::Unreadable),
                Ok((Reply(length), bytes)) if bytes.len() >= length.get() as usize => break None,
                _ => {}
            }
            let used = self.receive.next(&mut self.interrupt).await?;
            self.reply.extend_from_slice(&used.buffer[..used.written]);
            self.receive.push(used.buffer, 0, BUFFER_BYTES);
        };
        self.is_asking = false;
        let mut bytes = mem::take(&mut self.reply);
        bytes.drain(..size_of::<Reply>());
        Ok(ending.map_or(Ok(bytes), Err))
    }
}
