//! Models of a call that is dropped while its reply is on the way. A lost wake-up or a leak of
//! room shows as a deadlock.
//!
//! The SDK as a whole does not build under loom, so this compiles its files for a call where they are.
//!
//! `RUSTFLAGS="--cfg rel4_loom" cargo test --release -p rel4-models`

#![cfg(rel4_loom)]
#![allow(dead_code, unsafe_code)]

extern crate alloc;

#[path = "../../rel4-async/src/ipc/call.rs"]
mod call;
#[path = "../../rel4-async/src/ipc/calls.rs"]
mod calls;
#[path = "../../rel4-async/src/ipc/message.rs"]
mod message;
#[path = "../../rel4-async/src/ipc/permits.rs"]
mod permits;
mod surroundings;
#[path = "../../rel4-async/src/ipc/wire.rs"]
mod wire;

use surroundings::{self as channel, self as error, self as memory, self as runtime};
use surroundings::{Buffer, Channel, Client, Error, Resource, Result};

use call::Call;
use calls::Calls;
use loom::thread::{self, Thread};
use message::Message;
use rel4_sys::ring::Ring;
use std::cell::RefCell;
use std::pin::Pin;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU8, Ordering::Relaxed};
use std::task::{Context, Poll, Wake, Waker};
use wire::{ENTRY_WORDS, Envelope};

/// With room for one call, so that each takes over the record and the entries of the last.
type Lane = Ring<'static, ENTRY_WORDS>;

fn lane() -> Lane {
    let entries: &[_; 1] = Box::leak(Box::default());
    Ring::new(Box::leak(Box::default()), entries)
}

/// One end of a channel, and the thread at the other.
struct End {
    client: Client,
    channel: Rc<Channel>,
    peer: Thread,
}

impl End {
    fn new(outgoing: Lane, incoming: Lane, peer: Thread) -> Self {
        let channel = Rc::new(Channel {
            outgoing: outgoing.producer(),
            incoming: incoming.consumer(),
            calls: Calls::new(1),
            closed: false.into(),
            buffers: Rc::default(),
        });
        channel.incoming.go_online();
        let client = Client {
            channel: RefCell::new(channel.clone()),
        };
        Self {
            client,
            channel,
            peer,
        }
    }

    /// A client whose server answers `requests` requests, each with ten times its word and a buffer.
    fn with_server(requests: usize) -> Self {
        let (there, back, home) = (lane(), lane(), thread::current());
        let server = thread::spawn(move || {
            let end = Self::new(back, there, home);
            (0..requests).for_each(|_| end.serve());
        });
        Self::new(there, back, server.thread().clone())
    }

    fn serve(&self) {
        self.wait();
        let entry = self.channel.incoming.pop().unwrap();
        let (envelope, mut message) = (Envelope::of(entry).unwrap(), Message::new());
        envelope.copy(entry, &mut message);
        message.words_mut()[0] *= 10;
        message.buffer = Some(Buffer(self.channel.buffers.clone()));
        self.channel.write(envelope.token, 0, &mut message).unwrap();
        self.flush();
    }

    fn flush(&self) {
        if self.channel.outgoing.unpublished() != 0 && self.channel.outgoing.publish() {
            self.peer.unpark();
        }
    }

    fn wait(&self) {
        let incoming = &self.channel.incoming;
        while incoming.refresh().unwrap() == 0 {
            if incoming.go_offline() {
                thread::park();
                incoming.go_online();
            }
        }
    }

    /// Publishes the requests, and takes in a reply if there is one already.
    fn turn(&self) -> bool {
        self.flush();
        let has_reply = self.channel.incoming.refresh().unwrap() != 0;
        self.channel.calls.take_replies(&self.channel).unwrap();
        has_reply
    }

    fn start<'a>(&'a self, message: &'a mut Message) -> Task<'a> {
        let mut task = Task {
            call: Box::pin(Call::new(&self.client, message)),
            woken: Arc::default(),
        };
        assert!(task.poll().is_pending());
        task
    }

    /// Polls the task only when it has been woken.
    fn finish(&self, mut task: Task) -> Result<()> {
        loop {
            if !task.woken.0.swap(false, Relaxed) {
                self.flush();
                self.wait();
                self.channel.calls.take_replies(&self.channel).unwrap();
            } else if let Poll::Ready(outcome) = task.poll() {
                return outcome;
            }
        }
    }

    /// How many buffers have come, and how many of them are alive.
    fn buffers(&self) -> (usize, usize) {
        let buffers = &self.channel.buffers;
        (buffers.get(), Rc::strong_count(buffers) - 1)
    }
}

/// Hidden from loom, so that waking orders nothing.
#[derive(Default)]
struct Woken(AtomicBool);

impl Wake for Woken {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Relaxed);
    }
}

struct Task<'a> {
    call: Pin<Box<Call<'a>>>,
    woken: Arc<Woken>,
}

impl Task<'_> {
    fn poll(&mut self) -> Poll<Result<()>> {
        let waker = Waker::from(self.woken.clone());
        self.call.as_mut().poll(&mut Context::from_waker(&waker))
    }
}

fn messages<const N: usize>() -> [Message; N] {
    std::array::from_fn(|index| Message::from_words(&[index + 1]).unwrap())
}

/// `model` returns whether the reply came before the drop. Both must happen.
fn check(model: fn() -> bool) {
    let orders = Arc::new(AtomicU8::new(0));
    let seen = orders.clone();
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = Some(3);
    builder.check(move || _ = seen.fetch_or(1 << u8::from(model()), Relaxed));
    assert_eq!(orders.load(Relaxed), 0b11);
}

#[test]
fn the_reply_to_a_dropped_call_is_freed_and_reaches_no_other() {
    check(|| {
        let (end, [mut first, mut second]) = (End::with_server(2), messages());
        let dropped = end.start(&mut first);
        let was_answered = end.turn();
        drop(dropped);
        assert_eq!(end.finish(end.start(&mut second)), Ok(()));
        assert_eq!((first.words(), second.words()), (&[1][..], &[20][..]));
        assert_eq!(end.buffers(), (2, 1));
        was_answered
    });
}

#[test]
fn a_call_dropped_as_it_gets_room_passes_the_room_on() {
    check(|| {
        let (end, [mut first, mut second, mut third]) = (End::with_server(2), messages());
        let sent = end.start(&mut first);
        let (dropped, last) = (end.start(&mut second), end.start(&mut third));
        let was_answered = end.turn();
        drop(dropped);
        assert_eq!((end.finish(sent), end.finish(last)), (Ok(()), Ok(())));
        assert_eq!((first.words(), third.words()), (&[10][..], &[30][..]));
        assert!(end.channel.calls.room.try_take() && !end.channel.calls.room.try_take());
        was_answered
    });
}

#[test]
fn a_call_ends_once_when_its_channel_closes_beside_the_reply() {
    check(|| {
        let (end, [mut first, mut second]) = (End::with_server(1), messages());
        let (sent, in_line) = (end.start(&mut first), end.start(&mut second));
        let was_answered = end.turn();
        end.channel.calls.fail_all();
        let expected = was_answered.then_some(()).ok_or(Error::Disconnected);
        assert_eq!(end.finish(sent), expected);
        assert_eq!(end.finish(in_line), Err(Error::Disconnected));
        assert_eq!(first.buffer.is_some(), was_answered);
        was_answered
    });
}
