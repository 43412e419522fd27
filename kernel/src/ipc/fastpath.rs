//! A call or a fault, and its reply, when the core can go straight to the thread that waits, itself or
//! through an operation.
//!
//! Each function gives up with `None` before it changes anything. Otherwise it has the effect that
//! the general path would have had, once the caller finishes the hand-over.

use super::endpoint::grant_reply;
use super::fault;
use super::operation::Bound;
use super::party::Party;
use super::transfer::{copy_message, store_report_of};
use crate::object::cap::{Cap, CapRights};
use crate::object::operation::Operation;
use crate::object::queue::WaitQueue;
use crate::object::reference::Ref;
use crate::object::thread::{Role, State, Thread};
use crate::object::waiter::{Object, Waiter};
use crate::scheduler::{self, HandOver, Scheduling, sleep};
use rel4_sys::extension::operation::Status;
use rel4_sys::fault::Fault;
use rel4_sys::object::Rights;

/// A party that waits, and for which a thread runs once the wait ends.
pub(super) trait Waiting: Party {
    fn may_hand_over(self, k: &impl Scheduling) -> Option<HandOver>;
    /// Ends the wait, and leaves that thread runnable but in no queue.
    fn end_wait(self, k: &impl Scheduling);
}

impl Waiting for Ref<Thread> {
    #[inline(always)]
    fn may_hand_over(self, k: &impl Scheduling) -> Option<HandOver> {
        scheduler::may_hand_over(k, self)
    }

    #[inline(always)]
    fn end_wait(self, _: &impl Scheduling) {
        self.state.set(State::Runnable);
    }
}

impl Waiting for Bound {
    #[inline(always)]
    fn may_hand_over(self, k: &impl Scheduling) -> Option<HandOver> {
        let owner = self.thread();
        require(owner.bound.get().is_some())?;
        require(owner.buffer.completions.get()?.is_empty())?;
        sleep::may_hand_over(k, owner)
    }

    #[inline(always)]
    fn end_wait(self, k: &impl Scheduling) {
        self.report(Status::Done);
        sleep::end_for_hand_over(k, self.thread(), self.operation.badge.get());
    }
}

#[inline(always)]
pub fn require(condition: bool) -> Option<()> {
    condition.then_some(())
}

/// How far a syscall has come.
pub enum Fast {
    Done(HandOver),
    /// It goes on in [`finish`], apart, so that a message between two threads keeps its few registers.
    Begun(Begun),
    /// A ReplyRecv whose server will not wait. Nothing has changed, and this is its endpoint.
    NoWait {
        endpoint: Ref<WaitQueue>,
        grant: bool,
    },
}

/// A syscall whose other side is an operation, or a thread that has faulted. Nothing has changed yet.
pub enum Begun {
    Call {
        server: Ref<Operation>,
        badge: usize,
    },
    Reply {
        client: Ref<Waiter>,
        endpoint: Ref<WaitQueue>,
        grant: bool,
    },
}

#[inline(always)]
pub fn call(k: &impl Scheduling, client: Ref<Thread>) -> Option<Fast> {
    let (endpoint, rights, badge) = named_endpoint(client)?;
    require(rights.allow(Rights::WRITE) && rights.allow_reply())?;
    match endpoint.waiters.first()?.object() {
        Object::Thread(server) => {
            let hand_over = take_receiver(k, client, server, server.state.get())?;
            deliver(k, client, server, badge);
            Some(Fast::Done(hand_over))
        }
        Object::Operation(server) => Some(Fast::Begun(Begun::Call { server, badge })),
    }
}

#[inline(always)]
pub fn reply_receive(k: &impl Scheduling, server: Ref<Thread>) -> Option<Fast> {
    let (endpoint, rights, _) = named_endpoint(server)?;
    let Cap::Reply { caller, .. } = server.own_slot(Role::Reply).cap() else {
        return None;
    };
    require(rights.allow(Rights::READ))?;
    let grant = rights.allow(Rights::GRANT);
    if endpoint.has_sender() || server.has_signal() {
        return Some(Fast::NoWait { endpoint, grant });
    }
    match caller.object() {
        Object::Thread(client) if client.fault.get().is_none() => {
            let hand_over = wait_again(k, server, client, endpoint, grant)?;
            deliver(k, server, client, 0);
            Some(Fast::Done(hand_over))
        }
        _ => Some(Fast::Begun(Begun::Reply {
            client: caller,
            endpoint,
            grant,
        })),
    }
}

#[inline(always)]
pub fn finish(k: &impl Scheduling, thread: Ref<Thread>, begun: Begun) -> Option<HandOver> {
    match begun {
        Begun::Call { server, badge } => {
            let (state, server) = (server.state.get(), Bound::waiting(server));
            let hand_over = take_receiver(k, thread, server, state)?;
            deliver(k, thread, server, badge);
            Some(hand_over)
        }
        Begun::Reply {
            client,
            endpoint,
            grant,
        } => match client.object() {
            Object::Operation(client) => {
                let client = Bound::waiting(client);
                let hand_over = wait_again(k, thread, client, endpoint, grant)?;
                deliver(k, thread, client, 0);
                Some(hand_over)
            }
            Object::Thread(faulted) => {
                let info = thread.info();
                require(fault::is_resumed_by(faulted, info))?;
                let hand_over = wait_again(k, thread, faulted, endpoint, grant)?;
                fault::apply_reply(thread, info, faulted);
                faulted.end_wait(k);
                Some(hand_over)
            }
        },
    }
}

/// Reports a fault of the current thread, whose pc is at the faulting instruction.
#[inline(always)]
pub fn raise(k: &impl Scheduling, thread: Ref<Thread>, fault: Fault) -> Option<HandOver> {
    #[inline(always)]
    fn report(
        k: &impl Scheduling,
        thread: Ref<Thread>,
        fault: Fault,
        (handler, state): (impl Waiting, State),
        badge: usize,
    ) -> Option<HandOver> {
        let hand_over = take_receiver(k, thread, handler, state)?;
        fault::record(thread, fault);
        handler.set_received(badge, store_report_of(fault, thread, handler));
        handler.end_wait(k);
        Some(hand_over)
    }

    require(k.options().fastpath)?;
    let (endpoint, _, badge) = fault::handler(thread)?;
    let first = endpoint.waiters.first()?;
    match first.object() {
        Object::Thread(handler) => report(k, thread, fault, (handler, first.state()), badge),
        Object::Operation(handler) => {
            let handler = (Bound::waiting(handler), first.state());
            report(k, thread, fault, handler, badge)
        }
    }
}

/// Takes the first of an endpoint's queue out of it, if that receives, and makes `client` wait for
/// its reply.
#[inline(always)]
fn take_receiver(
    k: &impl Scheduling,
    client: Ref<Thread>,
    first: impl Waiting,
    state: State,
) -> Option<HandOver> {
    let State::Receiving { grant, endpoint } = state else {
        return None;
    };
    let hand_over = first.may_hand_over(k)?;
    endpoint.waiters.remove_first(first.as_waiter());
    grant_reply(client, first, grant);
    Some(hand_over)
}

/// Uses up the server's right to answer `client`, and makes it wait on the endpoint.
#[inline(always)]
fn wait_again(
    k: &impl Scheduling,
    server: Ref<Thread>,
    client: impl Waiting,
    endpoint: Ref<WaitQueue>,
    grant: bool,
) -> Option<HandOver> {
    let hand_over = client.may_hand_over(k)?;
    endpoint.waiters.add(server.waiter());
    server.own_slot(Role::Reply).update(Cap::Null);
    client.as_waiter().reply_slot.set(None);
    server.state.set(State::Receiving { grant, endpoint });
    Some(hand_over)
}

/// The endpoint that the thread names, if its message has no capabilities.
#[inline(always)]
pub(super) fn named_endpoint(thread: Ref<Thread>) -> Option<(Ref<WaitQueue>, CapRights, usize)> {
    require(thread.context.info().caps() == 0)?;
    match thread.find(thread.context.argument(0))?.cap() {
        Cap::Endpoint {
            rights,
            endpoint,
            badge,
        } => Some((endpoint, rights, badge)),
        _ => None,
    }
}

#[inline(always)]
pub(super) fn deliver(
    k: &impl Scheduling,
    sender: Ref<Thread>,
    receiver: impl Waiting,
    badge: usize,
) {
    receiver.set_received(badge, copy_message(sender, receiver, sender.info()));
    receiver.end_wait(k);
}
