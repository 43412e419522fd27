//! The signals that wait for a process or a thread.

use crate::abi::*;
use crate::base::budget;
use alloc::collections::VecDeque;
use core::cell::{Cell, RefCell};

#[derive(Default)]
pub struct Pending {
    set: Cell<u64>,
    queue: RefCell<VecDeque<SigInfo>>,
}

impl Pending {
    #[inline]
    pub fn set(&self) -> u64 {
        self.set.get()
    }

    /// With `most` queued, a signal is added only if none of its number waits.
    pub fn add(&self, info: SigInfo, most: usize) -> Result<()> {
        let (mut queue, bit) = (self.queue.borrow_mut(), signal_bit(info.signal));
        if self.set.get() & bit != 0 {
            if info.signal < FIRST_REAL_TIME {
                return Ok(());
            }
            ensure(
                queue.len() < most && budget::has_heap(|| queue.len() > 32),
                EAGAIN,
            )?;
        }
        self.set.update(|set| set | bit);
        queue.push_back(info);
        Ok(())
    }

    /// Takes the oldest of the lowest signal in `wanted`. Those of faults come first.
    pub fn take(&self, wanted: u64) -> Option<SigInfo> {
        const FAULTS: u64 =
            signal_bit(SIGSEGV) | signal_bit(SIGBUS) | signal_bit(SIGILL) | signal_bit(SIGTRAP);
        let candidates = self.set.get() & wanted;
        let candidates = [candidates & FAULTS, candidates]
            .into_iter()
            .find(|&set| set != 0)?;
        let (signal, mut queue) = (candidates.trailing_zeros() + 1, self.queue.borrow_mut());
        let position = queue.iter().position(|info| info.signal == signal)?;
        let info = queue.remove(position);
        if !queue.iter().any(|other| other.signal == signal) {
            self.set.update(|set| set & !signal_bit(signal));
        }
        info
    }

    pub fn discard(&self, set: u64) {
        self.queue
            .borrow_mut()
            .retain(|info| signal_bit(info.signal) & set == 0);
        self.set.update(|own| own & !set);
    }

    /// Adds to the overruns of a timer's signal that still waits. Returns their sum, if there is one.
    pub fn add_overruns(&self, timer: u32, count: u32) -> Option<u32> {
        let mut queue = self.queue.borrow_mut();
        let is_its = |info: &&mut SigInfo| info.code == SI_TIMER && info.pair().0 == timer;
        let info = queue.iter_mut().find(is_its)?;
        let overruns = info.pair().1.saturating_add(count).min(i32::MAX as u32);
        *info = SigInfo::with_pair(info.signal, SI_TIMER, (timer, overruns), info.fields[1]);
        Some(overruns)
    }
}
