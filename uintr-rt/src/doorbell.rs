//! The sending side.
#![allow(unsafe_code)]

use crate::backend::{Interface, dispatch};
use crate::{Backend, Vector};
use rel4_sys::extension::SENDER_ENTRIES;

/// The means to signal one vector of one receiver.
#[derive(Clone, Copy, Debug)]
pub struct Doorbell {
    pub(crate) notification: usize,
    /// Where it was imported, unless `backend` exports no doorbell.
    pub(crate) address: usize,
    pub(crate) vector: Vector,
    /// Its index in the sender's table, if `backend` uses one.
    pub(crate) entry: Option<u8>,
    backend: Backend,
}

const _: () = assert!(SENDER_ENTRIES == 1 << u8::BITS);

impl Doorbell {
    /// Signals `notification`, a capability whose badge is the vector's bit. That reaches a receiver
    /// of any backend.
    pub const fn new(notification: usize, vector: Vector) -> Self {
        Self {
            notification,
            address: 0,
            vector,
            entry: None,
            backend: Backend::Notify,
        }
    }

    /// Signals through what a receiver of `backend` [has exported](Backend::exports_doorbell) instead.
    ///
    /// # Safety
    /// Nothing but such a doorbell page is mapped at `address` while this doorbell or a copy is in
    /// use. The page may vanish; see [`resume_after_lost_doorbell`].
    pub const unsafe fn import(self, backend: Backend, address: usize) -> Self {
        Self {
            backend,
            address,
            ..self
        }
    }

    /// Sends through this entry of a sender table, which `SenderTableSet` has made from the notification.
    /// That takes effect once the doorbell is [imported](Self::import) for a backend that
    /// [uses a table](Backend::uses_sender_table).
    ///
    /// A signal then reaches a receiver that is awake only from the thread that has the table, and only
    /// while the entry is filled.
    pub const fn through(self, entry: u8) -> Self {
        Self {
            entry: Some(entry),
            ..self
        }
    }

    /// The capability to signal, if signalling always takes a kernel entry. A sender that is about to sleep
    /// can put it in its [`Sleep`](crate::Sleep), and save one.
    #[inline]
    pub fn notification(&self) -> Option<usize> {
        (!self.backend.exports_doorbell()).then_some(self.notification)
    }

    /// Makes the vector pending. Never blocks.
    #[inline]
    pub fn send_signal(&self) {
        // SAFETY: only `import` sets a backend that exports doorbells, along with its address.
        unsafe { dispatch!(self.backend, B => B::signal(self)) }
    }
}

/// Where a thread goes on after a fault at `pc`, if that was its access to a doorbell page.
///
/// A page is revoked when its receiver is gone, which a sender learns only later. Its fault handler
/// skips the access, so that a peer cannot crash it.
pub fn resume_after_lost_doorbell(pc: usize) -> Option<usize> {
    let resume = |backend: &Backend| dispatch!(backend, B => B::resume_after_lost_doorbell(pc));
    Backend::ALL.iter().find_map(resume)
}
