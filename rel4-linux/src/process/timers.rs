//! Timers that send a signal: those of `setitimer` and of `timer_create`.

use super::{Process, table};
use crate::abi::*;
use crate::base::clock::{self, Background, Schedule};
use alloc::rc::{Rc, Weak};
use core::cell::Cell;

/// A timer's task keeps every program from its core. So it runs no more often than this, and with many
/// timers each gets a further `SPACING`. The expirations in between count as overruns.
const SHORTEST_PERIOD: u64 = 1_000_000;
const SPACING: u64 = 200_000;

rel4::thread_local! {
    /// Each task of a timer holds a clone.
    static RUNNING: Rc<()> = Rc::new(());
}

#[derive(Clone)]
pub enum Clock {
    SinceBoot,
    Date,
    Process(Weak<Process>),
    Thread(u32),
}

impl Clock {
    pub fn now(&self) -> u64 {
        match self {
            Self::SinceBoot => clock::now(),
            Self::Date => clock::boot_date() + clock::now(),
            Self::Process(process) => process.upgrade().map_or(0, |process| process.cpu_time()),
            Self::Thread(id) => table::task(*id).map_or(0, |task| task.cpu_time()),
        }
    }

    /// The earliest deadline at which it can show `time`.
    pub fn deadline_for(&self, time: u64) -> u64 {
        clock::after(time.saturating_sub(self.now()))
    }
}

struct State {
    clock: Clock,
    schedule: Cell<Schedule>,
    overruns: Cell<u32>,
    /// The signal, and the thread that it is for. With none, the timer only counts.
    signal: Option<(SigInfo, Option<u32>)>,
    process: Weak<Process>,
}

pub struct SignalTimer {
    state: Rc<State>,
    task: Background,
}

impl State {
    /// Sends the signal if the timer is due.
    fn check(&self) -> Option<()> {
        let mut schedule = self.schedule.get();
        let count = u32::try_from(schedule.advance(self.clock.now())).unwrap_or(u32::MAX);
        self.schedule.set(schedule);
        let (mut info, thread) = self.signal.filter(|_| count != 0)?;
        let (process, task) = (
            self.process.upgrade()?,
            thread.map(table::task).transpose().ok()?,
        );
        if info.code == SI_TIMER {
            let pending = task.as_ref().map_or(&process.pending, |task| &task.pending);
            let (id, _) = info.pair();
            let added = pending.add_overruns(id, count);
            self.overruns.set(added.unwrap_or(count - 1));
            if added.is_some() {
                return None;
            }
            info = SigInfo::with_pair(info.signal, SI_TIMER, (id, count - 1), info.fields[1]);
        }
        process.send(task.as_deref(), info).ok()
    }

    async fn run(self: Rc<Self>) {
        // A clock of CPU time may stand still.
        let is_steady = matches!(self.clock, Clock::SinceBoot | Clock::Date);
        let (mut earliest, running) = (0, RUNNING.with(Rc::clone));
        while let Some(next) = self.schedule.get().next {
            clock::sleep_until(self.clock.deadline_for(next).max(earliest)).await;
            self.check();
            let shortest = if is_steady {
                SHORTEST_PERIOD
            } else {
                4 * SHORTEST_PERIOD
            };
            earliest = clock::after(shortest.max(Rc::strong_count(&running) as u64 * SPACING));
        }
    }
}

impl SignalTimer {
    pub fn new(
        process: &Rc<Process>,
        clock: Clock,
        signal: Option<(SigInfo, Option<u32>)>,
    ) -> Self {
        let state = State {
            clock,
            schedule: Cell::default(),
            overruns: Cell::new(0),
            signal,
            process: Rc::downgrade(process),
        };
        Self {
            state: Rc::new(state),
            task: Background::default(),
        }
    }

    pub fn now(&self) -> u64 {
        self.state.clock.now()
    }

    pub fn overruns(&self) -> u32 {
        self.state.overruns.get()
    }

    /// Its period, and the time that is left.
    pub fn report(&self) -> [u64; 2] {
        self.state.check();
        self.state.schedule.get().report(self.now())
    }

    pub fn set(&self, schedule: Schedule) {
        self.state.schedule.set(schedule);
        match schedule.next.and(self.state.signal) {
            Some(_) => self.task.start(self.state.clone().run()),
            None => self.task.stop(),
        }
    }
}
