//! The async server: one thread, on which a task polls the engine whenever something has happened.

use super::alarm::Alarm;
use super::control::{self, EngineHandle};
use super::engine::{BUDGET, Engine};
use crate::Result;
use crate::protocol::{CHANGES, DataPath, Owner, read_changes};
use crate::protocol::{Permit, PermitClient, PermitServer};
use alloc::rc::Rc;
use alloc::vec::Vec;
use core::cell::{Cell, RefCell};
use core::future::poll_fn;
use core::pin::pin;
use core::task::{Poll, Waker};
use futures_util::future::{Either, select};
use rel4::cap::IrqHandler;
use rel4::device::Irq;
use rel4::ipc::{Message, Options, Request, Server};
use rel4::memory::PAGE_SIZE;
use rel4::task::{JoinHandle, yield_now};
use rel4::time::{Duration, sleep};

struct Tasks {
    engine: RefCell<Engine>,
    permit: PermitClient,
    /// The calls that wait for events, one at most for each application.
    calls: RefCell<Vec<(Owner, Request)>>,
    /// The polling task, while it waits.
    poller: Cell<Option<Waker>>,
    is_woken: Cell<bool>,
}

struct AbortOnDrop(JoinHandle<()>);

impl Drop for AbortOnDrop {
    fn drop(&mut self) {
        self.0.abort();
    }
}

/// Dropping the future closes the applications' channels.
pub async fn serve(engine: Engine, handler: IrqHandler) -> Result<()> {
    let tasks = Rc::new(Tasks {
        engine: RefCell::new(engine),
        permit: make_permit().await?,
        calls: RefCell::default(),
        poller: Cell::new(None),
        is_woken: Cell::new(false),
    });
    let options = Options::new().capacity(64).buffer_bytes(PAGE_SIZE);
    let server = Server::listen_with(CHANGES, options)?;
    let polling = rel4::spawn(tasks.clone().poll(Irq::new(handler).await?));
    // A task of its own, so that a message does not poll the control service.
    let _receiving = AbortOnDrop(rel4::spawn(tasks.clone().receive_changes(server)));
    match select(polling, pin!(control::serve(tasks))).await {
        Either::Left((polled, _)) => polled.map_err(rel4::Error::from)?,
        Either::Right((served, _)) => served,
    }
}

/// A client can only be made by connecting, so a service has the name until that is done.
async fn make_permit() -> rel4::Result<PermitClient> {
    struct Unused;
    impl Permit for Unused {
        async fn unused(&self) {}
    }
    let serving = pin!(PermitServer::serve(CHANGES, Unused));
    match select(serving, pin!(PermitClient::connect(CHANGES))).await {
        Either::Left((served, _)) => match served? {},
        Either::Right((connected, _)) => connected,
    }
}

impl Tasks {
    async fn receive_changes(self: Rc<Self>, server: Server) {
        let mut message = Message::new();
        loop {
            // A request that makes no sense is dropped, which tells its caller.
            let request = server.recv(&mut message).await;
            if let Some((owner, ids)) = read_changes(&message)
                && (self.engine.borrow_mut()).mark(request.caller().process, owner, ids)
            {
                if request.expects_reply() {
                    let mut calls = self.calls.borrow_mut();
                    calls.retain(|(of, _)| *of != owner);
                    calls.push((owner, request));
                }
                self.wake();
            }
            // An attachment would keep its channel's memory until the next request.
            (message.buffer, message.capability, message.transfer) = (None, None, None);
        }
    }

    async fn poll(self: Rc<Self>, mut irq: Irq) -> Result<()> {
        let tasks = self.clone();
        let mut alarm = Alarm::new(move || tasks.wake());
        // Those that have come in since this task last waited.
        let mut frames = 0;
        loop {
            let is_idle = self.step(&mut alarm, &mut frames);
            let mut interrupted = false;
            if is_idle {
                frames = 0;
                if let Either::Left((waited, _)) = select(pin!(irq.wait()), self.woken()).await {
                    waited?;
                    interrupted = true;
                }
            } else if frames >= BUDGET {
                frames = 0;
                // Unlike a yield, this ends the executor's turn, at whose end messages come and go.
                sleep(Duration::ZERO).await;
            } else {
                yield_now().await;
            }
            self.engine.borrow_mut().end_wait(interrupted);
        }
    }

    /// Polls the engine and passes on its events. Returns whether it is now waiting for the device.
    fn step(&self, alarm: &mut Alarm, frames: &mut usize) -> bool {
        let mut engine = self.engine.borrow_mut();
        self.is_woken.set(false);
        self.poller.take();
        *frames += engine.poll();
        alarm.set(engine.deadline());
        let mut calls = self.calls.borrow_mut();
        for index in (0..calls.len()).rev() {
            let events = engine.take_events(calls[index].0);
            if !events.is_empty() {
                let mut reply = Message::from_words(events.words()).expect("a set fits a message");
                _ = calls.swap_remove(index).1.reply(&mut reply);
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
    async fn with<R>(&self, job: impl FnOnce(&mut Engine) -> R) -> R {
        self.wake();
        let mut engine = self.engine.borrow_mut();
        let result = job(&mut engine);
        // The job may have detached an application, whose call would keep its channel's memory.
        (self.calls.borrow_mut()).retain(|&(owner, _)| engine.is_attached(owner));
        result
    }

    async fn data_path(&self, owner: Owner) -> rel4::Result<DataPath> {
        let permit = self.permit.clone();
        let timeout = self.engine.borrow().timeout.into();
        Ok(DataPath::Channel {
            owner,
            permit,
            timeout,
        })
    }
}
