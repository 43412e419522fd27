//! A ring's channels and listeners, and the entries that wait for a server or for a request.
//!
//! A channel's handle has its position and a generation. An end is released once it is closed and its
//! last request has been received, and from then on its handle gives `Disconnected`.
#![allow(unsafe_code)]

use super::end::{End, Signal};
use super::eviction;
use super::lease::{self, Lease, Position, Room};
use crate::broker::{Broker, Request};
use crate::entry::{Entries, Entry, List, Work};
use crate::error::{Error, Result, require};
use crate::space::Space;
use rel4_sys::protocol::broker::{Caller, Event, Id, Offer};
use rel4_sys::protocol::channel::wire::{GENERATION, index_of};
use rel4_sys::protocol::channel::{Options, Settings, Side};
use zerocopy::IntoBytes;

const LISTENERS: usize = 16;
/// How many requests in a row one client gets while others wait.
const QUANTUM: usize = 8;
/// The most events that one poll takes, so that a flood of clients cannot hold up the others.
const EVENTS_PER_POLL: usize = 4;

pub struct Channel {
    position: Position,
    /// That of the open end, or else of the next.
    handle: u64,
    end: Option<End>,
    /// For a server's end: the position of its listener, and its client.
    served: Option<(usize, Caller)>,
    /// The entries that wait until it is released.
    watchers: List,
}

impl Channel {
    pub fn new(index: usize) -> Self {
        Self {
            position: Position {
                index,
                first_slot: None,
            },
            handle: (GENERATION + index) as u64,
            end: None,
            served: None,
            watchers: List::default(),
        }
    }

    /// Releases the end, if it is finished.
    fn release_if_finished(&mut self, space: &mut Space, entries: &Entries, signal: &mut Signal) {
        if let Some(end) = self.end.take_if(|end| end.is_finished()) {
            // The signal must not outlive the slot that it goes through.
            signal.send();
            end.lease.release(space);
            self.served = None;
            self.handle = self.handle.wrapping_add(GENERATION as u64);
            entries.complete_all(&self.watchers, Ok(()));
        }
    }
}

#[derive(Default)]
struct Listener {
    id: Option<Id>,
    receivers: List,
    /// The position of the channel whose turn is next, and how many requests it has had in that turn.
    turn: usize,
    taken: usize,
}

pub struct Channels {
    pub broker: Broker,
    /// The last signal of a flush, which the ring sends with its next kernel entry.
    pub signal: Signal,
    table: &'static mut [Channel],
    /// No later position has ever been used.
    used: usize,
    listeners: [Listener; LISTENERS],
    /// The entries that wait for a server, and the broker's count of listens before they last asked.
    connecting: List,
    listens: usize,
}

impl Channels {
    /// `register` comes last, since nothing would undo it after a failure.
    pub fn new(
        space: &mut Space,
        count: usize,
        register: impl FnOnce(&mut Space) -> Result<Broker>,
    ) -> Result<Self> {
        Ok(Self {
            table: space.table(count, Channel::new)?,
            broker: register(space)?,
            signal: Signal::default(),
            used: 0,
            listeners: Default::default(),
            connecting: List::default(),
            listens: 0,
        })
    }

    fn channel(&mut self, handle: u64) -> Result<&mut Channel> {
        let channel = self.table.get_mut(index_of(handle as usize));
        let channel = channel
            .filter(|_| handle >= GENERATION as u64)
            .ok_or(Error::BadHandle)?;
        require(handle >= channel.handle, Error::Disconnected)?;
        require(
            handle == channel.handle && channel.end.is_some(),
            Error::BadHandle,
        )?;
        Ok(channel)
    }

    fn end(&mut self, handle: u64) -> Result<&mut End> {
        self.channel(handle)?.end.as_mut().ok_or(Error::BadHandle)
    }

    fn ends(&mut self) -> impl Iterator<Item = &mut End> {
        (self.table[..self.used].iter_mut()).filter_map(|channel| channel.end.as_mut())
    }

    fn listener(&self, id: Id) -> Result<usize> {
        (self
            .listeners
            .iter()
            .position(|listener| listener.id == Some(id)))
        .ok_or(Error::BadHandle)
    }

    fn free_position(&self) -> Result<usize> {
        (self.table.iter().position(|channel| channel.end.is_none())).ok_or(Error::OutOfChannels)
    }

    fn position_to_evict(&self, client: Option<Caller>) -> Option<usize> {
        let client_at = |position: usize| self.table[position].served.map(|(_, caller)| caller);
        eviction::choose(self.used, client_at, client.map(|caller| caller.process))
    }

    /// A position with room for a new end. Positions, slots, memory and addresses can each run out
    /// first. It closes a channel only if the new one then fits.
    fn make_room(
        &mut self,
        space: &mut Space,
        entries: &Entries,
        offer: Offer,
        client: Option<Caller>,
    ) -> Result<(usize, Room)> {
        let free = self.free_position();
        let room_at =
            |index: usize| Ok((index, self.table[index].position.make_room(space, offer)?));
        let error = match free.and_then(room_at) {
            Ok(found) => return Ok(found),
            Err(error) => error,
        };
        let index = self.position_to_evict(client).ok_or(error)?;
        let Channel { position, end, .. } = &mut self.table[index];
        position.prepare_to_replace(space, &end.as_ref().ok_or(error)?.lease, offer)?;
        self.close(entries, self.table[index].handle)?;
        self.flush(space, entries);
        let channel = &mut self.table[index];
        assert!(channel.end.is_none(), "a flush releases a closed end");
        Ok((index, channel.position.make_room(space, offer)?))
    }

    /// Starts an entry that concerns channels. After an error the caller completes it.
    pub fn start(&mut self, space: &mut Space, entries: &Entries, entry: &'static Entry) -> Result {
        match entry.work.get() {
            Work::Request { channel, .. } | Work::Reply { channel, .. } => {
                self.end(channel)?.send(entries, entry)
            }
            Work::Receive { listener } => self.listeners[self.listener(listener)?]
                .receivers
                .push(entry),
            Work::Closed { channel } => match self.channel(channel) {
                Err(Error::Disconnected) => entries.complete(entry, Ok(())),
                channel => channel?.watchers.push(entry),
            },
            _ => self.connect(space, entries, entry),
        }
        Ok(())
    }

    /// Takes a waiting entry back. False if it does not wait here.
    pub fn cancel(&mut self, entry: &Entry) -> bool {
        match entry.work.get() {
            Work::Request { channel, .. } | Work::Reply { channel, .. } => {
                self.end(channel).is_ok_and(|end| end.cancel(entry))
            }
            Work::Receive { .. } => (self.listeners.iter()).any(|own| own.receivers.remove(entry)),
            Work::Closed { channel } => self
                .channel(channel)
                .is_ok_and(|own| own.watchers.remove(entry)),
            _ => self.connecting.remove(entry),
        }
    }

    fn connect(&mut self, space: &mut Space, entries: &Entries, entry: &'static Entry) {
        match self.ask_for_server(entry) {
            Ok(None) => self.connecting.push(entry),
            Ok(Some(offer)) => {
                let opened = self.open(space, entries, offer, None);
                let keep = |handle| entry.completion.borrow_mut().channel = handle;
                entries.complete(entry, opened.map(keep));
            }
            Err(error) => entries.complete(entry, Err(error)),
        }
    }

    fn ask_for_server(&self, entry: &Entry) -> Result<Option<Offer>> {
        let Work::Connect {
            protocol,
            name_length,
        } = entry.work.get()
        else {
            unreachable!("the ring passes on only the work of channels");
        };
        (self.free_position()).or_else(|error| self.position_to_evict(None).ok_or(error))?;
        let (thread, words) = (self.broker.thread, entry.completion.borrow().words);
        let name = str::from_utf8(&words.as_bytes()[..name_length]).map_err(|_| Error::BadName)?;
        self.broker.ask(&Request::Connect {
            thread,
            name,
            protocol,
        })
    }

    /// Opens an end and returns its handle, or else declines it.
    fn open(
        &mut self,
        space: &mut Space,
        entries: &Entries,
        offer: Offer,
        served: Option<(usize, Caller)>,
    ) -> Result<u64> {
        let side = served.map_or(Side::Client, |_| Side::Server);
        let (index, room) = self
            .make_room(space, entries, offer, served.map(|(_, caller)| caller))
            .inspect_err(|_| lease::decline(self.broker, offer, side))?;
        let channel = &mut self.table[index];
        // SAFETY: `make_room` has made the room for this offer, at a position with no end. The memory
        // goes into an end with the lease, and `release_if_finished` drops the rest of that end as it
        // releases the lease.
        let (lease, memory, is_closed) =
            unsafe { Lease::open(space, self.broker, room, offer, side) }?;
        let end = channel.end.insert(End::new(lease, memory));
        if is_closed {
            end.peer_is_gone(entries);
        }
        channel.served = served;
        self.used = self.used.max(index + 1);
        Ok(channel.handle)
    }

    pub fn listen(&mut self, name: &str, options: Options) -> Result<Id> {
        Settings::of(options)
            .check()
            .map_err(|_| Error::BadOptions)?;
        let listener = self.listeners.iter_mut().find(|own| own.id.is_none());
        let (listener, thread) = (listener.ok_or(Error::OutOfChannels)?, self.broker.thread);
        let id = self.broker.ask(&Request::Listen {
            thread,
            name,
            options,
        })?;
        listener.id = Some(id);
        Ok(id)
    }

    /// All channels have been flushed, so their clients get the last replies.
    pub fn unlisten(&mut self, entries: &Entries, id: Id) -> Result {
        let position = self.listener(id)?;
        self.broker.ask::<()>(&Request::Unlisten { listener: id })?;
        for channel in self.table.iter_mut() {
            if let (Some((listener, _)), Some(end)) = (channel.served, &mut channel.end)
                && listener == position
            {
                end.close(entries);
            }
        }
        let listener = core::mem::take(&mut self.listeners[position]);
        entries.complete_all(&listener.receivers, Err(Error::Disconnected));
        Ok(())
    }

    /// The next flush releases the end.
    pub fn close(&mut self, entries: &Entries, handle: u64) -> Result {
        match self.end(handle) {
            Err(Error::Disconnected) => Ok(()),
            end => end.map(|end| end.close(entries)),
        }
    }

    /// Takes in what the broker and the peers have for this thread.
    pub fn poll(&mut self, space: &mut Space, entries: &Entries) {
        if self.broker_page_has_changed() {
            self.poll_broker(space, entries);
        }
        self.ends().for_each(|end| end.poll(entries));
        for position in 0..self.used {
            let channel = &self.table[position];
            if let (Some((listener, _)), Some(end)) = (channel.served, &channel.end)
                && end.has_requests()
            {
                self.deliver(entries, listener);
            }
        }
    }

    fn broker_page_has_changed(&self) -> bool {
        self.broker.has_events() || self.broker.page.listens.get() != self.listens
    }

    #[cold]
    fn poll_broker(&mut self, space: &mut Space, entries: &Entries) {
        let broker = self.broker;
        for event in (0..EVENTS_PER_POLL).map_while(|_| broker.next_event()) {
            match event {
                // A client that cannot be let in finds its channel closed.
                Event::Client {
                    listener,
                    offer,
                    caller,
                } => match self.listener(listener) {
                    Ok(listener) => _ = self.open(space, entries, offer, Some((listener, caller))),
                    Err(_) => lease::decline(broker, offer, Side::Server),
                },
                Event::Closed { channel, side } => {
                    let is_it = |end: &&mut End| (end.lease.id, end.lease.side) == (channel, side);
                    (self.ends().filter(is_it)).for_each(|end| end.peer_is_gone(entries));
                    // Its position must be free for the client that the next event brings.
                    self.flush(space, entries);
                }
                // Only for listeners without a name, which C cannot make.
                Event::Unused { .. } => {}
            }
        }
        let listens = broker.page.listens.get();
        if core::mem::replace(&mut self.listens, listens) != listens {
            let waiting = self.connecting.take();
            while let Some(entry) = waiting.pop() {
                self.connect(space, entries, entry);
            }
        }
    }

    /// Gives a listener's requests to its receivers, taking its clients in turn.
    fn deliver(&mut self, entries: &Entries, position: usize) {
        let (listener, mut idle) = (&mut self.listeners[position], 0);
        while idle <= self.used && !listener.receivers.is_empty() {
            let Channel {
                handle,
                end,
                served,
                ..
            } = &mut self.table[listener.turn];
            if let (Some((own, caller)), Some(end)) = (*served, end)
                && own == position
                && listener.taken < QUANTUM
                && end.receive(entries, &listener.receivers, *handle, caller)
            {
                (listener.taken, idle) = (listener.taken + 1, 0);
            } else {
                (listener.turn, listener.taken) = ((listener.turn + 1) % self.used, 0);
                idle += 1;
            }
        }
    }

    /// Publishes what each end has queued, and releases the ends that are finished.
    pub fn flush(&mut self, space: &mut Space, entries: &Entries) {
        for channel in &mut self.table[..self.used] {
            if let Some(end) = &mut channel.end {
                end.flush(entries, &mut self.signal);
                channel.release_if_finished(space, entries, &mut self.signal);
            }
        }
    }

    /// Asks every peer for a signal. False if there is something to take in already.
    pub fn prepare_sleep(&mut self) -> bool {
        // The broker signals after each change to the page, so that needs no flag.
        !self.broker_page_has_changed() && self.ends().all(|end| end.prepare_sleep())
    }
}
