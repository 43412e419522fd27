//! The jobs that wait for the ext4 thread.

use alloc::collections::VecDeque;

/// How many make the queue full. One may hold the bytes of a write.
const MAX_JOBS: usize = 16;

/// Once it is full, it stays so until half of it is done. Otherwise newcomers could take each place
/// that comes free, ahead of the calls that wait.
pub struct JobQueue<Job> {
    jobs: VecDeque<Job>,
    is_full: bool,
}

impl<Job> JobQueue<Job> {
    pub const fn new() -> Self {
        Self {
            jobs: VecDeque::new(),
            is_full: false,
        }
    }

    pub fn is_full(&self) -> bool {
        self.is_full
    }

    /// It takes the job also when it is full.
    pub fn push(&mut self, job: Job) {
        self.jobs.push_back(job);
        self.is_full |= self.jobs.len() >= MAX_JOBS;
    }

    /// The oldest job, and whether taking it has made room.
    pub fn pop(&mut self) -> Option<(Job, bool)> {
        let job = self.jobs.pop_front()?;
        let makes_room = self.is_full && self.jobs.len() <= MAX_JOBS / 2;
        self.is_full &= !makes_room;
        Some((job, makes_room))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn newcomers_get_no_room_before_the_waiters_are_woken() {
        let mut queue = JobQueue::new();
        for _round in 0..3 {
            while !queue.is_full() {
                queue.push(());
            }
            let mut done = 1;
            while queue.pop() == Some(((), false)) {
                assert!(queue.is_full());
                done += 1;
            }
            assert_eq!((done, queue.is_full()), (MAX_JOBS / 2, false));
        }
    }
}
