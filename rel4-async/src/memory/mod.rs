//! Memory, slots and kernel objects that are owned, and come back when they are dropped.
//!
//! Dropping an owner queues its clean-up behind the thread's other syscalls. What it held is handed
//! out again only after the kernel has answered.
//!
//! # Dropping a future
//! Whatever it had allocated is freed.
//!
//! # Addresses
//! The SDK uses the program's image, a few pages after it, and everything from [`SDK_BASE`] up.
//! The rest is for [`map_range`] and raw mappings.
#![allow(unsafe_code)]

mod address_space;
mod addresses;
mod frames;
mod heap;
mod large_blocks;
mod mapping;
mod object;
mod page;
mod slot;
mod slot_pool;
mod store;
mod tables;
mod untyped;

pub use crate::cap::leaf_tables::SDK_BASE;
pub use address_space::{AddressSpace, Protection};
pub use heap::thread_heap_bytes;
pub use mapping::{Mapping, Unmapped, map, map_range};
pub use object::{Owned, allocate, allocate_cnode, allocate_large_frame, allocate_untyped};
pub use page::Page;
pub use rel4_sys::PAGE_SIZE;
pub use slot::Slot;
pub use store::{Usage, free_memory, usage};
pub use tables::map_tables;

pub(crate) use address_space::{Contents, RootTable, SpaceOwner};
pub(crate) use addresses::Region;
pub(crate) use frames::{Frames, SharedFrames};
pub(crate) use heap::{grow_heap, reserve_heap};
pub(crate) use mapping::{map_contiguous, map_guarded};
pub(crate) use object::{allocate_for_sdk, allocate_sched_context};
pub(crate) use slot::Typed;
pub(crate) use store::{set_up, spare};
pub(crate) use tables::complete_tables;
