//! A call that is dropped while a reply is on the way. Each model returns whether the reply came first.

use std::cell::Cell;
use std::future::poll_fn;
use std::pin::Pin;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Poll, Wake, Waker};

use rel4::ipc::Message;
use rel4::{Error, Result};

use crate::link::{Client, Cores, Shared, serve, serve_with_buffer};
use crate::support::{check, next_turn};

/// Hidden from loom, so that waking orders nothing.
struct Woken(AtomicBool, Waker);

impl Wake for Woken {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Relaxed);
        self.1.wake_by_ref();
    }
}

/// A call with a waker of its own, so that another call's wake-up cannot stand in for a lost one.
struct Pending<'a> {
    call: Pin<Box<dyn Future<Output = Result<Message>> + 'a>>,
    woken: Arc<Woken>,
}

impl<'a> Pending<'a> {
    async fn start(client: &'a Client, word: usize) -> Self {
        let task = poll_fn(|task| Poll::Ready(task.waker().clone())).await;
        let mut this = Self {
            call: Box::pin(client.call(word)),
            woken: Arc::new(Woken(AtomicBool::new(false), task)),
        };
        assert!(this.poll().is_pending());
        this
    }

    fn poll(&mut self) -> Poll<Result<Message>> {
        let waker = Waker::from(self.woken.clone());
        self.call.as_mut().poll(&mut Context::from_waker(&waker))
    }

    fn is_woken(&self) -> bool {
        self.woken.0.load(Relaxed)
    }

    async fn finish(mut self) -> Result<Message> {
        poll_fn(|_| match self.woken.0.swap(false, Relaxed) {
            true => self.poll(),
            false => Poll::Pending,
        })
        .await
    }
}

#[test]
fn the_reply_to_a_dropped_call_is_freed_and_reaches_no_other() {
    check(2, [false, true], || {
        Shared::new(Cores::Different).run(
            async |inbox| {
                serve_with_buffer(inbox).await;
                serve_with_buffer(inbox).await;
            },
            async |client| {
                let dropped = Pending::start(client, 1).await;
                next_turn().await;
                let was_answered = dropped.is_woken();
                drop(dropped);
                let reply = client.call(2).await.unwrap();
                assert_eq!(reply.words(), [20]);
                assert_eq!(reply.buffer.unwrap().to_vec(), [2]);
                was_answered
            },
        )
    });
}

#[test]
fn a_call_dropped_as_it_gets_room_holds_up_no_later_one() {
    check(2, [false, true], || {
        let was_sent = Rc::new(Cell::new(false));
        let noted = was_sent.clone();
        Shared::new(Cores::Different).run(
            async move |inbox| {
                serve(inbox).await;
                if serve(inbox).await == 2 {
                    noted.set(true);
                    serve(inbox).await;
                }
            },
            async |client| {
                let sent = Pending::start(client, 1).await;
                let dropped = Pending::start(client, 2).await;
                let last = Pending::start(client, 3).await;
                next_turn().await;
                drop(dropped);
                assert_eq!(sent.finish().await.unwrap().words(), [10]);
                assert_eq!(last.finish().await.unwrap().words(), [30]);
            },
        );
        was_sent.get()
    });
}

#[test]
fn a_call_ends_once_when_its_channel_closes_beside_the_reply() {
    check(3, [false, true], || {
        Shared::new(Cores::Different).run(serve_with_buffer, async |client| {
            let sent = Pending::start(client, 1).await;
            let waiting = Pending::start(client, 2).await;
            next_turn().await;
            let was_answered = sent.is_woken();
            client.close();
            let has_buffer = sent.finish().await.map(|reply| reply.buffer.is_some());
            let expected = was_answered.then_some(true).ok_or(Error::Disconnected);
            assert_eq!(has_buffer, expected);
            assert_eq!(waiting.finish().await.err(), Some(Error::Disconnected));
            was_answered
        })
    });
}

#[test]
fn a_server_that_waits_for_the_cancellation_is_woken() {
    check(3, [false, true], || {
        let had_to_wait = Rc::new(Cell::new(false));
        let noted = had_to_wait.clone();
        Shared::new(Cores::Different).run(
            async move |inbox| {
                let request = inbox.recv(&mut Message::new()).await;
                let mut cancelled = Box::pin(request.cancelled());
                let is_early = poll_fn(|task| Poll::Ready(cancelled.as_mut().poll(task))).await;
                if is_early.is_pending() {
                    noted.set(true);
                    cancelled.await;
                }
            },
            async |client| {
                let dropped = Pending::start(client, 1).await;
                next_turn().await;
                drop(dropped);
            },
        );
        had_to_wait.get()
    });
}
