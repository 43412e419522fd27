//! A copy of `rel4-net`'s private protocol, for tests that do what its sockets cannot.

use alloc::vec::Vec;
use core::net::{IpAddr, SocketAddr};
use core::time::Duration;
use rel4::ipc::SharedMemory;
use rel4::memory::Slot;
use rel4_net::{Impairment, Status};
use serde::{Deserialize, Serialize};

pub const CHANGES: &str = "net-changes";
pub const WINDOW_BYTES: usize = 2 << 20;
/// The size of a socket's part of each half of a window.
pub const END_BYTES: usize = 1536;
/// Where the flags are in that part, and the one that closes the socket.
pub const FLAGS: usize = 16;
pub const CLOSED: u8 = 2;

type Id = usize;
pub type Token = u128;

#[rel4::service(version = 4, max_bytes = 4096)]
pub trait Control {
    async fn attach(&self, window: SharedMemory) -> rel4::Result<DataPath>;
    async fn open(&self, open: Open) -> Result<Opened, OpenError>;
    async fn detach(&self, id: Id) -> Result<Token, OpenError>;
    async fn share(&self, id: Id) -> Result<Token, OpenError>;
    async fn connect_to(&self, id: Id, peer: SocketAddr) -> Result<IpAddr, OpenError>;
    async fn status(&self) -> Status;
    async fn addresses(&self) -> Vec<IpAddr>;
    async fn dns_servers(&self) -> Vec<IpAddr>;
    async fn impair(&self, impairment: Impairment) -> rel4::Result<()>;
    async fn tap(&self, frame: Option<Vec<u8>>) -> rel4::Result<Option<Vec<u8>>>;
}

#[rel4::service]
pub trait Permit {
    async fn unused(&self);
}

#[derive(Serialize, Deserialize)]
pub enum DataPath {
    Channel {
        owner: u64,
        permit: PermitClient,
        timeout: Duration,
    },
    Endpoint(Slot),
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Open {
    Listener { local: SocketAddr, backlog: usize },
    Stream { peer: SocketAddr },
    Datagrams { local: SocketAddr },
    Detached(Token),
    Shared(Token),
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Opened {
    pub id: usize,
    pub local: SocketAddr,
    pub peer: SocketAddr,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub enum OpenError {
    PortInUse,
    OutOfSockets,
    Unaddressable,
    NotAttached,
    Unknown,
    TooMuchUnsent,
}
