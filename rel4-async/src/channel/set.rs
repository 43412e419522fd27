//! The channels of one thread, as a source for its loop.
#![allow(unsafe_code)]

use super::end::Channel;
use super::{Progress, Side};
use crate::base::task::NO_RUNTIME;
use crate::base::{Local, LocalKey};
use crate::reactor::{self, LonePeer, Peers, Reactor, Source, vectors};
use alloc::boxed::Box;
use alloc::rc::Rc;
use alloc::vec::Vec;
use core::cell::{Cell, RefCell};
use core::fmt::Arguments;
use uintr_rt::Sleep;

/// A thread with no more channels than this parks none.
const FEW: usize = 4;
/// A channel is parked after about this many turns without a message.
const IDLE_TURNS: usize = 256;
/// A sleep counts as this many turns: each watched channel adds far more to it than to a turn.
const TURNS_PER_SLEEP: usize = 64;
/// A thread that does not sleep takes no signals, so at each check it looks at about this many
/// parked channels instead.
const PARKED_PER_CHECK: usize = 16;

// SAFETY: the key is used only here, and the set has cells.
const CHANNELS: Local<Channels> = unsafe { Local::new(LocalKey::Channels) };

type List = RefCell<Vec<Rc<Channel>>>;

#[derive(Default)]
pub struct Channels {
    watched: List,
    /// Whether a flush has more to do than flushing: there are closed channels, or over `FEW`.
    needs_upkeep: Cell<bool>,
    /// A closed channel leaves the lists at the next flush, since it may close while they are borrowed.
    any_closed: Cell<bool>,
    /// Whether the peer of a watched channel is on another core.
    has_remote: Cell<bool>,
    doorbells: Cell<u64>,
    /// All channels, grouped by the vector that they have while they are parked.
    groups: Box<[List; vectors::PARKED_COUNT]>,
    count: Cell<usize>,
    next_group: Cell<usize>,
    /// The turns since the last look for idle channels, and the reactor's count of sleeps then.
    turns: Cell<usize>,
    sleeps: Cell<u64>,
}

impl Channels {
    pub fn try_current() -> Option<&'static Self> {
        CHANNELS.get()
    }

    #[track_caller]
    pub fn current() -> &'static Self {
        Self::try_current().expect(NO_RUNTIME)
    }

    /// The watched channels, without the cost of a borrow in each turn.
    ///
    /// # Safety
    /// No channel is opened, watched or parked while the result is in use.
    #[inline(always)]
    unsafe fn watched_unguarded(&self) -> &[Rc<Channel>] {
        // SAFETY: only those steps change the list, and none of them calls this.
        unsafe { &*self.watched.as_ptr() }
    }

    fn group(&self, id: u64) -> &List {
        &self.groups[vectors::of_parked_channel(id).number() - vectors::FIRST_PARKED]
    }

    pub(super) fn add(&self, channel: Rc<Channel>) {
        self.group(channel.id).borrow_mut().push(channel.clone());
        self.count.update(|count| count + 1);
        self.request_upkeep();
        self.watch(channel);
    }

    fn request_upkeep(&self) {
        self.needs_upkeep.set(true);
        reactor::current().request_attention();
    }

    pub(super) fn watch(&self, channel: Rc<Channel>) {
        self.has_remote.update(|any| any || channel.is_remote);
        self.watched.borrow_mut().push(channel);
    }

    pub(super) fn note_closed(&self) {
        self.any_closed.set(true);
        self.request_upkeep();
    }

    pub fn find(&self, id: u64, side: Side) -> Option<Rc<Channel>> {
        let group = self.group(id).borrow();
        let is_it = |channel: &&Rc<Channel>| (channel.id, channel.side()) == (id, side);
        group.iter().find(is_it).cloned()
    }

    pub(super) fn all(&self) -> Vec<Rc<Channel>> {
        (self.groups.iter().flat_map(|group| group.borrow().clone())).collect()
    }

    /// Visits the messages that were queued or taken since the last call.
    pub fn take_progress(&self, mut visit: impl FnMut(Progress)) {
        (self.watched.borrow().iter()).for_each(|channel| channel.take_progress(&mut visit));
    }

    pub fn doorbells(&self) -> u64 {
        self.doorbells.get()
    }

    #[inline]
    pub(super) fn count_doorbell(&self) {
        self.doorbells.update(|count| count + 1);
    }

    #[inline(never)]
    fn upkeep(&self, reactor: &Reactor) {
        if self.any_closed.take() {
            self.remove_closed();
            // Freeing a channel queues syscalls, whose source has been flushed already.
            reactor.request_attention();
        }
        let is_crowded = self.count.get() > FEW;
        self.needs_upkeep.set(is_crowded || self.any_closed.get());
        self.turns.update(|turns| turns + 1);
        let sleeps = (reactor.sleeps.get() - self.sleeps.get()) as usize;
        if is_crowded && self.turns.get() + sleeps * TURNS_PER_SLEEP >= IDLE_TURNS {
            self.turns.set(0);
            self.sleeps.set(reactor.sleeps.get());
            (self.watched.borrow_mut()).retain(|channel| !channel.park_if_idle());
            self.find_remote();
        }
    }

    fn remove_closed(&self) {
        let is_closed = |channel: &mut Rc<Channel>| channel.is_closed();
        let closed = Vec::from_iter(self.watched.borrow_mut().extract_if(.., is_closed));
        for channel in &closed {
            (self.group(channel.id).borrow_mut()).retain(|other| !Rc::ptr_eq(other, channel));
        }
        self.count.update(|count| count - closed.len());
        self.find_remote();
    }

    fn find_remote(&self) {
        let watched = self.watched.borrow();
        (self.has_remote).set(watched.iter().any(|channel| channel.is_remote));
    }

    /// Watches the parked channels of these vectors that have messages.
    #[inline(never)]
    fn poll_parked(&self, pending: usize) {
        let mut groups = (pending & vectors::PARKED) >> vectors::FIRST_PARKED;
        while groups != 0 {
            for channel in self.groups[groups.trailing_zeros() as usize]
                .borrow()
                .iter()
            {
                // The producer signals once per sleep, so those without messages are parked anew.
                if channel.is_parked()
                    && (!channel.incoming.park() || channel.cancellations.has_events())
                {
                    channel.watch();
                }
            }
            groups &= groups - 1;
        }
    }

    fn check_some_parked(&self) {
        let mut checked = 0;
        for _ in 0..self.groups.len() {
            (self.next_group).update(|group| (group + 1) % self.groups.len());
            let group = self.groups[self.next_group.get()].borrow();
            for channel in group.iter() {
                if channel.is_parked() && channel.has_events() {
                    channel.watch();
                }
            }
            checked += group.len();
            if checked >= PARKED_PER_CHECK {
                return;
            }
        }
    }
}

impl Peers for Channels {
    #[inline(always)]
    fn lone_peer(&self) -> Option<impl LonePeer> {
        if self.count.get() != 1 || self.has_remote.get() || self.needs_upkeep.get() {
            return None;
        }
        self.watched.borrow().first()?.as_lone_peer(self)
    }
}

impl Source for Channels {
    unsafe fn start(&self, _: &Reactor) {
        // SAFETY: the caller's promise is the same.
        unsafe { CHANNELS.set(Some(self)) };
    }

    fn stop(&self) {
        self.all().iter().for_each(|channel| channel.close());
        self.remove_closed();
    }

    #[inline(always)]
    fn wants_short_turn(&self) -> bool {
        self.has_remote.get()
    }

    #[inline(always)]
    fn flush(&self, reactor: &Reactor, _: bool) {
        // SAFETY: a flush only publishes and signals.
        for channel in unsafe { self.watched_unguarded() } {
            channel.flush(self, reactor);
        }
        if self.needs_upkeep.get() {
            self.upkeep(reactor);
        }
    }

    #[inline(always)]
    fn poll(&self, pending: usize) -> usize {
        if pending & vectors::PARKED != 0 {
            self.poll_parked(pending);
        }
        for channel in self.watched.borrow().iter() {
            channel.poll(pending);
        }
        0
    }

    #[inline(always)]
    fn has_events(&self) -> bool {
        (self.watched.borrow().iter()).any(|channel| channel.has_events())
    }

    #[inline(always)]
    fn expects_remote(&self) -> bool {
        self.has_remote.get()
    }

    #[inline(always)]
    fn check_signals(&self) -> bool {
        if self.count.get() != self.watched.borrow().len() {
            self.check_some_parked();
        }
        false
    }

    #[inline(always)]
    fn prepare_sleep(&self, _: &mut Sleep) -> bool {
        // SAFETY: this only changes the rings' flags.
        for channel in unsafe { self.watched_unguarded() } {
            if !channel.prepare_sleep() {
                return false;
            }
        }
        true
    }

    fn describe(&self, line: &mut dyn FnMut(Arguments)) {
        let mut channels = self.all();
        channels.sort_by_key(|channel| channel.id);
        let mut is_full = [false; 2];
        for channel in channels {
            line(format_args!("{channel}"));
            is_full[channel.side() as usize] |= channel.describe_if_full(line);
        }
        if is_full == [true; 2] {
            line(format_args!(
                "this thread serves a full channel and calls on a full one: if its handlers call a \
                 server that calls back, the two wait for each other"
            ));
        }
    }
}
