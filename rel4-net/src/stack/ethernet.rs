//! IP packets over Ethernet: framing, and finding neighbours by ARP and by IPv6's neighbour discovery.
//!
//! smoltcp could do this, but it sends one request a second for all neighbours together.

use super::addresses::{Addresses, NextHop, group_address};
use super::link::Link;
use super::neighbours::Neighbours;
use super::nic::Frame;
use super::packet::{self, Host, Packet};
use super::{NEVER, now};
use alloc::vec;
use core::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use smoltcp::phy::ChecksumCapabilities;
use smoltcp::time::Instant;
use smoltcp::wire::{ArpOperation, ArpPacket, ArpRepr, ETHERNET_HEADER_LEN, EthernetAddress};
use smoltcp::wire::{EthernetFrame, EthernetProtocol, IPV6_LINK_LOCAL_ALL_NODES, IpProtocol};
use smoltcp::wire::{Icmpv6Packet, Icmpv6Repr, IpRepr, Ipv6Packet};
use smoltcp::wire::{NdiscNeighborFlags, NdiscRepr, RawHardwareAddress};

/// A message of neighbour discovery has this hop limit, which shows that no router has forwarded it.
const ON_LINK: u8 = 255;

/// Where packets for one peer go, and how long that holds.
#[derive(Clone, Copy)]
struct Route {
    peer: Host,
    hardware: EthernetAddress,
    until: Instant,
}

pub struct Ethernet {
    pub link: Link,
    addresses: Addresses,
    neighbours: Neighbours,
    /// That of the last packet, which the next one mostly shares.
    recent: Option<Route>,
    /// When [`ask_again`](Self::ask_again) has something to do, at the earliest.
    pub deadline: Instant,
    /// The time of the current poll.
    pub now: Instant,
}

impl Ethernet {
    pub fn new(link: Link) -> Self {
        Self {
            addresses: Addresses::new(link.address()),
            link,
            neighbours: Neighbours::default(),
            recent: None,
            deadline: NEVER,
            now: now(),
        }
    }

    pub fn addresses(&self) -> &Addresses {
        &self.addresses
    }

    pub fn set_addresses(&mut self, addresses: Addresses) {
        (self.addresses, self.recent) = (addresses, None);
    }

    /// For a new link.
    pub fn forget_neighbours(&mut self) {
        (self.neighbours, self.recent) = (Neighbours::default(), None);
    }

    /// Sends a frame that has a packet, and room for its own header.
    #[inline]
    pub fn send(&mut self, mut frame: Frame) {
        let (peer, protocol) = packet::destination(&frame.bytes()[ETHERNET_HEADER_LEN..]);
        match self.recent {
            Some(route) if route.peer == peer && self.now < route.until => {
                self.send_to(route.hardware, protocol, frame);
            }
            _ => self.route(peer, protocol, frame),
        }
    }

    #[inline(never)]
    fn route(&mut self, peer: Host, protocol: EthernetProtocol, mut frame: Frame) {
        let mut unknown = None;
        let (hardware, until) = match self.addresses.next_hop(peer.ip()) {
            None => (None, NEVER),
            Some(NextHop::ThisHost) => (Some(self.link.address()), NEVER),
            Some(NextHop::Group(group)) => (Some(group), NEVER),
            Some(NextHop::Neighbour(neighbour)) => {
                let found = self.neighbours.look_up(neighbour, self.now);
                if found.hardware.is_none() {
                    let packet = &frame.bytes()[ETHERNET_HEADER_LEN..];
                    self.neighbours.hold(neighbour, packet.into());
                }
                unknown = found.asks.then_some(neighbour);
                (found.hardware, found.until)
            }
        };
        self.recent = hardware.map(|hardware| Route {
            peer,
            hardware,
            until,
        });
        match hardware {
            Some(hardware) => self.send_to(hardware, protocol, frame),
            None => self.link.nic.discard(frame),
        }
        unknown
            .into_iter()
            .for_each(|neighbour| self.ask(neighbour));
    }

    #[inline]
    fn send_to(&mut self, to: EthernetAddress, protocol: EthernetProtocol, mut frame: Frame) {
        let mut header = EthernetFrame::new_unchecked(&mut frame.bytes()[..ETHERNET_HEADER_LEN]);
        header.set_dst_addr(to);
        header.set_src_addr(self.link.address());
        header.set_ethertype(protocol);
        self.link.send(frame, to == self.link.address());
    }

    /// Without a buffer the payload is lost, as any frame may be.
    fn copy(&mut self, payload: &[u8]) -> Option<Frame> {
        self.link.nic.can_send().then(|| {
            let mut frame = self.link.nic.allocate(ETHERNET_HEADER_LEN + payload.len());
            frame.bytes()[ETHERNET_HEADER_LEN..].copy_from_slice(payload);
            frame
        })
    }

    pub fn send_copy(&mut self, packet: &[u8]) {
        if let Some(frame) = self.copy(packet) {
            self.send(frame);
        }
    }

    fn send_copy_to(&mut self, to: EthernetAddress, protocol: EthernetProtocol, payload: &[u8]) {
        if let Some(frame) = self.copy(payload) {
            self.send_to(to, protocol, frame);
        }
    }
}

/// Finding neighbours.
impl Ethernet {
    pub fn ask_again(&mut self) {
        while let Some(neighbour) = self.neighbours.next_to_ask(self.now) {
            self.ask(neighbour);
        }
        self.deadline = self.neighbours.deadline();
    }

    fn ask(&mut self, neighbour: IpAddr) {
        self.deadline = self.neighbours.deadline();
        match (self.addresses.source_for(neighbour), neighbour) {
            (Some(IpAddr::V4(own)), IpAddr::V4(neighbour)) => {
                self.send_arp(
                    ArpOperation::Request,
                    own,
                    (EthernetAddress::BROADCAST, neighbour),
                );
            }
            (Some(IpAddr::V6(own)), IpAddr::V6(target_addr)) => {
                let lladdr = Some(self.link.address().into());
                let solicitation = NdiscRepr::NeighborSolicit {
                    target_addr,
                    lladdr,
                };
                self.send_discovery(own, solicited_node(target_addr), solicitation);
            }
            _ => {}
        }
    }

    fn learn(&mut self, neighbour: IpAddr, hardware: EthernetAddress) {
        let is_another = !self.addresses.has(neighbour) && hardware != self.link.address();
        if is_another && self.addresses.is_host(neighbour) && hardware.is_unicast() {
            self.recent = None;
            for packet in self.neighbours.learn(neighbour, hardware, self.now) {
                self.send_copy_to(hardware, packet::destination(&packet).1, &packet);
            }
        }
    }

    fn send_arp(
        &mut self,
        operation: ArpOperation,
        own: Ipv4Addr,
        to: (EthernetAddress, Ipv4Addr),
    ) {
        let message = ArpRepr::EthernetIpv4 {
            operation,
            source_hardware_addr: self.link.address(),
            source_protocol_addr: own,
            target_hardware_addr: to.0,
            target_protocol_addr: to.1,
        };
        let mut bytes = vec![0; message.buffer_len()];
        message.emit(&mut ArpPacket::new_unchecked(&mut bytes));
        self.send_copy_to(to.0, EthernetProtocol::Arp, &bytes);
    }

    /// Returns what kind of message it was.
    pub fn receive_arp(&mut self, bytes: &[u8]) -> Option<ArpOperation> {
        let ArpRepr::EthernetIpv4 {
            operation: operation @ (ArpOperation::Request | ArpOperation::Reply),
            source_hardware_addr: hardware,
            source_protocol_addr: sender,
            target_protocol_addr: target,
            ..
        } = ArpRepr::parse(&ArpPacket::new_checked(bytes).ok()?).ok()?
        else {
            return None;
        };
        let is_asked = self.addresses.v4?.address() == target && hardware.is_unicast();
        let neighbour = sender.into();
        if self.neighbours.knows(neighbour) || is_asked && self.addresses.is_on_link(neighbour) {
            self.learn(neighbour, hardware);
        }
        if is_asked && operation == ArpOperation::Request {
            self.send_arp(ArpOperation::Reply, target, (hardware, sender));
        }
        Some(operation)
    }

    pub fn send_discovery(&mut self, from: Ipv6Addr, to: Ipv6Addr, message: NdiscRepr) {
        let (message, protocol) = (Icmpv6Repr::Ndisc(message), IpProtocol::Icmpv6);
        let header = IpRepr::new(
            from.into(),
            to.into(),
            protocol,
            message.buffer_len(),
            ON_LINK,
        );
        let packet = packet::build(&header, |room| {
            let checksums = ChecksumCapabilities::default();
            message.emit(
                &from,
                &to,
                &mut Icmpv6Packet::new_unchecked(room),
                &checksums,
            );
        });
        match to.is_multicast() {
            true => self.send_copy_to(group_address(to.into()), EthernetProtocol::Ipv6, &packet),
            false => self.send_copy(&packet),
        }
    }

    /// Takes in a message of neighbour discovery from `sender`.
    pub fn receive_discovery(&mut self, sender: Ipv6Addr, message: NdiscRepr) {
        let hardware = |raw: Option<RawHardwareAddress>| {
            Some(EthernetAddress(raw?.as_bytes().try_into().ok()?))
        };
        match message {
            NdiscRepr::NeighborSolicit {
                target_addr,
                lladdr,
            } if self.addresses.has(target_addr.into()) && !target_addr.is_loopback() => {
                if let Some(hardware) = hardware(lladdr) {
                    self.learn(sender.into(), hardware);
                }
                // A host without an address is checking whether it may take this one.
                let (to, flags) = match sender.is_unspecified() {
                    true => (IPV6_LINK_LOCAL_ALL_NODES, NdiscNeighborFlags::empty()),
                    false => (sender, NdiscNeighborFlags::SOLICITED),
                };
                let advertisement = NdiscRepr::NeighborAdvert {
                    flags: flags | NdiscNeighborFlags::OVERRIDE,
                    target_addr,
                    lladdr: Some(self.link.address().into()),
                };
                self.send_discovery(target_addr, to, advertisement);
            }
            NdiscRepr::NeighborAdvert {
                target_addr,
                lladdr,
                ..
            } => {
                if let Some(hardware) = hardware(lladdr)
                    && self.neighbours.knows(target_addr.into())
                {
                    self.learn(target_addr.into(), hardware);
                }
            }
            _ => {}
        }
    }
}

/// The packet's message of neighbour discovery with its sender, if it has a good one.
pub fn discovery_message<'a>(packet: &Packet<'a>) -> Option<(Ipv6Addr, NdiscRepr<'a>)> {
    let (IpAddr::V6(from), IpAddr::V6(to)) = (packet.source(), packet.destination()) else {
        return None;
    };
    let message = Icmpv6Packet::new_checked(packet.payload).ok()?;
    let is_on_link = Ipv6Packet::new_unchecked(packet.bytes).hop_limit() == ON_LINK;
    let is_good = is_on_link && !from.is_multicast() && message.msg_code() == 0;
    (is_good && message.verify_checksum(&from, &to)).then_some(())?;
    Some((from, NdiscRepr::parse(&message).ok()?))
}

/// The group in which a host is asked for its hardware address.
fn solicited_node(address: Ipv6Addr) -> Ipv6Addr {
    let [.., high, low] = address.segments();
    Ipv6Addr::new(0xff02, 0, 0, 0, 0, 1, 0xff00 | high, low)
}
