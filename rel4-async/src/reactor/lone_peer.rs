//! A shorter loop for a thread whose only peer is on its own core. The two then take turns, so each
//! message costs a whole round of the loop.

use super::{Reactor, Source, vectors};
use crate::base::{clock, facts};
use rel4_sys::extension::{NO_DEADLINE, SleepFlags};
use rel4_sys::trap;

/// A source that can have one such peer.
pub trait Peers: Source {
    /// The peer, if it is the only one and has just been polled. The source calls
    /// [`Reactor::request_attention`] as soon as it needs more than [`LonePeer`] does.
    fn lone_peer(&self) -> Option<impl LonePeer>;
}

/// A peer that signals [`WATCHED`](vectors::WATCHED), and is signalled through a notification.
///
/// It cannot run while this thread does, so it is not told each time that this thread wakes.
pub trait LonePeer {
    /// Asks for a signal. False if there are events, or if the general loop has work to do.
    fn prepare_sleep(&self) -> bool;

    /// Shows the peer what the tasks have queued. Returns the notification to signal, or 0.
    fn publish(&self) -> usize;

    /// Takes in what the peer has published.
    fn poll(&self);

    /// Tells the peer that this thread is awake, which the source's own functions count on.
    fn go_online(&self);
}

impl Reactor {
    /// Whether a sleep needs nothing but the `Sleep` call, which then returns the vectors.
    #[inline]
    pub(super) fn sleeps_plainly(&self) -> bool {
        self.receiver.look_enters_kernel()
            && facts::has_extensions()
            && self.hand_over.get().is_none()
            && !self.expects_remote_wake()
    }
}

// Like the general loop, it starts a page.
#[cfg(target_os = "none")]
core::arch::global_asm!(
    ".pushsection .text.rel4_lone_peer, \"ax\"",
    ".balign 4096",
    ".popsection"
);

/// Runs turns for as long as each can end in a sleep. It returns before the last one's flush, with
/// whether tasks are still ready. `dispatch` is for the vectors of any other wake-up than the peer's.
#[inline(never)]
#[cfg_attr(target_os = "none", unsafe(link_section = ".text.rel4_lone_peer"))]
pub(super) fn take_turns(
    reactor: &Reactor,
    dormant: &impl Source,
    peer: impl LonePeer,
    dispatch: impl Fn(usize),
) -> bool {
    let executor = &reactor.executor;
    let busy = executor.run_turns(
        #[inline(always)]
        || {
            // A source wants a long turn whenever it has something to flush.
            !dormant.wants_long_turn()
                && !reactor.needs_attention.get()
                && !reactor.receiver.has_pending()
                && peer.prepare_sleep()
        },
        #[inline(always)]
        || {
            let deadline = (executor.next_deadline()).map_or(NO_DEADLINE, clock::ticks_at);
            reactor.sleeps.update(|sleeps| sleeps + 1);
            // Publishing comes last, so that no way out leaves a signal unsent.
            let pending = trap::sleep(peer.publish(), SleepFlags::WAIT, deadline);
            if pending == vectors::WATCHED.bit() {
                peer.poll();
            } else {
                core::hint::cold_path();
                peer.go_online();
                dispatch(pending);
            }
        },
    );
    peer.go_online();
    busy
}
