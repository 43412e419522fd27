//! The generated client and server, joined by the least runtime that fits them.

#![no_std]
#![forbid(unsafe_code)]
#![deny(warnings, missing_docs, missing_debug_implementations)]

extern crate alloc;
extern crate self as rel4;

mod calls;
#[allow(missing_docs, missing_debug_implementations)]
mod loopback;
mod protocol;

#[doc(hidden)]
pub mod __private {
    pub mod service {
        pub use crate::loopback::{Call, Dispatch, Stub, serve};
    }
}

#[doc(hidden)]
pub mod ipc {
    pub use crate::loopback::Caller;
}

pub use calls::{Store, StoreClient, StoreServer};
pub use loopback::{Error, Result};
