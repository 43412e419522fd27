//! A virtqueue that owns the buffers that the device has.
//!
//! It does without event indices, under which `virtio-drivers` cannot turn interrupts off.
#![allow(unsafe_code)]

use super::{Device, Hal, Interrupt, Transport};
use crate::base::explain;
use crate::base::task::consume_budget;
use crate::device::DmaBuffer;
use crate::{Error, Resource, Result};
use alloc::boxed::Box;
use core::mem::{self, ManuallyDrop};
use core::sync::atomic::{Ordering::SeqCst, fence};
use virtio_drivers::queue::VirtQueue;
use virtio_drivers::transport::Transport as _;

/// A request that the device has finished.
#[derive(Debug)]
#[non_exhaustive]
pub struct Used {
    /// What [`Queue::push`] returned for it.
    pub token: usize,
    /// Its buffer.
    pub buffer: DmaBuffer,
    /// How many bytes the device wrote, at the start of the writable part.
    pub written: usize,
}

struct Request {
    buffer: DmaBuffer,
    readable: usize,
    writable: usize,
}

impl Request {
    /// Calls `use_parts` with the parts that the device reads and writes. It takes no empty one.
    #[inline(always)]
    fn with_parts<R>(
        &mut self,
        use_parts: impl for<'a> FnOnce(&'a [&'a [u8]], &'a mut [&'a mut [u8]]) -> R,
    ) -> R {
        let (readable, rest) = self.buffer.split_at_mut(self.readable);
        let writable = &mut rest[..self.writable];
        match (self.readable, self.writable) {
            (0, _) => use_parts(&[], &mut [writable]),
            (_, 0) => use_parts(&[readable], &mut []),
            _ => use_parts(&[readable], &mut [writable]),
        }
    }
}

/// What the device uses.
struct Shared<const SIZE: usize> {
    ring: VirtQueue<Hal, SIZE>,
    /// By token.
    requests: [Option<Request>; SIZE],
}

/// A queue of `SIZE` descriptors, which is a power of two. A request takes one for the part that the
/// device reads, and one for the part that it writes.
///
/// Dropping it resets the whole device, before the buffers in it are freed.
pub struct Queue<const SIZE: usize> {
    shared: ManuallyDrop<Box<Shared<SIZE>>>,
    device: Device,
    index: u16,
    unannounced: usize,
}

impl<const SIZE: usize> Queue<SIZE> {
    /// Sets up the device's queue of this number, with its interrupt off.
    pub fn new(transport: &mut Transport, index: u16) -> Result<Self> {
        if !transport.has_features() {
            return Err(Error::InvalidInput("a queue is made after `negotiate`"));
        }
        let most = transport.max_queue_size(index);
        let mut ring =
            VirtQueue::new(transport, index, false, false).map_err(|error| match error {
                virtio_drivers::Error::DmaError => Error::OutOf(Resource::Memory),
                virtio_drivers::Error::AlreadyUsed => {
                    Error::InvalidInput("the queue exists already")
                }
                _ => Error::InvalidInput(explain::with_details(
                    "the device has no such queue",
                    format_args!("the device's queue {index} has {most} descriptors, not {SIZE}"),
                )),
            })?;
        ring.set_dev_notify(false);
        let requests = [const { None }; SIZE];
        Ok(Self {
            shared: ManuallyDrop::new(Box::new(Shared { ring, requests })),
            device: transport.device.clone(),
            index,
            unannounced: 0,
        })
    }

    /// How many descriptors are free.
    #[inline]
    pub fn free(&self) -> usize {
        self.shared.ring.available_desc()
    }

    /// Adds a request: the device reads the first `readable` bytes of `buffer`, and may write the next
    /// `writable` ones. Returns a token below `SIZE`, which no other request in the queue has.
    /// The device may not look until [`notify`](Self::notify).
    ///
    /// # Panics
    /// If both parts are empty, the buffer is too short for them, or too few descriptors are [free](Self::free).
    #[inline(always)]
    pub fn push(&mut self, buffer: DmaBuffer, readable: usize, writable: usize) -> usize {
        let Shared { ring, requests } = &mut **self.shared;
        let mut request = Request {
            buffer,
            readable,
            writable,
        };
        // SAFETY: the buffer stays in `requests`, where nothing touches its bytes, until `pop` or until
        // the device has been reset.
        let token = request.with_parts(|inputs, outputs| unsafe { ring.add(inputs, outputs) });
        let token = usize::from(token.expect("the queue has descriptors for the request"));
        requests[token] = Some(request);
        self.unannounced += 1;
        token
    }

    /// How many requests were added since the last [`notify`](Self::notify).
    #[inline]
    pub fn unannounced(&self) -> usize {
        self.unannounced
    }

    /// Tells the device of new requests, unless it is looking already. Returns whether it did.
    #[inline]
    pub fn notify(&mut self) -> bool {
        if mem::take(&mut self.unannounced) == 0 {
            return false;
        }
        // The device asks for notifications, fences, and looks at the ring again.
        fence(SeqCst);
        let should_notify = self.shared.ring.should_notify();
        if should_notify {
            self.device.notify(self.index);
        }
        should_notify
    }

    /// Whether [`pop`](Self::pop) has a request to give.
    #[inline]
    pub fn can_pop(&self) -> bool {
        self.shared.ring.can_pop()
    }

    /// Takes a finished request, if there is one. They may finish in any order.
    #[inline(always)]
    pub fn pop(&mut self) -> Option<Used> {
        let Shared { ring, requests } = &mut **self.shared;
        let token = ring.peek_used()?;
        let request = requests.get_mut(usize::from(token)).and_then(Option::take);
        let mut request = request.expect("the device finishes only requests that it has");
        // SAFETY: `push` added these same parts under this token.
        let written =
            request.with_parts(|inputs, outputs| unsafe { ring.pop_used(token, inputs, outputs) });
        let written = written.expect("the device does not change what it has finished");
        Some(Used {
            token: token.into(),
            written: request.writable.min(written as usize),
            buffer: request.buffer,
        })
    }

    /// Has the device interrupt when it finishes a request. Returns false if one has finished already, for
    /// which no interrupt may come.
    #[inline]
    #[must_use]
    pub fn enable_interrupt(&mut self) -> bool {
        self.shared.ring.set_dev_notify(true);
        // The device publishes a request, fences, and reads this flag.
        fence(SeqCst);
        !self.can_pop()
    }

    /// Asks the device not to interrupt for this queue.
    #[inline]
    pub fn disable_interrupt(&mut self) {
        self.shared.ring.set_dev_notify(false);
    }

    /// Notifies the device, and waits for a finished request.
    ///
    /// # Dropping the future
    /// The requests stay in the queue.
    pub async fn next(&mut self, interrupt: &mut Interrupt) -> Result<Used> {
        self.notify();
        consume_budget().await;
        loop {
            if let Some(used) = self.pop() {
                return Ok(used);
            }
            if self.enable_interrupt() {
                interrupt.wait().await?;
            }
            self.disable_interrupt();
        }
    }
}

impl<const SIZE: usize> Drop for Queue<SIZE> {
    fn drop(&mut self) {
        // A device that does not confirm the reset may still write, so its memory is never reused.
        if self.device.reset() {
            // SAFETY: this is the last use of the field.
            unsafe { ManuallyDrop::drop(&mut self.shared) };
        }
    }
}
