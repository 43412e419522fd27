//! The clocks, in nanoseconds.

use crate::abi::Timespec;
use core::cell::Cell;
use rel4::task::JoinHandle;
use rel4::time::{self, Duration, Instant, SystemTime, UNIX_EPOCH};

/// The unit of `times` and of `/proc`.
pub const NANOS_PER_TICK: u64 = 10_000_000;

rel4::thread_local! {
    static BOOT_DATE: u64 = {
        let date = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        (date.as_nanos() as u64).saturating_sub(now())
    };
}

/// The time since the machine's start. Every deadline is on this clock.
#[inline]
pub fn now() -> u64 {
    Instant::now().since_boot().as_nanos() as u64
}

/// What the date is ahead of [`now`]. Nothing changes it.
#[inline]
pub fn boot_date() -> u64 {
    BOOT_DATE.with(|date| *date)
}

#[inline]
pub fn date() -> Timespec {
    Timespec::from_nanos(boot_date() + now())
}

pub fn after(nanos: u64) -> u64 {
    now().saturating_add(nanos)
}

pub fn sleep_until(deadline: u64) -> impl Future<Output = ()> + Unpin {
    time::sleep(Duration::from_nanos(deadline.saturating_sub(now())))
}

/// A task that ends when this is dropped, or given another.
#[derive(Default)]
pub struct Background(Cell<Option<JoinHandle<()>>>);

impl Background {
    pub fn start(&self, future: impl Future<Output = ()> + 'static) {
        self.stop();
        self.0.set(Some(rel4::spawn(future)));
    }

    pub fn stop(&self) {
        self.0.take().inspect(|task| task.abort());
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        self.stop();
    }
}

/// When a timer is next due, on its own clock, and its period.
#[derive(Clone, Copy, Default)]
pub struct Schedule {
    pub next: Option<u64>,
    pub period: u64,
}

impl Schedule {
    /// Moves past `now`, and returns how often it was due.
    pub fn advance(&mut self, now: u64) -> u64 {
        let Some(next) = self.next.filter(|&next| next <= now) else {
            return 0;
        };
        let count = (now - next).checked_div(self.period).unwrap_or(0) + 1;
        self.next = (self.period != 0).then(|| next.saturating_add(count * self.period));
        count
    }

    /// The period and the time that is left, as the syscalls give them.
    pub fn report(self, now: u64) -> [u64; 2] {
        // Zero would say that it is off.
        let left = (self.next).map_or(0, |next| next.saturating_sub(now).max(1000));
        [self.period, left]
    }
}
