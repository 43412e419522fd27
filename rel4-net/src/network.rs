//! A thread's connection to the stack, and the one task that dispatches the events of all its sockets.

use crate::ids::{Id, Ids};
use crate::options::Options;
use crate::protocol::{CHANGES, ControlClient, DataPath, Flags, Impairment, MAX_SOCKETS};
use crate::protocol::{Open, OpenError, Opened, Owner, Status, Token, changes};
use crate::window::{Pipe, Window};
use crate::{Error, Result, socket};
use alloc::boxed::Box;
use alloc::rc::Rc;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::cell::{Cell, RefCell};
use core::future::poll_fn;
use core::net::{IpAddr, SocketAddr};
use core::pin::pin;
use core::task::{Context, Poll, Waker};
use core::time::Duration;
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
/// It is not `Send`, nor are its sockets, since its channels belong to the thread. Another thread
/// connects for itself, and can be handed a [stream](crate::TcpStream::detach) or a
/// [listener](crate::TcpListener::share).
#[derive(Clone)]
pub struct Network(Rc<Attachment>);

struct Attachment {
    shared: Rc<Shared>,
    window: Arc<Window>,
    control: ControlClient,
    timeout: Duration,
    dispatcher: JoinHandle<()>,
}

impl Drop for Attachment {
    fn drop(&mut self) {
        self.dispatcher.abort();
    }
}

/// The tasks that wait on a socket, each under the ticket of its wait.
type Waiters = RefCell<Vec<(u64, Waker)>>;

/// One of the two waits of a socket that need no future. Each has a ticket that no future gets.
#[derive(Clone, Copy, PartialEq)]
#[repr(u64)]
pub enum Interest {
    Read = u64::MAX - 1,
    Write,
}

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
        let (
            control,
            window,
            DataPath::Channel {
                owner,
                permit,
                timeout,
            },
        ) = Window::attach().await?
        else {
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
            timeout,
            dispatcher,
        })))
    }

    /// The stack's address and counters.
    pub async fn status(&self) -> Result<Status> {
        Ok(self.0.control.status().await?)
    }

    /// The stack's addresses of both versions, without those for loopback.
    pub async fn addresses(&self) -> Result<Vec<IpAddr>> {
        Ok(self.0.control.addresses().await?)
    }

    /// The name servers that the stack [was given](crate::stack::Builder::dns_server), or else those of
    /// its DHCP lease.
    pub async fn dns_servers(&self) -> Result<Vec<IpAddr>> {
        Ok(self.0.control.dns_servers().await?)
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

    pub(crate) async fn open(&self, open: Open) -> Result<Socket> {
        let network = self.clone();
        // In a task, so that the socket gets an owner even if this future is dropped.
        let opening = rel4::spawn(async move {
            let Opened { id, local, peer } = network.0.control.open(open).await??;
            Ok(network.adopt(Pipe::new(&network.0.window, id), local, peer))
        });
        opening.await.map_err(rel4::Error::from)?
    }

    pub(crate) fn adopt(&self, pipe: Pipe, local: SocketAddr, peer: SocketAddr) -> Socket {
        Socket {
            network: self.clone(),
            pipe,
            local,
            peer,
            is_detached: false,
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
        // Taken out, since a waker that is not a task's may poll the socket at once.
        let mut woken = self.waiters[id].take();
        while let Some((_, waker)) = woken.pop() {
            waker.wake();
        }
        let mut waiters = self.waiters[id].borrow_mut();
        if waiters.is_empty() {
            *waiters = woken;
        }
    }
}

/// An open socket of any kind. Dropping it closes it.
pub struct Socket {
    pub network: Network,
    pipe: Pipe,
    pub local: SocketAddr,
    /// For a socket that has none, its own address again.
    pub peer: SocketAddr,
    /// Its place in the window may be another socket's by now.
    is_detached: bool,
    /// At [`MAX_READY_IN_A_ROW`] the next operation yields first.
    ready_in_a_row: Cell<usize>,
}

impl Socket {
    pub fn raise(&self, flags: Flags) {
        self.pipe.raise(flags);
        self.note_change();
    }

    pub fn options(&self) -> Options {
        self.pipe.options()
    }

    pub fn set_options(&self, options: Options) {
        self.pipe.set_options(options);
        self.note_change();
    }

    /// That of the stack's settings.
    pub fn default_timeout(&self) -> Duration {
        self.network.0.timeout
    }

    /// Drops the wakers that [`poll`](Self::poll) has left, before another socket gets this one's place.
    fn forget_waiters(&self) {
        drop(self.network.0.shared.waiters[self.pipe.id()].take());
    }

    pub async fn detach(mut self) -> Result<Token> {
        self.is_detached = true;
        self.forget_waiters();
        // In a task, so that the call is made even if this future is dropped.
        let detaching = rel4::spawn(async move {
            let detach = || self.network.0.control.detach(self.pipe.id());
            let mut detached = detach().await;
            if matches!(detached, Ok(Err(OpenError::TooMuchUnsent))) {
                // A stream that has failed has nothing to send either.
                _ = self.complete_output(socket::flush).await;
                detached = detach().await;
            }
            self.is_detached = matches!(detached, Ok(Ok(_)));
            drop(self);
            Ok(detached??)
        });
        detaching.await.map_err(rel4::Error::from)?
    }

    pub async fn share(&self) -> Result<Token> {
        Ok(self.network.0.control.share(self.pipe.id()).await??)
    }

    pub async fn connect_to(&self, peer: SocketAddr) -> Result<IpAddr> {
        Ok((self.network.0.control.connect_to(self.pipe.id(), peer)).await??)
    }

    /// Makes one attempt, and gives `WouldBlock` if that is not ready.
    pub fn attempt<T>(&self, attempt: impl FnOnce(&Pipe) -> Poll<Result<T>>) -> Result<T> {
        if self.network.0.shared.stack_is_gone.get() {
            return Err(rel4::Error::Disconnected.into());
        }
        let Poll::Ready(outcome) = attempt(&self.pipe) else {
            return Err(Error::WouldBlock);
        };
        self.note_change();
        outcome
    }

    /// Looks at the pipe once, whatever the task's budget. Ready or not, the next event wakes `context`, in
    /// place of the last one with this interest.
    pub fn poll<T>(
        &self,
        interest: Interest,
        context: &Context<'_>,
        look: impl FnOnce(&Pipe) -> Poll<Result<T>>,
    ) -> Poll<Result<T>> {
        let shared = &*self.network.0.shared;
        if shared.stack_is_gone.get() {
            return Poll::Ready(Err(rel4::Error::Disconnected.into()));
        }
        let outcome = look(&self.pipe);
        if interest == Interest::Write && outcome.is_pending() {
            self.await_reading();
        }
        let mut waiters = shared.waiters[self.pipe.id()].borrow_mut();
        match waiters.iter_mut().find(|(of, _)| *of == interest as u64) {
            Some((_, waker)) => waker.clone_from(context.waker()),
            None => waiters.push((interest as u64, context.waker().clone())),
        }
        outcome
    }

    pub fn pipe(&self) -> &Pipe {
        &self.pipe
    }

    pub fn note_change(&self) {
        let shared = &self.network.0.shared;
        shared.changed.borrow_mut().insert(self.pipe.id());
        shared.dispatcher.take().into_iter().for_each(Waker::wake);
    }

    /// Asks for an event once the stack has read all that was written. Whatever finds the pipe full calls
    /// this, since a waker from an earlier [`poll`](Self::poll) may be all that waits.
    pub fn await_reading(&self) {
        if self.pipe.await_reading() {
            self.note_change();
        }
    }

    /// Like [`complete`](Self::complete), for an attempt that waits for the stack to read.
    pub fn complete_output<T>(
        &self,
        mut attempt: impl FnMut(&Pipe) -> Poll<Result<T>>,
    ) -> impl Future<Output = Result<T>> {
        self.complete(move |pipe| {
            let outcome = attempt(pipe);
            if outcome.is_pending() {
                self.await_reading();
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
        if !self.is_detached {
            self.forget_waiters();
            self.raise(Flags::CLOSED);
        }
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
