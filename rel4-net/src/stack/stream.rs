//! A TCP connection: moving bytes between its pipe and smoltcp, and saying how it ended.

use super::NEVER;
use super::frame::Flow;
use super::wire::{SingleSocket, Wire};
use crate::ids::Id;
use crate::protocol::Flags;
use crate::window::Pipe;
use alloc::vec;
use smoltcp::socket::tcp::{CongestionControl, RecvError, Socket, SocketBuffer, State};
use smoltcp::time::{Duration, Instant};

/// In each direction, beside the pipe.
const BUFFER_BYTES: usize = 16 << 10;
/// smoltcp clears a socket after 10 s in `TIME-WAIT`, unread bytes and all. One that has some is
/// polled only for this long, which is enough to acknowledge the peer's last segment.
const SAFE_TIME_WAIT: Duration = Duration::from_secs(5);

/// The listener that a connection came in by.
#[derive(Clone, Copy)]
pub struct Origin {
    pub listener: Id,
    /// Where its record ends in the listener's pipe, once the handshake is done.
    pub announced: Option<usize>,
}

pub struct Stream {
    pub tcp: SingleSocket<Socket<'static>>,
    pub flow: Flow,
    pub origin: Option<Origin>,
    timeout: Duration,
    /// The state after the last visit.
    state: State,
    /// When a connection that its application has closed is reset.
    expiry: Instant,
    /// When a socket in `TIME-WAIT` stops being polled, if it has unread bytes.
    frozen_from: Instant,
}

impl Stream {
    pub fn new(flow: Flow, origin: Option<Origin>, timeout: Duration) -> Self {
        let buffer = || SocketBuffer::new(vec![0; BUFFER_BYTES]);
        let mut tcp = Socket::new(buffer(), buffer());
        tcp.set_nagle_enabled(false);
        tcp.set_congestion_control(CongestionControl::Reno);
        tcp.set_timeout(Some(timeout));
        tcp.set_keep_alive(Some(timeout / 4));
        Self {
            tcp: SingleSocket::new(tcp),
            flow,
            origin,
            timeout,
            state: State::SynSent,
            expiry: NEVER,
            frozen_from: NEVER,
        }
    }

    /// Whether both directions have ended, well or not.
    pub fn is_over(&self) -> bool {
        matches!(self.state, State::Closed | State::TimeWait)
    }

    pub fn is_closed(&self) -> bool {
        self.state == State::Closed
    }

    /// Does what can be done, given the flags that the application has `requested`. Returns when to come again.
    pub fn serve(&mut self, pipe: &Pipe, requested: Flags, wire: &mut Wire) -> Instant {
        self.note_state(pipe, wire.now, Flags::RESET);
        let tcp = self.tcp.get();
        // Twice, since smoltcp's buffers wrap.
        for _ in 0..2 {
            if pipe.readable() != 0 && tcp.can_send() {
                _ = tcp.send(|room| (pipe.read(room), ()));
            }
            if tcp.can_recv() {
                _ = tcp.recv(|bytes| (pipe.write(bytes), ()));
            }
        }
        if !requested.is_empty() {
            self.close_or_abort(pipe, requested, wire.now);
        }
        self.note_end_of_input(pipe);
        if wire.now >= self.frozen_from && self.tcp.get().can_recv() {
            return NEVER;
        }
        let due = wire.transmit(&mut self.tcp.set);
        if self.note_state(pipe, wire.now, Flags::TIMED_OUT) {
            self.note_end_of_input(pipe);
        }
        match self.state {
            // Its reset waits for a buffer, but not for a neighbour.
            State::Closed if due > wire.now => NEVER,
            State::TimeWait => due,
            _ => due.min(self.expiry),
        }
    }

    fn close_or_abort(&mut self, pipe: &Pipe, requested: Flags, now: Instant) {
        let tcp = self.tcp.get();
        let (is_closed, is_connected) = (
            requested.contains(Flags::CLOSED),
            pipe.flags().contains(Flags::CONNECTED),
        );
        if is_closed {
            self.expiry = self.expiry.min(now + self.timeout);
        }
        let gives_up = is_closed && (!is_connected || pipe.unread() != 0 || now >= self.expiry);
        if gives_up || requested.contains(Flags::ABORTED) {
            tcp.abort();
        } else if is_connected && pipe.readable() == 0 {
            tcp.close();
        }
        self.note_state(pipe, now, Flags::RESET);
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
            (_, State::TimeWait) => {
                tcp.set_timeout(None);
                self.frozen_from = now + SAFE_TIME_WAIT;
            }
            _ => pipe.raise(Flags::CONNECTED),
        }
    }

    fn note_end_of_input(&mut self, pipe: &Pipe) {
        let tcp = self.tcp.get();
        if tcp.may_recv() || matches!(self.state, State::SynSent | State::SynReceived) {
            return;
        }
        pipe.raise(match tcp.peek(0) {
            Err(RecvError::Finished) => Flags::ENDED | Flags::FINISHED,
            _ => Flags::ENDED,
        });
    }
}
