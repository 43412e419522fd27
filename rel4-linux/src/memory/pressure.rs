//! What is done to all address spaces: when a file shrinks, and when memory or slots run out.

use super::{END, Memory, State};
use crate::abi::*;
use crate::base::clock;
use crate::fs::cache::{self, PAGE_BYTES};
use crate::fs::inode::Inode;
use crate::fs::writeback;
use alloc::rc::{Rc, Weak};
use alloc::vec::Vec;
use core::cell::{Cell, RefCell};
use core::ops::Range;
use rel4::foreign::PageRights;

use super::areas::Area;

/// With less cache than this to give up, programs would do little but read their pages again.
const LEAST_CACHE: usize = 4 << 20;

/// What has run out.
#[derive(Clone, Copy, PartialEq)]
pub enum Shortage {
    Pages,
    Heap,
    /// Each mapped page takes a capability slot.
    Slots,
}

rel4::thread_local! {
    static ALL: RefCell<Vec<Weak<Memory>>> = RefCell::default();
    /// Kills the process that has the most of something. Returns whether the caller should try again.
    pub static KILLER: Cell<fn(Shortage) -> bool> = Cell::new(|_| false);
}

pub(super) fn register(memory: &Rc<Memory>) {
    ALL.with_borrow_mut(|all| {
        if all.len() == all.capacity() {
            all.retain(|other| other.strong_count() != 0);
            all.reserve(all.len());
        }
        all.push(Rc::downgrade(memory));
    });
}

pub fn all() -> Vec<Rc<Memory>> {
    ALL.with_borrow(|all| all.iter().filter_map(Weak::upgrade).collect())
}

/// Removes the pages of the addresses that `chosen` gives for an area and its start.
fn remove_pages(chosen: impl Fn(&State, usize, &Area) -> Option<Range<usize>>) {
    for memory in all() {
        memory.with(|state| {
            let ranges = state
                .areas_in(0..END)
                .filter_map(|(start, area)| chosen(state, start, area));
            Vec::from_iter(ranges)
                .into_iter()
                .for_each(|addresses| state.space.remove(addresses));
        });
    }
}

/// Takes away the pages past a file's end, so that a touch gives SIGBUS.
pub fn follow_truncation(file: &Rc<Inode>) {
    let end = file.size.get().next_multiple_of(PAGE_BYTES);
    remove_pages(|_, start, area| {
        let (_, offset) = area.file.as_ref().filter(|_| area.maps(file))?;
        Some(start.saturating_add(end.saturating_sub(*offset) as usize)..area.end)
    });
}

/// Takes the pages of files on a disk out of the `chosen` areas, and writes the dirty ones out.
pub async fn release_file_pages(chosen: fn(&Area) -> bool) {
    remove_pages(|state, start, area| {
        let is_cache = area.file.as_ref()?.0.node.is_some() && !area.has_own_pages;
        (is_cache && chosen(area) && !state.has_locked_pages).then_some(start..area.end)
    });
    writeback::flush_all(false).await;
}

/// Frees something. Returns whether the caller should try again.
pub(super) async fn relieve(shortage: Shortage) -> bool {
    if shortage == Shortage::Slots {
        // The pages stay, and those in use are mapped again by their faults.
        all().iter().for_each(|memory| {
            memory.with(|state| state.space.restrict(0..END, PageRights::empty()))
        });
        crate::base::budget::host().flush();
    } else if shortage == Shortage::Pages {
        release_file_pages(|_| true).await;
    }
    let is_freed = shortage == Shortage::Slots
        || (shortage == Shortage::Pages && cache::cached_bytes() >= LEAST_CACHE);
    let goes_on = is_freed || KILLER.get()(shortage);
    clock::sleep_until(clock::after(if is_freed {
        0
    } else {
        NANOS_PER_SECOND / 1000
    }))
    .await;
    goes_on
}
