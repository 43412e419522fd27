//! Calls between two loops, each of which may be going to sleep as the other's message comes.

use std::cell::Cell;
use std::rc::Rc;

use rel4::__models::reactor::vectors;

use crate::link::{Cores, Shared, serve};
use crate::support::{check, next_turn};

/// Returns whether the client needed a signal.
fn two_calls(cores: Cores) -> bool {
    let shared = Shared::new(cores);
    let notification = shared.client.notification.clone();
    shared.run(
        async |inbox| {
            serve(inbox).await;
            serve(inbox).await;
        },
        async |client| {
            assert_eq!(client.call(1).await.unwrap().words(), [10]);
            assert_eq!(client.call(2).await.unwrap().words(), [20]);
        },
    );
    notification.has_had(vectors::WATCHED)
}

#[test]
fn no_wake_up_is_lost_between_two_cores() {
    check(3, [false, true], || two_calls(Cores::Different));
}

#[test]
fn no_wake_up_is_lost_when_the_signal_goes_with_the_sleep() {
    check(3, [false, true], || two_calls(Cores::Same));
}

#[test]
fn a_client_that_never_sleeps_still_signals_a_server_on_its_core() {
    check(2, [false, true], || {
        let (shared, is_served) = (Shared::new(Cores::Same), Rc::new(Cell::new(false)));
        let (notification, for_server) = (shared.server.notification.clone(), is_served.clone());
        shared.run(
            async move |inbox| {
                serve(inbox).await;
                for_server.set(true);
            },
            async move |client| {
                rel4::spawn(async move {
                    while !is_served.get() {
                        loom::thread::yield_now();
                        next_turn().await;
                    }
                });
                assert_eq!(client.call(1).await.unwrap().words(), [10]);
            },
        );
        notification.has_had(vectors::WATCHED)
    });
}

#[test]
fn a_server_that_waits_for_a_buffer_wakes_when_the_client_drops_it() {
    check(3, [()], || {
        Shared::new(Cores::Different).run(
            async |inbox| {
                let mut message = Default::default();
                let request = inbox.recv(&mut message).await;
                let connection = request.connection();
                message.buffer = Some(connection.buffer(1).await.unwrap());
                request.reply(&mut message).unwrap();
                connection.buffer(1).await.unwrap();
            },
            async |client| assert!(client.call(1).await.unwrap().buffer.is_some()),
        );
    });
}
