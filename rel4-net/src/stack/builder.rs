//! Starting the stack, and the settings that its process gets as its arguments.

use crate::address::is_unicast;
use crate::protocol::{CHANGES, ControlClient};
use crate::{Error, MAX_SOCKETS, Result, SERVICE};
use alloc::boxed::Box;
use alloc::format;
use alloc::string::{String, ToString};
use alloc::vec::Vec;
use core::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use core::pin::pin;
use core::str::FromStr;
use futures_util::future::{Either, select};
use rel4::device::virtio;
use rel4::ipc::Server;
use rel4::process::{self, Child};
use rel4::task::consume_budget;
use rel4::thread;
use rel4::time::Duration;
use smoltcp::wire::{Ipv4Cidr, Ipv6Cidr};

/// The name of the stack's grant.
pub const DEVICE: &str = "network";

/// Enough for the buffers of every socket and of the device.
const MEMORY: usize = 32 << 20;

/// Settings for the stack.
#[derive(Clone)]
#[must_use]
pub struct Builder {
    program: String,
    core: usize,
    priority: Option<u8>,
    arguments: Vec<String>,
}

impl Builder {
    /// For the packed program of this name, whose `main` calls [`run`](super::run).
    pub fn new(program: &str) -> Self {
        Self {
            program: program.into(),
            core: 0,
            priority: None,
            arguments: Vec::new(),
        }
    }

    fn set(mut self, name: &str, value: impl ToString) -> Self {
        self.arguments.push(format!("{name}={}", value.to_string()));
        self
    }

    /// Its core; 0 by default.
    pub fn core(self, core: usize) -> Self {
        Self { core, ..self }
    }

    /// Its seL4 priority. By default a process has the [usual one](process::Builder::priority), and a thread
    /// that of the thread that starts it.
    pub fn priority(self, priority: u8) -> Self {
        Self {
            priority: Some(priority),
            ..self
        }
    }

    /// A static address and the length of its network's prefix. By default it asks DHCP.
    pub fn address(self, address: Ipv4Addr, prefix: u8) -> Self {
        self.set("address", format_args!("{address}/{prefix}"))
    }

    /// The router that goes with a static address.
    pub fn gateway(self, gateway: Ipv4Addr) -> Self {
        self.set("gateway", gateway)
    }

    /// A static IPv6 address and the length of its network's prefix. By default it makes addresses from
    /// the prefixes that routers advertise. It has a link-local one in either case.
    pub fn ipv6_address(self, address: Ipv6Addr, prefix: u8) -> Self {
        self.set("ipv6-address", format_args!("{address}/{prefix}"))
    }

    /// The router that goes with a static IPv6 address.
    pub fn ipv6_gateway(self, gateway: Ipv6Addr) -> Self {
        self.set("ipv6-gateway", gateway)
    }

    /// Adds a name server to those of [`dns_servers`](crate::Network::dns_servers), which then leaves out
    /// DHCP's. There can be 8.
    pub fn dns_server(self, server: impl Into<IpAddr>) -> Self {
        self.set("dns-server", server.into())
    }

    /// How many sockets all processes may have together, from 1 to [`MAX_SOCKETS`]. Any one can take them
    /// all. By default one process can have [`MAX_SOCKETS`], and the stack keeps some more for the others.
    pub fn sockets(self, limit: usize) -> Self {
        self.set("sockets", limit)
    }

    /// How long a peer may leave data and keep-alive probes unanswered, and how long a detached
    /// stream waits to be attached: from a second to a day, and 2 minutes by default.
    pub fn timeout(self, timeout: Duration) -> Self {
        self.set("timeout", timeout.as_millis())
    }

    /// Serves [`blocking`](crate::blocking) sockets instead of async ones.
    pub fn blocking(self, blocking: bool) -> Self {
        self.set("blocking", blocking)
    }

    /// Lets any application [inject faults](crate::Network::impair), for tests.
    pub fn allow_impairment(self) -> Self {
        self.set("impairment", true)
    }

    /// Checks the settings, and finds the device.
    async fn prepare(&self) -> Result<(Settings, virtio::Device)> {
        // It may fail at once.
        consume_budget().await;
        let settings = Settings::from_arguments(&self.arguments)?;
        let device = virtio::find(virtio::NETWORK)
            .await
            .map_err(|error| match error {
                rel4::Error::NotFound(_) => {
                    rel4::Error::NotFound("network device: set `network` or `port`")
                }
                error => error,
            })?;
        Ok((settings, device))
    }

    /// Runs the stack on a thread of this process, for good, and waits until it serves, which is once it has
    /// an address. The program is not used, and need not be packed. Only the root may, and only one stack can
    /// run at a time.
    pub async fn start_thread(self) -> Result<()> {
        let (settings, device) = self.prepare().await?;
        // The thread would fail too, but the wait for it would then reach the other stack.
        drop(Server::listen(SERVICE)?);
        let thread = thread::Builder::new().name(SERVICE).core(self.core);
        let thread = self
            .priority
            .into_iter()
            .fold(thread, thread::Builder::priority);
        let main = async move || {
            let outcome = Box::pin(super::serve(device, settings)).await;
            outcome
                .inspect_err(|error| log::error!(target: "rel4", "the network stack ends: {error}"))
        };
        match select(
            thread.spawn(main).await?,
            pin!(ControlClient::connect(SERVICE)),
        )
        .await
        {
            Either::Left((ended, _)) => ended,
            Either::Right((connected, _)) => Ok(connected.map(drop)?),
        }
    }

    /// Finds the device and starts the process, which ends when the result is dropped. Only the
    /// root may, and only one stack can run at a time.
    pub async fn start(self) -> Result<Child> {
        let (_, device) = self.prepare().await?;
        let process = process::Builder::new(&self.program)
            .core(self.core)
            .memory(MEMORY)
            .serves(SERVICE)
            .serves(CHANGES)
            // To pass the permission on to its applications.
            .uses(CHANGES)
            .grant_virtio(DEVICE, &device);
        let process = self
            .priority
            .into_iter()
            .fold(process, process::Builder::priority);
        let process = self.arguments.iter().fold(process, process::Builder::arg);
        Ok(process.start().await?)
    }
}

const MAX_DNS_SERVERS: usize = 8;

pub struct Settings {
    pub address: Option<Ipv4Cidr>,
    pub gateway: Option<Ipv4Addr>,
    pub ipv6_address: Option<Ipv6Cidr>,
    pub ipv6_gateway: Option<Ipv6Addr>,
    pub dns_servers: Vec<IpAddr>,
    pub sockets: Option<usize>,
    pub timeout: smoltcp::time::Duration,
    pub blocking: bool,
    pub allows_impairment: bool,
}

impl Settings {
    pub fn from_arguments(arguments: &[impl AsRef<str>]) -> Result<Self> {
        fn get<T: FromStr>(
            arguments: &[impl AsRef<str>],
            prefix: &str,
            is_valid: impl Fn(&T) -> bool,
            rule: &'static str,
        ) -> Result<Option<T>> {
            let mut latest_first = arguments.iter().rev();
            let text = latest_first.find_map(|argument| argument.as_ref().strip_prefix(prefix));
            let value = |text: &str| text.parse().ok().filter(&is_valid);
            text.map(|text| value(text).ok_or(Error::invalid(rule)))
                .transpose()
        }
        let switch = |prefix| get(arguments, prefix, |_| true, "a switch is true or false");
        let address = get(
            arguments,
            "address=",
            |cidr: &Ipv4Cidr| is_unicast(cidr.address()),
            "the stack's address is a unicast one, with a prefix of at most 32 bits",
        )?;
        let gateway = get(
            arguments,
            "gateway=",
            |&ip| is_unicast(ip) && address.is_some(),
            "a gateway has a unicast address, and goes with a static address",
        )?;
        let is_external =
            |ip: Ipv6Addr| is_unicast(ip) && !ip.is_loopback() && ip.to_ipv4_mapped().is_none();
        let ipv6_address = get(
            arguments,
            "ipv6-address=",
            |cidr: &Ipv6Cidr| is_external(cidr.address()),
            "the stack's IPv6 address is a unicast one, with a prefix of at most 128 bits",
        )?;
        let ipv6_gateway = get(
            arguments,
            "ipv6-gateway=",
            |&ip| is_external(ip) && ipv6_address.is_some(),
            "an IPv6 gateway has a unicast address, and goes with a static IPv6 address",
        )?;
        let rule = "a stack has at most 8 name servers, with unicast addresses";
        let dns_servers = arguments.chunks(1).filter_map(|argument| {
            get(argument, "dns-server=", |&ip: &IpAddr| is_unicast(ip), rule).transpose()
        });
        let dns_servers = dns_servers.collect::<Result<Vec<_>>>()?;
        if dns_servers.len() > MAX_DNS_SERVERS {
            return Err(Error::invalid(rule));
        }
        let sockets = get(
            arguments,
            "sockets=",
            |limit| (1..=MAX_SOCKETS).contains(limit),
            "a stack's limit is from 1 to 512 sockets",
        )?;
        let timeout = get(
            arguments,
            "timeout=",
            |millis| (1000..=86_400_000).contains(millis),
            "the stack's time-out is from a second to a day",
        )?;
        Ok(Self {
            address,
            gateway,
            ipv6_address,
            ipv6_gateway,
            dns_servers,
            sockets,
            timeout: smoltcp::time::Duration::from_millis(timeout.unwrap_or(120_000)),
            blocking: switch("blocking=")?.unwrap_or(false),
            allows_impairment: switch("impairment=")?.unwrap_or(false),
        })
    }
}
