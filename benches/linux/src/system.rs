//! Linux's syscalls, its console, and memory for buffers.
#![allow(unsafe_code)]

use core::fmt::{self, Write};
use linux_raw_sys::general::{
    __NR_close, __NR_mmap, __NR_write, MAP_ANONYMOUS, MAP_PRIVATE, PROT_READ, PROT_WRITE,
};

/// The most bytes that a connection echoes at a time.
pub const CHUNK: usize = 16 << 10;
/// The most file descriptors, and the number of buffers.
pub const DESCRIPTORS: usize = 256;

/// The result, or the error's number.
pub type Outcome = Result<usize, u32>;

/// # Safety
/// The pointers among the arguments are valid for what this syscall does with them.
pub unsafe fn call<const N: usize>(number: u32, arguments: [usize; N]) -> Outcome {
    let argument = |index: usize| arguments.get(index).copied().unwrap_or(0);
    let result: isize;
    // SAFETY: Linux changes only `a0`, and the memory that the caller has vouched for.
    unsafe {
        core::arch::asm!(
            "ecall",
            in("a7") number,
            inlateout("a0") argument(0) => result,
            in("a1") argument(1),
            in("a2") argument(2),
            in("a3") argument(3),
            in("a4") argument(4),
            in("a5") argument(5),
            options(nostack),
        );
    }
    outcome(result)
}

pub fn outcome(result: isize) -> Outcome {
    usize::try_from(result).map_err(|_| result.unsigned_abs() as u32)
}

/// A pointer as an argument.
pub fn address<T: ?Sized>(pointer: *const T) -> usize {
    pointer.expose_provenance()
}

pub fn close(descriptor: usize) {
    // SAFETY: it takes no pointer.
    unsafe { call(__NR_close, [descriptor]) }.expect("close");
}

/// Maps readable and writable memory, and returns its address.
pub fn map(bytes: usize, flags: u32, descriptor: usize, offset: u32) -> usize {
    let (access, flags) = ((PROT_READ | PROT_WRITE) as usize, flags as usize);
    // SAFETY: Linux chooses an unused address.
    unsafe {
        call(
            __NR_mmap,
            [0, bytes, access, flags, descriptor, offset as usize],
        )
    }
    .expect("mmap")
}

/// Memory that only Linux reads and writes.
pub struct Buffers(usize);

impl Buffers {
    pub fn new() -> Self {
        Self(map(
            DESCRIPTORS * CHUNK,
            MAP_PRIVATE | MAP_ANONYMOUS,
            usize::MAX,
            0,
        ))
    }

    /// The address of the [`CHUNK`] bytes with this number.
    pub fn of(&self, index: usize) -> usize {
        assert!(index < DESCRIPTORS, "too many connections");
        self.0 + index * CHUNK
    }
}

pub fn print_line(line: fmt::Arguments) {
    struct Console;

    impl Write for Console {
        fn write_str(&mut self, text: &str) -> fmt::Result {
            // SAFETY: Linux only reads the text.
            let written = unsafe { call(__NR_write, [1, address(text), text.len()]) };
            written.map(drop).map_err(|_| fmt::Error)
        }
    }
    _ = writeln!(Console, "{line}");
}
