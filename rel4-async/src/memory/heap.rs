//! The global allocator. It grows by traps, since an allocation cannot await, and never shrinks.
#![allow(unsafe_code)]

use super::addresses::HEAP as ADDRESSES;
use super::frames::RUN;
use super::object::Objects;
use super::{PAGE_SIZE, complete_tables};
use crate::cap::{Frame, OWN_VSPACE, Rights};
use crate::lock::Lock;
use crate::{Error, Resource, Result, blocking};
use core::alloc::{GlobalAlloc, Layout};
use core::ptr::{self, NonNull};
use rlsf::Tlsf;

const STEP: usize = RUN * PAGE_SIZE;

/// With size classes for the whole address space, or `Tlsf` would not merge the steps it grows by.
pub(super) static HEAP: Lock<Tlsf<'static, u64, u16, 60, 16>> = Lock::new(Tlsf::new());
/// Where the heap ends. Held while it grows, so that other threads can go on allocating.
pub(super) static END: Lock<usize> = Lock::new(ADDRESSES.start);

struct Heap;

#[cfg_attr(target_os = "none", global_allocator)]
#[cfg_attr(not(target_os = "none"), expect(dead_code))]
static ALLOCATOR: Heap = Heap;

// SAFETY: `Tlsf` hands out disjoint blocks of memory that nothing else uses, and the lock
// serialises it.
unsafe impl GlobalAlloc for Heap {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        loop {
            if let Some(block) = HEAP.with(|heap| heap.allocate(layout)) {
                crate::stats::count_allocation(layout.size());
                return block.as_ptr();
            }
            if !grow_for(layout) {
                return ptr::null_mut();
            }
        }
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        crate::stats::count_release(layout.size());
        // SAFETY: the caller got `block` from `alloc`, with this alignment.
        HEAP.with(|heap| unsafe { heap.deallocate(NonNull::new_unchecked(block), layout.align()) });
    }
}

/// Makes room for an allocation, or keeps the reason for the panic that usually follows.
#[cold]
fn grow_for(layout: Layout) -> bool {
    // A good fit needs a block one size class up, which is at most a sixteenth larger.
    let bytes = (layout.size() + layout.size() / 8).saturating_add(layout.align() + PAGE_SIZE);
    let context = crate::runtime::context();
    let keep =
        |&error: &Error| (context.heap_failure).set(Some((context.allocations.get(), error)));
    grow_heap(bytes).inspect_err(keep).is_ok()
}

/// Adds at least `bytes` to the heap.
#[cold]
pub fn grow_heap(bytes: usize) -> Result<()> {
    // A request that cannot be met must not turn all remaining memory into heap.
    let steps = bytes.div_ceil(STEP);
    super::store::check_frames(steps * RUN)?;
    END.with(|end| {
        (0..steps).try_for_each(|_| {
            blocking(map_step(*end))?;
            let step = NonNull::new(ptr::slice_from_raw_parts_mut(*end as *mut u8, STEP))
                .expect("the heap is above 0");
            // SAFETY: the step is newly mapped for good, right after the heap's earlier memory.
            HEAP.with(|heap| unsafe {
                if *end == ADDRESSES.start {
                    heap.insert_free_block_ptr(step);
                } else {
                    heap.append_free_block_ptr(step);
                }
            });
            *end += STEP;
            Ok(())
        })
    })
}

async fn map_step(start: usize) -> Result<()> {
    if start + STEP > ADDRESSES.end {
        return Err(Error::OutOf(Resource::Addresses));
    }
    complete_tables(OWN_VSPACE, start..start + STEP, |table| _ = table.leak()).await?;
    let frames = Objects::frames(RUN).await?;
    for (slot, address) in frames.slots().zip((start..).step_by(PAGE_SIZE)) {
        Frame(slot).page_map_blocking(OWN_VSPACE, address, Rights::READ_WRITE)?;
    }
    core::mem::forget(frames);
    Ok(())
}
