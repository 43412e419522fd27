//! What `#[rel4::service]` builds on: postcard messages over a channel, or within one thread.
//!
//! A request's label is its method's number. A reply's label is its [`Status`]. Content that fits
//! travels in the message, and anything longer in a buffer.

use crate::base::task::{boxed, budget_failure, consume_budget};
use crate::ipc::{Buffer, Caller, Client, Message, Options, Request, Server};
use crate::{Error, Result};
use alloc::boxed::Box;
use alloc::rc::Rc;
use alloc::vec::Vec;
use core::cell::Cell;
use core::convert::Infallible;
use core::future::poll_fn;
use core::pin::pin;
use core::task::Poll;
use futures_util::StreamExt;
use futures_util::future::{Either, LocalBoxFuture, select};
use futures_util::stream::FuturesUnordered;
use serde::Serialize;
use serde::de::DeserializeOwned;

/// The most bytes in the arguments or the result of a call, wherever it goes.
const LIMIT: usize = Options::new().buffer_bytes;

enum Status {
    Done,
    /// The words are the result's size and the limit.
    TooLarge,
    Encoding,
}

/// A call's encoded arguments, and then its result. It is changed in place, since it is large.
#[derive(Default)]
pub struct Call {
    caller: Caller,
    message: Message,
    /// The content, if it does not fit in the message.
    long: Option<Vec<u8>>,
}

impl Call {
    /// The method's position in the trait.
    #[inline]
    pub fn method(&self) -> u32 {
        self.message.label
    }

    /// Who calls.
    #[inline]
    pub fn caller(&self) -> Caller {
        self.caller
    }

    /// The arguments as a tuple, or the result.
    #[inline]
    pub fn decode<T: DeserializeOwned>(&mut self) -> Result<T> {
        let long = self.long.take();
        postcard::from_bytes(long.as_deref().unwrap_or(self.message.bytes()))
            .map_err(|_| Error::Encoding)
    }

    /// Replaces the content.
    #[inline]
    pub fn encode(&mut self, value: &impl Serialize) -> Result<()> {
        (self.message.encode(value)).or_else(|_| self.encode_long(value))
    }

    #[inline(never)]
    fn encode_long(&mut self, value: &impl Serialize) -> Result<()> {
        let bytes = postcard::to_allocvec(value).map_err(|_| Error::Encoding)?;
        crate::base::error::check_size(bytes.len(), LIMIT)?;
        self.long = Some(bytes);
        self.message.set_bytes(&[])
    }

    /// The error for a method that the service does not have.
    pub fn unknown_method(&self) -> Error {
        Error::Encoding
    }

    /// Copies long content out of the message's buffer, and frees that.
    #[inline]
    fn detach(&mut self) {
        self.long = self.message.buffer.take().map(|buffer| buffer.to_vec());
        self.message.capability = None;
    }

    /// Puts long content in a buffer of its size.
    fn attach(&mut self, mut buffer: Buffer) -> Result<()> {
        buffer.write(0, &self.long.take().unwrap_or_default())?;
        self.message.buffer = Some(buffer);
        Ok(())
    }
}

/// A service's implementation, behind its generated dispatch.
pub trait Dispatch: 'static {
    /// A hash of the trait's name, version and signatures.
    const PROTOCOL: u64;

    /// Runs the method that `call` names, and leaves its result there.
    fn dispatch(&self, call: &mut Call) -> impl Future<Output = Result<()>>;
}

trait BoxedDispatch {
    fn dispatch_boxed<'a>(&'a self, call: &'a mut Call) -> LocalBoxFuture<'a, Result<()>>;
}

impl<D: Dispatch> BoxedDispatch for D {
    fn dispatch_boxed<'a>(&'a self, call: &'a mut Call) -> LocalBoxFuture<'a, Result<()>> {
        boxed(|| self.dispatch(call))
    }
}

#[derive(Clone)]
enum Target {
    Remote(Rc<Client>),
    Local(Rc<dyn BoxedDispatch>),
}

/// The inside of a generated client.
#[derive(Clone)]
pub struct Stub(Target);

impl Stub {
    /// For a server behind a channel.
    pub async fn connect(name: &str, protocol: u64) -> Result<Self> {
        Ok(Self(Target::Remote(Rc::new(
            Client::connect_with(name, protocol).await?,
        ))))
    }

    /// For an implementation in this thread. Calls are encoded all the same, so that they have the
    /// same limits and errors.
    pub fn local(service: impl Dispatch) -> Self {
        Self(Target::Local(Rc::new(service)))
    }

    /// See [`Client::reconnect`].
    pub async fn reconnect(&self) -> Result<()> {
        match &self.0 {
            Target::Remote(client) => client.reconnect().await,
            Target::Local(_) => {
                consume_budget().await;
                Ok(())
            }
        }
    }

    /// Calls a method.
    #[inline]
    pub async fn call<A: Serialize, R: DeserializeOwned>(
        &self,
        method: u32,
        arguments: &A,
    ) -> Result<R> {
        let mut call = Call::default();
        call.message.label = method;
        if let Err(error) = call.encode(arguments) {
            consume_budget().await;
            return Err(error);
        }
        match &self.0 {
            Target::Local(service) => {
                let outcome = service.dispatch_boxed(&mut call).await;
                // Afterwards, so that handlers start in the order of their calls.
                consume_budget().await;
                outcome?;
            }
            Target::Remote(client) => {
                if let Some(bytes) = &call.long {
                    let channel = client.channel();
                    let buffer = Box::pin(Buffer::without_budget(&channel, bytes.len())).await;
                    call.attach(budget_failure(buffer).await?)?;
                }
                client.call(&mut call.message).await?;
                if call.message.label != Status::Done as u32 {
                    return Err(failure(&call.message));
                }
                call.detach();
            }
        }
        call.decode()
    }
}

#[cold]
fn failure(reply: &Message) -> Error {
    match *reply.words() {
        [size, limit] if reply.label == Status::TooLarge as u32 => Error::TooLarge { size, limit },
        _ => Error::Encoding,
    }
}

/// The reverse of [`failure`].
#[cold]
fn report(error: Error, reply: &mut Message) {
    *reply = Message::new();
    reply.label = match error {
        Error::TooLarge { size, limit } if reply.set_words(&[size, limit]).is_ok() => {
            Status::TooLarge
        }
        _ => Status::Encoding,
    } as u32;
}

#[inline]
async fn answer(service: &impl Dispatch, request: &Request, call: &mut Call) -> Result<()> {
    // Results wait for their buffers on the heap, which a client that collects none must not fill.
    if request.pool().is_behind() {
        Box::pin(request.pool().catch_up()).await?;
    }
    call.caller = request.caller();
    call.detach();
    service.dispatch(call).await?;
    if let Some(bytes) = &call.long {
        call.attach(Box::pin(request.connection().buffer(bytes.len())).await?)?;
    }
    call.message.label = Status::Done as u32;
    Ok(())
}

/// A server whose requests are taken by one worker at a time, the *receiver*. While handlers finish
/// at once it goes on to the next request, so such calls allocate and move nothing. When a handler
/// waits, a new worker becomes the receiver, and the old one ends with that handler.
struct Workers<D> {
    server: Server,
    service: D,
    receiver: Cell<u64>,
    receiver_is_busy: Cell<bool>,
}

impl<D: Dispatch> Workers<D> {
    async fn work(&self, number: u64) {
        let mut call = Call::default();
        while self.receiver.get() == number {
            self.receiver_is_busy.set(false);
            let request = self.server.recv(&mut call.message).await;
            self.receiver_is_busy.set(true);
            let outcome = {
                // A handler that waited for ever would keep a dead client's channel, and its memory.
                let closed = pin!(async { request.connection().closed().await });
                match select(pin!(answer(&self.service, &request, &mut call)), closed).await {
                    Either::Left((outcome, _)) => outcome,
                    Either::Right(_) => Err(Error::Disconnected),
                }
            };
            if let Err(error) = outcome {
                report(error, &mut call.message);
            }
            // It fails only if the client has gone.
            _ = request.reply(&mut call.message);
            // A buffer that was not sent would keep its channel.
            call.message.buffer = None;
        }
    }
}

/// Serves until it is dropped. Handlers run concurrently, within the calling task.
pub async fn serve<D: Dispatch>(name: &str, service: D) -> Result<Infallible> {
    let workers = Workers {
        server: Server::listen_with(name, Options::new().protocol(D::PROTOCOL))?,
        service,
        receiver: Cell::new(0),
        receiver_is_busy: Cell::new(false),
    };
    let mut receiver = boxed(|| workers.work(0));
    let mut waiting = FuturesUnordered::new();
    poll_fn(|task| {
        while receiver.as_mut().poll(task).is_pending() && workers.receiver_is_busy.get() {
            workers.receiver.update(|number| number + 1);
            let next = boxed(|| workers.work(workers.receiver.get()));
            waiting.push(core::mem::replace(&mut receiver, next));
        }
        while !waiting.is_empty() && waiting.poll_next_unpin(task).is_ready() {}
        Poll::Pending
    })
    .await
}

#[cfg(test)]
mod tests {
    use super::*;
    use alloc::string::String;
    use proptest::collection::vec;
    use proptest::prelude::*;

    type Arguments = (u64, Option<i16>, Vec<String>, bool);

    proptest! {
        #[test]
        fn arguments_of_any_size_decode_as_they_were(arguments: Arguments, kept in 0..8usize) {
            let (mut arguments, mut call) = (arguments, Call::default());
            arguments.2.truncate(kept);
            call.encode(&arguments).unwrap();
            prop_assert_eq!(call.decode(), Ok(arguments));
        }

        #[test]
        fn random_bytes_are_refused_or_decode_to_no_more_than_came(
            bytes in vec(prop_oneof![4 => 0..3u8, 1 => any::<u8>()], 0..=Message::MAX_BYTES),
        ) {
            let mut call = Call::default();
            call.message.set_bytes(&bytes).unwrap();
            match call.decode::<Arguments>() {
                Ok(arguments) => {
                    call.encode(&arguments).unwrap();
                    prop_assert!(call.long.is_none() && call.message.bytes().len() <= bytes.len());
                }
                Err(error) => prop_assert_eq!(error, Error::Encoding),
            }
        }
    }
}
