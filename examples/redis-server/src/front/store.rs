//! A thread's connection to the store, which follows the store through its restarts.

use super::outbox::{Closed, Outbox};
use crate::resp::request;
use crate::services::{ClientId, MAX_PART, Outcome, STORE, StoreClient};
use crate::{Error, Result};
use alloc::rc::Rc;
use core::cell::Cell;
use futures_util::StreamExt;
use rel4::sync::{Notify, Semaphore};

/// The store holds a batch several times over while it runs it, so larger ones take turns.
const LARGE_BATCH: usize = 1 << 20;
static LARGE_BATCHES: Semaphore = Semaphore::new(1);

/// Runs batches in the store.
pub struct Store {
    calls: StoreClient,
    is_connected: Cell<bool>,
    reconnected: Notify,
}

impl Store {
    /// Waits until the store has read its log.
    pub async fn connect() -> rel4::Result<Rc<Self>> {
        let store = Self::new(StoreClient::connect(STORE).await?);
        rel4::spawn(store.clone().stay_connected());
        Ok(store)
    }

    pub(super) fn new(calls: StoreClient) -> Rc<Self> {
        Rc::new(Self {
            calls,
            is_connected: Cell::new(true),
            reconnected: Notify::new(),
        })
    }

    async fn stay_connected(self: Rc<Self>) {
        loop {
            _ = self.calls.watch().await;
            self.is_connected.set(false);
            let reconnected = self.calls.reconnect().await;
            reconnected.expect("the old connection has left room for a new one");
            self.is_connected.set(true);
            self.reconnected.notify_waiters();
        }
    }

    /// Runs a batch, and puts a reply to each request in `outbox`.
    ///
    /// # Dropping the future
    /// The store may keep an upload or replies until this process ends, so the caller lets it finish.
    pub(super) async fn run(
        &self,
        client: ClientId,
        mut batch: &[u8],
        outbox: &Outbox,
    ) -> Result<(), Closed> {
        while !batch.is_empty() {
            match self.call(client, batch).await {
                Ok(outcome) => {
                    batch = &batch[outcome.taken..];
                    self.forward(client, outcome, outbox).await?;
                }
                // It is not sent again, since the log may have its writes already.
                Err(error) => return refuse(batch, error, outbox).await,
            }
        }
        Ok(())
    }

    async fn call(&self, client: ClientId, batch: &[u8]) -> Result<Outcome> {
        let _turn = match batch.len() > LARGE_BATCH {
            true => Some(LARGE_BATCHES.acquire().await),
            false => None,
        };
        while !self.is_connected.get() {
            self.reconnected.notified().await;
        }
        let outcome = match batch.len() {
            ..=MAX_PART => self.calls.run(client, batch.into()).await.map(Some),
            _ => self.upload_and_run(client, batch).await,
        };
        (outcome.map_err(|_| Error::StoreEnded)?).ok_or(Error::OutOfMemory)
    }

    async fn upload_and_run(
        &self,
        client: ClientId,
        batch: &[u8],
    ) -> rel4::Result<Option<Outcome>> {
        for part in batch.chunks(MAX_PART) {
            self.calls.upload(client, batch.len(), part).await?;
        }
        self.calls.run_upload(client, batch.len()).await
    }

    /// Half a reply cannot be followed by an error, so any failure closes the connection.
    async fn forward(
        &self,
        client: ClientId,
        outcome: Outcome,
        outbox: &Outbox,
    ) -> Result<(), Closed> {
        if !outcome.has_more {
            return outbox.answer_part(outcome.replies).await;
        }
        // First, so that the store drops the rest with the stream if the client has gone.
        let mut rest = self.calls.rest(client).await.map_err(|_| Closed)?;
        outbox.answer_part(outcome.replies).await?;
        while let Some(part) = rest.next().await {
            outbox.answer_part(part.map_err(|_| Closed)?).await?;
        }
        Ok(())
    }
}

async fn refuse(mut batch: &[u8], error: Error, outbox: &Outbox) -> Result<(), Closed> {
    while !batch.is_empty() {
        _ = request::take(&mut batch);
        outbox.answer(error.clone().into()).await?;
    }
    Ok(())
}
