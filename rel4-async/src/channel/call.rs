//! The future of one call. It is written out so that the common case is inlined into its task.
//!
//! The reply is kept in the pinned future, not in the caller's message: a future that is leaked
//! stays where it is, but ends its borrows.
#![allow(unsafe_code)]

use super::Message;
use super::calls::Record;
use super::end::Channel;
use super::list::Links;
use super::wire::{Attachments, Entry, Envelope, Header, ONE_WAY, PAYLOAD_WORDS};
use crate::base::task::{Draw, budget_failure};
use crate::sync::{Completion, Permits, Waiting};
use crate::{Error, Resource, Result};
use alloc::rc::Rc;
use core::cell::{Cell, RefCell};
use core::mem::{self, ManuallyDrop, MaybeUninit};
use core::ops::Deref;
use core::pin::Pin;
use core::ptr::NonNull;
use core::task::{Context, Poll, Waker, ready};
use rel4_executor::LocalWaker;
use rel4_sys::extension::ring::Corrupt;
use rel4_sys::protocol::channel::wire::each_word;

const ROOM: &&str = &"room in a channel";
const ROOM_AND_REPLY: &&str = &"room in a channel, and then a reply";
const REPLY: &&str = &"a reply";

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
    WaitingForRoom,
    /// A plain request is in the payload, and in its channel's list of those to send when there is room.
    /// The channel ends this stage before the list goes.
    Queued(Header),
    /// The record is alive: its channel ends this stage before it goes.
    Sent(NonNull<Record>),
    /// The payload has the words that the header counts.
    Answered(Header),
    /// The same, and it holds attachments.
    AnsweredWithMore(Header),
    Failed(Failure),
    Done,
    /// It has failed with nothing sent, and yields before it starts over. This is the poll in which it did.
    Yielding(u64),
}

enum Held {
    Place(Waiting<Room>),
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
#[repr(C)]
pub struct Waiter {
    /// It comes first, so that a pointer to it is one to the waiter.
    links: Links,
    // Both are empty once it is done, so that dropping it then is one comparison.
    completion: ManuallyDrop<Completion<Stage>>,
    held: ManuallyDrop<Cell<Option<Held>>>,
    payload: [Cell<MaybeUninit<usize>>; PAYLOAD_WORDS],
}

impl Waiter {
    /// Takes the reply that was just popped. Returns whom to wake.
    #[inline(always)]
    pub(super) fn answer(
        &self,
        channel: &Rc<Channel>,
        entry: &Entry,
        envelope: Envelope,
    ) -> Result<Option<LocalWaker>, Corrupt> {
        let header = envelope.header;
        header.read(entry, |index, word| {
            self.payload[index].set(MaybeUninit::new(word));
        });
        if header.is_plain() {
            return Ok(self.completion.complete(Stage::Answered(header)));
        }
        Ok((self.completion).complete(self.answer_with_more(channel, entry, envelope)?))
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
            Some(mut attachments) => {
                if let Some(limit) = channel.calls().copy_limit.get()
                    && let Some(buffer) = &mut attachments.buffer
                {
                    buffer.move_to_heap(limit);
                }
                self.held.set(Some(Held::Attachments(attachments)));
                Stage::AnsweredWithMore(envelope.header)
            }
        })
    }

    /// Ends the call with an error. Returns whom to wake.
    pub(super) fn fail(&self, failure: Failure) -> Option<LocalWaker> {
        self.completion.complete(Stage::Failed(failure))
    }

    #[inline(always)]
    fn wait(self: Pin<&Self>, record: &Record, task: &Waker) {
        // SAFETY: `Drop` abandons the record in this stage.
        unsafe { record.deliver_to(self) };
        self.completion
            .state
            .set(Stage::Sent(NonNull::from_ref(record)));
        // There is no waker yet, and so none to drop.
        mem::forget(self.completion.wait(task, REPLY));
    }

    /// Leaves a plain request with a channel that has no room, which saves the task a poll. False if it
    /// must wait in the general way.
    #[inline(never)]
    fn try_queue(self: Pin<&Self>, channel: &Channel, message: &Message, task: &Waker) -> bool {
        let calls = channel.calls();
        // Those in the list are served first, so none may join it behind another kind of waiter.
        if channel.is_closed() || calls.room.is_free() || calls.room.has_waiters() {
            return false;
        }
        let header = message.header();
        each_word(header.length(), |index| {
            self.payload[index].set(MaybeUninit::new(message.payload[index]));
        });
        self.completion.state.set(Stage::Queued(header));
        // SAFETY: the waiter is pinned, and its `Drop` takes it out of the list in this stage.
        unsafe { calls.queued.push(NonNull::from_ref(&*self).cast()) };
        // There is no waker yet, and so none to drop.
        mem::forget(self.completion.wait(task, ROOM_AND_REPLY));
        true
    }

    /// Sends the request of a waiter that has just been taken out of the list.
    #[inline(always)]
    pub(super) fn send_queued(self: Pin<&Self>, channel: &Channel, record: &Record) {
        let sent = Stage::Sent(NonNull::from_ref(record));
        let Stage::Queued(header) = self.completion.state.replace(sent) else {
            unreachable!("only queued calls are in the list");
        };
        // SAFETY: `try_queue` wrote the words that this header counts.
        header.write(&channel.outgoing, record.token(), |index| unsafe {
            self.payload[index].get().assume_init()
        });
        // SAFETY: `Drop` abandons the record in this stage.
        unsafe { record.deliver_to(self) };
    }

    /// # Safety
    /// `header` is the one in the stage.
    #[inline(always)]
    unsafe fn collect(&self, header: Header, message: &mut Message) {
        // SAFETY: `answer` wrote the words that this header counts.
        message.fill(header, |index| unsafe {
            self.payload[index].get().assume_init()
        });
        self.completion.state.set(Stage::Done);
    }

    #[cold]
    fn cancel(&self) {
        match self.completion.state.get() {
            // SAFETY: a channel ends this stage, by `fail_all`, before its records go.
            Stage::Sent(record) => unsafe { record.as_ref() }.abandon(),
            // SAFETY: the waiter is in the list in this stage, which `fail_all` ends before that goes.
            Stage::Queued(_) => unsafe { self.links.leave() },
            _ => {}
        }
        drop((self.completion.complete(Stage::Done), self.held.take()));
    }

    /// Everything but a plain request that finds room, and a plain reply.
    #[inline(never)]
    fn poll_slowly(
        self: Pin<&Self>,
        channel: &RefCell<Rc<Channel>>,
        message: &mut Message,
        task: &Waker,
    ) -> Poll<Result<()>> {
        let mut draw = Draw::New;
        let mut place = match (self.completion.state.get(), self.held.take()) {
            (Stage::Unsent, _) => Waiting::new(Room(channel.borrow().clone())),
            (Stage::Yielding(poll), _) => {
                draw = Draw::Refused(poll);
                Waiting::new(Room(channel.borrow().clone()))
            }
            (Stage::WaitingForRoom, Some(Held::Place(place))) => place,
            (Stage::Sent(_), _) => {
                self.completion.wait(task, REPLY);
                return Poll::Pending;
            }
            (Stage::Queued(_), _) => {
                self.completion.wait(task, ROOM_AND_REPLY);
                return Poll::Pending;
            }
            (Stage::AnsweredWithMore(header), Some(Held::Attachments(attachments))) => {
                // SAFETY: the header is the stage's.
                unsafe { self.collect(header, message) };
                message.attach(attachments);
                return Poll::Ready(Ok(()));
            }
            (Stage::Failed(failure), _) => {
                self.completion.state.set(Stage::Done);
                return Poll::Ready(Err(match failure {
                    Failure::Unanswered => Error::Unanswered,
                    Failure::OutOfSlots => Error::OutOf(Resource::Slots),
                    Failure::Disconnected => Error::Disconnected,
                }));
            }
            _ => panic!("a call was polled after its end"),
        };
        let Poll::Ready(room) = place.poll(task, ROOM) else {
            self.held.set(Some(Held::Place(place)));
            self.completion.state.set(Stage::WaitingForRoom);
            return Poll::Pending;
        };
        match room.and_then(|()| place.permits().0.request(0, message)) {
            Ok(record) => self.wait(record, task),
            Err(error) => match (draw.poll(task), draw) {
                (Poll::Pending, Draw::Refused(poll)) => {
                    self.completion.state.set(Stage::Yielding(poll));
                }
                _ => {
                    self.completion.state.set(Stage::Done);
                    return Poll::Ready(Err(error));
                }
            },
        }
        Poll::Pending
    }
}

impl Drop for Waiter {
    #[inline(always)]
    fn drop(&mut self) {
        if !matches!(self.completion.state.get(), Stage::Done) {
            self.cancel();
        }
    }
}

pin_project_lite::pin_project! {
    pub struct Call<'a> {
        // A client replaces its channel when it connects again.
        channel: &'a RefCell<Rc<Channel>>,
        message: &'a mut Message,
        #[pin]
        waiter: Waiter,
    }
}

impl<'a> Call<'a> {
    #[inline(always)]
    pub fn new(channel: &'a RefCell<Rc<Channel>>, message: &'a mut Message) -> Self {
        Self {
            channel,
            message,
            waiter: Waiter {
                links: Links::new(),
                completion: ManuallyDrop::new(Completion::new(Stage::Unsent)),
                held: ManuallyDrop::default(),
                payload: [const { Cell::new(MaybeUninit::uninit()) }; _],
            },
        }
    }
}

impl Future for Call<'_> {
    type Output = Result<()>;

    #[inline(always)]
    fn poll(self: Pin<&mut Self>, task: &mut Context<'_>) -> Poll<Result<()>> {
        let this = self.project();
        let (cell, message, waiter) = (*this.channel, &mut **this.message, this.waiter.into_ref());
        match waiter.completion.state.get() {
            Stage::Unsent if !message.has_attachments() => {
                // SAFETY: only a task that reconnects writes to the cell, and none runs before this
                // returns.
                let channel: &Channel = unsafe { &*cell.as_ptr() };
                let calls = channel.calls();
                if channel.is_watched() && calls.room.try_take() {
                    let record = calls.take();
                    channel.write_plain(record.token(), 0, message);
                    waiter.wait(record, task.waker());
                    return Poll::Pending;
                }
                if waiter.try_queue(channel, message, task.waker()) {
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
        ready!(waiter.poll_slowly(cell, message, task.waker()))?;
        Poll::Ready(Ok(()))
    }
}

/// Queues a message that wants no reply, once there is room.
pub async fn send(channel: &Channel, message: &mut Message) -> Result<()> {
    // Only the loop makes new room, so a task that succeeds soon has to wait.
    let room = channel.calls().room.take(ROOM).await;
    budget_failure(room.and_then(|()| channel.request(ONE_WAY, message).map(Record::discard_reply)))
        .await
}

impl Channel {
    /// Queues a request for which room has been taken.
    fn request(&self, flags: usize, message: &mut Message) -> Result<&Record> {
        if !self.watch() {
            return Err(Error::Disconnected);
        }
        let record = self.calls().take();
        self.write(record.token(), flags, message)
            .inspect_err(|_| self.calls().give(record))?;
        Ok(record)
    }
}
