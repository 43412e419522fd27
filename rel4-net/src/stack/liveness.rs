//! When a silent peer is probed, and when it counts as gone.
//!
//! smoltcp's own time-out runs from the peer's last segment, while its probes of a closed window back off
//! to a minute. It would end a connection whose peer has answered all that it was asked.

use smoltcp::time::{Duration, Instant};

/// A time-out has this many parts, and a probe is sent between each two.
const PARTS: u32 = 4;

pub enum Verdict {
    Wait,
    Probe,
    Gone,
}

pub struct Liveness {
    /// When the peer last sent a segment, or was given something to answer after a pause.
    pub heard: Instant,
    /// When to [`check`](Self::check) again.
    pub due: Instant,
    /// The value of `heard` at the last check, and the probes since then.
    probes: (Instant, u32),
    last_probe: Instant,
}

impl Liveness {
    pub fn new(now: Instant, timeout: Duration) -> Self {
        Self {
            heard: now,
            due: now + timeout / PARTS,
            probes: (now, 0),
            last_probe: now,
        }
    }

    /// `idle` is the silence that is allowed while the peer `owes` no answer. Probes are counted, and not
    /// the time alone, so that a stack that could not run does not blame its peers.
    pub fn check(
        &mut self,
        now: Instant,
        timeout: Duration,
        owes: bool,
        idle: Option<Duration>,
    ) -> Verdict {
        let part = timeout / PARTS;
        self.due = now + part;
        if self.probes.0 != self.heard {
            self.probes = (self.heard, 0);
        }
        let Some(allowed) = (if owes { Some(part) } else { idle }) else {
            return Verdict::Wait;
        };
        let next_probe = match self.probes.1 {
            0 => self.heard + allowed,
            _ => (self.heard + allowed).max(self.last_probe + part),
        };
        if now < next_probe {
            self.due = self.due.min(next_probe);
            return Verdict::Wait;
        }
        self.probes.1 += 1;
        self.last_probe = now;
        match self.probes.1 < PARTS {
            true => Verdict::Probe,
            false => Verdict::Gone,
        }
    }
}
