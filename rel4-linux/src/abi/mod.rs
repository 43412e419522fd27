//! Linux's numbers and structures on RISC-V.

mod errno;
mod signal;
mod structs;

pub use errno::*;
pub use linux_raw_sys::general::*;
pub use signal::*;
pub(crate) use structs::structs;
pub use structs::*;

pub use rel4::memory::PAGE_SIZE;

/// The most bytes that one call reads or writes.
pub const MAX_TRANSFER: usize = 0x7fff_f000;

// `linux-raw-sys` has these only when it is built for RISC-V, and lints run on the host too.
#[allow(non_upper_case_globals)]
pub const __NR_riscv_hwprobe: u32 = 258;
#[allow(non_upper_case_globals)]
pub const __NR_riscv_flush_icache: u32 = 259;
