//! A copy of `rel4-net`'s private protocol, for tests that do what its sockets cannot.

use core::net::SocketAddrV4;
use rel4::ipc::SharedMemory;
use rel4::memory::Slot;
use rel4_net::{Impairment, Status};
use serde::{Deserialize, Serialize};

pub const CHANGES: &str = "net-changes";
pub const WINDOW_BYTES: usize = 2 << 20;
/// The size of a socket's part of each half of a window.
pub const END_BYTES: usize = 2048;
/// Where the flags are in that part, and the one that closes the socket.
pub const FLAGS: usize = 16;
pub const CLOSED: u8 = 2;

#[rel4::service(version = 2, max_bytes = 4096)]
pub trait Control {
    async fn attach(&self, window: SharedMemory) -> rel4::Result<DataPath>;
    async fn open(&self, open: Open) -> Result<Opened, OpenError>;
    async fn status(&self) -> Status;
    async fn impair(&self, impairment: Impairment) -> rel4::Result<()>;
}

#[rel4::service]
pub trait Permit {
    async fn unused(&self);
}

#[derive(Serialize, Deserialize)]
pub enum DataPath {
    Channel { owner: u64, permit: PermitClient },
    Endpoint(Slot),
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Open {
    Listener { port: u16, backlog: usize },
    Stream { peer: SocketAddrV4 },
    Datagrams { port: u16 },
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Opened {
    pub id: usize,
    pub port: u16,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub enum OpenError {
    PortInUse,
    OutOfSockets,
    Unaddressable,
    NotAttached,
}
