//! A thread's connection to the stack, and the one task that dispatches the events of all its sockets.

use crate::ids::{Id, Ids};
use crate::protocol::{CHANGES, ControlClient, DataPath, Flags, Impairment, MAX_SOCKETS};
use crate::protocol::{Open, Opened, Owner, Status, changes};
use crate::window::{Pipe, Window};
use crate::{Error, Result};
use alloc::boxed::Box;
use alloc::rc::Rc;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::cell::{Cell, RefCell};
use core::future::poll_fn;
use core::pin::pin;
use core::task::{Poll, Waker};
use futures_util::FutureExt;
use futures_util::future::{Either, select};
use rel4::ipc::{Client, Message};
use rel4::task::{JoinHandle, consume_budget, yield_now};

/// After this many operations that did not wait, a socket yields. That is sooner than the task's
/// budget would, since each may copy a whole pipe and the stack hears of none until the task yields.
const MAX_READY_IN_A_ROW: usize = 32;

/// The calling thread's connection to the stack. Clones and sockets share it, and the last of them
/// closes it.
///
/// It is not `Send`, nor are its sockets, since its channels belong to the thread.
#[derive(Clone)]
pub struct Network(Rc<Attachment>);

struct Attachment {
    shared: Rc<Shared>,
    window: Arc<Window>,
    control: ControlClient,
    dispatcher: JoinHandle<()>,
}

impl Drop for Attachment {
    fn drop(&mut self) {
        self.dispatcher.abort();
    }
}

/// The tasks that wait on a socket, each under the ticket of its wait.
type Waiters = RefCell<Vec<(u64, Waker)>>;

struct Shared {
    /// The channel to [`CHANGES`].
    client: Client,
    owner: Owner,
    /// The sockets that the stack has yet to hear about.
    changed: RefCell<Ids>,
    /// The dispatching task, while it waits for changes.
    dispatcher: Cell<Option<Waker>>,
    waiters: Box<[Waiters]>,
    tickets: Cell<u64>,
    stack_is_gone: Cell<bool>,
}

impl Network {
    /// Connects to the stack, and waits for it to have an address. A child process needs its
    /// parent's permission to use [`SERVICE`](crate::SERVICE).
    pub async fn connect() -> Result<Self> {
        let (control, window, DataPath::Channel { owner, permit }) = Window::attach().await? else {
            return Err(Error::WRONG_KIND_OF_STACK);
        };
        let client = Client::connect(CHANGES).await?;
        drop(permit);
        let shared = Rc::new(Shared {
            client,
            owner,
            changed: RefCell::default(),
            dispatcher: Cell::new(None),
            waiters: (0..MAX_SOCKETS).map(|_| Waiters::default()).collect(),
            tickets: Cell::new(0),
            stack_is_gone: Cell::new(false),
        });
        let dispatcher = rel4::spawn(shared.clone().dispatch());
        Ok(Self(Rc::new(Attachment {
            shared,
            window,
            control,
            dispatcher,
        })))
    }

    /// The stack's address and counters.
    pub async fn status(&self) -> Result<Status> {
        Ok(self.0.control.status().await?)
    }

    /// Injects faults into all of the stack's traffic, if it was
    /// [started to allow that](crate::stack::Builder::allow_impairment).
    pub async fn impair(&self, impairment: Impairment) -> Result<()> {
        let result = self.0.control.impair(impairment).await?;
        if result == Err(rel4::Error::Denied) {
            log::warn!(target: "rel4", "cannot impair the network: start its stack with `.allow_impairment()`");
        }
        Ok(result?)
    }

    /// Returns the socket and its port.
    pub(crate) async fn open(&self, open: Open) -> Result<(Socket, u16)> {
        let network = self.clone();
        // In a task, so that the socket gets an owner even if this future is dropped.
        let opening = rel4::spawn(async move {
            let Opened { id, port } = network.0.control.open(open).await??;
            Ok((network.adopt(Pipe::new(&network.0.window, id)), port))
        });
        opening.await.map_err(rel4::Error::from)?
    }

    pub(crate) fn adopt(&self, pipe: Pipe) -> Socket {
        Socket {
            network: self.clone(),
            pipe,
            ready_in_a_row: Cell::new(0),
        }
    }
}

impl Shared {
    async fn dispatch(self: Rc<Self>) {
        while let Ok(events) = self.exchange().await {
            events.for_each(|id| self.wake(id));
            // What those tasks change then goes along with the next call.
            yield_now().await;
        }
        self.stack_is_gone.set(true);
        (0..MAX_SOCKETS).for_each(|id| self.wake(id));
    }

    /// Tells the stack of changes, until it has some of its own.
    async fn exchange(&self) -> rel4::Result<Ids> {
        let mut message = self.take_changes();
        {
            let mut call = pin!(self.client.call(&mut message));
            loop {
                match select(call.as_mut(), self.any_changes()).await {
                    Either::Left((called, _)) => break called?,
                    Either::Right(_) => self.send_changes().await?,
                }
            }
        }
        self.dispatcher.take();
        Ok(Ids::from_words(message.words()))
    }

    fn any_changes(&self) -> impl Future<Output = ()> + Unpin {
        poll_fn(|task| {
            if !self.changed.borrow().is_empty() {
                return Poll::Ready(());
            }
            self.dispatcher.set(Some(task.waker().clone()));
            Poll::Pending
        })
    }

    async fn send_changes(&self) -> rel4::Result<()> {
        self.client.send(&mut self.take_changes()).await
    }

    fn take_changes(&self) -> Message {
        changes(self.owner, &self.changed.take())
    }

    fn wake(&self, id: Id) {
        while let Some((_, waker)) = self.waiters[id].borrow_mut().pop() {
            waker.wake();
        }
    }
}

/// An open socket of any kind. Dropping it closes it.
pub struct Socket {
    pub network: Network,
    pipe: Pipe,
    /// At [`MAX_READY_IN_A_ROW`] the next operation yields first.
    ready_in_a_row: Cell<usize>,
}

impl Socket {
    pub fn raise(&self, flags: Flags) {
        self.pipe.raise(flags);
        self.note_change();
    }

    fn note_change(&self) {
        let shared = &self.network.0.shared;
        shared.changed.borrow_mut().insert(self.pipe.id());
        shared.dispatcher.take().into_iter().for_each(Waker::wake);
    }

    /// Like [`complete`](Self::complete), for an attempt that waits for the stack to read.
    pub fn complete_output<T>(
        &self,
        mut attempt: impl FnMut(&Pipe) -> Poll<Result<T>>,
    ) -> impl Future<Output = Result<T>> {
        self.complete(move |pipe| {
            let outcome = attempt(pipe);
            if outcome.is_pending() && pipe.await_reading() {
                self.note_change();
            }
            outcome
        })
    }

    /// Repeats `attempt` at each event of this socket, until it is ready.
    pub fn complete<T>(
        &self,
        mut attempt: impl FnMut(&Pipe) -> Poll<Result<T>>,
    ) -> impl Future<Output = Result<T>> {
        let shared = &*self.network.0.shared;
        shared.tickets.update(|last| last + 1);
        let wait = Wait {
            waiters: &shared.waiters[self.pipe.id()],
            ticket: shared.tickets.get(),
        };
        poll_fn(move |task| {
            let ready_in_a_row = self.ready_in_a_row.take();
            if ready_in_a_row == MAX_READY_IN_A_ROW {
                task.waker().wake_by_ref();
                return Poll::Pending;
            }
            let outcome = match shared.stack_is_gone.get() {
                true => Poll::Ready(Err(rel4::Error::Disconnected.into())),
                false => attempt(&self.pipe),
            };
            if outcome.is_ready() {
                // Drawn afterwards, or a task that polls many idle sockets would never reach the last.
                // The outcome cannot be put back, so it is the next operation that yields.
                self.ready_in_a_row
                    .set(match consume_budget().poll_unpin(task) {
                        Poll::Ready(()) => ready_in_a_row + 1,
                        Poll::Pending => MAX_READY_IN_A_ROW,
                    });
                self.note_change();
            } else {
                wait.cancel();
                (wait.waiters.borrow_mut()).push((wait.ticket, task.waker().clone()));
            }
            outcome
        })
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        self.raise(Flags::CLOSED);
    }
}

struct Wait<'a> {
    waiters: &'a Waiters,
    ticket: u64,
}

impl Wait<'_> {
    #[inline]
    fn cancel(&self) {
        let mut waiters = self.waiters.borrow_mut();
        if let Some(index) = waiters.iter().position(|(of, _)| *of == self.ticket) {
            drop(waiters.swap_remove(index));
        }
    }
}

impl Drop for Wait<'_> {
    #[inline]
    fn drop(&mut self) {
        self.cancel();
    }
}
