//! Any number of owned 4 KiB frames, mapped and unmapped as one batch.

use super::object::Objects;
use super::slot_pool::{SlotList, User};
use super::{PAGE_SIZE, store};
use crate::base::error::no_heap;
use crate::base::slots::table;
use crate::cap::{Capability, Frame, Rights, VSpace, VmAttributes};
use crate::syscall::{Batch, Invocation};
use crate::{Error, Result};
use alloc::vec::Vec;
use core::pin::{Pin, pin};
use rel4_sys::boot_info::slot::CNODE;
use rel4_sys::label::Label;

/// This many frames come from one block, and so lie at consecutive physical addresses.
pub const RUN: usize = 64;

const DATA: (Rights, VmAttributes) = (Rights::READ_WRITE, VmAttributes::EXECUTE_NEVER);

/// The methods that take an address space need one that outlives their future.
#[derive(Debug, Default)]
pub struct Frames {
    runs: Vec<Objects>,
}

/// As many frames as the largest free block has, up to `pages` and to [`RUN`].
pub async fn largest_run(pages: usize) -> Result<Objects> {
    let mut count = 1 << pages.min(RUN).ilog2();
    loop {
        match Objects::frames(count).await {
            Err(Error::OutOf(_)) if count > 1 => count /= 2,
            outcome => return outcome,
        }
    }
}

/// Adds the mapping of one of the SDK's frames to a batch.
///
/// # Safety
/// The caller owns the frame's slot. If that has been mapped before, it has been unmapped since.
#[inline]
pub unsafe fn map_one(
    batch: Pin<&Batch>,
    frame: usize,
    vspace: VSpace,
    address: usize,
    (rights, attributes): (Rights, VmAttributes),
) {
    let words = [address, rights.bits(), attributes.bits()];
    // SAFETY: the kernel puts a frame that is not mapped only where there is no page.
    batch.submit(unsafe { Invocation::new(frame, Label::PageMap, [vspace.cptr()], words) });
}

/// Adds the mapping of `frames` as data, from `address` up. Returns the address after them.
///
/// # Safety
/// As for [`map_one`].
#[inline]
pub unsafe fn map_data(
    batch: Pin<&Batch>,
    frames: impl Iterator<Item = usize>,
    vspace: VSpace,
    address: usize,
) -> usize {
    frames.fold(address, |address, frame| {
        // SAFETY: the caller's promise is the same.
        unsafe { map_one(batch, frame, vspace, address, DATA) };
        address.wrapping_add(PAGE_SIZE)
    })
}

impl Frames {
    /// Frames of which each [`RUN`] from the start are physically consecutive.
    pub async fn new(pages: usize) -> Result<Self> {
        Self::collect(pages, |left| Objects::frames(left.min(RUN))).await
    }

    /// Frames that are all physically consecutive.
    pub async fn contiguous(pages: usize) -> Result<Self> {
        Self::collect(pages, Objects::frames).await
    }

    /// Frames from any blocks.
    pub async fn scattered(pages: usize) -> Result<Self> {
        Self::collect(pages, largest_run).await
    }

    async fn collect<F>(mut pages: usize, run: impl Fn(usize) -> F) -> Result<Self>
    where
        F: Future<Output = Result<Objects>>,
    {
        store::check_frames(pages)?;
        let mut frames = Self::default();
        while pages != 0 {
            frames.reserve(pages.div_ceil(RUN))?;
            let run = run(pages).await?;
            pages -= run.len();
            frames.runs.push(run);
        }
        Ok(frames)
    }

    fn reserve(&mut self, runs: usize) -> Result<()> {
        self.runs.try_reserve_exact(runs).map_err(no_heap)
    }

    pub fn len(&self) -> usize {
        self.runs.iter().map(Objects::len).sum()
    }

    /// Makes sure that [`append`](Self::append) of `more` will not allocate.
    pub fn reserve_for(&mut self, more: &Self) -> Result<()> {
        self.reserve(more.runs.len())
    }

    pub fn append(&mut self, mut more: Self) {
        self.runs.append(&mut more.runs);
    }

    /// Frees the blocks that hold none of the first `pages` frames.
    pub fn truncate(&mut self, pages: usize) {
        let mut end = 0;
        self.runs.retain(|run| {
            end += run.len();
            end - run.len() < pages
        });
    }

    /// One frame of those from [`new`](Self::new), or the first of any.
    ///
    /// # Safety
    /// The handle is not checked, so it is used only while the frames live. It gives access to their
    /// memory, and must not reach the program.
    pub unsafe fn get(&self, page: usize) -> Frame {
        let slot = self.runs[page / RUN].slots().nth(page % RUN);
        // SAFETY: the caller keeps the handle to itself.
        unsafe { Frame::from_cptr(slot.expect("the page is one of these")) }
    }

    #[inline]
    pub fn slots(&self) -> impl Iterator<Item = usize> {
        self.runs.iter().flat_map(Objects::slots)
    }

    /// Maps the frames as data, from `address` up.
    ///
    /// # Safety
    /// None of them is mapped.
    #[inline]
    pub async unsafe fn map(&self, vspace: VSpace, mut address: usize) -> Result<()> {
        let batch = pin!(Batch::new());
        for run in &self.runs {
            // SAFETY: the slots are this owner's, and the caller says that none is mapped.
            address = unsafe { map_data(batch.as_ref(), run.slots(), vspace, address) };
        }
        batch.into_ref().finish().await.map(drop)
    }

    /// The same, with the rights and attributes that `access` gives for each address.
    ///
    /// # Safety
    /// None of them is mapped.
    pub async unsafe fn map_with(
        &self,
        vspace: VSpace,
        start: usize,
        access: impl Fn(usize) -> (Rights, VmAttributes),
    ) -> Result<()> {
        let batch = pin!(Batch::new());
        for (frame, address) in self.slots().zip((start..).step_by(PAGE_SIZE)) {
            // SAFETY: the slots are this owner's, and the caller says that none is mapped.
            unsafe { map_one(batch.as_ref(), frame, vspace, address, access(address)) };
        }
        batch.into_ref().finish().await.map(drop)
    }

    /// # Safety
    /// No reference into the frames is in use.
    #[inline]
    pub async unsafe fn unmap(&self) -> Result<()> {
        let batch = pin!(Batch::new());
        for run in &self.runs {
            for frame in run.slots() {
                // SAFETY: the slot is this owner's, and the caller has no reference into the page.
                let unmap = unsafe { Invocation::new(frame, Label::PageUnmap, [], []) };
                batch.as_ref().submit(unmap);
            }
        }
        batch.into_ref().finish().await.map(drop)
    }

    /// Copies the frames with `rights`, and maps the copies as data from `address` up.
    ///
    /// # Safety
    /// In this process, nobody makes a reference to their bytes but for atomics.
    pub async unsafe fn share(
        &self,
        vspace: VSpace,
        address: usize,
        rights: Rights,
    ) -> Result<SharedFrames> {
        let copies = SharedFrames(store::take_slots(User::Sdk, self.len())?);
        let (batch, depth) = (pin!(Batch::new()), usize::BITS as usize);
        for (copy, frame) in copies.0.iter(table()).zip(self.slots()) {
            let words = [copy, depth, frame, depth, rights.bits()];
            // SAFETY: both slots have their owners here, and the caller allows the alias.
            let copy = unsafe { Invocation::new(CNODE, Label::CNodeCopy, [CNODE], words) };
            batch.as_ref().submit(copy);
        }
        // SAFETY: a new copy is not mapped.
        unsafe { map_data(batch.as_ref(), copies.0.iter(table()), vspace, address) };
        batch.into_ref().finish().await?;
        Ok(copies)
    }
}

/// Mapped copies of frames, which are unmapped when this is dropped.
#[derive(Debug)]
pub struct SharedFrames(SlotList);

impl Drop for SharedFrames {
    fn drop(&mut self) {
        // SAFETY: the slots are this owner's, which outlives each use of the pages.
        (self.0.iter(table())).for_each(|slot| unsafe { store::free_slot(slot) });
    }
}
