//! What a library that was built earlier relies on changes only with the protocol's version.

use core::num::NonZeroU16;
use rel4_sys::protocol::VERSION;
use rel4_sys::protocol::broker::{
    self, Event, HandleRequest, Offer, Opened, Page, Refusal, encode,
};
use rel4_sys::protocol::channel::{Layout, Options, Side, wire};
use rel4_sys::protocol::clock::Clock;
use rel4_sys::protocol::resource::Resource;
use rel4_sys::protocol::start::{self, Identity, Machine, Resources, STAMP};
use std::mem::offset_of;
use zerocopy::IntoBytes;

/// The version, and the hash of the samples below.
const PINNED: (u32, u64) = (2, 0x2d45_4c18_38db_3325);

const OPTIONS: Options = Options::new().capacity(8).protocol(9).shared();

fn record() -> broker::Words {
    encode(&Resources {
        stamp: STAMP,
        machine: Machine {
            cores: 2,
            extensions: true,
            features: 3,
            decodes_dumps: false,
            clock: Clock::new(10_000_000),
        },
        identity: Identity {
            name: "child",
            number: 4,
            budget: Some(5),
        },
        untypeds: &[6, 7],
        free_slots: 8..9,
        core: 10,
        backend: 11,
        has_uintr_control: true,
    })
}

#[rustfmt::skip]
fn messages() -> Vec<broker::Words> {
    use broker::Request::*;
    let (thread, listener, channel, side, name) = (2, 3, 4, Side::Server, "name");
    let requests: [broker::Request<()>; _] = [
        Register { page: 5, notification: 6, doorbell: Some(7), core: 8 },
        Unregister { thread },
        NextEvent { thread },
        Listen { thread, name, options: OPTIONS },
        Unlisten { listener },
        Connect { thread, name, protocol: 5 },
        Open { channel, side, address: 5, slots: [6, 7, 8] },
        Release { channel, side },
        Exit { status: 5 },
        Handle(HandleRequest::Discard { channel, side, ticket: NonZeroU16::MAX }),
    ];
    let (offer, caller) = (Offer { channel, options: OPTIONS }, broker::caller(5, 6, 7));
    let events = [
        Event::Client { listener, offer, caller },
        Event::Closed { channel, side },
        Event::Unused { listener },
    ];
    let refusals = [
        Refusal::OutOf(Resource::Memory), Refusal::OutOf(Resource::Handles), Refusal::Denied,
        Refusal::NameInUse, Refusal::VersionMismatch, Refusal::Disconnected, Refusal::Invalid,
    ];
    let opened = Opened { closed: true, peer_is_remote: false, has_doorbell_page: false };
    let requests = requests.iter().map(encode);
    requests.chain([encode(&events), encode(&refusals), encode(&opened), record()]).collect()
}

#[rustfmt::skip]
fn numbers() -> Vec<usize> {
    let layout = Layout::new(OPTIONS);
    vec![
        start::BROKER_SLOT, start::UINTR_CONTROL_SLOT, broker::LABEL, broker::MAX_NAME,
        offset_of!(Page, events), offset_of!(Page, listens),
        layout.returns_offset(), layout.cancellations_offset(), layout.data_offset(), layout.bytes(),
        layout.block_bytes, layout.transit_slot(Side::Server, 11),
        wire::ENTRY_WORDS, wire::TOKEN, wire::HEADER, wire::BUFFER, wire::PAYLOAD, wire::GENERATION,
        wire::ONE_WAY, wire::UNANSWERED, wire::HAS_BUFFER, wire::HAS_CAPABILITY,
        wire::transfer_flags(NonZeroU16::MAX),
        wire::Place { first_block: 1, blocks: 2, length: 3 }.to_word(),
    ]
}

#[test]
fn the_protocol_is_that_of_its_version() {
    let words = [messages().concat(), numbers()].concat();
    // FNV-1a, since the standard library's hash may change between releases.
    let hash = (words.as_bytes().iter()).fold(0xcbf2_9ce4_8422_2325, |hash, &byte| {
        (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3)
    });
    assert_eq!(
        (VERSION, hash),
        PINNED,
        "the protocol has changed: raise `rel4_sys::protocol::VERSION`, and then pin the new pair"
    );
}
