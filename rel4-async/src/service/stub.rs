//! The inside of a generated client.

use super::call::{Call, label};
use super::dispatch::Dispatch;
use super::handle::{self, Handle, Passable, Route};
use super::local::Local;
use super::remote::Remote;
use super::spec::Spec;
use super::streaming::Streaming;
use crate::Result;
use crate::base::task::{boxed, budget_failure, consume_budget};
use crate::channel::OpenStream;
use crate::ipc::Client;
use alloc::boxed::Box;
use alloc::rc::Rc;
use core::any::Any;
use futures_util::future::LocalBoxFuture;
use serde::de::DeserializeOwned;
use serde::{Deserializer, Serialize, Serializer};

#[derive(Clone)]
enum Target {
    Remote(Rc<Remote>),
    Local(Rc<Local>),
}

/// Clones share one connection.
#[derive(Clone)]
pub struct Stub(Target);

impl Stub {
    /// For a server behind a channel.
    pub async fn connect(name: &str, spec: &'static Spec) -> Result<Self> {
        let remote = Remote::new(name, spec);
        remote.connect().await?;
        Ok(Self(Target::Remote(Rc::new(remote))))
    }

    /// For an implementation in this thread.
    pub fn local(service: impl Dispatch) -> Self {
        Self(Target::Local(Rc::new(Local::new(service))))
    }

    /// See [`Client::reconnect`](crate::ipc::Client::reconnect).
    pub async fn reconnect(&self) -> Result<()> {
        match &self.0 {
            Target::Remote(remote) => remote.reconnect().await,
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
        spec: &Spec,
        method: u32,
        arguments: &A,
    ) -> Result<R> {
        let client = match &self.0 {
            Target::Remote(remote) => Some(match remote.client() {
                Some(client) => client,
                None => boxed(|| remote.connect()).await?,
            }),
            Target::Local(_) => None,
        };
        let mut call = Call::new(method, spec.max_bytes);
        if let Err(error) =
            call.encode_arguments(arguments, || client.map(|client| client.channel()))
        {
            consume_budget().await;
            return Err(error);
        }
        if let Some(client) = client {
            if call.has_more() {
                boxed(|| finish(client, &mut call, arguments)).await?;
            }
            client.call(&mut call.message).await?;
            if call.message.label != label::DONE {
                return Err(call.failure());
            }
            if call.message.has_attachments() {
                call.unpack_bytes()?;
                if call.message.transfer.is_some() {
                    boxed(|| call.unpack()).await?;
                }
            }
        } else if let Target::Local(local) = &self.0 {
            let write = |call: &mut Call| call.write_now(arguments);
            let outcome = boxed(|| local.call(&mut call, &write)).await;
            // Afterwards, so that handlers start in the order of their calls.
            consume_budget().await;
            outcome?;
        }
        let result = call.decode();
        // Dropping it would be two calls that find nothing to do.
        if !call.has_more() && !call.message.has_attachments() {
            core::mem::forget(call);
        }
        result
    }

    /// Calls a method that returns a stream. Its arguments come after the stream's token.
    pub async fn open<A: Serialize, T: DeserializeOwned>(
        &self,
        spec: &Spec,
        method: u32,
        arguments: &A,
    ) -> Result<Streaming<T>> {
        let open = async {
            match &self.0 {
                Target::Remote(remote) => {
                    let stream = OpenStream::new(remote.connect().await?.channel())?;
                    self.call::<_, ()>(spec, method, &(stream.token(), arguments))
                        .await?;
                    Ok(remote.clone().batches(stream))
                }
                Target::Local(local) => {
                    let mut call = Call::new(method, spec.max_bytes);
                    let arguments = (0usize, arguments);
                    call.encode_arguments(&arguments, || None)?;
                    call.write_now(&arguments)?;
                    let batches = local.clone().open(call).await?;
                    consume_budget().await;
                    Ok(batches)
                }
            }
        };
        let batches: Result<_> = Box::pin(open).await;
        let batches = budget_failure(batches).await?;
        Ok(Streaming::new(batches, spec.max_bytes))
    }

    /// Passes the client on, as part of a call.
    pub fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        handle::serialize(serializer, &|| Ok(Handle::Client(Rc::new(self.clone()))))
    }

    /// The reverse.
    pub fn deserialize<'de, D: Deserializer<'de>>(
        deserializer: D,
        spec: &'static Spec,
    ) -> Result<Self, D::Error> {
        handle::deserialize(deserializer, |handle| match handle {
            Handle::Client(client) => (client as Rc<dyn Any>).downcast_ref().cloned(),
            Handle::Permit(permit) => Some(Self(Target::Remote(Rc::new(Remote::with_permit(
                permit, spec,
            ))))),
            _ => None,
        })
    }
}

/// Puts long arguments and handles in the message.
async fn finish(client: &Client, call: &mut Call, arguments: &impl Serialize) -> Result<()> {
    let channel = client.channel();
    budget_failure(call.write_when_room(arguments, &channel).await).await?;
    budget_failure(call.finish_message(&channel).await).await
}

impl Passable for Stub {
    fn route(&self, client: Option<u64>) -> LocalBoxFuture<'_, Result<Route>> {
        Box::pin(async move {
            match &self.0 {
                Target::Remote(remote) => Ok(remote.route()),
                Target::Local(local) => Ok(Route::Permit(Rc::new(local.export(client).await?))),
            }
        })
    }
}
