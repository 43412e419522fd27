//! The threads that the broker can ring, and the events that wait for each.

use super::news::News;
use super::protocol::{Event, Id, Refusal};
use super::{Broker, Reply};
use crate::Resource;
use crate::cap::{Capability, Frame, Notification, Path, Rights};
use crate::memory::Slot;
use crate::runtime::vectors;
use alloc::collections::VecDeque;
use rel4_sys::extension::NO_DEADLINE;

const MAX_THREADS: usize = 256;

pub struct Thread {
    pub process: u64,
    pub core: usize,
    pub notification: Slot,
    pub doorbell: Option<Slot>,
    /// The notification, badged for the broker's own vector.
    bell: Slot,
    pub news: News,
    /// At most two for each of its channels.
    pub events: VecDeque<Event>,
    pub awaits_listener: bool,
    pub alarm: u64,
}

impl Thread {
    pub fn ring(&self) {
        self.ring_through(&self.bell);
    }

    pub fn ring_through(&self, bell: &Slot) {
        Notification(bell.cptr()).signal();
        self.news.announce();
    }

    pub fn tell(&mut self, event: Event) {
        self.events.push_back(event);
        self.ring();
    }
}

/// Copies a capability out of a process, and checks the copy: a call on an endpoint would hang.
async fn copy_of<T: Capability>(source: Path) -> Reply<Slot> {
    let copy = Slot::new()?;
    copy.path().cnode_copy(source, Rights::READ_WRITE).await?;
    copy.get::<T>().ok_or(Refusal::Invalid)?;
    Ok(copy)
}

impl Broker {
    /// A thread, if it is one of this process's.
    pub(super) fn thread(&mut self, process: u64, thread: Id) -> Reply<&mut Thread> {
        self.threads
            .get_mut(&thread)
            .filter(|thread| thread.process == process)
            .ok_or(Refusal::Invalid)
    }

    pub(super) async fn register(
        &mut self,
        process: u64,
        news: usize,
        notification: usize,
        doorbell: Option<usize>,
        core: usize,
    ) -> Reply<Id> {
        if self
            .threads
            .values()
            .filter(|thread| thread.process == process)
            .count()
            == MAX_THREADS
        {
            return Err(Refusal::OutOf(Resource::Threads));
        }
        let owner = &self.processes[&process];
        let notification = copy_of::<Notification>(owner.slot(notification)).await?;
        let doorbell = match doorbell {
            Some(slot) => Some(copy_of::<Frame>(owner.slot(slot)).await?),
            None => None,
        };
        let bell = Slot::mint(
            Notification(notification.cptr()),
            Rights::WRITE,
            vectors::BROKER.bit(),
        )
        .await?;
        let thread = Thread {
            process,
            core,
            notification,
            doorbell,
            bell,
            news: News::new(owner.vspace, news).await?,
            events: VecDeque::new(),
            awaits_listener: false,
            alarm: NO_DEADLINE,
        };
        let id = self.new_id();
        self.threads.insert(id, thread);
        Ok(id)
    }

    pub(super) fn unregister(&mut self, thread: Id) {
        self.threads.remove(&thread);
        self.listeners
            .retain(|_, listener| listener.thread != thread);
        self.release_all_of(thread);
    }
}
