//! An epoll set. A wait looks only at the files that have been notified, or that were ready last time.

use crate::abi::*;
use crate::base::wait::{Subscription, WaitQueue, Watcher};
use crate::file::{File, READABLE, Stream};
use alloc::collections::{BTreeMap, VecDeque};
use alloc::rc::{Rc, Weak};
use alloc::vec::Vec;
use core::cell::{Cell, RefCell};

/// The longest chain of sets within sets, and the most sets that one can be in. They bound a notification.
const MAX_DEPTH: usize = 5;
const MAX_PARENTS: usize = 4;
const ALWAYS: u32 = EPOLLERR | EPOLLHUP;

structs! {
    pub struct Event {
        events: u32,
        padding: u32,
        data: u64,
    }
}

struct Item {
    set: Weak<Epoll>,
    file: Weak<File>,
    /// No events once a one-shot item has been reported.
    wanted: Cell<Event>,
    is_candidate: Cell<bool>,
    subscription: RefCell<Option<Subscription>>,
}

#[derive(Default)]
pub struct Epoll {
    /// By the descriptor and the file that it named.
    items: RefCell<BTreeMap<(u32, usize), Rc<Item>>>,
    /// The items that may be ready.
    candidates: RefCell<VecDeque<Rc<Item>>>,
    /// Its items in other sets.
    parents: RefCell<Vec<Weak<Item>>>,
    queue: WaitQueue,
}

impl Watcher for Item {
    fn notify(self: Rc<Self>) {
        if let Some(set) = self.set.upgrade() {
            if !self.is_candidate.replace(true) {
                set.candidates.borrow_mut().push_back(self);
            }
            set.queue.notify(READABLE);
        }
    }
}

impl Item {
    fn ready_events(&self) -> u32 {
        (self.file.upgrade()).map_or(0, |file| file.poll() & self.wanted.get().events)
    }

    fn watch(self: &Rc<Self>, queue: &WaitQueue, mut wanted: Event) {
        wanted.events |= ALWAYS;
        self.wanted.set(wanted);
        let watcher = Rc::downgrade(self) as Weak<dyn Watcher>;
        self.subscription
            .replace(Some(queue.subscribe(watcher, wanted.events)));
        self.clone().notify();
    }
}

impl Epoll {
    pub fn item_count(&self) -> usize {
        self.items.borrow().len()
    }

    fn above(&self) -> Vec<Rc<Self>> {
        let items = self.parents.borrow();
        items
            .iter()
            .filter_map(|item| item.upgrade()?.set.upgrade())
            .collect()
    }

    fn below(&self) -> Vec<Rc<Self>> {
        let items = self.items.borrow();
        items
            .values()
            .filter_map(|item| item.file.upgrade()?.stream_as())
            .collect()
    }

    /// The longest chain from here in one direction. It fails if one leads to `avoided`.
    fn chain(&self, next: fn(&Self) -> Vec<Rc<Self>>, avoided: &Self) -> Result {
        ensure(!core::ptr::eq(self, avoided), ELOOP)?;
        let longer =
            |longest: usize, set: &Rc<Self>| set.chain(next, avoided).map(|own| longest.max(own));
        Ok(next(self).iter().try_fold(0, longer)? + 1)
    }

    pub fn add(self: &Rc<Self>, number: u32, file: &Rc<File>, wanted: Event) -> Result<()> {
        let (key, queue) = ((number, file.identity()), file.queue().ok_or(EPERM)?);
        ensure(!self.items.borrow().contains_key(&key), EEXIST)?;
        let item = Rc::new(Item {
            set: Rc::downgrade(self),
            file: Rc::downgrade(file),
            wanted: Cell::default(),
            is_candidate: Cell::new(false),
            subscription: RefCell::default(),
        });
        if let Some(inner) = file.stream_as::<Self>() {
            let depth = self.chain(Self::above, &inner)? + inner.chain(Self::below, self)?;
            ensure(depth <= MAX_DEPTH, ELOOP)?;
            let mut parents = inner.parents.borrow_mut();
            parents.retain(|item| item.strong_count() != 0);
            ensure(parents.len() < MAX_PARENTS, EINVAL)?;
            parents.push(Rc::downgrade(&item));
        }
        // The items of files that were closed under this number.
        let is_closed = |_: &_, item: &mut Rc<Item>| item.file.strong_count() == 0;
        let closed = Vec::from_iter(
            self.items
                .borrow_mut()
                .extract_if((number, 0)..=(number, usize::MAX), is_closed),
        );
        closed.iter().for_each(|(_, item)| self.forget(item));
        item.watch(queue, wanted);
        self.items.borrow_mut().insert(key, item);
        Ok(())
    }

    pub fn modify(&self, number: u32, file: &File, wanted: Event) -> Result<()> {
        let queue = file.queue().ok_or(EPERM)?;
        let item = self.items.borrow().get(&(number, file.identity())).cloned();
        item.ok_or(ENOENT)?.watch(queue, wanted);
        Ok(())
    }

    pub fn remove(&self, number: u32, file: &File) -> Result<()> {
        file.queue().ok_or(EPERM)?;
        let item = self.items.borrow_mut().remove(&(number, file.identity()));
        self.forget(&item.ok_or(ENOENT)?);
        Ok(())
    }

    fn forget(&self, item: &Rc<Item>) {
        if item.is_candidate.get() {
            self.candidates
                .borrow_mut()
                .retain(|other| !Rc::ptr_eq(other, item));
        }
    }

    /// Passes up to `most` events to `report`, each with the count of those before it, and returns how many.
    pub fn collect(&self, most: usize, report: impl Fn(usize, &Event) -> Result<()>) -> Result {
        let mut candidates = self.candidates.borrow_mut();
        let mut count = 0;
        for _ in 0..candidates.len() {
            let Some(item) = candidates.pop_front_if(|_| count < most) else {
                break;
            };
            let (wanted, events) = (item.wanted.get(), item.ready_events());
            if events != 0 {
                if let Err(error) = report(
                    count,
                    &Event {
                        events,
                        padding: 0,
                        ..wanted
                    },
                ) {
                    candidates.push_front(item);
                    return if count == 0 { Err(error) } else { Ok(count) };
                }
                count += 1;
                if wanted.events & EPOLLONESHOT != 0 {
                    item.wanted.set(Event {
                        events: 0,
                        ..wanted
                    });
                }
            }
            match events != 0 && wanted.events & (EPOLLET | EPOLLONESHOT) == 0 {
                true => candidates.push_back(item),
                false => item.is_candidate.set(false),
            }
        }
        Ok(count)
    }
}

impl Stream for Epoll {
    fn poll(&self) -> u32 {
        match self
            .candidates
            .borrow()
            .iter()
            .any(|item| item.ready_events() != 0)
        {
            true => READABLE,
            false => 0,
        }
    }

    fn queue(&self) -> Option<&WaitQueue> {
        Some(&self.queue)
    }
}
