//! smoltcp's interface, which sees IP packets and is driven one socket at a time.
//!
//! smoltcp visits every socket of a set for each packet and each poll. So every socket here has a
//! set of its own, and the cost of a request does not grow with the number of connections.

use super::NEVER;
use super::addresses::Addresses;
use super::checksum;
use super::ethernet::Ethernet;
use super::link::Link;
use super::nic::MAX_FRAME;
use super::random::Random;
use alloc::vec::Vec;
use core::marker::PhantomData;
use smoltcp::iface::{Config, Interface, PollResult, SocketHandle, SocketSet};
use smoltcp::phy::{Checksum, Device, DeviceCapabilities, Medium, RxToken, TxToken};
use smoltcp::socket::AnySocket;
use smoltcp::time::{Duration, Instant};
use smoltcp::wire::{ETHERNET_HEADER_LEN, HardwareAddress};

/// The pause before another try, for a socket that wanted to send and sent nothing.
const RETRY: Duration = Duration::from_millis(1);

/// A smoltcp socket in a set of its own.
pub struct SingleSocket<T> {
    pub set: SocketSet<'static>,
    handle: SocketHandle,
    kind: PhantomData<T>,
}

impl<T: AnySocket<'static>> SingleSocket<T> {
    pub fn new(socket: T) -> Self {
        let mut set = SocketSet::new(Vec::with_capacity(1));
        Self {
            handle: set.add(socket),
            set,
            kind: PhantomData,
        }
    }

    pub fn get(&mut self) -> &mut T {
        self.set.get_mut(self.handle)
    }
}

pub struct Wire {
    pub ethernet: Ethernet,
    pub interface: Interface,
    pub random: Random,
}

impl Wire {
    pub fn new(link: Link) -> Self {
        let mut ethernet = Ethernet::new(link);
        Self {
            interface: Self::interface(&mut ethernet, 0),
            ethernet,
            random: Random::new(),
        }
    }

    fn interface(ethernet: &mut Ethernet, seed: u64) -> Interface {
        let mut interface = Adapter::new(ethernet, Layer::Packets).interface(seed);
        interface.update_ip_addrs(|addresses| addresses.extend(ethernet.addresses().all()));
        interface
    }

    /// The time of the current poll.
    #[inline]
    pub fn now(&self) -> Instant {
        self.ethernet.now
    }

    pub fn addresses(&self) -> &Addresses {
        self.ethernet.addresses()
    }

    pub fn configure(&mut self, change: impl FnOnce(&mut Addresses)) {
        let mut addresses = self.addresses().clone();
        change(&mut addresses);
        self.ethernet.set_addresses(addresses);
        self.reseed();
    }

    /// Makes the next connection's first sequence number depend on `seed` alone. smoltcp's generator
    /// can be predicted from its output, and only a new interface takes a seed. This one keeps no other state.
    pub fn seed(&mut self, seed: u64) {
        self.interface = Self::interface(&mut self.ethernet, seed);
    }

    /// To be called before each new connection.
    pub fn reseed(&mut self) {
        let seed = self.random.number();
        self.seed(seed);
    }

    /// Gives a packet to the sockets of `set`, whose clock shows `now`.
    #[inline]
    pub fn deliver(&mut self, packet: &[u8], set: &mut SocketSet<'static>, now: Instant) {
        Adapter::new(&mut self.ethernet, Layer::Packets).deliver(
            &mut self.interface,
            packet,
            set,
            now,
        );
    }

    /// Lets smoltcp answer a packet that no socket wants, as a host should.
    pub fn answer(&mut self, packet: &[u8]) {
        self.deliver(packet, &mut SocketSet::new(Vec::new()), self.now());
    }

    /// See [`Adapter::transmit`].
    #[inline]
    pub fn transmit(&mut self, set: &mut SocketSet<'static>, now: Instant) -> Instant {
        Adapter::new(&mut self.ethernet, Layer::Packets).transmit(&mut self.interface, set, now)
    }

    /// See [`Adapter::transmit_at_once`].
    #[inline]
    pub fn transmit_at_once(&mut self, set: &mut SocketSet<'static>, now: Instant) -> Instant {
        Adapter::new(&mut self.ethernet, Layer::Packets).transmit_at_once(
            &mut self.interface,
            set,
            now,
        )
    }

    /// The packet that the socket of `set` would send, without its checksums. It takes it as sent.
    pub fn intercept(&mut self, set: &mut SocketSet<'static>) -> Vec<u8> {
        let (now, mut packet) = (self.now(), Vec::new());
        let adapter = Adapter::new(&mut self.ethernet, Layer::Intercepted(&mut packet));
        adapter.transmit(&mut self.interface, set, now);
        packet
    }
}

/// What smoltcp receives and sends through an [`Adapter`].
pub enum Layer<'a> {
    Packets,
    Frames,
    /// Packets, of which the last is kept here and none is sent.
    Intercepted(&'a mut Vec<u8>),
}

/// The link as smoltcp's device, with at most one thing to receive. It is one type for all layers, since
/// smoltcp's code is compiled once for each type.
pub struct Adapter<'a> {
    ethernet: &'a mut Ethernet,
    layer: Layer<'a>,
    input: Option<&'a [u8]>,
}

impl<'a> Adapter<'a> {
    #[inline]
    pub fn new(ethernet: &'a mut Ethernet, layer: Layer<'a>) -> Self {
        Self {
            ethernet,
            layer,
            input: None,
        }
    }

    pub fn interface(mut self, seed: u64) -> Interface {
        let mut config = Config::new(match self.layer {
            Layer::Frames => self.ethernet.link.address().into(),
            _ => HardwareAddress::Ip,
        });
        config.random_seed = seed;
        let now = self.ethernet.now;
        Interface::new(config, &mut self, now)
    }

    #[inline]
    pub fn deliver(
        mut self,
        to: &mut Interface,
        input: &'a [u8],
        set: &mut SocketSet<'static>,
        now: Instant,
    ) {
        self.input = Some(input);
        to.poll_ingress_single(now, &mut self, set);
    }

    /// Sends what the sockets of `set` have to send, and returns when they next will. That is `now`
    /// only if the device has run out of buffers.
    #[inline(always)]
    pub fn transmit(
        self,
        from: &mut Interface,
        set: &mut SocketSet<'static>,
        now: Instant,
    ) -> Instant {
        match from.poll_at(now, set).unwrap_or(NEVER) {
            due if due > now => due,
            _ => self.transmit_at_once(from, set, now),
        }
    }

    /// The same, and quicker for a socket that most likely has something to send. smoltcp's code is
    /// inlined into this one loop, and in other shapes it copied each header several times.
    #[inline(never)]
    fn transmit_at_once(
        mut self,
        from: &mut Interface,
        set: &mut SocketSet<'static>,
        now: Instant,
    ) -> Instant {
        while self.ethernet.link.nic.can_send() {
            let has_stalled = from.poll_egress(now, &mut self, set) == PollResult::None;
            match from.poll_at(now, set).unwrap_or(NEVER) {
                due if due > now => return due,
                _ if has_stalled => return now + RETRY,
                _ => {}
            }
        }
        now
    }
}

pub struct Received<'a>(&'a [u8]);

impl<'b> Device for Adapter<'b> {
    type RxToken<'a>
        = Received<'a>
    where
        Self: 'a;
    type TxToken<'a>
        = &'a mut Self
    where
        Self: 'a;

    fn receive(&mut self, now: Instant) -> Option<(Received<'_>, &mut Self)> {
        Some((Received(self.input.take()?), Device::transmit(self, now)?))
    }

    fn transmit(&mut self, _: Instant) -> Option<&mut Self> {
        self.ethernet.link.nic.can_send().then_some(self)
    }

    fn capabilities(&self) -> DeviceCapabilities {
        let mut capabilities = DeviceCapabilities::default();
        (capabilities.medium, capabilities.max_transmission_unit) = match self.layer {
            Layer::Frames => (Medium::Ethernet, MAX_FRAME),
            _ => (Medium::Ip, MAX_FRAME - ETHERNET_HEADER_LEN),
        };
        if capabilities.medium == Medium::Ip {
            (capabilities.checksum.ipv4, capabilities.checksum.tcp) =
                (Checksum::None, Checksum::None);
        }
        capabilities
    }
}

impl RxToken for Received<'_> {
    fn consume<R, F: FnOnce(&[u8]) -> R>(self, read: F) -> R {
        read(self.0)
    }
}

impl TxToken for &mut Adapter<'_> {
    fn consume<R, F: FnOnce(&mut [u8]) -> R>(self, length: usize, fill: F) -> R {
        let header = match self.layer {
            Layer::Frames => 0,
            _ => ETHERNET_HEADER_LEN,
        };
        let mut frame = self.ethernet.link.nic.allocate(header + length);
        let result = fill(&mut frame.bytes()[header..]);
        match &mut self.layer {
            Layer::Packets => {
                checksum::fill(&mut frame.bytes()[header..]);
                self.ethernet.send(frame);
            }
            Layer::Frames => self.ethernet.link.send(frame, false),
            Layer::Intercepted(packet) => {
                **packet = frame.bytes()[header..].into();
                self.ethernet.link.nic.discard(frame);
            }
        }
        result
    }
}
