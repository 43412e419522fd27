//! Large blocks of the heap, each in pages of its own.
//!
//! A block grows by adding frames, so it never needs memory for two copies. When its addresses run
//! out, its frames move to twice as many. Its owner record lies in its own pages, right after the bytes that were asked for.

use super::{Frames, PAGE_SIZE, Region, store};
use crate::Result;
use crate::cap::OWN_VSPACE;
use crate::sync::Lock;
use crate::syscall::blocking;

/// So many freed blocks are kept, since new pages cost far more than an allocation should.
const KEPT: usize = 4;

/// The frames are mapped from the start of the region. They go first when this is dropped.
struct Block {
    frames: Frames,
    region: Region,
}

/// Oldest first.
static FREED: Lock<heapless::Vec<Block, KEPT>> = Lock::new(heapless::Vec::new());

fn record_offset(size: usize) -> usize {
    size.next_multiple_of(align_of::<Block>())
}

fn pages_for(size: usize) -> usize {
    (record_offset(size) + size_of::<Block>()).div_ceil(PAGE_SIZE)
}

impl Block {
    /// Hands the block out, with `size` bytes.
    fn into_raw(self, size: usize) -> *mut u8 {
        assert!(pages_for(size) <= self.frames.len());
        let start = self.region.start() as *mut u8;
        // SAFETY: the record is aligned, and lies in the block's mapped pages, past the caller's bytes.
        unsafe { start.add(record_offset(size)).cast::<Self>().write(self) };
        start
    }

    /// # Safety
    /// `start` and `size` are those of a block that [`into_raw`](Self::into_raw) has handed out.
    unsafe fn from_raw(start: *mut u8, size: usize) -> Self {
        // From the address alone, since the record is outside the allocation that `start` points to.
        // SAFETY: `into_raw` wrote the record there.
        unsafe { ((start.addr() + record_offset(size)) as *const Self).read() }
    }

    /// On an error the block is as it was.
    async fn grow(&mut self, pages: usize) -> Result<()> {
        // Otherwise a request that cannot be met would leave page tables behind.
        store::check_frames(pages - self.frames.len())?;
        let larger = match pages * PAGE_SIZE > self.region.len() {
            true => Some(Region::new(pages.saturating_mul(2 * PAGE_SIZE), 0).await?),
            false => None,
        };
        let before = self.frames.len();
        let more = Frames::scattered(pages - before).await?;
        let start = larger.as_ref().unwrap_or(&self.region).start();
        // SAFETY: the new frames are not mapped.
        unsafe { more.map(OWN_VSPACE, start + before * PAGE_SIZE) }.await?;
        self.frames.reserve_for(&more)?;
        if let Some(larger) = larger {
            // SAFETY: the allocator's caller has no reference into the block during a `realloc`.
            let moved = unsafe {
                (self.frames.unmap().await).and(self.frames.map(OWN_VSPACE, start).await)
            };
            moved.expect("nothing is mapped at the SDK's free addresses");
            self.region = larger;
        }
        self.frames.append(more);
        Ok(())
    }
}

pub fn allocate(size: usize, zeroed: bool) -> Result<*mut u8> {
    let pages = pages_for(size);
    let fits = |block: &Block| (pages..=pages + pages / 4).contains(&block.frames.len());
    let kept = FREED.with(|freed| freed.iter().rposition(fits).map(|at| freed.remove(at)));
    if let Some(block) = kept {
        let start = block.into_raw(size);
        if zeroed {
            // SAFETY: the block has this many bytes before its record.
            unsafe { start.write_bytes(0, size) };
        }
        return Ok(start);
    }
    blocking(async {
        let frames = Frames::scattered(pages).await?;
        let region = Region::new(pages * PAGE_SIZE, 0).await?;
        let block = Block { frames, region };
        // SAFETY: the frames are new.
        unsafe { block.frames.map(OWN_VSPACE, block.region.start()) }.await?;
        Ok(block.into_raw(size))
    })
}

/// # Safety
/// `start` is a block of `size` bytes from this module, which the caller gives up.
pub unsafe fn free(start: *mut u8, size: usize) {
    // SAFETY: the caller's promise is the same.
    let block = unsafe { Block::from_raw(start, size) };
    let oldest = FREED.with(|freed| {
        let oldest = freed.is_full().then(|| freed.remove(0));
        assert!(freed.push(block).is_ok(), "there is room now");
        oldest
    });
    // By traps: a queued clean-up could complete other futures in the middle of the caller.
    blocking(async { drop(oldest) });
}

/// # Safety
/// `start` is a block of `size` bytes from this module. Unless this fails, the caller gives it up.
pub unsafe fn resize(start: *mut u8, size: usize, new_size: usize) -> Result<*mut u8> {
    // SAFETY: the caller's promise is the same, and the block is handed out again below.
    let (mut block, pages) = (unsafe { Block::from_raw(start, size) }, pages_for(new_size));
    let resized = blocking(async {
        if pages > block.frames.len() {
            return block.grow(pages).await;
        }
        block.frames.truncate(pages);
        Ok(())
    });
    let start = block.into_raw(if resized.is_ok() { new_size } else { size });
    resized.map(|()| start)
}

/// Frees the frames of the kept blocks. Their addresses follow later, since freeing those needs the
/// heap, which may be the caller.
pub fn trim() {
    let take = |block: &mut Block| core::mem::take(&mut block.frames);
    let frames: heapless::Vec<Frames, KEPT> =
        FREED.with(|freed| freed.iter_mut().map(take).collect());
    blocking(async { drop(frames) });
}
