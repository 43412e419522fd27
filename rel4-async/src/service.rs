//! What `#[rel4::service]` builds on: postcard messages over a channel, or within one thread.
//!
//! A request's label is its method's number. A reply's label is its [`Status`]. Content that fits
//! travels in the message, and anything longer in a buffer.

use crate::ipc::{Buffer, Caller, Client, Message, Options, Request, Server};
use crate::{Error, Result};
use alloc::boxed::Box;
use alloc::rc::Rc;
use alloc::vec::Vec;
use core::convert::Infallible;
use core::future::poll_fn;
use core::pin::pin;
use core::task::Poll;
use futures_util::StreamExt;
use futures_util::future::{LocalBoxFuture, OptionFuture};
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

/// Encoded arguments, or an encoded result.
enum Payload {
    Short {
        bytes: [u8; Message::MAX_BYTES],
        length: usize,
    },
    Long(Vec<u8>),
}

impl Payload {
    #[inline]
    fn encode(value: &impl Serialize) -> Result<Self> {
        let mut bytes = [0; _];
        if let Ok(length) = postcard::to_slice(value, &mut bytes).map(|used| used.len()) {
            return Ok(Self::Short { bytes, length });
        }
        let bytes = postcard::to_allocvec(value).map_err(|_| Error::Encoding)?;
        crate::error::check_size(bytes.len(), LIMIT)?;
        Ok(Self::Long(bytes))
    }

    #[inline]
    fn decode<T: DeserializeOwned>(&self) -> Result<T> {
        let bytes = match self {
            Self::Short { bytes, length } => &bytes[..*length],
            Self::Long(bytes) => bytes,
        };
        postcard::from_bytes(bytes).map_err(|_| Error::Encoding)
    }

    /// Copies a message's content, and frees its buffer.
    #[inline]
    fn take(message: &mut Message) -> Self {
        if let Some(buffer) = message.buffer.take() {
            return Self::Long(buffer.to_vec());
        }
        let (mut bytes, length) = ([0; _], message.bytes().len());
        bytes[..length].copy_from_slice(message.bytes());
        Self::Short { bytes, length }
    }

    #[inline]
    async fn put(
        &self,
        message: &mut Message,
        buffer: impl AsyncFnOnce(usize) -> Result<Buffer>,
    ) -> Result<()> {
        match self {
            Self::Short { bytes, length } => message.set_bytes(&bytes[..*length]),
            Self::Long(bytes) => message
                .buffer
                .insert(Box::pin(buffer(bytes.len())).await?)
                .write(0, bytes),
        }
    }
}

/// A call, as its server sees it.
pub struct Call {
    method: u32,
    caller: Caller,
    arguments: Payload,
}

impl Call {
    /// The method's position in the trait.
    pub fn method(&self) -> u32 {
        self.method
    }

    /// Who calls.
    pub fn caller(&self) -> Caller {
        self.caller
    }

    /// The arguments, as a tuple.
    pub fn arguments<A: DeserializeOwned>(&self) -> Result<A> {
        self.arguments.decode()
    }

    /// The error for a method that the service does not have.
    pub fn unknown_method(&self) -> Error {
        Error::Encoding
    }
}

/// A method's encoded result.
pub struct Answer(Payload);

impl Answer {
    /// Encodes `value`.
    pub fn new<R: Serialize>(value: &R) -> Result<Self> {
        Payload::encode(value).map(Self)
    }
}

/// A service's implementation, behind its generated dispatch.
pub trait Dispatch: 'static {
    /// A hash of the trait's name, version and signatures.
    const PROTOCOL: u64;

    /// Runs the method that `call` names.
    fn dispatch(&self, call: Call) -> impl Future<Output = Result<Answer>>;
}

trait BoxedDispatch {
    fn dispatch_boxed(&self, call: Call) -> LocalBoxFuture<'_, Result<Answer>>;
}

impl<D: Dispatch> BoxedDispatch for D {
    fn dispatch_boxed(&self, call: Call) -> LocalBoxFuture<'_, Result<Answer>> {
        Box::pin(self.dispatch(call))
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
            Target::Local(_) => Ok(()),
        }
    }

    /// Calls a method.
    #[inline]
    pub async fn call<A: Serialize, R: DeserializeOwned>(
        &self,
        method: u32,
        arguments: &A,
    ) -> Result<R> {
        let client = match &self.0 {
            Target::Remote(client) => client,
            Target::Local(service) => {
                let answer = service.dispatch_boxed(Call {
                    method,
                    caller: Caller::default(),
                    arguments: Payload::encode(arguments)?,
                });
                return answer.await?.0.decode();
            }
        };
        let mut message = Message::new();
        message.label = method;
        Payload::encode(arguments)?
            .put(&mut message, async |length| client.buffer(length).await)
            .await?;
        client.call(&mut message).await?;
        match (message.label, message.words()) {
            (label, _) if label == Status::Done as u32 => Payload::take(&mut message).decode(),
            (label, &[size, limit]) if label == Status::TooLarge as u32 => {
                Err(Error::TooLarge { size, limit })
            }
            _ => Err(Error::Encoding),
        }
    }
}

async fn handle(service: &impl Dispatch, request: Request, mut message: Message) {
    // Results wait for their buffers on the heap, which a client that collects none must not fill.
    if request.pool().is_behind() && Box::pin(request.pool().catch_up()).await.is_err() {
        return;
    }
    let call = Call {
        method: message.label,
        caller: request.caller(),
        arguments: Payload::take(&mut message),
    };
    let mut reply = Message::new();
    let outcome = match service.dispatch(call).await {
        Ok(Answer(result)) => {
            result
                .put(&mut reply, async |length| {
                    request.connection().buffer(length).await
                })
                .await
        }
        Err(error) => Err(error),
    };
    reply.label = match outcome {
        Ok(()) => Status::Done,
        Err(Error::TooLarge { size, limit }) => reply
            .set_words(&[size, limit])
            .map_or(Status::Encoding, |()| Status::TooLarge),
        Err(_) => Status::Encoding,
    } as u32;
    // It fails only if the client has gone.
    _ = request.reply(&mut reply);
}

/// Serves until it is dropped. Handlers run concurrently, within the calling task.
pub async fn serve<D: Dispatch>(name: &str, service: D) -> Result<Infallible> {
    let server = Server::listen_with(name, Options::new().protocol(D::PROTOCOL))?;
    let mut suspended = FuturesUnordered::new();
    // A handler that finishes at once leaves its box to the next, so such calls allocate nothing.
    let mut spare = Box::pin(OptionFuture::from(None));
    let mut message = Message::new();
    poll_fn(|task| {
        while let Poll::Ready(request) = { pin!(server.recv(&mut message)).poll(task) } {
            spare.set(Some(handle(&service, request, core::mem::take(&mut message))).into());
            if spare.as_mut().poll(task).is_pending() {
                suspended.push(core::mem::replace(&mut spare, Box::pin(None.into())));
            }
        }
        while !suspended.is_empty() && suspended.poll_next_unpin(task).is_ready() {}
        Poll::Pending
    })
    .await
}
