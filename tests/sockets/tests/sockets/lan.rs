//! The other hosts of the stack's link, which a test plays frame by frame in place of the device.

use crate::protocol::ControlClient;
use crate::{ADDRESS, PATIENCE};
use alloc::collections::VecDeque;
use alloc::vec;
use alloc::vec::Vec;
use core::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use rel4::time::{Duration, sleep, timeout};
use rel4_net::Result;
use smoltcp::phy::ChecksumCapabilities;
use smoltcp::wire::*;

/// Hosts whose address ends in this byte or a higher one do not answer.
pub const DEAD: u8 = 200;

pub const fn neighbour(number: u8) -> Ipv4Addr {
    Ipv4Addr::new(10, 0, 2, number)
}

fn last_byte(address: IpAddr) -> u8 {
    match address {
        IpAddr::V4(address) => address.octets()[3],
        IpAddr::V6(address) => address.octets()[15],
    }
}

pub fn hardware_address(host: impl Into<IpAddr>) -> EthernetAddress {
    EthernetAddress([2, 0, 0, 0, 0, last_byte(host.into())])
}

/// An IP packet that the stack has sent.
pub struct Packet {
    pub next_hop: EthernetAddress,
    pub header: IpRepr,
    pub payload: Vec<u8>,
}

impl Packet {
    pub fn is_for(&self, protocol: IpProtocol, host: impl Into<IpAddr>) -> bool {
        self.header.next_header() == protocol && self.header.dst_addr() == host.into().into()
    }
}

pub struct Lan {
    control: ControlClient,
    sent: VecDeque<Vec<u8>>,
    /// The stack's, once it has sent a frame.
    pub hardware_address: EthernetAddress,
    /// The addresses that the stack has asked for, by ARP or neighbour discovery.
    pub asked: Vec<IpAddr>,
}

impl Lan {
    /// The stack must allow impairment.
    pub async fn tap() -> Result<Self> {
        let control = ControlClient::connect(rel4_net::SERVICE).await?;
        Ok(Self {
            sent: control.tap(None).await??.into_iter().collect(),
            control,
            hardware_address: EthernetAddress::BROADCAST,
            asked: Vec::new(),
        })
    }

    pub async fn inject(&mut self, frame: Vec<u8>) -> Result<()> {
        self.sent.extend(self.control.tap(Some(frame)).await??);
        Ok(())
    }

    fn frame(&self, from: IpAddr, protocol: EthernetProtocol, length: usize) -> Vec<u8> {
        let mut bytes = vec![0; ETHERNET_HEADER_LEN + length];
        let header = EthernetRepr {
            src_addr: hardware_address(from),
            dst_addr: self.hardware_address,
            ethertype: protocol,
        };
        header.emit(&mut EthernetFrame::new_unchecked(&mut bytes));
        bytes
    }

    pub fn ip(&self, from: IpAddr, to: IpAddr, protocol: IpProtocol, payload: &[u8]) -> Vec<u8> {
        let header = IpRepr::new(from.into(), to.into(), protocol, payload.len(), 255);
        let version = match from {
            IpAddr::V4(_) => EthernetProtocol::Ipv4,
            IpAddr::V6(_) => EthernetProtocol::Ipv6,
        };
        let mut frame = self.frame(from, version, header.buffer_len());
        let packet = &mut frame[ETHERNET_HEADER_LEN..];
        header.emit(&mut *packet, &ChecksumCapabilities::default());
        packet[header.header_len()..].copy_from_slice(payload);
        frame
    }

    pub fn udp(&self, from: SocketAddr, to: SocketAddr, payload: &[u8]) -> Vec<u8> {
        let mut bytes = vec![0; UDP_HEADER_LEN + payload.len()];
        let header = UdpRepr {
            src_port: from.port(),
            dst_port: to.port(),
        };
        header.emit(
            &mut UdpPacket::new_unchecked(&mut bytes[..]),
            &from.ip().into(),
            &to.ip().into(),
            payload.len(),
            |room| room.copy_from_slice(payload),
            &ChecksumCapabilities::default(),
        );
        self.ip(from.ip(), to.ip(), IpProtocol::Udp, &bytes)
    }

    pub fn ndisc(&self, from: Ipv6Addr, to: Ipv6Addr, message: NdiscRepr) -> Vec<u8> {
        let mut bytes = vec![0; message.buffer_len()];
        let mut packet = Icmpv6Packet::new_unchecked(&mut bytes[..]);
        Icmpv6Repr::Ndisc(message).emit(&from, &to, &mut packet, &ChecksumCapabilities::default());
        self.ip(from.into(), to.into(), IpProtocol::Icmpv6, &bytes)
    }

    /// The next packet, if the stack has sent one. Live hosts answer its questions meanwhile.
    pub async fn try_next(&mut self) -> Result<Option<Packet>> {
        loop {
            if self.sent.is_empty() {
                self.sent.extend(self.control.tap(None).await??);
            }
            let Some(frame) = self.sent.pop_front() else {
                return Ok(None);
            };
            let frame = EthernetFrame::new_checked(&frame[..]).unwrap();
            self.hardware_address = frame.src_addr();
            let header: IpRepr = match frame.ethertype() {
                EthernetProtocol::Ipv4 => {
                    let packet = Ipv4Packet::new_checked(frame.payload()).unwrap();
                    let header = Ipv4Repr::parse(&packet, &ChecksumCapabilities::default());
                    header.unwrap().into()
                }
                EthernetProtocol::Ipv6 => {
                    let packet = Ipv6Packet::new_checked(frame.payload()).unwrap();
                    Ipv6Repr::parse(&packet).unwrap().into()
                }
                _ => {
                    self.answer_arp(frame.payload()).await?;
                    continue;
                }
            };
            let payload = &frame.payload()[header.header_len()..];
            if let IpRepr::Ipv6(header) = header
                && header.next_header == IpProtocol::Icmpv6
            {
                self.answer_solicitation(header.src_addr, payload).await?;
            }
            return Ok(Some(Packet {
                next_hop: frame.dst_addr(),
                header,
                payload: payload.into(),
            }));
        }
    }

    async fn answer_arp(&mut self, packet: &[u8]) -> Result<()> {
        let Ok(ArpRepr::EthernetIpv4 {
            operation: ArpOperation::Request,
            source_protocol_addr: asker,
            target_protocol_addr: host,
            ..
        }) = ArpRepr::parse(&ArpPacket::new_unchecked(packet))
        else {
            return Ok(());
        };
        self.asked.push(host.into());
        if last_byte(host.into()) >= DEAD {
            return Ok(());
        }
        let reply = ArpRepr::EthernetIpv4 {
            operation: ArpOperation::Reply,
            source_hardware_addr: hardware_address(host),
            source_protocol_addr: host,
            target_hardware_addr: self.hardware_address,
            target_protocol_addr: asker,
        };
        let mut frame = self.frame(host.into(), EthernetProtocol::Arp, reply.buffer_len());
        reply.emit(&mut ArpPacket::new_unchecked(
            &mut frame[ETHERNET_HEADER_LEN..],
        ));
        self.inject(frame).await
    }

    async fn answer_solicitation(&mut self, asker: Ipv6Addr, packet: &[u8]) -> Result<()> {
        let message = NdiscRepr::parse(&Icmpv6Packet::new_unchecked(packet));
        let Ok(NdiscRepr::NeighborSolicit { target_addr, .. }) = message else {
            return Ok(());
        };
        self.asked.push(target_addr.into());
        if last_byte(target_addr.into()) >= DEAD {
            return Ok(());
        }
        let advertisement = NdiscRepr::NeighborAdvert {
            flags: NdiscNeighborFlags::SOLICITED | NdiscNeighborFlags::OVERRIDE,
            target_addr,
            lladdr: Some(hardware_address(target_addr).into()),
        };
        self.inject(self.ndisc(target_addr, asker, advertisement))
            .await
    }

    /// Skips packets until `pick` takes one.
    pub async fn find<T>(&mut self, mut pick: impl FnMut(Packet) -> Option<T>) -> Result<T> {
        let found = timeout(PATIENCE, async {
            loop {
                match self.try_next().await?.map(&mut pick) {
                    Some(Some(picked)) => return Ok(picked),
                    Some(None) => {}
                    None => sleep(Duration::from_millis(1)).await,
                }
            }
        });
        found.await.expect("the stack sends the packet")
    }

    pub async fn next_for(
        &mut self,
        protocol: IpProtocol,
        host: impl Into<IpAddr>,
    ) -> Result<Packet> {
        let host = host.into();
        self.find(|packet| packet.is_for(protocol, host).then_some(packet))
            .await
    }
}

/// A segment that the stack has sent.
pub type Segment = TcpPacket<Vec<u8>>;

/// The far end of a TCP connection.
#[derive(Clone)]
pub struct Peer {
    pub address: SocketAddr,
    pub server: SocketAddr,
    pub sequence: TcpSeqNumber,
    pub acknowledged: Option<TcpSeqNumber>,
    pub window: u16,
}

impl Peer {
    pub fn new(host: u8, port: u16, server_port: u16) -> Self {
        Self {
            address: (neighbour(host), port).into(),
            server: (ADDRESS, server_port).into(),
            sequence: TcpSeqNumber(1_000_000),
            acknowledged: None,
            window: 10_000,
        }
    }

    pub fn frame(&self, lan: &Lan, control: TcpControl, payload: &[u8]) -> Vec<u8> {
        let segment = TcpRepr {
            src_port: self.address.port(),
            dst_port: self.server.port(),
            control,
            seq_number: self.sequence,
            ack_number: self.acknowledged,
            window_len: self.window,
            window_scale: None,
            max_seg_size: (control == TcpControl::Syn).then_some(1460),
            sack_permitted: false,
            sack_ranges: [None; 3],
            timestamp: None,
            payload,
        };
        let (from, to) = (self.address.ip(), self.server.ip());
        let mut bytes = vec![0; segment.buffer_len()];
        let mut packet = TcpPacket::new_unchecked(&mut bytes[..]);
        let checksums = ChecksumCapabilities::default();
        segment.emit(&mut packet, &from.into(), &to.into(), &checksums);
        lan.ip(from, to, IpProtocol::Tcp, &bytes)
    }

    /// Sends a segment, and leaves the sequence number as it is.
    pub async fn send(&self, lan: &mut Lan, control: TcpControl, payload: &[u8]) -> Result<()> {
        lan.inject(self.frame(lan, control, payload)).await
    }

    /// Skips a SYN that it has acknowledged, which the stack repeats if the test is slow.
    pub fn pick(&self, packet: Packet) -> Option<Segment> {
        let is_tcp = packet.is_for(IpProtocol::Tcp, self.address.ip());
        let segment = is_tcp.then(|| TcpPacket::new_unchecked(packet.payload))?;
        assert!(segment.verify_checksum(&packet.header.src_addr(), &packet.header.dst_addr()));
        let is_repeat = segment.syn() && self.acknowledged == Some(segment.seq_number() + 1);
        (segment.dst_port() == self.address.port() && !is_repeat).then_some(segment)
    }

    pub async fn receive(&self, lan: &mut Lan) -> Result<Segment> {
        lan.find(|packet| self.pick(packet)).await
    }

    /// Sends the last segment of the handshake.
    pub async fn confirm(&mut self, lan: &mut Lan, answer: &Segment) -> Result<()> {
        self.sequence += 1;
        assert!(answer.syn() && answer.ack_number() == self.sequence);
        self.acknowledged = Some(answer.seq_number() + 1);
        self.send(lan, TcpControl::None, &[]).await
    }

    pub async fn connect(&mut self, lan: &mut Lan) -> Result<()> {
        self.acknowledged = None;
        self.send(lan, TcpControl::Syn, &[]).await?;
        let answer = self.receive(lan).await?;
        self.confirm(lan, &answer).await
    }
}
