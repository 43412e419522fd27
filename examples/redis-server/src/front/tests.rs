//! Clients that do not read, and budgets that run out.

extern crate std;

use super::budget::{MESSAGES, REPLIES};
use super::*;
use crate::Error;
use crate::resp::request::push_number;
use crate::services::{self, ClientId, Outcome, StoreClient, Supervisor, SupervisorClient};
use alloc::string::String;
use alloc::sync::Arc;
use alloc::vec::Vec;
use alloc::{format, vec};
use core::cell::RefCell;
use core::future::pending;
use core::pin::pin;
use futures_util::{FutureExt, Stream, stream};
use rel4::ipc::Caller;
use std::sync::{Mutex, MutexGuard, PoisonError};

const MIB: usize = 1 << 20;

/// The budgets and the channels are static, so the tests take turns.
fn take_turn() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    TURN.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Takes all of a budget but so many bytes.
fn leave(budget: &'static Budget, bytes: usize) -> Charge {
    budget.charge(budget.free() - bytes).unwrap()
}

/// The other processes, which the front end's own commands must not need.
struct Absent;

impl services::Store for Absent {
    async fn run(&self, _: Caller, _: ClientId, _: Vec<u8>) -> Outcome {
        pending().await
    }
    async fn upload(&self, _: Caller, _: ClientId, _: usize, _: &[u8]) {
        pending().await
    }
    async fn run_upload(&self, _: Caller, _: ClientId, _: usize) -> Option<Outcome> {
        pending().await
    }
    async fn rest(&self, _: Caller, _: ClientId) -> impl Stream<Item = Vec<u8>> {
        stream::pending()
    }
    async fn watch(&self) {
        pending().await
    }
    async fn stop(&self) {
        pending().await
    }
    fn disconnected(&self, _: Caller) {}
}

impl Supervisor for Absent {
    async fn kill(&self, _: &str) -> bool {
        pending().await
    }
    async fn shut_down(&self) {
        pending().await
    }
}

fn request(words: &[&str]) -> Vec<u8> {
    let mut request = Vec::new();
    push_number(&mut request, words.len());
    for word in words {
        push_number(&mut request, word.len());
        request.extend_from_slice(word.as_bytes());
    }
    request
}

struct Client {
    session: Option<Session>,
    outbox: Arc<Outbox>,
}

impl Client {
    fn new() -> Self {
        let services = Services {
            store: Store::new(StoreClient::local(Absent)),
            supervisor: SupervisorClient::local(Absent),
        };
        let outbox = Arc::<Outbox>::default();
        let session = Some(Session::new(services, outbox.clone()));
        Self { session, outbox }
    }

    fn subscriber(channel: &str) -> Self {
        let mut client = Self::new();
        assert!(client.ask(&["subscribe", channel]).ends_with(":1"));
        client
    }

    fn start(&mut self, words: &[&str]) -> impl Future<Output = Result<(), Closed>> {
        self.session.as_mut().unwrap().handle(request(words))
    }

    fn send(&mut self, words: &[&str]) {
        assert_eq!(self.start(words).now_or_never(), Some(Ok(())));
    }

    /// All that waits, without the last line break.
    fn read(&self) -> String {
        let all = RefCell::new(Vec::new());
        let write = async |bytes: &[u8]| {
            all.borrow_mut().extend_from_slice(bytes);
            Ok(())
        };
        _ = self.outbox.transmit(write).now_or_never();
        String::from_utf8(all.take()).unwrap().trim_end().into()
    }

    fn ask(&mut self, words: &[&str]) -> String {
        self.send(words);
        self.read()
    }

    fn is_closed(&self) -> bool {
        self.outbox.until_closed().now_or_never().is_some()
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        self.session.take().unwrap().end().now_or_never().unwrap();
    }
}

#[test]
fn a_former_subscriber_is_closed_for_unread_messages_and_not_for_replies() {
    let (_turn, _taken) = (take_turn(), leave(&MESSAGES, 3 * MIB));
    let [mut reader, mut hoarder, current] = ["a", "b", "c"].map(Client::subscriber);
    let (mut publisher, text) = (Client::new(), "x".repeat(MIB));
    reader.ask(&["unsubscribe"]);
    reader.send(&["echo", &text.repeat(4)]);
    assert_eq!(publisher.ask(&["publish", "b", &text.repeat(2)]), ":1");
    hoarder.send(&["unsubscribe"]);

    assert_eq!(publisher.ask(&["publish", "c", &text]), ":1");
    let closed = [&reader, &hoarder, &current].map(Client::is_closed);
    assert_eq!(closed, [false, true, false]);
    assert!(reader.read().ends_with(&text.repeat(4)));
}

#[test]
fn one_shortage_closes_only_the_slowest_subscriber() {
    let (_turn, _taken) = (take_turn(), leave(&MESSAGES, 3 * MIB));
    let [slow, other] = ["a", "b"].map(Client::subscriber);
    let (mut publisher, text) = (Client::new(), "x".repeat(2 * MIB));
    assert_eq!(publisher.ask(&["publish", "a", &text]), ":1");
    assert_eq!(publisher.ask(&["publish", "b", "short"]), ":1");
    // Its thread is in the middle of a write, and does not run again.
    let mut writer = pin!(slow.outbox.transmit(async |_| pending().await));
    assert_eq!(writer.as_mut().now_or_never(), None);

    assert_eq!(publisher.ask(&["publish", "b", &text]), ":1");
    assert_eq!([&slow, &other].map(Client::is_closed), [true, false]);
}

#[test]
fn unread_replies_do_not_make_a_new_subscriber_slow() {
    let (_turn, mut client) = (take_turn(), Client::new());
    let text = "x".repeat(16 * MIB);
    client.send(&["echo", &text]);
    // This waits for the client, once the replies have reached their limit.
    assert_eq!(client.start(&["echo", &text]).now_or_never(), None);
    client.send(&["subscribe", "a"]);
    assert!(!client.is_closed());
}

#[test]
fn a_long_echo_or_ping_counts_against_the_budget_until_it_is_sent() {
    let (_turn, text) = (take_turn(), "x".repeat(MIB));
    let _taken = [leave(&REQUESTS, MIB + MIB / 2), leave(&REPLIES, 0)];
    for command in ["echo", "ping"] {
        let (mut idle, mut other, words) = (Client::new(), Client::new(), [command, &text]);
        {
            let mut unread = pin!(idle.start(&words));
            assert_eq!(unread.as_mut().now_or_never(), None);
            assert_eq!(other.ask(&words), format!("-{}", Error::OutOfMemory));
            let _rest = leave(&REQUESTS, 0);
            assert_eq!(other.ask(&[command, "short"]), "$5\r\nshort");
        }
        assert_eq!(REQUESTS.free(), MIB + MIB / 2);
    }
}

#[test]
fn many_empty_arguments_count_against_the_budget() {
    let (_turn, _taken) = (take_turn(), leave(&REQUESTS, MIB));
    let words = [vec!["config", "get"], vec![""; 100_000]].concat();
    assert_eq!(
        Client::new().ask(&words),
        format!("-{}", Error::OutOfMemory)
    );
}

#[test]
fn config_get_takes_only_short_patterns() {
    let (_turn, mut client) = (take_turn(), Client::new());
    let reply = client.ask(&["config", "get", "SAVE", "s*"]);
    assert_eq!(reply, "*2\r\n$4\r\nsave\r\n$0");
    let reply = client.ask(&["config", "get", &"*".repeat(257)]);
    assert_eq!(reply, "-ERR a pattern has at most 256 bytes");
}
