//! A channel between two threads, set up as the broker would.
#![allow(unsafe_code)]

use std::cell::{Cell, RefCell};
use std::num::NonZeroU16;
use std::rc::Rc;

use loom::thread::{self, JoinHandle};
use rel4::__models::channel::{
    Call, Calls, Channel, Inbox, Layout, Link, Memory, Role, Served, Side,
};
use rel4::__models::reactor::vectors;
use rel4::ipc::{Caller, Message, Options};
use rel4::memory::Slot;
use rel4_sys::extension::ring::Word;

use crate::kernel::Tcb;
use crate::support::{RingMemory, Runtime};

/// Room for one call and one buffer, so that each reuses the last one's, and a leak is a deadlock.
const OPTIONS: Options = Options::new().capacity(1).buffer_bytes(256);

#[derive(Clone, Copy, PartialEq)]
pub enum Cores {
    Same,
    Different,
}

/// What the two ends share.
pub struct Shared {
    pub id: u64,
    pub client: Tcb,
    pub server: Tcb,
    cores: Cores,
    layout: Layout,
    messages: [RingMemory<16>; 2],
    returns: [RingMemory<1>; 2],
    cancellations: Vec<Word>,
    data: Vec<Cell<u8>>,
}

impl Shared {
    /// A channel between two new threads.
    pub fn new(cores: Cores) -> Rc<Self> {
        let client = Tcb::default();
        Self::between(0, client.sibling(), client, cores)
    }

    /// Another channel between the same threads.
    pub fn another(&self, id: u64) -> Rc<Self> {
        Self::between(id, self.server.clone(), self.client.clone(), self.cores)
    }

    fn between(id: u64, server: Tcb, client: Tcb, cores: Cores) -> Rc<Self> {
        let layout = Layout::new(OPTIONS);
        Rc::new(Self {
            id,
            client,
            server,
            cores,
            layout,
            messages: [layout.capacity; 2].map(RingMemory::new),
            returns: [layout.blocks; 2].map(RingMemory::new),
            cancellations: Vec::from_iter(
                (0..layout.cancellation_words()).map(|_| Word::default()),
            ),
            data: vec![Cell::new(0); layout.bytes() - layout.data_offset()],
        })
    }

    pub fn open_client(self: &Rc<Self>) -> Client {
        let role = Role::Client(Calls::new(self.layout.capacity));
        Client(RefCell::new(self.open(role, &self.server)))
    }

    pub fn open_server(self: &Rc<Self>, inbox: &Rc<Inbox>) {
        let role = Role::Server(Served::new(Rc::downgrade(inbox), Caller::default()));
        self.open(role, &self.client);
    }

    fn open(self: &Rc<Self>, role: Role, peer: &Tcb) -> Rc<Channel> {
        let vectors = [vectors::WATCHED, vectors::of_parked_channel(self.id)];
        // SAFETY: the link keeps `self`, which holds the rings, the words, the data and the doorbells' slots.
        unsafe {
            let memory = Memory {
                layout: self.layout,
                messages: (self.messages[0].ring(), self.messages[1].ring()),
                returns: (self.returns[0].ring(), self.returns[1].ring()),
                cancellations: &*std::ptr::from_ref(self.cancellations.as_slice()),
                data: self.data.as_ptr().cast_mut().cast(),
                doorbells: vectors.map(|vector| peer.doorbell(vector)),
                peer_is_remote: self.cores == Cores::Different,
            };
            Channel::open(self.id, role, memory, Box::new(End(self.clone())))
        }
    }

    /// Starts the server's thread, which ends with `serve`.
    pub fn spawn_server(
        self: &Rc<Self>,
        serve: impl AsyncFnOnce(&Inbox) + 'static,
    ) -> JoinHandle<()> {
        let this = self.clone();
        thread::spawn(move || {
            Runtime::new(&this.server).run(async move {
                let inbox = Inbox::new();
                this.open_server(&inbox);
                serve(&inbox).await;
            });
        })
    }

    /// Runs a server and a client to their ends, and checks that both let go of the channel.
    pub fn run<T: 'static>(
        self: Rc<Self>,
        serve: impl AsyncFnOnce(&Inbox) + 'static,
        client: impl AsyncFnOnce(&Client) -> T + 'static,
    ) -> T {
        let (server, this) = (self.spawn_server(serve), self.clone());
        let output =
            Runtime::new(&self.client).run(async move { client(&this.open_client()).await });
        server.join().unwrap();
        assert_eq!(Rc::strong_count(&self), 1, "an end was leaked");
        output
    }
}

struct End(#[expect(dead_code, reason = "it keeps the memory")] Rc<Shared>);

impl Link for End {
    fn server(&self) -> &str {
        "model"
    }

    /// The peer is not told, since that signal could make up for a lost one.
    fn close(&self) {}

    fn send_capability(&self, _: usize, _: &Slot) -> rel4::Result<()> {
        unreachable!("the models send no capabilities")
    }

    fn receive_capability(&self, _: usize) -> Option<Slot> {
        unreachable!("the models send no capabilities")
    }

    fn discard(&self, _: Side, _: NonZeroU16) {
        unreachable!("the models make no transfers")
    }
}

pub struct Client(RefCell<Rc<Channel>>);

impl Client {
    /// Sends `word`, and returns the reply.
    pub async fn call(&self, word: usize) -> rel4::Result<Message> {
        let mut message = Message::from_words(&[word])?;
        Call::new(&self.0, &mut message).await?;
        Ok(message)
    }

    pub fn close(&self) {
        self.0.borrow().close();
    }
}

/// Answers a request with ten times its word, and returns that word.
pub async fn serve(inbox: &Inbox) -> usize {
    let mut message = Message::new();
    let request = inbox.recv(&mut message).await;
    let word = message.words()[0];
    message.words_mut()[0] *= 10;
    request.reply(&mut message).unwrap();
    word
}

/// The same, and the reply has the server's only buffer, which holds the request's word.
pub async fn serve_with_buffer(inbox: &Inbox) {
    let mut message = Message::new();
    let request = inbox.recv(&mut message).await;
    let mut buffer = request.connection().buffer(1).await.unwrap();
    buffer.write(0, &[message.words()[0] as u8]).unwrap();
    message.words_mut()[0] *= 10;
    message.buffer = Some(buffer);
    request.reply(&mut message).unwrap();
}
