//! The first and only process of a Linux guest: it brings the network up, and echoes with epoll or io_uring.
//!
//! It is built for the SDK's bare-metal target and makes its own syscalls, so it needs no further toolchain.
#![cfg_attr(target_os = "none", no_std, no_main)]

#[cfg(target_os = "none")]
mod epoll;
#[cfg(target_os = "none")]
mod io_uring;
#[cfg(target_os = "none")]
mod network;
#[cfg(target_os = "none")]
mod ring;
#[cfg(target_os = "none")]
mod start;
#[cfg(target_os = "none")]
mod system;

#[cfg(not(target_os = "none"))]
fn main() -> std::process::ExitCode {
    eprintln!("linux-echo runs in a guest: `./x bench linux` builds it");
    std::process::ExitCode::FAILURE
}
