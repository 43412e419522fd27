//! A socket's kind and options.

use crate::abi::*;
use alloc::vec::Vec;
use core::cell::Cell;
use linux_raw_sys::net::*;
use zerocopy::{FromBytes, IntoBytes};

const SOCKET: u32 = SOL_SOCKET;
const TCP: u32 = IPPROTO_TCP as u32;
const IP: u32 = IPPROTO_IP as u32;
const IP6: u32 = IPPROTO_IPV6 as u32;
const DEFAULT_BUFFER: i32 = 212_992;

/// A level and a name.
pub type Key = (u32, u32);

pub const REUSE_ADDRESS: Key = (SOCKET, SO_REUSEADDR);
pub const REUSE_PORT: Key = (SOCKET, SO_REUSEPORT);
pub const KEEP_ALIVE: Key = (SOCKET, SO_KEEPALIVE);
pub const SEND_BUFFER: Key = (SOCKET, SO_SNDBUF);
const RECEIVE_BUFFER: Key = (SOCKET, SO_RCVBUF);
pub const NO_DELAY: Key = (TCP, TCP_NODELAY);
pub const KEEP_IDLE: Key = (TCP, TCP_KEEPIDLE);
pub const TIME_TO_LIVE: Key = (IP, IP_TTL);
pub const ONLY_IPV6: Key = (IP6, IPV6_V6ONLY);

/// The options that are a number, with their defaults. A switch has the default 0.
const NUMBERS: [(Key, i32); 20] = [
    (REUSE_ADDRESS, 0),
    (REUSE_PORT, 0),
    (KEEP_ALIVE, 0),
    (SEND_BUFFER, DEFAULT_BUFFER),
    (RECEIVE_BUFFER, DEFAULT_BUFFER),
    (NO_DELAY, 0),
    (KEEP_IDLE, 7200),
    (TIME_TO_LIVE, 64),
    (ONLY_IPV6, 0),
    // Hints, which change nothing that a program can count on.
    ((SOCKET, SO_BROADCAST), 0),
    ((SOCKET, SO_OOBINLINE), 0),
    ((TCP, TCP_CORK), 0),
    ((TCP, TCP_QUICKACK), 1),
    ((TCP, TCP_DEFER_ACCEPT), 0),
    ((TCP, TCP_KEEPINTVL), 75),
    ((TCP, TCP_KEEPCNT), 9),
    ((TCP, TCP_MAXSEG), 1460),
    ((IP, IP_TOS), 0),
    ((IP, IP_RECVERR), 0),
    ((IP6, IPV6_RECVERR), 0),
];

#[derive(Clone)]
pub struct Options {
    pub family: u32,
    pub kind: u32,
    numbers: [Cell<i32>; NUMBERS.len()],
    /// For a receive and for a send, or 0 for none.
    time_limits: [Cell<u64>; 2],
    /// Whether a close lingers, and for how many seconds.
    pub linger: Cell<[i32; 2]>,
}

impl Options {
    pub fn new(family: u32, kind: u32) -> Self {
        Self {
            family,
            kind,
            numbers: NUMBERS.map(|(_, default)| Cell::new(default)),
            time_limits: Default::default(),
            linger: Cell::default(),
        }
    }

    fn cell(&self, key: Key) -> Result<&Cell<i32>> {
        match key.0 {
            SOCKET => {}
            _ if self.family == AF_UNIX => return Err(EOPNOTSUPP),
            TCP => ensure(self.kind == SOCK_STREAM, ENOPROTOOPT)?,
            level => ensure(level != IP6 || self.family == AF_INET6, ENOPROTOOPT)?,
        }
        let position = NUMBERS.iter().position(|&(own, _)| own == key);
        Ok(&self.numbers[position.ok_or(ENOPROTOOPT)?])
    }

    /// 0 for an option that this kind of socket lacks.
    #[inline]
    pub fn number(&self, key: Key) -> i32 {
        self.cell(key).map_or(0, Cell::get)
    }

    pub fn time_limit(&self, is_write: bool) -> Option<u64> {
        Some(self.time_limits[usize::from(is_write)].get()).filter(|&limit| limit != 0)
    }

    pub fn set(&self, key: Key, bytes: &[u8]) -> Result<()> {
        fn first<T: FromBytes>(bytes: &[u8]) -> Result<T> {
            T::read_from_prefix(bytes)
                .map(|(value, _)| value)
                .map_err(|_| EINVAL)
        }
        match key {
            (SOCKET, SO_LINGER) => self.linger.set(first(bytes)?),
            (SOCKET, SO_RCVTIMEO_OLD | SO_SNDTIMEO_OLD) => {
                let limit = first::<Timeval>(bytes)?.to_nanos().map_err(|_| EDOM)?;
                self.time_limits[usize::from(key.1 == SO_SNDTIMEO_OLD)].set(limit);
            }
            _ => self.cell(key)?.set(match (key, first::<i32>(bytes)?) {
                // Linux doubles it, for its own records.
                (SEND_BUFFER | RECEIVE_BUFFER, size) => 2 * size.clamp(2304, DEFAULT_BUFFER),
                (TIME_TO_LIVE, -1) => 64,
                (TIME_TO_LIVE, ..=0 | 256..) | (KEEP_IDLE, ..=0 | 32_768..) => return Err(EINVAL),
                (REUSE_ADDRESS | REUSE_PORT | KEEP_ALIVE | NO_DELAY | ONLY_IPV6, on) => {
                    (on != 0).into()
                }
                (_, number) => number,
            }),
        }
        Ok(())
    }

    pub fn get(&self, key: Key) -> Result<Vec<u8>> {
        let number = match key {
            (SOCKET, SO_LINGER) => return Ok(self.linger.get().as_bytes().into()),
            (SOCKET, SO_RCVTIMEO_OLD | SO_SNDTIMEO_OLD) => {
                let limit = self.time_limit(key.1 == SO_SNDTIMEO_OLD).unwrap_or(0);
                return Ok(Timeval::from_nanos(limit).as_bytes().into());
            }
            (SOCKET, SO_TYPE) => self.kind as i32,
            (SOCKET, SO_DOMAIN) => self.family as i32,
            (SOCKET, SO_PROTOCOL) if self.family == AF_UNIX => 0,
            (SOCKET, SO_PROTOCOL) if self.kind == SOCK_STREAM => TCP as i32,
            (SOCKET, SO_PROTOCOL) => IPPROTO_UDP as i32,
            (SOCKET, SO_RCVLOWAT | SO_SNDLOWAT) => 1,
            _ => self.cell(key)?.get(),
        };
        Ok(number.as_bytes().into())
    }
}
