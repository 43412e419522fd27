//! The numbers and layouts of seL4 15.0.0: RV64, with the debug syscalls. [`mcs`] has what MCS changes.
//!
//! Our extensions take labels, syscall numbers and a kind of capability that seL4 leaves free. Those
//! are marked variants of the enums here, so that a decoder has one match and no number is used twice.

pub mod boot_info;
pub mod error;
pub mod fault;
pub mod label;
pub mod mcs;
pub mod message;
pub mod object;
pub mod syscall;
