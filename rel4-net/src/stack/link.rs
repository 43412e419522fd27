//! Above the driver: loopback for frames to this host, and for tests, injected faults and a tap.

use super::nic::{Frame, Nic};
use super::{NEVER, now};
use crate::Impairment;
use alloc::collections::VecDeque;
use alloc::vec::Vec;
use smoltcp::time::{Duration, Instant};
use smoltcp::wire::EthernetAddress;

const DELAY: Duration = Duration::from_millis(5);
/// A queue with this many frames drops further ones.
const QUEUE_LIMIT: usize = 1024;

pub enum Incoming {
    FromDevice(Frame),
    /// From another host, through a delay or a tap.
    Copied(Vec<u8>),
    Own(Vec<u8>),
}

impl Incoming {
    pub fn bytes(&mut self) -> &[u8] {
        match self {
            Self::FromDevice(frame) => frame.bytes(),
            Self::Copied(bytes) | Self::Own(bytes) => bytes,
        }
    }

    pub fn is_own(&self) -> bool {
        matches!(self, Self::Own(_))
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Direction {
    In,
    Out,
    Loopback,
}

struct Delayed {
    due: Instant,
    direction: Direction,
    bytes: Vec<u8>,
}

pub struct Link {
    pub nic: Nic,
    impairment: Impairment,
    /// Once a test has taken the device's place, the frames that it has yet to fetch.
    tapped: Option<VecDeque<Vec<u8>>>,
    /// There is neither an impairment nor a tap.
    is_plain: bool,
    random: fastrand::Rng,
    /// Incoming frames that are not in the device's buffers.
    copied: VecDeque<Incoming>,
    /// The two sources take turns.
    copy_is_next: bool,
    /// A frame has left `copied` since the last [`take_turn`](Self::take_turn).
    has_turn: bool,
    delayed: VecDeque<Delayed>,
}

impl Link {
    pub fn new(nic: Nic) -> Self {
        Self {
            nic,
            impairment: Impairment::NONE,
            tapped: None,
            is_plain: true,
            random: fastrand::Rng::with_seed(1),
            copied: VecDeque::new(),
            copy_is_next: false,
            has_turn: false,
            delayed: VecDeque::new(),
        }
    }

    #[inline]
    pub fn address(&self) -> EthernetAddress {
        EthernetAddress(self.nic.address)
    }

    pub fn inject(&mut self, frame: Vec<u8>) {
        self.queue_incoming(Incoming::Copied(frame));
    }

    pub fn impair(&mut self, impairment: Impairment) {
        self.impairment = impairment;
        self.is_plain = impairment == Impairment::NONE && self.tapped.is_none();
    }

    /// Cuts the device off. False if it was already.
    pub fn start_tap(&mut self) -> bool {
        let is_new = self.tapped.is_none();
        self.tapped.get_or_insert_default();
        self.is_plain = false;
        is_new
    }

    pub fn take_tapped(&mut self) -> Option<Vec<u8>> {
        self.tapped.as_mut()?.pop_front()
    }

    /// The next frame, to be given back to [`recycle`](Self::recycle).
    pub fn receive(&mut self) -> Option<Incoming> {
        self.copy_is_next ^= true;
        if !(self.copy_is_next && self.has_copies())
            && let Some(mut frame) = self.nic.receive()
        {
            if self.is_plain || self.tapped.is_none() && self.passes(frame.bytes(), Direction::In) {
                return Some(Incoming::FromDevice(frame));
            }
            self.nic.recycle(frame);
            return Some(Incoming::Copied(Vec::new()));
        }
        self.copied.pop_front().inspect(|_| self.has_turn = true)
    }

    pub fn recycle(&mut self, incoming: Incoming) {
        if let Incoming::FromDevice(frame) = incoming {
            self.nic.recycle(frame);
        }
    }

    pub fn has_copies(&self) -> bool {
        !self.copied.is_empty()
    }

    /// Whether datagrams for this host must wait, to leave room in the queue for TCP's segments.
    pub fn is_crowded(&self) -> bool {
        self.copied.len() > QUEUE_LIMIT / 2
    }

    /// Whether one datagram may join a crowded queue, which streams alone can keep crowded.
    pub fn take_turn(&mut self) -> bool {
        core::mem::take(&mut self.has_turn)
    }

    pub fn send(&mut self, mut frame: Frame, is_loopback: bool) {
        let direction = if is_loopback {
            Direction::Loopback
        } else {
            Direction::Out
        };
        match self.is_plain || self.passes(frame.bytes(), direction) {
            true if is_loopback => self.queue_incoming(Incoming::Own(frame.bytes().into())),
            true => return self.nic.send(frame),
            false => {}
        }
        self.nic.discard(frame);
    }

    fn queue_incoming(&mut self, frame: Incoming) {
        if self.copied.len() < QUEUE_LIMIT {
            self.copied.push_back(frame);
        }
    }

    /// Whether the frame goes on now. If not, it has been dropped or copied for later.
    #[cold]
    fn passes(&mut self, bytes: &[u8], direction: Direction) -> bool {
        if direction == Direction::Out
            && let Some(tapped) = &mut self.tapped
        {
            if tapped.len() < QUEUE_LIMIT {
                tapped.push_back(bytes.into());
            }
        } else if self.random.u8(..100) < self.impairment.loss || self.delayed.len() == QUEUE_LIMIT
        {
            self.nic.counts.dropped += 1;
        } else if self.random.u8(..100) < self.impairment.reordering {
            self.nic.counts.delayed += 1;
            self.delayed.push_back(Delayed {
                due: now() + DELAY,
                direction,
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
            if delayed.direction == Direction::In {
                self.inject(delayed.bytes);
            } else if delayed.direction == Direction::Loopback {
                self.queue_incoming(Incoming::Own(delayed.bytes));
            } else if self.nic.can_send() {
                let mut frame = self.nic.allocate(delayed.bytes.len());
                frame.bytes().copy_from_slice(&delayed.bytes);
                self.nic.send(frame);
            }
        }
    }
}
