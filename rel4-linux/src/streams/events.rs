//! eventfd, timerfd and signalfd.

use crate::abi::*;
use crate::base::clock::{self, Background, Schedule};
use crate::base::wait::WaitQueue;
use crate::file::{READABLE, Stream, WRITABLE};
use crate::memory::buffers::Buffers;
use crate::process::signals::SIGNALLED;
use crate::process::table;
use crate::process::timers::Clock;
use core::cell::Cell;
use zerocopy::{FromBytes, IntoBytes};

const MAX_COUNT: u64 = u64::MAX - 1;

pub struct Counter {
    count: Cell<u64>,
    is_semaphore: bool,
    queue: WaitQueue,
}

impl Counter {
    pub fn new(count: u64, is_semaphore: bool) -> Self {
        Self {
            count: Cell::new(count),
            is_semaphore,
            queue: WaitQueue::default(),
        }
    }
}

impl Stream for Counter {
    fn read(&self, buffers: &mut Buffers) -> Result<()> {
        ensure(buffers.left() >= size_of::<u64>(), EINVAL)?;
        ensure(self.count.get() != 0, EAGAIN)?;
        let taken = if self.is_semaphore {
            1
        } else {
            self.count.get()
        };
        buffers.put(taken.as_bytes())?;
        self.count.update(|count| count - taken);
        self.queue.notify(WRITABLE);
        Ok(())
    }

    fn write(&self, buffers: &mut Buffers) -> Result<()> {
        ensure(buffers.left() == size_of::<u64>(), EINVAL)?;
        let added = u64::read_from_bytes(&buffers.peek(size_of::<u64>())?).map_err(|_| EINVAL)?;
        ensure(added <= MAX_COUNT, EINVAL)?;
        ensure(added <= MAX_COUNT - self.count.get(), EAGAIN)?;
        buffers.skip(size_of::<u64>());
        self.count.update(|count| count + added);
        self.queue.notify(READABLE);
        Ok(())
    }

    fn poll(&self) -> u32 {
        match self.count.get() {
            0 => WRITABLE,
            MAX_COUNT => READABLE,
            _ => READABLE | WRITABLE,
        }
    }

    fn queue(&self) -> Option<&WaitQueue> {
        Some(&self.queue)
    }
}

/// It counts its expirations when it is read, so only the first of them needs a task.
pub struct Timer {
    pub clock: Clock,
    schedule: Cell<Schedule>,
    queue: WaitQueue,
    task: Background,
}

impl Timer {
    pub fn new(clock: Clock) -> Self {
        Self {
            clock,
            schedule: Cell::default(),
            queue: WaitQueue::default(),
            task: Background::default(),
        }
    }

    /// Its period, and the time that is left.
    pub fn report(&self) -> [u64; 2] {
        let (mut schedule, now) = (self.schedule.get(), self.clock.now());
        schedule.advance(now);
        schedule.report(now)
    }

    pub fn set(&self, schedule: Schedule) {
        self.schedule.set(schedule);
        let Some(next) = schedule.next else {
            return self.task.stop();
        };
        let (due, queue) = (
            clock::sleep_until(self.clock.deadline_for(next)),
            self.queue.clone(),
        );
        self.task.start(async move {
            due.await;
            queue.notify(READABLE);
        });
    }
}

impl Stream for Timer {
    fn read(&self, buffers: &mut Buffers) -> Result<()> {
        ensure(buffers.left() >= size_of::<u64>(), EINVAL)?;
        let mut schedule = self.schedule.get();
        let count = schedule.advance(self.clock.now());
        ensure(count != 0, EAGAIN)?;
        self.set(schedule);
        buffers.put(count.as_bytes())
    }

    fn poll(&self) -> u32 {
        match self.schedule.get().advance(self.clock.now()) {
            0 => 0,
            _ => READABLE,
        }
    }

    fn queue(&self) -> Option<&WaitQueue> {
        Some(&self.queue)
    }
}

/// It gives the signals of whichever thread reads it.
pub struct Signals {
    pub wanted: Cell<u64>,
    queue: WaitQueue,
}

structs! {
    /// A `signalfd_siginfo`.
    pub struct Record {
        signal: u32,
        errno: i32,
        code: i32,
        process: u32,
        user: u32,
        descriptor: i32,
        timer: u32,
        band: u32,
        overruns: u32,
        trap: u32,
        status: i32,
        integer: i32,
        pointer: u64,
        rest: [u64; 9],
    }
}

impl Signals {
    pub fn new(wanted: u64) -> Self {
        Self {
            wanted: Cell::new(wanted),
            queue: SIGNALLED.with(WaitQueue::clone),
        }
    }
}

impl Stream for Signals {
    fn read(&self, buffers: &mut Buffers) -> Result<()> {
        ensure(buffers.left() >= size_of::<Record>(), EINVAL)?;
        let task = table::current()?;
        while buffers.left() >= size_of::<Record>()
            && let Some(info) = task.take_signal(self.wanted.get())
        {
            let mut record = Record {
                signal: info.signal,
                errno: info.errno,
                code: info.code,
                ..Record::default()
            };
            match info.code {
                SI_TIMER => (record.timer, record.overruns) = info.pair(),
                _ => (record.process, record.user) = info.pair(),
            }
            match info.signal == SIGCHLD && info.code > 0 {
                true => record.status = info.fields[1] as i32,
                false => (record.integer, record.pointer) = (info.fields[1] as i32, info.fields[1]),
            }
            buffers.put(record.as_bytes())?;
        }
        ensure(buffers.done() != 0, EAGAIN)
    }

    fn poll(&self) -> u32 {
        let pending =
            table::current().map_or(0, |task| task.pending.set() | task.process.pending.set());
        if pending & self.wanted.get() == 0 {
            0
        } else {
            READABLE
        }
    }

    fn queue(&self) -> Option<&WaitQueue> {
        Some(&self.queue)
    }
}
