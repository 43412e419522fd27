//! A socket pair on which the system drops every frame but those of UDP, so that TCP never wakes the tool.
//!
//! QEMU writes a frame's length and then the frame. Here each write is a message, and the lengths
//! are dropped too.

use std::io;
use std::os::unix::net::UnixStream;

/// The end that reads frames, and QEMU's.
#[cfg(target_os = "linux")]
pub fn socket_pair() -> io::Result<(UnixStream, UnixStream)> {
    use smoltcp::wire::{ETHERNET_HEADER_LEN, IpProtocol};
    use socket2::{Domain, SockFilter, Socket, Type};

    // Instructions of classic BPF. A load past the end drops the message.
    const LOAD_BYTE: u16 = 0x30;
    const JUMP_IF_EQUAL: u16 = 0x15;
    const KEEP_BYTES: u16 = 0x06;
    const IPV4_PROTOCOL: usize = ETHERNET_HEADER_LEN + 9;

    let (own, qemus) = Socket::pair(Domain::UNIX, Type::SEQPACKET, None)?;
    own.attach_filter(&[
        SockFilter::new(LOAD_BYTE, 0, 0, IPV4_PROTOCOL as u32),
        SockFilter::new(JUMP_IF_EQUAL, 0, 1, u8::from(IpProtocol::Udp).into()),
        SockFilter::new(KEEP_BYTES, 0, 0, u32::MAX),
        SockFilter::new(KEEP_BYTES, 0, 0, 0),
    ])?;
    Ok((own.into(), qemus.into()))
}

#[cfg(not(target_os = "linux"))]
pub fn socket_pair() -> io::Result<(UnixStream, UnixStream)> {
    Err(io::ErrorKind::Unsupported.into())
}
