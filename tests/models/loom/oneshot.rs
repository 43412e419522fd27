//! Passes one value between threads, hidden from loom, so that only the wake orders them.
//!
//! `rel4::sync`'s own clones a waker under its lock. loom may switch threads there, and as it runs them
//! all on one thread of the host, the next to want that lock would wait for ever.

use std::cell::Cell;
use std::future::poll_fn;
use std::rc::Rc;
use std::task::{Poll, Waker};

pub struct Sender(Rc<(Cell<Option<usize>>, Cell<Option<Waker>>)>);

pub fn channel() -> (Sender, impl Future<Output = usize>) {
    let sender = Sender(Rc::default());
    let state = sender.0.clone();
    let receiver = poll_fn(move |task| {
        state.1.set(Some(task.waker().clone()));
        state.0.take().map_or(Poll::Pending, Poll::Ready)
    });
    (sender, receiver)
}

impl Sender {
    pub fn send(self, value: usize) {
        let (place, receiver) = &*self.0;
        place.set(Some(value));
        receiver.take().into_iter().for_each(Waker::wake);
    }
}
