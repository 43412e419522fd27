//! The ports of 127.0.0.1 that lead to the guest, made to take a burst of connects.
//!
//! QEMU listens with a backlog of 1 and has no option for it. On Linux the tool takes a copy of
//! QEMU's socket and calls `listen` on it again, which costs a request nothing. Where it may not, as
//! on other systems and under Docker's defaults, it puts a [`Proxy`] in front.

use std::io::{self, ErrorKind};
use std::mem;
use std::net::{Ipv4Addr, TcpListener, UdpSocket};

use anyhow::{Context, Result, bail, ensure};

use super::Chardevs;
use super::proxy::Proxy;
use super::udp::Carrier;
use crate::settings::{Forward, Settings};

/// The system lowers it to its own limit.
const BACKLOG: i32 = i32::MAX;

/// The forwarded ports of one machine.
#[derive(Default)]
pub struct Ports {
    /// The TCP ports for QEMU to forward: the user's, or those behind the proxies.
    pub tcp: Vec<Forward>,
    /// Those of QEMU's whose backlog is still to be raised.
    pending: Vec<u16>,
    proxies: Vec<Proxy>,
    udp: Option<Carrier>,
}

impl Ports {
    /// Fails if a port is taken, as QEMU's own error does not give the cause.
    pub(crate) fn open(settings: &Settings, chardevs: &mut Chardevs) -> Result<Self> {
        // These stay bound until all are known, so that no two are the same.
        let mut reserved = Vec::new();
        if settings.gdb {
            reserved.push(listen(settings.gdb_port, "--gdb-port")?);
        }
        let (mut listeners, mut udp) = (Vec::new(), Vec::new());
        for &forward in &settings.forwards {
            listeners.push((forward, listen(forward.host, "--port")?));
            let socket = UdpSocket::bind(address(forward.host));
            udp.push((name_error(forward.host, "--port", socket)?, forward.guest));
        }
        let mut ports = Self::default();
        if !udp.is_empty() || !settings.host_ports.is_empty() {
            ports.udp = Some(Carrier::start(udp, &settings.host_ports, chardevs)?);
        }
        for (forward, listener) in listeners {
            reserved.extend(ports.add(forward, listener)?);
        }
        Ok(ports)
    }

    /// One TCP port, for a QEMU that the caller starts.
    pub fn tcp(forward: Forward) -> Result<Self> {
        let mut ports = Self::default();
        ports.add(forward, listen(forward.host, "--port")?)?;
        Ok(ports)
    }

    /// If it needs a proxy, it returns the socket that reserves the port behind that.
    fn add(&mut self, forward: Forward, listener: TcpListener) -> Result<Option<TcpListener>> {
        if sockets::can_be_copied() {
            self.tcp.push(forward);
            self.pending.push(forward.host);
            return Ok(None);
        }
        let inner = listen(0, "--port")?;
        let host = inner.local_addr()?.port();
        rustix::net::listen(&listener, BACKLOG)?;
        self.proxies.push(Proxy::start(listener, host)?);
        self.tcp.push(Forward { host, ..forward });
        Ok(Some(inner))
    }

    /// Raises the backlog of the ports that QEMU has opened so far, which is all once it `has_booted`.
    /// After an error it does nothing.
    pub fn raise_backlog(&mut self, qemu: u32, has_booted: bool) -> Result<()> {
        let mut pending = mem::take(&mut self.pending);
        if pending.is_empty() {
            return Ok(());
        }
        for socket in sockets::listening(qemu)? {
            let port = socket.local_addr().map(|address| address.port());
            if let Some(index) = pending
                .iter()
                .position(|own| port.as_ref().ok() == Some(own))
            {
                rustix::net::listen(&socket, BACKLOG)?;
                pending.swap_remove(index);
            }
        }
        ensure!(
            pending.is_empty() || !has_booted,
            "the script that `qemu` names must `exec` QEMU"
        );
        self.pending = pending;
        Ok(())
    }
}

fn listen(port: u16, flag: &str) -> Result<TcpListener> {
    name_error(port, flag, TcpListener::bind(address(port)))
}

fn address(port: u16) -> (Ipv4Addr, u16) {
    (Ipv4Addr::LOCALHOST, port)
}

fn name_error<T>(port: u16, flag: &str, bound: io::Result<T>) -> Result<T> {
    match bound {
        Err(error) if error.kind() == ErrorKind::AddrInUse => {
            bail!("port {port} of 127.0.0.1 is already in use: choose another with `{flag}`")
        }
        bound => bound.with_context(|| format!("cannot listen on port {port} of 127.0.0.1")),
    }
}

#[cfg(target_os = "linux")]
mod sockets {
    use std::net::TcpListener;
    use std::os::fd::AsRawFd;

    use anyhow::{Context, Result};
    use rustix::io::Errno;
    use rustix::net::sockopt::socket_acceptconn;
    use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags, getpid, pidfd_getfd, pidfd_open};

    /// Whether the system has the call and allows it, tried on this process.
    pub fn can_be_copied() -> bool {
        pidfd_open(getpid(), PidfdFlags::empty())
            .and_then(|own| pidfd_getfd(&own, own.as_raw_fd(), PidfdGetfdFlags::empty()))
            .is_ok()
    }

    /// Copies of a process's listening sockets.
    pub fn listening(id: u32) -> Result<Vec<TcpListener>> {
        let process = Pid::from_raw(id.try_into()?).context("0 is no process")?;
        let process = pidfd_open(process, PidfdFlags::empty())?;
        let mut sockets = Vec::new();
        for entry in std::fs::read_dir(format!("/proc/{id}/fd"))? {
            let number = entry?.file_name().to_string_lossy().parse()?;
            match pidfd_getfd(&process, number, PidfdGetfdFlags::empty()) {
                Ok(copy) if socket_acceptconn(&copy) == Ok(true) => sockets.push(copy.into()),
                // The process may have closed it since.
                Ok(_) | Err(Errno::BADF) => {}
                Err(error) => return Err(error).context("pidfd_getfd"),
            }
        }
        Ok(sockets)
    }
}

#[cfg(not(target_os = "linux"))]
mod sockets {
    pub fn can_be_copied() -> bool {
        false
    }

    pub fn listening(_id: u32) -> anyhow::Result<Vec<std::net::TcpListener>> {
        anyhow::bail!("that needs Linux")
    }
}
