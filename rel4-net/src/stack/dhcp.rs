//! The IPv4 address, from smoltcp's DHCP client. That needs an interface for Ethernet, and so has its own.

use super::NEVER;
use super::packet::Packet;
use super::wire::{Adapter, Layer, SingleSocket, Wire};
use crate::address::is_unicast;
use alloc::vec::Vec;
use core::net::{IpAddr, Ipv4Addr};
use smoltcp::iface::Interface;
use smoltcp::socket::dhcpv4::{Event, Socket};
use smoltcp::time::{Duration, Instant};
use smoltcp::wire::{DhcpMessageType, DhcpPacket, DhcpRepr, Ipv4Cidr, UdpPacket};

/// The least time between the client's messages, so that leases which end at once cause no storm.
const PAUSE: Duration = Duration::from_millis(10);

pub struct Dhcp {
    interface: Interface,
    client: SingleSocket<Socket<'static>>,
    /// When the client last had something to send.
    last_sent: Instant,
    pub dns_servers: Vec<IpAddr>,
}

impl Dhcp {
    pub fn new(wire: &mut Wire) -> Self {
        let seed = wire.random.number();
        Self {
            interface: Adapter::new(&mut wire.ethernet, Layer::Frames).interface(seed),
            client: SingleSocket::new(Socket::new()),
            last_sent: wire.now() - PAUSE,
            dns_servers: Vec::new(),
        }
    }

    /// Takes in a frame for the client's port, unless it has a lease that is of no use.
    pub fn receive(&mut self, frame: &[u8], packet: &Packet, wire: &mut Wire) -> Option<()> {
        let datagram = UdpPacket::new_checked(packet.payload).ok()?;
        let message = DhcpPacket::new_checked(datagram.payload()).ok()?;
        let message = DhcpRepr::parse(&message).ok()?;
        let prefix = (message.subnet_mask).map_or(32, |mask| mask.to_bits().leading_ones());
        let offered = Ipv4Cidr::new(message.your_ip, prefix as u8);
        let is_usable = message.message_type == DhcpMessageType::Nak
            || is_host_of(offered, message.your_ip) && message.lease_duration != Some(0);
        // Renewals go to the sender.
        if is_usable && is_unicast(packet.source()) {
            self.deliver(frame, wire);
        }
        Some(())
    }

    /// Gives smoltcp a frame. That includes ARP's replies, since it asks for the server to renew.
    pub fn deliver(&mut self, frame: &[u8], wire: &mut Wire) {
        let now = wire.now();
        let adapter = Adapter::new(&mut wire.ethernet, Layer::Frames);
        adapter.deliver(&mut self.interface, frame, &mut self.client.set, now);
    }

    /// Sends what is due, and brings the stack's address up to date. Returns when to come again.
    pub fn poll(&mut self, wire: &mut Wire) -> Instant {
        let now = wire.now();
        self.follow_lease(wire);
        let due = (self.interface.poll_at(now, &self.client.set)).unwrap_or(NEVER);
        if now < due.max(self.last_sent + PAUSE) {
            return due.max(self.last_sent + PAUSE);
        }
        self.last_sent = now;
        let adapter = Adapter::new(&mut wire.ethernet, Layer::Frames);
        let due = adapter.transmit(&mut self.interface, &mut self.client.set, now);
        self.follow_lease(wire);
        due
    }

    fn follow_lease(&mut self, wire: &mut Wire) {
        let (address, router, dns_servers) = match self.client.get().poll() {
            Some(Event::Configured(lease)) => {
                let own = lease.address;
                let is_good = |&router: &_| is_host_of(own, router) && router != own.address();
                let dns_servers = lease.dns_servers.iter().map(|&server| server.into());
                (
                    Some(own),
                    lease.router.filter(is_good),
                    dns_servers.collect(),
                )
            }
            Some(Event::Deconfigured) => (None, None, Vec::new()),
            None => return,
        };
        self.dns_servers = dns_servers;
        wire.configure(|own| (own.v4, own.router_v4) = (address, router));
        self.interface.update_ip_addrs(|addresses| {
            addresses.clear();
            addresses.extend(address.map(Into::into));
        });
        let routes = self.interface.routes_mut();
        routes.remove_default_ipv4_route();
        if let Some(router) = router {
            (routes.add_default_ipv4_route(router)).expect("it is the only route");
        }
    }
}

/// Whether a host that is on `network`, or serves it, can have the address.
fn is_host_of(network: Ipv4Cidr, address: Ipv4Addr) -> bool {
    is_unicast(address) && !address.is_loopback() && network.broadcast() != Some(address)
}
