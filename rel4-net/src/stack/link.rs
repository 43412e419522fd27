//! Between smoltcp and the driver: loopback for frames to this host, and injected faults.

use super::frame::is_for_sender;
use super::nic::{Frame, Nic};
use super::{NEVER, now};
use crate::Impairment;
use alloc::collections::VecDeque;
use alloc::vec::Vec;
use smoltcp::time::{Duration, Instant};

const DELAY: Duration = Duration::from_millis(5);
/// A queue with this many frames drops further ones.
const QUEUE_LIMIT: usize = 1024;

pub enum Incoming {
    FromDevice(Frame),
    Copied(Vec<u8>),
}

impl Incoming {
    pub fn bytes(&mut self) -> &[u8] {
        match self {
            Self::FromDevice(frame) => frame.bytes(),
            Self::Copied(bytes) => bytes,
        }
    }
}

struct Delayed {
    due: Instant,
    is_incoming: bool,
    bytes: Vec<u8>,
}

pub struct Link {
    pub nic: Nic,
    pub impairment: Impairment,
    random: fastrand::Rng,
    /// Incoming frames that are not in the device's buffers.
    copied: VecDeque<Vec<u8>>,
    /// The two sources take turns.
    copy_is_next: bool,
    delayed: VecDeque<Delayed>,
}

impl Link {
    pub fn new(nic: Nic) -> Self {
        Self {
            nic,
            impairment: Impairment::NONE,
            random: fastrand::Rng::with_seed(1),
            copied: VecDeque::new(),
            copy_is_next: false,
            delayed: VecDeque::new(),
        }
    }

    /// The next frame, to be given back to [`recycle`](Self::recycle).
    pub fn receive(&mut self) -> Option<Incoming> {
        self.copy_is_next ^= true;
        if !(self.copy_is_next && self.has_copies())
            && let Some(mut frame) = self.nic.receive()
        {
            if self.passes(frame.bytes(), true) {
                return Some(Incoming::FromDevice(frame));
            }
            self.nic.recycle(frame);
            return Some(Incoming::Copied(Vec::new()));
        }
        self.copied.pop_front().map(Incoming::Copied)
    }

    pub fn recycle(&mut self, incoming: Incoming) {
        if let Incoming::FromDevice(frame) = incoming {
            self.nic.recycle(frame);
        }
    }

    pub fn has_copies(&self) -> bool {
        !self.copied.is_empty()
    }

    pub fn send(&mut self, mut frame: Frame) {
        let is_loopback = is_for_sender(frame.bytes());
        match self.passes(frame.bytes(), is_loopback) {
            true if is_loopback => self.queue_incoming(frame.bytes().into()),
            true => return self.nic.send(frame),
            false => {}
        }
        self.nic.discard(frame);
    }

    fn queue_incoming(&mut self, bytes: Vec<u8>) {
        if self.copied.len() < QUEUE_LIMIT {
            self.copied.push_back(bytes);
        }
    }

    /// Whether the frame goes on now. If not, it has been dropped or copied for later.
    #[inline]
    fn passes(&mut self, bytes: &[u8], is_incoming: bool) -> bool {
        self.impairment == Impairment::NONE || self.passes_impairment(bytes, is_incoming)
    }

    #[cold]
    fn passes_impairment(&mut self, bytes: &[u8], is_incoming: bool) -> bool {
        if self.random.u8(..100) < self.impairment.loss || self.delayed.len() == QUEUE_LIMIT {
            self.nic.counts.dropped += 1;
        } else if self.random.u8(..100) < self.impairment.reordering {
            self.nic.counts.delayed += 1;
            self.delayed.push_back(Delayed {
                due: now() + DELAY,
                is_incoming,
                bytes: bytes.into(),
            });
        } else {
            return true;
        }
        false
    }

    /// When [`release_delayed`](Self::release_delayed) has something to do.
    pub fn deadline(&self) -> Instant {
        self.delayed.front().map_or(NEVER, |delayed| delayed.due)
    }

    pub fn release_delayed(&mut self, now: Instant) {
        while let Some(delayed) = self.delayed.pop_front_if(|delayed| delayed.due <= now) {
            if delayed.is_incoming {
                self.queue_incoming(delayed.bytes);
            } else if self.nic.can_send() {
                let mut frame = self.nic.allocate(delayed.bytes.len());
                frame.bytes().copy_from_slice(&delayed.bytes);
                self.nic.send(frame);
            }
        }
    }
}
