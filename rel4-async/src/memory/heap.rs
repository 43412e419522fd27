//! The global allocator. It gets memory by traps, since an allocation cannot await.
//!
//! Small blocks come from one arena, which never shrinks. A large block that does not fit there gets
//! [pages of its own](super::large_blocks), and gives them back.

use super::addresses::HEAP as ADDRESSES;
use super::frames::{self, RUN};
use super::{PAGE_SIZE, complete_tables, large_blocks, store};
use crate::base::context;
use crate::base::error::no_heap;
use crate::cap::OWN_VSPACE;
use crate::sync::Lock;
use crate::syscall::{Batch, blocking};
use crate::{Error, Resource, Result};
use alloc::vec::Vec;
use core::alloc::{GlobalAlloc, Layout};
use core::hint::black_box;
use core::pin::pin;
use core::ptr::{self, NonNull};
use rlsf::Tlsf;

/// The arena grows by this much at a time, and a block of this size is large.
const STEP: usize = RUN * PAGE_SIZE;

/// With size classes for the whole address space, or `Tlsf` would not merge the steps it grows by.
static ARENA: Lock<Tlsf<'static, u64, u16, 60, 16>> = Lock::new(Tlsf::new());
/// Where the arena ends. Held while it grows by a step, so that other threads can go on allocating.
static END: Lock<usize> = Lock::new(ADDRESSES.start);

struct Heap;

#[cfg_attr(target_os = "none", global_allocator)]
#[cfg_attr(not(target_os = "none"), expect(dead_code))]
static ALLOCATOR: Heap = Heap;

fn is_large(layout: Layout) -> bool {
    layout.size() >= STEP && layout.align() <= PAGE_SIZE
}

fn is_in_arena(block: *mut u8) -> bool {
    ADDRESSES.contains(&block.addr())
}

// SAFETY: `Tlsf` hands out disjoint blocks of memory that nothing else uses, and the lock serialises
// it. A large block is the start of pages that only it has.
unsafe impl GlobalAlloc for Heap {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        allocate(layout, false)
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        allocate(layout, true)
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        count_release(layout.size());
        // SAFETY: the caller got `block` from this allocator, with this layout.
        unsafe {
            if is_in_arena(block) {
                ARENA.with(|arena| arena.deallocate(NonNull::new_unchecked(block), layout.align()));
            } else {
                large_blocks::free(block, layout.size());
            }
        }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the caller got `block` from this allocator, with this layout, and has checked `size`.
        unsafe {
            let wanted = Layout::from_size_align_unchecked(size, layout.align());
            if !is_in_arena(block) && is_large(wanted) {
                let resized = large_blocks::resize(block, layout.size(), size);
                return counted(resized.inspect(|_| count_release(layout.size())), size);
            }
            let moved = self.alloc(wanted);
            if !moved.is_null() {
                ptr::copy_nonoverlapping(block, moved, size.min(layout.size()));
                self.dealloc(block, layout);
            }
            moved
        }
    }
}

#[inline]
fn allocate(layout: Layout, zeroed: bool) -> *mut u8 {
    let block = from_arena(layout, zeroed).map_or_else(|| allocate_more(layout, zeroed), Ok);
    counted(block, layout.size())
}

#[inline]
fn from_arena(layout: Layout, zeroed: bool) -> Option<*mut u8> {
    let block = ARENA.with(|arena| arena.allocate(layout))?.as_ptr();
    if zeroed {
        // SAFETY: the new block has this many bytes.
        unsafe { block.write_bytes(0, layout.size()) };
    }
    Some(block)
}

#[cold]
fn allocate_more(layout: Layout, zeroed: bool) -> Result<*mut u8> {
    if is_large(layout) {
        return large_blocks::allocate(layout.size(), zeroed);
    }
    // A request that cannot be met must not turn all remaining memory into heap.
    if layout.align() > PAGE_SIZE {
        store::check_frames(layout.size().saturating_add(layout.align()) / PAGE_SIZE)?;
    }
    loop {
        grow_by_step(RUN)?;
        if let Some(block) = from_arena(layout, zeroed) {
            return Ok(block);
        }
    }
}

/// [`Stats::heap_bytes`](crate::Stats::heap_bytes), without a kernel entry.
#[inline]
pub fn thread_heap_bytes() -> i64 {
    context().heap_bytes.get()
}

/// Counts a new block, or keeps the reason for the panic that usually follows a failure.
#[inline]
fn counted(block: Result<*mut u8>, bytes: usize) -> *mut u8 {
    let context = context();
    match block {
        Ok(block) => {
            context.heap_bytes.update(|net| net + bytes as i64);
            context.allocations.update(|count| count + 1);
            block
        }
        Err(error) => {
            (context.heap_failure).set(Some((context.allocations.get(), error)));
            ptr::null_mut()
        }
    }
}

#[inline]
fn count_release(bytes: usize) {
    context().heap_bytes.update(|net| net - bytes as i64);
}

/// Holds `bytes` of the heap. Dropping it makes room for allocations that cannot report a failure.
pub fn reserve_heap(bytes: usize) -> Result<Vec<u8>> {
    let mut block = Vec::new();
    block.try_reserve_exact(bytes).map_err(no_heap)?;
    // The compiler may leave out an allocation that nothing uses.
    Ok(black_box(block))
}

/// Adds at least `bytes` to the arena.
pub fn grow_heap(bytes: usize) -> Result<()> {
    let mut pages = bytes.div_ceil(STEP) * RUN;
    store::check_frames(pages)?;
    while pages != 0 {
        pages -= grow_by_step(pages)?;
    }
    Ok(())
}

/// Adds up to `pages` to the arena, and returns how many.
fn grow_by_step(pages: usize) -> Result<usize> {
    END.with(|end| {
        let pages = blocking(map_step(*end, pages))?;
        let step = ptr::slice_from_raw_parts_mut(*end as *mut u8, pages * PAGE_SIZE);
        let step = NonNull::new(step).expect("the heap is above 0");
        // SAFETY: the step is newly mapped for good, right after the arena's earlier memory.
        ARENA.with(|arena| unsafe {
            if *end == ADDRESSES.start {
                arena.insert_free_block_ptr(step);
            } else {
                arena.append_free_block_ptr(step);
            }
        });
        *end += pages * PAGE_SIZE;
        Ok(pages)
    })
}

async fn map_step(start: usize, pages: usize) -> Result<usize> {
    if start + STEP > ADDRESSES.end {
        return Err(Error::OutOf(Resource::Addresses));
    }
    // SAFETY: the tables are kept for good.
    unsafe { complete_tables(OWN_VSPACE, start..start + STEP, |table| _ = table.leak()) }?;
    let (frames, batch) = (frames::largest_run(pages).await?, pin!(Batch::new()));
    // SAFETY: the frames are new, and their owner is here.
    unsafe { frames::map_data(batch.as_ref(), frames.slots(), OWN_VSPACE, start) };
    batch.into_ref().finish().await?;
    Ok(core::mem::ManuallyDrop::new(frames).len())
}
