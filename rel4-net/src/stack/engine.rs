//! The stack itself, which never waits: frames, applications and time mark sockets, and a poll
//! visits the marked ones in turn. The async and the blocking server both run this.

use super::builder::Settings;
use super::datagrams::Datagrams;
use super::frame::{self, Content, Flow};
use super::link::Link;
use super::nic::Nic;
use super::stream::{Origin, Stream};
use super::table::{Application, Kind, Listener, Port, Table};
use super::wire::{SingleSocket, Wire};
use super::{NEVER, now};
use crate::ids::{Id, Ids};
use crate::protocol::{Flags, MAX_BACKLOG, Open, OpenError, Opened, Owner, Record, until};
use crate::window::Window;
use crate::{Impairment, Status};
use alloc::collections::VecDeque;
use alloc::sync::Arc;
use alloc::vec::Vec;
use rel4::ipc::Caller;
use smoltcp::iface::SocketSet;
use smoltcp::socket::dhcpv4;
use smoltcp::time::{Duration, Instant};

/// The most frames that one poll takes in, so that input cannot starve the rest.
const BUDGET: usize = 64;

/// The sockets to visit, in order and each once.
#[derive(Default)]
struct Marks {
    order: VecDeque<Id>,
    members: Ids,
}

impl Marks {
    fn add(&mut self, id: Id) {
        if !self.members.contains(id) {
            self.members.insert(id);
            self.order.push_back(id);
        }
    }

    fn take(&mut self) -> Option<Id> {
        self.order
            .pop_front()
            .inspect(|&id| self.members.remove(id))
    }
}

pub struct Engine {
    wire: Wire,
    table: Table,
    marks: Marks,
    /// The sockets that have changed, and whose applications have not been told.
    pub events: Ids,
    /// No socket is due before this.
    next_sweep: Instant,
    dhcp: Option<SingleSocket<dhcpv4::Socket<'static>>>,
    timeout: Duration,
    allows_impairment: bool,
}

impl Engine {
    pub fn new(nic: Nic, settings: &Settings) -> Self {
        let mut wire = Wire::new(Link::new(nic));
        wire.configure(settings.address, settings.gateway);
        let dhcp = || SingleSocket::new(dhcpv4::Socket::new());
        Self {
            table: Table::new(settings.sockets, now().total_micros() as u64),
            marks: Marks::default(),
            events: Ids::default(),
            next_sweep: wire.now,
            dhcp: settings.address.is_none().then(dhcp),
            timeout: settings.timeout,
            allows_impairment: settings.allows_impairment,
            wire,
        }
    }

    /// Does a bounded batch of work.
    pub fn poll(&mut self) {
        self.wire.now = now();
        self.wire.link.release_delayed(self.wire.now);
        // Output first, so that the device sends it while the input is taken in.
        self.visit_marked();
        for _ in 0..BUDGET {
            let has_room = self.wire.link.nic.can_send();
            let Some(mut frame) = has_room.then(|| self.wire.link.receive()).flatten() else {
                break;
            };
            self.deliver(frame.bytes());
            self.wire.link.recycle(frame);
        }
        if self.wire.now >= self.next_sweep {
            self.sweep();
        }
        self.visit_marked();
    }

    /// When to poll at the latest.
    pub fn deadline(&self) -> Instant {
        self.next_sweep.min(self.wire.link.deadline())
    }

    /// Asks the device to interrupt. False if there is work already.
    pub fn prepare_wait(&mut self) -> bool {
        let has_work = !self.marks.order.is_empty() || self.wire.link.has_copies();
        self.wire.link.nic.prepare_wait(has_work)
    }

    pub fn end_wait(&mut self, interrupted: bool) {
        self.wire.link.nic.end_wait(interrupted);
    }

    fn sweep(&mut self) {
        self.next_sweep = NEVER;
        if let Some(dhcp) = &mut self.dhcp {
            self.next_sweep = self.wire.transmit(&mut dhcp.set);
            match dhcp.get().poll() {
                Some(dhcpv4::Event::Configured(lease)) => {
                    self.wire.configure(Some(lease.address), lease.router);
                }
                Some(dhcpv4::Event::Deconfigured) => self.wire.configure(None, None),
                None => {}
            }
        }
        for socket in self.table.iter() {
            match socket.due <= self.wire.now {
                true => self.marks.add(socket.pipe.id()),
                false => self.next_sweep = self.next_sweep.min(socket.due),
            }
        }
    }

    fn deliver(&mut self, frame: &[u8]) {
        let id = match frame::content(frame) {
            Some(Content::Tcp { flow, opens: false }) => self.table.flows.get(&flow).copied(),
            Some(Content::Tcp { flow, opens: true }) => match self.admit(flow) {
                Admission::To(id) => Some(id),
                Admission::Refused => None,
                Admission::Later => return,
            },
            Some(Content::Udp { port }) => match &mut self.dhcp {
                Some(dhcp) if port == smoltcp::wire::DHCP_CLIENT_PORT => {
                    self.next_sweep = self.wire.now;
                    return self.wire.deliver(frame, &mut dhcp.set);
                }
                _ => self.table.ports.get(&Port::Udp(port)).copied(),
            },
            Some(Content::Arp) => {
                // Any socket may have waited for this neighbour.
                (self.table.iter()).for_each(|socket| self.marks.add(socket.pipe.id()));
                self.next_sweep = self.wire.now;
                None
            }
            None => None,
        };
        match id.and_then(|id| self.table.get(id)).map(|of| &mut of.kind) {
            Some(Kind::Stream(stream)) => self.wire.deliver(frame, &mut stream.tcp.set),
            Some(Kind::Datagrams(datagrams)) => self.wire.deliver(frame, &mut datagrams.udp.set),
            _ => self.wire.deliver(frame, &mut SocketSet::new(Vec::new())),
        }
        id.into_iter().for_each(|id| self.marks.add(id));
    }

    /// Finds or makes the socket for a peer's first segment.
    fn admit(&mut self, flow: Flow) -> Admission {
        if let Some(&id) = self.table.flows.get(&flow)
            && let Some(Kind::Stream(stream)) = self.table.get(id).map(|socket| &socket.kind)
            && !stream.is_over()
        {
            return Admission::To(id);
        }
        let listener = self.table.ports.get(&Port::Tcp(flow.port())).copied();
        let Some(socket) = listener.and_then(|id| self.table.get(id)) else {
            return Admission::Refused;
        };
        let (owner, listener) = (socket.owner, socket.pipe.id());
        if let Kind::Listener(state) = &socket.kind
            && state.handshakes + socket.pipe.unread() / Record::BYTES >= state.backlog
        {
            return Admission::Later;
        }
        let origin = Origin {
            listener,
            announced: None,
        };
        let added = self.table.add(owner, || {
            let mut stream = Stream::new(flow, Some(origin), self.timeout);
            (stream.tcp.get().listen(flow.port())).expect("a listener's port is not 0");
            Kind::Stream(stream)
        });
        if added.is_ok()
            && let Some(Kind::Listener(state)) = self.table.get(listener).map(|of| &mut of.kind)
        {
            state.handshakes += 1;
        }
        added.map_or(Admission::Refused, Admission::To)
    }

    fn visit_marked(&mut self) {
        for _ in 0..self.marks.order.len() {
            let has_room = self.wire.link.nic.can_send();
            match has_room.then(|| self.marks.take()).flatten() {
                Some(id) => self.visit(id),
                None => break,
            }
        }
        self.wire.link.nic.notify();
    }

    fn visit(&mut self, id: Id) {
        let Some(socket) = self.table.get(id) else {
            return;
        };
        let pipe = &socket.pipe;
        let requested = pipe.peer_flags() | socket.latched;
        socket.latched = requested;
        let is_closed = requested.contains(Flags::CLOSED);
        let before = (pipe.written(), pipe.flags());
        let (mut is_done, mut ends_handshake) = (false, false);
        match &mut socket.kind {
            Kind::Listener(_) if is_closed => return self.close_listener(id),
            Kind::Listener(_) => {}
            Kind::Stream(stream) => {
                socket.due = stream.serve(pipe, requested, &mut self.wire);
                is_done = is_closed && stream.is_closed() && socket.due == NEVER;
                ends_handshake = (stream.origin).is_some_and(|origin| origin.announced.is_none())
                    && !pipe.flags().is_empty();
            }
            Kind::Datagrams(datagrams) => {
                socket.due = datagrams.serve(pipe, &mut self.wire);
                is_done = is_closed
                    && (requested.contains(Flags::ABORTED)
                        || datagrams.is_drained(pipe, self.wire.now));
            }
        }
        let reached = pipe.reached().unwrap_or(socket.reported);
        let was_awaited = core::mem::replace(&mut socket.reported, reached) != reached;
        if was_awaited || (pipe.written(), pipe.flags()) != before {
            self.events.insert(id);
        }
        match socket.due <= self.wire.now {
            true => self.marks.add(id),
            false => self.next_sweep = self.next_sweep.min(socket.due),
        }
        if ends_handshake {
            self.end_handshake(id);
        }
        if is_done {
            self.table.remove(id);
        }
    }

    /// Puts a new connection in its listener's pipe, or lets go of one that has failed.
    fn end_handshake(&mut self, id: Id) -> Option<()> {
        let socket = self.table.get(id)?;
        let is_connected = socket.pipe.flags().contains(Flags::CONNECTED);
        let stream = socket.stream()?;
        let (listener, record) = (stream.origin?.listener, Record::new(stream.flow.peer(), id));
        let socket = self.table.get(listener)?;
        if let Kind::Listener(state) = &mut socket.kind {
            state.handshakes -= 1;
        }
        let is_announced = is_connected && socket.pipe.write_record(record, &[]);
        let announced = Some(socket.pipe.written());
        let socket = self.table.get(id)?;
        socket.stream()?.origin = is_announced.then_some(Origin {
            listener,
            announced,
        });
        if is_announced {
            self.events.insert(listener);
        } else {
            socket.abandon();
            self.marks.add(id);
        }
        Some(())
    }

    fn close_listener(&mut self, id: Id) {
        let pipe = self.table.get(id).map(|socket| &socket.pipe);
        let accepted = pipe.map_or(0, |pipe| pipe.written().saturating_sub(pipe.unread()));
        self.table.remove(id);
        for socket in self.table.iter() {
            let origin = (socket.stream())
                .and_then(|stream| stream.origin.take_if(|origin| origin.listener == id));
            if origin.is_some_and(|origin| origin.announced.is_none_or(|end| end > accepted)) {
                socket.abandon();
                self.marks.add(socket.pipe.id());
            }
        }
    }
}

enum Admission {
    To(Id),
    /// With a reset.
    Refused,
    /// The backlog is full: with no answer, the peer tries again.
    Later,
}

/// What applications ask for.
impl Engine {
    pub fn attach(&mut self, caller: Caller, window: Arc<Window>) {
        let application = Application {
            process: caller.process,
            window,
            sockets: Ids::default(),
        };
        (self.table.applications).insert(caller.connection, application);
    }

    pub fn is_attached(&self, owner: Owner) -> bool {
        self.table.applications.contains_key(&owner)
    }

    /// Resets the sockets that a departed application has left open. Those it closed end as usual.
    pub fn detach(&mut self, owner: Owner) {
        let application = self.table.applications.remove(&owner);
        for id in application.into_iter().flat_map(|gone| gone.sockets) {
            let socket = self.table.get(id).expect("its owner's set is exact");
            if !(socket.pipe.peer_flags() | socket.latched).contains(Flags::CLOSED) {
                socket.abandon();
            }
            self.marks.add(id);
        }
    }

    /// Marks those of `ids` that are the owner's. False if it is no application of `process`.
    pub fn mark(&mut self, process: u64, owner: Owner, mut ids: Ids) -> bool {
        let application = self.table.applications.get(&owner);
        let Some(application) = application.filter(|of| of.process == process) else {
            return false;
        };
        (ids.take_common(&application.sockets)).for_each(|id| self.marks.add(id));
        true
    }

    /// Marks the sockets that the owner has closed, whether or not it has named them yet.
    fn mark_closed(&mut self, owner: Owner) {
        for socket in self.table.iter().filter(|socket| socket.owner == owner) {
            if (socket.pipe.peer_flags() - socket.latched).contains(Flags::CLOSED) {
                self.marks.add(socket.pipe.id());
            }
        }
    }

    /// Marks one socket. False if it is not the owner's.
    pub fn mark_one(&mut self, owner: Owner, id: Id) -> bool {
        let is_own = (self.table.get(id)).is_some_and(|socket| socket.owner == owner);
        if is_own {
            self.marks.add(id);
        }
        is_own
    }

    pub fn take_events(&mut self, owner: Owner) -> Ids {
        let application = self.table.applications.get(&owner);
        application.map_or_else(Ids::default, |own| self.events.take_common(&own.sockets))
    }

    /// Whether a blocking call about the socket is to be answered. `None` if the socket has gone.
    pub fn has_reached(&mut self, id: Id, condition: usize) -> Option<bool> {
        let socket = self.table.get(id)?;
        let (pipe, flags) = (&socket.pipe, socket.pipe.flags());
        (!socket.latched.contains(Flags::CLOSED)).then(|| match condition {
            until::READABLE => pipe.unread() != 0 || flags.contains(Flags::ENDED),
            until::TAKEN => pipe.readable() == 0 || flags.intersects(Flags::FAILED),
            _ => true,
        })
    }

    pub fn open(&mut self, owner: Owner, open: Open) -> Result<Opened, OpenError> {
        // The sockets that were closed just before give up their ports and their room.
        self.mark_closed(owner);
        self.poll();
        let (port, kind) = match open {
            Open::Listener { port, backlog } => {
                let port = self.table.free_port(port, Port::Tcp)?;
                let listener = Listener {
                    port,
                    backlog: backlog.min(MAX_BACKLOG),
                    handshakes: 0,
                };
                (port, Kind::Listener(listener))
            }
            Open::Stream { peer } if frame::is_unicast(*peer.ip()) => {
                let port = self.table.free_port(0, Port::Tcp)?;
                let mut stream = Stream::new(Flow::new(peer, port), None, self.timeout);
                let context = self.wire.interface.context();
                (stream.tcp.get().connect(context, peer, port))
                    .map_err(|_| OpenError::Unaddressable)?;
                (port, Kind::Stream(stream))
            }
            Open::Stream { .. } => return Err(OpenError::Unaddressable),
            Open::Datagrams { port } => {
                let port = self.table.free_port(port, Port::Udp)?;
                (port, Kind::Datagrams(Datagrams::new(port)))
            }
        };
        let id = self.table.add(owner, || kind)?;
        self.marks.add(id);
        Ok(Opened { id, port })
    }

    pub fn status(&mut self) -> Status {
        Status {
            address: self.wire.interface.ipv4_addr(),
            sockets: self.table.iter().filter(|of| !of.is_reclaimable()).count(),
            ..self.wire.link.nic.counts
        }
    }

    pub fn impair(&mut self, impairment: Impairment) -> rel4::Result<()> {
        if !self.allows_impairment {
            return Err(rel4::Error::Denied);
        }
        self.wire.link.impairment = impairment;
        Ok(())
    }
}
