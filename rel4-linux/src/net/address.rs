//! Socket addresses, and their bytes.

use crate::abi::*;
use alloc::vec::Vec;
use core::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use linux_raw_sys::net::{AF_INET, AF_INET6, AF_UNIX, AF_UNSPEC};

/// The size of `sockaddr_storage`.
pub const MAX_ADDRESS_BYTES: usize = 128;
const MAX_UNIX_NAME: usize = 108;

#[derive(Clone, PartialEq)]
pub enum Address {
    Unspecified,
    /// A path, an abstract name with its zero byte, or nothing.
    Unix(Vec<u8>),
    Internet(SocketAddr),
}

impl Address {
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        let (&family, rest) = bytes.split_first_chunk().ok_or(EINVAL)?;
        let port = || u16::from_be_bytes([rest[0], rest[1]]);
        Ok(match u32::from(u16::from_le_bytes(family)) {
            AF_UNSPEC => Self::Unspecified,
            AF_UNIX if rest.len() > MAX_UNIX_NAME => return Err(EINVAL),
            AF_UNIX if rest.first() == Some(&0) => Self::Unix(rest.into()),
            AF_UNIX => Self::Unix(rest.iter().copied().take_while(|&byte| byte != 0).collect()),
            AF_INET => {
                let &[_, _, a, b, c, d, ..] = rest.first_chunk::<14>().ok_or(EINVAL)?;
                Self::Internet(([a, b, c, d], port()).into())
            }
            AF_INET6 => {
                let [_, _, _, _, _, _, octets @ ..] = *rest.first_chunk::<22>().ok_or(EINVAL)?;
                Self::Internet((octets, port()).into())
            }
            _ => return Err(EAFNOSUPPORT),
        })
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        let family = |family: u32| (family as u16).to_le_bytes();
        match self {
            Self::Unspecified => Vec::new(),
            Self::Unix(name) => {
                let is_path = name.first().is_some_and(|&first| first != 0);
                [
                    &family(AF_UNIX)[..],
                    name,
                    if is_path { b"\0" } else { b"" },
                ]
                .concat()
            }
            Self::Internet(address) => {
                let port = address.port().to_be_bytes();
                match address.ip() {
                    IpAddr::V4(ip) => [&family(AF_INET)[..], &port, &ip.octets(), &[0; 8]].concat(),
                    IpAddr::V6(ip) => {
                        [&family(AF_INET6)[..], &port, &[0; 4], &ip.octets(), &[0; 4]].concat()
                    }
                }
            }
        }
    }

    /// The address as the stack takes it, from a socket of this family.
    pub fn for_stack(&self, family: u32) -> Result<SocketAddr> {
        match *self {
            Self::Internet(address) if address.is_ipv4() == (family == AF_INET) => {
                Ok((address.ip().to_canonical(), address.port()).into())
            }
            _ => Err(EAFNOSUPPORT),
        }
    }

    /// The same for a peer. Linux takes the unspecified address for the loopback one.
    pub fn as_peer(&self, family: u32) -> Result<SocketAddr> {
        let mut peer = self.for_stack(family)?;
        match peer.ip() {
            IpAddr::V4(Ipv4Addr::UNSPECIFIED) => peer.set_ip(Ipv4Addr::LOCALHOST.into()),
            IpAddr::V6(Ipv6Addr::UNSPECIFIED) => peer.set_ip(Ipv6Addr::LOCALHOST.into()),
            _ => {}
        }
        Ok(peer)
    }

    /// An address of the stack's, or else the unspecified one, as a socket of this family shows it.
    pub fn from_stack(address: Option<SocketAddr>, family: u32) -> Self {
        let mut address = address.unwrap_or(any(family));
        if let (IpAddr::V4(ip), AF_INET6) = (address.ip(), family) {
            address.set_ip(ip.to_ipv6_mapped().into());
        }
        Self::Internet(address)
    }
}

/// The unspecified address of a family, with the port 0.
pub fn any(family: u32) -> SocketAddr {
    match family {
        AF_INET => (Ipv4Addr::UNSPECIFIED, 0).into(),
        _ => (Ipv6Addr::UNSPECIFIED, 0).into(),
    }
}
