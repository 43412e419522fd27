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

mod addresses;
mod frames;
mod heap;
mod mapping;
mod object;
mod slot;
mod slot_pool;
mod store;
mod tables;
mod untyped;

pub use addresses::SDK_BASE;
pub use mapping::{Mapping, Unmapped, map, map_range};
pub use object::{Owned, allocate, allocate_cnode, allocate_large_frame, allocate_untyped};
pub use rel4_sys::PAGE_SIZE;
pub use slot::Slot;
pub use store::{Usage, usage};
pub use tables::map_tables;

pub(crate) use addresses::Region;
pub(crate) use frames::Frames;
pub(crate) use heap::grow_heap;
pub(crate) use mapping::map_guarded;
pub(crate) use object::allocate_for_sdk;
pub(crate) use slot::{Slots, kind_of};
pub(crate) use slot_pool::MAX_SLOTS;
pub(crate) use store::{Release, add_slots, add_untyped};
pub(crate) use tables::complete_tables;

use crate::Result;
use crate::cap::Notification;

/// Makes the allocators ready for a second thread.
pub(crate) async fn share_between_threads() -> Result<()> {
    let notification = async || Ok::<_, crate::Error>(allocate::<Notification>().await?.leak());
    store::STORE.share(notification().await?);
    addresses::ADDRESSES.share(notification().await?);
    tables::COMPLETE.share(notification().await?);
    heap::HEAP.share(notification().await?);
    heap::END.share(notification().await?);
    Ok(())
}
