//! Carries one connection from the guest to a port of the host.
//!
//! QEMU's own `guestfwd` to a TCP port shares a single connection among all of the guest's. Given a
//! command instead, it runs that for each one, with a socket as all three standard streams. So
//! nothing here may print.

use std::env;
use std::io;
use std::net::{Ipv4Addr, Shutdown, TcpStream};
use std::os::fd::AsFd;
use std::path::Path;
use std::sync::Arc;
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
pub fn command_line(tool: Option<&Path>, port: u16) -> Result<String> {
    let tool = tool.map_or_else(env::current_exe, |file| Ok(file.into()));
    let tool = tool.context("cannot find this tool's own file")?;
    let tool = shell_word(&tool.to_string_lossy());
    Ok(format!("{tool} relay {port}"))
}

/// Joins the guest's connection, which is standard input, to a new one to `port`.
pub fn run(port: u16) -> io::Result<()> {
    let guest = TcpStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    let host = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).inspect_err(|_| reset(&guest))?;
    let tool = env::var(TOOL_VARIABLE).ok();
    let tool = tool.and_then(|id| Pid::from_raw(id.parse().ok()?));
    join(guest, host, || {
        tool.is_none_or(|id| test_kill_process(id).is_ok())
    })
}

/// Copies both ways until both ends have closed, or no longer `is_wanted`. An error at one end is a
/// reset at the other.
pub fn join(left: TcpStream, right: TcpStream, is_wanted: impl Fn() -> bool) -> io::Result<()> {
    let streams = [left, right].map(Arc::new);
    let (sender, results) = mpsc::channel();
    for (from, to) in [(0, 1), (1, 0)] {
        let (from, to, sender) = (streams[from].clone(), streams[to].clone(), sender.clone());
        thread::spawn(move || {
            let copied = (to.set_nodelay(true)).and_then(|()| io::copy(&mut &*from, &mut &*to));
            sender.send(copied.map(|_| to))
        });
    }
    drop(sender);
    let error = loop {
        match results.recv_timeout(Duration::from_secs(1)) {
            Ok(Ok(finished)) => _ = finished.shutdown(Shutdown::Write),
            Ok(Err(error)) => break error,
            Err(RecvTimeoutError::Disconnected) => return Ok(()),
            Err(RecvTimeoutError::Timeout) if is_wanted() => {}
            Err(RecvTimeoutError::Timeout) => break io::ErrorKind::Interrupted.into(),
        }
    };
    streams.iter().for_each(|stream| reset(stream));
    Err(error)
}

/// Has the stream end with a reset once it is dropped, and ends a wait in `read`.
fn reset(stream: &TcpStream) {
    _ = set_socket_linger(stream, Some(Duration::ZERO));
    _ = stream.shutdown(Shutdown::Read);
}
