//! The record that a parent leaves for its child, on the page after the child's IPC buffer.
//!
//! It holds the [`Resources`], the [`Settings`], the files of programs, and last the seed of the child's
//! random numbers, which the child erases. That is all zeros if the parent has no source.

use alloc::vec::Vec;
use serde::{Deserialize, Serialize};

pub use rel4_sys::protocol::start::{Resources, STAMP};

/// What follows the [`Resources`]. A change to it needs a new [`VERSION`](rel4_sys::protocol::VERSION).
#[derive(Serialize, Deserialize)]
pub struct Settings<'a> {
    #[serde(borrow)]
    pub arguments: Vec<&'a str>,
    pub grants: Vec<(&'a str, usize)>,
    /// The name and the length of each program's file.
    pub programs: Vec<(&'a str, usize)>,
    pub priority: u8,
    pub boot_time: Option<u64>,
}
