//! QEMU's user network, and its ports on the host.

use std::io::{self, ErrorKind};
use std::net::{Ipv4Addr, TcpListener, UdpSocket};

use anyhow::{Context, Result, bail};

use super::relay;
use crate::settings::{Forward, Settings};

/// Where the guest finds the host's ports. QEMU refuses to forward its gateway's, 10.0.2.2.
const HOST_ADDRESS: Ipv4Addr = Ipv4Addr::new(10, 0, 2, 4);

/// The value of `-netdev`: a network that reaches nothing but the ports that `settings` name.
pub fn backend(settings: &Settings) -> Result<String> {
    let mut options = vec!["user".to_owned(), "id=net".into(), "restrict=on".into()];
    for Forward { host, guest } in &settings.forwards {
        let rule = |protocol| format!("hostfwd={protocol}:127.0.0.1:{host}-:{guest}");
        options.extend(["tcp", "udp"].map(rule));
    }
    for &port in &settings.host_ports {
        let command = relay::command_line(port)?;
        options.push(format!("guestfwd=tcp:{HOST_ADDRESS}:{port}-cmd:{command}"));
    }
    // QEMU reads a doubled comma as part of the value.
    Ok(Vec::from_iter(options.iter().map(|option| option.replace(',', ",,"))).join(","))
}

/// Checks that QEMU will be able to listen, as its own error does not give the cause.
pub fn check_ports(settings: &Settings) -> Result<()> {
    fn check<T>(port: u16, setting: &str, bound: io::Result<T>) -> Result<T> {
        match bound {
            Err(error) if error.kind() == ErrorKind::AddrInUse => {
                bail!("port {port} of 127.0.0.1 is already in use: choose another with `{setting}`")
            }
            bound => bound.with_context(|| format!("cannot listen on port {port} of 127.0.0.1")),
        }
    }
    let address = |port| (Ipv4Addr::LOCALHOST, port);
    let debugger = |port| check(port, "--gdb-port", TcpListener::bind(address(port)));
    // It stays bound, so that a forward of the same port is refused.
    let _debugger = (settings.gdb.then(|| debugger(settings.gdb_port))).transpose()?;
    for &Forward { host, .. } in &settings.forwards {
        check(host, "--port", TcpListener::bind(address(host)))?;
        check(host, "--port", UdpSocket::bind(address(host)))?;
    }
    Ok(())
}

/// Lets a burst of connects wait at each forwarded port of a running QEMU.
///
/// QEMU listens with a backlog of 1 and has no option for it. A proxy in front would slow every
/// request, so this takes a copy of QEMU's socket and calls `listen` on it again.
#[cfg(target_os = "linux")]
pub fn raise_backlog(qemu: u32, forwards: &[Forward]) -> Result<()> {
    use rustix::net::{listen, sockopt};
    use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags, pidfd_getfd, pidfd_open};

    let id = Pid::from_raw(qemu.try_into()?).context("QEMU has no process ID")?;
    let process = pidfd_open(id, PidfdFlags::empty())?;
    let mut ports = Vec::from_iter(forwards.iter().map(|forward| forward.host));
    for entry in std::fs::read_dir(format!("/proc/{qemu}/fd"))? {
        let number = entry?.file_name().to_string_lossy().parse()?;
        let socket = match pidfd_getfd(&process, number, PidfdGetfdFlags::empty()) {
            // QEMU has closed it since.
            Err(rustix::io::Errno::BADF) => continue,
            copy => TcpListener::from(copy.context("pidfd_getfd")?),
        };
        if sockopt::socket_acceptconn(&socket) == Ok(true)
            && let Ok(address) = socket.local_addr()
            && ports.contains(&address.port())
        {
            // Linux lowers this to `net.core.somaxconn`.
            listen(&socket, i32::MAX)?;
            ports.retain(|&port| port != address.port());
        }
    }
    anyhow::ensure!(
        ports.is_empty(),
        "QEMU is not the process that `qemu` names: a script must `exec` it"
    );
    Ok(())
}

/// Other systems cannot take a copy of another process's socket.
#[cfg(not(target_os = "linux"))]
pub fn raise_backlog(_qemu: u32, _forwards: &[Forward]) -> Result<()> {
    bail!("that needs Linux")
}
