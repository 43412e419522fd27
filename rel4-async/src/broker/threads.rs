//! The threads that the broker can signal, and the page that it shares with each.
#![allow(unsafe_code)]

use super::accounts::Item;
use super::{Broker, Reply};
use crate::cap::{Capability, Frame, Notification, Path, Rights};
use crate::channel::Side;
use crate::memory::{self, Mapping, PAGE_SIZE, SharedFrames, Slot, Typed};
use crate::protocol::{self, Event, Id, Page, Refusal, Request, WORDS, Words};
use crate::reactor::vectors;
use alloc::collections::{BTreeSet, VecDeque};
use rel4_sys::extension::NO_DEADLINE;
use rel4_sys::extension::ring::{Consumer, Producer};

pub struct Thread {
    pub process: u64,
    pub core: usize,
    pub notification: Typed<Notification>,
    pub doorbell: Option<Typed<Frame>>,
    /// The notification, badged for the broker's own vector.
    badged: Typed<Notification>,
    /// Requests from its page that have not been answered.
    pub requests: VecDeque<Words>,
    /// At most two for each of its channels, and one for each listener.
    events: VecDeque<Event>,
    pub ends: BTreeSet<(Id, Side)>,
    pub awaits_listener: bool,
    pub alarm: u64,
    page: &'static Page,
    request_ring: Consumer<'static, WORDS>,
    answer_ring: Producer<'static, WORDS>,
    /// The frame is the broker's own, so no process can take it from under it.
    _memory: (SharedFrames, Mapping),
}

impl Thread {
    pub fn has_requests(&self) -> bool {
        self.request_ring.has_entries() || !self.requests.is_empty()
    }

    pub fn signal(&self) {
        self.signal_through(*self.badged);
    }

    fn signal_through(&self, notification: Notification) {
        notification.signal();
        // After the signal, so that a thread that sees the change finds the signal too.
        (self.page.signals).set(self.page.signals.get().wrapping_add(1));
    }

    pub fn tell(&mut self, event: Event) {
        self.events.push_back(event);
        self.page.events.set(self.events.len());
        self.signal();
    }

    pub fn next_event(&mut self) -> Option<Event> {
        let event = self.events.pop_front();
        self.page.events.set(self.events.len());
        event
    }

    pub fn answer(&self, answer: Words) {
        protocol::write(self.answer_ring.push(), answer);
        _ = self.answer_ring.publish();
        self.signal();
    }

    pub fn note_listener(&mut self) {
        if core::mem::take(&mut self.awaits_listener) {
            (self.page.listens).set(self.page.listens.get().wrapping_add(1));
            self.signal();
        }
    }

    /// Has the thread report what it waits for.
    pub async fn report_stall(&self) -> Reply<()> {
        self.page.time_is_up.set(1);
        let badged = Typed::mint(*self.notification, Rights::WRITE, vectors::STALL.bit()).await?;
        self.signal_through(*badged);
        Ok(())
    }

    pub fn forget_end(&mut self, id: Id, side: Side) {
        self.ends.remove(&(id, side));
        self.forget_events(|event| match event {
            Event::Client { offer, .. } => (offer.channel, Side::Server) == (id, side),
            _ => event == Event::Closed { channel: id, side },
        });
    }

    /// Drops events about what is gone, or a process that never reads them could pile them up.
    pub fn forget_events(&mut self, which: impl Fn(Event) -> bool) {
        self.events.retain(|&event| !which(event));
        self.page.events.set(self.events.len());
    }
}

/// Copies a capability out of a process, and checks the copy: a call on an endpoint would hang.
pub async fn copy_of<T: Capability>(source: Path) -> Reply<Typed<T>> {
    let copy = Slot::for_sdk()?;
    copy.path().cnode_copy(source, Rights::READ_WRITE).await?;
    Typed::new(copy).ok_or(Refusal::Invalid)
}

impl Broker {
    /// A thread, if it is one of this process's.
    pub(super) fn thread(&mut self, process: u64, thread: Id) -> Reply<&mut Thread> {
        self.threads
            .get_mut(&thread)
            .filter(|thread| thread.process == process)
            .ok_or(Refusal::Invalid)
    }

    /// Copies a thread's new requests out of its page. What it closes counts as closed at once, since it
    /// may have told others so.
    pub(super) fn read_page(&mut self, id: Id) {
        // A page with a bad index has no requests.
        (self.threads.get(&id)).inspect(|thread| _ = thread.request_ring.refresh());
        while let Some(thread) = self.threads.get_mut(&id)
            && thread.requests.len() < Page::CAPACITY
            && let Some(entry) = thread.request_ring.pop()
        {
            let (process, request) = (thread.process, protocol::read(entry));
            thread.requests.push_back(request);
            match protocol::decode(&request) {
                Ok(Request::Unlisten { listener }) => self.unlisten(process, listener),
                Ok(Request::Close { channel, side })
                    if self.check_end(process, channel, side).is_ok() =>
                {
                    self.close(channel, side);
                }
                _ => {}
            }
        }
    }

    pub(super) async fn register(
        &mut self,
        process: u64,
        address: usize,
        notification: usize,
        doorbell: Option<usize>,
        core: usize,
    ) -> Reply<Id> {
        self.accounts.check(process, Item::Thread)?;
        let owner = &self.processes[&process];
        let notification = copy_of::<Notification>(owner.slot(notification)).await?;
        let doorbell = match doorbell {
            Some(slot) => Some(copy_of::<Frame>(owner.slot(slot)).await?),
            None => None,
        };
        let badged = Typed::mint(*notification, Rights::WRITE, vectors::BROKER.bit()).await?;
        let mapping = memory::map(PAGE_SIZE).await?;
        // SAFETY: the thread's record keeps the mapping, which is used only as this page of atomics.
        let (shared, page) = unsafe {
            let shared = mapping
                .frames()
                .share(owner.vspace, address, Rights::READ_WRITE)
                .await?;
            (shared, Page::at(mapping.address()))
        };
        let thread = Thread {
            process,
            core,
            notification,
            doorbell,
            badged,
            requests: VecDeque::new(),
            events: VecDeque::new(),
            ends: BTreeSet::new(),
            awaits_listener: false,
            alarm: NO_DEADLINE,
            page,
            request_ring: page.requests().consumer(),
            answer_ring: page.answers().producer(),
            _memory: (shared, mapping),
        };
        let id = self.new_id();
        self.accounts.charge(process, Item::Thread);
        self.threads.insert(id, thread);
        (self.processes.entry(process)).and_modify(|process| _ = process.threads.insert(id));
        Ok(id)
    }

    pub(super) fn unregister(&mut self, id: Id) {
        let Some(thread) = self.threads.remove(&id) else {
            return;
        };
        (self.processes.entry(thread.process))
            .and_modify(|process| _ = process.threads.remove(&id));
        self.accounts.refund(thread.process, Item::Thread);
        self.remove_listeners(|listener| listener.thread == id);
        for &(channel, side) in &thread.ends {
            self.release(channel, side);
        }
    }
}
