//! A TCP connection: moving bytes between its pipe and smoltcp, and saying how it ended.

use super::allowance::Charge;
use super::liveness::{Liveness, Verdict};
use super::overflow::{Overflow, write_to};
use super::packet::{Flow, Packet};
use super::wire::{SingleSocket, Wire};
use super::{Key, NEVER};
use crate::options::Options;
use crate::protocol::Flags;
use crate::window::{CAPACITY, Pipe};
use alloc::boxed::Box;
use alloc::vec;
use smoltcp::socket::tcp::{CongestionControl, RecvError, Socket, SocketBuffer, State};
use smoltcp::time::{Duration, Instant};
use smoltcp::wire::TcpSeqNumber;

/// In each direction. With the pipe, it makes the 18,400 bytes that programs can count on.
pub const BUFFER_BYTES: usize = 18_400 - CAPACITY;
/// The same, for a stream that is made while the stack has few sockets. It needs no window scaling.
pub const LARGE_BUFFER_BYTES: usize = 63 << 10;
/// smoltcp clears a socket after 10 s in `TIME-WAIT`, unread bytes and all. One that has some is
/// polled only for this long, which is enough to acknowledge the peer's last segment.
const SAFE_TIME_WAIT: Duration = Duration::from_secs(5);

/// The listener that a connection came in by.
#[derive(Clone, Copy)]
pub struct Origin {
    pub listener: Key,
    /// When its handshake began.
    pub since: Instant,
    /// Where its record ends in the listener's pipe, once the handshake is done.
    pub announced: Option<usize>,
}

/// The numbers of the next byte in each direction.
#[derive(Clone, Copy)]
struct Sequences {
    own: TcpSeqNumber,
    peers: TcpSeqNumber,
}

pub struct Stream {
    tcp: SingleSocket<Socket<'static>>,
    pub flow: Flow,
    pub origin: Option<Origin>,
    /// Those that smoltcp has been given.
    options: Options,
    default_timeout: Duration,
    liveness: Liveness,
    /// How far the socket's clock is ahead. Moving it on is the one way to make smoltcp retransmit.
    skew: Duration,
    /// The state after the last visit.
    state: State,
    /// When its application closed it.
    closed_at: Instant,
    /// When a connection that its application has closed is reset.
    expiry: Instant,
    /// It was closed over a time-out ago, and its peer has yet to take what was written.
    pub is_overdue: bool,
    /// When a socket in `TIME-WAIT` stops being polled, if it has unread bytes.
    frozen_from: Instant,
    /// Once it has reached `TIME-WAIT`.
    last: Option<Sequences>,
    overflow: Option<Box<Overflow>>,
}

/// What a stream with buffers of this size takes beyond a plain one's memory.
pub fn extra_bytes(buffer_bytes: usize) -> usize {
    2 * buffer_bytes.saturating_sub(BUFFER_BYTES)
}

/// A socket that has taken in a peer's first segment, whose answer depends on the wire's seed.
pub fn half_open(
    flow: Flow,
    syn: &[u8],
    buffer_bytes: usize,
    wire: &mut Wire,
) -> SingleSocket<Socket<'static>> {
    let mut tcp = socket(buffer_bytes);
    (tcp.get().listen(flow.local().port())).expect("a listener's port is not 0");
    wire.deliver(syn, &mut tcp.set, wire.now());
    tcp
}

fn socket(buffer_bytes: usize) -> SingleSocket<Socket<'static>> {
    let buffer = || SocketBuffer::new(vec![0; buffer_bytes]);
    let mut tcp = Socket::new(buffer(), buffer());
    tcp.set_nagle_enabled(false);
    tcp.set_congestion_control(CongestionControl::Reno);
    SingleSocket::new(tcp)
}

impl Stream {
    pub fn new(
        tcp: SingleSocket<Socket<'static>>,
        flow: Flow,
        timeout: Duration,
        now: Instant,
    ) -> Self {
        Self {
            tcp,
            flow,
            origin: None,
            options: Options::default(),
            default_timeout: timeout,
            liveness: Liveness::new(now, timeout),
            skew: Duration::ZERO,
            state: State::SynSent,
            closed_at: NEVER,
            expiry: NEVER,
            is_overdue: false,
            frozen_from: NEVER,
            last: None,
            overflow: None,
        }
    }

    pub fn connect(
        flow: Flow,
        buffer_bytes: usize,
        timeout: Duration,
        wire: &mut Wire,
    ) -> Option<Self> {
        let mut tcp = socket(buffer_bytes);
        wire.reseed();
        (tcp.get()
            .connect(wire.interface.context(), flow.peer(), flow.local()))
        .ok()?;
        Some(Self::new(tcp, flow, timeout, wire.now()))
    }

    pub fn buffer_bytes(&mut self) -> usize {
        self.tcp.get().send_capacity()
    }

    /// Whether both directions have ended, well or not.
    pub fn is_over(&self) -> bool {
        matches!(self.state, State::Closed | State::TimeWait)
    }

    pub fn is_closed(&self) -> bool {
        self.state == State::Closed
    }

    /// Its origin, while its listener has yet to announce it.
    pub fn handshake(&self) -> Option<Origin> {
        self.origin.filter(|origin| origin.announced.is_none())
    }

    /// Takes in a segment other than a first one.
    #[inline]
    pub fn deliver(&mut self, packet: &Packet, wire: &mut Wire) {
        wire.deliver(packet.bytes, &mut self.tcp.set, wire.now() + self.skew);
        self.liveness.heard = wire.now();
        if self.state != State::Established {
            self.note_last_segment(packet.bytes);
        }
    }

    fn note_last_segment(&mut self, packet: &[u8]) -> Option<()> {
        if self.last.is_none() && self.tcp.get().state() == State::TimeWait {
            let segment = Packet::parse(packet)?.segment()?;
            self.last = Some(Sequences {
                own: segment.ack_number?,
                peers: segment.seq_number + segment.segment_len(),
            });
        }
        Some(())
    }

    /// Takes in a good first segment of its flow. Returns whether that may start a new connection.
    ///
    /// If not, the peer is sent an acknowledgement. One that really has a new connection answers it with
    /// a reset, which ends this one.
    pub fn gives_way_to(&mut self, syn: &Packet, sequence: TcpSeqNumber, wire: &mut Wire) -> bool {
        match (self.tcp.get().state(), self.last) {
            (State::TimeWait, Some(last)) if sequence < last.peers => {
                let challenge = self.flow.segment(last.own, Some(last.peers));
                wire.ethernet.send_copy(&self.flow.packet(&challenge));
            }
            (State::TimeWait | State::Closed, _) => return true,
            (State::SynSent, _) => self.deliver(syn, wire),
            (State::SynReceived, _) => self.fire_timer(wire),
            _ => self.probe_if_idle(),
        }
        false
    }

    /// Does what can be done, given the flags that the application has `requested`. Returns when to come again.
    pub fn serve(
        &mut self,
        pipe: &Pipe,
        requested: Flags,
        charge: &mut Charge,
        wire: &mut Wire,
    ) -> Instant {
        let now = wire.now();
        if pipe.peer_options() != self.options {
            self.configure(pipe.peer_options(), now);
        }
        self.note_state(pipe, now, Flags::RESET);
        let was_idle = self.tcp.get().send_queue() == 0;
        let (may_send, may_receive) = match self.overflow {
            None => (true, true),
            Some(_) => self.drain_overflow(pipe, charge),
        };
        let tcp = self.tcp.get();
        // Twice at most, since smoltcp's buffers wrap.
        for _ in (0..2).take_while(|_| may_send && pipe.readable() != 0) {
            if tcp.can_send() {
                _ = tcp.send(|room| (pipe.read(room), ()));
            }
        }
        for _ in 0..2 {
            if !(may_receive && tcp.can_recv()) {
                break;
            }
            _ = tcp.recv(|bytes| (write_to(pipe, bytes, charge), ()));
        }
        if charge.covers_incoming() && may_receive && pipe.unread() <= CAPACITY {
            charge.release_incoming();
        }
        let has_resumed = was_idle && tcp.send_queue() != 0;
        if has_resumed {
            self.liveness.heard = now;
        }
        if !requested.is_empty() {
            self.close_or_abort(pipe, requested, now);
        }
        if now >= self.liveness.due {
            self.check_peer(pipe, wire);
        }
        if self.state != State::Established {
            self.note_end_of_input(pipe);
        }
        if now >= self.frozen_from && self.tcp.get().can_recv() {
            return NEVER;
        }
        let due = match has_resumed {
            true => wire.transmit_at_once(&mut self.tcp.set, now + self.skew),
            false => wire.transmit(&mut self.tcp.set, now + self.skew),
        };
        let due = if due == NEVER { NEVER } else { due - self.skew };
        // The stack has lost the connection's address, or `TIME-WAIT` is over.
        if self.note_state(pipe, now, Flags::TIMED_OUT) {
            self.note_end_of_input(pipe);
        }
        match self.state {
            // Its reset waits for a buffer.
            State::Closed if due > now => NEVER,
            State::TimeWait => due,
            _ => due.min(self.expiry).min(self.liveness.due),
        }
    }

    /// Takes from its pipe what a move would leave behind. `None` if its process has no room for that.
    pub fn prepare_move(&mut self, pipe: &Pipe, charge: &mut Charge) -> Option<()> {
        if self.is_over() {
            pipe.skip(pipe.readable());
        }
        self.overflow
            .get_or_insert_default()
            .take_excess(pipe, charge)
    }

    /// Returns whether the pipe's bytes are next: on the way out, and on the way in.
    #[cold]
    fn drain_overflow(&mut self, pipe: &Pipe, charge: &mut Charge) -> (bool, bool) {
        let is_drained = self.overflow.as_mut().map_or((true, true), |overflow| {
            overflow.drain(pipe, self.tcp.get(), charge);
            (!overflow.has_outgoing(), !overflow.has_incoming())
        });
        if is_drained == (true, true) {
            self.overflow = None;
        }
        is_drained
    }

    #[cold]
    fn configure(&mut self, options: Options, now: Instant) {
        let before = (self.timeout(), self.keepalive());
        self.options = options;
        self.tcp.get().set_nagle_enabled(!options.nodelay());
        self.tcp.get().set_hop_limit(Some(options.ttl()));
        if (self.timeout(), self.keepalive()) != before {
            self.liveness.due = now;
        }
    }

    fn keepalive(&self) -> Option<Duration> {
        (self.options.keepalive(self.timeout().into())).map(Into::into)
    }

    fn timeout(&self) -> Duration {
        (self.options.timeout()).map_or(self.default_timeout, Into::into)
    }

    #[cold]
    fn check_peer(&mut self, pipe: &Pipe, wire: &mut Wire) {
        if self.is_over() {
            return;
        }
        let is_settled = matches!(
            self.state,
            State::Established | State::FinWait2 | State::CloseWait
        );
        let (owes, timeout) = (
            !is_settled || self.tcp.get().send_queue() != 0,
            self.timeout(),
        );
        let idle = self.keepalive();
        match self.liveness.check(wire.now(), timeout, owes, idle) {
            Verdict::Wait => {}
            Verdict::Probe => {
                self.probe_if_idle();
                self.fire_timer(wire);
            }
            Verdict::Gone => {
                self.tcp.get().abort();
                self.note_state(pipe, wire.now(), Flags::TIMED_OUT);
            }
        }
    }

    /// Turning keep-alive on makes one probe due, and turning it off again leaves that one.
    fn probe_if_idle(&mut self) {
        self.tcp.get().set_keep_alive(Some(Duration::ZERO));
        self.tcp.get().set_keep_alive(None);
    }

    /// Makes the next retransmission, or the next probe of a closed window, due now.
    fn fire_timer(&mut self, wire: &mut Wire) {
        let now = wire.now() + self.skew;
        if let Some(due) = wire.interface.poll_at(now, &self.tcp.set) {
            self.skew += due.max(now) - now;
        }
    }

    fn close_or_abort(&mut self, pipe: &Pipe, requested: Flags, now: Instant) {
        let (is_closed, is_connected) = (
            requested.contains(Flags::CLOSED),
            pipe.flags().contains(Flags::CONNECTED),
        );
        if is_closed {
            self.set_expiry(now);
        }
        let has_overflow = self.overflow.as_ref().is_some_and(|of| of.has_outgoing());
        let tcp = self.tcp.get();
        let gives_up = is_closed && (!is_connected || pipe.unread() != 0 || now >= self.expiry);
        if gives_up || requested.contains(Flags::ABORTED) {
            tcp.abort();
        } else if is_connected && pipe.readable() == 0 && !has_overflow {
            tcp.close();
        }
        self.note_state(pipe, now, Flags::RESET);
    }

    fn set_expiry(&mut self, now: Instant) {
        self.closed_at = self.closed_at.min(now);
        let has_unsent = self.tcp.get().send_queue() != 0;
        self.is_overdue = has_unsent && now >= self.closed_at + self.timeout();
        self.expiry = match self.options.linger() {
            _ if self.is_over() => NEVER,
            Some(linger) => self.closed_at + linger.into(),
            None if has_unsent => NEVER,
            None => self.expiry.min(now + self.timeout()),
        };
    }

    /// Follows a change of state, and returns whether there was one. `cause` explains a sudden end.
    #[inline]
    fn note_state(&mut self, pipe: &Pipe, now: Instant, cause: Flags) -> bool {
        let has_changed = self.tcp.get().state() != self.state;
        if has_changed {
            self.change_state(pipe, now, cause);
        }
        has_changed
    }

    fn change_state(&mut self, pipe: &Pipe, now: Instant, cause: Flags) {
        let tcp = self.tcp.get();
        // A handshake has failed, and smoltcp would wait for another.
        if tcp.is_listening() {
            tcp.abort();
        }
        let before = core::mem::replace(&mut self.state, tcp.state());
        match (before, self.state) {
            (_, State::SynSent | State::SynReceived) | (State::TimeWait, _) => {}
            (State::LastAck, State::Closed) if tcp.send_queue() == 0 => {}
            (State::SynSent, State::Closed) if cause == Flags::RESET => pipe.raise(Flags::REFUSED),
            (_, State::Closed) => pipe.raise(cause),
            (_, State::TimeWait) => self.frozen_from = now + SAFE_TIME_WAIT,
            _ => pipe.raise(Flags::CONNECTED),
        }
    }

    fn note_end_of_input(&mut self, pipe: &Pipe) {
        let tcp = self.tcp.get();
        if tcp.may_recv() || matches!(self.state, State::SynSent | State::SynReceived) {
            return;
        }
        let end = match tcp.peek(0) {
            Err(RecvError::Finished) => Flags::ENDED | Flags::FINISHED,
            _ => Flags::ENDED,
        };
        match &mut self.overflow {
            Some(overflow) if overflow.has_incoming() => overflow.end |= end,
            _ => pipe.raise(end),
        }
    }
}
