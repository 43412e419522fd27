//! Entries: what the program asks for, and what came of it.
//!
//! ```text
//! Free ─take─> Prepared ─start_next─> Started ─complete─> Completed ─mark_seen─> Free
//! ```
//!
//! An entry holds its own completion, so the queue of those cannot overflow. It is on at most one
//! [`List`] at a time: that of its state or, once started, that of whatever it waits for.

use crate::bytes::{Source, Target};
use crate::error::{Error, Result, require};
use core::cell::{Cell, RefCell};
use core::ptr;
use rel4_sys::label::Label;
use rel4_sys::message::MessageInfo;
use rel4_sys::protocol::channel::wire::{PAYLOAD_BYTES, PAYLOAD_WORDS};

/// The most words in a message on a channel, apart from its buffer.
pub const REL4_MESSAGE_WORDS: usize = 13;
/// The same in bytes.
pub const REL4_MESSAGE_BYTES: usize = 104;

const _: () = assert!(REL4_MESSAGE_WORDS == PAYLOAD_WORDS && REL4_MESSAGE_BYTES == PAYLOAD_BYTES);

/// What came of an entry. A number that does not apply to its kind is 0.
#[derive(Default)]
#[repr(C)]
pub struct Completion {
    /// What `rel4_sqe_set_data` gave the entry.
    pub user_data: u64,
    /// Why it failed, or `REL4_ERROR_NONE`.
    pub error: Error,
    /// The label of a message from a channel.
    pub label: u32,
    /// The channel that was connected, or that a request came on.
    pub channel: u64,
    /// The request to reply to, or 0 if its sender wants no reply.
    pub request: u64,
    /// The number of the process that sent the request. The broker says so, and no client can forge it.
    pub process: u64,
    /// The badge that the parent of that process gave it. It cannot be forged either. An endpoint's
    /// badge is not here, but in the operation.
    pub badge: u64,
    /// The bytes in the message's buffer, also if they did not fit.
    pub buffer_length: usize,
    /// How many bytes of `words` count.
    pub length: usize,
    /// A message from a channel, or the kernel's reply to an invocation, or the details of its error.
    pub words: [usize; REL4_MESSAGE_WORDS],
}

/// The label and the length of a message to send.
#[derive(Clone, Copy)]
pub struct Outgoing {
    pub label: u32,
    pub length: usize,
}

/// What an entry asks for. Its words, payload or name wait in those of its completion.
#[derive(Clone, Copy)]
pub enum Work {
    /// It only fails.
    Invalid(Error),
    /// The extra capabilities follow the most words that a request can have. `named` replaces the
    /// label in `info`, since only the ring knows its number.
    Invoke {
        cptr: usize,
        info: MessageInfo,
        named: Option<Label>,
    },
    /// `operation` is the address of its buffer.
    Operation {
        operation: usize,
        label: Label,
        target: usize,
    },
    Connect {
        protocol: u64,
        name_length: usize,
    },
    Request {
        channel: u64,
        message: Outgoing,
        is_one_way: bool,
    },
    Receive {
        listener: u64,
    },
    /// Without a message, the request is dropped.
    Reply {
        channel: u64,
        request: u64,
        message: Option<Outgoing>,
    },
    Closed {
        channel: u64,
    },
    Cancel {
        user_data: u64,
    },
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    Free,
    Prepared,
    Started,
    Completed,
}

/// A submission entry.
pub struct Entry {
    pub(crate) index: usize,
    /// The ring's flag for a change to an entry that is not prepared. No completion could report that.
    was_reused: &'static Cell<bool>,
    state: Cell<State>,
    next: Cell<Option<&'static Entry>>,
    pub(crate) work: Cell<Work>,
    pub(crate) source: Cell<Option<Source>>,
    pub(crate) target: Cell<Option<Target>>,
    pub(crate) skips_success: Cell<bool>,
    pub(crate) completion: RefCell<Completion>,
}

impl Entry {
    pub(crate) fn new(index: usize, was_reused: &'static Cell<bool>) -> Self {
        Self {
            index,
            was_reused,
            state: Cell::new(State::Free),
            next: Cell::new(None),
            work: Cell::new(Work::Invalid(Error::Unprepared)),
            source: Cell::new(None),
            target: Cell::new(None),
            skips_success: Cell::new(false),
            completion: RefCell::default(),
        }
    }

    /// Whether the program may still change it. If not, the ring reports the attempt.
    pub(crate) fn allows_change(&self) -> bool {
        let is_prepared = self.state.get() == State::Prepared;
        if !is_prepared {
            self.was_reused.set(true);
        }
        is_prepared
    }

    /// Sets its work. An earlier mistake stays, and earlier work would be lost, so that is one too.
    pub(crate) fn set_work(&self, work: Work) {
        match self.work.get() {
            Work::Invalid(Error::Unprepared) => self.work.set(work),
            Work::Invalid(_) => {}
            _ => self.work.set(Work::Invalid(Error::ReusedEntry)),
        }
    }

    /// Checks that its buffers and `skips_success` suit its work.
    #[inline]
    pub(crate) fn check_options(&self) -> Result {
        let (sends, receives) = (self.source.get().is_some(), self.target.get().is_some());
        if !(sends || receives || self.skips_success.get()) {
            return Ok(());
        }
        let (may_send, may_receive, has_result) = match self.work.get() {
            Work::Invalid(error) => return Err(error),
            Work::Invoke { .. } | Work::Cancel { .. } => (false, false, false),
            Work::Operation { label, .. } => {
                let only_sends = matches!(label, Label::OperationSend | Label::OperationReply);
                (false, false, !only_sends)
            }
            Work::Connect { .. } | Work::Closed { .. } => (false, false, true),
            Work::Request { is_one_way, .. } => (true, !is_one_way, !is_one_way),
            Work::Receive { .. } => (false, true, true),
            Work::Reply { message, .. } => (message.is_some(), false, false),
        };
        require(
            (may_send || !sends) && (may_receive || !receives),
            Error::BadBuffer,
        )?;
        require(!(has_result && self.skips_success.get()), Error::BadSkip)
    }
}

/// A queue of entries.
#[derive(Default)]
pub struct List {
    ends: Cell<Option<(&'static Entry, &'static Entry)>>,
}

impl List {
    pub fn first(&self) -> Option<&'static Entry> {
        self.ends.get().map(|(first, _)| first)
    }

    pub fn is_empty(&self) -> bool {
        self.ends.get().is_none()
    }

    pub fn push(&self, entry: &'static Entry) {
        entry.next.set(None);
        let first = self.ends.get().map_or(entry, |(first, last)| {
            last.next.set(Some(entry));
            first
        });
        self.ends.set(Some((first, entry)));
    }

    pub fn push_front(&self, entry: &'static Entry) {
        entry.next.set(self.first());
        let last = self.ends.get().map_or(entry, |(_, last)| last);
        self.ends.set(Some((entry, last)));
    }

    pub fn pop(&self) -> Option<&'static Entry> {
        let (first, last) = self.ends.get()?;
        self.ends.set(first.next.get().map(|next| (next, last)));
        Some(first)
    }

    /// Moves every entry to a new list.
    pub fn take(&self) -> Self {
        let ends = self.ends.take().into();
        Self { ends }
    }

    /// False if the entry is not here.
    pub fn remove(&self, entry: &Entry) -> bool {
        let (all, mut is_found) = (self.take(), false);
        while let Some(other) = all.pop() {
            match ptr::eq(other, entry) {
                true => is_found = true,
                false => self.push(other),
            }
        }
        is_found
    }
}

pub struct Entries {
    table: &'static [Entry],
    free: List,
    prepared: List,
    completed: List,
    in_use: Cell<usize>,
    was_reused: &'static Cell<bool>,
}

impl Entries {
    /// `was_reused` is the flag that each entry has.
    pub fn new(table: &'static [Entry], was_reused: &'static Cell<bool>) -> Self {
        let [free, prepared, completed] = <[List; 3]>::default();
        table.iter().for_each(|entry| free.push(entry));
        Self {
            table,
            free,
            prepared,
            completed,
            in_use: Cell::new(0),
            was_reused,
        }
    }

    pub fn are_all_free(&self) -> bool {
        self.in_use.get() == 0
    }

    pub fn has_free(&self) -> bool {
        !self.free.is_empty()
    }

    /// Fails once after the program has tried to change an entry that it had submitted.
    pub fn check_reuse(&self) -> Result {
        require(!self.was_reused.take(), Error::ReusedEntry)
    }

    pub fn take(&self) -> Option<&'static Entry> {
        let entry = self.free.pop()?;
        self.in_use.update(|count| count + 1);
        entry.state.set(State::Prepared);
        entry.work.set(Work::Invalid(Error::Unprepared));
        entry.source.set(None);
        entry.target.set(None);
        entry.skips_success.set(false);
        // The words stay, since `length` says that none of them counts.
        let own = &mut *entry.completion.borrow_mut();
        (own.user_data, own.label, own.channel, own.request) = (0, 0, 0, 0);
        (own.process, own.badge, own.buffer_length, own.length) = (0, 0, 0, 0);
        self.prepared.push(entry);
        Some(entry)
    }

    pub fn start_next(&self) -> Option<&'static Entry> {
        (self.prepared.pop()).inspect(|entry| entry.state.set(State::Started))
    }

    /// The started entry with this index.
    pub fn started(&self, index: usize) -> Option<&'static Entry> {
        (self.table.get(index)).filter(|entry| entry.state.get() == State::Started)
    }

    pub fn started_with(&self, user_data: u64) -> impl Iterator<Item = &'static Entry> + use<> {
        self.table.iter().filter(move |entry| {
            entry.state.get() == State::Started && entry.completion.borrow().user_data == user_data
        })
    }

    /// Ends a started entry that is on no list.
    pub fn complete(&self, entry: &'static Entry, result: Result) {
        if result.is_ok() && entry.skips_success.get() {
            return self.release(entry);
        }
        entry.completion.borrow_mut().error = result.into();
        entry.state.set(State::Completed);
        self.completed.push(entry);
    }

    pub fn complete_all(&self, list: &List, result: Result) {
        while let Some(entry) = list.pop() {
            self.complete(entry, result);
        }
    }

    pub fn first_completed(&self) -> Option<&'static Entry> {
        self.completed.first()
    }

    pub fn mark_seen(&self) {
        if let Some(entry) = self.completed.pop() {
            self.release(entry);
        }
    }

    fn release(&self, entry: &'static Entry) {
        self.in_use.update(|count| count - 1);
        entry.state.set(State::Free);
        self.free.push(entry);
    }
}
