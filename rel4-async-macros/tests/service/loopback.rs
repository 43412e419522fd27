//! The interface that generated code relies on. It encodes calls and hands them straight over.

use alloc::boxed::Box;
use alloc::rc::Rc;
use alloc::string::String;
use alloc::vec::Vec;
use core::convert::Infallible;
use core::pin::Pin;

use serde::Serialize;
use serde::de::DeserializeOwned;

/// The outcome of a call.
pub type Result<T> = core::result::Result<T, Error>;

/// Why a call failed.
#[derive(Debug, PartialEq)]
pub enum Error {
    /// The bytes were not of the expected type.
    Encoding,
    /// A local service has no connection to renew.
    Local,
    /// The service has no method of this number.
    UnknownMethod(u32),
    /// There is no IPC here; these are the name and the protocol that were asked for.
    Unreachable(String, u64),
}

#[derive(Debug)]
pub struct Caller(pub u64);

#[allow(async_fn_in_trait)]
pub trait Dispatch: 'static {
    const PROTOCOL: u64;

    async fn dispatch(&self, call: Call) -> Result<Answer>;
}

#[derive(Debug)]
pub struct Call(u32, Vec<u8>);

impl Call {
    pub fn method(&self) -> u32 {
        self.0
    }

    pub fn caller(&self) -> Caller {
        Caller(77)
    }

    pub fn arguments<A: DeserializeOwned>(&self) -> Result<A> {
        decode(&self.1)
    }

    pub fn unknown_method(&self) -> Error {
        Error::UnknownMethod(self.0)
    }
}

#[derive(Debug)]
pub struct Answer(Vec<u8>);

impl Answer {
    pub fn new<R: Serialize>(value: &R) -> Result<Self> {
        encode(value).map(Self)
    }
}

type Answering = Pin<Box<dyn Future<Output = Result<Answer>>>>;

#[derive(Clone)]
pub struct Stub(Rc<dyn Fn(Call) -> Answering>);

impl Stub {
    pub async fn connect(name: &str, protocol: u64) -> Result<Self> {
        Err(Error::Unreachable(name.into(), protocol))
    }

    pub async fn reconnect(&self) -> Result<()> {
        Err(Error::Local)
    }

    pub fn local(service: impl Dispatch) -> Self {
        let service = Rc::new(service);
        Self(Rc::new(move |call| {
            let service = service.clone();
            Box::pin(async move { service.dispatch(call).await })
        }))
    }

    pub async fn call<A: Serialize, R: DeserializeOwned>(
        &self,
        method: u32,
        arguments: &A,
    ) -> Result<R> {
        decode(&self.0(Call(method, encode(arguments)?)).await?.0)
    }
}

pub async fn serve<D: Dispatch>(name: &str, _service: D) -> Result<Infallible> {
    Err(Error::Unreachable(name.into(), D::PROTOCOL))
}

fn encode(value: &impl Serialize) -> Result<Vec<u8>> {
    postcard::to_allocvec(value).map_err(|_| Error::Encoding)
}

fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    postcard::from_bytes(bytes).map_err(|_| Error::Encoding)
}
