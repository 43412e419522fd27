//! Which status a process ends with when several of its threads exit, panic or fault at once.
//!
//! The first thread to begin decides it, and the others wait while that one prints its dump and
//! flushes its channels. It may hold any lock, so nothing here takes one or allocates.

use super::thread::Thread;
use super::{clock, facts};
use core::ptr;
use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use core::time::Duration;
use rel4_sys::extension::SleepFlags;
use rel4_sys::trap;

/// How long the others wait. The first thread may be starved, or need a lock that one of them holds.
const MAX_WAIT: Duration = Duration::from_secs(5);

static ENDING: Ending = Ending(AtomicUsize::new(0));

/// The address of the first thread's record, above a byte for its status. 0 until one begins.
struct Ending(AtomicUsize);

impl Ending {
    /// Returns whether `thread` is the first.
    fn begin(&self, thread: &Thread, status: u8) -> bool {
        let address = ptr::from_ref(thread).addr();
        let is_first = |word: usize| word == 0 || word >> u8::BITS == address;
        // The first thread can still fail on its way out, but cannot take a failure back.
        let replace = |word| {
            let replaces = is_first(word) && (word == 0 || status != 0);
            replaces.then_some(address << u8::BITS | usize::from(status))
        };
        let (Ok(word) | Err(word)) = self.0.fetch_update(Relaxed, Relaxed, replace);
        is_first(word)
    }

    fn status(&self) -> u8 {
        self.0.load(Relaxed) as u8
    }
}

/// Records that `thread` is about to end the process with `status`. Returns whether it is the first.
pub fn begin(thread: &Thread, status: u8) -> bool {
    ENDING.begin(thread, status)
}

/// The status to end the process with. A thread that [was not the first](begin) waits before it
/// gets it, and so normally ends with the process.
pub fn status(is_first: bool) -> u8 {
    if !is_first {
        let deadline = trap::ticks() + clock::ticks_in(MAX_WAIT);
        while trap::ticks() < deadline {
            // Unlike a yield, a sleep lets a first thread of lower priority run.
            if facts::has_extensions() {
                trap::sleep(0, SleepFlags::WAIT, deadline);
            }
            trap::yield_thread();
        }
    }
    ENDING.status()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_first_thread_changes_the_status_and_never_to_success() {
        let ending = Ending(AtomicUsize::new(0));
        let [first, second] = &[Thread::initial(), Thread::initial()];
        let begin = |thread, status| (ending.begin(thread, status), ending.status());
        assert_eq!(begin(first, 0), (true, 0));
        assert_eq!(begin(second, 3), (false, 0));
        assert_eq!(begin(first, 101), (true, 101));
        assert_eq!(begin(first, 0), (true, 101));
        assert_eq!(begin(second, 0), (false, 101));
    }
}
