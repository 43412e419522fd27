//! A client whose server is behind a channel.

use super::budget;
use super::call::{Call, label};
use super::handle::Route;
use super::outlet::Batch;
use super::spec::Spec;
use crate::Result;
use crate::base::OnDrop;
use crate::channel::{self, OpenStream};
use crate::ipc::Client;
use crate::ipc::handle::Permit;
use crate::sync::Permits;
use crate::task::{self, Priority};
use alloc::rc::Rc;
use core::cell::{OnceCell, RefCell};
use core::future::poll_fn;
use core::pin::Pin;
use futures_util::StreamExt;
use futures_util::stream::{LocalBoxStream, try_unfold};

pub struct Remote {
    /// One that was passed on connects at its first call.
    client: OnceCell<Client>,
    connecting: Permits,
    name: Rc<str>,
    permit: Option<Rc<Permit>>,
    spec: &'static Spec,
}

impl Remote {
    pub fn new(name: &str, spec: &'static Spec) -> Self {
        Self {
            client: OnceCell::new(),
            connecting: Permits::new(1),
            name: name.into(),
            permit: None,
            spec,
        }
    }

    pub fn with_permit(permit: Permit, spec: &'static Spec) -> Self {
        let by_name = Self::new(&permit.name, spec);
        Self {
            permit: Some(Rc::new(permit)),
            ..by_name
        }
    }

    /// `None` until it has connected, and until the calls that waited for that have gone first.
    #[inline(always)]
    pub fn client(&self) -> Option<&Client> {
        self.client.get().filter(|_| self.connecting.is_free())
    }

    pub async fn connect(&self) -> Result<&Client> {
        let _turn = self.connecting.hold(&"another task to connect").await?;
        if let Some(client) = self.client.get() {
            return Ok(client);
        }
        let client = Client::connect_with(&self.name, self.spec.protocol).await?;
        client.channel().copy_replies(budget::reply_copy_limit());
        Ok(self.client.get_or_init(|| client))
    }

    pub async fn reconnect(&self) -> Result<()> {
        let client = self.connect().await?;
        client.reconnect().await?;
        client.channel().copy_replies(budget::reply_copy_limit());
        Ok(())
    }

    pub fn route(&self) -> Route {
        match &self.permit {
            Some(permit) => Route::Permit(permit.clone()),
            None => Route::Name(self.name.clone()),
        }
    }

    /// The batches of a stream that the server has opened. They keep the connection.
    pub fn batches(self: Rc<Self>, stream: OpenStream) -> LocalBoxStream<'static, Result<Batch>> {
        let batches = try_unfold((stream, self), async |(stream, this)| {
            let (channel, token) = (RefCell::new(stream.channel().clone()), stream.token());
            let mut call = Call::new(label::NEXT, this.spec.max_bytes);
            // In a task, so that the reply's buffer is freed even if nobody polls the stream for a while.
            let next = RefCell::new(task::spawn_with_priority(Priority::HIGHEST, async move {
                call.message.set_words(&[token])?;
                channel::Call::new(&channel, &mut call.message).await?;
                call.unpack().await?;
                call.into_batch()
            }));
            let _abort = OnDrop(|| next.borrow().abort());
            let batch = poll_fn(|task| Pin::new(&mut *next.borrow_mut()).poll(task)).await??;
            Ok(batch.map(|batch| (batch, (stream, this))))
        });
        batches.boxed_local()
    }
}
