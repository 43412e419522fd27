//! Sockets: Unix ones within the server, and TCP and UDP over `rel4-net`.

pub mod address;
pub mod in_flight;
pub mod options;
pub mod ports;
pub mod stack;
pub mod tcp;
pub mod udp;
pub mod unix;

use crate::abi::*;
use crate::file::{File, Stream};
use crate::memory::buffers::Buffers;
use address::Address;
use alloc::rc::Rc;
use alloc::vec::Vec;
use options::Options;

/// What came with the bytes of a receive.
#[derive(Default)]
pub struct Received {
    pub sender: Option<Address>,
    /// The whole length of a datagram.
    pub length: Option<usize>,
    pub files: Vec<Rc<File>>,
}

/// What all kinds of socket can do without a wait.
pub trait Socket: Stream {
    fn options(&self) -> &Options;

    /// With `peeks`, the bytes stay to be received.
    fn receive(&self, buffers: &mut Buffers, peeks: bool) -> Result<Received>;

    fn own_address(&self) -> Address;

    fn peer_address(&self) -> Result<Address>;

    fn shut_down(&self, reads: bool, writes: bool) -> Result<()>;

    fn is_listening(&self) -> bool {
        false
    }

    fn accept(&self) -> Result<Rc<dyn Socket>> {
        Err(EOPNOTSUPP)
    }

    /// For `SO_ERROR`.
    fn take_error(&self) -> Option<Errno>;

    /// Passes the options on, after one has changed.
    fn apply_options(&self) {}
}
