//! One end of a channel: sending, receiving, and closing.
//!
//! Each word that the peer wrote is read once, and the copy is checked. A buffer is copied to the
//! program's memory as its message is taken, and goes back to the peer at once.

use super::lease::{Blocks, Lease, Memory};
use super::records::{Records, Use};
use crate::entry::{Entries, Entry, List, Outgoing, Work};
use crate::error::{Error, Result};
use core::ptr;
use rel4_sys::extension::ring::{Consumer, Corrupt, Producer, Word};
use rel4_sys::protocol::broker::Caller;
use rel4_sys::protocol::channel::wire::{
    self, BUFFER, ENTRY_WORDS, Envelope, HAS_BUFFER, HAS_CAPABILITY, Header, ONE_WAY, Place,
};
use rel4_sys::protocol::channel::{Side, cancellation};
use rel4_sys::trap;

/// A result, unless the peer has broken the rules.
type Checked<T = ()> = core::result::Result<T, Corrupt>;

/// A signal that is kept back, so that it can share a kernel entry with the next Sleep call.
#[derive(Default)]
pub struct Signal(pub Option<usize>);

impl Signal {
    fn add(&mut self, notification: usize) {
        self.send();
        self.0 = Some(notification);
    }

    pub fn send(&mut self) {
        self.0.take().into_iter().for_each(trap::signal);
    }
}

pub struct End {
    pub lease: Lease,
    outgoing: Producer<'static, ENTRY_WORDS>,
    incoming: Consumer<'static, ENTRY_WORDS>,
    cancellations: cancellation::Words,
    data: &'static [Word],
    blocks: Blocks,
    records: Records,
    /// The entries that wait for room in the ring or for a buffer.
    unsent: List,
    /// Whether the first of them waits for a buffer.
    lacks_blocks: bool,
    has_new_cancellations: bool,
    is_closed: bool,
}

impl End {
    pub fn new(lease: Lease, memory: Memory) -> Self {
        let (outgoing, incoming) = lease.side.own_first(memory.messages);
        Self {
            lease,
            outgoing: outgoing.producer(),
            incoming: incoming.consumer(),
            cancellations: memory.cancellations,
            data: memory.data,
            blocks: memory.blocks,
            records: memory.records,
            unsent: List::default(),
            lacks_blocks: false,
            has_new_cancellations: false,
            is_closed: false,
        }
    }

    pub fn has_requests(&self) -> bool {
        self.incoming.backlog() != 0
    }

    /// Whether it is closed, and has no request left to receive.
    pub fn is_finished(&self) -> bool {
        self.is_closed && !self.has_requests()
    }

    /// Starts a request or a reply.
    pub fn send(&mut self, entries: &Entries, entry: &'static Entry) {
        if self.is_closed {
            return entries.complete(entry, Err(Error::Disconnected));
        }
        // Requests keep their order. A reply without a buffer never waits, since the client may keep
        // its buffers until it has that reply.
        let may_overtake = self.lease.side == Side::Server && entry.source.get().is_none();
        if !((may_overtake || self.unsent.is_empty()) && self.try_send(entries, entry)) {
            self.unsent.push(entry);
        }
    }

    /// False if the entry must wait.
    fn try_send(&mut self, entries: &Entries, entry: &'static Entry) -> bool {
        let sent = match (entry.work.get(), self.lease.side) {
            (
                Work::Request {
                    message,
                    is_one_way,
                    ..
                },
                Side::Client,
            ) => match self.request(entry, message, is_one_way) {
                Ok(true) if !is_one_way => return true,
                sent => sent,
            },
            (Work::Reply { request: 0, .. }, Side::Server) => Ok(true),
            (
                Work::Reply {
                    request, message, ..
                },
                Side::Server,
            ) => self.reply(entry, request as usize, message),
            _ => Err(Error::BadHandle),
        };
        if sent != Ok(false) {
            entries.complete(entry, sent.map(drop));
        }
        sent != Ok(false)
    }

    fn request(
        &mut self,
        entry: &'static Entry,
        message: Outgoing,
        is_one_way: bool,
    ) -> Result<bool> {
        if self.records.is_full() {
            return Ok(false);
        }
        let (using, flags) = match is_one_way {
            true => (Use::Unwanted, ONE_WAY),
            false => (Use::Awaited(entry), 0),
        };
        self.write(entry, message, flags, |records| records.insert(using))
    }

    fn reply(&mut self, entry: &Entry, key: usize, message: Option<Outgoing>) -> Result<bool> {
        let Some(Use::Received(token)) = self.records.get(key) else {
            return Err(Error::BadHandle);
        };
        let Some(message) = message else {
            self.records.remove(key);
            wire::write_unanswered(&self.outgoing, token);
            return Ok(true);
        };
        self.write(entry, message, 0, |records| {
            records.remove(key);
            token
        })
    }

    /// Queues a message that has room in the ring. False if there is none for its buffer, and then
    /// `token` is not called.
    fn write(
        &mut self,
        entry: &Entry,
        Outgoing { label, length }: Outgoing,
        mut flags: usize,
        token: impl FnOnce(&mut Records) -> usize,
    ) -> Result<bool> {
        let mut buffer = 0;
        if let Some(source) = entry.source.get() {
            let count = self.blocks.needed_for(source.length());
            if count > self.blocks.count() {
                return Err(Error::TooLarge);
            }
            let Some(run) = self.blocks.take(count) else {
                self.lacks_blocks = true;
                return Ok(false);
            };
            let place = Place {
                first_block: run.start as u16,
                blocks: count as u16,
                length: source.length() as u32,
            };
            source.copy_to(self.words_of(place));
            self.blocks.lend(run);
            (flags, buffer) = (flags | HAS_BUFFER, place.to_word());
        }
        let (token, payload) = (token(&mut self.records), &entry.completion.borrow().words);
        wire::write(&self.outgoing, token, flags, label, length, payload)[BUFFER].set(buffer);
        Ok(true)
    }

    fn words_of(&self, place: Place) -> &[Word] {
        let (run, words) = (place.run(), self.blocks.block_bytes / size_of::<Word>());
        &self.data[run.start * words..run.end * words]
    }

    /// Copies the message that was just popped to `entry`, or drops it if there is none.
    fn read(&self, shared: &wire::Entry, header: Header, entry: Option<&Entry>) -> Checked<Result> {
        if let Some(entry) = entry {
            let completion = &mut *entry.completion.borrow_mut();
            (completion.label, completion.length) = (header.label(), header.length());
            header.read(shared, |index, word| completion.words[index] = word);
        }
        match header.is_plain() {
            true => Ok(Ok(())),
            false => self.read_attachments(shared, header, entry),
        }
    }

    #[inline(never)]
    fn read_attachments(
        &self,
        shared: &wire::Entry,
        header: Header,
        entry: Option<&Entry>,
    ) -> Checked<Result> {
        let mut result = Ok(());
        if header.has(HAS_BUFFER) {
            let place = Place::from_word(shared[BUFFER].get());
            self.blocks.accept(place)?;
            if let Some(entry) = entry {
                let (words, length) = (self.words_of(place), place.length as usize);
                entry.completion.borrow_mut().buffer_length = length;
                let target = entry.target.get();
                if !target.map_or(length == 0, |target| target.copy_from(words, length)) {
                    result = Err(Error::TooLarge);
                }
            }
            self.blocks.release(place.run());
        }
        if let Some(ticket) = header.ticket()? {
            self.lease.discard_transfer(ticket);
            result = Err(Error::UnsupportedTransfer);
        }
        if header.has(HAS_CAPABILITY) {
            (self.lease).discard_capability(self.incoming.popped().wrapping_sub(1));
            result = Err(Error::UnsupportedCapability);
        }
        if header.is_unanswered() && self.lease.side == Side::Client {
            result = Err(Error::Unanswered);
        }
        Ok(result)
    }

    /// Takes in what the peer has published.
    pub fn poll(&mut self, entries: &Entries) {
        if self.is_closed {
            return;
        }
        if !self.incoming.is_online() {
            self.incoming.go_online();
        }
        if !self.blocks.returned.is_online() {
            self.blocks.returned.go_online();
        }
        if self.take_messages(entries).is_err() {
            self.close(entries);
        }
    }

    fn take_messages(&mut self, entries: &Entries) -> Checked {
        self.incoming.refresh()?;
        if self.lease.side == Side::Server {
            return wire::check_room(&self.incoming, &self.outgoing, self.lease.layout.capacity);
        }
        while let Some(shared) = self.incoming.pop() {
            let Envelope { token, header } = Envelope::of(shared)?;
            if let Use::Awaited(entry) = self.records.get(token).ok_or(Corrupt)? {
                entries.complete(entry, self.read(shared, header, Some(entry))?);
            } else {
                self.cancellations.forget_call(token);
                _ = self.read(shared, header, None)?;
            }
            self.records.remove(token);
        }
        Ok(())
    }

    /// Gives the server's next request to the first of `receivers`. False if either is lacking.
    pub fn receive(
        &mut self,
        entries: &Entries,
        receivers: &List,
        channel: u64,
        caller: Caller,
    ) -> bool {
        let Some(entry) = receivers.first() else {
            return false;
        };
        let Some(shared) = self.incoming.pop() else {
            return false;
        };
        let read =
            |envelope: Envelope| Ok((envelope, self.read(shared, envelope.header, Some(entry))?));
        entry.completion.borrow_mut().buffer_length = 0;
        let Ok((Envelope { token, header }, result)) = Envelope::of(shared).and_then(read) else {
            self.close(entries);
            return false;
        };
        let mut completion = entry.completion.borrow_mut();
        (completion.channel, completion.process, completion.badge) =
            (channel, caller.process, caller.badge);
        if result.is_ok() && !header.is_one_way() {
            // `check_room` has left it a record.
            completion.request = self.records.insert(Use::Received(token)) as u64;
        } else {
            wire::write_unanswered(&self.outgoing, token);
        }
        drop(completion);
        receivers.pop();
        entries.complete(entry, result);
        true
    }

    /// Sends what has room now, shows the peer all that was queued, and signals it if it sleeps.
    pub fn flush(&mut self, entries: &Entries, signal: &mut Signal) {
        if core::mem::take(&mut self.lacks_blocks) && self.blocks.collect(|| ()).is_err() {
            self.close(entries);
        }
        if !self.unsent.is_empty() {
            self.send_unsent(entries);
        }
        if core::mem::take(&mut self.has_new_cancellations) && self.cancellations.publish() {
            // This doorbell reaches a server whether or not it has parked the channel.
            signal.add(self.lease.doorbell(true));
        }
        let (messages, returns) = (&self.outgoing, &self.blocks.returning);
        let for_messages = messages.unpublished() != 0 && messages.publish();
        if for_messages | (returns.unpublished() != 0 && returns.publish()) {
            signal.add(self.lease.doorbell(for_messages && messages.peer_parked()));
        }
    }

    fn send_unsent(&mut self, entries: &Entries) {
        let all = self.unsent.take();
        while let Some(entry) = all.pop() {
            if !self.try_send(entries, entry) {
                all.push_front(entry);
                break;
            }
        }
        self.unsent = all;
    }

    /// Lowers the flags, fences and looks again. False if there is something to take in already.
    pub fn prepare_sleep(&self) -> bool {
        // With requests left over, only a new receiver can make progress.
        self.is_closed
            || ((self.has_requests() || self.incoming.go_offline())
                && (!self.lacks_blocks || self.blocks.returned.go_offline()))
    }

    /// Takes a request or a reply back. False if this end does not have the entry.
    pub fn cancel(&mut self, entry: &Entry) -> bool {
        let mut is_found = self.unsent.remove(entry);
        self.records.abandon(
            |other| ptr::eq(other, entry),
            |token, _| {
                self.cancellations.drop_call(token);
                (self.has_new_cancellations, is_found) = (true, true);
            },
        );
        is_found
    }

    /// Closes, after taking in what the peer published before it went.
    pub fn peer_is_gone(&mut self, entries: &Entries) {
        self.poll(entries);
        self.fail_all(entries);
    }

    /// Closes, and drops the messages that are left.
    pub fn close(&mut self, entries: &Entries) {
        while self.incoming.pop().is_some() {}
        self.fail_all(entries);
    }

    fn fail_all(&mut self, entries: &Entries) {
        self.is_closed = true;
        let fail = |_, entry| entries.complete(entry, Err(Error::Disconnected));
        self.records.abandon(|_| true, fail);
        entries.complete_all(&self.unsent, Err(Error::Disconnected));
    }
}
