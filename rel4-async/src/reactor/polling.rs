//! The short poll before a sleep. Waking a sleeping core costs a hundred times a look at memory, so
//! a thread that expects an event from another core looks for a while first: twice as long as events have
//! lately taken to come, or not at all once that is too long.
//!
//! Under a hypervisor the peer's core may be unable to run until this one sleeps, and then the
//! event always comes just after the poll. So polls that keep failing are left out more and more often.

use crate::base::clock;
use core::cell::Cell;
use core::time::Duration;
use rel4_sys::trap;

const LONGEST: Duration = Duration::from_micros(500);
const MOST_SKIPS: u8 = 127;

pub struct Polling {
    /// In ticks, like `longest`.
    window: Cell<u64>,
    longest: u64,
    /// How many polls are still to be left out, and how many after the next that fails.
    skips: Cell<u8>,
    penalty: Cell<u8>,
}

impl Polling {
    pub fn new() -> Self {
        Self {
            window: Cell::new(0),
            longest: clock::ticks_in(LONGEST),
            skips: Cell::new(0),
            penalty: Cell::new(0),
        }
    }

    /// Polls `has_events` with the time, then calls `sleep`. Returns what that did, or false.
    #[inline]
    pub fn wait(
        &self,
        deadline: u64,
        has_events: impl Fn(u64) -> bool,
        sleep: impl FnOnce() -> bool,
    ) -> bool {
        let start = trap::ticks();
        if let Some(skips) = self.skips.get().checked_sub(1) {
            self.skips.set(skips);
        } else if self.window.get() != 0 {
            let end = deadline.min(start + self.window.get());
            let mut now = start;
            while now < end {
                if has_events(now) {
                    self.penalty.update(|penalty| penalty / 2);
                    return false;
                }
                now = trap::ticks();
            }
            let next = MOST_SKIPS.min(2 * self.penalty.get() + 1);
            self.skips.set(self.penalty.replace(next));
        }
        let slept = sleep();
        let now = trap::ticks();
        self.window.set(match now - start {
            waited if waited < self.longest && now < deadline => {
                (2 * waited).max(self.window.get()).min(self.longest)
            }
            _ => self.window.get() / 2,
        });
        slept
    }
}
