//! A table of descriptors.

use super::{File, Kind};
use crate::abi::*;
use crate::fs::locks::Owner;
use alloc::rc::Rc;
use alloc::vec::Vec;
use core::cell::{Cell, RefCell};
use core::ops::RangeInclusive;

#[derive(Clone)]
pub struct Descriptor {
    pub file: Rc<File>,
    pub closes_on_exec: bool,
}

#[derive(Default)]
pub struct Table {
    descriptors: RefCell<Vec<Option<Descriptor>>>,
    /// No descriptor below this is free.
    first_free: Cell<usize>,
}

impl Table {
    /// The owner of its record locks.
    pub fn owner(&self) -> Owner {
        Owner::Table(core::ptr::from_ref(self).addr())
    }

    pub fn duplicate(&self) -> Self {
        Self {
            descriptors: self.descriptors.clone(),
            first_free: self.first_free.clone(),
        }
    }

    /// A program passes an `int`, so the upper half of `number` does not count.
    #[inline]
    pub fn descriptor(&self, number: usize) -> Result<Descriptor> {
        let descriptors = self.descriptors.borrow();
        (descriptors.get(number as u32 as usize).cloned().flatten()).ok_or(EBADF)
    }

    /// A file that was not opened with `O_PATH`.
    #[inline]
    pub fn file(&self, number: usize) -> Result<Rc<File>> {
        let file = self.descriptor(number)?.file;
        ensure(!matches!(file.kind, Kind::Path), EBADF)?;
        Ok(file)
    }

    /// One more than the highest number that has been open.
    pub fn extent(&self) -> usize {
        self.descriptors.borrow().len()
    }

    /// The numbers that are open.
    pub fn numbers(&self) -> Vec<usize> {
        let descriptors = self.descriptors.borrow();
        Vec::from_iter((0..descriptors.len()).filter(|&number| descriptors[number].is_some()))
    }

    /// The lowest free number from `lowest` up, and below `limit`.
    pub fn free_number(&self, lowest: usize, limit: usize) -> Result {
        let descriptors = self.descriptors.borrow();
        let is_free = |&number: &usize| descriptors.get(number).is_none_or(Option::is_none);
        let number = (lowest.max(self.first_free.get())..limit).find(is_free);
        if lowest <= self.first_free.get() {
            number.inspect(|&number| self.first_free.set(number));
        }
        number.ok_or(EMFILE)
    }

    /// Closes what was open under `number`. The caller has bounded that.
    pub fn set(&self, number: usize, file: Rc<File>, closes_on_exec: bool) {
        let mut descriptors = self.descriptors.borrow_mut();
        let length = descriptors.len().max(number + 1);
        descriptors.resize(length, None);
        let old = descriptors[number].replace(Descriptor {
            file,
            closes_on_exec,
        });
        drop(descriptors);
        self.release(old);
    }

    pub fn set_closes_on_exec(&self, number: usize, closes: bool) -> Result<()> {
        let mut descriptors = self.descriptors.borrow_mut();
        let descriptor = descriptors
            .get_mut(number as u32 as usize)
            .and_then(Option::as_mut);
        descriptor.ok_or(EBADF)?.closes_on_exec = closes;
        Ok(())
    }

    fn release(&self, descriptor: Option<Descriptor>) {
        descriptor.inspect(|old| old.file.inode.release_locks(self.owner()));
    }

    pub fn close(&self, number: usize) -> Result<()> {
        let number = number as u32 as usize;
        let old = (self.descriptors.borrow_mut().get_mut(number)).and_then(Option::take);
        self.release(Some(old.ok_or(EBADF)?));
        self.first_free.update(|first| first.min(number));
        Ok(())
    }

    pub fn close_where(
        &self,
        numbers: RangeInclusive<usize>,
        closes: impl Fn(&Descriptor) -> bool,
    ) {
        for number in self.numbers() {
            if numbers.contains(&number) && self.descriptor(number).is_ok_and(|own| closes(&own)) {
                _ = self.close(number);
            }
        }
    }
}

impl Drop for Table {
    fn drop(&mut self) {
        (self.descriptors.take().into_iter()).for_each(|descriptor| self.release(descriptor));
    }
}
