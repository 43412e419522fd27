//! The record that a parent leaves for its child, on the page after the child's IPC buffer.

use crate::base::facts::Machine;
use crate::base::identity::Identity;
use alloc::vec::Vec;
use core::ops::Range;
use serde::{Deserialize, Serialize};

/// The first part of the record, which can be read before there is a heap.
#[derive(Serialize, Deserialize)]
pub struct Resources<'a> {
    pub machine: Machine,
    #[serde(borrow)]
    pub identity: Identity<'a>,
    /// The size in bits of the untyped in each slot from `FIRST_DYNAMIC` on.
    pub untypeds: &'a [u8],
    /// The slot table is mapped up to their end.
    pub free_slots: Range<usize>,
}

/// The second part.
#[derive(Serialize, Deserialize)]
pub struct Settings<'a> {
    #[serde(borrow)]
    pub arguments: Vec<&'a str>,
    pub grants: Vec<(&'a str, usize)>,
    /// The name and the length of each program's file. The files follow the record.
    pub programs: Vec<(&'a str, usize)>,
    pub core: usize,
    pub priority: u8,
    /// The discriminant of a `Backend`.
    pub backend: u8,
    pub has_uintr_control: bool,
}
