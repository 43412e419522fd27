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
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use rustix::net::sockopt::set_socket_linger;
use rustix::process::{Pid, test_kill_process};

use crate::shell_word;

/// Holds the process ID of the tool that started QEMU. QEMU detaches a relay, which would otherwise
/// stay for as long as a silent server keeps its connection.
pub const TOOL_VARIABLE: &str = "CARGO_REL4_PID";

/// How long after the run a server may take to read what the guest has sent.
const DELIVERY_TIME: Duration = Duration::from_secs(60);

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
    let mut ended = None;
    join(guest, host, |is_delivered| {
        tool.is_none_or(|id| test_kill_process(id).is_ok())
            || (!is_delivered && ended.get_or_insert_with(Instant::now).elapsed() < DELIVERY_TIME)
    })
}

/// Copies both ways until both ends have closed, or no longer `is_wanted`, which is told whether all
/// of `left`'s bytes have been passed on. An error at one end is a reset at the other.
pub fn join(
    left: TcpStream,
    right: TcpStream,
    mut is_wanted: impl FnMut(bool) -> bool,
) -> io::Result<()> {
    let streams = [left, right].map(Arc::new);
    let (sender, results) = mpsc::channel();
    for index in 0..2 {
        let [from, to] = [1 - index, index].map(|own| streams[own].clone());
        let sender = sender.clone();
        thread::spawn(move || {
            let copied = (to.set_nodelay(true)).and_then(|()| io::copy(&mut &*from, &mut &*to));
            sender.send(copied.map(|_| index))
        });
    }
    drop(sender);
    // Whether each stream has been given all that it is to get.
    let mut is_complete = [false; 2];
    let error = loop {
        match results.recv_timeout(Duration::from_secs(1)) {
            Ok(Ok(index)) => {
                is_complete[index] = true;
                _ = streams[index].shutdown(Shutdown::Write);
            }
            Ok(Err(error)) => {
                is_complete = [false; 2];
                break error;
            }
            Err(RecvTimeoutError::Disconnected) => return Ok(()),
            Err(RecvTimeoutError::Timeout) if is_wanted(is_complete[1]) => {}
            Err(RecvTimeoutError::Timeout) => break io::ErrorKind::Interrupted.into(),
        }
    };
    for (stream, is_complete) in streams.iter().zip(is_complete) {
        match is_complete {
            // A reset would discard what the system has yet to send.
            true => _ = stream.shutdown(Shutdown::Read),
            false => reset(stream),
        }
    }
    Err(error)
}

/// Has the stream end with a reset once it is dropped, and ends a wait in `read`.
fn reset(stream: &TcpStream) {
    _ = set_socket_linger(stream, Some(Duration::ZERO));
    _ = stream.shutdown(Shutdown::Read);
}
