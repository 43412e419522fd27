//! The sockets: who has each, and which one a packet is for.

use super::allowance::Charge;
use super::datagrams::Datagrams;
use super::packet::Flow;
use super::quota::{DEPARTED, Quota};
use super::stream::{BUFFER_BYTES, LARGE_BUFFER_BYTES, Stream, extra_bytes};
use super::{Key, NEVER};
use crate::MAX_SOCKETS;
use crate::ids::{Id, Ids};
use crate::options::Options;
use crate::protocol::{Flags, OpenError, Owner, Token};
use crate::window::{Pipe, Window};
use alloc::boxed::Box;
use alloc::collections::{BTreeMap, VecDeque};
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::net::SocketAddr;
use slab::Slab;
use smoltcp::time::{Duration, Instant};

/// A handshake that has taken this long is suspected of being abandoned. It is less than the second
/// after which a peer that got no answer tries again.
pub const STALE: Duration = Duration::from_millis(500);
/// Below this many sockets, a new stream may get large buffers.
const FEW_SOCKETS: usize = 32;

pub struct Listener {
    pub local: SocketAddr,
    pub backlog: usize,
    /// Connections that are not in the pipe yet, the oldest first.
    pub handshakes: VecDeque<Key>,
    /// When it last saw a handshake that was stale or had failed.
    pub last_abandoned: Option<Instant>,
    /// That of all the port's listeners, once one has been shared.
    pub token: Option<Token>,
}

impl Listener {
    pub fn new(local: SocketAddr, backlog: usize, token: Option<Token>) -> Self {
        Self {
            local,
            backlog,
            handshakes: VecDeque::new(),
            last_abandoned: None,
            token,
        }
    }

    /// Whether it has seen an abandoned handshake `within` this time.
    pub fn has_doubts(&self, now: Instant, within: Duration) -> bool {
        self.last_abandoned.is_some_and(|then| now < then + within)
    }
}

pub enum Kind {
    Listener(Listener),
    Stream(Stream),
    Datagrams(Datagrams),
}

pub struct Socket {
    /// The application whose window has its pipe, if that is not a private one.
    pub owner: Option<Owner>,
    /// The one whose quota it counts against.
    pub process: u64,
    pub charge: Charge,
    pub pipe: Pipe,
    pub kind: Kind,
    /// The application's flags as seen so far, and those that the stack has set on its behalf.
    pub latched: Flags,
    /// The last awaited position that was reported.
    pub reported: usize,
    pub due: Instant,
}

/// Why a socket gives way to a new one, from the least loss to the most.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub enum Expendable {
    TimeWait,
    StaleHandshake,
    Overdue,
}

impl Socket {
    pub fn expendable(&self, now: Instant) -> Option<Expendable> {
        let Kind::Stream(stream) = &self.kind else {
            return None;
        };
        if self.latched.contains(Flags::CLOSED) && stream.is_over() {
            Some(Expendable::TimeWait)
        } else if stream.handshake().is_some_and(|of| now >= of.since + STALE) {
            Some(Expendable::StaleHandshake)
        } else {
            stream.is_overdue.then_some(Expendable::Overdue)
        }
    }

    pub fn stream(&mut self) -> Option<&mut Stream> {
        match &mut self.kind {
            Kind::Stream(stream) => Some(stream),
            _ => None,
        }
    }

    pub fn listener(&mut self) -> Option<&mut Listener> {
        match &mut self.kind {
            Kind::Listener(listener) => Some(listener),
            _ => None,
        }
    }

    pub fn datagrams(&mut self) -> Option<&mut Datagrams> {
        match &mut self.kind {
            Kind::Datagrams(datagrams) => Some(datagrams),
            _ => None,
        }
    }

    /// The flags that the application has raised by now.
    #[inline]
    pub fn requested(&mut self) -> Flags {
        self.latched |= self.pipe.peer_flags();
        self.latched
    }

    pub fn abandon(&mut self) {
        self.latched |= Flags::CLOSED | Flags::ABORTED;
    }
}

pub struct Application {
    pub process: u64,
    window: Arc<Window>,
    pub sockets: Ids,
    /// Those that have changed since it was last told.
    pub events: Ids,
    keys: Box<[u16; MAX_SOCKETS]>,
}

impl Application {
    pub fn new(process: u64, window: Arc<Window>) -> Self {
        Self {
            process,
            window,
            sockets: Ids::default(),
            events: Ids::default(),
            keys: Box::new([0; _]),
        }
    }

    /// Of one of its sockets.
    #[inline]
    pub fn key(&self, id: Id) -> Key {
        self.keys[id].into()
    }

    fn place(&mut self, key: Key) -> Id {
        let id = (self.sockets.first_free()).expect("a window has room for its process's quota");
        self.sockets.insert(id);
        self.keys[id] = key as u16;
        id
    }
}

pub struct Table {
    sockets: Slab<Box<Socket>>,
    quota: Quota,
    /// The sockets that are charged to [`DEPARTED`], those that were left first at the front.
    departed: VecDeque<Key>,
    pub applications: BTreeMap<Owner, Application>,
    pub flows: BTreeMap<Flow, Key>,
    /// For each port, its listeners in the order of their turns.
    pub listeners: BTreeMap<u16, VecDeque<Key>>,
    pub udp_ports: BTreeMap<u16, Key>,
    /// The streams that wait to be attached, and until when.
    pub detached: BTreeMap<Token, (Key, Instant)>,
}

impl Table {
    pub fn new(limit: Option<usize>) -> Self {
        Self {
            sockets: Slab::new(),
            quota: Quota::new(limit),
            departed: VecDeque::new(),
            applications: BTreeMap::new(),
            flows: BTreeMap::new(),
            listeners: BTreeMap::new(),
            udp_ports: BTreeMap::new(),
            detached: BTreeMap::new(),
        }
    }

    #[inline]
    pub fn get(&mut self, key: Key) -> Option<&mut Socket> {
        self.sockets.get_mut(key).map(Box::as_mut)
    }

    /// For a new stream. One within the host has no delay to cover, and its larger window would only
    /// crowd the loopback queue.
    pub fn buffer_bytes(&self, flow: Flow) -> usize {
        let is_large = self.sockets.len() < FEW_SOCKETS
            && !flow.is_internal()
            && (self.quota.allowance.buffers).has_room_for(extra_bytes(LARGE_BUFFER_BYTES));
        match is_large {
            true => LARGE_BUFFER_BYTES,
            false => BUFFER_BYTES,
        }
    }

    pub fn iter(&mut self) -> impl Iterator<Item = (Key, &mut Socket)> {
        (self.sockets.iter_mut()).map(|(key, socket)| (key, socket.as_mut()))
    }

    /// That of the owner's socket `id`.
    pub fn key(&self, owner: Owner, id: Id) -> Option<Key> {
        let application = self.applications.get(&owner)?;
        (application.sockets.contains(id)).then(|| application.key(id))
    }

    pub fn process(&self, owner: Owner) -> Result<u64, OpenError> {
        Ok((self
            .applications
            .get(&owner)
            .ok_or(OpenError::NotAttached)?)
        .process)
    }

    /// Notes that a socket has changed, for its application.
    #[inline]
    pub fn report(&mut self, owner: Option<Owner>, id: Id) {
        if let Some(application) = owner.and_then(|owner| self.applications.get_mut(&owner)) {
            application.events.insert(id);
        }
    }

    /// Forgets an application. If it was its process's last, that process's sockets go to [`DEPARTED`].
    pub fn remove_application(&mut self, owner: Owner) {
        let Some(Application { process, .. }) = self.applications.remove(&owner) else {
            return;
        };
        if self.applications.values().any(|of| of.process == process) {
            return;
        }
        for (key, socket) in (self.sockets.iter_mut()).filter(|(_, of)| of.process == process) {
            socket.process = DEPARTED;
            socket
                .charge
                .move_to(self.quota.allowance.account(DEPARTED));
            self.quota.refund(process);
            self.quota.charge(DEPARTED);
            self.departed.push_back(key);
        }
    }

    /// Removes expendable sockets, and then those of departed processes, until the process may have another.
    pub fn make_room(&mut self, process: u64, now: Instant) -> Result<(), OpenError> {
        self.make_room_sparing(None, process, now)
    }

    fn make_room_sparing(
        &mut self,
        spared: Option<Key>,
        process: u64,
        now: Instant,
    ) -> Result<(), OpenError> {
        while !self.quota.has_room_for(process) {
            let (held, is_at_limit) =
                (self.quota.held_by(process), self.quota.is_at_limit(process));
            let candidates = self.sockets.iter().filter_map(|(key, socket)| {
                let reason = socket.expendable(now)?;
                let is_fair =
                    || reason == Expendable::TimeWait || self.quota.held_by(socket.process) > held;
                let helps = socket.process == process || !is_at_limit && is_fair();
                helps.then_some((reason, socket.due, key))
            });
            let key = candidates.min().map(|(_, _, key)| key).or_else(|| {
                let oldest = self.departed.iter().copied().find(|&of| Some(of) != spared);
                oldest.filter(|_| self.quota.is_under_share(process))
            });
            self.remove(key.ok_or(OpenError::OutOfSockets)?);
        }
        Ok(())
    }

    /// Adds a socket of an attached application, for whose process there is room.
    pub fn add(&mut self, owner: Owner, mut kind: Kind, options: Options) -> (Key, &mut Socket) {
        let application = self.applications.get_mut(&owner).expect("it is attached");
        let key = self.sockets.vacant_key();
        match &kind {
            Kind::Listener(of) => {
                (self.listeners.entry(of.local.port()).or_default()).push_back(key)
            }
            Kind::Stream(stream) => _ = self.flows.insert(stream.flow, key),
            Kind::Datagrams(of) => _ = self.udp_ports.insert(of.local.port(), key),
        }
        let buffers = match &mut kind {
            Kind::Stream(stream) => extra_bytes(stream.buffer_bytes()),
            _ => 0,
        };
        let id = application.place(key);
        self.quota.charge(application.process);
        self.sockets.insert(Box::new(Socket {
            owner: Some(owner),
            process: application.process,
            charge: self.quota.allowance.charge(application.process, buffers),
            pipe: Pipe::open(&application.window, id, Flags::empty(), options),
            kind,
            latched: Flags::empty(),
            reported: 0,
            due: NEVER,
        }));
        (key, &mut self.sockets[key])
    }

    /// Moves a socket to a private window. Its last owner can then neither read nor change it.
    pub fn withdraw(&mut self, key: Key) -> Result<(), OpenError> {
        while self.sockets[key].prepare_move().is_none() {
            // The streams of departed processes give way to a process that has less than they have, and
            // to one of their own that was left later.
            let process = self.sockets[key].process;
            let mut held = |process| self.quota.allowance.account(process).held();
            let gives_way = process == DEPARTED || held(DEPARTED) > held(process);
            let mut earlier = self.departed.iter().copied().take_while(|&of| of != key);
            let oldest = earlier.find(|&of| self.sockets[of].charge.bytes() != 0);
            let oldest = oldest.filter(|_| gives_way);
            self.remove(oldest.ok_or(OpenError::TooMuchUnsent)?);
        }
        self.vacate(key);
        self.sockets[key].move_to(&Window::private(), 0, None);
        Ok(())
    }

    /// Moves a socket, which must not be expendable, to an application's window and quota.
    pub fn transfer(&mut self, key: Key, owner: Owner, now: Instant) -> Result<(), OpenError> {
        let process = self.process(owner)?;
        let last = self.sockets[key].process;
        if last != process {
            // No stream gives way for its bytes unless there is room for the socket too.
            self.in_way_of_charge(key, process, now)?;
            // First, since the move adds nothing to the total.
            self.quota.refund(last);
            let room = self.make_room_sparing(Some(key), process, now);
            self.quota.charge(if room.is_ok() { process } else { last });
            room?;
            for other in self.in_way_of_charge(key, process, now)? {
                self.remove(other);
            }
            self.sockets[key].process = process;
            let account = self.quota.allowance.account(process);
            self.sockets[key].charge.move_to(account);
            self.departed.retain(|&of| of != key);
        }
        self.vacate(key);
        let application = self.applications.get_mut(&owner).expect("it is attached");
        let id = application.place(key);
        self.sockets[key].move_to(&application.window, id, Some(owner));
        Ok(())
    }

    /// The streams that must go before the process can take over the socket's charge: its overdue ones, and then
    /// those of departed processes. Detached ones stay, since the process may be about to attach them.
    fn in_way_of_charge(
        &mut self,
        key: Key,
        process: u64,
        now: Instant,
    ) -> Result<Vec<Key>, OpenError> {
        let account = self.quota.allowance.account(process);
        let mut shortfall = self.sockets[key].charge.shortfall_in(&account);
        let overdue = self.sockets.iter().filter(|(_, socket)| {
            socket.process == process && socket.expendable(now) == Some(Expendable::Overdue)
        });
        // Its own bytes count twice: it then holds less, and more is free.
        let overdue = overdue.map(|(of, socket)| (of, 2 * socket.charge.bytes()));
        let departed = (self.departed.iter()).map(|&of| (of, self.sockets[of].charge.bytes()));
        let is_detached = |key| self.detached.values().any(|&(of, _)| of == key);
        let mut candidates = (overdue.chain(departed))
            .filter(|&(of, gain)| of != key && gain != 0 && !is_detached(of));
        let mut chosen = Vec::new();
        while shortfall != 0 {
            let (of, gain) = candidates.next().ok_or(OpenError::OutOfSockets)?;
            shortfall = shortfall.saturating_sub(gain);
            chosen.push(of);
        }
        Ok(chosen)
    }

    fn vacate(&mut self, key: Key) {
        let socket = &self.sockets[key];
        if let Some(application) = socket
            .owner
            .and_then(|owner| self.applications.get_mut(&owner))
        {
            application.sockets.remove(socket.pipe.id());
        }
    }

    /// Takes a connection off its listener's list of handshakes, and returns the listener.
    pub fn end_handshake(&mut self, key: Key) -> Option<&mut Socket> {
        let origin = self.get(key)?.stream()?.handshake()?;
        let socket = self.get(origin.listener)?;
        socket.listener()?.handshakes.retain(|&of| of != key);
        Some(socket)
    }

    pub fn remove(&mut self, key: Key) {
        self.end_handshake(key);
        self.vacate(key);
        let socket = self.sockets.remove(key);
        socket.pipe.clear();
        self.quota.refund(socket.process);
        if socket.process == DEPARTED {
            self.departed.retain(|&of| of != key);
            self.detached.retain(|_, &mut (of, _)| of != key);
        }
        match &socket.kind {
            Kind::Listener(listener) => {
                let port = listener.local.port();
                let others = self.listeners.entry(port).or_default();
                others.retain(|&of| of != key);
                if others.is_empty() {
                    self.listeners.remove(&port);
                }
            }
            // A newer connection may have taken over the flow.
            Kind::Stream(stream) if self.flows.get(&stream.flow) != Some(&key) => {}
            Kind::Stream(stream) => _ = self.flows.remove(&stream.flow),
            Kind::Datagrams(datagrams) => _ = self.udp_ports.remove(&datagrams.local.port()),
        }
    }
}

impl Socket {
    fn prepare_move(&mut self) -> Option<()> {
        match &mut self.kind {
            Kind::Stream(stream) => stream.prepare_move(&self.pipe, &mut self.charge),
            _ => Some(()),
        }
    }

    fn move_to(&mut self, window: &Arc<Window>, id: Id, owner: Option<Owner>) {
        self.pipe = self.pipe.moved(window, id, self.latched & Flags::FINISHED);
        (self.owner, self.reported) = (owner, 0);
    }
}
