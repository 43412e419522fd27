//! What applications ask for.

use super::Engine;
use crate::address::{can_reach, canonical};
use crate::ids::{Id, Ids};
use crate::options::Options;
use crate::protocol::{Flags, MAX_BACKLOG, Open, OpenError, Opened, Owner, Token, until};
use crate::stack::Key;
use crate::stack::datagrams::Datagrams;
use crate::stack::dhcp::Dhcp;
use crate::stack::packet::Flow;
use crate::stack::slaac::Slaac;
use crate::stack::stream::Stream;
use crate::stack::table::{Application, Expendable, Kind, Listener};
use crate::window::Window;
use crate::{Impairment, Status};
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::net::{IpAddr, Ipv6Addr, SocketAddr};
use rel4::ipc::Caller;

/// The ephemeral ports are those that have these bits: from 49152 on.
const FIRST_EPHEMERAL: u16 = 0xc000;

/// Applications, and the changes that they and the stack tell each other.
impl Engine {
    pub fn attach(&mut self, caller: Caller, window: Arc<Window>) {
        let application = Application::new(caller.process, window);
        (self.table.applications).insert(caller.connection, application);
    }

    pub fn is_attached(&self, owner: Owner) -> bool {
        self.table.applications.contains_key(&owner)
    }

    /// Resets the sockets that a departed application has left open. Those it closed end as usual.
    pub fn depart(&mut self, owner: Owner) {
        self.wire.ethernet.now = crate::stack::now();
        // First, so that other listeners can take the connections that these have not accepted.
        for key in self.keys_of(owner) {
            if self
                .table
                .get(key)
                .is_some_and(|socket| socket.listener().is_some())
            {
                self.close_listener(key);
            }
        }
        for key in self.keys_of(owner) {
            let socket = self.table.get(key).expect("its owner's set is exact");
            if !socket.requested().contains(Flags::CLOSED) {
                socket.abandon();
            }
            self.marks.add(key);
        }
        self.table.remove_application(owner);
    }

    fn keys_of(&self, owner: Owner) -> Vec<Key> {
        let application = self.table.applications.get(&owner).into_iter();
        Vec::from_iter(application.flat_map(|own| own.sockets.clone().map(|id| own.key(id))))
    }

    /// Marks those of `ids` that are the owner's. False if it is no application of `process`.
    pub fn mark(&mut self, process: u64, owner: Owner, mut ids: Ids) -> bool {
        let application = self.table.applications.get(&owner);
        let Some(application) = application.filter(|of| of.process == process) else {
            return false;
        };
        (ids.take_common(&application.sockets)).for_each(|id| self.marks.add(application.key(id)));
        true
    }

    /// Marks one socket, if the owner has it.
    pub fn mark_one(&mut self, owner: Owner, id: Id) -> Option<Key> {
        self.table
            .key(owner, id)
            .inspect(|&key| self.marks.add(key))
    }

    pub fn take_events(&mut self, owner: Owner) -> Ids {
        let application = self.table.applications.get_mut(&owner);
        application.map_or_else(Ids::default, |own| core::mem::take(&mut own.events))
    }

    /// Takes the events of all applications.
    pub fn take_all_events(&mut self, keys: &mut Vec<Key>) {
        for own in self.table.applications.values_mut() {
            while let Some(id) = own.events.next() {
                keys.push(own.key(id));
            }
        }
    }

    /// Whether a blocking call about the socket is to be answered. `None` if the socket has gone.
    pub fn has_reached(&mut self, key: Key, condition: usize) -> Option<bool> {
        let socket = self.table.get(key)?;
        let (pipe, flags) = (&socket.pipe, socket.pipe.flags());
        (!socket.latched.contains(Flags::CLOSED)).then(|| match condition {
            until::READABLE => pipe.unread() != 0 || flags.contains(Flags::ENDED),
            until::TAKEN => pipe.readable() == 0 || flags.intersects(Flags::FAILED),
            _ => true,
        })
    }
}

/// Opening sockets, and handing them on.
impl Engine {
    pub fn open(&mut self, owner: Owner, open: Open) -> Result<Opened, OpenError> {
        let process = self.table.process(owner)?;
        self.finish_closing(process);
        let (kind, local, peer) = match open {
            Open::Detached(token) => return self.claim(owner, token),
            Open::Listener { local, backlog } => {
                let is_taken = |engine: &Self, port| engine.table.listeners.contains_key(&port);
                let local = self.bind(local, is_taken)?;
                let listener = Listener::new(local, backlog.min(MAX_BACKLOG), None);
                (Kind::Listener(listener), local, local)
            }
            Open::Shared(token) => {
                let mut listeners = self.table.iter().filter_map(|(_, of)| of.listener());
                let first = listeners.find(|of| of.token == Some(token));
                let &mut Listener { local, backlog, .. } = first.ok_or(OpenError::Unknown)?;
                (
                    Kind::Listener(Listener::new(local, backlog, Some(token))),
                    local,
                    local,
                )
            }
            Open::Stream { peer } => self.connect((Ipv6Addr::UNSPECIFIED, 0).into(), peer)?,
            Open::StreamFrom { local, peer } => self.connect(local, peer)?,
            Open::Datagrams { local } => {
                let is_taken = |engine: &Self, port| engine.table.udp_ports.contains_key(&port);
                let local = self.bind(local, is_taken)?;
                (Kind::Datagrams(Datagrams::new(local)), local, local)
            }
        };
        self.table.make_room(process, self.wire.now())?;
        let (key, socket) = self.table.add(owner, kind, Options::default());
        self.marks.add(key);
        let id = socket.pipe.id();
        Ok(Opened { id, local, peer })
    }

    /// The sockets that the process closed just before give up their ports and their room, whether or not
    /// it has named them yet.
    fn finish_closing(&mut self, process: u64) {
        for (key, socket) in self.table.iter().filter(|(_, of)| of.process == process) {
            if (socket.pipe.peer_flags() - socket.latched).contains(Flags::CLOSED) {
                self.marks.add(key);
            }
        }
        self.poll();
    }

    /// Checks a socket's own address, and picks its port if that is 0.
    fn bind(
        &mut self,
        local: SocketAddr,
        is_taken: impl Fn(&Self, u16) -> bool,
    ) -> Result<SocketAddr, OpenError> {
        let (address, mut port) = (local.ip().to_canonical(), local.port());
        if !address.is_unspecified() && !self.wire.addresses().has(address) {
            return Err(OpenError::Unaddressable);
        }
        if port != 0 && is_taken(self, port) {
            return Err(OpenError::PortInUse);
        }
        // There are far more ports than sockets. The peers' count too, since a peer may be this host.
        while port == 0 {
            let drawn = self.wire.random.number() as u16 | FIRST_EPHEMERAL;
            if !is_taken(self, drawn) && !self.table.flows.keys().any(|flow| flow.has_port(drawn)) {
                port = drawn;
            }
        }
        Ok(SocketAddr::new(address, port))
    }

    /// The address that a connection to `peer` comes from, if the socket that is bound to `bound` can make one.
    fn source(&self, bound: IpAddr, peer: IpAddr) -> Option<IpAddr> {
        let addresses = self.wire.addresses();
        addresses
            .next_hop(peer)
            .filter(|_| addresses.is_host(peer))?;
        if bound.is_unspecified() {
            return addresses
                .source_for(peer)
                .filter(|_| can_reach(bound, peer));
        }
        let stays_within = !bound.is_loopback() || addresses.has(peer);
        (can_reach(bound, peer) && stays_within).then_some(bound)
    }

    /// Returns the stream with its two addresses.
    fn connect(
        &mut self,
        local: SocketAddr,
        peer: SocketAddr,
    ) -> Result<(Kind, SocketAddr, SocketAddr), OpenError> {
        let (local, peer) = (canonical(local), canonical(peer));
        let source = self
            .source(local.ip(), peer.ip())
            .ok_or(OpenError::Unaddressable)?;
        // With the peer's port, a connection to this host would meet itself.
        let is_to_itself = |port| port == peer.port() && (local.port() == 0 || source == peer.ip());
        let is_taken = |engine: &Self, port| {
            let flow = Flow::new(SocketAddr::new(source, port), peer);
            is_to_itself(port)
                || engine.table.listeners.contains_key(&port)
                || engine.table.flows.contains_key(&flow)
        };
        let flow = Flow::new(
            self.bind(SocketAddr::new(source, local.port()), is_taken)?,
            peer,
        );
        let bytes = self.table.buffer_bytes(flow);
        let stream = Stream::connect(flow, bytes, self.timeout, &mut self.wire);
        let stream = stream.ok_or(OpenError::Unaddressable)?;
        Ok((Kind::Stream(stream), flow.local(), flow.peer()))
    }

    pub fn detach(&mut self, owner: Owner, id: Id) -> Result<Token, OpenError> {
        let key = self.table.key(owner, id).ok_or(OpenError::Unknown)?;
        let socket = self.table.get(key).ok_or(OpenError::Unknown)?;
        let is_open = !socket
            .requested()
            .intersects(Flags::CLOSED | Flags::ABORTED);
        let stream = socket
            .stream()
            .filter(|of| is_open && of.handshake().is_none());
        stream.ok_or(OpenError::Unknown)?.origin = None;
        self.table.withdraw(key)?;
        let (token, until) = (self.wire.random.token(), crate::stack::now() + self.timeout);
        self.table.detached.insert(token, (key, until));
        self.next_sweep = self.next_sweep.min(until);
        self.marks.add(key);
        Ok(token)
    }

    fn claim(&mut self, owner: Owner, token: Token) -> Result<Opened, OpenError> {
        let &(key, _) = self.table.detached.get(&token).ok_or(OpenError::Unknown)?;
        self.table.transfer(key, owner, self.wire.now())?;
        self.table.detached.remove(&token);
        self.marks.add(key);
        let socket = self.table.get(key).expect("it has just moved");
        let flow = socket.stream().expect("only streams are detached").flow;
        Ok(Opened {
            id: socket.pipe.id(),
            local: flow.local(),
            peer: flow.peer(),
        })
    }

    pub fn share(&mut self, owner: Owner, id: Id) -> Option<Token> {
        let listener = self.table.get(self.table.key(owner, id)?)?.listener()?;
        Some(
            *listener
                .token
                .get_or_insert_with(|| self.wire.random.token()),
        )
    }

    pub fn connect_to(&mut self, owner: Owner, id: Id, peer: SocketAddr) -> Option<IpAddr> {
        let socket = self.table.get(self.table.key(owner, id)?)?.datagrams()?;
        let source = (socket.source_for(peer.ip(), &self.wire)).filter(|_| peer.port() != 0)?;
        socket.peer = Some(peer);
        Some(source)
    }
}

/// The stack as a whole.
impl Engine {
    pub fn status(&mut self) -> Status {
        let now = self.wire.now();
        let reasons = self.table.iter().map(|(_, socket)| socket.expendable(now));
        let open =
            reasons.filter(|reason| matches!(reason, None | Some(Expendable::StaleHandshake)));
        Status {
            sockets: open.count(),
            address: self.wire.addresses().v4.map(|own| own.address()),
            ..self.link().nic.counts
        }
    }

    pub fn addresses(&mut self) -> Vec<IpAddr> {
        Vec::from_iter(
            self.wire
                .addresses()
                .external()
                .map(|own| own.address().into()),
        )
    }

    pub fn dns_servers(&mut self) -> Vec<IpAddr> {
        match &self.dhcp {
            Some(dhcp) if self.dns_servers.is_empty() => dhcp.dns_servers.clone(),
            _ => self.dns_servers.clone(),
        }
    }

    pub fn impair(&mut self, impairment: Impairment) -> rel4::Result<()> {
        if !self.allows_impairment {
            return Err(rel4::Error::Denied);
        }
        self.link().impair(impairment);
        Ok(())
    }

    pub fn tap(&mut self, frame: Option<Vec<u8>>) -> rel4::Result<Option<Vec<u8>>> {
        if !self.allows_impairment {
            return Err(rel4::Error::Denied);
        }
        if self.link().start_tap() {
            // Nothing that was learnt on the device's link holds on this one.
            self.wire.ethernet.forget_neighbours();
            self.dhcp = self.dhcp.take().map(|_| Dhcp::new(&mut self.wire));
            self.slaac = self.slaac.take().map(|_| Slaac::new());
            self.next_sweep = self.wire.now();
        }
        frame
            .into_iter()
            .for_each(|frame| self.link().inject(frame));
        self.poll();
        Ok(self.link().take_tapped())
    }
}
