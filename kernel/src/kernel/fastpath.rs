//! Handing the core straight to a waiting thread, with no visit to the scheduler: a call, its
//! reply, and a Sleep that wakes a sleeper.
//!
//! Each function gives up with `None` before it changes anything, and otherwise has the effect
//! that the general path would have had.

use super::Kernel;
use super::ipc::{copy_message, grant_reply};
use super::sleep::peer_of;
use crate::machine::hart;
use crate::object::cap::{Cap, CapRights};
use crate::object::context::register::{A0, A1, A2};
use crate::object::queue::WaitQueue;
use crate::object::ready::Rank;
use crate::object::reference::Ref;
use crate::object::thread::{Role, State, Thread, Worker};
use rel4_sys::extension::{NO_DEADLINE, SleepFlags};
use rel4_sys::object::Rights;

#[inline(always)]
fn require(condition: bool) -> Option<()> {
    condition.then_some(())
}

impl Kernel {
    #[inline(always)]
    pub(super) fn fast_call(&self, client: Ref<Thread>) -> Option<()> {
        let (endpoint, rights, badge) = self.fast_endpoint(client)?;
        require(rights.allow(Rights::WRITE) && rights.allow_reply())?;
        let server = endpoint.threads.first()?;
        let State::Receiving { grant, .. } = server.state.get() else {
            return None;
        };
        require(self.would_run_next(server))?;

        endpoint.threads.remove(server);
        grant_reply(client, server, grant);
        self.hand_over(client, server, badge);
        Some(())
    }

    #[inline(always)]
    pub(super) fn fast_reply_receive(&self, server: Ref<Thread>) -> Option<()> {
        let (endpoint, rights, _) = self.fast_endpoint(server)?;
        let reply = server.slot(Role::Reply);
        let Cap::Reply { caller: client, .. } = reply.cap() else {
            return None;
        };
        let is_sending = |first: Ref<Thread>| matches!(first.state.get(), State::Sending { .. });
        require(rights.allow(Rights::READ) && client.fault.get().is_none())?;
        require(!endpoint.threads.first().is_some_and(is_sending))?;
        require(!server.bound.get().is_some_and(|bound| bound.is_signalled()))?;
        require(self.would_run_next(client))?;

        reply.update(Cap::Null);
        client.answered_from.set(None);
        let grant = rights.allow(Rights::GRANT);
        server.state.set(State::Receiving { grant, endpoint });
        endpoint.threads.push_back(server);
        self.hand_over(server, client, 0);
        Some(())
    }

    /// A Sleep that only signals and waits, whose peer sleeps too. Neither may be in VS-mode.
    #[inline(always)]
    pub(super) fn fast_sleep(&self, thread: Ref<Thread>) -> Option<()> {
        let (context, buffer) = (&thread.context, &thread.buffer);
        require(self.options().fastpath && self.options().extensions)?;
        require(context.get(A1) == SleepFlags::WAIT.bits())?;
        require(buffer.worker.get() == Worker::Unqueued && !buffer.answered.get())?;
        require(!thread.bound.get().is_some_and(|bound| bound.is_signalled()))?;
        let (notification, badge) = peer_of(thread)?;
        let peer = notification.bound.get()?;
        require(matches!(peer.state.get(), State::Sleeping) && self.would_run_next(peer))?;
        require(thread.file.get().is_none() && peer.file.get().is_none())?;

        let deadline = context.get(A2) as u64;
        if deadline != NO_DEADLINE {
            require(deadline > hart::now())?;
            self.set_alarm(thread, deadline);
        }
        thread.state.set(State::Sleeping);
        self.core.deadlines.remove(peer);
        peer.context.set(A0, badge);
        peer.state.set(State::Runnable);
        self.switch_to(peer);
        Some(())
    }

    /// The endpoint that the thread names, if its message has no capabilities.
    #[inline(always)]
    fn fast_endpoint(&self, thread: Ref<Thread>) -> Option<(Ref<WaitQueue>, CapRights, usize)> {
        require(self.options().fastpath && thread.context.info().caps() == 0)?;
        match thread.find(thread.context.get(A0))?.cap() {
            Cap::Endpoint {
                rights,
                endpoint,
                badge,
            } => Some((endpoint, rights, badge)),
            _ => None,
        }
    }

    #[inline(always)]
    fn would_run_next(&self, thread: Ref<Thread>) -> bool {
        thread.core.get() == self.core.index()
            && Rank::of(thread) >= self.core.ready.top()
            && self.core.workers.is_empty()
    }

    #[inline(always)]
    fn hand_over(&self, sender: Ref<Thread>, receiver: Ref<Thread>, badge: usize) {
        receiver
            .context
            .receive(badge, copy_message(sender, receiver));
        receiver.state.set(State::Runnable);
        self.switch_to(receiver);
    }
}
