//! What a message carries that only the channel's maker can move between processes.

use super::Side;
use super::end::Channel;
use alloc::rc::Rc;
use core::fmt;
use core::num::NonZeroU16;

/// [Shared memory](crate::ipc::SharedMemory) on its way through a channel, as part of a
/// [`Message`](super::Message). It keeps the memory until it is accepted or dropped.
pub struct Transfer {
    pub(crate) channel: Rc<Channel>,
    pub(crate) sender: Side,
    /// Its number among the sender's, until it has been sent.
    pub(crate) ticket: Option<NonZeroU16>,
}

impl Drop for Transfer {
    fn drop(&mut self) {
        if let Some(ticket) = self.ticket {
            self.channel.link.discard(self.sender, ticket);
        }
    }
}

impl fmt::Debug for Transfer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Transfer").finish_non_exhaustive()
    }
}
