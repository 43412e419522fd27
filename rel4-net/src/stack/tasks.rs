//! The async server: one thread, on which a task polls the engine whenever something has happened.

use super::alarm::Alarm;
use super::channels::{self, EngineHandle};
use super::engine::Engine;
use crate::Result;
use crate::ids::Ids;
use crate::protocol::label;
use alloc::rc::Rc;
use alloc::vec::Vec;
use core::cell::{Cell, RefCell};
use core::future::poll_fn;
use core::pin::pin;
use core::task::{Poll, Waker};
use futures_util::future::{Either, select};
use rel4::cap::IrqHandler;
use rel4::device::Irq;
use rel4::ipc::{Message, Request};
use rel4::task::yield_now;

struct Tasks {
    engine: RefCell<Engine>,
    /// The calls that wait for events. A channel's capacity bounds each application's share.
    calls: RefCell<Vec<Request>>,
    /// The polling task, while it waits.
    poller: Cell<Option<Waker>>,
    is_woken: Cell<bool>,
}

pub async fn serve(engine: Engine, handler: IrqHandler) -> Result<()> {
    let tasks = Rc::new(Tasks {
        engine: RefCell::new(engine),
        calls: RefCell::default(),
        poller: Cell::new(None),
        is_woken: Cell::new(false),
    });
    let polling = rel4::spawn(tasks.clone().poll(Irq::new(handler).await?));
    #[expect(unsafe_code)]
    // SAFETY: the engine is in an `Rc`, so only this thread's tasks use it. A runtime that shuts down
    // polls none of them, and dropping the engine does not touch a window.
    let channels = pin!(unsafe { channels::serve(tasks) });
    match select(polling, channels).await {
        Either::Left((polled, _)) => polled.map_err(rel4::Error::from)?,
        Either::Right((served, _)) => served,
    }
}

impl Tasks {
    async fn poll(self: Rc<Self>, mut irq: Irq) -> Result<()> {
        let tasks = self.clone();
        let mut alarm = Alarm::new(move || tasks.wake());
        loop {
            let is_idle = self.step(&mut alarm);
            let mut interrupted = false;
            if !is_idle {
                yield_now().await;
            } else if let Either::Left((waited, _)) = select(pin!(irq.wait()), self.woken()).await {
                waited?;
                interrupted = true;
            }
            self.engine.borrow_mut().end_wait(interrupted);
        }
    }

    /// Polls the engine and passes on its events. Returns whether it is now waiting for the device.
    fn step(&self, alarm: &mut Alarm) -> bool {
        let mut engine = self.engine.borrow_mut();
        self.is_woken.set(false);
        self.poller.take();
        engine.poll();
        alarm.set(engine.deadline());
        let mut calls = self.calls.borrow_mut();
        for index in (0..calls.len()).rev() {
            let events = engine.take_events(calls[index].caller().connection);
            if !events.is_empty() {
                let mut reply = Message::from_words(events.words()).expect("a set fits a message");
                _ = calls.swap_remove(index).reply(&mut reply);
            }
        }
        engine.prepare_wait()
    }

    fn wake(&self) {
        self.is_woken.set(true);
        self.poller.take().into_iter().for_each(Waker::wake);
    }

    fn woken(&self) -> impl Future<Output = ()> + Unpin {
        poll_fn(|task| {
            if self.is_woken.get() {
                return Poll::Ready(());
            }
            self.poller.set(Some(task.waker().clone()));
            Poll::Pending
        })
    }
}

impl EngineHandle for Tasks {
    const ATTACH: u32 = label::ATTACH;

    async fn with<R>(&self, job: impl FnOnce(&mut Engine) -> R) -> R {
        // The job may be to detach an application, whose calls would keep its channel's memory.
        (self.calls.borrow_mut()).retain(|call| !call.connection().is_closed());
        self.wake();
        job(&mut self.engine.borrow_mut())
    }

    fn note_changes(&self, ids: Ids, request: Request) {
        (self.engine.borrow_mut()).mark(request.caller().connection, ids);
        if request.expects_reply() && !request.connection().is_closed() {
            self.calls.borrow_mut().push(request);
        }
        self.wake();
    }
}
