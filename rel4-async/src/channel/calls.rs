//! The requests that a client has in flight on one channel.
//!
//! Each has a record, named in its token together with a generation, so that a late or forged
//! reply matches nothing. If its future is dropped, the record stays until the reply has come.
#![allow(unsafe_code)]

use super::call::{Failure, Waiter};
use super::end::Channel;
use super::list::List;
use super::wire::{Entry, Envelope};
use crate::sync::Permits;
use alloc::boxed::Box;
use alloc::rc::{Rc, Weak};
use core::cell::{Cell, OnceCell};
use core::pin::Pin;
use core::ptr::NonNull;
use rel4_executor::LocalWaker;
use rel4_sys::extension::ring::Corrupt;
use rel4_sys::protocol::channel::wire::{GENERATION, index_of};

/// What a record without a waiter is for.
#[derive(Clone, Copy, PartialEq)]
enum Use {
    Free,
    /// For a one-way message.
    Unwanted,
    /// Its future was dropped.
    Abandoned,
}

/// A power of two in size, so that indexing is a shift.
#[repr(align(32))]
pub struct Record {
    /// The generation and the record's index.
    token: Cell<usize>,
    waiter: Cell<Option<NonNull<Waiter>>>,
    /// It stays `Free` while there is a waiter, so that a plain call need not write it.
    using: Cell<Use>,
    next_free: Cell<u32>,
    channel: OnceCell<Weak<Channel>>,
}

impl Record {
    #[inline]
    pub fn token(&self) -> usize {
        self.token.get()
    }

    /// Has the reply, or the channel's end, go to `waiter`.
    ///
    /// # Safety
    /// Unless it has had either, the waiter calls [`abandon`](Self::abandon) before it is dropped.
    #[inline]
    pub unsafe fn deliver_to(&self, waiter: Pin<&Waiter>) {
        self.waiter.set(Some(NonNull::from_ref(&waiter)));
    }

    /// Has the reply dropped when it comes.
    pub fn discard_reply(&self) {
        self.using.set(Use::Unwanted);
    }

    /// Has the reply dropped when it comes, and tells the server.
    pub fn abandon(&self) {
        self.waiter.set(None);
        self.using.set(Use::Abandoned);
        if let Some(channel) = self.channel.get().and_then(Weak::upgrade) {
            channel.cancel(|words| words.drop_call(self.token()));
        }
    }
}

pub struct Calls {
    records: Box<[Record]>,
    first_free: Cell<u32>,
    /// One for each free record.
    pub(super) room: Permits,
    /// The [`Waiter`]s of plain calls that found no room. They came before all who wait for `room`.
    pub(super) queued: List,
    /// See [`Channel::copy_replies`].
    pub(super) copy_limit: Cell<Option<usize>>,
}

impl Calls {
    pub fn new(capacity: usize) -> Self {
        let record = |index| Record {
            token: Cell::new(index),
            waiter: Cell::new(None),
            using: Cell::new(Use::Free),
            next_free: Cell::new((index as u32).wrapping_sub(1)),
            channel: OnceCell::new(),
        };
        Self {
            records: (0..capacity).map(record).collect(),
            // The last is the likeliest to share a page with the channel, which is allocated next.
            first_free: Cell::new((capacity as u32).wrapping_sub(1)),
            room: Permits::new(capacity),
            queued: List::new(),
            copy_limit: Cell::new(None),
        }
    }

    pub(super) fn belong_to(&self, channel: &Weak<Channel>) {
        (self.records.iter()).for_each(|record| _ = record.channel.set(channel.clone()));
    }

    /// How many unanswered calls have been dropped.
    pub(super) fn abandoned(&self) -> usize {
        let is_abandoned = |record: &&Record| record.using.get() == Use::Abandoned;
        self.records.iter().filter(is_abandoned).count()
    }

    /// A free record. The caller has taken room, and says where the reply goes.
    #[inline(always)]
    pub(super) fn take(&self) -> &Record {
        let record = &self.records[self.first_free.get() as usize];
        self.first_free.set(record.next_free.get());
        record
    }

    /// Gives a record to the next queued call, or else frees it.
    #[inline(always)]
    fn pass_on(&self, channel: &Channel, record: &Record) {
        // A free permit shows that nobody waits, with no look at the list's page.
        if self.room.give_if_any_free() {
            return self.free(record);
        }
        match self.next_queued() {
            Some(waiter) => {
                record.token.update(|token| token.wrapping_add(GENERATION));
                waiter.send_queued(channel, record);
            }
            None => self.give(record),
        }
    }

    /// The result must be used before any task runs.
    #[inline(always)]
    fn next_queued(&self) -> Option<Pin<&Waiter>> {
        // SAFETY: the members are pinned waiters, each of which leaves the list before it is dropped.
        (self.queued.pop()).map(|links| unsafe { Pin::new_unchecked(links.cast().as_ref()) })
    }

    /// Frees a record and its room. No call is queued.
    #[inline(always)]
    pub(super) fn give(&self, record: &Record) {
        self.free(record);
        self.room.give();
    }

    #[inline(always)]
    fn free(&self, record: &Record) {
        let token = record.token.get();
        record.token.set(token.wrapping_add(GENERATION));
        let next = self.first_free.replace(index_of(token) as u32);
        record.next_free.set(next);
    }

    /// Completes the calls whose replies the ring is known to hold.
    #[inline(always)]
    pub(super) fn take_replies(&self, channel: &Rc<Channel>) -> Result<(), Corrupt> {
        while let Some(entry) = channel.incoming.pop() {
            let envelope = Envelope::of(entry)?;
            let record = self.records.get(index_of(envelope.token));
            let record = record
                .filter(|record| record.token() == envelope.token)
                .ok_or(Corrupt)?;
            let waker = match record.waiter.get() {
                // SAFETY: a pinned waiter is alive until it has abandoned its record.
                Some(waiter) => unsafe { waiter.as_ref() }.answer(channel, entry, envelope)?,
                None => discard(channel, record, entry, envelope).map(|()| None)?,
            };
            // Only now, since a corrupt reply leaves the waiter for `fail_all`.
            record.waiter.set(None);
            self.pass_on(channel, record);
            if let Some(waker) = waker {
                waker.wake();
            }
        }
        Ok(())
    }

    pub(super) fn fail_all(&self) {
        self.room.close();
        for record in &self.records {
            if let Some(waiter) = record.waiter.take() {
                record.discard_reply();
                // SAFETY: a pinned waiter is alive until it has abandoned its record.
                let waker = unsafe { waiter.as_ref() }.fail(Failure::Disconnected);
                waker.into_iter().for_each(LocalWaker::wake);
            }
        }
        while let Some(waiter) = self.next_queued() {
            (waiter.fail(Failure::Disconnected).into_iter()).for_each(LocalWaker::wake);
        }
    }
}

#[inline(never)]
fn discard(
    channel: &Rc<Channel>,
    record: &Record,
    entry: &Entry,
    envelope: Envelope,
) -> Result<(), Corrupt> {
    if record.using.replace(Use::Free) == Use::Free {
        return Err(Corrupt);
    }
    channel.cancellations.words.forget_call(envelope.token);
    channel.attachments(entry, envelope).map(drop)
}

impl Drop for Calls {
    /// No waiter may be left pointing at a record.
    fn drop(&mut self) {
        self.fail_all();
    }
}
