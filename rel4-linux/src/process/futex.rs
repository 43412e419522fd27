//! The queues of futexes.

use super::task::Task;
use crate::abi::*;
use alloc::boxed::Box;
use alloc::collections::VecDeque;
use alloc::rc::Rc;
use alloc::vec::Vec;
use core::cell::RefCell;

/// With as many waiters as there can be threads, a queue has a few words' waiters.
const QUEUE_BITS: u32 = 9;

/// A word: by its file and offset if that is shared, and else by its address space and address.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Key(usize, u64);

struct Waiter {
    key: Key,
    task: Rc<Task>,
    bits: u32,
}

/// Those who wait for the words with one hash, in order of arrival.
type Queue = VecDeque<Waiter>;

rel4::thread_local! {
    static QUEUES: Box<[RefCell<Queue>]> = (0..1 << QUEUE_BITS).map(|_| RefCell::default()).collect();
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

    #[inline]
    fn with_queue<R>(self, body: impl FnOnce(&mut Queue) -> R) -> R {
        let hash = (self.0 as u64 ^ self.1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let index = (hash >> (u64::BITS - QUEUE_BITS)) as usize;
        QUEUES.with(|queues| body(&mut queues[index].borrow_mut()))
    }

    fn add(self, task: Rc<Task>, bits: u32) {
        task.futex.set(Some(self));
        self.with_queue(|queue| {
            queue.push_back(Waiter {
                key: self,
                task,
                bits,
            })
        });
    }

    /// Removes up to `most` of the waiters that have any of `bits`, and returns how many.
    #[inline]
    fn take(self, most: usize, bits: u32, mut visit: impl FnMut(Waiter)) -> usize {
        self.with_queue(|queue| {
            let (mut count, mut position) = (0, 0);
            while let Some(waiter) = queue.get(position).filter(|_| count < most) {
                if waiter.key != self || waiter.bits & bits == 0 {
                    position += 1;
                    continue;
                }
                let taken = match position {
                    0 => queue.pop_front(),
                    _ => queue.remove(position),
                };
                visit(taken.expect("it is there"));
                count += 1;
            }
            release_if_empty(queue);
            count
        })
    }

    /// Wakes up to `most` of the waiters that have any of `bits`, and returns how many.
    pub fn wake(self, most: usize, bits: u32) -> usize {
        self.take(most, bits, |waiter| {
            waiter.task.futex.set(None);
            waiter.task.wake();
        })
    }

    /// Moves up to `most` waiters to another word, and returns how many.
    pub fn requeue(self, most: usize, to: Self) -> usize {
        let mut moved = Vec::new();
        let count = self.take(most, u32::MAX, |waiter| moved.push(waiter));
        for waiter in moved {
            to.add(waiter.task, waiter.bits);
        }
        count
    }

    pub fn first_waiter(self) -> Option<Rc<Task>> {
        self.with_queue(|queue| Some(queue.iter().find(|waiter| waiter.key == self)?.task.clone()))
    }

    /// Waits for a wake. The caller has just read the word, with no wait since.
    pub async fn wait(self, task: &Rc<Task>, bits: u32, deadline: Option<u64>) -> Result<()> {
        self.add(task.clone(), bits);
        while task.futex.get().is_some() {
            if let Err(error) = task.wait(deadline).await
                && let Some(key) = task.futex.take()
            {
                key.with_queue(|queue| {
                    queue.retain(|waiter| !Rc::ptr_eq(&waiter.task, task));
                    release_if_empty(queue);
                });
                return Err(error);
            }
        }
        Ok(())
    }
}

/// Or each queue could keep room for all threads.
#[inline]
fn release_if_empty(queue: &mut Queue) {
    const KEPT: usize = 4;
    if queue.is_empty() && queue.capacity() > KEPT {
        *queue = Queue::new();
    }
}
