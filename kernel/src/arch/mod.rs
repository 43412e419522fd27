//! The machine. Only this module names a register, an instruction or a page-table format.
//!
//! A port to another architecture supplies these modules:
//!
//! | Module | Interface |
//! |---|---|
//! | `context` | A thread's saved registers, by their role in the ABI |
//! | `paging` | Page-table entries, and the kernel's window on physical memory |
//! | `trap` | Why a thread entered the kernel |
//! | `entry` | Start-up, the trap vector and the return to a thread |
//! | `cpu` | This core's clock, timer and pending interrupts |
//! | `mmu` | Loading an address space, and fences |
//! | `fpu` | The floating-point registers |
//! | `interrupts` | Device interrupts, and interrupts between cores |
//! | `uintr`, `uintc`, `uintc_format` | The two kinds of hardware that interrupt a thread without the kernel |
//! | `console`, `power` | Output, and ending the machine |
//! | `device_tree`, `platform`, `setup` | For boot: finding the hardware, and preparing a core |
//!
//! `entry` reaches the kernel through two symbols, `rel4_start` and `rel4_handle_trap`, so this
//! module imports nothing from the kernel above it.

#[cfg(test)]
pub mod host;
mod riscv64;

#[cfg(test)]
pub use host::{console, cpu, fpu, interrupts, mmu, power, uintc, uintr};
#[cfg(not(test))]
pub use riscv64::{
    console, cpu, entry, fpu, interrupts, mmu, platform, power, setup, uintc, uintr,
};
pub use riscv64::{context, device_tree, paging, trap, uintc_format};

/// The highest interrupt source that the kernel serves.
pub const MAX_SOURCE: usize = 127;
/// The most interrupt files of a core that the kernel hands out.
pub const MAX_FILES: usize = 7;

/// The number of an interrupt file on its core. A file holds one thread's pending vectors.
pub type File = core::num::NonZeroU8;

/// An interrupt source, and the core that it goes to.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Line {
    pub source: usize,
    pub edge: bool,
    pub core: usize,
}

/// The kinds of interrupt that wait for the kernel on this core.
#[derive(Clone, Copy, Default)]
pub struct Pending {
    pub timer: bool,
    /// A device or another core.
    pub controller: bool,
    /// The interrupt file of a thread that sleeps.
    pub file: bool,
}

impl Pending {
    #[inline]
    pub fn any(self) -> bool {
        self.timer | self.controller | self.file
    }
}
