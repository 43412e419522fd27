//! The queues of futexes.

use super::task::Task;
use crate::abi::*;
use alloc::collections::BTreeMap;
use alloc::rc::Rc;
use core::cell::RefCell;

/// A word: by its file and offset if that is shared, and else by its address space and address.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key(usize, u64);

struct Waiter {
    task: Rc<Task>,
    bits: u32,
}

#[derive(Default)]
struct Queues {
    /// By their word, and then in order of arrival.
    waiters: BTreeMap<(Key, u64), Waiter>,
    arrivals: u64,
}

rel4::thread_local! {
    static QUEUES: RefCell<Queues> = RefCell::default();
}

impl Queues {
    fn add(&mut self, key: Key, waiter: Waiter) {
        self.arrivals += 1;
        waiter.task.futex.set(Some((key, self.arrivals)));
        self.waiters.insert((key, self.arrivals), waiter);
    }

    fn take(&mut self, key: Key, bits: u32, most: usize) -> impl Iterator<Item = Waiter> {
        let waiters = (key, 0)..=(key, u64::MAX);
        let taken = (self.waiters).extract_if(waiters, move |_, waiter| waiter.bits & bits != 0);
        taken.take(most).map(|(_, waiter)| waiter)
    }
}

impl Key {
    pub fn new(task: &Task, address: usize, is_private: bool) -> Result<Self> {
        ensure(address.is_multiple_of(4), EINVAL)?;
        let memory = task.user.memory();
        let private = Self(Rc::as_ptr(&memory).addr(), address as u64);
        if is_private {
            return Ok(private);
        }
        memory.with(|state| {
            let (start, area) = state.area_at(address).ok_or(EFAULT)?;
            let shared = area.file.as_ref().filter(|_| area.is_shared);
            Ok(shared.map_or(private, |(file, offset)| {
                Self(Rc::as_ptr(file).addr(), offset + (address - start) as u64)
            }))
        })
    }

    /// Wakes up to `most` of the waiters that have any of `bits`, and returns how many.
    pub fn wake(self, most: usize, bits: u32) -> usize {
        let wake = |waiter: Waiter| {
            waiter.task.futex.set(None);
            waiter.task.wake();
        };
        QUEUES.with_borrow_mut(|queues| queues.take(self, bits, most).map(wake).count())
    }

    /// Moves up to `most` waiters to another word, and returns how many.
    pub fn requeue(self, most: usize, to: Self) -> usize {
        QUEUES.with_borrow_mut(|queues| {
            let moved = alloc::vec::Vec::from_iter(queues.take(self, u32::MAX, most));
            moved
                .into_iter()
                .map(|waiter| queues.add(to, waiter))
                .count()
        })
    }

    pub fn first_waiter(self) -> Option<Rc<Task>> {
        QUEUES.with_borrow(|queues| {
            let (_, waiter) = queues.waiters.range((self, 0)..=(self, u64::MAX)).next()?;
            Some(waiter.task.clone())
        })
    }

    /// Waits for a wake. The caller has just read the word, with no wait since.
    pub async fn wait(self, task: &Rc<Task>, bits: u32, deadline: Option<u64>) -> Result<()> {
        QUEUES.with_borrow_mut(|queues| {
            queues.add(
                self,
                Waiter {
                    task: task.clone(),
                    bits,
                },
            )
        });
        while task.futex.get().is_some() {
            if let Err(error) = task.wait(deadline).await
                && let Some(position) = task.futex.take()
            {
                QUEUES.with_borrow_mut(|queues| queues.waiters.remove(&position));
                return Err(error);
            }
        }
        Ok(())
    }
}
