//! Where each frame that arrives goes.

use super::Engine;
use crate::stack::checksum;
use crate::stack::ethernet::discovery_message;
use crate::stack::packet::{Flow, Packet};
use smoltcp::wire::{ArpOperation, DHCP_CLIENT_PORT, EthernetFrame, EthernetProtocol};
use smoltcp::wire::{IpProtocol, NdiscRepr};

impl Engine {
    /// `is_own` says that the frame comes from this host.
    #[inline]
    pub(super) fn receive(&mut self, bytes: &[u8], is_own: bool) -> Option<()> {
        let frame = EthernetFrame::new_checked(bytes).ok()?;
        if frame.dst_addr() != self.link().address() && !frame.dst_addr().is_multicast() {
            return None;
        }
        if !matches!(
            frame.ethertype(),
            EthernetProtocol::Ipv4 | EthernetProtocol::Ipv6
        ) {
            return self.receive_other(frame);
        }
        let packet = Packet::parse(frame.payload()).filter(checksum::is_good)?;
        if packet.protocol == IpProtocol::Tcp
            && !packet.is_syn()
            && let Some(flow) = packet.flow().filter(|flow| is_own || !flow.is_internal())
            && let Some(&key) = self.table.flows.get(&flow)
        {
            self.marks.add(key);
            self.table
                .get(key)?
                .stream()?
                .deliver(&packet, &mut self.wire);
            return Some(());
        }
        self.receive_without_flow(frame, is_own)
    }

    #[inline(never)]
    fn receive_other(&mut self, frame: EthernetFrame<&[u8]>) -> Option<()> {
        if frame.ethertype() == EthernetProtocol::Arp
            && self.wire.ethernet.receive_arp(frame.payload())? == ArpOperation::Reply
        {
            self.dhcp
                .as_mut()?
                .deliver(frame.into_inner(), &mut self.wire);
            self.next_sweep = self.wire.now();
        }
        Some(())
    }

    #[inline(never)]
    fn receive_without_flow(&mut self, frame: EthernetFrame<&[u8]>, is_own: bool) -> Option<()> {
        let (packet, addresses) = (Packet::parse(frame.payload())?, self.wire.addresses());
        let is_local = packet.source().is_loopback() || packet.destination().is_loopback();
        if !is_own && (is_local || addresses.has(packet.source())) {
            return None;
        }
        let is_for_host = addresses.has(packet.destination());
        match packet.protocol {
            IpProtocol::Tcp if is_for_host && addresses.is_host(packet.source()) => {
                self.receive_for_listener(&packet, packet.flow()?);
            }
            // smoltcp would look behind the options, and reset a connection that it is not shown.
            IpProtocol::Tcp | IpProtocol::HopByHop => {}
            IpProtocol::Udp => {
                let flow = packet.flow()?;
                if flow.local().port() == DHCP_CLIENT_PORT
                    && flow.local().is_ipv4()
                    && let Some(dhcp) = &mut self.dhcp
                {
                    self.next_sweep = self.wire.now();
                    dhcp.receive(frame.into_inner(), &packet, &mut self.wire);
                } else if self.receive_datagram(&packet, flow).is_none() && is_for_host {
                    self.wire.answer(packet.bytes);
                }
            }
            IpProtocol::Icmp | IpProtocol::Icmpv6 => self.receive_control(&packet)?,
            _ if is_for_host => self.wire.answer(packet.bytes),
            _ => {}
        }
        Some(())
    }

    /// `None` if no socket wants it.
    fn receive_datagram(&mut self, packet: &Packet, flow: Flow) -> Option<()> {
        let key = *self.table.udp_ports.get(&flow.local().port())?;
        let socket = (self.table.get(key)?.datagrams()).filter(|socket| socket.accepts(flow))?;
        (self.wire).deliver(packet.bytes, &mut socket.udp.set, self.wire.now());
        self.marks.add(key);
        Some(())
    }

    fn receive_control(&mut self, packet: &Packet) -> Option<()> {
        if let Some(flow) = packet.refused_flow() {
            let key = *self.table.udp_ports.get(&flow.local().port())?;
            self.table.get(key)?.datagrams()?.note_refusal(flow);
            self.marks.add(key);
            return Some(());
        }
        match discovery_message(packet) {
            Some((router, NdiscRepr::RouterAdvert { .. })) => {
                let slaac = self.slaac.as_mut()?;
                slaac.receive(router, packet.payload, &self.wire);
                self.next_sweep = self.next_sweep.min(slaac.poll(&mut self.wire));
            }
            Some((sender, message)) => self.wire.ethernet.receive_discovery(sender, message),
            None => self.wire.answer(packet.bytes),
        }
        Some(())
    }
}
