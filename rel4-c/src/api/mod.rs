//! The functions that C calls. Their comments go into the header.
//!
//! # Safety
//! Each pointer is null, or else valid as its type and the function's comment say. A ring, and what it
//! has given out, is used only by its own thread and only until it is destroyed. Whoever prepares an
//! invocation or an operation vouches for it as for a `seL4_Call`.
#![allow(unsafe_code, clippy::missing_safety_doc)]

mod ring;

mod entry;

mod invocation;

mod operation;

mod channel;
