//! A thread's way to the broker, which may be busy for any time. The thread's tasks go on meanwhile.
#![allow(unsafe_code)]

use super::names::Names;
use super::sender_entries::SenderEntries;
use crate::Result;
use crate::base::{Local, LocalKey, context, facts};
use crate::cap::{Capability, Frame, Notification, SenderTable, process};
use crate::channel::Channels;
use crate::memory::{PAGE_SIZE, Region};
use crate::protocol::{self, Event, Id, Page, Request, WORDS, Words};
use crate::reactor::{self, Reactor, Source, vectors};
use crate::sync::Completion;
use alloc::boxed::Box;
use alloc::collections::VecDeque;
use alloc::rc::Rc;
use alloc::vec::Vec;
use core::cell::{Cell, RefCell};
use core::fmt::Arguments;
use core::future::poll_fn;
use core::task::Poll;
use rel4_executor::Priority;
use rel4_sys::extension::NO_DEADLINE;
use rel4_sys::extension::ring::{Consumer, Producer};
use serde::de::DeserializeOwned;
use uintr_rt::Sleep;

// SAFETY: the key is used only here, and a mailbox has cells.
const MAILBOX: Local<Mailbox> = unsafe { Local::new(LocalKey::Mailbox) };

/// The requests in the ring that leave room for [`Mailbox::post_at_once`].
const WINDOW: usize = Page::CAPACITY - 2;
/// The most events that are asked for at a time.
const FETCH: usize = 4;

/// Takes an answer.
struct Callback {
    run: Box<dyn FnOnce(&Words)>,
    /// Handles outlive the thread, so it waits for such an answer before it ends. Other callbacks
    /// are then dropped unused.
    is_about_handles: bool,
}

impl Callback {
    fn new(request: &Request, run: impl FnOnce(&Words) + 'static) -> Self {
        Self {
            run: Box::new(run),
            is_about_handles: matches!(request, Request::Handle(_)),
        }
    }
}

/// The broker's record of a thread. Dropping it releases all the thread's channels.
pub struct Registration {
    thread: Id,
    region: Region,
}

impl Registration {
    pub async fn new(
        notification: Notification,
        doorbell: Option<Frame>,
        core: usize,
    ) -> Result<Self> {
        let region = Region::new(PAGE_SIZE, 0).await?;
        let thread = protocol::call(&Request::Register {
            page: region.start(),
            notification: notification.cptr(),
            doorbell: doorbell.map(Frame::cptr),
            core,
        })?;
        Ok(Self { thread, region })
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        _ = protocol::call::<()>(&Request::Unregister {
            thread: self.thread,
        });
    }
}

pub struct Mailbox {
    pub(super) thread: Id,
    pub(super) names: Names,
    /// On the heap, so that the loop's state shares a page of the stack with its frames.
    pub(super) sender_entries: Option<Box<SenderEntries>>,
    /// `None` once the thread has ended, and then the page is gone.
    registration: Cell<Option<Registration>>,
    page: &'static Page,
    requests: Producer<'static, WORDS>,
    answers: Consumer<'static, WORDS>,
    /// One for each request in the ring.
    callbacks: RefCell<VecDeque<Callback>>,
    /// The requests that wait for room.
    unsent: RefCell<VecDeque<(Words, Callback)>>,
    signals_seen: Cell<usize>,
    /// How many events it has asked for and not got yet.
    fetching: Cell<usize>,
    /// On stock seL4, which has no timer for a sleep: the deadline that the broker knows.
    alarm: Option<Cell<u64>>,
}

impl Mailbox {
    pub fn new(registration: Registration, table: Option<SenderTable>) -> Self {
        // SAFETY: the broker has mapped the page until the registration is dropped. `stop` does that,
        // and makes the mailbox unreachable.
        let page = unsafe { Page::at(registration.region.start()) };
        Self {
            thread: registration.thread,
            names: Names::new(),
            sender_entries: table.map(SenderEntries::new).map(Box::new),
            registration: Cell::new(Some(registration)),
            page,
            requests: page.requests().producer(),
            answers: page.answers().consumer(),
            callbacks: RefCell::default(),
            unsent: RefCell::default(),
            signals_seen: Cell::new(0),
            fetching: Cell::new(0),
            alarm: (!facts::machine().extensions).then(|| Cell::new(NO_DEADLINE)),
        }
    }

    /// `None` for a thread without a runtime, and for the broker itself.
    pub fn current() -> Option<&'static Self> {
        MAILBOX.get()
    }

    pub fn time_is_up(&self) -> bool {
        self.page.time_is_up.get() != 0
    }

    /// A number that changes when a server starts to listen.
    pub(super) fn listens(&self) -> usize {
        self.page.listens.get()
    }

    /// Sends a request behind the thread's earlier ones. The mailbox's task calls `then` with the answer.
    pub fn post<R: DeserializeOwned>(
        &self,
        request: &Request,
        then: impl FnOnce(Result<R>) + 'static,
    ) {
        let callback = Callback::new(request, |words| then(protocol::decode_answer(words)));
        (self.unsent.borrow_mut()).push_back((protocol::encode(request), callback));
        self.send();
    }

    /// Sends a request ahead of those that wait, so that the broker knows of it before anything that
    /// another thread asks later. It blocks only if the entries that are kept for this are in use.
    pub(super) fn post_at_once(&self, request: &Request) {
        if self.callbacks.borrow().len() == Page::CAPACITY {
            _ = protocol::call::<()>(request);
            return;
        }
        self.push(protocol::encode(request), Callback::new(request, |_| {}));
        self.send();
    }

    /// Like [`post`](Self::post), and waits for what `then` makes of the answer. If this future is
    /// dropped, `then` still runs, and its result is dropped.
    pub(super) async fn call<R: DeserializeOwned, T: 'static>(
        &self,
        request: &Request<'_>,
        then: impl FnOnce(Result<R>) -> T + 'static,
    ) -> T {
        if context().blocking.get() {
            return then(protocol::call(request));
        }
        let completion = Rc::new(Completion::new(None));
        let for_answer = completion.clone();
        self.post(request, move |answer| {
            (for_answer.complete(Some(then(answer))).into_iter())
                .for_each(rel4_executor::LocalWaker::wake);
        });
        poll_fn(|task| match completion.state.take() {
            Some(outcome) => Poll::Ready(outcome),
            None => {
                completion.wait(task.waker(), &"the broker");
                Poll::Pending
            }
        })
        .await
    }

    fn push(&self, words: Words, callback: Callback) {
        protocol::write(self.requests.push(), words);
        self.callbacks.borrow_mut().push_back(callback);
    }

    fn send(&self) {
        while self.callbacks.borrow().len() < WINDOW
            && let Some((words, callback)) = self.unsent.borrow_mut().pop_front()
        {
            self.push(words, callback);
        }
        let hook: fn() = Self::send_closes;
        reactor::current().set_blocking_hook((!self.unsent.borrow().is_empty()).then_some(hook));
        if self.requests.unpublished() != 0 {
            // Neither side uses the flags: each signals after every batch.
            _ = self.requests.publish();
            process::broker_doorbell().signal();
        }
    }

    fn for_each_answer(&self, mut each: impl FnMut(Callback, &Words)) {
        self.answers.refresh().expect("the broker keeps the rules");
        while let Some(entry) = self.answers.pop() {
            let callback = self.callbacks.borrow_mut().pop_front();
            each(
                callback.expect("the broker answers each request once"),
                &protocol::read(entry),
            );
        }
        self.send();
    }

    /// Blocks until no request about handles is left. Returns the other callbacks that it has passed.
    fn finish_with_handles(&self) -> Vec<Callback> {
        let mut unused = Vec::new();
        while self
            .callbacks
            .borrow()
            .iter()
            .any(|callback| callback.is_about_handles)
            || self
                .unsent
                .borrow()
                .iter()
                .any(|(_, callback)| callback.is_about_handles)
        {
            _ = protocol::call::<()>(&Request::ServePage {
                thread: self.thread,
            });
            self.for_each_answer(|callback, answer| match callback.is_about_handles {
                true => (callback.run)(answer),
                false => unused.push(callback),
            });
        }
        unused
    }

    /// Acts on the answers that have come, and asks for the next event.
    fn take_answers(&'static self) {
        self.for_each_answer(|callback, answer| (callback.run)(answer));
        self.names.note_listens(self.listens());
        while self.fetching.get() < self.page.events.get().min(FETCH) {
            self.fetching.update(|events| events + 1);
            let thread = self.thread;
            self.post(&Request::NextEvent { thread }, |event| {
                self.fetching.update(|events| events - 1);
                self.handle(event);
            });
        }
    }

    /// A thread that blocks may be waiting for a peer to notice that it has closed. Closing twice does no harm.
    fn send_closes() {
        let Some(mailbox) = Self::current() else {
            return;
        };
        let unsent = Vec::from_iter(mailbox.unsent.borrow().iter().map(|(words, _)| *words));
        for words in &unsent {
            if let Ok(close @ Request::Close { .. }) = protocol::decode(words) {
                _ = protocol::call::<()>(&close);
            }
        }
    }

    fn handle(&'static self, event: Result<Option<Event>>) {
        match event {
            Ok(Some(Event::Client {
                listener,
                offer,
                caller,
            })) => super::link::accept(self, self.names.listener(listener), offer, caller),
            Ok(Some(Event::Closed { channel, side })) => {
                (Channels::current().find(channel, side)).inspect(|channel| channel.peer_is_gone());
            }
            Ok(Some(Event::Unused { listener })) => {
                (self.names.listener(listener).inbox.upgrade())
                    .inspect(|inbox| inbox.until_unused.close());
            }
            Ok(None) | Err(_) => {}
        }
    }

    /// Makes sure that the thread is signalled by `deadline`. An earlier alarm that is still to come will do.
    #[cold]
    fn set_alarm(&self, alarm: &Cell<u64>, deadline: u64) {
        if deadline != NO_DEADLINE
            && (deadline < alarm.get() || alarm.get() <= rel4_sys::trap::ticks())
        {
            alarm.set(deadline);
            protocol::call::<()>(&Request::Alarm {
                thread: self.thread,
                deadline,
            })
            .expect("timers on stock seL4 need the platform's RTC");
        }
    }
}

impl Source for Mailbox {
    unsafe fn start(&self, reactor: &Reactor) {
        // SAFETY: the caller's promise is the same.
        unsafe { MAILBOX.set(Some(self)) };
        reactor.executor.spawn(Priority::HIGHEST, async {
            while let Some(mailbox) = Self::current() {
                (reactor::current()
                    .vectors
                    .wait(vectors::BROKER, &"the broker"))
                .await;
                mailbox.take_answers();
            }
        });
    }

    fn stop(&self) {
        let unused = self.finish_with_handles();
        // SAFETY: this takes the reference back.
        unsafe { MAILBOX.set(None) };
        // First, since the callbacks hold the addresses at which the broker has mapped channels.
        drop(self.registration.take());
        drop((unused, self.callbacks.take(), self.unsent.take()));
    }

    #[inline(always)]
    fn is_dormant(&self) -> bool {
        self.alarm.is_none()
    }

    #[inline(always)]
    fn check_signals(&self) -> bool {
        let signals = self.page.signals.get();
        self.signals_seen.replace(signals) != signals
    }

    #[inline(always)]
    fn prepare_sleep(&self, sleep: &mut Sleep) -> bool {
        if let Some(alarm) = &self.alarm {
            self.set_alarm(alarm, sleep.deadline);
        }
        true
    }

    fn describe(&self, line: &mut dyn FnMut(Arguments)) {
        self.names.describe(line);
    }
}
