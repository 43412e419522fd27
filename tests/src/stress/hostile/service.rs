//! A service's client that rewrites its channel's cancellation words and forges transfer tickets.
#![allow(unsafe_code)]

use super::channel::{ENTRY_WORDS, ServerDoorbell, WORD, cancellations_offset};
use crate::stress::actor::words_at;
use crate::stress::feed::{CAPACITY, FeedClient, MAX_BYTES};
use crate::stress::{awkward_word, feed, spin_for};
use alloc::boxed::Box;
use alloc::vec::Vec;
use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use fastrand::Rng;
use futures_util::future::poll_immediate;
use futures_util::{FutureExt, StreamExt};
use rel4::ipc::SharedMemory;
use rel4::memory::PAGE_SIZE;
use rel4::time::{self, Duration};
use rel4::{Error, Result, task};

/// The SDK keeps the layout to itself. The first checks of [`episode`] fail if this is wrong.
const CANCELLATIONS: usize = cancellations_offset(CAPACITY, MAX_BYTES);
/// With the page of the doorbell.
const BYTES: usize = CANCELLATIONS + PAGE_SIZE + 2 * MAX_BYTES + PAGE_SIZE;
const CHANGES: usize = 0;
const FIRST_CALL: usize = 3;
const CANCELLATION_WORDS: usize = FIRST_CALL + 2 * CAPACITY;
const HAS_TRANSFER: usize = 16;
const TICKET_SHIFT: usize = 16;

/// The name of the service that goes with this echo server.
pub(super) fn name(server: &str) -> alloc::string::String {
    alloc::format!("feed of {server}")
}

/// A service's client does not tell where its channel is. It gets the addresses that a mapping of the
/// same size has just given back.
async fn next_address() -> Result<usize> {
    let mapping = SharedMemory::new(BYTES).await?.map().await?;
    let address = mapping.as_raw().addr().get();
    drop(mapping);
    // The broker answers in order, so the mapping is gone after this.
    SharedMemory::new(1).await.map(|_| address)
}

/// The start of a channel's memory, up to its buffers.
struct Words(&'static [AtomicUsize]);

impl Words {
    fn cancellations(&self) -> &[AtomicUsize] {
        &self.0[CANCELLATIONS / WORD..][..CANCELLATION_WORDS]
    }

    /// Has the request at this position of the ring carry a transfer.
    fn forge(&self, position: usize, ticket: u16) {
        let header = &self.0[PAGE_SIZE / WORD + position % CAPACITY * ENTRY_WORDS + 1];
        let rest = header.load(Relaxed) & !(0xffff << TICKET_SHIFT);
        header.store(
            rest | usize::from(ticket) << TICKET_SHIFT | HAS_TRANSFER,
            Relaxed,
        );
    }

    fn published(&self) -> usize {
        self.0[0].load(Relaxed)
    }

    fn scribble(&self, rng: &mut Rng) {
        let words = self.cancellations();
        let mut any = || &words[rng.usize(..words.len())];
        let (word, other) = (any(), any().load(Relaxed));
        // The token of a request in the ring, as its call's word has it once the call is dropped.
        let token = self.0[PAGE_SIZE / WORD + rng.usize(..CAPACITY) * ENTRY_WORDS].load(Relaxed);
        match rng.u8(..4) {
            0 => word.store(awkward_word(rng), Relaxed),
            1 => word.store(other, Relaxed),
            _ => words[FIRST_CALL + token % CAPACITY].store(!token, Relaxed),
        }
        words[CHANGES].fetch_add(rng.usize(..3), Relaxed);
    }
}

/// The client harms only itself: its calls may fail or wait for ever, but no item is wrong.
async fn any_call(client: &FeedClient, memory: &SharedMemory, mut rng: Rng) -> Result<()> {
    let tag = rng.u64(..);
    match rng.u8(..5) {
        0 => {
            client
                .keep(tag, feed::content(tag, rng.usize(..2000)))
                .await
        }
        1 => client.until_cancelled(tag).await,
        2 => client.measure(memory.clone()).await.map(drop),
        _ => {
            let mut items = client.items(tag, 20, rng.bool()).await?.enumerate();
            while let Some((number, item)) = items.next().await {
                assert!(item? == feed::item(tag, number as u64), "a wrong item");
            }
            Ok(())
        }
    }
}

pub(super) async fn episode(rng: &mut Rng, server: &str) -> Result<u64> {
    const STEPS: u64 = 500;
    let (memory, address) = (SharedMemory::new(1).await?, next_address().await?);
    let (client, doorbell) = ServerDoorbell::find(FeedClient::connect(&name(server))).await?;
    // SAFETY: the words are atomics, and are not used once the client is dropped.
    let words = Words(unsafe { words_at(address, CANCELLATIONS + PAGE_SIZE) });

    // A request is published only when its task yields, so the server sees it as changed here.
    let mut forged = Box::pin(client.until_ended(0));
    assert!(poll_immediate(&mut forged).await.is_none());
    words.forge(0, rng.u16(1..));
    assert!(matches!(forged.await, Err(Error::InvalidInput(_))));

    let mut calls = Vec::new();
    for _ in 0..STEPS {
        match rng.u8(..16) {
            0..3 if calls.len() < CAPACITY => {
                let mut call = any_call(&client, &memory, rng.fork()).boxed_local();
                let position = words.published();
                if poll_immediate(&mut call).await.is_none() {
                    calls.push(call);
                }
                if rng.u8(..4) == 0 {
                    // Small ones may name a transfer that is meant for another request.
                    words.forge(position, [rng.u16(1..4), rng.u16(1..)][rng.usize(..2)]);
                }
            }
            3..5 if !calls.is_empty() => drop(calls.swap_remove(rng.usize(..calls.len()))),
            5 => doorbell.signal(),
            6 => time::sleep(Duration::from_micros(rng.u64(..200))).await,
            7..10 => {
                task::yield_now().await;
                calls.retain_mut(|call| call.now_or_never().is_none());
            }
            _ => {
                words.scribble(rng);
                spin_for(rng.usize(..3));
            }
        }
    }
    if rng.bool() {
        // No transfer has this ticket, so the server closes the channel if it reads one.
        let mut last = Box::pin(client.until_ended(0));
        _ = poll_immediate(&mut last).await;
        words.forge(words.published(), 0);
        task::yield_now().await;
    }
    drop(calls);
    doorbell.close(client).await;
    Ok(STEPS)
}
