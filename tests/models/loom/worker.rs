//! The kernel's end of a syscall buffer. Each request is answered with ten times its first word.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use loom::sync::Mutex;
use rel4::__models::reactor::vectors;
use rel4_sys::extension::SleepFlags;
use rel4_sys::extension::ring::{Consumer, Producer, Ring};
use rel4_sys::extension::syscall_buffer::{answer, request};
use rel4_sys::message::MessageInfo;

use crate::kernel::Notification;

const WAKE: usize = 1;
const STOP: usize = 2;

struct Ends {
    requests: Consumer<'static, { request::SIZE }>,
    answers: Producer<'static, { answer::SIZE }>,
}

pub struct Worker {
    /// The worker and the owner's Sleep serve the ring in turn.
    ends: Mutex<Ends>,
    wake: Notification,
    /// The first words of the requests carried out. This and `runs` are hidden from loom.
    pub carried_out: RefCell<Vec<usize>>,
    /// How often the owner has waited for its requests, with `RUN`.
    pub runs: Cell<usize>,
}

impl Worker {
    pub fn new(
        requests: Ring<'static, { request::SIZE }>,
        answers: Ring<'static, { answer::SIZE }>,
    ) -> Rc<Self> {
        Rc::new(Self {
            ends: Mutex::new(Ends {
                requests: requests.consumer(),
                answers: answers.producer(),
            }),
            wake: Notification::default(),
            carried_out: RefCell::default(),
            runs: Cell::new(0),
        })
    }

    /// Does the buffer's part of a Sleep. Returns whether that answered a request.
    pub fn submit(&self, flags: SleepFlags) -> bool {
        if flags.contains(SleepFlags::RUN) {
            self.runs.update(|runs| runs + 1);
            // No signal comes from inside the owner's own Sleep.
            return self.serve(&self.ends.lock().unwrap(), || ());
        }
        if flags.contains(SleepFlags::OFFLOAD) {
            self.wake.signal(WAKE);
        }
        false
    }

    /// The idle core. It returns after [`stop`](Self::stop).
    pub fn run(&self, owner: &Notification) {
        while self.wake.receive(true) & STOP == 0 {
            let ends = self.ends.lock().unwrap();
            ends.requests.go_online();
            loop {
                self.serve(&ends, || owner.signal(vectors::ANSWERS.bit()));
                if ends.requests.go_offline() {
                    break;
                }
            }
        }
    }

    pub fn stop(&self) {
        self.wake.signal(STOP);
    }

    fn serve(&self, Ends { requests, answers }: &Ends, signal_owner: impl Fn()) -> bool {
        let count = requests.refresh().expect("the owner's index is valid");
        while let Some(request) = requests.pop() {
            let word = request[request::WORDS].get();
            self.carried_out.borrow_mut().push(word);
            let answer = answers.push();
            answer[answer::TOKEN].set(request[request::TOKEN].get());
            answer[answer::INFO].set(MessageInfo::new(0, 0, 1).0);
            answer[answer::WORDS].set(10 * word);
            if answers.publish() {
                signal_owner();
            }
        }
        count != 0
    }
}
