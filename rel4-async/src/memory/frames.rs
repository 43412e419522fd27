//! Any number of owned 4 KiB frames, mapped and unmapped as one batch.

use super::PAGE_SIZE;
use super::object::Objects;
use crate::cap::{Frame, Rights, VSpace, VmAttributes};
use crate::syscall::{Batch, Invocation};
use crate::{Error, Resource, Result};
use alloc::vec::Vec;
use core::pin::{Pin, pin};
use rel4_sys::label::Label;

/// This many frames come from one retype, and so lie at consecutive physical addresses.
pub const RUN: usize = 64;

#[derive(Debug)]
pub struct Frames {
    runs: Vec<Objects>,
}

impl Frames {
    pub async fn new(pages: usize) -> Result<Self> {
        super::store::check_frames(pages)?;
        let mut runs = Vec::new();
        runs.try_reserve_exact(pages.div_ceil(RUN))
            .map_err(|_| Error::OutOf(Resource::Memory))?;
        for first in (0..pages).step_by(RUN) {
            runs.push(Objects::frames((pages - first).min(RUN)).await?);
        }
        Ok(Self { runs })
    }

    pub fn get(&self, page: usize) -> Frame {
        Frame(self.runs[page / RUN].slots().start + page % RUN)
    }

    #[inline]
    pub fn iter(&self) -> impl Iterator<Item = Frame> {
        self.runs.iter().flat_map(Objects::slots).map(Frame)
    }

    /// Adds the mapping of one frame to a batch.
    #[inline]
    pub fn map_one(
        batch: Pin<&Batch>,
        frame: Frame,
        vspace: VSpace,
        address: usize,
        rights: Rights,
        attributes: VmAttributes,
    ) {
        let words = [address, rights.bits(), attributes.bits()];
        batch.submit(Invocation {
            cptr: frame.0,
            label: Label::PageMap,
            caps: [vspace.0],
            words,
        });
    }

    /// Maps the frames as data, from `address` up.
    #[inline]
    pub async fn map(&self, vspace: VSpace, mut address: usize) -> Result<()> {
        let batch = pin!(Batch::new());
        for run in &self.runs {
            for slot in run.slots() {
                Self::map_one(
                    batch.as_ref(),
                    Frame(slot),
                    vspace,
                    address,
                    Rights::READ_WRITE,
                    VmAttributes::EXECUTE_NEVER,
                );
                address += PAGE_SIZE;
            }
        }
        batch.into_ref().finish().await.map(drop)
    }

    /// Unmaps the frames. The caller must hold no reference into them.
    #[inline]
    pub async fn unmap(&self) -> Result<()> {
        let batch = pin!(Batch::new());
        for run in &self.runs {
            for cptr in run.slots() {
                batch.as_ref().submit(Invocation {
                    cptr,
                    label: Label::PageUnmap,
                    caps: [],
                    words: [],
                });
            }
        }
        batch.into_ref().finish().await.map(drop)
    }
}
