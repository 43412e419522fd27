//! The streams that are not sockets.

pub mod bytes;
pub mod devices;
pub mod epoll;
pub mod events;
pub mod pipe;
pub mod pty;
pub mod terminal;
