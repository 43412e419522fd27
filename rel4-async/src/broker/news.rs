//! A word in memory that changes whenever the broker has signalled a thread. With it, a thread
//! that never sleeps need not enter the kernel just to ask.
#![allow(unsafe_code)]

use crate::Result;
use crate::cap::{Frame, Rights, VSpace};
use crate::device::Mmio;
use crate::memory::{self, Owned, Region, Slot};
use core::cell::Cell;

/// The broker's end. The frame is its own, so no process can take it from under it.
pub struct News {
    page: Mmio,
    _readers_copy: Slot,
    _frame: Owned<Frame>,
}

impl News {
    /// Maps the word for the reader, at `address` in `vspace`.
    pub async fn new(vspace: VSpace, address: usize) -> Result<Self> {
        let frame = memory::allocate::<Frame>().await?;
        let copy = Slot::copy(*frame, Rights::READ).await?;
        Frame(copy.cptr())
            .page_map(vspace, address, Rights::READ)
            .await?;
        Ok(Self {
            page: Mmio::map(*frame).await?,
            _readers_copy: copy,
            _frame: frame,
        })
    }

    /// Call it after the signal, so that a reader who sees the change finds the signal too.
    pub fn announce(&self) {
        self.page.write(0, self.page.read(0).wrapping_add(1));
    }
}

/// The thread's end.
pub struct Reader {
    region: Region,
    seen: Cell<u32>,
}

impl Reader {
    /// # Safety
    /// The broker's page is mapped in `region` whenever [`has_changed`](Self::has_changed) is called.
    pub unsafe fn new(region: Region) -> Self {
        Self {
            region,
            seen: Cell::new(0),
        }
    }

    /// Whether the broker has signalled since the last call.
    #[inline]
    pub fn has_changed(&self) -> bool {
        // SAFETY: the page is mapped, as `new` was promised, and no reference to it exists.
        let word = unsafe { (self.region.start() as *const u32).read_volatile() };
        self.seen.replace(word) != word
    }
}
