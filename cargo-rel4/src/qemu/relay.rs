//! Carries one connection from the guest to a port of the host.
//!
//! QEMU's own `guestfwd` to a TCP port shares a single connection among all of the guest's. Given a
//! command instead, it runs that for each one, with a socket as all three standard streams. So
//! nothing here may print.

use std::env;
use std::io;
use std::net::{Ipv4Addr, Shutdown, TcpStream};
use std::os::fd::AsFd;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use rustix::net::sockopt::set_socket_linger;
use rustix::process::{Pid, test_kill_process};

use crate::shell_word;

/// Holds the process ID of the tool that started QEMU. QEMU detaches a relay, which would otherwise
/// stay for as long as a silent server keeps its connection.
pub const TOOL_VARIABLE: &str = "CARGO_REL4_PID";

/// What QEMU is to run for a connection to `port`. It splits this as a shell would.
pub fn command_line(port: u16) -> Result<String> {
    let tool = env::current_exe().context("cannot find this tool's own file")?;
    let tool = shell_word(&tool.to_string_lossy());
    Ok(format!("{tool} relay {port}"))
}

/// Copies both ways until both ends have closed. An error at one end is a reset at the other.
pub fn run(port: u16) -> io::Result<()> {
    let guest = TcpStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    let reset = |stream: &TcpStream| _ = set_socket_linger(stream, Some(Duration::ZERO));
    let host = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).inspect_err(|_| reset(&guest))?;
    copy_both_ways(&guest, &host).inspect_err(|_| [&guest, &host].into_iter().for_each(reset))
}

fn copy_both_ways(guest: &TcpStream, host: &TcpStream) -> io::Result<()> {
    let (sender, results) = mpsc::channel();
    for (from, to) in [(guest, host), (host, guest)] {
        to.set_nodelay(true)?;
        let (mut from, mut to, sender) = (from.try_clone()?, to.try_clone()?, sender.clone());
        thread::spawn(move || {
            let copied = io::copy(&mut from, &mut to);
            sender.send(copied.and_then(|_| to.shutdown(Shutdown::Write)))
        });
    }
    drop(sender);
    let tool = env::var(TOOL_VARIABLE).ok();
    let tool = tool.and_then(|id| Pid::from_raw(id.parse().ok()?));
    loop {
        match results.recv_timeout(Duration::from_secs(1)) {
            Ok(result) => result?,
            Err(RecvTimeoutError::Disconnected) => return Ok(()),
            Err(RecvTimeoutError::Timeout) => tool.map_or(Ok(()), test_kill_process)?,
        }
    }
}
