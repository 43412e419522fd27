//! Names to addresses and back, by asking recursive DNS servers. Nothing is cached.
//!
//! ```no_run
//! use rel4_net::{Network, TcpStream, dns};
//!
//! async fn connect(network: &Network) -> dns::Result<TcpStream> {
//!     let addresses = dns::lookup_host(network, "example.com:80").await?;
//!     Ok(TcpStream::connect_addr(network, addresses[0]).await?)
//! }
//! ```

mod error;
mod exchange;
mod message;
mod name;

pub use error::{Error, Result};

use crate::Network;
use alloc::string::{String, ToString};
use alloc::vec;
use alloc::vec::Vec;
use core::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use core::pin::pin;
use futures_util::future::{Either, select};
use message::{Answer, Found, Query};
use rel4::task::consume_budget;
use rel4::time::{Duration, timeout};
use simple_dns::rdata::RData;
use simple_dns::{Name, TYPE};

const PORT: u16 = 53;

/// [`Resolver::lookup_host`], with the default settings.
pub async fn lookup_host(network: &Network, host_and_port: &str) -> Result<Vec<SocketAddr>> {
    Resolver::new(network).lookup_host(host_and_port).await
}

/// Which servers to ask, and for how long. Dropping a lookup's future closes its sockets.
#[derive(Clone)]
#[must_use]
pub struct Resolver {
    network: Network,
    servers: Vec<SocketAddr>,
    timeout: Duration,
    attempts: usize,
}

impl Resolver {
    /// Asks the servers that [the stack has](Network::dns_servers) at each lookup.
    pub fn new(network: &Network) -> Self {
        Self {
            network: network.clone(),
            servers: Vec::new(),
            timeout: Duration::from_secs(2),
            attempts: 3,
        }
    }

    /// Adds a server to ask in place of the stack's. They are asked in order, until one answers.
    pub fn server(mut self, server: impl Into<SocketAddr>) -> Self {
        self.servers.push(server.into());
        self
    }

    /// How long to wait for one server; 2 seconds by default.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// How often to go through the servers; 3 times by default, and at least once.
    pub fn attempts(self, attempts: usize) -> Self {
        let attempts = attempts.max(1);
        Self { attempts, ..self }
    }

    /// Like [`lookup_ip`](Self::lookup_ip), for `name:80`, `10.0.2.2:80` or `[::1]:80`.
    pub async fn lookup_host(&self, host_and_port: &str) -> Result<Vec<SocketAddr>> {
        consume_budget().await;
        if let Ok(address) = host_and_port.parse() {
            return Ok(vec![address]);
        }
        let (host, port) = name::split_port(host_and_port)?;
        let addresses = self.lookup_ip(host).await?.into_iter();
        Ok(addresses.map(|ip| SocketAddr::new(ip, port)).collect())
    }

    /// The addresses of a host, those of IPv4 first. There is at least one. An address in text, and
    /// `localhost`, need no server.
    pub async fn lookup_ip(&self, host: &str) -> Result<Vec<IpAddr>> {
        let v4 = pin!(self.lookup_version(host, TYPE::A));
        let v6 = pin!(self.lookup_version(host, TYPE::AAAA));
        let (first, rest) = match select(v4, v6).await {
            // Only for IPv4, since some servers deny every name when they are asked for IPv6.
            Either::Left((Err(Error::NotFound), _)) => return Err(Error::NotFound),
            Either::Left(both) | Either::Right(both) => both,
        };
        // Some servers never answer for one version, so that gets only the time for one retry.
        let second = match first {
            Ok(_) | Err(Error::NotFound) => timeout(self.timeout.saturating_mul(2), rest)
                .await
                .unwrap_or(Err(Error::TimedOut)),
            Err(_) => rest.await,
        };
        let mut addresses = match (first, second) {
            (Err(Error::NoRecord), Err(error)) | (Err(error), Err(_)) => return Err(error),
            (first, second) => [first, second].map(Result::unwrap_or_default).concat(),
        };
        addresses.sort_by_key(IpAddr::is_ipv6);
        Ok(addresses)
    }

    /// The name of an address, without the last dot.
    pub async fn lookup_name(&self, address: IpAddr) -> Result<String> {
        consume_budget().await;
        if address.to_canonical().is_loopback() {
            return Ok(name::LOCALHOST.into());
        }
        let records = self.records(name::reverse(address), TYPE::PTR).await?;
        let name = records.iter().find_map(|record| match record {
            RData::PTR(target) => Some(target.0.to_string()),
            _ => None,
        });
        name.ok_or(Error::NoRecord)
    }

    pub(crate) async fn lookup_ipv4(&self, host: &str) -> Result<Vec<IpAddr>> {
        self.lookup_version(host, TYPE::A).await
    }

    pub(crate) async fn lookup_ipv6(&self, host: &str) -> Result<Vec<IpAddr>> {
        self.lookup_version(host, TYPE::AAAA).await
    }

    async fn lookup_version(&self, host: &str, kind: TYPE) -> Result<Vec<IpAddr>> {
        consume_budget().await;
        let is_v4 = kind == TYPE::A;
        match host.parse::<IpAddr>() {
            Ok(address) if address.is_ipv4() == is_v4 => return Ok(vec![address]),
            Ok(_) => return Err(Error::NoRecord),
            Err(_) => {}
        }
        let name = name::parse(host)?;
        if name::is_localhost(&name) {
            return Ok(vec![match is_v4 {
                true => Ipv4Addr::LOCALHOST.into(),
                false => Ipv6Addr::LOCALHOST.into(),
            }]);
        }
        let address = |record| match record {
            RData::A(own) => Some(IpAddr::V4(own.address.into())),
            RData::AAAA(own) => Some(IpAddr::V6(own.address.into())),
            _ => None,
        };
        let records = self.records(name, kind).await?;
        Ok(records.into_iter().filter_map(address).collect())
    }

    /// At least one record of this kind, for the name or for what it is an alias of.
    async fn records(&self, mut name: Name<'static>, kind: TYPE) -> Result<Vec<RData<'static>>> {
        let mut aliases = 0;
        loop {
            match self
                .ask(&name, kind)
                .await?
                .follow(&name, kind, &mut aliases)?
            {
                Found::Records(records) => return Ok(records),
                Found::Alias(target) => name = target,
            }
        }
    }

    async fn ask(&self, name: &Name<'_>, kind: TYPE) -> Result<Answer> {
        let mut servers = self.servers.clone();
        if servers.is_empty() {
            let own = self.network.dns_servers().await?.into_iter();
            servers.extend(own.map(|ip| SocketAddr::new(ip, PORT)));
        }
        if servers.is_empty() {
            return Err(Error::NoServers);
        }
        let mut failure = Error::TimedOut;
        for &server in (0..self.attempts).flat_map(|_| &servers) {
            let query = Query::new(name, kind)?;
            match exchange::ask(&self.network, server, &query, self.timeout).await {
                answer @ (Ok(_) | Err(Error::NotFound)) => return answer,
                // Any other failure says more.
                Err(Error::TimedOut) => {}
                Err(error) => failure = error,
            }
        }
        Err(failure)
    }
}
