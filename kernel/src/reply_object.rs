//! The reply objects of MCS.
//!
//! A reply object is one slot. It is empty, names the thread that last began to receive with it, or
//! holds the right to answer a call, as a thread's own reply slot does without MCS.

use crate::ipc::{self, Ipc, Party, donation};
use crate::object::cap::Cap;
use crate::object::reference::Ref;
use crate::object::slot::Slot;
use crate::object::thread::{State, Thread};
use crate::object::waiter::Object;
use crate::threads;

/// Sets the object that gets the right to answer what the current thread is about to receive.
pub fn receive_with(k: &impl Ipc, receiver: Ref<Thread>, object: Option<Ref<Slot>>) {
    forget(receiver);
    if let Some(object) = object {
        empty(k, object);
        receiver.reserve_reply_object(object);
    }
}

/// Parts a thread from the object of its latest receive.
pub fn forget(receiver: Ref<Thread>) {
    (receiver.mcs.reply_object.take()).inspect(|object| object.update(Cap::Null));
}

/// Answers the object's call, if it has one. `grant` is whether the answer may carry capabilities.
pub fn reply(k: &impl Ipc, sender: impl Party, object: Ref<Slot>, grant: bool) {
    if let Cap::Reply { caller, .. } = object.cap() {
        object.update(Cap::Reply { grant, caller });
        ipc::reply(k, sender, object);
    }
}

/// Ends an object whose last capability is gone. Its caller gets back the time that it has lent.
pub fn destroy(k: &impl Ipc, object: Ref<Slot>) {
    if let Cap::Reply { caller, .. } = object.cap()
        && let Object::Thread(caller) = caller.object()
    {
        donation::give_back(k, caller);
    }
    empty(k, object);
}

/// Stops the thread that waits on the object, to receive or for a reply.
fn empty(k: &impl Ipc, object: Ref<Slot>) {
    match object.cap() {
        Cap::Receiver(receiver) => {
            forget(receiver);
            if matches!(receiver.state.get(), State::Receiving { .. }) {
                threads::suspend(k, receiver);
            }
        }
        Cap::Reply { caller, .. } => match caller.object() {
            Object::Thread(caller) => threads::suspend(k, caller),
            Object::Operation(_) => ipc::drop_reply(k, object),
        },
        _ => {}
    }
}
