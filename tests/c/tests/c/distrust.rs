//! Peers that break a channel's rules, by writing to its memory.
#![allow(unsafe_code)]

use crate::echo::{CAPACITY, NAME, OPTIONS, ask, label, start_in_c};
use crate::peer;
use rel4::Result;
use rel4::ipc::{Buffer, Client, Message, Server};
use rel4::time::{Duration, sleep};
use rel4_sys::extension::ring::Producer;
use rel4_sys::protocol::channel::wire::{self, BUFFER, ENTRY_WORDS, HAS_BUFFER, Place};
use rel4_sys::protocol::channel::{Layout, Side};

type Ring = Producer<'static, ENTRY_WORDS>;
/// Writes entries, given a token that the other end expects and the first block of this end.
type Abuse = fn(&Ring, usize, u16);

fn message(ring: &Ring, token: usize, flags: usize, length: usize) -> &'static wire::Entry {
    wire::write(ring, token, flags, 0, length, &[0; _])
}

fn buffer(ring: &Ring, token: usize, first_block: u16, blocks: u16, length: u32) {
    let place = Place {
        first_block,
        blocks,
        length,
    };
    message(ring, token, HAS_BUFFER, 0)[BUFFER].set(place.to_word());
}

const BY_EITHER: [Abuse; 6] = [
    |ring, token, _| (0..=CAPACITY).for_each(|_| _ = message(ring, token, 0, 0)),
    |ring, token, _| _ = message(ring, token, 0, wire::PAYLOAD_BYTES + 1),
    |ring, token, own| buffer(ring, token, own, 1, 257),
    |ring, token, own| buffer(ring, token, own, u16::MAX, 1),
    |ring, token, _| buffer(ring, token, u16::MAX, 1, 1),
    // A block of the other end, which that never lent.
    |ring, token, own| buffer(ring, token, own ^ Layout::new(OPTIONS).blocks as u16, 1, 1),
];

const BY_SERVER: [Abuse; 3] = [
    |ring, token, _| _ = message(ring, token + 1, 0, 0),
    |ring, token, _| _ = message(ring, token + wire::GENERATION, 0, 0),
    |ring, _, _| _ = message(ring, usize::MAX, 0, 0),
];

/// A second producer for the ring that `side` writes, and the token of the first request.
///
/// # Safety
/// `first` is the first buffer of that end, and outlives the ring.
unsafe fn expose(first: &Buffer, side: Side) -> (Ring, usize) {
    let layout = Layout::new(OPTIONS);
    let offset = layout.data_offset() + layout.blocks_of(side).start * layout.block_bytes;
    // SAFETY: the buffer lies at that offset of the channel's memory, and keeps it mapped.
    let rings = unsafe {
        layout
            .messages
            .rings(first.as_raw().cast::<u8>().as_ptr().sub(offset))
    };
    let token = rings.0.producer().entry(0)[wire::TOKEN].get();
    (side.own_first(rings).0.producer(), token)
}

#[rel4::test]
async fn a_client_that_breaks_a_rule_loses_only_its_own_channel() -> Result<()> {
    let (_server, good) = start_in_c().await?;
    let overrun: Abuse = |ring, token, _| {
        (0..CAPACITY).for_each(|_| _ = wire::write(ring, token, 0, label::HOLD, 0, &[0; _]));
    };
    for (index, abuse) in [overrun].into_iter().chain(BY_EITHER).enumerate() {
        let bad = Client::connect(NAME).await?;
        let first = bad.buffer(1).await?;
        // SAFETY: the channel is new, and the buffer is dropped after the ring.
        let (ring, _) = unsafe { expose(&first, Side::Client) };
        abuse(&ring, 1, 0);
        ring.publish_quietly();
        // These calls wake the server, which then looks at every channel.
        if index == 0 {
            // The server holds as many requests as the client may have, and gets one more.
            while ask(&good, label::REPORT, 0).await?[1] != CAPACITY {}
            message(&ring, 1, 0, 0);
            ring.publish_quietly();
        }
        while !bad.is_closed() {
            assert_eq!(ask(&good, label::DOUBLE, 4).await?, [8]);
            sleep(Duration::from_millis(1)).await;
        }
    }
    Ok(())
}

#[rel4::test]
async fn a_server_that_breaks_a_rule_is_disconnected() -> Result<()> {
    let server = Server::listen_with(NAME, OPTIONS)?;
    let client = peer::start("distrusts_server", |peer| peer.uses(NAME).serves("c")).await?;
    let mut message = Message::new();
    for abuse in BY_EITHER.into_iter().chain(BY_SERVER) {
        let request = server.recv(&mut message).await;
        let connection = request.connection();
        let first = connection.buffer(1).await?;
        // SAFETY: the channel is new, and the buffer is dropped after the ring.
        let (ring, token) = unsafe { expose(&first, Side::Server) };
        abuse(&ring, token, Layout::new(OPTIONS).blocks as u16);
        ring.publish_quietly();
        // This wakes the client. A reply would too, but would overwrite the entry.
        drop(Client::connect("c").await?);
        connection.closed().await;
    }
    server.recv(&mut message).await.reply(&mut message)?;
    peer::succeeds(client).await
}
