//! The future of one call. It is written out so that the common case is inlined into its task.
//!
//! The reply is kept in the pinned future, not in the caller's message: a future that is leaked
//! stays where it is, but ends its borrows.
#![allow(unsafe_code)]

use super::calls::Record;
use super::channel::Channel;
use super::permits::{Permits, Place};
use super::wire::{Attachments, Entry, Envelope, Header, PAYLOAD_WORDS};
use super::{Client, Message};
use crate::{Error, Resource, Result, runtime};
use alloc::rc::Rc;
use core::cell::Cell;
use core::marker::PhantomPinned;
use core::mem::{self, ManuallyDrop, MaybeUninit};
use core::ops::Deref;
use core::pin::Pin;
use core::ptr::NonNull;
use core::task::{Context, Poll, Waker};
use rel4_sys::ring::Corrupt;

pub const ROOM: &&str = &"room in a channel";

#[derive(Clone, Copy)]
pub enum Failure {
    Unanswered,
    OutOfSlots,
    Disconnected,
}

#[derive(Clone, Copy)]
#[repr(usize)]
enum Stage {
    Unsent,
    /// It holds a place in the line for room.
    InLine,
    /// The record is alive: its channel ends this stage before it goes.
    Sent(NonNull<Record>),
    /// The payload has the words that the header counts.
    Answered(Header),
    /// The same, and it holds attachments.
    AnsweredWithMore(Header),
    Failed(Failure),
    Done,
}

enum Held {
    Place(Place<Room>),
    Attachments(Attachments),
}

struct Room(Rc<Channel>);

impl Deref for Room {
    type Target = Permits;

    fn deref(&self) -> &Permits {
        &self.0.calls().room
    }
}

/// The part of a call that its channel points at.
pub struct Waiter {
    stage: Cell<Stage>,
    // Both are empty once it is done, so that dropping it then is one comparison.
    waker: ManuallyDrop<Cell<Option<Waker>>>,
    held: ManuallyDrop<Cell<Option<Held>>>,
    payload: [Cell<MaybeUninit<usize>>; PAYLOAD_WORDS],
    _pinned: PhantomPinned,
}

impl Waiter {
    /// Takes the reply that was just popped. Returns whom to wake.
    #[inline(always)]
    pub(super) fn answer(
        &self,
        channel: &Rc<Channel>,
        entry: &Entry,
        envelope: Envelope,
    ) -> Result<Option<Waker>, Corrupt> {
        let header = envelope.header;
        header.read(entry, |index, word| {
            self.payload[index].set(MaybeUninit::new(word));
        });
        if header.is_plain() {
            self.stage.set(Stage::Answered(header));
        } else {
            self.stage
                .set(self.answer_with_more(channel, entry, envelope)?);
        }
        Ok(self.waker.take())
    }

    #[inline(never)]
    fn answer_with_more(
        &self,
        channel: &Rc<Channel>,
        entry: &Entry,
        envelope: Envelope,
    ) -> Result<Stage, Corrupt> {
        Ok(match channel.attachments(entry, envelope)? {
            None => Stage::Failed(Failure::OutOfSlots),
            Some(_) if envelope.header.is_unanswered() => Stage::Failed(Failure::Unanswered),
            Some(attachments) => {
                self.held.set(Some(Held::Attachments(attachments)));
                Stage::AnsweredWithMore(envelope.header)
            }
        })
    }

    /// Ends the call with an error. Returns whom to wake.
    pub(super) fn fail(&self, failure: Failure) -> Option<Waker> {
        self.stage.set(Stage::Failed(failure));
        self.waker.take()
    }

    #[inline(always)]
    fn wait(self: Pin<&Self>, record: &Record, task: &Waker) {
        // SAFETY: `Drop` abandons the record in this stage.
        unsafe { record.deliver_to(self) };
        self.stage.set(Stage::Sent(NonNull::from_ref(record)));
        // There is no waker yet, and so none to drop.
        mem::forget(self.waker.replace(Some(task.clone())));
        runtime::note_wait(&"a reply");
    }

    /// # Safety
    /// `header` is the one in the stage.
    #[inline(always)]
    unsafe fn collect(&self, header: Header, message: &mut Message) {
        // SAFETY: `answer` wrote the words that this header counts.
        header.fill(message, |index| unsafe {
            self.payload[index].get().assume_init()
        });
        self.stage.set(Stage::Done);
    }

    #[cold]
    fn cancel(&self) {
        if let Stage::Sent(record) = self.stage.replace(Stage::Done) {
            // SAFETY: see the stage.
            unsafe { record.as_ref() }.abandon();
        }
        drop((self.waker.take(), self.held.take()));
    }

    /// Everything but a plain request that finds room, and a plain reply.
    #[inline(never)]
    fn poll_slowly(
        self: Pin<&Self>,
        client: &Client,
        message: &mut Message,
        task: &Waker,
    ) -> Poll<Result<()>> {
        let mut place = match (self.stage.get(), self.held.take()) {
            (Stage::Unsent, _) => Place::new(Room(client.channel())),
            (Stage::InLine, Some(Held::Place(place))) => place,
            (Stage::Sent(_), _) => {
                self.waker.set(Some(task.clone()));
                runtime::note_wait(&"a reply");
                return Poll::Pending;
            }
            (Stage::AnsweredWithMore(header), Some(Held::Attachments(attachments))) => {
                // SAFETY: the header is the stage's.
                unsafe { self.collect(header, message) };
                message.attach(attachments);
                return Poll::Ready(Ok(()));
            }
            (Stage::Failed(failure), _) => {
                self.stage.set(Stage::Done);
                return Poll::Ready(Err(match failure {
                    Failure::Unanswered => Error::Unanswered,
                    Failure::OutOfSlots => Error::OutOf(Resource::Slots),
                    Failure::Disconnected => Error::Disconnected,
                }));
            }
            _ => panic!("a call was polled after its end"),
        };
        self.stage.set(Stage::Done);
        if place.poll(task, ROOM)?.is_pending() {
            self.held.set(Some(Held::Place(place)));
            self.stage.set(Stage::InLine);
        } else {
            self.wait(place.permits().0.request(0, message)?, task);
        }
        Poll::Pending
    }
}

impl Drop for Waiter {
    #[inline(always)]
    fn drop(&mut self) {
        if !matches!(self.stage.get(), Stage::Done) {
            self.cancel();
        }
    }
}

pub struct Call<'a> {
    client: &'a Client,
    message: &'a mut Message,
    waiter: Waiter,
}

impl<'a> Call<'a> {
    #[inline(always)]
    pub(super) fn new(client: &'a Client, message: &'a mut Message) -> Self {
        Self {
            client,
            message,
            waiter: Waiter {
                stage: Cell::new(Stage::Unsent),
                waker: ManuallyDrop::default(),
                held: ManuallyDrop::default(),
                payload: [const { Cell::new(MaybeUninit::uninit()) }; _],
                _pinned: PhantomPinned,
            },
        }
    }
}

impl Future for Call<'_> {
    type Output = Result<()>;

    #[inline(always)]
    fn poll(self: Pin<&mut Self>, task: &mut Context<'_>) -> Poll<Result<()>> {
        // SAFETY: the waiter is never moved out of the pinned call.
        let (client, message, waiter) = unsafe {
            let this = self.get_unchecked_mut();
            (
                this.client,
                &mut *this.message,
                Pin::new_unchecked(&this.waiter),
            )
        };
        match waiter.stage.get() {
            Stage::Unsent if !message.has_attachments() => {
                // SAFETY: only `reconnect` writes to the cell, and it cannot run before this returns.
                let channel: &Channel = unsafe { &*client.channel.as_ptr() };
                let calls = channel.calls();
                if !channel.closed.get() && calls.room.try_take() {
                    let record = calls.take();
                    channel.write_plain(record.token(), 0, message);
                    waiter.wait(record, task.waker());
                    return Poll::Pending;
                }
            }
            // Sending took the message's own attachments.
            Stage::Answered(header) => {
                // SAFETY: the header is the stage's.
                unsafe { waiter.collect(header, message) };
                return Poll::Ready(Ok(()));
            }
            _ => {}
        }
        // Taken apart, or the common case too would copy the bytes of an error.
        core::task::ready!(waiter.poll_slowly(client, message, task.waker()))?;
        Poll::Ready(Ok(()))
    }
}
