//! What the tests share.
#![no_std]

extern crate alloc;

pub mod bare;
pub mod ipc;
pub mod rig;
pub mod sdk;
pub mod stress;
pub mod trees;
pub mod workshop;
