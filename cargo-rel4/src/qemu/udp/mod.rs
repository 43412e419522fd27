//! Carries datagrams between the guest and the ports of 127.0.0.1 that the settings name.
//!
//! A restricted network drops every datagram of the guest's, so the tool owns the host's sockets,
//! reads a copy of the guest's frames, and adds frames of its own. Copying costs each frame of TCP
//! too, so QEMU does it only while the guest has somewhere to send: a host port, or a recent client.

mod clients;
mod filter;
mod frame;
mod link;

use std::io::{self, ErrorKind};
use std::net::{Ipv4Addr, Shutdown, SocketAddrV4, UdpSocket};
use std::os::unix::net::UnixStream;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::Result;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::retry_on_intr;

use super::Chardevs;
use super::network::{GATEWAY_ADDRESS, GUEST_ADDRESS, HOST_ADDRESS};
use crate::settings::Settings;
use clients::{Client, Clients};
use frame::{Datagram, MAX_PAYLOAD};
use link::Link;

/// Each takes a descriptor, of which a process on macOS has 256.
const MAX_FLOWS: usize = 128;
/// How often idle clients are looked for.
const SWEEP_PERIOD: Duration = Duration::from_secs(10);

/// QEMU's arguments for the carrier, if one has been started with these character devices.
pub(super) fn arguments(settings: &Settings, chardevs: &Chardevs) -> Option<[String; 6]> {
    let is_mirroring = !settings.host_ports.is_empty();
    (chardevs.has(link::FROM_GUEST)).then(|| link::arguments(is_mirroring))
}

/// Dropping it frees its ports.
pub struct Carrier {
    stopper: UnixStream,
    thread: Option<JoinHandle<()>>,
}

impl Carrier {
    /// `forwards` are the bound sockets of the forwarded ports, each with the guest's port.
    pub fn start(
        forwards: Vec<(UdpSocket, u16)>,
        host_ports: &[u16],
        chardevs: &mut Chardevs,
    ) -> io::Result<Self> {
        (forwards.iter()).try_for_each(|(socket, _)| socket.set_nonblocking(true))?;
        let link = Link::new(chardevs, !host_ports.is_empty())?;
        let stopper = link.stopper()?;
        let host = Host {
            forwards,
            clients: Clients::default(),
            ports: host_ports.into(),
            flows: Vec::new(),
        };
        let thread = thread::spawn(move || {
            if let Some(error) = carry(link, host).err().filter(|own| !own.is::<io::Error>()) {
                eprintln!("warning: UDP no longer reaches the guest or leaves it: {error:#}");
            }
        });
        Ok(Self {
            stopper,
            thread: Some(thread),
        })
    }
}

impl Drop for Carrier {
    fn drop(&mut self) {
        _ = self.stopper.shutdown(Shutdown::Both);
        _ = self.thread.take().map(JoinHandle::join);
    }
}

fn carry(mut link: Link, mut host: Host) -> Result<()> {
    let mut buffer = vec![0; MAX_PAYLOAD];
    let (mut swept, mut id) = (Instant::now(), 0_u16);
    let period = Timespec::try_from(SWEEP_PERIOD)?;
    loop {
        let mut interests = Vec::from(link.interests());
        // While QEMU is behind, datagrams wait in the host's sockets, which drop the excess.
        if link.is_ready() {
            interests.extend(host.sockets().map(|own| PollFd::new(own, PollFlags::IN)));
        }
        retry_on_intr(|| poll(&mut interests, Some(&period)))?;
        let ready = Vec::from_iter(interests.iter().map(|own| !own.revents().is_empty()));
        let (link_ready, host_ready) = ready.split_at(Link::SOCKETS);

        let now = Instant::now();
        for index in (0..host_ready.len()).filter(|&index| host_ready[index]) {
            if let Some(datagram) = host.receive(index, &mut buffer, now) {
                id = id.wrapping_add(1);
                link.set_mirroring(true);
                (datagram.frames(link.card, id).iter()).for_each(|frame| link.send(frame));
            }
        }
        link.exchange(link_ready, &mut buffer, |frame| {
            // As on any network, a datagram that cannot be sent is dropped.
            _ = Datagram::parse(frame).map(|datagram| host.send(&datagram, now));
        })?;
        if now - swept >= SWEEP_PERIOD {
            swept = now;
            host.clients.forget_idle(now);
            link.set_mirroring(!host.ports.is_empty() || !host.clients.is_empty());
        }
    }
}

/// The datagrams between one socket of the guest and one host port.
struct Flow {
    guest: SocketAddrV4,
    port: u16,
    /// Connected to the port, so that nobody else's datagrams reach the guest.
    socket: UdpSocket,
    used: Instant,
}

/// The host's side.
struct Host {
    forwards: Vec<(UdpSocket, u16)>,
    clients: Clients,
    /// The host ports.
    ports: Vec<u16>,
    flows: Vec<Flow>,
}

impl Host {
    fn sockets(&self) -> impl Iterator<Item = &UdpSocket> {
        let forwards = self.forwards.iter().map(|(socket, _)| socket);
        forwards.chain(self.flows.iter().map(|flow| &flow.socket))
    }

    /// A datagram for the guest, from that one of [`sockets`](Self::sockets).
    fn receive<'a>(
        &mut self,
        index: usize,
        buffer: &'a mut [u8],
        now: Instant,
    ) -> Option<Datagram<'a>> {
        let (length, address) = self.sockets().nth(index)?.recv_from(buffer).ok()?;
        let (from, to) = match self.forwards.get(index) {
            Some(&(_, guest_port)) => {
                let forward = index;
                let port = self.clients.port_of(Client { forward, address }, now)?;
                let guest = SocketAddrV4::new(GUEST_ADDRESS, guest_port);
                (SocketAddrV4::new(GATEWAY_ADDRESS, port), guest)
            }
            None => {
                let flow = &mut self.flows[index - self.forwards.len()];
                flow.used = now;
                (SocketAddrV4::new(HOST_ADDRESS, flow.port), flow.guest)
            }
        };
        let payload = &buffer[..length];
        Some(Datagram { from, to, payload })
    }

    /// Sends a datagram of the guest's, if it is for a client or a host port.
    fn send(&mut self, datagram: &Datagram, now: Instant) -> io::Result<()> {
        let Datagram { from, to, payload } = *datagram;
        if *to.ip() == GATEWAY_ADDRESS
            && let Some(Client { forward, address }) = self.clients.at(to.port(), now)
        {
            self.forwards[forward].0.send_to(payload, address)?;
        } else if *to.ip() == HOST_ADDRESS && self.ports.contains(&to.port()) {
            let socket = self.socket_for(from, to.port(), now)?;
            match socket.send(payload) {
                // That is the error of an earlier datagram, and this one was not sent.
                Err(error) if error.kind() == ErrorKind::ConnectionRefused => socket.send(payload),
                sent => sent,
            }?;
        }
        Ok(())
    }

    fn socket_for(
        &mut self,
        guest: SocketAddrV4,
        port: u16,
        now: Instant,
    ) -> io::Result<&UdpSocket> {
        let flows = &mut self.flows;
        if let Some(index) = (flows.iter()).position(|own| (own.guest, own.port) == (guest, port)) {
            flows[index].used = now;
            return Ok(&flows[index].socket);
        }
        let socket = UdpSocket::bind((Ipv4Addr::LOCALHOST, 0))?;
        socket.connect((Ipv4Addr::LOCALHOST, port))?;
        socket.set_nonblocking(true)?;
        if flows.len() == MAX_FLOWS {
            let oldest = (0..MAX_FLOWS).min_by_key(|&index| flows[index].used);
            flows.remove(oldest.expect("there are flows"));
        }
        let flow = Flow {
            guest,
            port,
            socket,
            used: now,
        };
        Ok(&flows.push_mut(flow).socket)
    }
}
