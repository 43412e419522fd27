//! The hardware addresses of the link's hosts, and the packets that wait for one.
//!
//! Each neighbour has a timer and a queue of its own, so one that is dead holds up no other.

use super::NEVER;
use alloc::collections::{BTreeMap, BTreeSet, VecDeque};
use alloc::vec::Vec;
use core::net::IpAddr;
use smoltcp::time::{Duration, Instant};
use smoltcp::wire::EthernetAddress;

const MAX_NEIGHBOURS: usize = 1024;
/// For one neighbour: the device has buffers to send them at once.
const MAX_QUEUE: usize = 192;
/// For all neighbours together.
const MAX_WAITING: usize = 512;
/// After this long a neighbour is asked again. Its old address serves meanwhile.
const LIFETIME: Duration = Duration::from_secs(60);
const REQUESTS: u8 = 3;
const REQUEST_INTERVAL: Duration = Duration::from_secs(1);

struct Neighbour {
    hardware: Option<EthernetAddress>,
    /// When it expires, or while it is being asked, when the next request is due.
    until: Instant,
    /// Those that it has not answered. Above 0, it has a timer.
    requests: u8,
    waiting: VecDeque<Vec<u8>>,
}

#[derive(Default)]
pub struct Neighbours {
    entries: BTreeMap<IpAddr, Neighbour>,
    timers: BTreeSet<(Instant, IpAddr)>,
    waiting: usize,
}

pub struct Lookup {
    pub hardware: Option<EthernetAddress>,
    /// How long that may be used without another lookup.
    pub until: Instant,
    /// The caller is to send the first request.
    pub asks: bool,
}

impl Neighbours {
    pub fn look_up(&mut self, address: IpAddr, now: Instant) -> Lookup {
        let neighbour = self.entry(address, now);
        let asks = neighbour.requests == 0 && now >= neighbour.until;
        if asks {
            (neighbour.requests, neighbour.until) = (1, now + REQUEST_INTERVAL);
        }
        let (hardware, until) = (neighbour.hardware, neighbour.until);
        if asks {
            self.timers.insert((until, address));
        }
        Lookup {
            hardware,
            until,
            asks,
        }
    }

    fn entry(&mut self, address: IpAddr, now: Instant) -> &mut Neighbour {
        if self.entries.len() == MAX_NEIGHBOURS && !self.knows(address) {
            self.evict();
        }
        self.entries.entry(address).or_insert(Neighbour {
            hardware: None,
            until: now,
            requests: 0,
            waiting: VecDeque::new(),
        })
    }

    /// Takes the oldest of the larger group, so that neither unanswered requests nor unasked answers
    /// push out all of the other kind.
    fn evict(&mut self) {
        let is_asked = self.timers.len() > MAX_NEIGHBOURS / 2;
        let group = (self.entries.iter()).filter(|(_, of)| (of.requests != 0) == is_asked);
        if let Some((&oldest, _)) = group.min_by_key(|(_, of)| of.until) {
            self.remove(oldest);
        }
    }

    fn remove(&mut self, address: IpAddr) -> Option<Neighbour> {
        let neighbour = self.entries.remove(&address)?;
        self.timers.remove(&(neighbour.until, address));
        self.waiting -= neighbour.waiting.len();
        Some(neighbour)
    }

    pub fn knows(&self, address: IpAddr) -> bool {
        self.entries.contains_key(&address)
    }

    /// Keeps a packet for a neighbour that has been looked up.
    pub fn hold(&mut self, address: IpAddr, packet: Vec<u8>) {
        if self.waiting == MAX_WAITING {
            let queues = self.entries.values_mut().map(|of| &mut of.waiting);
            let longest = queues.max_by_key(|queue| queue.len());
            self.waiting -= usize::from(longest.and_then(VecDeque::pop_back).is_some());
        }
        if let Some(neighbour) = self.entries.get_mut(&address)
            && neighbour.waiting.len() < MAX_QUEUE
        {
            neighbour.waiting.push_back(packet);
            self.waiting += 1;
        }
    }

    /// Returns the packets that waited for it.
    pub fn learn(
        &mut self,
        address: IpAddr,
        hardware: EthernetAddress,
        now: Instant,
    ) -> VecDeque<Vec<u8>> {
        let before = self.remove(address);
        self.entry(address, now + LIFETIME).hardware = Some(hardware);
        before.map(|of| of.waiting).unwrap_or_default()
    }

    pub fn deadline(&self) -> Instant {
        self.timers.first().map_or(NEVER, |&(due, _)| due)
    }

    /// A neighbour to ask again. Those that have had all their requests go, with their packets.
    pub fn next_to_ask(&mut self, now: Instant) -> Option<IpAddr> {
        while self.deadline() <= now {
            let (_, address) = self.timers.pop_first()?;
            let neighbour = self.entries.get_mut(&address)?;
            if neighbour.requests < REQUESTS {
                neighbour.requests += 1;
                neighbour.until = now + REQUEST_INTERVAL;
                self.timers.insert((neighbour.until, address));
                return Some(address);
            }
            self.remove(address);
        }
        None
    }
}
