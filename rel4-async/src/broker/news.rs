//! A word in memory that changes whenever the broker has signalled a thread. With it, a thread
//! that never sleeps need not enter the kernel just to ask. A second word says that the run's time
//! is up, which a vector cannot: any peer with the thread's doorbell can ring it.
#![allow(unsafe_code)]

use crate::Result;
use crate::cap::{Frame, Rights, VSpace};
use crate::device::Mmio;
use crate::memory::{self, Owned, Region, Slot};
use core::cell::Cell;

/// Offsets in the page.
const SIGNALS: usize = 0;
const TIME_IS_UP: usize = 4;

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
        let signals = self.page.read(SIGNALS);
        self.page.write(SIGNALS, signals.wrapping_add(1));
    }

    /// Call it before the signal.
    pub fn call_time(&self) {
        self.page.write(TIME_IS_UP, 1);
    }
}

/// The thread's end.
pub struct Reader {
    region: Region,
    seen: Cell<u32>,
}

impl Reader {
    /// # Safety
    /// The broker's page is mapped in `region` whenever a method is called.
    pub unsafe fn new(region: Region) -> Self {
        Self {
            region,
            seen: Cell::new(0),
        }
    }

    /// Whether the broker has signalled since the last call.
    #[inline]
    pub fn has_changed(&self) -> bool {
        let word = self.read(SIGNALS);
        self.seen.replace(word) != word
    }

    pub fn time_is_up(&self) -> bool {
        self.read(TIME_IS_UP) != 0
    }

    #[inline]
    fn read(&self, offset: usize) -> u32 {
        // SAFETY: the page is mapped, as `new` was promised, and no reference to it exists.
        unsafe { ((self.region.start() + offset) as *const u32).read_volatile() }
    }
}
