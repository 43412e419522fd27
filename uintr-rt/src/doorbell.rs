//! The sending side.
#![allow(unsafe_code)]

use crate::Vector;
use core::num::NonZeroUsize;
use rel4_sys::trap;

/// The means to ring one vector of one receiver.
#[derive(Clone, Copy, Debug)]
pub struct Doorbell {
    notification: usize,
    page: Option<NonZeroUsize>,
    vector: Vector,
}

impl Doorbell {
    /// Rings by signalling `notification`, a capability whose badge is the vector's bit.
    pub const fn new(notification: usize, vector: Vector) -> Self {
        Self {
            notification,
            page: None,
            vector,
        }
    }

    /// Rings by a store to the receiver's doorbell page instead.
    ///
    /// # Safety
    /// Nothing but a doorbell page is mapped at `address` while this doorbell or a copy is in use.
    /// The page may vanish; see [`resume_after_lost_doorbell`].
    pub const unsafe fn with_page(self, address: usize) -> Self {
        Self {
            page: NonZeroUsize::new(address),
            ..self
        }
    }

    /// The capability to signal, if ringing takes a kernel entry. A sender that is about to sleep
    /// can put it in its [`Sleep`](crate::Sleep), and save one.
    #[inline]
    pub fn signal(&self) -> Option<usize> {
        self.page.is_none().then_some(self.notification)
    }

    /// Rings. Never blocks.
    #[inline]
    pub fn ring(&self) {
        match self.page {
            // SAFETY: `with_page` vouches for the address.
            Some(page) => unsafe { store(page.get(), self.vector.number()) },
            None => trap::signal(self.notification),
        }
    }
}

/// Where a thread goes on after a fault at `pc`, if that was its store to a doorbell page.
///
/// A page is revoked when its receiver is gone, which a sender learns only later. Its fault handler
/// skips the store, so that a peer cannot crash it.
pub fn resume_after_lost_doorbell(pc: usize) -> Option<usize> {
    let store_at = store as *const () as usize + 4;
    (pc == store_at).then_some(pc + 4)
}

/// Two instructions of four bytes each, so that the store has a known address.
#[cfg(target_arch = "riscv64")]
#[unsafe(naked)]
unsafe extern "C" fn store(page: usize, identity: usize) {
    // Rust's fences do not order device accesses.
    core::arch::naked_asm!(
        ".option push",
        ".option norvc",
        "fence w, o",
        "sw a1, 0(a0)",
        ".option pop",
        "ret"
    )
}

#[cfg(not(target_arch = "riscv64"))]
unsafe extern "C" fn store(_page: usize, _identity: usize) {
    unreachable!("doorbell pages exist on RISC-V only")
}
