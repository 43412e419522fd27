//! A local client has the limits of a server.

use crate::now;
use futures_util::FutureExt;
use rel4::sync::Semaphore;
use rel4::{Error, service};
use serde::{Deserialize, Serialize, Serializer};
use std::cell::Cell;
use std::future::pending;
use std::pin::Pin;
use std::rc::Rc;

#[service(capacity = 8, max_bytes = 5000, memory = 20_000)]
trait Gate {
    async fn pass(&self, bytes: Vec<u8>) -> usize;
    async fn until_cancelled(&self);
}

struct State {
    started: Cell<usize>,
    cancelled: Cell<usize>,
    open: Semaphore,
}

impl Gate for Rc<State> {
    async fn pass(&self, bytes: Vec<u8>) -> usize {
        self.started.update(|count| count + 1);
        drop(self.open.acquire().await);
        bytes.len()
    }

    async fn until_cancelled(&self) {
        service::cancelled().await;
        self.cancelled.update(|count| count + 1);
    }
}

fn gate() -> (Rc<State>, GateClient) {
    let state = Rc::new(State {
        started: Cell::new(0),
        cancelled: Cell::new(0),
        open: Semaphore::new(0),
    });
    (state.clone(), GateClient::local(state))
}

/// Makes 20 calls, and returns how many handlers ran at once.
fn concurrent_handlers(length: usize) -> usize {
    let (state, gate) = gate();
    let mut calls = Vec::from_iter((0..20).map(|_| Box::pin(gate.pass(vec![1; length]))));
    assert!(calls.iter_mut().all(|call| call.now_or_never().is_none()));
    let started = state.started.get();
    state.open.add_permits(1);
    assert!(calls.into_iter().all(|call| now(call) == Ok(length)));
    started
}

#[test]
fn calls_past_the_capacity_wait() {
    assert_eq!(concurrent_handlers(1), 8);
}

#[test]
fn calls_past_half_of_the_memory_wait() {
    assert_eq!(concurrent_handlers(3000), 3);
}

#[test]
fn the_size_limit_is_the_services_own() {
    let (state, gate) = gate();
    state.open.add_permits(1);
    assert_eq!(now(gate.pass(vec![0; 4998])), Ok(4998));
    assert_eq!(
        now(gate.pass(vec![0; 4999])),
        Err(Error::TooLarge {
            size: 5001,
            limit: 5000
        })
    );
}

#[test]
fn a_handler_sees_that_its_call_was_dropped() {
    let (state, gate) = gate();
    let mut call = Box::pin(gate.until_cancelled());
    assert_eq!(
        (call.as_mut().now_or_never(), state.cancelled.get()),
        (None, 0)
    );
    drop(call);
    assert_eq!(state.cancelled.get(), 1);
}

#[test]
fn a_cancellation_that_left_its_handler_completes_when_that_is_dropped() {
    type Kept = Rc<Cell<Option<Pin<Box<dyn Future<Output = ()>>>>>>;
    #[service]
    trait Watch {
        #[drop_with_call]
        async fn watch(&self);
    }
    impl Watch for Kept {
        async fn watch(&self) {
            self.set(Some(Box::pin(service::cancelled())));
            pending().await
        }
    }
    let kept = Kept::default();
    let client = WatchClient::local(kept.clone());
    assert_eq!(client.watch().now_or_never(), None);
    now(kept.take().unwrap());
}

#[test]
fn a_waiting_handler_keeps_no_handle_that_its_arguments_have_no_place_for() {
    /// It is sent with a client, and received as nothing.
    #[derive(Deserialize)]
    struct Extra {
        #[serde(skip)]
        state: Option<Rc<State>>,
    }
    impl Serialize for Extra {
        fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
            GateClient::local(self.state.clone().unwrap()).serialize(serializer)
        }
    }
    #[service]
    trait Sink {
        async fn take(&self, extra: Extra);
    }
    impl Sink for () {
        async fn take(&self, _: Extra) {
            pending().await
        }
    }
    let ((state, _), sink) = (gate(), SinkClient::local(()));
    let extra = Extra {
        state: Some(state.clone()),
    };
    let holders = Rc::strong_count(&state);
    let mut call = Box::pin(sink.take(extra));
    assert_eq!(call.as_mut().now_or_never(), None);
    assert_eq!(Rc::strong_count(&state), holders);
}
