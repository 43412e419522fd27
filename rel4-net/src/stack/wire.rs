//! smoltcp's interface on the link, driven one socket at a time.
//!
//! smoltcp visits every socket of a set for each frame and each poll. So every socket here has a
//! set of its own, and the cost of a request does not grow with the number of connections.

use super::link::Link;
use super::nic::MAX_FRAME;
use super::{NEVER, now};
use alloc::vec::Vec;
use core::marker::PhantomData;
use core::net::Ipv4Addr;
use smoltcp::iface::{Config, Interface, PollResult, SocketHandle, SocketSet};
use smoltcp::phy::{Device, DeviceCapabilities, RxToken, TxToken};
use smoltcp::socket::AnySocket;
use smoltcp::time::{Duration, Instant};
use smoltcp::wire::{EthernetAddress, Ipv4Cidr};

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
    pub link: Link,
    pub interface: Interface,
    /// The time of the current poll.
    pub now: Instant,
}

impl Wire {
    pub fn new(mut link: Link) -> Self {
        let mut config = Config::new(EthernetAddress(link.nic.address).into());
        config.random_seed = now().total_micros() as u64;
        Self {
            interface: Interface::new(config, &mut Adapter(&mut link, None), now()),
            link,
            now: now(),
        }
    }

    pub fn configure(&mut self, address: Option<Ipv4Cidr>, gateway: Option<Ipv4Addr>) {
        self.interface.update_ip_addrs(|addresses| {
            addresses.clear();
            addresses.extend(address.map(Into::into));
        });
        let routes = self.interface.routes_mut();
        routes.remove_default_ipv4_route();
        if let Some(gateway) = gateway {
            (routes.add_default_ipv4_route(gateway)).expect("it is the only route");
        }
    }

    /// Gives a frame to the sockets of `set`. If none wants it, smoltcp answers as a host should.
    pub fn deliver(&mut self, frame: &[u8], set: &mut SocketSet<'static>) {
        let mut device = Adapter(&mut self.link, Some(frame));
        self.interface
            .poll_ingress_single(self.now, &mut device, set);
    }

    /// Sends what the sockets of `set` have to send, and returns when they next will. That is the
    /// present only if the device has run out of buffers.
    pub fn transmit(&mut self, set: &mut SocketSet<'static>) -> Instant {
        let mut stalled = false;
        loop {
            let due = self.interface.poll_at(self.now, set).unwrap_or(NEVER);
            if due > self.now {
                return due;
            } else if !self.link.nic.can_send() {
                return self.now;
            } else if stalled {
                return self.now + RETRY;
            }
            let mut device = Adapter(&mut self.link, None);
            stalled = self.interface.poll_egress(self.now, &mut device, set) == PollResult::None;
        }
    }
}

/// The link as smoltcp's device, with at most one frame to receive.
struct Adapter<'a>(&'a mut Link, Option<&'a [u8]>);

struct Received<'a>(&'a [u8]);

struct Transmit<'a>(&'a mut Link);

impl Device for Adapter<'_> {
    type RxToken<'a>
        = Received<'a>
    where
        Self: 'a;
    type TxToken<'a>
        = Transmit<'a>
    where
        Self: 'a;

    fn receive(&mut self, now: Instant) -> Option<(Received<'_>, Transmit<'_>)> {
        Some((Received(self.1.take()?), self.transmit(now)?))
    }

    fn transmit(&mut self, _: Instant) -> Option<Transmit<'_>> {
        self.0.nic.can_send().then_some(Transmit(self.0))
    }

    fn capabilities(&self) -> DeviceCapabilities {
        let mut capabilities = DeviceCapabilities::default();
        capabilities.max_transmission_unit = MAX_FRAME;
        capabilities
    }
}

impl RxToken for Received<'_> {
    fn consume<R, F: FnOnce(&[u8]) -> R>(self, read: F) -> R {
        read(self.0)
    }
}

impl TxToken for Transmit<'_> {
    fn consume<R, F: FnOnce(&mut [u8]) -> R>(self, length: usize, fill: F) -> R {
        let mut frame = self.0.nic.allocate(length);
        let result = fill(frame.bytes());
        self.0.send(frame);
        result
    }
}
