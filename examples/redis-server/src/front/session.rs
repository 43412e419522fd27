//! One client's requests, in order. Those for the store are gathered into a batch, and the others run here.

use super::about;
use super::budget::REQUESTS;
use super::outbox::{Closed, Outbox};
use super::pubsub::{self, Subscriptions};
use super::store::Store;
use crate::commands::{self, Arguments, Handler, Local};
use crate::resp::{self, Reply, request};
use crate::services::{ClientId, MAX_PART, SupervisorClient};
use crate::{Error, Result};
use alloc::format;
use alloc::rc::Rc;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::mem::take;
use core::sync::atomic::{AtomicU64, Ordering::Relaxed};
use rel4::time::{Duration, timeout};

/// How long `SHUTDOWN` waits for its client to take the replies before it.
const LAST_REPLIES: Duration = Duration::from_secs(5);

/// A copy of this size needs no budget, so that short commands always work.
const FREE_COPY: usize = 16 << 10;

/// A thread's connections to the other processes.
#[derive(Clone)]
pub struct Services {
    /// For the data.
    pub store: Rc<Store>,
    /// For `SHUTDOWN` and `DEBUG KILL`.
    pub supervisor: SupervisorClient,
}

/// The state of one client.
pub struct Session {
    id: ClientId,
    services: Services,
    outbox: Arc<Outbox>,
    subscriptions: Subscriptions,
    batch: Vec<u8>,
}

impl Session {
    /// For a client that has just connected.
    pub fn new(services: Services, outbox: Arc<Outbox>) -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let id = NEXT_ID.fetch_add(1, Relaxed);
        Self {
            id,
            services,
            subscriptions: Subscriptions::new(id, outbox.clone()),
            outbox,
            batch: Vec::new(),
        }
    }

    /// Runs a request, or keeps it for the next [`flush`](Self::flush).
    pub async fn handle(&mut self, request: Vec<u8>) -> Result<(), Closed> {
        let words = match request::take(&mut &request[..]) {
            Ok(words) => words,
            Err(error) => return self.answer(error.into()).await,
        };
        // A web page can have a browser send HTTP here, with commands in its body.
        if resp::is(words[0], "post") || resp::is(words[0], "host:") {
            return Err(Closed);
        }
        match self.find(&words) {
            Ok((Handler::Store(_), _)) => self.add_to_batch(request).await,
            Ok((Handler::Front(command), arguments)) => self.run(command, arguments).await,
            Err(error) => self.answer(error.into()).await,
        }
    }

    /// Has the store run the batch.
    pub async fn flush(&mut self) -> Result<(), Closed> {
        let batch = take(&mut self.batch);
        self.services.store.run(self.id, &batch, &self.outbox).await
    }

    /// Replies, after the replies to all earlier requests.
    pub async fn answer(&mut self, reply: Reply) -> Result<(), Closed> {
        self.flush().await?;
        self.outbox.answer(reply).await
    }

    /// Ends its subscriptions.
    pub async fn end(self) {
        self.subscriptions.end().await;
    }

    fn find<'a>(&self, words: Arguments<'a>) -> Result<(Handler, Arguments<'a>)> {
        use Local::{Ping, Quit, Subscribe, Unsubscribe};
        let (command, arguments) = commands::find(words)?;
        match command.handler {
            Handler::Front(Ping | Quit | Subscribe | Unsubscribe) => {}
            _ if self.subscriptions.is_empty() => {}
            _ => {
                return Err(Error::Other(format!(
                    "Can't execute '{}': only (P|S)SUBSCRIBE / (P|S)UNSUBSCRIBE / PING / QUIT / \
                     RESET are allowed in this context",
                    command.name
                )));
            }
        }
        Ok((command.handler, arguments))
    }

    async fn add_to_batch(&mut self, request: Vec<u8>) -> Result<(), Closed> {
        // So a long request is alone in its batch, and is not copied.
        if self.batch.len() + request.len() > MAX_PART {
            self.flush().await?;
        }
        match self.batch.is_empty() {
            true => self.batch = request,
            false => self.batch.extend(request),
        }
        Ok(())
    }

    async fn run(&mut self, command: Local, arguments: Arguments<'_>) -> Result<(), Closed> {
        // A message that announces a write, for example, must come after it.
        self.flush().await?;
        // The reply or the message is a copy of the arguments. Their list takes memory too.
        let lengths = arguments.iter().map(|argument| argument.len());
        let bytes = lengths.sum::<usize>() + size_of_val(arguments);
        let _charge = match REQUESTS.charge(bytes.saturating_sub(FREE_COPY)) {
            Ok(charge) => charge,
            Err(error) => return self.answer(error.into()).await,
        };
        if let Some(reply) = self.reply_to(command, arguments).await.transpose() {
            self.answer(reply.unwrap_or_else(Reply::from)).await?;
        }
        match command {
            Local::Quit => Err(Closed),
            _ => Ok(()),
        }
    }

    /// `None` for the commands whose replies go among the messages.
    async fn reply_to(
        &mut self,
        command: Local,
        arguments: Arguments<'_>,
    ) -> Result<Option<Reply>> {
        let (subscriptions, first) = (&mut self.subscriptions, arguments.first().copied());
        Ok(match command {
            Local::Subscribe => subscriptions.subscribe(arguments).await.map(|()| None)?,
            Local::Unsubscribe => subscriptions.unsubscribe(arguments).await.map(|()| None)?,
            Local::Ping if !subscriptions.is_empty() => {
                subscriptions.pong(first).await.map(|()| None)?
            }
            Local::Ping if first.is_none() => Some(Reply::Status("PONG")),
            Local::Ping | Local::Echo => Some(Reply::copy(arguments[0])?),
            Local::Publish => Some(pubsub::publish(arguments[0], arguments[1]).await?.into()),
            Local::Quit => Some(Reply::OK),
            Local::Select => Some(select(arguments[0])?),
            Local::Command => Some(about::command(arguments)?),
            Local::Config => Some(about::config(arguments)?),
            Local::Debug => Some(self.debug(arguments).await?),
            Local::Shutdown => return Err(self.shut_down(arguments).await),
        })
    }

    async fn debug(&self, arguments: Arguments<'_>) -> Result<Reply> {
        match arguments {
            [what] if resp::is(what, "core") => Ok(rel4::thread::core().into()),
            [what] if resp::is(what, "panic") => panic!("a client has asked for it"),
            [what, name] if resp::is(what, "kill") => {
                let name = resp::excerpt(name);
                match self.services.supervisor.kill(&name).await {
                    Ok(true) => Ok(Reply::OK),
                    _ => Err(Error::Other(format!("there is no process '{name}'"))),
                }
            }
            _ => Err(Error::other(
                "DEBUG takes CORE, PANIC, or KILL and a process",
            )),
        }
    }

    /// It returns only if it fails.
    async fn shut_down(&self, options: Arguments<'_>) -> Error {
        // Every write is saved already, so these make no difference.
        let known = ["save", "nosave", "now", "force"];
        if !(options.iter()).all(|option| known.iter().any(|word| resp::is(option, word))) {
            return Error::Syntax;
        }
        _ = timeout(LAST_REPLIES, self.outbox.until_empty()).await;
        _ = self.services.supervisor.shut_down().await;
        Error::other("Errors trying to SHUTDOWN. Check logs.")
    }
}

fn select(database: &[u8]) -> Result<Reply> {
    match resp::integer(database).ok_or(Error::NotAnInteger)? {
        0 => Ok(Reply::OK),
        _ => Err(Error::other("DB index is out of range")),
    }
}
