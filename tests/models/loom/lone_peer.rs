//! The shorter loop of a thread with one peer on its core. A thread enters it after a sleep that the
//! peer has ended, so each model starts with a call. Each checks that the client had such a sleep.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::rc::Rc;
use std::task::Poll;

use loom::thread;
use rel4::__models::channel::Inbox;
use rel4::__models::reactor::vectors;
use rel4::ipc::Message;
use rel4::time::{Duration, sleep};

use crate::link::{Client, Cores, Shared, serve, serve_with_buffer};
use crate::oneshot;
use crate::support::check;

fn after_a_call(
    server: impl AsyncFnOnce(&Inbox) + 'static,
    client: impl AsyncFnOnce(&Client, &Shared) + 'static,
) -> bool {
    let shared = Shared::new(Cores::Same);
    let (notification, for_client) = (shared.client.notification.clone(), Rc::downgrade(&shared));
    shared.run(
        async move |inbox| {
            serve(inbox).await;
            server(inbox).await;
        },
        async move |own| {
            assert_eq!(own.call(1).await.unwrap().words(), [10]);
            client(own, &for_client.upgrade().unwrap()).await;
        },
    );
    notification.has_had(vectors::WATCHED)
}

async fn start(mut call: Pin<&mut impl Future>) {
    assert!(poll_fn(|task| Poll::Ready(call.as_mut().poll(task).is_pending())).await);
}

#[test]
fn a_returned_buffer_reaches_a_server_that_waits_for_it() {
    check(2, [true], || {
        after_a_call(
            async |inbox| {
                serve_with_buffer(inbox).await;
                serve_with_buffer(inbox).await;
            },
            async |client, _| {
                let first = client.call(2).await.unwrap();
                let mut second = pin!(client.call(3));
                start(second.as_mut()).await;
                sleep(Duration::from_millis(1)).await;
                drop(first);
                assert_eq!(second.await.unwrap().words(), [30]);
            },
        )
    });
}

#[test]
fn a_dropped_call_reaches_a_server_that_waits_for_that() {
    check(2, [true], || {
        after_a_call(
            async |inbox| {
                let request = inbox.recv(&mut Message::new()).await;
                request.cancelled().await;
                drop(request);
                serve(inbox).await;
            },
            async |client, _| {
                {
                    let mut dropped = pin!(client.call(2));
                    start(dropped.as_mut()).await;
                    sleep(Duration::from_millis(1)).await;
                }
                assert_eq!(client.call(3).await.unwrap().words(), [30]);
            },
        )
    });
}

#[test]
fn a_wake_from_a_third_thread_is_not_lost() {
    check(2, [true], || {
        after_a_call(
            async |inbox| _ = serve(inbox).await,
            async |client, shared| {
                let (sender, (value, receiver)) = (shared.client.sibling(), oneshot::channel());
                thread::spawn(move || {
                    sender.enter();
                    value.send(2);
                });
                let word = receiver.await;
                assert_eq!(client.call(word).await.unwrap().words(), [20]);
            },
        )
    });
}
