//! The short poll before a sleep. Waking a sleeping core costs a hundred times a look at memory, so
//! a thread that expects news from another core looks for a while first: twice as long as news has
//! lately taken to come, or not at all once that is too long.

use crate::time;
use core::cell::Cell;
use core::time::Duration;
use rel4_sys::trap;

const LONGEST: Duration = Duration::from_micros(500);

pub struct Spin {
    /// In ticks, like `longest`.
    window: Cell<u64>,
    longest: u64,
}

impl Spin {
    pub fn new() -> Self {
        Self {
            window: Cell::new(0),
            longest: time::ticks_in(LONGEST),
        }
    }

    /// Polls `news` with the time, then calls `sleep`. Returns what that did, or false.
    #[inline]
    pub fn wait(
        &self,
        deadline: u64,
        news: impl Fn(u64) -> bool,
        sleep: impl FnOnce() -> bool,
    ) -> bool {
        let start = trap::ticks();
        let end = deadline.min(start + self.window.get());
        let mut now = start;
        while now < end {
            if news(now) {
                return false;
            }
            now = trap::ticks();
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
