//! The stack itself, which never waits: frames, applications and time mark sockets, and a poll
//! visits the marked ones in turn. The async and the blocking server both run this.

mod input;
mod listeners;
mod requests;

use super::builder::Settings;
use super::dhcp::Dhcp;
use super::link::Link;
use super::nic::Nic;
use super::quota::CAPACITY;
use super::slaac::Slaac;
use super::table::{Kind, Table};
use super::wire::Wire;
use super::{Key, NEVER, now};
use crate::protocol::Flags;
use alloc::boxed::Box;
use alloc::collections::VecDeque;
use alloc::vec::Vec;
use core::net::IpAddr;
use smoltcp::time::{Duration, Instant};

/// The most frames that one poll takes in, so that input cannot starve the rest.
pub const BUDGET: usize = 64;

/// The sockets to visit, in order and each once.
struct Marks {
    order: VecDeque<Key>,
    is_member: Box<[bool; CAPACITY]>,
}

impl Marks {
    fn add(&mut self, key: Key) {
        if !core::mem::replace(&mut self.is_member[key], true) {
            self.order.push_back(key);
        }
    }

    fn take(&mut self) -> Option<Key> {
        (self.order.pop_front()).inspect(|&key| self.is_member[key] = false)
    }
}

pub struct Engine {
    wire: Wire,
    table: Table,
    marks: Marks,
    /// Nothing is due before this.
    next_sweep: Instant,
    dhcp: Option<Dhcp>,
    slaac: Option<Slaac>,
    dns_servers: Vec<IpAddr>,
    pub timeout: Duration,
    allows_impairment: bool,
}

impl Engine {
    pub fn new(nic: Nic, settings: &Settings) -> Self {
        let mut wire = Wire::new(Link::new(nic));
        wire.configure(|own| {
            (own.v4, own.router_v4) = (settings.address, settings.gateway);
            own.global.extend(settings.ipv6_address);
            own.router_v6 = settings.ipv6_gateway;
        });
        Self {
            table: Table::new(settings.sockets),
            marks: Marks {
                order: VecDeque::new(),
                is_member: Box::new([false; _]),
            },
            next_sweep: wire.now(),
            dhcp: settings.address.is_none().then(|| Dhcp::new(&mut wire)),
            slaac: settings.ipv6_address.is_none().then(Slaac::new),
            dns_servers: settings.dns_servers.clone(),
            timeout: settings.timeout,
            allows_impairment: settings.allows_impairment,
            wire,
        }
    }

    #[inline]
    fn link(&mut self) -> &mut Link {
        &mut self.wire.ethernet.link
    }

    /// Does a bounded batch of work, and returns how many frames it took in.
    pub fn poll(&mut self) -> usize {
        let now = now();
        self.wire.ethernet.now = now;
        self.link().release_delayed(now);
        // Output first, so that the device sends it while the input is taken in.
        self.visit_marked();
        let mut frames = 0;
        while frames < BUDGET {
            let has_room = self.link().nic.can_send();
            let Some(mut frame) = has_room.then(|| self.link().receive()).flatten() else {
                break;
            };
            frames += 1;
            let is_own = frame.is_own();
            self.receive(frame.bytes(), is_own);
            self.link().recycle(frame);
        }
        if now >= self.next_sweep.min(self.wire.ethernet.deadline) {
            self.sweep();
        }
        self.visit_marked();
        // The first sender takes all the room that a poll makes, so each must come first in turn.
        if self.link().is_crowded()
            && let Some(first) = self.marks.take()
        {
            self.marks.add(first);
        }
        frames
    }

    /// When to poll at the latest.
    pub fn deadline(&self) -> Instant {
        let ethernet = &self.wire.ethernet;
        (self.next_sweep.min(ethernet.deadline)).min(ethernet.link.deadline())
    }

    /// Asks the device to interrupt. False if there is work already.
    pub fn prepare_wait(&mut self) -> bool {
        let has_work = !self.marks.order.is_empty() || self.link().has_copies();
        self.link().nic.prepare_wait(has_work)
    }

    pub fn end_wait(&mut self, interrupted: bool) {
        self.link().nic.end_wait(interrupted);
    }

    #[inline(never)]
    fn sweep(&mut self) {
        let now = self.wire.now();
        self.wire.ethernet.ask_again();
        let lease = (self.dhcp.as_mut()).map_or(NEVER, |dhcp| dhcp.poll(&mut self.wire));
        let prefixes = (self.slaac.as_mut()).map_or(NEVER, |slaac| slaac.poll(&mut self.wire));
        self.next_sweep = lease.min(prefixes).min(self.reset_unclaimed());
        let mut overdue = Vec::new();
        for (key, socket) in self.table.iter() {
            match socket.due <= now {
                true => self.marks.add(key),
                false => self.next_sweep = self.next_sweep.min(socket.due),
            }
            if socket.owner.is_some() && socket.stream().is_some_and(|of| of.is_overdue) {
                overdue.push(key);
            }
        }
        // A peer may keep them for ever, and must not keep their applications' windows.
        for key in overdue {
            // One may have given way to an earlier one.
            if self.table.get(key).is_some() && self.table.withdraw(key).is_err() {
                self.abandon(key);
            }
        }
    }

    /// Resets the detached streams that have waited too long, and returns when the next will have.
    fn reset_unclaimed(&mut self) -> Instant {
        let now = self.wire.now();
        let is_due = |_: &_, &mut (_, until): &mut _| until <= now;
        for (_, (key, _)) in Vec::from_iter(self.table.detached.extract_if(.., is_due)) {
            self.abandon(key);
        }
        (self.table.detached.values()).fold(NEVER, |next, &(_, until)| next.min(until))
    }

    /// Closes a socket on its application's behalf, with a reset.
    fn abandon(&mut self, key: Key) {
        if let Some(socket) = self.table.get(key) {
            socket.abandon();
            self.marks.add(key);
        }
    }

    fn visit_marked(&mut self) {
        for _ in 0..self.marks.order.len() {
            let has_room = self.link().nic.can_send();
            match has_room.then(|| self.marks.take()).flatten() {
                Some(key) => self.visit(key),
                None => break,
            }
        }
        self.link().nic.notify();
    }

    fn visit(&mut self, key: Key) {
        let Some(socket) = self.table.get(key) else {
            return;
        };
        let requested = socket.requested();
        let pipe = &socket.pipe;
        let is_closed = requested.contains(Flags::CLOSED);
        let before = (pipe.written(), pipe.flags());
        let (mut is_done, mut ends_handshake) = (false, false);
        match &mut socket.kind {
            Kind::Listener(_) if is_closed => return self.close_listener(key),
            Kind::Listener(_) => {}
            Kind::Stream(stream) => {
                socket.due = stream.serve(pipe, requested, &mut socket.charge, &mut self.wire);
                is_done = is_closed && stream.is_closed() && socket.due == NEVER;
                ends_handshake = stream.handshake().is_some() && !pipe.flags().is_empty();
            }
            Kind::Datagrams(datagrams) => {
                socket.due = datagrams.serve(pipe, &mut self.wire);
                is_done = is_closed
                    && (requested.contains(Flags::ABORTED)
                        || datagrams.is_drained(pipe, self.wire.now()));
            }
        }
        match socket.due <= self.wire.now() {
            true => self.marks.add(key),
            false => self.next_sweep = self.next_sweep.min(socket.due),
        }
        let reached = pipe.reached().unwrap_or(socket.reported);
        let was_awaited = core::mem::replace(&mut socket.reported, reached) != reached;
        if was_awaited || (pipe.written(), pipe.flags()) != before {
            let (owner, id) = (socket.owner, pipe.id());
            self.table.report(owner, id);
        }
        if ends_handshake {
            self.announce(key);
        }
        if is_done {
            self.table.remove(key);
        }
    }
}
