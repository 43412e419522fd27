//! Requests about handles and transfers, sent to the broker by hand.
//!
//! Most are valid but for one argument. A model of what this process holds says which the broker
//! must refuse. They go by a call, or through a thread's page and `ServePage`.
#![allow(unsafe_code)]

use super::broker::{ENDPOINT, LABEL, bytes_of, message_of, own_name, push_varint};
use crate::stress::actor::words_at;
use crate::stress::awkward_word;
use alloc::collections::{BTreeMap, VecDeque};
use alloc::vec::Vec;
use core::sync::atomic::Ordering::SeqCst;
use fastrand::Rng;
use rel4::cap::{Capability, Endpoint, Notification, Rights};
use rel4::memory::{self, Owned, PAGE_SIZE, Slot};
use rel4::{Resource, Result};

/// The name of the memory that this process may only read.
pub(super) const GRANT: &str = "read-only";

/// The SDK keeps the protocol to itself. [`send`] fails if valid requests made of these are refused.
const REGISTER: usize = 0;
const UNREGISTER: usize = 1;
const LISTEN: usize = 4;
const CONNECT: usize = 6;
const HANDLE: usize = 15;
const SERVE_PAGE: usize = 16;

const CREATE: usize = 0;
const MAP: usize = 1;
const LISTEN_UNNAMED: usize = 2;
const GRANTED: usize = 3;
const DROP: usize = 4;
const PUT: usize = 5;
const TAKE: usize = 6;
const DISCARD: usize = 7;

const CLIENT: usize = 0;
const MAX_TRANSFER: usize = 16;
const MAX_HANDLES: usize = 4096;

/// Words of a thread's page: its count of requests, and the entries of its two rings.
const PUBLISHED: usize = 8;
const ENTRIES: usize = 8;
const ENTRY_WORDS: usize = 16;
const REQUESTS: usize = 40;
const ANSWERS: usize = REQUESTS + ENTRIES * ENTRY_WORDS;

/// The thread's page, and then room for mappings.
const PAGE: usize = 0x6_0000_0000;
const PAGES: usize = 512;
/// Makes the address of a slot one that no process has.
const NO_SLOT: usize = 1 << 40;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Right {
    Memory { is_writable: bool },
    Mapping,
    Server,
    Capability,
}

/// The numbers in an answer, or in a refusal.
type Answer = Result<Vec<usize>, Vec<usize>>;

fn encode(fields: &[usize], name: Option<&str>) -> Vec<u8> {
    let mut bytes = Vec::new();
    let length = name.map(str::len);
    (fields.iter().chain(&length)).for_each(|&field| push_varint(&mut bytes, field));
    bytes.extend(name.unwrap_or_default().bytes());
    bytes
}

fn decode(bytes: &[u8]) -> Answer {
    let numbers = bytes[1..].split_inclusive(|&byte| byte < 0x80);
    let numbers = numbers.take(5).map(super::broker::varint).collect();
    if bytes[0] == 0 {
        Ok(numbers)
    } else {
        Err(numbers)
    }
}

fn call(request: &[u8]) -> Answer {
    let mut message = message_of(request).expect("a request fits");
    message.label = LABEL;
    // SAFETY: it is only called.
    unsafe { Endpoint::from_cptr(ENDPOINT) }.call_blocking(&mut message);
    decode(&bytes_of(&message))
}

fn valid(fields: &[usize]) -> Vec<usize> {
    call(&encode(fields, None)).expect("the request is valid")
}

/// The answer to a request that the broker must grant if it `is_allowed`, and only then.
#[track_caller]
fn expect(answer: Answer, is_allowed: bool) -> Option<Vec<usize>> {
    assert_eq!(answer.is_ok(), is_allowed, "{answer:?}");
    answer.ok()
}

struct Sender<'a> {
    rng: &'a mut Rng,
    server: &'a str,
    notification: Owned<Notification>,
    slot: Slot,
    thread: usize,
    published: usize,
    /// This process has both ends of the first, and the client's end of the second.
    channels: [usize; 2],
    handles: BTreeMap<usize, Right>,
    /// By channel, sending side and ticket.
    transfers: BTreeMap<[usize; 3], VecDeque<Right>>,
    taken: u64,
}

impl Sender<'_> {
    fn ask(&mut self, fields: &[usize], name: Option<&str>) -> Answer {
        let request = [&[HANDLE as u8], &encode(fields, name)[..]].concat();
        if self.rng.bool() {
            return call(&request);
        }
        // SAFETY: the broker has mapped the page, and reaches it only by atomics.
        let page = unsafe { words_at(PAGE, PAGE_SIZE) };
        let entry = |ring| &page[ring + self.published % ENTRIES * ENTRY_WORDS..][..ENTRY_WORDS];
        let (requests, answers) = (entry(REQUESTS), entry(ANSWERS));
        let message = message_of(&request).expect("a request fits");
        for (nth, word) in requests.iter().enumerate() {
            word.store(message.words().get(nth).copied().unwrap_or(0), SeqCst);
        }
        self.published += 1;
        page[PUBLISHED].store(self.published, SeqCst);
        valid(&[SERVE_PAGE, self.thread]);
        let bytes = answers
            .iter()
            .flat_map(|word| word.load(SeqCst).to_le_bytes());
        decode(&Vec::from_iter(bytes))
    }

    /// Now and then another number. The neighbours' are just below the first of this process's.
    fn nearly(&mut self, id: usize) -> usize {
        match self.rng.u8(..12) {
            0 => self.thread.saturating_sub(self.rng.usize(..24)),
            1 => (id + self.rng.usize(..5)).saturating_sub(2),
            2 => awkward_word(self.rng),
            _ => id,
        }
    }

    fn handle(&mut self) -> (usize, Option<Right>) {
        let own = self.rng.choice(self.handles.keys()).copied();
        let id = self.nearly(own.unwrap_or(0));
        (id, self.handles.get(&id).copied())
    }

    fn transfer(&mut self) -> [usize; 3] {
        let any = [
            self.channels[self.rng.usize(..2)],
            self.rng.usize(..2),
            self.rng.usize(..4),
        ];
        let own = self.rng.choice(self.transfers.keys()).copied();
        let [channel, side, ticket] = own.filter(|_| self.rng.u8(..4) != 0).unwrap_or(any);
        // A wider one would be cut short, and the model does not know how.
        let ticket = self.nearly(ticket) % (1 << 16);
        [self.nearly(channel), side, ticket]
    }

    fn has_end(&self, channel: usize, side: usize) -> bool {
        channel == self.channels[0] || (channel, side) == (self.channels[1], CLIENT)
    }

    fn add(&mut self, id: usize, right: Right) {
        assert_eq!(self.handles.insert(id, right), None, "a number came twice");
    }

    fn create(&mut self) {
        let bytes = match self.rng.u8(..6) {
            0 => awkward_word(self.rng) | 1,
            1 => 1 << self.rng.u32(27..64),
            _ => self.rng.usize(..4) * PAGE_SIZE,
        };
        let is_valid = bytes.is_multiple_of(PAGE_SIZE) && (1..1 << 27).contains(&bytes);
        if let Some(answer) = expect(self.ask(&[CREATE, bytes], None), is_valid) {
            self.add(answer[0], Right::Memory { is_writable: true });
        }
    }

    fn map(&mut self) {
        let ((id, right), writes) = (self.handle(), self.rng.bool());
        // It may be taken already, or reach past the page table.
        let address = match self.rng.u8(..8) {
            0 => awkward_word(self.rng) | 1 << 39,
            1 => PAGE + self.rng.usize(..PAGES * PAGE_SIZE),
            2 => PAGE + (PAGES - 1) * PAGE_SIZE,
            _ => PAGE + self.rng.usize(..PAGES) * PAGE_SIZE,
        };
        if let Ok(answer) = self.ask(&[MAP, id, address, writes.into()], None) {
            assert!(
                matches!(right, Some(Right::Memory { is_writable }) if is_writable || !writes),
                "mapped {right:?}, writable: {writes}"
            );
            self.add(answer[0], Right::Mapping);
        }
    }

    fn listen(&mut self) {
        let (thread, capacity) = (self.nearly(self.thread), self.rng.usize(..5));
        // The SDK's own thread would be told of the listener, and its number is not known here.
        let thread = if thread == self.thread {
            thread
        } else {
            thread | NO_SLOT
        };
        let answer = self.ask(&[LISTEN_UNNAMED, thread, capacity, PAGE_SIZE, 0, 0], None);
        if let Some(answer) = expect(answer, thread == self.thread && matches!(capacity, 2 | 4)) {
            self.add(answer[1], Right::Server);
        }
    }

    fn granted(&mut self) {
        let name = [GRANT, GRANT, "", "tally", super::POOL][self.rng.usize(..5)];
        let item = self.ask(&[GRANTED], Some(name)).expect("there is room");
        assert_eq!(item[0] == 1, name == GRANT);
        if name == GRANT {
            self.receive(&item[1..], Right::Memory { is_writable: false });
        }
    }

    /// Checks that an item is the expected right, and no more.
    fn receive(&mut self, item: &[usize], expected: Right) {
        let right = match item[0] {
            0 => Right::Capability,
            1 => Right::Memory {
                is_writable: item[3] != 0,
            },
            _ => Right::Server,
        };
        assert_eq!(right, expected);
        if right != Right::Capability {
            self.add(item[1], right);
        }
    }

    fn drop_handle(&mut self) {
        let (id, _) = self.handle();
        expect(self.ask(&[DROP, id], None), true);
        self.handles.remove(&id);
    }

    fn empty_slot(&self) -> Result<()> {
        // SAFETY: the slot holds at most a copy that nothing depends on.
        unsafe { self.slot.path().cnode_delete_blocking() }
    }

    fn put(&mut self) -> Result<()> {
        let key @ [channel, side, ticket] = self.transfer();
        let is_new = self.rng.u8(..3) == 0;
        let mut fields = Vec::from([PUT, channel, side]);
        fields.push((!is_new).into());
        fields.extend((!is_new).then_some(ticket));
        let (mut name, may_write) = (None, self.rng.bool());
        let right = match self.rng.u8(..8) {
            0 => {
                self.empty_slot()?;
                (self.slot.path()).cnode_copy_blocking(self.notification.path(), Rights::all())?;
                fields.extend([0, self.slot.cptr()]);
                Some(Right::Capability)
            }
            1 => {
                self.empty_slot()?;
                let from = [self.slot.cptr(), awkward_word(self.rng) | NO_SLOT];
                fields.extend([0, from[self.rng.usize(..2)]]);
                None
            }
            2 => {
                name = Some([self.server, "another's", "\u{0}1"][self.rng.usize(..3)]);
                fields.push(2);
                (name == Some(self.server)).then_some(Right::Server)
            }
            _ => {
                let (id, right) = self.handle();
                fields.extend([1, id, may_write.into()]);
                match right {
                    Some(Right::Memory { is_writable }) => Some(Right::Memory {
                        is_writable: is_writable && may_write,
                    }),
                    right => right.filter(|&right| right == Right::Server),
                }
            }
        };
        let length = self.transfers.get(&key).map_or(0, VecDeque::len);
        let has_room = is_new || (1..MAX_TRANSFER).contains(&length);
        let is_allowed = self.has_end(channel, side) && has_room && right.is_some();
        if let Some(answer) = expect(self.ask(&fields, name), is_allowed) {
            let key = [channel, side, answer[0]];
            assert_eq!(self.transfers.contains_key(&key), !is_new);
            self.transfers.entry(key).or_default().extend(right);
        }
        Ok(())
    }

    fn take(&mut self) -> Result<()> {
        let key @ [channel, side, ticket] = self.transfer();
        if self.rng.bool() {
            self.empty_slot()?;
        }
        let slot = [self.slot.cptr(), awkward_word(self.rng) | NO_SLOT][self.rng.usize(..5) / 4];
        let is_receiver = self.has_end(channel, 1 - side);
        let list = self.transfers.get_mut(&key).filter(|_| is_receiver);
        let right = list.and_then(VecDeque::pop_front);
        let answer = self.ask(&[TAKE, channel, side, ticket, slot], None);
        if let Some((item, right)) = expect(answer, right.is_some()).zip(right) {
            self.receive(&item, right);
            self.taken += 1;
        }
        Ok(())
    }

    fn discard(&mut self) {
        let key @ [channel, side, ticket] = self.transfer();
        let is_own = self.transfers.remove(&key).is_some();
        expect(self.ask(&[DISCARD, channel, side, ticket], None), is_own);
    }

    /// Random puts hardly ever fill a transfer.
    fn overfill_a_transfer(&mut self) {
        let (channel, name) = (self.channels[0], Some(self.server));
        let first = self.ask(&[PUT, channel, CLIENT, 0, 2], name);
        let ticket = first.expect("the request is valid")[0];
        for length in 1..=MAX_TRANSFER {
            let answer = self.ask(&[PUT, channel, CLIENT, 1, ticket, 2], name);
            expect(answer, length < MAX_TRANSFER);
        }
        valid(&[HANDLE, DISCARD, channel, CLIENT, ticket]);
    }

    /// Requests that cannot be decoded, or that name nothing.
    fn garble(&mut self) {
        let mut fields = [(); 7].map(|()| awkward_word(self.rng) | NO_SLOT | 1);
        fields[0] = [CREATE, MAP, GRANTED, PUT, TAKE, DISCARD, 8, 300][self.rng.usize(..8)];
        // Zeroes in place of the rest would be the name of no grant, which is a valid question.
        let length = self.rng.usize(2..=fields.len());
        expect(self.ask(&fields[..length], None), false);
    }

    /// Gives back all that the model holds. Then the quota of handles must be whole again.
    fn finish(self) {
        for [channel, side, ticket] in self.transfers.into_keys() {
            valid(&[HANDLE, DISCARD, channel, side, ticket]);
        }
        for id in self.handles.into_keys() {
            valid(&[HANDLE, DROP, id]);
        }
        // SAFETY: as in `ask`.
        let page = unsafe { words_at(PAGE, PAGE_SIZE) };
        for _ in 0..20 {
            for word in &page[..ANSWERS] {
                word.store(awkward_word(self.rng) | 0xffff, SeqCst);
            }
            let published = [
                self.published + self.rng.usize(..20),
                awkward_word(self.rng),
            ];
            page[PUBLISHED].store(published[self.rng.usize(..2)], SeqCst);
            valid(&[SERVE_PAGE, self.thread]);
        }
        valid(&[UNREGISTER, self.thread]);
        let (request, mut held) = (encode(&[HANDLE, GRANTED], Some(GRANT)), 0);
        // The end of this process is to free these.
        let refusal = loop {
            match call(&request) {
                Ok(_) => held += 1,
                Err(refusal) => break refusal,
            }
        };
        // Beside other scenarios, the root's slots may run short first.
        let is_quota = refusal[1] == Resource::Handles as usize;
        assert!(held == MAX_HANDLES || !is_quota, "only {held} handles");
    }
}

/// Sends this many requests. It leaves no handle for anything else that the process may do.
pub(super) async fn send(rng: &mut Rng, server: &str, steps: u64) -> Result<u64> {
    let notification = memory::allocate::<Notification>().await?;
    memory::map_tables(PAGE, PAGES * PAGE_SIZE).await?;
    let thread = valid(&[REGISTER, PAGE, notification.cptr(), 0, 0])[0];
    let named = |number, name: &str, rest: &[usize]| {
        let request = [encode(&[number, thread], Some(name)), encode(rest, None)];
        call(&request.concat()).expect("the request is valid")
    };
    named(LISTEN, &own_name(server), &[2, PAGE_SIZE, 0, 0]);
    let mut sender = Sender {
        channels: [&own_name(server), server].map(|name| named(CONNECT, name, &[0])[1]),
        rng,
        server,
        notification,
        slot: Slot::new()?,
        thread,
        published: 0,
        handles: BTreeMap::new(),
        transfers: BTreeMap::new(),
        taken: 0,
    };
    sender.overfill_a_transfer();
    for _ in 0..steps {
        match sender.rng.u8(..32) {
            // This keeps the process within its allowance, so that nothing valid is refused.
            _ if sender.handles.len() > 40 => sender.drop_handle(),
            _ if sender.transfers.len() > 10 => sender.discard(),
            0..2 => sender.create(),
            2..7 => sender.map(),
            7 => sender.listen(),
            8..10 => sender.granted(),
            10..13 => sender.drop_handle(),
            13..21 => sender.put()?,
            21..27 => sender.take()?,
            27..29 => sender.discard(),
            29 => sender.garble(),
            _ => _ = valid(&[SERVE_PAGE, sender.nearly(0)]),
        }
    }
    assert!(sender.taken > 0, "no transfer got through");
    sender.finish();
    Ok(steps)
}
