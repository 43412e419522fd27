//! TCP sockets.

use super::address::{self, Address};
use super::options::{KEEP_ALIVE, KEEP_IDLE, NO_DELAY, Options, TIME_TO_LIVE};
use super::ports::Binding;
use super::stack::{Notifier, network};
use super::{Received, Socket};
use crate::abi::*;
use crate::base::clock::Background;
use crate::base::wait::{ALL_EVENTS, WaitQueue};
use crate::file::{READABLE, Stream, WRITABLE, when};
use crate::memory::buffers::Buffers;
use alloc::collections::VecDeque;
use alloc::rc::Rc;
use alloc::vec::Vec;
use core::cell::{Cell, OnceCell, RefCell};
use core::task::Poll;
use core::time::Duration;
use rel4_net::{Error, TcpStream};

/// The most that one step copies, which is what the stack's largest ring holds.
const STEP: usize = 32 << 10;

pub struct Tcp {
    options: Options,
    binding: RefCell<Option<Rc<Binding>>>,
    stream: OnceCell<TcpStream>,
    /// Bytes that a peek has taken from the stack.
    peeked: RefCell<VecDeque<u8>>,
    connecting: Background,
    is_connecting: Cell<bool>,
    /// Whether a `connect` has said that it is connected.
    is_announced: Cell<bool>,
    /// The error of a connect, until it is reported.
    error: Cell<Option<Errno>>,
    /// Whether the connection's failure has been reported, which happens once.
    is_reported: Cell<bool>,
    has_shut_reads: Cell<bool>,
    has_shut_writes: Cell<bool>,
    notifier: Notifier,
}

rel4::thread_local! {
    static SCRATCH: RefCell<Vec<u8>> = RefCell::new(alloc::vec![0; STEP]);
}

impl Tcp {
    pub fn new(options: Options) -> Rc<Self> {
        Rc::new(Self {
            options,
            binding: RefCell::default(),
            stream: OnceCell::new(),
            peeked: RefCell::default(),
            connecting: Background::default(),
            is_connecting: Cell::new(false),
            is_announced: Cell::new(false),
            error: Cell::new(None),
            is_reported: Cell::new(false),
            has_shut_reads: Cell::new(false),
            has_shut_writes: Cell::new(false),
            notifier: Notifier::default(),
        })
    }

    fn binding(&self) -> Option<Rc<Binding>> {
        self.binding.borrow().clone()
    }

    fn is_fresh(&self) -> bool {
        self.stream.get().is_none() && !self.is_connecting.get()
    }

    pub async fn bind(&self, address: core::net::SocketAddr) -> Result<Rc<Binding>> {
        ensure(self.binding().is_none(), EINVAL)?;
        let binding = Binding::new(address, &self.options, &self.notifier.queue).await?;
        ensure(self.binding().is_none() && self.is_fresh(), EINVAL)?;
        self.binding.replace(Some(binding.clone()));
        Ok(binding)
    }

    pub async fn listen(&self, backlog: usize) -> Result<()> {
        ensure(self.is_fresh(), EINVAL)?;
        let binding = match self.binding() {
            Some(binding) => binding,
            None => self.bind(address::any(self.options.family)).await?,
        };
        binding.listen(backlog).await
    }

    fn establish(&self, stream: TcpStream) {
        _ = self.stream.set(stream);
        self.apply_options();
    }

    /// Starts to connect, or says how far that has come: with `EINPROGRESS` first, and then `EALREADY`.
    pub fn connect(self: &Rc<Self>, peer: &Address) -> Result<()> {
        if self.stream.get().is_some() || self.is_listening() {
            return ensure(
                !self.is_listening() && !self.is_announced.replace(true),
                EISCONN,
            );
        }
        ensure(!self.is_connecting.get(), EALREADY)?;
        self.error.take().map_or(Ok(()), Err)?;
        let peer = peer.as_peer(self.options.family)?;
        ensure(peer.port() != 0, ECONNREFUSED)?;
        let (own, local) = (
            Rc::downgrade(self),
            self.binding().map(|binding| binding.address),
        );
        self.is_connecting.set(true);
        self.connecting.start(async move {
            let outcome = async {
                let network = network().await?;
                Ok(match local {
                    Some(local) => TcpStream::connect_from(&network, local, peer).await?,
                    None => TcpStream::connect_addr(&network, peer).await?,
                })
            };
            let (outcome, Some(own)) = (outcome.await, own.upgrade()) else {
                return;
            };
            own.is_connecting.set(false);
            own.error
                .set(outcome.map(|stream| own.establish(stream)).err());
            own.notifier.queue.notify(ALL_EVENTS);
        });
        Err(EINPROGRESS)
    }

    /// `otherwise` is the error if it is not connected, and not on its way.
    fn connection(&self, otherwise: Errno) -> Result<&TcpStream> {
        let error = || match self.is_connecting.get() {
            true => EAGAIN,
            false => self.error.take().unwrap_or(otherwise),
        };
        self.stream.get().ok_or_else(error)
    }

    /// The error for a failure of the connection, the first time.
    fn report(&self, error: Error) -> Option<Errno> {
        let is_failure = !matches!(error, Error::WouldBlock | Error::ShutDown);
        (!is_failure || !self.is_reported.replace(true)).then(|| error.into())
    }

    /// Moves bytes from the stack to `put`, until `most` have come or there are no more.
    fn fetch(&self, stream: &TcpStream, most: usize, mut put: impl FnMut(&[u8])) -> Result<()> {
        let outcome = SCRATCH.with_borrow_mut(|scratch| {
            let count = stream.try_read(&mut scratch[..most.min(STEP)])?;
            put(&scratch[..count]);
            Ok(())
        });
        // So that the next bytes notify, also for a reader that takes a short read for the last.
        _ = stream.poll_read_ready(&mut self.notifier.context());
        match outcome {
            Err(Error::WouldBlock) if self.has_shut_reads.get() => Ok(()),
            outcome => outcome.or_else(|error| self.report(error).map_or(Ok(()), Err)),
        }
    }
}

impl Socket for Tcp {
    fn options(&self) -> &Options {
        &self.options
    }

    fn receive(&self, buffers: &mut Buffers, peeks: bool) -> Result<Received> {
        let (stream, mut peeked) = (self.connection(ENOTCONN)?, self.peeked.borrow_mut());
        let (wanted, before) = (buffers.left().min(STEP), buffers.done());
        let mut stored = Ok(());
        if peeks || !peeked.is_empty() {
            let fetched = match wanted.saturating_sub(peeked.len()) {
                0 => Ok(()),
                more => self.fetch(stream, more, |bytes| peeked.extend(bytes)),
            };
            stored = match peeked.is_empty() {
                true => fetched,
                false => buffers.put(peeked.make_contiguous()),
            };
            peeked.drain(..if peeks { 0 } else { buffers.done() - before });
        } else if wanted != 0 {
            self.fetch(stream, wanted, |bytes| {
                stored = buffers.put(bytes);
                // A bad pointer loses no byte.
                peeked.extend(&bytes[buffers.done() - before..]);
            })?;
        }
        stored.map(|()| Received::default())
    }

    fn own_address(&self) -> Address {
        let bound = || self.binding().map(|binding| binding.address);
        Address::from_stack(
            self.stream.get().map(TcpStream::local_addr).or_else(bound),
            self.options.family,
        )
    }

    fn peer_address(&self) -> Result<Address> {
        let peer = self.stream.get().ok_or(ENOTCONN)?.peer_addr();
        Ok(Address::from_stack(Some(peer), self.options.family))
    }

    fn shut_down(&self, reads: bool, writes: bool) -> Result<()> {
        if let Some(binding) = self.binding().filter(|binding| binding.is_listening()) {
            reads.then(|| binding.stop_listening());
        } else {
            let stream = self.stream.get().ok_or(ENOTCONN)?;
            writes.then(|| stream.shutdown());
            self.has_shut_reads.update(|shut| shut || reads);
            self.has_shut_writes.update(|shut| shut || writes);
        }
        self.notifier.queue.notify(ALL_EVENTS);
        Ok(())
    }

    fn is_listening(&self) -> bool {
        self.binding
            .borrow()
            .as_ref()
            .is_some_and(|binding| binding.is_listening())
    }

    fn accept(&self) -> Result<Rc<dyn Socket>> {
        let binding = self.binding().filter(|binding| binding.is_listening());
        let stream = binding.ok_or(EINVAL)?.take_connection().ok_or(EAGAIN)?;
        let socket = Self::new(self.options.clone());
        socket.is_announced.set(true);
        socket.establish(stream);
        Ok(socket)
    }

    fn take_error(&self) -> Option<Errno> {
        let failure = || match self
            .stream
            .get()?
            .poll_write_ready(&mut self.notifier.context())
        {
            Poll::Ready(Err(error)) if error != Error::ShutDown => self.report(error),
            _ => None,
        };
        self.error.take().or_else(failure)
    }

    fn apply_options(&self) {
        let (options, Some(stream)) = (&self.options, self.stream.get()) else {
            return;
        };
        let seconds = |count: i32| Duration::from_secs(count.clamp(0, 9 * 3600) as u64);
        let [lingers, linger] = options.linger.get();
        // The options' ranges are within the stack's.
        _ = stream.set_nodelay(options.number(NO_DELAY) != 0);
        _ = stream.set_ttl(options.number(TIME_TO_LIVE) as u32);
        _ = stream.set_keepalive(
            (options.number(KEEP_ALIVE) != 0).then(|| seconds(options.number(KEEP_IDLE))),
        );
        _ = stream.set_linger((lingers != 0).then(|| seconds(linger)));
    }
}

impl Stream for Tcp {
    fn read(&self, buffers: &mut Buffers) -> Result<()> {
        self.receive(buffers, false).map(drop)
    }

    fn write(&self, buffers: &mut Buffers) -> Result<()> {
        let stream = self.connection(EPIPE)?;
        let written = match stream.poll_write_ready(&mut self.notifier.context()) {
            Poll::Pending => return Err(EAGAIN),
            Poll::Ready(Err(error)) => Err(error),
            Poll::Ready(Ok(())) => stream.try_write(&buffers.peek(STEP)?),
        };
        buffers.skip(written.map_err(|error| self.report(error).unwrap_or(EPIPE))?);
        Ok(())
    }

    fn poll(&self) -> u32 {
        let Some(stream) = self.stream.get() else {
            return match self.binding().filter(|binding| binding.is_listening()) {
                Some(binding) if binding.has_connection() => READABLE,
                Some(_) => 0,
                None if self.is_connecting.get() => 0,
                None if self.error.get().is_some() => READABLE | WRITABLE | POLLERR | POLLHUP,
                None => WRITABLE | POLLHUP,
            };
        };
        let task = &mut self.notifier.context();
        let (read, write) = (stream.poll_read_ready(task), stream.poll_write_ready(task));
        let has_failed = matches!(write, Poll::Ready(Err(error)) if error != Error::ShutDown);
        let has_ended = stream.peer_has_finished() || self.has_shut_reads.get() || has_failed;

        when(
            read.is_ready() || !self.peeked.borrow().is_empty(),
            READABLE,
        ) | when(write.is_ready(), WRITABLE)
            | when(has_ended, READABLE | POLLRDHUP)
            | when(
                has_failed || (has_ended && self.has_shut_writes.get()),
                POLLHUP,
            )
            | when(has_failed && !self.is_reported.get(), POLLERR)
    }

    fn queue(&self) -> Option<&WaitQueue> {
        Some(&self.notifier.queue)
    }

    fn unread(&self) -> Result {
        ensure(!self.is_listening(), EINVAL)?;
        Ok(self.stream.get().map_or(0, TcpStream::unread) + self.peeked.borrow().len())
    }

    fn time_limit(&self, is_write: bool) -> Option<u64> {
        self.options.time_limit(is_write)
    }

    fn name(&self) -> &'static str {
        "socket"
    }
}
