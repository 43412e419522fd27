//! The names that a thread serves or waits for, and what to say when something is wrong with one.

use super::Mailbox;
use crate::base::explain;
use crate::channel::Inbox;
use crate::protocol::handle::is_generated;
use crate::protocol::{self, Id};
use crate::sync::Permits;
use crate::{Error, Resource, Result, reactor};
use alloc::collections::{BTreeMap, BTreeSet};
use alloc::rc::{Rc, Weak};
use core::any::{Any, TypeId};
use core::cell::{Cell, RefCell};
use core::fmt::{self, Arguments};
use slab::Slab;

/// A server of this thread: where its requests go, and the name that it listens under.
#[derive(Clone, Default)]
pub struct Listener {
    /// It is dangling if the server has been dropped.
    pub inbox: Weak<Inbox>,
    pub name: Rc<str>,
}

pub struct Names {
    pub listeners: RefCell<BTreeMap<Id, Listener>>,
    /// What the servers without a name have in common, by the type that they serve.
    pub common: RefCell<BTreeMap<TypeId, Weak<dyn Any>>>,
    /// The tasks that wait for a server to listen, and the names that they want.
    connecting: Permits,
    awaited: RefCell<Slab<Rc<str>>>,
    listens_seen: Cell<usize>,
}

impl Names {
    pub fn new() -> Self {
        Self {
            listeners: RefCell::default(),
            common: RefCell::default(),
            connecting: Permits::new(0),
            awaited: RefCell::default(),
            listens_seen: Cell::new(0),
        }
    }

    pub fn listener(&self, id: Id) -> Listener {
        (self.listeners.borrow().get(&id).cloned()).unwrap_or_default()
    }

    pub fn note_listens(&self, listens: usize) {
        if self.listens_seen.replace(listens) != listens {
            self.connecting.give_to_all();
        }
    }

    pub fn describe(&self, line: &mut dyn FnMut(Arguments)) {
        let awaited = self.awaited.borrow();
        for name in BTreeSet::from_iter(awaited.iter().map(|(_, name)| name)) {
            line(format_args!("{}", NoServer(name)));
        }
    }
}

/// The calling thread's mailbox, for a request about the server `name`.
#[track_caller]
pub fn mailbox_for(name: &str) -> Result<&'static Mailbox> {
    protocol::check_name(name)?;
    reactor::current();
    Mailbox::current().ok_or(Error::Denied)
}

/// The server's name for a log or a report, where a generated one would mean nothing.
pub fn readable(name: &str) -> &str {
    if is_generated(name) {
        "a client that was passed on"
    } else {
        name
    }
}

/// Logs why `action` has failed for the server `name`. `permission` is the method of
/// `process::Builder` that allows it.
#[cold]
pub fn warn(action: &str, name: &str, permission: &str, error: &Error) {
    let name = readable(name);
    match error {
        Error::Denied => explain::warn(format_args!(
            "cannot {action} `{name}`: its parent must start it with `.{permission}({name:?})`"
        )),
        Error::OutOf(resource @ (Resource::Memory | Resource::Slots)) => {
            explain::warn(format_args!(
                "cannot {action} `{name}`: out of {resource}, here or in the root, which owns all channels"
            ))
        }
        _ => explain::warn(format_args!("cannot {action} `{name}`: {error}")),
    }
}

#[cold]
pub fn warn_of_refusal(error: &Error) {
    explain::warn(format_args!("a client was turned away: {error}"));
}

/// Says that nobody listens under this name.
struct NoServer<'a>(pub &'a str);

impl fmt::Display for NoServer<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = self.0;
        write!(
            f,
            "no server listens as `{name}`: check the name, and that its server is started"
        )
    }
}

/// A connect that has found no server. Meanwhile the report of a stall has the name, and if a time-out
/// drops this, so has the log.
pub struct Awaited {
    names: &'static Names,
    key: usize,
    pub is_over: bool,
}

impl Awaited {
    pub fn new(mailbox: &'static Mailbox, name: Rc<str>) -> Self {
        Self {
            names: &mailbox.names,
            key: mailbox.names.awaited.borrow_mut().insert(name),
            is_over: false,
        }
    }

    /// Waits until a server may have started to listen.
    pub async fn next_listener(&self) {
        let label = &"a server to listen under the name";
        _ = self.names.connecting.take(label).await;
    }
}

impl Drop for Awaited {
    fn drop(&mut self) {
        let name = self.names.awaited.borrow_mut().remove(self.key);
        if !self.is_over {
            explain::warn(format_args!("gave up connecting: {}", NoServer(&name)));
        }
    }
}
