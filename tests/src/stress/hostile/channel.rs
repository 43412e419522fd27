//! Abuse of a channel's memory and doorbell, by a client that knows where they are.
#![allow(unsafe_code)]

use super::ACTOR_PRIORITY;
use crate::stress::actor::{Actor, words_at};
use crate::stress::echo::{BUFFER_BYTES, CAPACITY};
use crate::stress::sandbox::{Sandbox, arena, slot};
use crate::stress::{any_core, awkward_word, spin_for};
use alloc::vec::Vec;
use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use fastrand::Rng;
use futures_util::future::join_all;
use rel4::Result;
use rel4::cap::{CapKind, Capability, Notification};
use rel4::ipc::{Client, Message};
use rel4::time::{self, Duration};
use rel4_sys::extension::ring::PairLayout;
use rel4_sys::{PAGE_SIZE, trap};

/// The SDK keeps a channel's layout to itself. The last step of [`scribble`] stalls if this is wrong.
pub(super) const ENTRY_WORDS: usize = 16;
const RETURNS: usize = PairLayout::<ENTRY_WORDS, ENTRY_WORDS>::new(CAPACITY).bytes();
const DATA: usize = cancellations_offset(CAPACITY, BUFFER_BYTES) + PAGE_SIZE;
const DOORBELL: usize = DATA + 2 * BUFFER_BYTES;
pub(super) const WORD: usize = size_of::<usize>();
/// The slots that are searched for the server's notification.
const SLOTS: usize = 2048;

pub(super) const fn cancellations_offset(capacity: usize, buffer_bytes: usize) -> usize {
    PairLayout::<ENTRY_WORDS, ENTRY_WORDS>::new(capacity).bytes()
        + PairLayout::<1, 1>::new(buffer_bytes / 256).bytes()
}

fn holds_notification(cptr: usize) -> bool {
    trap::identify(cptr) == CapKind::Notification as usize
}

/// The server's notification, as a client has it.
pub(super) struct ServerDoorbell(Notification);

impl ServerDoorbell {
    /// Connects, and finds the notification that has come with the channel.
    pub async fn find<T>(connect: impl Future<Output = Result<T>>) -> Result<(T, Self)> {
        let notifications = || {
            // Slots that were freed lately must be empty by now.
            rel4::memory::usage();
            Vec::from_iter((0..SLOTS).filter(|&cptr| holds_notification(cptr)))
        };
        let before = notifications();
        let client = connect.await?;
        let doorbell = (notifications().into_iter()).find(|cptr| !before.contains(cptr));
        // SAFETY: it is only signalled and copied.
        let doorbell =
            unsafe { Notification::from_cptr(doorbell.expect("a channel has a notification")) };
        Ok((client, Self(doorbell)))
    }

    pub fn signal(&self) {
        self.0.signal();
    }

    /// Waits until the broker has taken the channel back. The next one may get the same slots, and
    /// `find` would then see nothing new in them.
    pub async fn close<T>(self, client: T) {
        drop(client);
        while holds_notification(self.0.cptr()) {
            time::sleep(Duration::from_micros(200)).await;
            // This empties the slots that have been freed.
            rel4::memory::usage();
        }
    }
}

/// A client, and what its runtime would not let it touch.
struct Exposed {
    client: Client,
    base: usize,
    doorbell: ServerDoorbell,
}

impl Exposed {
    async fn connect(server: &str) -> Result<Self> {
        let (client, doorbell) = ServerDoorbell::find(Client::connect(server)).await?;
        let base = client.buffer(1).await?.as_raw().addr().get() - DATA;
        Ok(Self {
            client,
            base,
            doorbell,
        })
    }

    async fn close(self) {
        self.doorbell.close(self.client).await;
    }

    /// Everything before the data region.
    fn rings(&self) -> &'static [AtomicUsize] {
        // SAFETY: the rings consist of atomics. Their users stop before the client is dropped.
        unsafe { words_at(self.base, DATA) }
    }

    /// Calls whose outcome does not matter, as long as this process survives them.
    async fn make_calls(&self) {
        let call = async |value: usize| {
            let mut message = Message::from_words(&[value, 0])?;
            if value.is_multiple_of(2) {
                message.buffer = Some(self.client.buffer(300 * value).await?);
            }
            self.client.call(&mut message).await
        };
        _ = time::timeout(Duration::from_millis(2), join_all((0..12).map(call))).await;
    }
}

pub async fn scribble(rng: &mut Rng, server: &str) -> Result<u64> {
    let sandbox = Sandbox::new().await?;
    let mut actor = Actor::new(&sandbox, any_core(rng), ACTOR_PRIORITY).await?;
    let exposed = Exposed::connect(server).await?;
    let rings = exposed.rings();
    // With no scribbles, it is certain that the server is the one to close.
    let steps = [0, 20, 2000, 2000][rng.usize(..4)];
    actor.start(rng.u64(..), steps, move |_, rng| {
        spin_for(rng.usize(..3));
        let (pair, entries) = [(0, 2 * CAPACITY * ENTRY_WORDS), (RETURNS, 32)][rng.usize(..5) / 4];
        let word = match rng.u8(..50) {
            0 => &rings[pair / WORD + 8 * rng.usize(..4)],
            _ => &rings[(pair + PAGE_SIZE) / WORD + rng.usize(..entries)],
        };
        let value = match rng.u8(..4) {
            0 => awkward_word(rng),
            1 => word
                .load(Relaxed)
                .wrapping_add(rng.usize(..5))
                .wrapping_sub(2),
            _ => word.load(Relaxed) ^ 1 << [rng.u32(..4), rng.u32(..64)][rng.usize(..2)],
        };
        word.store(value, Relaxed);
    })?;
    while !actor.has_finished() && !exposed.client.is_closed() {
        exposed.make_calls().await;
        time::sleep(Duration::from_micros(rng.u64(..200))).await;
    }
    let scribbles = actor.progress();
    drop(actor);
    while !exposed.client.is_closed() {
        rings[0].store(usize::MAX / 2, Relaxed);
        exposed.doorbell.signal();
        time::sleep(Duration::from_micros(200)).await;
    }
    exposed.close().await;
    Ok(scribbles + 1)
}

pub async fn ring(rng: &mut Rng, server: &str) -> Result<u64> {
    const STEPS: u64 = 2000;
    let (sandbox, exposed) = (Sandbox::new().await?, Exposed::connect(server).await?);
    sandbox.put(slot::FIRST_FREE, exposed.doorbell.0).await?;
    let mut signaller = Actor::new(&sandbox, any_core(rng), ACTOR_PRIORITY).await?;
    let mut storer = Actor::new(&sandbox, any_core(rng), ACTOR_PRIORITY).await?;
    let page = (exposed.base + DOORBELL) as *mut u32;
    let page = page.expose_provenance();
    storer.start(rng.u64(..), STEPS, move |_, rng| {
        let offset = [0, 0, 0, rng.usize(..PAGE_SIZE / 4)][rng.usize(..4)];
        let identity = [rng.u32(..64), rng.u32(..300), rng.u32(..)][rng.usize(..7) / 3];
        // SAFETY: the page is a doorbell, or is not mapped and makes only this actor fault.
        unsafe { (page as *mut u32).add(offset).write_volatile(identity) };
    })?;
    signaller.start(0, STEPS, |_, _| trap::signal(arena(slot::FIRST_FREE)))?;
    while !signaller.has_finished() {
        time::sleep(Duration::from_millis(1)).await;
    }
    // Doorbells alone break no rule.
    crate::stress::echo::call(&exposed.client, 1, 0).await?;
    let steps = signaller.progress() + storer.progress().saturating_sub(1);
    drop((signaller, storer));
    exposed.close().await;
    Ok(steps)
}
