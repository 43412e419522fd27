//! The short poll before a sleep. Waking a sleeping core costs a hundred times a look at memory, so
//! a thread that expects an event from another core looks for a while first: twice as long as events have
//! lately taken to come, or not at all once that is too long.
//!
//! Under a hypervisor two cores may take turns on one host CPU. The event then comes only after the
//! poll, or while the host has stopped it, so polls that fail in either way are left out more and more
//! often.

use crate::base::clock;
use core::cell::Cell;
use core::time::Duration;
use rel4_sys::trap;

const LONGEST: Duration = Duration::from_micros(500);
const MOST_SKIPS: u8 = 127;
/// Two looks that lie further apart than this show that the core was stopped between them.
const STOPPED: Duration = Duration::from_micros(8);

pub struct Polling {
    /// In ticks, like `longest` and `stopped`.
    window: Cell<u64>,
    longest: u64,
    stopped: u64,
    /// How many polls are still to be left out, and how many after the next that fails.
    skips: Cell<u8>,
    penalty: Cell<u8>,
}

impl Polling {
    pub fn new() -> Self {
        Self {
            window: Cell::new(0),
            longest: clock::ticks_in(LONGEST),
            stopped: clock::ticks_in(STOPPED),
            skips: Cell::new(0),
            penalty: Cell::new(0),
        }
    }

    /// Whether the next wait goes straight to its sleep, because polls have failed.
    #[inline]
    pub fn skips_next(&self) -> bool {
        self.skips.get() != 0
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
            let (mut now, mut was_stopped) = (start, false);
            while now < end {
                if has_events(now) {
                    match was_stopped {
                        true => self.fail(),
                        false if now != start => self.penalty.update(|penalty| penalty / 2),
                        false => {}
                    }
                    return false;
                }
                let before = core::mem::replace(&mut now, trap::ticks());
                was_stopped = now - before > self.stopped;
            }
            self.fail();
        }
        let slept = sleep();
        let now = trap::ticks();
        self.window.set(match now - start {
            waited if waited < self.longest && now < deadline => {
                // One long wait must not make every poll that fails after it a long one.
                let shorter = self.window.get() - self.window.get() / 8;
                (2 * waited).max(shorter).min(self.longest)
            }
            _ => self.window.get() / 2,
        });
        slept
    }

    #[cold]
    fn fail(&self) {
        let next = MOST_SKIPS.min(2 * self.penalty.get() + 1);
        self.skips.set(self.penalty.replace(next));
    }
}
