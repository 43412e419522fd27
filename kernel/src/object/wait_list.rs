//! The order in which threads and operations wait: that of their arrival, and under MCS by priority first.
//!
//! The first and the last waiter of each priority point at each other. So a place is found in at most
//! one step for each priority, however many wait.

use super::queue::{AS_WAITER, Queue};
use super::reference::Ref;
use super::waiter::Waiter;
use crate::abi::IS_MCS;

/// Zeroed memory is an empty one.
#[derive(Default)]
pub struct WaitList(Queue<Waiter, AS_WAITER>);

impl WaitList {
    #[inline(always)]
    pub fn first(&self) -> Option<Ref<Waiter>> {
        self.0.first()
    }

    pub fn last(&self) -> Option<Ref<Waiter>> {
        self.0.last()
    }

    pub fn iter(&self) -> impl Iterator<Item = Ref<Waiter>> {
        self.0.iter()
    }

    pub fn before(&self, waiter: Ref<Waiter>) -> Option<Ref<Waiter>> {
        self.0.before(waiter)
    }

    pub fn after(&self, waiter: Ref<Waiter>) -> Option<Ref<Waiter>> {
        self.0.after(waiter)
    }

    #[inline(always)]
    pub fn add(&self, waiter: Ref<Waiter>) {
        match IS_MCS {
            true => self.add_by_priority(waiter, waiter.current_priority()),
            false => self.0.push_back(waiter),
        }
    }

    /// Under MCS, adds a waiter behind all others, as if its priority were no higher than theirs.
    pub fn add_last(&self, waiter: Ref<Waiter>) {
        let lowest = self.last().map_or(u8::MAX, |last| last.priority.get());
        self.add_by_priority(waiter, waiter.current_priority().min(lowest));
    }

    #[inline(always)]
    pub fn remove(&self, waiter: Ref<Waiter>) {
        match IS_MCS {
            true => self.remove_by_priority(waiter),
            false => self.0.remove(waiter),
        }
    }

    /// Like [`remove`](Self::remove), for the waiter that is known to be first.
    #[inline(always)]
    pub fn remove_first(&self, waiter: Ref<Waiter>) {
        match IS_MCS {
            true => self.remove_by_priority(waiter),
            false => self.0.remove_first(waiter),
        }
    }

    fn add_by_priority(&self, waiter: Ref<Waiter>, priority: u8) {
        waiter.priority.set(priority);
        let mut ahead = self.last();
        while let Some(lower) = ahead.filter(|ahead| ahead.priority.get() < priority) {
            ahead = self.before(lower.other_end());
        }
        self.0.insert_after(ahead, waiter);
        let equal = ahead.filter(|ahead| ahead.priority.get() == priority);
        waiter.pair_with(equal.map_or(waiter, Ref::other_end));
    }

    fn remove_by_priority(&self, waiter: Ref<Waiter>) {
        let is_equal = |other: &Ref<Waiter>| other.priority == waiter.priority;
        let neighbours = [self.before(waiter), self.after(waiter)];
        if let [Some(new_end), None] | [None, Some(new_end)] =
            neighbours.map(|other| other.filter(is_equal))
        {
            new_end.pair_with(waiter.other_end());
        }
        self.0.remove(waiter);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::object::reference::leak;
    use crate::object::thread::Thread;
    use proptest::prelude::*;
    use std::cmp::Reverse;

    const THREADS: usize = 12;

    proptest! {
        #[test]
        fn the_order_by_priority_is_that_of_a_stably_sorted_list(
            steps in prop::collection::vec((0..THREADS, 0..4u8), 0..200),
        ) {
            let waiters = [(); THREADS].map(|()| leak::<Thread>().waiter());
            let (list, mut model) = (WaitList::default(), Vec::new());
            for (index, priority) in steps {
                let waiter = waiters[index];
                if model.contains(&waiter) {
                    list.remove_by_priority(waiter);
                    model.retain(|&other| other != waiter);
                } else {
                    list.add_by_priority(waiter, priority);
                    model.push(waiter);
                }
                model.sort_by_key(|waiter| Reverse(waiter.priority.get()));
                prop_assert_eq!(&Vec::from_iter(list.iter()), &model);
            }
        }
    }
}
