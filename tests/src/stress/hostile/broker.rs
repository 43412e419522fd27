//! Random messages to the broker, most of them close enough to its protocol to be decoded.
#![allow(unsafe_code)]

use crate::stress::awkward_word;
use alloc::string::String;
use alloc::vec::Vec;
use fastrand::Rng;
use rel4::cap::{Capability, Endpoint, Notification};
use rel4::memory::{self, PAGE_SIZE, Slot};
use rel4::{Result, sel4};

/// The SDK keeps the protocol to itself. [`send`] fails if this description no longer opens channels.
pub const ENDPOINT: usize = 12;
pub const LABEL: usize = 0x100;
const REQUESTS: &[&[Field]] = {
    use Field::*;
    &[
        &[Address, Notification, Doorbell, Small],
        &[Thread],
        &[Thread],
        &[Thread, Any],
        &[Thread, Name, Capacity, Bytes, Zero, Zero],
        &[Listener],
        &[Thread, Name, Zero],
        &[Id, Side, Address, EmptySlot, EmptySlot, EmptySlot],
        &[Id, Side],
        &[Id, Side],
    ]
};
const REGISTER: usize = 0;
const UNREGISTER: usize = 1;
const LISTEN: usize = 4;
const CONNECT: usize = 6;
const OPEN: usize = 7;
/// The one request that is left out.
const EXIT: usize = 10;

const ADDRESSES: (usize, usize) = (0x6_0000_0000, 2 << 20);

#[derive(Clone, Copy)]
enum Field {
    Notification,
    Doorbell,
    Small,
    Thread,
    Listener,
    Id,
    Any,
    Name,
    Capacity,
    Bytes,
    Zero,
    Side,
    Address,
    EmptySlot,
}

/// A name that the child may both serve and use.
pub fn own_name(server: &str) -> String {
    alloc::format!("not {server}")
}

struct Sender {
    names: [String; 3],
    notification: Notification,
    slots: Vec<Slot>,
    /// The latest numbers that the broker has given out.
    thread: usize,
    listener: usize,
    id: usize,
}

impl Sender {
    fn field(&self, field: Field, rng: &mut Rng, bytes: &mut Vec<u8>) {
        let value = match field {
            _ if rng.u8(..16) == 0 => awkward_word(rng),
            Field::Name => {
                let name = &self.names[rng.usize(..5) / 2];
                push_varint(bytes, name.len());
                return bytes.extend(name.bytes());
            }
            Field::Doorbell if rng.u8(..4) == 0 => {
                bytes.push(1);
                rng.usize(..300)
            }
            Field::Notification => self.notification.cptr(),
            Field::Thread => self.thread,
            Field::Listener => self.listener,
            Field::Id => self.id.wrapping_sub(rng.usize(..3)),
            Field::Small => rng.usize(..9),
            Field::Any => awkward_word(rng),
            Field::Capacity => [1 << rng.u32(..14), rng.usize(..4)][rng.usize(..4) / 3],
            Field::Bytes => PAGE_SIZE << [rng.u32(..3), rng.u32(..12)][rng.usize(..5) / 4],
            Field::Doorbell | Field::Zero => 0,
            Field::Side => rng.usize(..2),
            Field::Address => ADDRESSES.0 + rng.usize(..ADDRESSES.1) / PAGE_SIZE * PAGE_SIZE,
            Field::EmptySlot => self.slots[rng.usize(..self.slots.len())].cptr(),
        };
        push_varint(bytes, value);
    }

    fn request(&self, number: usize, rng: &mut Rng) -> Vec<u8> {
        let mut bytes = Vec::from([number as u8]);
        for &field in *REQUESTS.get(number).unwrap_or(&&[Field::Any][..]) {
            self.field(field, rng, &mut bytes);
        }
        match rng.u8(..16) {
            0 => bytes.truncate(rng.usize(..bytes.len())),
            1 => bytes.extend((0..rng.usize(..800)).map(|_| rng.u8(..))),
            2 => bytes.iter_mut().skip(1).for_each(|byte| *byte = rng.u8(..)),
            _ => {}
        }
        bytes
    }
}

pub async fn send(rng: &mut Rng, server: &str, messages: u64) -> Result<u64> {
    let notification = memory::allocate::<Notification>().await?;
    memory::map_tables(ADDRESSES.0, ADDRESSES.1).await?;
    let mut sender = Sender {
        names: [server.into(), own_name(server), "x".repeat(70)],
        notification: *notification,
        slots: Result::from_iter((0..32).map(|_| Slot::new()))?,
        thread: 0,
        listener: 0,
        id: 0,
    };
    // SAFETY: it is only called.
    let broker = unsafe { Endpoint::from_cptr(ENDPOINT) };
    let mut opened = 0;
    for _ in 0..messages {
        let number = match rng.usize(..20) {
            // Rare, so that a thread lives long enough to have channels.
            REGISTER | UNREGISTER if rng.u8(..4) != 0 => OPEN,
            EXIT | 17.. => CONNECT,
            number => number,
        };
        let mut message = message_of(&sender.request(number, rng))?;
        // The labels below are those of faults, which end the sender.
        message.label = [LABEL, rng.usize(8..1 << 52)][rng.usize(..33) / 32];
        match rng.u8(..32) {
            0 => broker.send_blocking(&message),
            1 => broker.try_send(&message),
            2 => message.attach_capability(*notification),
            _ => {}
        }
        broker.call_blocking(&mut message);
        match (number, &bytes_of(&message)[..]) {
            (REGISTER, [0, id @ ..]) => (sender.thread, sender.id) = (varint(id), varint(id)),
            (LISTEN, [0, id @ ..]) => sender.listener = varint(id),
            (CONNECT, [0, 1, id @ ..]) => sender.id = varint(id),
            (OPEN, [0, ..]) => {
                opened += 1;
                for slot in &sender.slots {
                    // SAFETY: the slots hold only what the broker has put there.
                    unsafe { slot.path().cnode_delete_blocking() }?;
                }
            }
            _ => {}
        }
    }
    assert!(opened > 0, "no message got as far as opening a channel");
    Ok(messages)
}

pub fn message_of(bytes: &[u8]) -> Result<sel4::Message> {
    let words = bytes
        .chunks(8)
        .map(|chunk| (chunk.iter().rev()).fold(0, |word, &byte| word << 8 | usize::from(byte)));
    sel4::Message::from_words(&Vec::from_iter(words))
}

pub fn bytes_of(message: &sel4::Message) -> Vec<u8> {
    Vec::from_iter(message.words().iter().flat_map(|word| word.to_le_bytes()))
}

pub fn push_varint(bytes: &mut Vec<u8>, mut value: usize) {
    while value >= 0x80 {
        bytes.push(value as u8 | 0x80);
        value >>= 7;
    }
    bytes.push(value as u8);
}

pub fn varint(bytes: &[u8]) -> usize {
    let length = 1 + bytes.iter().take_while(|&&byte| byte >= 0x80).count();
    (bytes.iter().take(length).rev()).fold(0, |value, &byte| value << 7 | usize::from(byte & 0x7f))
}
