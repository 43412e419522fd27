//! New connections, from a peer's first segment until their listener's application accepts them.

use super::Engine;
use crate::address::covers;
use crate::protocol::{Announcement, Endpoints, Flags};
use crate::stack::Key;
use crate::stack::cookies::{self, Cookie};
use crate::stack::packet::{Flow, Packet};
use crate::stack::stream::{Origin, Stream, half_open};
use crate::stack::table::{Kind, STALE};
use crate::stack::wire::SingleSocket;
use alloc::vec::Vec;
use smoltcp::socket::tcp::Socket;
use smoltcp::wire::{TcpControl, TcpRepr};

/// What a listener can do with a first segment, from the best to the worst.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Admission {
    Socket,
    /// Handshakes that may be abandoned take up its backlog, or its process's sockets.
    Cookie,
    /// With no answer, the peer tries again.
    Later,
    /// With a reset.
    Refused,
}

impl Engine {
    /// Takes in a first segment, or another that belongs to no connection.
    pub(super) fn receive_for_listener(&mut self, packet: &Packet, flow: Flow) -> Option<()> {
        // With the checksum, that checks it in full before it may change anything.
        let segment = packet.segment()?;
        let is_taken = match segment.control {
            _ if packet.is_syn() => self.admit(packet, flow, &segment),
            TcpControl::Syn | TcpControl::Rst => None,
            _ => self.redeem_cookie(packet, flow, &segment),
        };
        is_taken.or_else(|| {
            self.wire.answer(packet.bytes);
            None
        })
    }

    /// `None` to refuse it.
    fn admit(&mut self, packet: &Packet, flow: Flow, syn: &TcpRepr) -> Option<()> {
        if let Some(&key) = self.table.flows.get(&flow) {
            let stream = self.table.get(key)?.stream()?;
            if !stream.gives_way_to(packet, syn.seq_number, &mut self.wire) {
                self.marks.add(key);
                return Some(());
            }
        }
        let mut best = Admission::Refused;
        for listener in self.listeners_for(flow) {
            best = best.min(self.admission(listener)?);
            if best == Admission::Socket {
                self.wire.reseed();
                let bytes = self.table.buffer_bytes(flow);
                let tcp = half_open(flow, packet.bytes, bytes, &mut self.wire);
                return self.add_handshake(listener, flow, tcp).map(drop);
            }
        }
        if best == Admission::Cookie {
            self.table.flows.remove(&flow);
            Cookie::send(flow, syn, &mut self.wire);
        }
        (best != Admission::Refused).then_some(())
    }

    /// The flow's open listeners: those with the fewest waiting connections first, and equals in turn.
    fn listeners_for(&mut self, flow: Flow) -> Vec<Key> {
        let listeners = self.table.listeners.get(&flow.local().port());
        let mut listeners = Vec::from_iter(listeners.into_iter().flatten().copied());
        listeners.retain(|&key| {
            let listener = self.table.get(key).and_then(|socket| socket.listener());
            listener.is_some_and(|of| covers(of.local.ip(), flow.local().ip()))
        });
        listeners.sort_by_key(|&key| self.waiting(key).map(|(ready, unready)| ready + unready));
        listeners
    }

    /// How many of a listener's connections are ready to be accepted, and how many are not yet.
    fn waiting(&mut self, listener: Key) -> Option<(usize, usize)> {
        let socket = self.table.get(listener)?;
        let ready = socket.pipe.unread() / size_of::<Announcement>();
        Some((ready, socket.listener()?.handshakes.len()))
    }

    fn admission(&mut self, key: Key) -> Option<Admission> {
        let (now, (ready, unready)) = (self.wire.now(), self.waiting(key)?);
        let oldest = self.table.get(key)?.listener()?.handshakes.front().copied();
        let oldest = oldest.and_then(|oldest| self.table.get(oldest)?.stream()?.origin);
        let socket = self.table.get(key)?;
        let (process, listener) = (socket.process, socket.listener()?);
        if oldest.is_some_and(|oldest| now >= oldest.since + STALE) {
            listener.last_abandoned = Some(now);
        }
        let (backlog, has_doubts) = (listener.backlog, listener.has_doubts(now, cookies::PERIOD));
        Some(if ready >= backlog {
            Admission::Later
        } else if ready + unready < backlog && self.table.make_room(process, now).is_ok() {
            Admission::Socket
        } else if unready == 0 {
            Admission::Refused
        } else if has_doubts {
            Admission::Cookie
        } else {
            // A burst of good peers, whose handshakes are about to end. The backlog holds for those.
            Admission::Later
        })
    }

    fn redeem_cookie(&mut self, packet: &Packet, flow: Flow, segment: &TcpRepr) -> Option<()> {
        let (now, listeners) = (self.wire.now(), self.listeners_for(flow));
        listeners.iter().find(|&&key| {
            let listener = self.table.get(key).and_then(|socket| socket.listener());
            // The last cookie is good for two periods more.
            listener.is_some_and(|of| of.has_doubts(now, cookies::PERIOD * 3))
        })?;
        let cookie = Cookie::find(flow, segment, &mut self.wire)?;
        // The peer takes itself for connected, so it gets in even if the backlog has filled meanwhile.
        let listener = listeners
            .into_iter()
            .find(|&key| self.evict_for(key).is_some())?;
        let tcp = cookie.redeem(&mut self.wire);
        let key = self.add_handshake(listener, flow, tcp)?;
        self.table
            .get(key)?
            .stream()?
            .deliver(packet, &mut self.wire);
        Some(())
    }

    /// Makes room for one of the listener's connections, at the cost of its oldest handshakes if need be.
    fn evict_for(&mut self, listener: Key) -> Option<()> {
        let process = self.table.get(listener)?.process;
        while self.table.make_room(process, self.wire.now()).is_err() {
            let oldest = *self.table.get(listener)?.listener()?.handshakes.front()?;
            self.table.remove(oldest);
        }
        Some(())
    }

    fn add_handshake(
        &mut self,
        listener: Key,
        flow: Flow,
        tcp: SingleSocket<Socket<'static>>,
    ) -> Option<Key> {
        let socket = self.table.get(listener)?;
        let (owner, options) = (socket.owner?, socket.pipe.peer_options());
        let stream = Stream::new(tcp, flow, self.timeout, self.wire.now());
        let (key, socket) = self.table.add(owner, Kind::Stream(stream), options);
        let (local, peer) = (flow.local().into(), flow.peer().into());
        socket.pipe.write_record(Endpoints { local, peer }, &[]);
        self.assign(key, listener)?;
        Some(key)
    }

    /// Has the listener announce the connection once its handshake is done, and ends the listener's turn.
    fn assign(&mut self, key: Key, listener: Key) -> Option<()> {
        self.marks.add(key);
        self.table.get(key)?.stream()?.origin = Some(Origin {
            listener,
            since: self.wire.now(),
            announced: None,
        });
        let state = self.table.get(listener)?.listener()?;
        state.handshakes.push_back(key);
        let port = state.local.port();
        let turns = self.table.listeners.get_mut(&port)?;
        turns.retain(|&of| of != listener);
        turns.push_back(listener);
        Some(())
    }

    /// Puts a new connection in its listener's pipe, or lets go of one that has failed.
    #[inline(never)]
    pub(super) fn announce(&mut self, key: Key) -> Option<()> {
        let socket = self.table.get(key)?;
        let is_connected = socket.pipe.flags().contains(Flags::CONNECTED);
        let (id, is_open) = (socket.pipe.id(), !socket.latched.contains(Flags::CLOSED));
        let listener = self.table.end_handshake(key)?;
        if !(is_connected && is_open && listener.pipe.write_record(id as Announcement, &[])) {
            listener.listener()?.last_abandoned = Some(self.wire.now());
            self.table.get(key)?.stream()?.origin = None;
            self.abandon(key);
            return None;
        }
        let (end, owner, id) = (listener.pipe.written(), listener.owner, listener.pipe.id());
        self.table.report(owner, id);
        self.table.get(key)?.stream()?.origin.as_mut()?.announced = Some(end);
        Some(())
    }

    /// The connections that it has not accepted go to the port's other listeners, or are reset.
    #[inline(never)]
    pub(super) fn close_listener(&mut self, listener: Key) {
        let pipe = self.table.get(listener).map(|socket| &socket.pipe);
        let accepted = pipe.map_or(0, |pipe| pipe.written().saturating_sub(pipe.unread()));
        self.table.remove(listener);
        let waiting = self.table.iter().filter_map(|(key, socket)| {
            let stream = socket.stream()?;
            let origin = stream
                .origin
                .take_if(|origin| origin.listener == listener)?;
            let is_waiting = origin.announced.is_none_or(|end| end > accepted);
            is_waiting.then_some((key, stream.flow))
        });
        for (key, flow) in Vec::from_iter(waiting) {
            let mut others = self.listeners_for(flow).into_iter();
            if !others.any(|other| self.pass_on(key, other).is_some()) {
                self.abandon(key);
            }
        }
    }

    fn pass_on(&mut self, key: Key, listener: Key) -> Option<()> {
        let owner = self.table.get(listener)?.owner?;
        (!self.table.get(key)?.requested().contains(Flags::CLOSED)).then_some(())?;
        self.table.transfer(key, owner, self.wire.now()).ok()?;
        self.assign(key, listener)
    }
}
