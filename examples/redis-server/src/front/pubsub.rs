//! Channels and their subscribers, for all threads. Messages are not stored, so the store has no part in this.

use super::budget::{Charge, MESSAGES, REQUESTS};
use super::outbox::{OVERHEAD, Outbox, Part};
use crate::commands::Arguments;
use crate::resp::{Encoder, Reply};
use crate::services::ClientId;
use crate::{Result, heap};
use alloc::collections::BTreeMap;
use alloc::sync::{Arc, Weak};
use alloc::vec;
use alloc::vec::Vec;
use rel4::sync::Mutex;

type Subscribers = BTreeMap<ClientId, Arc<Outbox>>;
type Channels = BTreeMap<Vec<u8>, Subscribers>;

/// It is held while messages are delivered, so all subscribers get them in the same order, and each
/// between its confirmations of `SUBSCRIBE` and `UNSUBSCRIBE`.
static CHANNELS: Mutex<Channels> = Mutex::new(BTreeMap::new());

/// The outboxes that may hold messages, also of clients that have unsubscribed since.
static RECEIVERS: Mutex<BTreeMap<ClientId, Weak<Outbox>>> = Mutex::new(BTreeMap::new());

/// What a subscription takes beside two copies of its channel's name.
const SUBSCRIPTION_BYTES: usize = 512;
/// What a message takes in each subscriber's queue, which can be half empty.
const PLACE_BYTES: usize = 48;

/// Returns how many subscribers got the message.
pub async fn publish(channel: &[u8], payload: &[u8]) -> Result<usize> {
    let channels = CHANNELS.lock().await;
    let Some(subscribers) = channels.get(channel) else {
        return Ok(0);
    };
    let items = vec![
        Reply::text("message"),
        Reply::copy(channel)?,
        Reply::copy(payload)?,
    ];
    let message = encode(items, subscribers.len()).await?;
    let mut count = 0;
    for outbox in subscribers.values() {
        count += usize::from(outbox.deliver(message.clone()).await.is_ok());
    }
    Ok(count)
}

/// One client's channels.
pub struct Subscriptions {
    client: ClientId,
    outbox: Arc<Outbox>,
    channels: BTreeMap<Vec<u8>, Charge>,
}

impl Subscriptions {
    pub fn new(client: ClientId, outbox: Arc<Outbox>) -> Self {
        Self {
            client,
            outbox,
            channels: BTreeMap::new(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.channels.is_empty()
    }

    pub async fn subscribe(&mut self, names: Arguments<'_>) -> Result<()> {
        for name in names {
            self.add(name).await?;
        }
        Ok(())
    }

    /// Without names, from all channels.
    pub async fn unsubscribe(&mut self, names: Arguments<'_>) -> Result<()> {
        if names.is_empty() {
            return self.remove_all().await;
        }
        for name in names {
            self.remove(Some(name)).await?;
        }
        Ok(())
    }

    async fn add(&mut self, name: &[u8]) -> Result<()> {
        let charge = REQUESTS.charge(2 * name.len() + SUBSCRIPTION_BYTES)?;
        let mut channels = CHANNELS.lock().await;
        let count = self.channels.len() + usize::from(!self.channels.contains_key(name));
        let items = vec![Reply::text("subscribe"), Reply::copy(name)?, count.into()];
        self.send(items, &channels).await?;
        self.channels.insert(name.into(), charge);
        let subscribers = channels.entry(name.into()).or_default();
        subscribers.insert(self.client, self.outbox.clone());
        Ok(())
    }

    async fn remove(&mut self, name: Option<&[u8]>) -> Result<()> {
        let mut channels = CHANNELS.lock().await;
        if let Some(name) = name.filter(|&name| self.channels.remove(name).is_some()) {
            forget(&mut channels, name, self.client);
        }
        let (name, count) = (name.map(Reply::copy).transpose()?, self.channels.len());
        let items = vec![Reply::text("unsubscribe"), name.into(), count.into()];
        self.send(items, &channels).await
    }

    /// Confirms each, and says so if there is none.
    async fn remove_all(&mut self) -> Result<()> {
        loop {
            let name = self.channels.keys().next().cloned();
            self.remove(name.as_deref()).await?;
            if self.is_empty() {
                return Ok(());
            }
        }
    }

    /// A subscriber's reply to `PING`. It is one part, so that no message gets into the middle of it.
    pub async fn pong(&self, text: Option<&[u8]>) -> Result<()> {
        let items = vec![Reply::text("pong"), Reply::copy(text.unwrap_or_default())?];
        self.send(items, &*CHANNELS.lock().await).await
    }

    /// For a client that has gone.
    pub async fn end(self) {
        for name in self.channels.keys() {
            forget(&mut *CHANNELS.lock().await, name, self.client);
        }
    }

    /// The caller holds [`CHANNELS`].
    async fn send(&self, items: Vec<Reply>, _channels: &Channels) -> Result<()> {
        let mut receivers = RECEIVERS.lock().await;
        if receivers
            .insert(self.client, Arc::downgrade(&self.outbox))
            .is_none()
        {
            receivers.retain(|_, outbox| outbox.strong_count() > 0);
        }
        drop(receivers);
        // The connection finds out by itself that it is closed.
        _ = self.outbox.deliver(encode(items, 1).await?).await;
        Ok(())
    }
}

fn forget(channels: &mut Channels, name: &[u8], client: ClientId) {
    if let Some(subscribers) = channels.get_mut(name) {
        subscribers.remove(&client);
        if subscribers.is_empty() {
            channels.remove(name);
        }
    }
}

/// Makes one message for so many receivers. If memory is short, the slowest clients have to go.
async fn encode(items: Vec<Reply>, receivers: usize) -> Result<Part> {
    let mut bytes = Vec::new();
    for part in Encoder::new(vec![Reply::Array(items)]) {
        heap::reserve(&mut bytes, part.len())?;
        bytes.extend(part);
    }
    bytes.shrink_to_fit();
    loop {
        match MESSAGES.charge(bytes.len() + OVERHEAD + receivers * PLACE_BYTES) {
            Ok(charge) => return Ok(Part::new(bytes, charge)),
            Err(error) => slowest().await.ok_or(error)?.close().await,
        }
    }
}

/// The outbox in which the most bytes of messages wait, if any do. Replies have another budget.
async fn slowest() -> Option<Arc<Outbox>> {
    let (mut slowest, mut most) = (None, 0);
    for outbox in RECEIVERS.lock().await.values().filter_map(Weak::upgrade) {
        let waiting = outbox.message_bytes().await;
        if waiting > most {
            (slowest, most) = (Some(outbox), waiting);
        }
    }
    slowest
}
