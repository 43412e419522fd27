//! The [fast path](super::fastpath) of threads with the ABI of MCS: a call to a passive server of the same
//! core, and its reply. One scheduling context runs throughout, so the core's account and timer stay as they are.

use super::donation;
use super::endpoint::grant_reply;
use super::fastpath::{deliver, named_endpoint, require};
use crate::object::cap::Cap;
use crate::object::reference::Ref;
use crate::object::sched_context::SchedContext;
use crate::object::thread::{State, Thread, Worker};
use crate::object::waiter::Object;
use crate::scheduler::{self, HandOver, Scheduling, binding};
use rel4_sys::object::Rights;

#[inline(always)]
pub fn call(k: &impl Scheduling, client: Ref<Thread>) -> Option<HandOver> {
    let (endpoint, rights, badge) = named_endpoint(client)?;
    require(rights.allow(Rights::WRITE) && rights.allow_reply())?;
    let Object::Thread(server) = endpoint.waiters.first()?.object() else {
        return None;
    };
    require(matches!(server.state.get(), State::Receiving { .. }))?;
    require(server.mcs.reply_object.get().is_some())?;
    let (context, hand_over) = may_pass(k, client, server)?;

    endpoint.waiters.remove_first(server.waiter());
    grant_reply(client, server, true);
    donation::record_loan(client, context);
    binding::pass(context, client, server);
    deliver(k, client, server, badge);
    Some(hand_over)
}

#[inline(always)]
pub fn reply_receive(k: &impl Scheduling, server: Ref<Thread>) -> Option<HandOver> {
    let (endpoint, rights, _) = named_endpoint(server)?;
    require(rights.allow(Rights::READ) && !endpoint.has_sender() && !server.has_signal())?;
    let Cap::ReplyObject { object, .. } = server.find(server.context.reply_cptr())?.cap() else {
        return None;
    };
    let Cap::Reply { caller, .. } = object.cap() else {
        return None;
    };
    let Object::Thread(client) = caller.object() else {
        return None;
    };
    require(client.fault.get().is_none() && server.mcs.reply_object.get().is_none())?;
    let (context, hand_over) = may_pass(k, server, client)?;
    require(context.last_lender.get() == Some(client))?;

    caller.reply_slot.set(None);
    server.reserve_reply_object(object);
    endpoint.waiters.add(server.waiter());
    server.state.set(State::Receiving {
        grant: true,
        endpoint,
    });
    donation::end_loan(client);
    binding::pass(context, server, client);
    deliver(k, server, client, 0);
    Some(hand_over)
}

/// The current thread's own context, if `next` has none, would run next with it, and needs no move or worker.
#[inline(always)]
fn may_pass(
    k: &impl Scheduling,
    current: Ref<Thread>,
    next: Ref<Thread>,
) -> Option<(Ref<SchedContext>, HandOver)> {
    let context = current.mcs.own_context()?;
    require(
        next.mcs.sched_context.get().is_none() && usize::from(context.core.get()) == next.core(),
    )?;
    require(next.buffer.worker.get() == Worker::Unqueued)?;
    Some((context, scheduler::would_run_next(k, next)?))
}
