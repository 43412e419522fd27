//! The host, where threads are the standard library's and have no priorities.

use super::Access;
use crate::base::Context;
use crate::base::facts::NO_KERNEL;
use crate::base::thread::{DEFAULT_PRIORITY, Thread};
use alloc::boxed::Box;
use alloc::sync::Arc;
use rel4_sys::message::UserContext;
use std::sync::{Condvar, Mutex};

#[cfg(rel4_loom)]
use loom::thread_local;
#[cfg(not(rel4_loom))]
use std::thread_local;

pub use std::thread::yield_now as yield_thread;

/// The host has no devices.
pub fn order_device_accesses() {}

thread_local! {
    // Leaked, so that the destructors of other thread-locals can still use it.
    static CONTEXT: &'static Context = {
        let thread = Thread { priority: DEFAULT_PRIORITY, ..Thread::initial() };
        let thread = Box::leak(Box::new(Arc::new(thread)));
        Box::leak(Box::new(Context::new(0, Some(thread))))
    };
}

pub fn context_pointer() -> *const Context {
    CONTEXT.with(|context| *context)
}

/// # Safety
/// None is needed: it panics.
pub unsafe fn set_context_pointer(_: &Context) {
    panic!("{NO_KERNEL}")
}

/// Blocks one thread until another lets it go on.
#[derive(Default)]
pub struct Parker(Mutex<bool>, Condvar);

impl Parker {
    pub const fn new() -> Self {
        Self(Mutex::new(false), Condvar::new())
    }

    pub fn use_notification(&self, _: usize) {}

    pub fn park(&self) {
        let may_go = self.0.lock().expect("no holder panics");
        let may_go = self.1.wait_while(may_go, |may_go| !*may_go);
        *may_go.expect("no holder panics") = false;
    }

    pub fn unpark(&self) {
        let mut may_go = self.0.lock().expect("no holder panics");
        *may_go = true;
        self.1.notify_one();
    }
}

pub fn set_priority(_: &Thread, _: u8) {}

pub fn share_time(_: &Thread, _: usize) {}

pub fn registers() -> UserContext {
    panic!("{NO_KERNEL}")
}

/// # Safety
/// None is needed: it panics.
pub unsafe fn load(_: *const u32, _: usize) -> Access {
    panic!("{NO_KERNEL}")
}

/// # Safety
/// None is needed: it panics.
pub unsafe fn store(_: *mut u32, _: usize, _: u32) -> Access {
    panic!("{NO_KERNEL}")
}

pub fn skip_access(_: &mut UserContext) -> bool {
    panic!("{NO_KERNEL}")
}

pub fn skip_syscall(_: &mut UserContext, _: usize) {
    panic!("{NO_KERNEL}")
}
