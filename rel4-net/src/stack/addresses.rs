//! The stack's addresses and routers: where a packet is sent from, and whom it is handed to.

use crate::address::is_unicast;
use alloc::vec::Vec;
use core::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use smoltcp::wire::{EthernetAddress, IpCidr, Ipv4Cidr, Ipv6Cidr};

const LOOPBACK: [IpAddr; 2] = [
    IpAddr::V4(Ipv4Addr::LOCALHOST),
    IpAddr::V6(Ipv6Addr::LOCALHOST),
];

/// smoltcp has room for these, beside the link-local address, that of IPv4 and the two for loopback.
pub const MAX_GLOBAL: usize = 4;

#[derive(Clone, PartialEq)]
pub struct Addresses {
    pub v4: Option<Ipv4Cidr>,
    pub router_v4: Option<Ipv4Addr>,
    pub link_local: Ipv6Addr,
    pub global: Vec<Ipv6Cidr>,
    pub router_v6: Option<Ipv6Addr>,
}

pub enum NextHop {
    ThisHost,
    /// A broadcast or a multicast.
    Group(EthernetAddress),
    Neighbour(IpAddr),
}

impl Addresses {
    /// With the link-local one alone.
    pub fn new(hardware: EthernetAddress) -> Self {
        Self {
            v4: None,
            router_v4: None,
            link_local: with_interface_id(Ipv6Addr::new(0xfe80, 0, 0, 0, 0, 0, 0, 0), hardware),
            global: Vec::new(),
            router_v6: None,
        }
    }

    /// Those that other hosts can reach.
    pub fn external(&self) -> impl Iterator<Item = IpCidr> {
        let v6 = self.global.iter().copied();
        let v6 = v6.chain([Ipv6Cidr::new(self.link_local, 64)]);
        (self.v4.map(IpCidr::from).into_iter()).chain(v6.map(IpCidr::from))
    }

    pub fn all(&self) -> impl Iterator<Item = IpCidr> {
        let alone = |of: IpAddr| IpCidr::new(of.into(), if of.is_ipv4() { 32 } else { 128 });
        self.external().chain(LOOPBACK.map(alone))
    }

    pub fn has(&self, address: IpAddr) -> bool {
        self.all().any(|own| own.address() == address.into())
    }

    /// The address that a packet to `peer` is sent from, if the stack has one that suits.
    pub fn source_for(&self, peer: IpAddr) -> Option<IpAddr> {
        match peer {
            _ if self.has(peer) => Some(peer),
            IpAddr::V4(_) => Some(self.v4?.address().into()),
            IpAddr::V6(peer) if peer.is_unicast_link_local() || peer.is_multicast() => {
                Some(self.link_local.into())
            }
            IpAddr::V6(peer) => {
                let near = self.global.iter().find(|own| own.contains_addr(&peer));
                Some(near.or(self.global.first())?.address().into())
            }
        }
    }

    /// Whether it can be one host's.
    pub fn is_host(&self, address: IpAddr) -> bool {
        let broadcast = self.v4.and_then(|own| own.broadcast());
        is_unicast(address) && broadcast.is_none_or(|broadcast| broadcast != address)
    }

    pub fn is_on_link(&self, address: IpAddr) -> bool {
        (self.external()).any(|own| own.contains_addr(&address.into()))
    }

    pub fn next_hop(&self, peer: IpAddr) -> Option<NextHop> {
        Some(match peer {
            _ if self.has(peer) => NextHop::ThisHost,
            _ if peer.is_loopback() => return None,
            _ if !self.is_host(peer) => NextHop::Group(group_address(peer)),
            _ if self.is_on_link(peer) => NextHop::Neighbour(peer),
            IpAddr::V4(_) => NextHop::Neighbour(self.router_v4?.into()),
            IpAddr::V6(_) => NextHop::Neighbour(self.router_v6?.into()),
        })
    }
}

pub fn group_address(group: IpAddr) -> EthernetAddress {
    match group {
        IpAddr::V4(group) if group.is_multicast() => {
            let [_, a, b, c] = group.octets();
            EthernetAddress([1, 0, 0x5e, a & 0x7f, b, c])
        }
        IpAddr::V4(_) => EthernetAddress::BROADCAST,
        IpAddr::V6(group) => {
            let [.., a, b, c, d] = group.octets();
            EthernetAddress([0x33, 0x33, a, b, c, d])
        }
    }
}

/// The first 64 bits of `prefix`, and then the modified EUI-64 of the hardware address.
pub fn with_interface_id(prefix: Ipv6Addr, hardware: EthernetAddress) -> Ipv6Addr {
    let ([a, b, c, d, e, f], mut bytes) = (hardware.0, prefix.octets());
    bytes[8..].copy_from_slice(&[a ^ 2, b, c, 0xff, 0xfe, d, e, f]);
    bytes.into()
}
