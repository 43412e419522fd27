//! Models of the ring, of the completions and of their sleep protocols. A lost wake-up shows as a deadlock.
//!
//! `RUSTFLAGS="--cfg rel4_loom" cargo test --release -p rel4-sys --test loom`

#![cfg(rel4_loom)]

mod support;

use std::cell::Cell;
use std::rc::Rc;

use loom::cell::UnsafeCell;
use loom::thread::{self, Thread};
use rel4_sys::extension::operation::{Completions, TOKENS};
use rel4_sys::extension::ring::{Consumer, Producer};
use support::{Memory, read, write};

/// A ring, and what the models record about it.
struct Lane {
    memory: Memory,
    /// Touched along with each entry. loom reports an unordered read and write of a cell, which it
    /// would accept of the entry's atomics.
    shadows: Vec<UnsafeCell<()>>,
    /// Hidden from loom, so that counting orders nothing.
    sleeps: Cell<usize>,
    doorbells: Cell<usize>,
}

impl Lane {
    fn new(capacity: usize) -> Rc<Self> {
        Rc::new(Self {
            memory: Memory::new(capacity),
            shadows: (0..capacity).map(|_| UnsafeCell::new(())).collect(),
            // A consumer starts offline.
            sleeps: Cell::new(1),
            doorbells: Cell::new(0),
        })
    }

    fn shadow(&self, position: usize) -> &UnsafeCell<()> {
        &self.shadows[position % self.shadows.len()]
    }

    fn sender(&self, consumer: Option<Thread>) -> Sender<'_> {
        Sender {
            lane: self,
            producer: self.memory.ring().producer(),
            consumer,
        }
    }

    fn receiver(&self, wait: Wait) -> Receiver<'_> {
        let consumer = self.memory.ring().consumer();
        consumer.go_online();
        Receiver {
            lane: self,
            consumer,
            wait,
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Wait {
    Poll,
    Sleep,
}

impl Wait {
    /// A polling consumer gets no doorbell, which would order its reads by itself.
    fn doorbell(self, consumer: &Thread) -> Option<Thread> {
        (self == Self::Sleep).then(|| consumer.clone())
    }
}

struct Sender<'m> {
    lane: &'m Lane,
    producer: Producer<'m, 2>,
    consumer: Option<Thread>,
}

impl Sender<'_> {
    fn send(&mut self, batch: &[usize]) {
        for &value in batch {
            self.lane.shadow(self.producer.pushed()).with_mut(drop);
            write(self.producer.push(), value);
        }
        if self.producer.publish() {
            self.lane.doorbells.update(|count| count + 1);
            assert!(
                self.lane.doorbells.get() <= self.lane.sleeps.get(),
                "two doorbells for one sleep"
            );
            self.consumer.iter().for_each(Thread::unpark);
        }
    }
}

struct Receiver<'m> {
    lane: &'m Lane,
    consumer: Consumer<'m, 2>,
    wait: Wait,
}

impl Receiver<'_> {
    fn receive(&mut self) -> usize {
        while self.consumer.peek().is_none() && self.consumer.refresh().unwrap() == 0 {
            match self.wait {
                Wait::Poll => thread::yield_now(),
                Wait::Sleep => self.sleep(),
            }
        }
        self.lane.shadow(self.consumer.popped()).with(drop);
        read(self.consumer.pop().unwrap())
    }

    fn sleep(&mut self) {
        self.lane.sleeps.update(|count| count + 1);
        if self.consumer.go_offline() {
            thread::park();
            self.consumer.go_online();
        }
    }
}

fn model(preemptions: Option<usize>, model: impl Fn() + Send + Sync + 'static) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = preemptions;
    builder.check(model);
}

/// Sends the batches to another thread, which must receive exactly them.
fn one_way(wait: Wait, batches: &'static [&'static [usize]]) {
    let lane = Lane::new(4);
    let far_end = lane.clone();
    let consumer = thread::spawn(move || {
        let mut receiver = far_end.receiver(wait);
        for value in batches.concat() {
            assert_eq!(receiver.receive(), value);
        }
    });
    let mut sender = lane.sender(wait.doorbell(consumer.thread()));
    batches.iter().for_each(|batch| sender.send(batch));
}

/// A client that uses all its credit, so that one call more than `capacity` reuses an entry of each
/// ring. The server reads a ringful before it answers, newest first.
fn calls(wait: Wait, capacity: usize) {
    let (requests, answers) = (Lane::new(capacity), Lane::new(capacity));
    let (inbound, outbound) = (requests.clone(), answers.clone());
    let client_doorbell = wait.doorbell(&thread::current());
    let server = thread::spawn(move || {
        let (mut receiver, mut sender) = (inbound.receiver(wait), outbound.sender(client_doorbell));
        for batch in [capacity, 1] {
            let batch: Vec<_> = (0..batch).map(|_| receiver.receive()).collect();
            batch
                .iter()
                .rev()
                .for_each(|request| sender.send(&[10 * request]));
        }
    });

    let mut sender = requests.sender(wait.doorbell(server.thread()));
    let mut receiver = answers.receiver(wait);
    sender.send(&Vec::from_iter(1..=capacity));
    assert_eq!(receiver.receive(), 10 * capacity);
    sender.send(&[7]);
    for request in (1..capacity).rev().chain([7]) {
        assert_eq!(receiver.receive(), 10 * request);
    }
}

#[test]
fn a_polling_consumer_never_sees_the_index_before_the_payload() {
    model(None, || one_way(Wait::Poll, &[&[1, 2], &[3]]));
}

#[test]
fn a_consumer_going_to_sleep_finds_the_entry_or_gets_a_doorbell() {
    model(None, || one_way(Wait::Sleep, &[&[1]]));
}

#[test]
fn each_sleep_gets_a_doorbell_of_its_own_and_only_one() {
    model(Some(4), || one_way(Wait::Sleep, &[&[1], &[2], &[3]]));
}

#[test]
fn credit_keeps_an_entry_from_reuse_until_it_was_read() {
    model(Some(3), || calls(Wait::Poll, 1));
    model(Some(3), || calls(Wait::Poll, 2));
}

#[test]
fn a_client_and_a_server_that_both_sleep_complete_every_call() {
    model(Some(4), || calls(Wait::Sleep, 1));
    model(Some(3), || calls(Wait::Sleep, 2));
}

/// The kernel ends the operations with these tokens, while their owner takes tokens and waits.
/// `park` stands for Sleep: both return at once after a signal that came earlier.
fn completions(wait: Wait, tokens: &'static [usize]) {
    let buffers = Vec::from_iter(tokens.iter().map(|_| UnsafeCell::new(())));
    let shared = Rc::new((Completions::default(), buffers));
    let (kernels, owner) = (shared.clone(), wait.doorbell(&thread::current()));
    thread::spawn(move || {
        let (set, buffers) = &*kernels;
        for (buffer, &token) in buffers.iter().zip(tokens) {
            buffer.with_mut(drop);
            if set.insert(token) {
                owner.iter().for_each(Thread::unpark);
            }
        }
    });
    let ((set, buffers), mut taken) = (&*shared, Vec::new());
    while taken.len() < tokens.len() {
        match wait {
            Wait::Poll => thread::yield_now(),
            Wait::Sleep => thread::park(),
        }
        if !set.is_empty() {
            set.take(|token| {
                buffers[tokens.iter().position(|&own| own == token).unwrap()].with(drop);
                taken.push(token);
            });
        }
    }
    taken.sort_unstable();
    assert_eq!(taken, tokens);
}

/// Two in one word of the set, and one in another.
const ENDED: &[usize] = &[0, 63, TOKENS - 1];

#[test]
fn an_owner_that_sleeps_gets_each_token_once() {
    model(None, || completions(Wait::Sleep, &ENDED[..2]));
    model(Some(4), || completions(Wait::Sleep, ENDED));
}

#[test]
fn an_owner_that_polls_never_sees_a_token_before_its_buffer() {
    model(Some(3), || completions(Wait::Poll, ENDED));
}
