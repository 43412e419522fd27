//! Addresses of either version. An IPv4 one always has its own form, except where it is [`Packed`].

use core::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, SocketAddrV4};
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// An address and a port in a pipe.
#[derive(Clone, Copy, FromBytes, Immutable, IntoBytes)]
#[repr(C)]
pub struct Packed {
    address: [u8; 16],
    port: u16,
}

impl From<SocketAddr> for Packed {
    fn from(address: SocketAddr) -> Self {
        Self {
            address: widen(address.ip()).octets(),
            port: address.port(),
        }
    }
}

impl From<Packed> for SocketAddr {
    fn from(packed: Packed) -> Self {
        Self::new(Ipv6Addr::from(packed.address).to_canonical(), packed.port)
    }
}

#[inline]
pub fn widen(address: IpAddr) -> Ipv6Addr {
    match address {
        IpAddr::V4(address) => address.to_ipv6_mapped(),
        IpAddr::V6(address) => address,
    }
}

/// For a method that can only give an IPv4 address.
pub fn narrow(address: SocketAddr) -> SocketAddrV4 {
    match address {
        SocketAddr::V4(address) => address,
        SocketAddr::V6(address) => SocketAddrV4::new(Ipv4Addr::UNSPECIFIED, address.port()),
    }
}

/// Without the scope and the flow label, which mean nothing on one link.
pub fn canonical(address: SocketAddr) -> SocketAddr {
    SocketAddr::new(address.ip().to_canonical(), address.port())
}

pub fn any_v4(port: u16) -> SocketAddr {
    (Ipv4Addr::UNSPECIFIED, port).into()
}

/// Whether a socket that is bound to `bound` gets packets for `destination`.
pub fn covers(bound: IpAddr, destination: IpAddr) -> bool {
    bound == destination || bound.is_unspecified() && can_reach(bound, destination)
}

/// Whether a socket that is bound to `bound` has the version that `peer` needs.
pub fn can_reach(bound: IpAddr, peer: IpAddr) -> bool {
    bound.is_ipv4() == peer.is_ipv4() || bound == Ipv6Addr::UNSPECIFIED
}

pub fn is_unicast(address: impl Into<IpAddr>) -> bool {
    let address = address.into();
    !(address.is_unspecified() || address.is_multicast() || address == Ipv4Addr::BROADCAST)
}
