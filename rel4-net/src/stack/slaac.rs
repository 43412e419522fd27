//! IPv6 addresses and a router, from the advertisements of the link's routers.

use super::NEVER;
use super::addresses::{MAX_GLOBAL, with_interface_id};
use super::wire::Wire;
use crate::address::is_unicast;
use alloc::vec::Vec;
use core::net::Ipv6Addr;
use smoltcp::time::{Duration, Instant};
use smoltcp::wire::{IPV6_LINK_LOCAL_ALL_ROUTERS, Icmpv6Packet, Ipv6Cidr, NdiscRepr};
use smoltcp::wire::{NdiscOption, NdiscOptionRepr, NdiscPrefixInfoFlags, NdiscPrefixInformation};

const SOLICITATIONS: u8 = 3;
const SOLICITATION_INTERVAL: Duration = Duration::from_secs(4);
/// An advertisement cannot cut an address's life below this, since any host can send one.
const PROTECTED_LIFETIME: Duration = Duration::from_secs(2 * 3600);

/// Each address comes with the time at which it expires.
pub struct Slaac {
    addresses: Vec<(Ipv6Cidr, Instant)>,
    router: Option<(Ipv6Addr, Instant)>,
    solicitations: u8,
    next_solicitation: Instant,
}

impl Slaac {
    pub fn new() -> Self {
        Self {
            addresses: Vec::new(),
            router: None,
            solicitations: 0,
            next_solicitation: Instant::ZERO,
        }
    }

    /// Takes in an advertisement whose length and checksum are good.
    pub fn receive(&mut self, router: Ipv6Addr, message: &[u8], wire: &Wire) {
        if !router.is_unicast_link_local() {
            return;
        }
        let (message, now) = (Icmpv6Packet::new_unchecked(message), wire.now());
        let lifetime = message.router_lifetime();
        if lifetime != Duration::ZERO {
            self.next_solicitation = NEVER;
        }
        if lifetime != Duration::ZERO || self.router.is_some_and(|(known, _)| known == router) {
            self.router = Some((router, now + lifetime));
        }
        // smoltcp's own reading keeps only the last prefix.
        let mut options = message.payload();
        while let Ok(option) = NdiscOption::new_checked(options) {
            if let Ok(NdiscOptionRepr::PrefixInformation(prefix)) = NdiscOptionRepr::parse(&option)
            {
                self.add(prefix, wire);
            }
            let length = usize::from(option.data_len().max(1)) * 8;
            options = options.get(length..).unwrap_or_default();
        }
    }

    fn add(&mut self, prefix: NdiscPrefixInformation, wire: &Wire) {
        let address = with_interface_id(prefix.prefix, wire.ethernet.link.address());
        if !(prefix.is_valid_prefix_info() && prefix.prefix_len == 64 && is_unicast(address)) {
            return;
        }
        let is_on_link = prefix.flags.contains(NdiscPrefixInfoFlags::ON_LINK);
        let cidr = Ipv6Cidr::new(address, if is_on_link { 64 } else { 128 });
        let (now, has_room) = (wire.now(), self.addresses.len() < MAX_GLOBAL);
        let offered = now + prefix.valid_lifetime;
        match (self.addresses.iter_mut()).find(|(known, _)| known.address() == address) {
            Some((_, until)) => *until = offered.max((*until).min(now + PROTECTED_LIFETIME)),
            None if has_room => self.addresses.push((cidr, offered)),
            None => {}
        }
    }

    /// Solicits, and brings the stack's addresses up to date. Returns when to come again.
    pub fn poll(&mut self, wire: &mut Wire) -> Instant {
        let now = wire.now();
        if now >= self.next_solicitation {
            self.solicitations += 1;
            self.next_solicitation = match self.solicitations {
                SOLICITATIONS => NEVER,
                _ => now + SOLICITATION_INTERVAL,
            };
            let lladdr = Some(wire.ethernet.link.address().into());
            let (from, to) = (wire.addresses().link_local, IPV6_LINK_LOCAL_ALL_ROUTERS);
            (wire.ethernet).send_discovery(from, to, NdiscRepr::RouterSolicit { lladdr });
        }
        self.addresses.retain(|&(_, until)| now < until);
        self.router.take_if(|&mut (_, until)| now >= until);
        let global = self.addresses.iter().map(|&(cidr, _)| cidr);
        let (own, router) = (wire.addresses(), self.router.map(|(router, _)| router));
        if own.router_v6 != router || !global.clone().eq(own.global.iter().copied()) {
            wire.configure(|own| (own.global, own.router_v6) = (global.collect(), router));
        }
        let expiries = self.addresses.iter().map(|&(_, until)| until);
        (expiries.chain(self.router.map(|(_, until)| until))).fold(self.next_solicitation, Ord::min)
    }
}
