//! What depends on the processor. The host has a version too, so that logic can be tested there.
#![allow(unsafe_code)]

#[cfg(not(target_os = "none"))]
mod host;
#[cfg(target_os = "none")]
mod riscv64;

#[cfg(not(target_os = "none"))]
pub use host::*;
#[cfg(target_os = "none")]
pub use riscv64::*;

/// The result of [`load`] or [`store`].
#[repr(C)]
pub struct Access {
    pub value: usize,
    /// Not 0 if the page was gone or read-only.
    pub faulted: usize,
}
