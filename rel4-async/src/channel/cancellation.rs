//! A client's dropped calls and streams, and the server's tasks that wait for those.

use super::end::Channel;
use crate::{Error, Resource, Result, reactor};
use alloc::rc::Rc;
use core::cell::{Cell, RefCell};
use core::pin::Pin;
use core::task::{Context, Poll, Waker};
use rel4_sys::extension::ring::Word;
use rel4_sys::protocol::channel::cancellation::Words;
use slab::Slab;

/// What a server waits for, besides the closing of the channel.
#[derive(Clone, Copy)]
pub enum Subject {
    /// Nothing else.
    Connection,
    /// The call with this token is dropped.
    Call(usize),
    /// The stream with this token is dropped. Its word holds the token until then.
    Stream(usize),
}

/// One end's view of the words.
pub struct Cancellations {
    pub(super) words: Words,
    /// The client's: there is a change that has not been counted.
    pub(super) is_unpublished: Cell<bool>,
    /// The client's: its streams, and how many it has ever opened.
    streams: RefCell<Slab<()>>,
    opened: Cell<usize>,
    /// The server's note that it watches the words, and the count that it has acted on.
    is_watched: Cell<bool>,
    seen: Cell<usize>,
    waiters: RefCell<Slab<(Subject, Option<Waker>)>>,
}

impl Cancellations {
    pub(super) fn new(words: &'static [Word]) -> Self {
        Self {
            words: Words::new(words),
            is_unpublished: Cell::new(false),
            streams: RefCell::default(),
            opened: Cell::new(0),
            is_watched: Cell::new(false),
            seen: Cell::new(0),
            waiters: RefCell::default(),
        }
    }

    /// Counts the changes so far. True if the server must be signalled.
    pub(super) fn publish(&self) -> bool {
        self.is_unpublished.set(false);
        self.words.publish()
    }

    fn watch(&self) {
        if !self.is_watched.replace(true) {
            self.words.watch();
        }
    }

    #[inline(always)]
    pub(super) fn has_events(&self) -> bool {
        self.is_watched.get() && self.has_changed()
    }

    #[inline(never)]
    fn has_changed(&self) -> bool {
        self.words.changes() != self.seen.get()
    }

    fn has_ended(&self, subject: Subject) -> bool {
        match subject {
            Subject::Connection => false,
            Subject::Call(token) => self.words.is_dropped(token),
            Subject::Stream(token) => self.words.stream(token).get() != token,
        }
    }

    #[inline(never)]
    pub(super) fn wake_cancelled(&self) {
        self.seen.set(self.words.acquire_changes());
        self.wake(|subject| self.has_ended(subject));
    }

    pub(super) fn wake(&self, which: impl Fn(Subject) -> bool) {
        let mut waiters = self.waiters.borrow_mut();
        let chosen = waiters
            .iter_mut()
            .filter(|(_, (subject, _))| which(*subject));
        let wakers = alloc::vec::Vec::from_iter(chosen.filter_map(|(_, (_, waker))| waker.take()));
        drop(waiters);
        wakers.into_iter().for_each(Waker::wake);
    }
}

impl Channel {
    /// Changes the words, for the next flush to publish.
    pub(super) fn cancel(&self, change: impl FnOnce(&Words)) {
        if self.watch() {
            change(&self.cancellations.words);
            self.cancellations.is_unpublished.set(true);
            reactor::current().request_attention();
        }
    }
}

/// A client's claim on a stream's word. Dropping it ends the stream.
pub struct OpenStream {
    channel: Rc<Channel>,
    token: usize,
}

/// Each stream can have a request waiting for ever, so one place is left for other calls.
pub const fn max_streams(capacity: usize) -> usize {
    capacity - 1
}

impl OpenStream {
    /// The request that names its token makes the word visible to the server.
    pub fn new(channel: Rc<Channel>) -> Result<Self> {
        let own = &channel.cancellations;
        if own.streams.borrow().len() == max_streams(own.words.capacity()) {
            return Err(Error::OutOf(Resource::Streams));
        }
        own.opened.update(|opened| opened + 1);
        let token = own.opened.get() * own.words.capacity() + own.streams.borrow_mut().insert(());
        own.words.stream(token).set(token);
        Ok(Self { channel, token })
    }

    pub fn token(&self) -> usize {
        self.token
    }

    pub fn channel(&self) -> &Rc<Channel> {
        &self.channel
    }
}

impl Drop for OpenStream {
    fn drop(&mut self) {
        let own = &self.channel.cancellations;
        own.streams
            .borrow_mut()
            .remove(self.token % own.words.capacity());
        self.channel.cancel(|words| words.stream(self.token).set(0));
    }
}

/// A server's wait for its subject to end, or for the channel to close.
pub struct Ended {
    channel: Rc<Channel>,
    subject: Subject,
    key: Option<usize>,
}

impl Ended {
    pub fn new(channel: &Rc<Channel>, subject: Subject) -> Self {
        if !matches!(subject, Subject::Connection) {
            channel.cancellations.watch();
        }
        Self {
            channel: channel.clone(),
            subject,
            key: None,
        }
    }
}

impl Future for Ended {
    type Output = ();

    fn poll(self: Pin<&mut Self>, task: &mut Context<'_>) -> Poll<()> {
        let Self {
            channel,
            subject,
            key,
        } = self.get_mut();
        if channel.is_closed() || channel.cancellations.has_ended(*subject) {
            return Poll::Ready(());
        }
        let mut waiters = channel.cancellations.waiters.borrow_mut();
        let key = *key.get_or_insert_with(|| waiters.insert((*subject, None)));
        waiters[key].1 = Some(task.waker().clone());
        Poll::Pending
    }
}

impl Drop for Ended {
    fn drop(&mut self) {
        let waiters = &self.channel.cancellations.waiters;
        drop(self.key.map(|key| waiters.borrow_mut().remove(key)));
    }
}
