//! A socket's options. They fit in the word that has its flags, so setting one takes no call, and the
//! stack sees it no later than the bytes that follow.

use crate::{Error, Result};
use core::time::Duration;

const DEFAULT_TTL: u8 = 64;
const MAX_SECONDS: u64 = 9 * 3600;

/// Some bits of the options. Their value is 0 for the default.
#[derive(Clone, Copy)]
struct Field {
    shift: u32,
    max: usize,
}

const fn field(shift: u32, bits: u32) -> Field {
    let max = (1 << bits) - 1;
    Field { shift, max }
}

const NAGLE: Field = field(0, 1);
const TTL: Field = field(1, 8);
/// Seconds, or the highest value for never.
const KEEPALIVE: Field = field(9, 15);
/// Seconds.
const TIMEOUT: Field = field(24, 15);
/// Seconds, plus one.
const LINGER: Field = field(39, 15);

/// Any bits are valid, since the stack takes them from an application.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Options(pub usize);

impl Options {
    fn get(self, field: Field) -> usize {
        self.0 >> field.shift & field.max
    }

    fn with(self, field: Field, value: usize) -> Self {
        Self(self.0 & !(field.max << field.shift) | value << field.shift)
    }

    pub fn nodelay(self) -> bool {
        self.get(NAGLE) == 0
    }

    pub fn with_nodelay(self, nodelay: bool) -> Self {
        self.with(NAGLE, (!nodelay).into())
    }

    pub fn ttl(self) -> u8 {
        match self.get(TTL) {
            0 => DEFAULT_TTL,
            ttl => ttl as u8,
        }
    }

    pub fn with_ttl(self, ttl: u32) -> Result<Self> {
        match ttl {
            1..=255 => Ok(self.with(TTL, ttl as usize)),
            _ => Err(Error::invalid("a time to live is from 1 to 255")),
        }
    }

    pub fn keepalive(self, timeout: Duration) -> Option<Duration> {
        match self.get(KEEPALIVE) {
            0 => Some(timeout / 4),
            seconds => (seconds != KEEPALIVE.max).then(|| duration(seconds)),
        }
    }

    pub fn with_keepalive(self, idle: Option<Duration>) -> Result<Self> {
        let seconds = |idle| {
            seconds(
                idle,
                1,
                "a keep-alive time is above zero, and at most 9 hours",
            )
        };
        Ok(self.with(KEEPALIVE, idle.map_or(Ok(KEEPALIVE.max), seconds)?))
    }

    pub fn timeout(self) -> Option<Duration> {
        Some(duration(self.get(TIMEOUT))).filter(|timeout| !timeout.is_zero())
    }

    pub fn with_timeout(self, timeout: Duration) -> Result<Self> {
        let rule = "a stream's time-out is above zero, and at most 9 hours";
        Ok(self.with(TIMEOUT, seconds(timeout, 1, rule)?))
    }

    pub fn linger(self) -> Option<Duration> {
        self.get(LINGER).checked_sub(1).map(duration)
    }

    pub fn with_linger(self, linger: Option<Duration>) -> Result<Self> {
        let seconds = linger.map(|time| seconds(time, 0, "a stream lingers for at most 9 hours"));
        Ok(self.with(
            LINGER,
            seconds.transpose()?.map_or(0, |seconds| seconds + 1),
        ))
    }
}

fn duration(seconds: usize) -> Duration {
    Duration::from_secs(seconds as u64)
}

fn seconds(time: Duration, least: u64, rule: &'static str) -> Result<usize> {
    let seconds = (time.as_secs()).saturating_add((time.subsec_nanos() != 0).into());
    match (least..=MAX_SECONDS).contains(&seconds) {
        true => Ok(seconds as usize),
        false => Err(Error::invalid(rule)),
    }
}
