//! The server on epoll: one wait for a batch, and a receive and a send for each request.
#![allow(unsafe_code)]

use crate::system::{Buffers, CHUNK, DESCRIPTORS, Outcome, address, call, close};
use linux_raw_sys::general::{
    __NR_accept, __NR_epoll_create1, __NR_epoll_ctl, __NR_epoll_pwait, __NR_recvfrom, __NR_sendto,
    EPOLL_CTL_ADD, EPOLLIN, epoll_event,
};
use linux_raw_sys::net::MSG_NOSIGNAL;

pub fn serve(listener: usize) -> ! {
    // SAFETY: it takes no pointer.
    let epoll = unsafe { call(__NR_epoll_create1, []) }.expect("epoll_create1");
    let watch = |descriptor: usize| {
        let event = epoll_event {
            events: EPOLLIN,
            data: descriptor as u64,
        };
        // SAFETY: Linux only reads the event.
        unsafe {
            call(
                __NR_epoll_ctl,
                [epoll, EPOLL_CTL_ADD as usize, descriptor, address(&event)],
            )
        }
        .expect("epoll_ctl");
    };
    watch(listener);
    let (buffers, mut ready) = (
        Buffers::new(),
        [epoll_event { events: 0, data: 0 }; DESCRIPTORS],
    );
    loop {
        let wait = [epoll, address(ready.as_mut_ptr()), ready.len(), usize::MAX];
        // SAFETY: Linux writes no more events than `ready` holds.
        let count = unsafe { call(__NR_epoll_pwait, wait) }.expect("epoll_pwait");
        for descriptor in ready[..count].iter().map(|event| event.data as usize) {
            if descriptor == listener {
                // SAFETY: it is given no pointer.
                watch(unsafe { call(__NR_accept, [listener]) }.expect("accept"));
            } else if matches!(echo(descriptor, &buffers), Ok(0) | Err(_)) {
                close(descriptor);
            }
        }
    }
}

/// The send blocks until it has taken every byte. The benchmark's client always reads, so that is brief.
fn echo(socket: usize, buffers: &Buffers) -> Outcome {
    let buffer = buffers.of(socket);
    // SAFETY: the buffer has `CHUNK` bytes, to which nothing else refers.
    unsafe {
        match call(__NR_recvfrom, [socket, buffer, CHUNK])? {
            0 => Ok(0),
            length => call(__NR_sendto, [socket, buffer, length, MSG_NOSIGNAL as usize]),
        }
    }
}
