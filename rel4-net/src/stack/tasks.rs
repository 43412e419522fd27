//! The async server: one thread, on which a task polls the engine whenever something has happened.

use super::alarm::Alarm;
use super::channels::{self, Host};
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
    /// The calls that wait for news. A channel's capacity bounds each application's share.
    calls: RefCell<Vec<Request>>,
    /// The polling task, while it waits.
    poller: Cell<Option<Waker>>,
    is_nudged: Cell<bool>,
}

pub async fn serve(engine: Engine, handler: IrqHandler) -> Result<()> {
    let tasks = Rc::new(Tasks {
        engine: RefCell::new(engine),
        calls: RefCell::default(),
        poller: Cell::new(None),
        is_nudged: Cell::new(false),
    });
    let polling = rel4::spawn(tasks.clone().poll(Irq::new(handler).await?));
    match select(polling, pin!(channels::serve(tasks))).await {
        Either::Left((polled, _)) => polled.map_err(rel4::Error::from)?,
        Either::Right((served, _)) => served,
    }
}

impl Tasks {
    async fn poll(self: Rc<Self>, mut irq: Irq) -> Result<()> {
        let tasks = self.clone();
        let mut alarm = Alarm::new(move || tasks.nudge());
        loop {
            let is_idle = self.step(&mut alarm);
            let mut interrupted = false;
            if !is_idle {
                yield_now().await;
            } else if let Either::Left((waited, _)) = select(pin!(irq.wait()), self.nudged()).await
            {
                waited?;
                interrupted = true;
            }
            self.engine.borrow_mut().end_wait(interrupted);
        }
    }

    /// Polls the engine and passes on its news. Returns whether it is now waiting for the device.
    fn step(&self, alarm: &mut Alarm) -> bool {
        let mut engine = self.engine.borrow_mut();
        self.is_nudged.set(false);
        self.poller.take();
        engine.poll();
        alarm.set(engine.deadline());
        let mut calls = self.calls.borrow_mut();
        for index in (0..calls.len()).rev() {
            let news = engine.take_news(calls[index].caller().connection);
            if !news.is_empty() {
                let mut reply = Message::from_words(news.words()).expect("a set fits a message");
                _ = calls.swap_remove(index).reply(&mut reply);
            }
        }
        engine.prepare_wait()
    }

    fn nudge(&self) {
        self.is_nudged.set(true);
        self.poller.take().into_iter().for_each(Waker::wake);
    }

    fn nudged(&self) -> impl Future<Output = ()> + Unpin {
        poll_fn(|task| {
            if self.is_nudged.get() {
                return Poll::Ready(());
            }
            self.poller.set(Some(task.waker().clone()));
            Poll::Pending
        })
    }
}

impl Host for Tasks {
    const ATTACH: u32 = label::ATTACH;

    async fn with<R>(&self, job: impl FnOnce(&mut Engine) -> R) -> R {
        // The job may be to detach an application, whose calls would keep its channel's memory.
        (self.calls.borrow_mut()).retain(|call| !call.connection().is_closed());
        self.nudge();
        job(&mut self.engine.borrow_mut())
    }

    fn note_changes(&self, ids: Ids, request: Request) {
        (self.engine.borrow_mut()).mark(request.caller().connection, ids);
        if request.expects_reply() && !request.connection().is_closed() {
            self.calls.borrow_mut().push(request);
        }
        self.nudge();
    }
}
