//! SYN cookies: answering a peer's first segment without keeping a socket for it.
//!
//! The answer's sequence number comes from a keyed hash of the flow. When a segment acknowledges that
//! number, the handshake is played again to a new socket, which then picks the same one.

use super::packet::{Flow, Packet};
use super::stream::{BUFFER_BYTES, half_open};
use super::wire::{SingleSocket, Wire};
use smoltcp::socket::tcp::Socket;
use smoltcp::time::Duration;
use smoltcp::wire::{TcpControl, TcpRepr, TcpSeqNumber};

/// A cookie is good in the period in which it was made, and in the next.
pub const PERIOD: Duration = Duration::from_secs(60);
/// Of the peer's options a cookie keeps only its largest segment, rounded down to one of these.
const SEGMENT_SIZES: [u16; 4] = [1460, 1440, 1220, 536];

/// What a cookie stands for.
#[derive(Clone, Copy, Hash)]
pub struct Cookie {
    flow: Flow,
    /// That of the peer's first segment.
    sequence: i32,
    segment_size: u16,
    period: u64,
}

fn period(wire: &Wire) -> u64 {
    wire.now().total_micros() as u64 / PERIOD.total_micros()
}

impl Cookie {
    /// Answers a first segment.
    pub fn send(flow: Flow, syn: &TcpRepr, wire: &mut Wire) {
        let mut sizes = SEGMENT_SIZES.into_iter();
        let size = sizes.find(|&size| syn.max_seg_size.is_some_and(|most| size <= most));
        let cookie = Self {
            flow,
            sequence: syn.seq_number.0,
            segment_size: size.unwrap_or(SEGMENT_SIZES[3]),
            period: period(wire),
        };
        let mut tcp = cookie.half_open(BUFFER_BYTES, wire);
        wire.transmit(&mut tcp.set, wire.now());
    }

    /// The one that a segment acknowledges.
    pub fn find(flow: Flow, segment: &TcpRepr, wire: &mut Wire) -> Option<Self> {
        let (ack, now) = (segment.ack_number?, period(wire));
        let cookies = [now, now.wrapping_sub(1)].into_iter().flat_map(|period| {
            SEGMENT_SIZES.map(|segment_size| Self {
                flow,
                sequence: (segment.seq_number - 1).0,
                segment_size,
                period,
            })
        });
        cookies.into_iter().find(|cookie| {
            let mut tcp = cookie.half_open(1, wire);
            let answer = wire.intercept(&mut tcp.set);
            let answer = Packet::parse(&answer).and_then(|answer| answer.segment());
            answer.is_some_and(|answer| answer.seq_number + 1 == ack)
        })
    }

    /// A socket that waits for the last segment of the handshake.
    pub fn redeem(self, wire: &mut Wire) -> SingleSocket<Socket<'static>> {
        let mut tcp = self.half_open(BUFFER_BYTES, wire);
        wire.intercept(&mut tcp.set);
        tcp
    }

    fn half_open(self, buffer_bytes: usize, wire: &mut Wire) -> SingleSocket<Socket<'static>> {
        let peers = self.flow.reversed();
        let syn = TcpRepr {
            control: TcpControl::Syn,
            max_seg_size: Some(self.segment_size),
            ..peers.segment(TcpSeqNumber(self.sequence), None)
        };
        wire.seed(wire.random.hash(self));
        half_open(self.flow, &peers.packet(&syn), buffer_bytes, wire)
    }
}
