//! The server on io_uring: one syscall for a batch. A connection has one multishot receive, and sends
//! what that yields in order, with one send at a time.

use crate::ring::{Completion, Pool, Ring};
use crate::system::{DESCRIPTORS, address};
use heapless::Deque;
use linux_raw_sys::errno::ENOBUFS;
use linux_raw_sys::io_uring::io_uring_op::{
    IORING_OP_ACCEPT, IORING_OP_CLOSE, IORING_OP_RECV, IORING_OP_SEND, IORING_OP_SENDMSG,
};
use linux_raw_sys::io_uring::io_uring_sqe_flags_bit::{
    IOSQE_BUFFER_SELECT_BIT, IOSQE_FIXED_FILE_BIT,
};
use linux_raw_sys::io_uring::{
    IORING_CQE_BUFFER_SHIFT, IORING_CQE_F_BUFFER, IORING_CQE_F_MORE, IORING_FILE_INDEX_ALLOC,
    IORING_RECV_MULTISHOT,
};
use linux_raw_sys::net::{MSG_NOSIGNAL, MSG_WAITALL};

const ACCEPT: u32 = IORING_OP_ACCEPT as u32;
const RECEIVE: u32 = IORING_OP_RECV as u32;
const SEND: u32 = IORING_OP_SEND as u32;
const SEND_MANY: u32 = IORING_OP_SENDMSG as u32;
const FIXED_FILE: u8 = 1 << IOSQE_FIXED_FILE_BIT as u8;

#[derive(Default)]
struct Connection {
    /// Buffers and their lengths. The first `sending` are being sent.
    replies: Deque<(u16, u16), DESCRIPTORS>,
    sending: usize,
    /// For a send of several buffers: their `struct iovec`s, and a `struct msghdr`.
    parts: [[usize; 2]; 16],
    message: [usize; 7],
    is_receiving: bool,
    has_ended: bool,
}

pub fn serve(listener: usize) -> ! {
    let mut ring = Ring::new();
    let mut pool = Pool::new(&ring);
    let mut connections: [Connection; DESCRIPTORS] =
        core::array::from_fn(|_| Connection::default());
    ring.register_files();
    accept(&mut ring, listener);
    loop {
        ring.wait();
        while let Some(completion) = ring.pop() {
            match completion.operation {
                ACCEPT => {
                    let socket = completion.outcome.expect("accept");
                    connections[socket].has_ended = false;
                    connections[socket].receive(&mut ring, socket);
                    accept(&mut ring, listener);
                }
                RECEIVE | SEND | SEND_MANY => {
                    connections[completion.descriptor].advance(completion, &mut ring, &mut pool)
                }
                _ => _ = completion.outcome.expect("close"),
            }
        }
    }
}

/// The connection goes into the ring's table of files.
fn accept(ring: &mut Ring, listener: usize) {
    ring.push(IORING_OP_ACCEPT, listener)
        .__bindgen_anon_5
        .file_index = IORING_FILE_INDEX_ALLOC as u32;
}

impl Connection {
    fn receive(&mut self, ring: &mut Ring, socket: usize) {
        self.is_receiving = true;
        let entry = ring.push(IORING_OP_RECV, socket);
        entry.flags = FIXED_FILE | 1 << IOSQE_BUFFER_SELECT_BIT as u8;
        entry.ioprio = IORING_RECV_MULTISHOT as u16;
    }

    fn send(&mut self, ring: &mut Ring, pool: &Pool, socket: usize) {
        for (part, &(buffer, length)) in self.parts.iter_mut().zip(&self.replies) {
            *part = [pool.buffers.of(buffer.into()), length.into()];
            self.sending += 1;
        }
        self.message[2..4].copy_from_slice(&[address(&self.parts), self.sending]);
        let (operation, [start, length]) = match self.sending {
            1 => (IORING_OP_SEND, self.parts[0]),
            _ => (IORING_OP_SENDMSG, [address(&self.message), 1]),
        };
        let entry = ring.push(operation, socket);
        (entry.__bindgen_anon_2.addr, entry.len) = (start as u64, length as u32);
        entry.__bindgen_anon_3.msg_flags = MSG_NOSIGNAL | MSG_WAITALL;
        entry.flags = FIXED_FILE;
    }

    fn advance(&mut self, completion: Completion, ring: &mut Ring, pool: &mut Pool) {
        let Completion {
            operation,
            descriptor: socket,
            outcome,
            flags,
        } = completion;
        if operation != RECEIVE {
            // After a send that failed, the receive ends too.
            for _ in 0..core::mem::take(&mut self.sending) {
                pool.provide(self.replies.pop_front().expect("it was being sent").0);
            }
        } else {
            let buffer = (flags >> IORING_CQE_BUFFER_SHIFT) as u16;
            self.is_receiving = flags & IORING_CQE_F_MORE != 0;
            match outcome {
                Ok(length @ 1..) => self
                    .replies
                    .push_back((buffer, length as u16))
                    .expect("it has room for all"),
                Err(ENOBUFS) => {}
                _ => self.has_ended = true,
            }
            if self.has_ended && flags & IORING_CQE_F_BUFFER != 0 {
                pool.provide(buffer);
            }
        }
        match self.replies.front() {
            Some(_) if self.sending == 0 => self.send(ring, pool, socket),
            None if self.has_ended => {
                // The table counts from 1 here.
                ring.push(IORING_OP_CLOSE, 0).__bindgen_anon_5.file_index = socket as u32 + 1;
            }
            None if !self.is_receiving => self.receive(ring, socket),
            _ => {}
        }
    }
}
