//! The serving end.

use super::Mailbox;
use super::handle::{self, Handle, Permit};
use super::names::{self, Listener};
use crate::channel::{Channels, Inbox, Message, Options, Request, Settings};
use crate::protocol::handle::generated_name;
use crate::protocol::{self, HandleRequest, Id};
use crate::reactor::{self, Source};
use crate::{Error, Result};
use alloc::rc::{Rc, Weak};
use core::any::{Any, TypeId};

/// Receives the requests of every client that connects to its name, taking the clients in turn.
///
/// Dropping it frees the name and closes its channels.
pub struct Server {
    id: Id,
    pub(crate) inbox: Rc<Inbox>,
}

impl Server {
    /// Listens under `name`. A child process needs its parent's [permission](crate::process::Builder::serves).
    pub fn listen(name: &str) -> Result<Self> {
        Self::listen_with(name, Options::new())
    }

    /// Listens with channels of this size.
    // Inlined, its warning would cost the calling task saved registers at each poll.
    #[inline(never)]
    pub fn listen_with(name: &str, options: Options) -> Result<Self> {
        let listen = || {
            Settings::of(options).check().map_err(Error::InvalidInput)?;
            let mailbox = names::mailbox_for(name)?;
            let id = protocol::call(&protocol::Request::Listen {
                thread: mailbox.thread,
                name,
                options,
            })?;
            Ok(Self::new(mailbox, id, name))
        };
        // A server is often a spawned task, whose result nobody reads.
        listen().inspect_err(|error| names::warn("serve", name, "serves", error))
    }

    fn new(mailbox: &Mailbox, id: Id, name: &str) -> Self {
        let inbox = Inbox::new();
        let listener = Listener {
            inbox: Rc::downgrade(&inbox),
            name: name.into(),
        };
        mailbox.names.listeners.borrow_mut().insert(id, listener);
        Self { id, inbox }
    }

    /// A server that only the holders of the permit, and of its copies, can reach.
    pub(crate) async fn unnamed(options: Options) -> Result<(Self, Permit)> {
        let mailbox = names::mailbox_for("")?;
        let thread = mailbox.thread;
        handle::ask(
            HandleRequest::Listen { thread, options },
            move |(id, handle)| {
                let (name, handle) = (generated_name(id), Handle(handle));
                (Self::new(mailbox, id, &name), Permit { name, handle })
            },
        )
        .await
    }

    /// The value that the thread's other servers of this type hold, or else a new one.
    pub(crate) fn common<T: Any>(served: TypeId, make: impl FnOnce() -> T) -> Rc<T> {
        let mailbox = Mailbox::current().expect("a server listens through it");
        let mut common = mailbox.names.common.borrow_mut();
        let known = common.get(&served).and_then(Weak::upgrade);
        let known = known.and_then(|value| value.downcast().ok());
        let value = known.unwrap_or_else(|| Rc::new(make()));
        common.insert(served, Rc::<T>::downgrade(&value));
        value
    }

    /// Waits for a request, and overwrites `message` with it.
    ///
    /// # Dropping the future
    /// No request is lost.
    #[inline(always)]
    pub fn recv<'a>(&'a self, message: &'a mut Message) -> impl Future<Output = Request> {
        self.inbox.recv(message)
    }

    /// A request that this thread has already seen arrive, if there is one. New ones are seen when
    /// the task awaits or yields.
    #[inline(always)]
    pub fn try_recv(&self, message: &mut Message) -> Option<Request> {
        self.inbox.try_recv(message)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let mailbox = Mailbox::current().expect("a server is dropped before its mailbox");
        // The broker closes the channels with the name, and the clients must get the last replies first.
        let reactor = reactor::current();
        Channels::current().flush(reactor, false);
        reactor.send_hand_over();
        mailbox.post_at_once(&protocol::Request::Unlisten { listener: self.id });
        mailbox.names.listeners.borrow_mut().remove(&self.id);
        self.inbox.close();
    }
}
