//! The blocking server, as one is written for plain seL4: a thread without a runtime receives on an
//! endpoint, and gets the device's interrupt on its bound notification.
//!
//! A call that can be answered at once is, by `seL4_ReplyRecv`. Any other caller is saved in a slot.
//! A control thread keeps the alarm and the control service, and is not on a request's path.

use super::Key;
use super::alarm::Alarm;
use super::control::{self, EngineHandle};
use super::engine::Engine;
use super::quota::CAPACITY;
use crate::Result;
use crate::protocol::{DataPath, Owner, until};
use alloc::boxed::Box;
use alloc::rc::Rc;
use alloc::vec::Vec;
use core::future::pending;
use core::pin::pin;
use futures_util::future::{Either, select};
use rel4::cap::{Capability, Endpoint, IrqHandler, Notification, Rights};
use rel4::memory::{self, Slot};
use rel4::sel4::{self, Message};
use rel4::sync::mpsc::{self, Receiver, Sender};
use rel4::sync::oneshot;
use rel4::thread::{self, Backend};

/// Badges. A caller's has its number above these.
const INTERRUPT: usize = 1;
const WAKE: usize = 2;
const OWNER_SHIFT: usize = 2;

/// With this many jobs queued, further ones wait.
const MAX_JOBS: usize = 64;

type Job = Box<dyn FnOnce(&mut Engine) + Send>;

/// The control thread's handle on the serving one.
struct Remote {
    endpoint: Endpoint,
    wake: Notification,
    jobs: Sender<Job>,
}

/// Dropping the future closes the applications' channels.
pub async fn serve(engine: Engine, handler: IrqHandler) -> Result<()> {
    let (_running, cancelled) = oneshot::channel();
    // Not this thread, which could end and leave the serving one without its alarm.
    let builder = thread::Builder::new().backend(Backend::Notify);
    let main = move || run_control_thread(engine, handler, cancelled);
    builder.name("control").spawn(main).await?.await
}

async fn run_control_thread(
    engine: Engine,
    handler: IrqHandler,
    cancelled: oneshot::Receiver<()>,
) -> Result<()> {
    let endpoint = memory::allocate::<Endpoint>().await?.leak();
    let bound = memory::allocate::<Notification>().await?.leak();
    let badged = async |badge| {
        let slot = Slot::mint(bound, Rights::WRITE, badge).await?;
        let notification = slot.get::<Notification>().expect("it was just minted");
        slot.leak();
        Ok::<_, rel4::Error>(notification)
    };
    let wake = badged(WAKE).await?;
    (handler.irq_handler_set_notification(badged(INTERRUPT).await?)).await?;
    let (jobs, mut queued) = mpsc::channel(MAX_JOBS);
    let slots = (0..CAPACITY).map(|_| Slot::new().map(|slot| (slot, None)));
    let server = Server {
        engine,
        alarm: Alarm::new(move || wake.signal()),
        callers: slots.collect::<rel4::Result<_>>()?,
        unreported: Vec::new(),
        message: Message::new(),
    };
    let body = move || {
        thread::tcb().tcb_bind_notification_blocking(bound)?;
        server.run(endpoint, handler, &mut queued)
    };
    let builder = thread::Builder::new().name("blocking server");
    let serving = builder.spawn_blocking(body).await?;
    let remote = Rc::new(Remote {
        endpoint,
        wake,
        jobs,
    });
    let service = pin!(async {
        match select(pin!(control::serve(remote)), cancelled).await {
            Either::Left((served, _)) => served?,
            Either::Right(_) => {}
        }
        pending().await
    });
    select(serving, service).await.factor_first().0
}

impl EngineHandle for Remote {
    async fn with<R: Send + 'static>(
        &self,
        job: impl FnOnce(&mut Engine) -> R + Send + 'static,
    ) -> R {
        let (answer, answered) = oneshot::channel();
        let job: Job = Box::new(move |engine| _ = answer.send(job(engine)));
        _ = self.jobs.send(job).await;
        self.wake.signal();
        answered.await.expect("the serving thread runs")
    }

    async fn data_path(&self, owner: Owner) -> rel4::Result<DataPath> {
        let badge = (owner as usize + 1) << OWNER_SHIFT;
        let rights = Rights::WRITE | Rights::GRANT_REPLY;
        let slot = Slot::mint(self.endpoint, rights, badge).await?;
        Ok(DataPath::Endpoint(slot))
    }
}

struct Server {
    engine: Engine,
    alarm: Alarm,
    /// For each socket, a slot for its caller, and what the one in it waits for.
    callers: Vec<(Slot, Option<usize>)>,
    /// The sockets whose callers wait for something that the engine has no event for.
    unreported: Vec<Key>,
    message: Message,
}

impl Server {
    fn run(
        mut self,
        endpoint: Endpoint,
        handler: IrqHandler,
        jobs: &mut Receiver<Job>,
    ) -> Result<()> {
        let (mut badge, mut changed) = (INTERRUPT, Vec::new());
        loop {
            let signals = if badge >> OWNER_SHIFT == 0 { badge } else { 0 };
            self.engine.end_wait(signals & INTERRUPT != 0);
            if signals & WAKE != 0 {
                while let Some(job) = jobs.try_recv() {
                    job(&mut self.engine);
                    // It may have taken the sockets of any caller.
                    (0..CAPACITY).for_each(|key| self.answer_if_due(key));
                }
            }
            let reply = match badge >> OWNER_SHIFT {
                0 => {
                    self.engine.poll();
                    None
                }
                caller => self.take_call(caller as Owner - 1)?,
            };
            self.engine.take_all_events(&mut changed);
            changed.extend(self.unreported.iter().copied());
            changed.drain(..).for_each(|key| self.answer_if_due(key));
            self.alarm.set(self.engine.deadline());
            let is_idle = self.engine.prepare_wait();
            if signals & INTERRUPT != 0 {
                handler.irq_handler_ack_blocking()?;
            }
            self.message.label = reply.unwrap_or(0);
            self.message.set_words(&[])?;
            badge = match (reply, is_idle) {
                (Some(_), true) => endpoint.reply_recv_blocking(&mut self.message),
                (None, true) => endpoint.recv_blocking(&mut self.message),
                (_, false) => {
                    reply.inspect(|_| sel4::reply_blocking(&self.message));
                    endpoint.try_recv(&mut self.message)
                }
            };
        }
    }

    /// Polls the engine for a call. Returns the label of its reply, unless the caller is saved.
    fn take_call(&mut self, owner: Owner) -> Result<Option<usize>> {
        let (condition, id) = (self.message.label, self.message.words().first().copied());
        let key = id.and_then(|id| self.engine.mark_one(owner, id));
        self.engine.poll();
        let Some(key) = key else {
            return Ok(Some(until::UNKNOWN));
        };
        let (slot, awaited) = &mut self.callers[key];
        Ok(match self.engine.has_reached(key, condition) {
            Some(true) => Some(until::NOW),
            Some(false) if awaited.is_none() => {
                slot.path().cnode_save_caller_blocking()?;
                *awaited = Some(condition);
                if condition == until::TAKEN {
                    self.unreported.push(key);
                }
                None
            }
            _ => Some(until::UNKNOWN),
        })
    }

    fn answer_if_due(&mut self, key: Key) {
        let (slot, awaited) = &mut self.callers[key];
        self.message.label = match awaited.map(|until| self.engine.has_reached(key, until)) {
            None | Some(Some(false)) => return,
            Some(Some(true)) => until::NOW,
            Some(None) => until::UNKNOWN,
        };
        *awaited = None;
        self.unreported.retain(|&of| of != key);
        _ = self.message.set_words(&[]);
        #[expect(unsafe_code)]
        // SAFETY: only `take_call` fills the slot, with a caller's reply capability, which is no object
        // of the SDK's. A send fills no slot.
        let caller = unsafe { Endpoint::from_cptr(slot.cptr()) };
        // A caller that has been killed leaves the slot empty, and then this does nothing.
        caller.try_send(&self.message);
    }
}
