//! The messages that have passed through a channel's rings, for a trace.

use super::Side;
use super::end::Channel;
use super::wire::{Entry, Envelope};
use rel4_sys::tool::trace::Kind;

/// A message that this end has queued or taken, or its closing.
pub struct Progress<'a> {
    pub kind: Kind,
    pub channel: u64,
    pub server: &'a str,
    pub token: usize,
    pub label: u32,
}

impl Channel {
    /// Visits the messages since the last call. That was before the last flush, so the peer has had
    /// no room to overwrite them.
    pub(super) fn take_progress(&self, visit: &mut impl FnMut(Progress)) {
        let (popped, pushed) = (self.incoming.popped(), self.outgoing.pushed());
        let (first_taken, first_queued, was_closed) =
            self.traced.replace((popped, pushed, self.is_closed()));
        let (taken, queued, closed) = match self.side() {
            Side::Client => (Kind::ReplyReceived, Kind::CallSent, Kind::ClientClosed),
            Side::Server => (Kind::CallReceived, Kind::ReplySent, Kind::ServerClosed),
        };
        let progress = |kind, token, label| Progress {
            kind,
            channel: self.id,
            server: self.link.server(),
            token,
            label,
        };
        let mut report = |kind, entry: &Entry| {
            if let Ok(Envelope { token, header }) = Envelope::of(entry) {
                visit(progress(kind, token, header.label()));
            }
        };
        (first_taken..popped).for_each(|at| report(taken, self.incoming.entry(at)));
        (first_queued..pushed).for_each(|at| report(queued, self.outgoing.entry(at)));
        // A message may still be taken or queued after the closing, and its call must end too.
        let has_messages = (first_taken, first_queued) != (popped, pushed);
        if self.is_closed() && (!was_closed || has_messages) {
            visit(progress(closed, 0, 0));
        }
    }
}
