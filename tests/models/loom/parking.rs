//! A thread with many channels parks the idle ones, and looks at them again only after a signal.

use std::rc::Rc;
use std::time::Duration;

use loom::thread;
use rel4::__models::channel::Inbox;
use rel4::__models::reactor::vectors;

use crate::link::{Cores, Shared, serve};
use crate::support::{Runtime, check, next_turn};

/// With these, a thread has more channels than `FEW` in `channel/set.rs`.
const OTHERS: u64 = 4;
/// The flush after this many sleeps parks the idle channels. If `channel/set.rs` changes that number,
/// the first model misses one of its outcomes.
const SLEEPS: usize = 8;

/// Returns in the turn whose flush parks the thread's channels. The peer starts only then, which keeps
/// the model small.
async fn idle_among_others(shared: &Rc<Shared>) {
    for id in 1..=OTHERS {
        shared.another(id).open_client();
    }
    for _ in 0..SLEEPS {
        rel4::time::sleep(Duration::from_millis(1)).await;
    }
}

/// Returns whether the request came after the channel was parked.
fn request_to_idle_server(cores: Cores) -> bool {
    let shared = Shared::new(cores);
    let (server, vector) = (shared.server.clone(), vectors::of_parked_channel(shared.id));
    let client = Runtime::new(&server).run(async move {
        let inbox = Inbox::new();
        shared.open_server(&inbox);
        idle_among_others(&shared).await;
        let client = thread::spawn(move || {
            Runtime::new(&shared.client).run(async move {
                assert_eq!(shared.open_client().call(1).await.unwrap().words(), [10]);
            });
        });
        serve(&inbox).await;
        client
    });
    client.join().unwrap();
    server.notification.has_had(vector)
}

#[test]
fn a_request_arrives_as_its_channel_is_parked() {
    check(3, [false, true], || {
        request_to_idle_server(Cores::Different)
    });
}

#[test]
fn a_request_from_the_same_core_arrives_as_its_channel_is_parked() {
    check(3, [false, true], || request_to_idle_server(Cores::Same));
}

#[test]
fn a_call_on_a_parked_channel_is_sent_and_answered() {
    check(2, [()], || {
        let shared = Shared::new(Cores::Different);
        let server = Runtime::new(&shared.client).run(async move {
            let client = shared.open_client();
            idle_among_others(&shared).await;
            next_turn().await;
            let server = shared.spawn_server(async |inbox| _ = serve(inbox).await);
            assert_eq!(client.call(1).await.unwrap().words(), [10]);
            server
        });
        server.join().unwrap();
    });
}
