//! The server's memory: pages for programs and files, and its own heap.
//!
//! A failed allocation on the heap would end the server. So pages run out while a reserve is left, and
//! syscalls that grow the heap are refused once it has its share.

use crate::abi::{ENOMEM, PAGE_SIZE, Result};
use core::cell::OnceCell;
use rel4::foreign::{Host, Page};
use rel4::memory;

/// The heap may take this part of the memory.
const HEAP_SHARE: usize = 12;
/// For the syscalls that are under way, and for threads.
const SLACK: usize = 12 << 20;

struct Budget {
    host: &'static Host,
    total: usize,
    /// Frees cached pages, and returns whether there were any.
    reclaim: fn() -> bool,
    zeros: Page,
}

rel4::thread_local! {
    static BUDGET: OnceCell<Budget> = OnceCell::new();
}

#[inline]
fn with<R>(body: impl FnOnce(&Budget) -> R) -> R {
    BUDGET.with(|budget| body(budget.get().expect("the server has started")))
}

/// Takes the process's free memory, but for `set_aside` bytes.
pub fn start(host: &'static Host, set_aside: usize, reclaim: fn() -> bool) -> rel4::Result<()> {
    let total = memory::usage().free_memory;
    // A page table takes half as much as its copy on the heap.
    host.set_reserve(total / HEAP_SHARE * 3 / 2 + SLACK + set_aside);
    let budget = Budget {
        host,
        total,
        reclaim,
        zeros: host.page()?,
    };
    BUDGET.with(|own| _ = own.set(budget));
    Ok(())
}

#[inline]
pub fn host() -> &'static Host {
    with(|budget| budget.host)
}

#[inline]
fn allocate(attempt: impl Fn(&'static Host) -> rel4::Result<Page>) -> Result<Page> {
    with(|budget| {
        loop {
            match attempt(budget.host) {
                Ok(page) => return Ok(page),
                Err(_) if (budget.reclaim)() => {}
                Err(_) => return Err(ENOMEM),
            }
        }
    })
}

/// A page of zeros.
#[inline]
pub fn new_page() -> Result<Page> {
    allocate(Host::page)
}

/// A page whose bytes are another program's until the caller has written them.
#[inline]
pub fn used_page() -> Result<Page> {
    allocate(Host::used_page)
}

pub fn copy_of(page: &Page) -> Result<Page> {
    match with(|budget| budget.zeros == *page) {
        true => new_page(),
        false => allocate(|_| page.duplicate()),
    }
}

/// The page of zeros that everyone shares.
pub fn zeros() -> Page {
    with(|budget| budget.zeros.clone())
}

/// Whether a process may grow the heap. The last quarter of its share is for those that use little.
#[inline]
pub fn has_heap(has_many: impl FnOnce() -> bool) -> bool {
    has_heap_for(0, has_many)
}

/// The same for one that is about to take `bytes`.
#[inline]
pub fn has_heap_for(bytes: usize, has_many: impl FnOnce() -> bool) -> bool {
    let (used, share) = (
        memory::thread_heap_bytes() + bytes as i64,
        (total_bytes() / HEAP_SHARE) as i64,
    );
    used < share / 4 * 3 || (used < share && !has_many())
}

#[inline]
pub fn total_bytes() -> usize {
    with(|budget| budget.total)
}

pub fn free_bytes() -> usize {
    host().available_pages() * PAGE_SIZE
}
