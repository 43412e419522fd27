//! State that the server's two threads share.

use core::cell::RefCell;
use critical_section::Mutex;

/// A value under the process's one critical section. So sections may nest, and there is no order to keep.
pub struct Shared<T>(Mutex<RefCell<T>>);

impl<T> Shared<T> {
    pub const fn new(value: T) -> Self {
        Self(Mutex::new(RefCell::new(value)))
    }

    pub fn with<R>(&self, use_value: impl FnOnce(&mut T) -> R) -> R {
        critical_section::with(|section| use_value(&mut self.0.borrow_ref_mut(section)))
    }
}
