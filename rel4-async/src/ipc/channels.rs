//! The channels and listeners of one thread, and the broker's news about them.

use super::channel::{Channel, Lease, Role};
use super::inbox::{Inbox, Served};
use crate::broker::link::Mailbox;
use crate::broker::protocol::{Event, Id, Side};
use crate::runtime::{self, Runtime, vectors};
use alloc::collections::{BTreeMap, BTreeSet};
use alloc::rc::{Rc, Weak};
use alloc::vec::Vec;
use core::cell::{Cell, RefCell};
use core::future::poll_fn;
use core::task::{Poll, Waker};

#[derive(Default)]
pub struct Channels {
    open: RefCell<Vec<Rc<Channel>>>,
    /// A closed channel leaves the list at the next flush, since closing happens while it is borrowed.
    any_closed: Cell<bool>,
    has_remote: Cell<bool>,
    doorbells: Cell<u64>,
    pub(super) listeners: RefCell<BTreeMap<Id, Weak<Inbox>>>,
    /// Tasks that wait for a server to listen, and how often the broker has rung.
    connecting: RefCell<Vec<Waker>>,
    broker_rings: Cell<u64>,
    /// The names that those tasks wait for.
    awaited: RefCell<Vec<Weak<str>>>,
}

impl Channels {
    pub(super) fn add(&self, channel: Rc<Channel>) {
        self.has_remote.update(|any| any || channel.is_remote);
        self.open.borrow_mut().push(channel);
    }

    pub(super) fn note_closed(&self) {
        self.any_closed.set(true);
    }

    #[cold]
    fn remove_closed(&self) {
        self.any_closed.set(false);
        let closed = Vec::from_iter(
            self.open
                .borrow_mut()
                .extract_if(.., |channel| channel.closed.get()),
        );
        self.has_remote
            .set(self.open.borrow().iter().any(|channel| channel.is_remote));
        drop(closed);
    }

    /// Closes and lets go of every channel, at the end of the thread.
    pub fn clear(&self) {
        self.open.take().iter().for_each(|channel| channel.close());
    }

    #[inline]
    pub fn for_each(&self, visit: impl FnMut(&Rc<Channel>)) {
        self.open.borrow().iter().for_each(visit);
    }

    #[inline]
    pub fn flush(&self, runtime: &Runtime) {
        if self.any_closed.get() {
            self.remove_closed();
        }
        self.for_each(|channel| channel.flush(runtime));
    }

    #[inline]
    pub fn poll(&self, rung: usize) {
        self.for_each(|channel| channel.poll(rung));
    }

    #[inline]
    pub fn has_news(&self) -> bool {
        self.open.borrow().iter().any(|channel| channel.has_news())
    }

    #[inline(always)]
    pub fn prepare_sleep(&self) -> bool {
        for channel in self.open.borrow().iter() {
            if !channel.prepare_sleep() {
                return false;
            }
        }
        true
    }

    /// Whether any peer is on another core.
    #[inline]
    pub fn has_remote(&self) -> bool {
        self.has_remote.get()
    }

    pub fn doorbells(&self) -> u64 {
        self.doorbells.get()
    }

    #[inline]
    pub(super) fn count_doorbell(&self) {
        self.doorbells.update(|count| count + 1);
    }

    /// The names under which tasks wait for a server to listen.
    pub fn awaited_names(&self) -> BTreeSet<Rc<str>> {
        self.awaited
            .borrow()
            .iter()
            .filter_map(Weak::upgrade)
            .collect()
    }

    /// Waits for the broker's next signal, which comes when a server starts to listen under any name.
    pub(super) fn next_listener(&self, name: &Rc<str>) -> impl Future<Output = ()> {
        let mut awaited = self.awaited.borrow_mut();
        if awaited.len() == awaited.capacity() {
            awaited.retain(|name| name.strong_count() != 0);
        }
        awaited.push(Rc::downgrade(name));
        let before = self.broker_rings.get();
        poll_fn(move |task| {
            if self.broker_rings.get() != before {
                return Poll::Ready(());
            }
            runtime::note_wait(&"a server to listen under the name");
            remember(&mut self.connecting.borrow_mut(), task.waker());
            Poll::Pending
        })
    }

    fn handle(&self, event: Event) {
        match event {
            Event::Client {
                listener,
                offer,
                caller,
            } => {
                let inbox = self.listeners.borrow().get(&listener).cloned();
                let Some(inbox) = inbox else {
                    return drop(Lease {
                        channel: offer.channel,
                        side: Side::Server,
                    });
                };
                // A client that cannot be let in finds its channel closed.
                if let Ok(channel) = Channel::open(
                    offer,
                    Side::Server,
                    Role::Server(Served::new(inbox.clone(), caller)),
                ) && inbox.strong_count() == 0
                {
                    channel.close();
                }
            }
            Event::Closed { channel, side } => {
                let found = self
                    .open
                    .borrow()
                    .iter()
                    .find(|open| (open.lease.channel, open.lease.side) == (channel, side))
                    .cloned();
                found
                    .filter(|channel| !channel.closed.get())
                    .inspect(|channel| channel.peer_is_gone());
            }
        }
    }
}

/// Adds a waker to a list that is woken as a whole.
#[inline]
pub(super) fn remember(wakers: &mut Vec<Waker>, waker: &Waker) {
    if !wakers.iter().any(|known| known.will_wake(waker)) {
        wakers.push(waker.clone());
    }
}

/// Acts on the events that the broker holds for this thread.
pub(super) fn take_events() {
    let runtime = runtime::current();
    while let Some(event) = runtime.mailbox.as_ref().and_then(Mailbox::next_event) {
        runtime.channels.handle(event);
    }
}

/// The task that takes a thread's events from the broker.
pub async fn follow_broker() {
    let Runtime {
        mailbox,
        channels,
        vectors,
        ..
    } = runtime::current();
    while mailbox.is_some() {
        vectors.rung(vectors::BROKER, &"news from the broker").await;
        channels.broker_rings.update(|rings| rings + 1);
        channels.awaited.take();
        channels.connecting.take().into_iter().for_each(Waker::wake);
        take_events();
    }
}
