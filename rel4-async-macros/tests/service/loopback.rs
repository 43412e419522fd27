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

    async fn dispatch(&self, call: &mut Call) -> Result<()>;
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

    pub fn decode<T: DeserializeOwned>(&mut self) -> Result<T> {
        postcard::from_bytes(&self.1).map_err(|_| Error::Encoding)
    }

    pub fn encode(&mut self, value: &impl Serialize) -> Result<()> {
        self.1 = postcard::to_allocvec(value).map_err(|_| Error::Encoding)?;
        Ok(())
    }

    pub fn unknown_method(&self) -> Error {
        Error::UnknownMethod(self.0)
    }
}

type Answering = Pin<Box<dyn Future<Output = Result<Call>>>>;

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
        Self(Rc::new(move |mut call| {
            let service = service.clone();
            Box::pin(async move { service.dispatch(&mut call).await.map(|()| call) })
        }))
    }

    pub async fn call<A: Serialize, R: DeserializeOwned>(
        &self,
        method: u32,
        arguments: &A,
    ) -> Result<R> {
        let mut call = Call(method, Vec::new());
        call.encode(arguments)?;
        self.0(call).await?.decode()
    }
}

pub async fn serve<D: Dispatch>(name: &str, _service: D) -> Result<Infallible> {
    Err(Error::Unreachable(name.into(), D::PROTOCOL))
}
