//! How a client tells the server that it has dropped a call or a stream.
//!
//! A message would need room in the ring, and the ring may be full of the very calls that were
//! dropped. So each call and each stream has a word of shared memory instead. The client changes the
//! word, counts the change, and signals the server if that has ever waited for one.

use super::calls::index_of;
use super::end::Channel;
use crate::{Error, Resource, Result};
use alloc::rc::Rc;
use core::cell::{Cell, RefCell};
use core::pin::Pin;
use core::sync::atomic::Ordering::{Acquire, Release, SeqCst};
#[cfg(not(rel4_loom))]
use core::sync::atomic::fence;
use core::task::{Context, Poll, Waker};
#[cfg(rel4_loom)]
use loom::sync::atomic::fence;
use rel4_sys::extension::ring::Word;
use slab::Slab;

/// The client's count of changes.
const CHANGES: usize = 0;
/// Set by the server, for good, when it first waits for a change.
const IS_WATCHED: usize = 1;
/// Set by the server while it leaves the client's requests in the ring.
const IS_PAUSED: usize = 2;
/// Then a word for each call, and one for each stream.
const FIRST_CALL: usize = 3;

pub const fn words(capacity: usize) -> usize {
    FIRST_CALL + 2 * capacity
}

/// What a server waits for, besides the closing of the channel.
#[derive(Clone, Copy)]
pub enum Subject {
    /// Nothing else.
    Connection,
    /// The call with this token is dropped. Its word then holds the token's complement.
    Call(usize),
    /// The stream with this token is dropped. Its word holds the token until then.
    Stream(usize),
}

/// One end's view of the words.
pub struct Cancellations {
    words: &'static [Word],
    /// The client's: there is a change that has not been counted.
    pub(super) is_unpublished: Cell<bool>,
    /// The client's: its streams, and how many it has ever opened.
    streams: RefCell<Slab<()>>,
    opened: Cell<usize>,
    /// The server's copy of `IS_WATCHED`, and the count that it has acted on.
    is_watched: Cell<bool>,
    seen: Cell<usize>,
    waiters: RefCell<Slab<(Subject, Option<Waker>)>>,
}

impl Cancellations {
    pub(super) fn new(words: &'static [Word]) -> Self {
        Self {
            words,
            is_unpublished: Cell::new(false),
            streams: RefCell::default(),
            opened: Cell::new(0),
            is_watched: Cell::new(false),
            seen: Cell::new(0),
            waiters: RefCell::default(),
        }
    }

    fn capacity(&self) -> usize {
        (self.words.len() - FIRST_CALL) / 2
    }

    /// A server gets the token from the client, so any must lead to one of the words.
    pub(super) fn call(&self, token: usize) -> &Word {
        &self.words[FIRST_CALL + index_of(token) % self.capacity()]
    }

    fn stream(&self, token: usize) -> &Word {
        &self.words[FIRST_CALL + self.capacity() + token % self.capacity()]
    }

    pub(super) fn set_paused(&self, is_paused: bool) {
        self.words[IS_PAUSED].set(is_paused.into());
    }

    pub(super) fn is_paused(&self) -> bool {
        self.words[IS_PAUSED].get() != 0
    }

    /// Counts the changes so far. True if the server must be signalled.
    pub(super) fn publish(&self) -> bool {
        self.is_unpublished.set(false);
        // Pairs with the fence in `wake_cancelled`.
        fence(Release);
        self.words[CHANGES].set(self.words[CHANGES].get().wrapping_add(1));
        // Pairs with the fence in `watch`: this sees the server's flag, or the server sees the words.
        fence(SeqCst);
        self.words[IS_WATCHED].get() != 0
    }

    fn watch(&self) {
        if !self.is_watched.replace(true) {
            self.words[IS_WATCHED].set(1);
            fence(SeqCst);
        }
    }

    #[inline(always)]
    pub(super) fn has_events(&self) -> bool {
        self.is_watched.get() && self.has_changed()
    }

    #[inline(never)]
    fn has_changed(&self) -> bool {
        self.words[CHANGES].get() != self.seen.get()
    }

    fn has_ended(&self, subject: Subject) -> bool {
        match subject {
            Subject::Connection => false,
            Subject::Call(token) => self.call(token).get() == !token,
            Subject::Stream(token) => self.stream(token).get() != token,
        }
    }

    #[inline(never)]
    pub(super) fn wake_cancelled(&self) {
        self.seen.set(self.words[CHANGES].get());
        fence(Acquire);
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
    /// Changes one of the words, for the next flush to publish.
    pub(super) fn cancel(&self, word: &Word, value: usize) {
        if self.watch() {
            word.set(value);
            self.cancellations.is_unpublished.set(true);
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
        if own.streams.borrow().len() == max_streams(own.capacity()) {
            return Err(Error::OutOf(Resource::Streams));
        }
        own.opened.update(|opened| opened + 1);
        let token = own.opened.get() * own.capacity() + own.streams.borrow_mut().insert(());
        own.stream(token).set(token);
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
        own.streams.borrow_mut().remove(self.token % own.capacity());
        self.channel.cancel(own.stream(self.token), 0);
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
