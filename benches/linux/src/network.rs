//! The driver, the interface and the listening socket.
#![allow(unsafe_code)]

use crate::system::{address, call, close};
use core::ffi::CStr;
use core::net::Ipv4Addr;
use linux_raw_sys::general::{
    __NR_bind, __NR_finit_module, __NR_ioctl, __NR_listen, __NR_openat, __NR_setsockopt,
    __NR_socket,
};
use linux_raw_sys::ioctl::{SIOCSIFADDR, SIOCSIFFLAGS};
use linux_raw_sys::net::{AF_INET, IPPROTO_TCP, SOCK_STREAM, TCP_NODELAY, net_device_flags};
use rel4_sys::tool::bundle::GUEST_PORT;

/// The one that QEMU's user network forwards to.
const OWN_ADDRESS: Ipv4Addr = Ipv4Addr::new(10, 0, 2, 15);

/// `path` is absolute.
pub fn load_module(path: &CStr) {
    // SAFETY: Linux only reads the two strings.
    unsafe {
        let file = call(__NR_openat, [0, address(path)]).expect("open a module");
        call(__NR_finit_module, [file, address(c"")]).expect("load a module");
        close(file);
    }
}

/// A `struct sockaddr_in`.
fn socket_address(ip: Ipv4Addr, port: u16) -> [u8; 16] {
    let mut bytes = [0; 16];
    bytes[..2].copy_from_slice(&(AF_INET as u16).to_ne_bytes());
    bytes[2..4].copy_from_slice(&port.to_be_bytes());
    bytes[4..8].copy_from_slice(&ip.octets());
    bytes
}

fn new_socket() -> usize {
    // SAFETY: it takes no pointer.
    unsafe { call(__NR_socket, [AF_INET as usize, SOCK_STREAM as usize]) }.expect("socket")
}

pub fn bring_up() {
    let socket = new_socket();
    let up = (net_device_flags::IFF_UP as u16).to_ne_bytes();
    for (request, value) in [
        (SIOCSIFADDR, &socket_address(OWN_ADDRESS, 0)[..]),
        (SIOCSIFFLAGS, &up),
    ] {
        // A `struct ifreq`: the name, and then the value.
        let mut interface = [0; 40];
        interface[..4].copy_from_slice(b"eth0");
        interface[16..][..value.len()].copy_from_slice(value);
        // SAFETY: these requests only read the structure.
        unsafe { call(__NR_ioctl, [socket, request as usize, address(&interface)]) }
            .expect("ioctl");
    }
    close(socket);
}

/// Its connections inherit `TCP_NODELAY`.
pub fn listen() -> usize {
    let (socket, on) = (new_socket(), 1u32);
    let own = socket_address(Ipv4Addr::UNSPECIFIED, GUEST_PORT);
    let option = [
        socket,
        IPPROTO_TCP as usize,
        TCP_NODELAY as usize,
        address(&on),
        size_of_val(&on),
    ];
    // SAFETY: Linux only reads the option and the address.
    unsafe {
        call(__NR_setsockopt, option).expect("setsockopt");
        call(__NR_bind, [socket, address(&own), own.len()]).expect("bind");
        call(__NR_listen, [socket, 128]).expect("listen");
    }
    socket
}
