//! Frames to and from the guest's network card, through two of QEMU's filters.
//!
//! Nothing here blocks, because QEMU stops while the copies that it writes are not read.

use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::net::UnixStream;

use anyhow::{Context, Result, bail};
use rustix::event::{PollFd, PollFlags};
use serde_json::{Value, json};
use smoltcp::wire::EthernetAddress;

use super::filter;
use crate::qemu::Chardevs;
use crate::qemu::network::{CARD, NETDEV};

/// The IDs of the character devices.
pub const FROM_GUEST: &str = "rel4-from-guest";
const TO_GUEST: &str = "rel4-to-guest";
const MONITOR: &str = "rel4-monitor";
/// The ID of the filter that copies the guest's frames.
const MIRROR: &str = "rel4-mirror";

/// A filter puts this many bytes, which hold the length, before each frame.
const HEADER: usize = size_of::<u32>();

/// The arguments that set the filters up.
pub fn arguments(is_mirroring: bool) -> [String; 6] {
    let status = status(is_mirroring);
    [
        "-object".into(),
        format!(
            "filter-mirror,id={MIRROR},netdev={NETDEV},queue=rx,outdev={FROM_GUEST},status={status}"
        ),
        "-object".into(),
        format!("filter-redirector,id=rel4-injector,netdev={NETDEV},queue=tx,indev={TO_GUEST}"),
        "-mon".into(),
        format!("chardev={MONITOR},mode=control"),
    ]
}

fn status(is_on: bool) -> &'static str {
    if is_on { "on" } else { "off" }
}

/// A socket, with the bytes that have yet to be parsed or sent.
struct Buffered {
    socket: UnixStream,
    input: Vec<u8>,
    output: Vec<u8>,
}

impl Buffered {
    fn new(socket: UnixStream) -> io::Result<Self> {
        socket.set_nonblocking(true)?;
        Ok(Self {
            socket,
            input: Vec::new(),
            output: Vec::new(),
        })
    }

    fn interest(&self) -> PollFd<'_> {
        let mut flags = PollFlags::IN;
        flags.set(PollFlags::OUT, !self.output.is_empty());
        PollFd::new(&self.socket, flags)
    }

    /// Writes and reads once each, if that needs no waiting.
    fn exchange(&mut self, buffer: &mut [u8]) -> io::Result<()> {
        let or_nothing = |result: io::Result<usize>| match result {
            Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(0),
            Ok(0) => Err(ErrorKind::UnexpectedEof.into()),
            result => result,
        };
        if !self.output.is_empty() {
            let count = or_nothing(self.socket.write(&self.output))?;
            self.output.drain(..count);
        }
        let count = or_nothing(self.socket.read(buffer))?;
        self.input.extend_from_slice(&buffer[..count]);
        Ok(())
    }
}

pub struct Link {
    from_guest: Buffered,
    /// Whether each read of `from_guest` gives one frame, without its length.
    is_filtered: bool,
    to_guest: Buffered,
    monitor: Buffered,
    /// The monitor's commands that have no answer yet.
    unanswered: usize,
    is_mirroring: bool,
    /// The card's address, once the monitor has told it.
    pub card: EthernetAddress,
}

impl Link {
    /// How many sockets [`interests`](Self::interests) gives.
    pub const SOCKETS: usize = 3;

    /// `is_mirroring` must be that of [`arguments`].
    pub fn new(chardevs: &mut Chardevs, is_mirroring: bool) -> io::Result<Self> {
        let filtered = filter::socket_pair();
        let is_filtered = filtered.is_ok();
        let from_guest = chardevs.add_pair(FROM_GUEST, filtered.or_else(|_| UnixStream::pair())?);
        let mut link = Self {
            from_guest: Buffered::new(from_guest)?,
            is_filtered,
            to_guest: Buffered::new(chardevs.add(TO_GUEST)?)?,
            monitor: Buffered::new(chardevs.add(MONITOR)?)?,
            unanswered: 0,
            is_mirroring,
            card: EthernetAddress::BROADCAST,
        };
        link.command("qmp_capabilities", json!({}));
        link.command("qom-get", json!({ "path": CARD, "property": "mac" }));
        Ok(link)
    }

    /// A socket whose shutdown makes [`exchange`](Self::exchange) fail.
    pub fn stopper(&self) -> io::Result<UnixStream> {
        self.from_guest.socket.try_clone()
    }

    fn command(&mut self, name: &str, arguments: Value) {
        let command = json!({ "execute": name, "arguments": arguments });
        self.monitor.output.extend(format!("{command}\n").bytes());
        self.unanswered += 1;
    }

    /// Has QEMU start or stop copying the guest's frames. Frames that are sent later wait for that.
    pub fn set_mirroring(&mut self, is_on: bool) {
        if std::mem::replace(&mut self.is_mirroring, is_on) != is_on {
            let setting = json!({ "path": MIRROR, "property": "status", "value": status(is_on) });
            self.command("qom-set", setting);
        }
    }

    /// Whether all that it was given has reached QEMU.
    pub fn is_ready(&self) -> bool {
        self.unanswered == 0 && self.to_guest.output.is_empty()
    }

    pub fn send(&mut self, frame: &[u8]) {
        let output = &mut self.to_guest.output;
        output.extend((frame.len() as u32).to_be_bytes());
        output.extend_from_slice(frame);
    }

    pub fn interests(&self) -> [PollFd<'_>; Self::SOCKETS] {
        let to_guest = match self.unanswered {
            0 => self.to_guest.interest(),
            _ => PollFd::new(&self.to_guest.socket, PollFlags::IN),
        };
        [
            self.from_guest.interest(),
            to_guest,
            self.monitor.interest(),
        ]
    }

    /// Serves those of its sockets that are `ready`, and passes the guest's frames to `receive`.
    /// An [`io::Error`] means that QEMU has ended.
    pub fn exchange(
        &mut self,
        ready: &[bool],
        buffer: &mut [u8],
        mut receive: impl FnMut(&[u8]),
    ) -> Result<()> {
        let sockets = [&mut self.from_guest, &mut self.to_guest, &mut self.monitor];
        for (socket, _) in sockets.into_iter().zip(ready).filter(|(_, ready)| **ready) {
            socket.exchange(buffer)?;
        }
        let input = &mut self.from_guest.input;
        if self.is_filtered {
            receive(input.drain(..).as_slice());
        } else {
            take_frames(input, receive);
        }

        while let Some(end) = self.monitor.input.iter().position(|&byte| byte == b'\n') {
            let message = serde_json::from_slice(self.monitor.input.drain(..=end).as_slice())?;
            self.note(&message)?;
        }
        Ok(())
    }

    /// Takes a message of the monitor, which also sends a greeting and events.
    fn note(&mut self, message: &Value) -> Result<()> {
        if let Some(error) = message.get("error") {
            bail!("QEMU's monitor says {}", error["desc"]);
        }
        if let Some(address) = message["return"].as_str() {
            let bytes = address.split(':').map(|own| u8::from_str_radix(own, 16));
            let bytes = Vec::from_iter(bytes.flatten()).try_into().ok();
            self.card = EthernetAddress(bytes.context("QEMU gives no MAC address")?);
        }
        self.unanswered -= usize::from(message.get("return").is_some());
        Ok(())
    }
}

/// Removes the whole frames at the start of `stream`, and passes them to `receive`.
fn take_frames(stream: &mut Vec<u8>, mut receive: impl FnMut(&[u8])) {
    let mut rest = &stream[..];
    while let Some((&length, after)) = rest.split_first_chunk::<HEADER>()
        && let Some((frame, after)) = after.split_at_checked(u32::from_be_bytes(length) as usize)
    {
        receive(frame);
        rest = after;
    }
    stream.drain(..stream.len() - rest.len());
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stream_gives_the_same_frames_wherever_a_read_ends() {
        let bytes = b"\0\0\0\x03one\0\0\0\x05three\0\0\0\x04ha";
        for size in 1..=bytes.len() {
            let (mut stream, mut frames) = (Vec::new(), Vec::new());
            for read in bytes.chunks(size) {
                stream.extend(read);
                take_frames(&mut stream, |frame| frames.push(frame.to_vec()));
            }
            assert_eq!(frames, [&b"one"[..], b"three"]);
            assert_eq!(stream, b"\0\0\0\x04ha");
        }
    }
}
