//! Passes one value between threads, under a lock that loom sees.
//!
//! `rel4::sync`'s own clones a waker under a lock that loom does not see. loom may switch threads there,
//! and as it runs them all on one thread of the host, the next to want that lock would wait for ever.

use std::future::poll_fn;
use std::rc::Rc;
use std::task::{Poll, Waker};

use loom::sync::Mutex;

#[derive(Default)]
struct State {
    value: Option<usize>,
    receiver: Option<Waker>,
}

pub struct Sender(Rc<Mutex<State>>);

pub fn channel() -> (Sender, impl Future<Output = usize>) {
    let state = Rc::<Mutex<State>>::default();
    let sender = Sender(state.clone());
    let receiver = poll_fn(move |task| {
        let mut state = state.lock().unwrap();
        if let Some(value) = state.value {
            return Poll::Ready(value);
        }
        state.receiver = Some(task.waker().clone());
        Poll::Pending
    });
    (sender, receiver)
}

impl Sender {
    pub fn send(self, value: usize) {
        let mut state = self.0.lock().unwrap();
        state.value = Some(value);
        let receiver = state.receiver.take();
        drop(state);
        receiver.into_iter().for_each(Waker::wake);
    }
}
