//! What the event loop drives.
#![allow(unsafe_code)]

use super::Reactor;
use core::fmt::Arguments;
use uintr_rt::Sleep;

/// A queue that the thread shares with a peer. Sources are combined in pairs, so that the loop's
/// calls are inlined.
pub trait Source {
    /// Makes the source the thread's own, and spawns its tasks.
    ///
    /// # Safety
    /// As for [`Local::set`](crate::base::Local::set).
    unsafe fn start(&self, reactor: &Reactor);

    /// Finishes its work at the end of the thread, after all tasks have been dropped.
    fn stop(&self);

    /// Whether the loop may leave out all but [`flush`](Self::flush) and
    /// [`check_signals`](Self::check_signals). When this becomes false, the source calls
    /// [`Reactor::request_attention`], at its next flush at the latest.
    #[inline(always)]
    fn is_dormant(&self) -> bool {
        false
    }

    /// Whether a peer on another core could start on the first messages of a turn.
    #[inline(always)]
    fn wants_short_turn(&self) -> bool {
        false
    }

    /// Whether a larger batch would save kernel entries. This counts for more. A source that can be
    /// [dormant](Self::is_dormant) says so whenever it has something to flush.
    #[inline(always)]
    fn wants_long_turn(&self) -> bool {
        false
    }

    /// Shows the peer what the tasks have queued. The thread is `busy` if tasks are still ready.
    #[inline(always)]
    fn flush(&self, _reactor: &Reactor, _busy: bool) {}

    /// Takes in what the peer has published. `pending` is the mask of pending vectors, and the
    /// result has any more that the source has found out about.
    #[inline(always)]
    fn poll(&self, _pending: usize) -> usize {
        0
    }

    /// Whether [`poll`](Self::poll) would find anything. It only reads memory.
    #[inline(always)]
    fn has_events(&self) -> bool {
        false
    }

    /// Whether the next event is likely to come from another core.
    #[inline(always)]
    fn expects_remote(&self) -> bool {
        false
    }

    /// Does what it has left for the sleep, since the thread is going to poll first.
    #[inline(always)]
    fn before_polling(&self) {}

    /// Called now and then while the thread does not sleep. Returns whether a signal is known to be
    /// waiting in the kernel.
    #[inline(always)]
    fn check_signals(&self) -> bool {
        false
    }

    /// Asks the peer for a signal, and adds to what the sleep does. False if there are events already.
    fn prepare_sleep(&self, sleep: &mut Sleep) -> bool;

    #[inline(always)]
    fn end_sleep(&self) {}

    /// Says what it waits for, a line at a time, for the report of a stall.
    fn describe(&self, line: &mut dyn FnMut(Arguments));
}

impl<A: Source, B: Source> Source for (A, B) {
    unsafe fn start(&self, reactor: &Reactor) {
        // SAFETY: the caller's promise covers both.
        unsafe {
            self.0.start(reactor);
            self.1.start(reactor);
        }
    }

    /// In reverse, since a source may use those before it.
    fn stop(&self) {
        self.1.stop();
        self.0.stop();
    }

    #[inline(always)]
    fn is_dormant(&self) -> bool {
        self.0.is_dormant() && self.1.is_dormant()
    }

    #[inline(always)]
    fn wants_short_turn(&self) -> bool {
        self.0.wants_short_turn() || self.1.wants_short_turn()
    }

    #[inline(always)]
    fn wants_long_turn(&self) -> bool {
        self.0.wants_long_turn() || self.1.wants_long_turn()
    }

    #[inline(always)]
    fn flush(&self, reactor: &Reactor, busy: bool) {
        self.0.flush(reactor, busy);
        self.1.flush(reactor, busy);
    }

    #[inline(always)]
    fn poll(&self, pending: usize) -> usize {
        self.0.poll(pending) | self.1.poll(pending)
    }

    #[inline(always)]
    fn has_events(&self) -> bool {
        self.0.has_events() || self.1.has_events()
    }

    #[inline(always)]
    fn expects_remote(&self) -> bool {
        self.0.expects_remote() || self.1.expects_remote()
    }

    #[inline(always)]
    fn before_polling(&self) {
        self.0.before_polling();
        self.1.before_polling();
    }

    #[inline(always)]
    fn check_signals(&self) -> bool {
        self.0.check_signals() | self.1.check_signals()
    }

    #[inline(always)]
    fn prepare_sleep(&self, sleep: &mut Sleep) -> bool {
        self.0.prepare_sleep(sleep) && self.1.prepare_sleep(sleep)
    }

    #[inline(always)]
    fn end_sleep(&self) {
        self.0.end_sleep();
        self.1.end_sleep();
    }

    fn describe(&self, line: &mut dyn FnMut(Arguments)) {
        self.0.describe(line);
        self.1.describe(line);
    }
}

impl<S: Source> Source for Option<S> {
    unsafe fn start(&self, reactor: &Reactor) {
        if let Some(source) = self {
            // SAFETY: the caller's promise covers the content.
            unsafe { source.start(reactor) };
        }
    }

    fn stop(&self) {
        self.iter().for_each(S::stop);
    }

    #[inline(always)]
    fn is_dormant(&self) -> bool {
        self.as_ref().is_none_or(S::is_dormant)
    }

    #[inline(always)]
    fn wants_short_turn(&self) -> bool {
        self.as_ref().is_some_and(S::wants_short_turn)
    }

    #[inline(always)]
    fn wants_long_turn(&self) -> bool {
        self.as_ref().is_some_and(S::wants_long_turn)
    }

    #[inline(always)]
    fn flush(&self, reactor: &Reactor, busy: bool) {
        if let Some(source) = self {
            source.flush(reactor, busy);
        }
    }

    #[inline(always)]
    fn poll(&self, pending: usize) -> usize {
        self.as_ref().map_or(0, |source| source.poll(pending))
    }

    #[inline(always)]
    fn has_events(&self) -> bool {
        self.as_ref().is_some_and(S::has_events)
    }

    #[inline(always)]
    fn expects_remote(&self) -> bool {
        self.as_ref().is_some_and(S::expects_remote)
    }

    #[inline(always)]
    fn before_polling(&self) {
        self.iter().for_each(S::before_polling);
    }

    #[inline(always)]
    fn check_signals(&self) -> bool {
        self.as_ref().is_some_and(S::check_signals)
    }

    #[inline(always)]
    fn prepare_sleep(&self, sleep: &mut Sleep) -> bool {
        (self.as_ref()).is_none_or(|source| source.prepare_sleep(sleep))
    }

    #[inline(always)]
    fn end_sleep(&self) {
        if let Some(source) = self {
            source.end_sleep();
        }
    }

    fn describe(&self, line: &mut dyn FnMut(Arguments)) {
        self.iter().for_each(|source| source.describe(line));
    }
}
