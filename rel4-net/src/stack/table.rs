//! The sockets: who owns each, and which one a frame is for.

use super::NEVER;
use super::datagrams::Datagrams;
use super::frame::Flow;
use super::stream::Stream;
use crate::ids::{Id, Ids};
use crate::protocol::{Flags, OpenError, Owner};
use crate::window::{Pipe, Window};
use alloc::boxed::Box;
use alloc::collections::BTreeMap;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::ops::RangeInclusive;
use smoltcp::time::Instant;

const EPHEMERAL_PORTS: RangeInclusive<u16> = 49152..=u16::MAX;

pub struct Listener {
    pub port: u16,
    pub backlog: usize,
    /// Connections that are not in the pipe yet.
    pub handshakes: usize,
}

pub enum Kind {
    Listener(Listener),
    Stream(Stream),
    Datagrams(Datagrams),
}

/// What leads a frame to a socket.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Port {
    Tcp(u16),
    Udp(u16),
}

pub struct Socket {
    pub owner: Owner,
    pub pipe: Pipe,
    pub kind: Kind,
    /// The application's flags as seen so far, and those that the stack has set on its behalf.
    pub latched: Flags,
    /// The last awaited position that was reported.
    pub reported: usize,
    pub due: Instant,
}

impl Socket {
    /// Whether it is only waiting out `TIME-WAIT`, and gives way to a new socket.
    pub fn is_reclaimable(&self) -> bool {
        self.latched.contains(Flags::CLOSED)
            && matches!(&self.kind, Kind::Stream(stream) if stream.is_over())
    }

    pub fn stream(&mut self) -> Option<&mut Stream> {
        match &mut self.kind {
            Kind::Stream(stream) => Some(stream),
            _ => None,
        }
    }

    pub fn abandon(&mut self) {
        self.latched |= Flags::CLOSED | Flags::ABORTED;
    }
}

pub struct Application {
    pub process: u64,
    pub window: Arc<Window>,
    pub sockets: Ids,
}

pub struct Table {
    sockets: Vec<Option<Box<Socket>>>,
    pub applications: BTreeMap<Owner, Application>,
    pub flows: BTreeMap<Flow, Id>,
    pub ports: BTreeMap<Port, Id>,
    random: fastrand::Rng,
}

impl Table {
    pub fn new(limit: usize, seed: u64) -> Self {
        Self {
            sockets: (0..limit).map(|_| None).collect(),
            applications: BTreeMap::new(),
            flows: BTreeMap::new(),
            ports: BTreeMap::new(),
            random: fastrand::Rng::with_seed(seed),
        }
    }

    pub fn get(&mut self, id: Id) -> Option<&mut Socket> {
        self.sockets.get_mut(id)?.as_deref_mut()
    }

    pub fn iter(&mut self) -> impl Iterator<Item = &mut Socket> {
        self.sockets.iter_mut().filter_map(Option::as_deref_mut)
    }

    /// `wanted` if it is free, or for 0 any port that is.
    pub fn free_port(&mut self, wanted: u16, port: fn(u16) -> Port) -> Result<u16, OpenError> {
        let is_taken = |number| self.ports.contains_key(&port(number));
        if wanted != 0 {
            return (!is_taken(wanted))
                .then_some(wanted)
                .ok_or(OpenError::PortInUse);
        }
        // There are far more ports than sockets.
        loop {
            let number = self.random.u16(EPHEMERAL_PORTS);
            if !is_taken(number) && self.flows.keys().all(|flow| flow.port() != number) {
                return Ok(number);
            }
        }
    }

    /// Adds a socket. `kind` runs only if there is room for one.
    pub fn add(&mut self, owner: Owner, kind: impl FnOnce() -> Kind) -> Result<Id, OpenError> {
        let id = match self.sockets.iter().position(Option::is_none) {
            Some(free) => free,
            None => {
                let reclaimable = self.iter().filter(|socket| socket.is_reclaimable());
                let oldest = reclaimable.min_by_key(|socket| socket.due);
                let id = oldest.ok_or(OpenError::OutOfSockets)?.pipe.id();
                self.remove(id);
                id
            }
        };
        let application = self
            .applications
            .get_mut(&owner)
            .ok_or(OpenError::NotAttached)?;
        application.sockets.insert(id);
        let kind = kind();
        match &kind {
            Kind::Listener(listener) => self.ports.insert(Port::Tcp(listener.port), id),
            Kind::Stream(stream) => self.flows.insert(stream.flow, id),
            Kind::Datagrams(datagrams) => self.ports.insert(Port::Udp(datagrams.port), id),
        };
        self.sockets[id] = Some(Box::new(Socket {
            owner,
            pipe: Pipe::open(&application.window, id),
            kind,
            latched: Flags::empty(),
            reported: 0,
            due: NEVER,
        }));
        Ok(id)
    }

    pub fn remove(&mut self, id: Id) {
        let Some(socket) = self.sockets[id].take() else {
            return;
        };
        if let Some(application) = self.applications.get_mut(&socket.owner) {
            application.sockets.remove(id);
        }
        self.ports.retain(|_, of| *of != id);
        // A newer connection may have taken over the flow.
        if let Kind::Stream(stream) = &socket.kind
            && self.flows.get(&stream.flow) == Some(&id)
        {
            self.flows.remove(&stream.flow);
        }
    }
}
