//! The names of earlier releases.
#![allow(unsafe_code)]

use crate::{Backend, Doorbell, Receiver, Sleep};

#[doc(hidden)]
pub type Nap = Sleep;

#[doc(hidden)]
impl Doorbell {
    /// # Safety
    /// As for [`import`](Self::import), unless `address` is 0.
    pub const unsafe fn with_page(self, address: usize) -> Self {
        match address {
            0 => Self::new(self.notification, self.vector),
            // SAFETY: the caller vouches for the page.
            _ => unsafe { self.import(Backend::Aia, address) },
        }
    }

    #[inline]
    pub fn signal(&self) -> Option<usize> {
        self.notification()
    }

    #[inline]
    pub fn ring(&self) {
        self.send_signal();
    }
}

#[doc(hidden)]
impl Receiver {
    /// # Safety
    /// As for [`attach`](Self::attach).
    pub unsafe fn enable_aia(&self) {
        // SAFETY: the caller has attached the thread to a guest file, and pins `self`.
        unsafe { self.attach(Backend::Aia) }
    }

    #[inline]
    pub fn is_rung(&self) -> bool {
        self.has_pending()
    }
}
