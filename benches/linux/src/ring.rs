//! An io_uring, and the buffers that it picks from for receives.
#![allow(unsafe_code)]

use crate::system::{self, Buffers, CHUNK, DESCRIPTORS, Outcome, address, call};
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicU16, AtomicU32};
use core::{mem, ptr};
use linux_raw_sys::general::{
    __NR_io_uring_enter, __NR_io_uring_register, __NR_io_uring_setup, MAP_ANONYMOUS, MAP_PRIVATE,
    MAP_SHARED,
};
use linux_raw_sys::io_uring::io_uring_register_op::{
    self, IORING_REGISTER_FILES, IORING_REGISTER_PBUF_RING,
};
use linux_raw_sys::io_uring::{
    IORING_ENTER_GETEVENTS, IORING_OFF_SQ_RING, IORING_OFF_SQES, IORING_SETUP_DEFER_TASKRUN,
    IORING_SETUP_NO_SQARRAY, IORING_SETUP_SINGLE_ISSUER, io_uring_buf, io_uring_buf_reg,
    io_uring_cqe, io_uring_op, io_uring_params, io_uring_sqe,
};

/// A descriptor has at most a send and a receive queued.
const SUBMISSIONS: usize = 2 * DESCRIPTORS;

pub struct Ring {
    descriptor: usize,
    layout: io_uring_params,
    /// The addresses of the indices with the completions, and of the submissions.
    shared: usize,
    submissions: usize,
    unsubmitted: usize,
}

impl Ring {
    pub fn new() -> Self {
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
    pub fn push(&mut self, operation: io_uring_op, descriptor: usize) -> &mut io_uring_sqe {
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
    pub fn wait(&mut self) {
        let count = mem::take(&mut self.unsubmitted);
        let arguments = [self.descriptor, count, 1, IORING_ENTER_GETEVENTS as usize];
        // SAFETY: Linux writes only to the pool's buffers, to which nothing else refers.
        assert_eq!(unsafe { call(__NR_io_uring_enter, arguments) }, Ok(count));
    }

    pub fn pop(&mut self) -> Option<Completion> {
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
        Some(Completion {
            operation: (entry.user_data >> 32) as u32,
            descriptor: entry.user_data as u32 as usize,
            outcome: system::outcome(entry.res as isize),
            flags: entry.flags,
        })
    }

    /// Gives the ring an empty table of files, which spares each operation a look-up.
    pub fn register_files(&self) {
        // SAFETY: Linux only reads that many descriptors.
        unsafe {
            self.register(
                IORING_REGISTER_FILES,
                address(&[-1i32; DESCRIPTORS]),
                DESCRIPTORS,
            )
        }
    }

    /// # Safety
    /// `argument` is valid for what the operation does with it.
    unsafe fn register(&self, operation: io_uring_register_op, argument: usize, count: usize) {
        let arguments = [self.descriptor, operation as usize, argument, count];
        // SAFETY: the caller vouches for the one pointer.
        unsafe { call(__NR_io_uring_register, arguments) }.expect("io_uring_register");
    }
}

pub struct Completion {
    pub operation: u32,
    pub descriptor: usize,
    pub outcome: Outcome,
    pub flags: u32,
}

/// The ring's buffer group 0, which has [`DESCRIPTORS`] buffers.
pub struct Pool {
    pub buffers: Buffers,
    entries: *mut io_uring_buf,
    tail: u16,
}

impl Pool {
    pub fn new(ring: &Ring) -> Self {
        let bytes = DESCRIPTORS * size_of::<io_uring_buf>();
        let entries = system::map(bytes, MAP_PRIVATE | MAP_ANONYMOUS, usize::MAX, 0);
        // SAFETY: it consists of integers.
        let mut group: io_uring_buf_reg = unsafe { mem::zeroed() };
        (group.ring_addr, group.ring_entries) = (entries as u64, DESCRIPTORS as u32);
        // SAFETY: Linux reads the structure, and later the entries, whose mapping stays.
        unsafe { ring.register(IORING_REGISTER_PBUF_RING, address(&group), 1) };
        let mut pool = Self {
            buffers: Buffers::new(),
            entries: ptr::with_exposed_provenance_mut(entries),
            tail: 0,
        };
        (0..DESCRIPTORS as u16).for_each(|buffer| pool.provide(buffer));
        pool
    }

    /// Lets a later receive use this buffer.
    pub fn provide(&mut self, buffer: u16) {
        let index = usize::from(self.tail) % DESCRIPTORS;
        self.tail = self.tail.wrapping_add(1);
        // SAFETY: both entries are in the mapping. Linux has taken this one, since there is an entry for
        // each buffer. It reads the tail from the first one's spare field.
        unsafe {
            let entry = self.entries.add(index);
            (*entry).addr = self.buffers.of(buffer.into()) as u64;
            ((*entry).len, (*entry).bid) = (CHUNK as u32, buffer);
            AtomicU16::from_ptr(&raw mut (*self.entries).resv).store(self.tail, Release);
        }
    }
}
