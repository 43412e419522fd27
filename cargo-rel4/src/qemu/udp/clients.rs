//! The host's sockets that have sent to a forwarded port. The guest may answer only these.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

/// How long a client is remembered after the last datagram from it or to it.
const LIFETIME: Duration = Duration::from_secs(120);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Client {
    /// The index of the forwarded port that it has sent to.
    pub forward: usize,
    pub address: SocketAddr,
}

/// The guest sees every client at one address, so each has a port of its own there.
#[derive(Default)]
pub struct Clients {
    ports: HashMap<Client, u16>,
    /// With the time of the last datagram.
    by_port: HashMap<u16, (Client, Instant)>,
}

impl Clients {
    /// The port from which the guest sees the client send: its own, unless another client has that.
    pub fn port_of(&mut self, client: Client, now: Instant) -> Option<u16> {
        let port = self.ports.get(&client).copied().or_else(|| {
            let mut ports = (client.address.port()..=u16::MAX).chain(1024..u16::MAX);
            ports.find(|port| !self.by_port.contains_key(port))
        })?;
        self.ports.insert(client, port);
        self.by_port.insert(port, (client, now));
        Some(port)
    }

    /// The client that the guest reaches at this port.
    pub fn at(&mut self, port: u16, now: Instant) -> Option<Client> {
        let (client, used) = self.by_port.get_mut(&port)?;
        *used = now;
        Some(*client)
    }

    pub fn forget_idle(&mut self, now: Instant) {
        self.by_port.retain(|_, (_, used)| now - *used < LIFETIME);
        self.ports.retain(|_, port| self.by_port.contains_key(port));
    }

    pub fn is_empty(&self) -> bool {
        self.ports.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn clients_with_one_port_stay_apart_until_they_are_idle() {
        let client = |forward, address: &str| Client {
            forward,
            address: address.parse().unwrap(),
        };
        let all = [
            client(0, "127.0.0.1:65534"),
            client(1, "127.0.0.1:65534"),
            client(0, "127.0.0.2:65534"),
        ];
        let (mut clients, start) = (Clients::default(), Instant::now());
        for _ in 0..2 {
            let ports = all.map(|own| clients.port_of(own, start).unwrap());
            assert_eq!(ports, [65534, 65535, 1024]);
            assert_eq!(ports.map(|port| clients.at(port, start).unwrap()), all);
        }
        clients.at(1024, start + LIFETIME / 2);
        clients.forget_idle(start + LIFETIME);
        assert_eq!(clients.at(65534, start), None);
        assert!(!clients.is_empty());
        clients.forget_idle(start + 2 * LIFETIME);
        assert!(clients.is_empty());
    }
}
