//! The server on io_uring: one syscall for a batch. Each reply goes in together with the next receive.
#![allow(unsafe_code)]

use crate::system::{self, Buffers, CHUNK, DESCRIPTORS, address, call, close};
use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::{mem, ptr};
use linux_raw_sys::general::{__NR_io_uring_enter, __NR_io_uring_setup, MAP_SHARED};
use linux_raw_sys::io_uring::io_uring_op::{
    self, IORING_OP_ACCEPT, IORING_OP_RECV, IORING_OP_SEND,
};
use linux_raw_sys::io_uring::io_uring_sqe_flags_bit::{
    IOSQE_CQE_SKIP_SUCCESS_BIT, IOSQE_IO_LINK_BIT,
};
use linux_raw_sys::io_uring::{
    IORING_ENTER_GETEVENTS, IORING_OFF_SQ_RING, IORING_OFF_SQES, IORING_RECVSEND_POLL_FIRST,
    IORING_SETUP_DEFER_TASKRUN, IORING_SETUP_NO_SQARRAY, IORING_SETUP_SINGLE_ISSUER, io_uring_cqe,
    io_uring_params, io_uring_sqe,
};
use linux_raw_sys::net::{MSG_NOSIGNAL, MSG_WAITALL};

/// A descriptor has at most a send and a receive queued.
const SUBMISSIONS: usize = 2 * DESCRIPTORS;

struct Ring {
    descriptor: usize,
    layout: io_uring_params,
    /// The addresses of the indices with the completions, and of the submissions.
    shared: usize,
    submissions: usize,
    unsubmitted: usize,
}

impl Ring {
    fn new() -> Self {
        // SAFETY: it consists of integers.
        let mut layout: io_uring_params = unsafe { mem::zeroed() };
        layout.flags =
            IORING_SETUP_SINGLE_ISSUER | IORING_SETUP_DEFER_TASKRUN | IORING_SETUP_NO_SQARRAY;
        // SAFETY: Linux fills in the structure.
        let descriptor =
            unsafe { call(__NR_io_uring_setup, [SUBMISSIONS, address(&raw mut layout)]) };
        let descriptor = descriptor.expect("io_uring_setup");
        let map = |bytes, offset| system::map(bytes, MAP_SHARED, descriptor, offset);
        let completions = layout.cq_entries as usize * size_of::<io_uring_cqe>();
        Self {
            descriptor,
            layout,
            shared: map(
                layout.cq_off.cqes as usize + completions,
                IORING_OFF_SQ_RING,
            ),
            submissions: map(SUBMISSIONS * size_of::<io_uring_sqe>(), IORING_OFF_SQES),
            unsubmitted: 0,
        }
    }

    fn index(&self, offset: u32) -> &AtomicU32 {
        // SAFETY: the layout's offsets are of aligned words of the mapping, which stays.
        unsafe { &*ptr::with_exposed_provenance(self.shared + offset as usize) }
    }

    /// The entry to fill in further. Linux reads it only in [`wait`](Self::wait).
    fn push(&mut self, operation: io_uring_op, descriptor: usize) -> &mut io_uring_sqe {
        self.unsubmitted += 1;
        let tail = self.index(self.layout.sq_off.tail);
        let position = tail.load(Relaxed);
        tail.store(position.wrapping_add(1), Release);
        let entries = ptr::with_exposed_provenance_mut::<io_uring_sqe>(self.submissions);
        // SAFETY: the entry is in the mapping and is free, since `wait` submits all. It consists of integers.
        let entry = unsafe {
            let entry = entries.add(position as usize % SUBMISSIONS);
            entry.write_bytes(0, 1);
            &mut *entry
        };
        (entry.opcode, entry.fd) = (operation as u8, descriptor as i32);
        entry.user_data = (operation as u64) << 32 | descriptor as u64;
        entry
    }

    /// Submits what was pushed, and waits for a completion.
    fn wait(&mut self) {
        let count = mem::take(&mut self.unsubmitted);
        let arguments = [self.descriptor, count, 1, IORING_ENTER_GETEVENTS as usize];
        // SAFETY: the entries point only into the buffers, to which nothing else refers.
        assert_eq!(unsafe { call(__NR_io_uring_enter, arguments) }, Ok(count));
    }

    /// A completion's operation, descriptor and result.
    fn pop(&mut self) -> Option<(u32, usize, system::Outcome)> {
        let offsets = self.layout.cq_off;
        let position = self.index(offsets.head).load(Relaxed);
        if position == self.index(offsets.tail).load(Acquire) {
            return None;
        }
        let entries =
            ptr::with_exposed_provenance::<io_uring_cqe>(self.shared + offsets.cqes as usize);
        // SAFETY: the entry is in the mapping, and Linux leaves it alone until the head has passed it.
        let entry = unsafe {
            entries
                .add((position % self.layout.cq_entries) as usize)
                .read()
        };
        self.index(offsets.head)
            .store(position.wrapping_add(1), Release);
        let (operation, descriptor) = ((entry.user_data >> 32) as u32, entry.user_data as u32);
        Some((
            operation,
            descriptor as usize,
            system::outcome(entry.res as isize),
        ))
    }
}

pub fn serve(listener: usize) -> ! {
    const ACCEPT: u32 = IORING_OP_ACCEPT as u32;
    let (mut ring, buffers) = (Ring::new(), Buffers::new());
    let receive = |ring: &mut Ring, socket, is_drained: bool| {
        let entry = ring.push(IORING_OP_RECV, socket);
        (entry.__bindgen_anon_2.addr, entry.len) = (buffers.of(socket) as u64, CHUNK as u32);
        // An attempt that is bound to find nothing is left out.
        entry.ioprio = if is_drained {
            IORING_RECVSEND_POLL_FIRST as u16
        } else {
            0
        };
    };
    ring.push(IORING_OP_ACCEPT, listener);
    loop {
        ring.wait();
        while let Some(completion) = ring.pop() {
            match completion {
                (ACCEPT, _, socket) => {
                    receive(&mut ring, socket.expect("accept"), false);
                    ring.push(IORING_OP_ACCEPT, listener);
                }
                // Only a send that fails completes, and then its receive does not.
                (operation, socket, Ok(length @ 1..)) if operation == IORING_OP_RECV as u32 => {
                    let entry = ring.push(IORING_OP_SEND, socket);
                    (entry.__bindgen_anon_2.addr, entry.len) =
                        (buffers.of(socket) as u64, length as u32);
                    entry.__bindgen_anon_3.msg_flags = MSG_NOSIGNAL | MSG_WAITALL;
                    entry.flags =
                        1 << IOSQE_IO_LINK_BIT as u8 | 1 << IOSQE_CQE_SKIP_SUCCESS_BIT as u8;
                    receive(&mut ring, socket, length < CHUNK);
                }
                (_, socket, _) => close(socket),
            }
        }
    }
}
