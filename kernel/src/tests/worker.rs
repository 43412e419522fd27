use super::machine::{Machine, bind_notification, on, received, running, trap};
use crate::arch::host::{self, Request};
use crate::object::cap::Cap;
use crate::object::reference::Ref;
use crate::object::thread::{Rings, Thread, Worker};
use crate::smp::Smp;
use crate::threads;
use rel4_sys::error::KernelError;
use rel4_sys::extension::ring::{Consumer, Control, Producer, Ring, Word};
use rel4_sys::extension::syscall_buffer::{MIN_CAPACITY, answer, request};
use rel4_sys::extension::{Counter, NO_DEADLINE, SleepFlags};
use rel4_sys::message::MessageInfo;
use rel4_sys::syscall::Syscall;

const BADGE: usize = 1 << 5;

fn ring<const WORDS: usize>() -> Ring<'static, WORDS> {
    let entries =
        Vec::from_iter((0..MIN_CAPACITY).map(|_| core::array::from_fn(|_| Word::default())));
    Ring::new(Box::leak(Box::<Control>::default()), entries.leak())
}

/// A thread, and its ends of a syscall buffer.
struct Owner {
    thread: Ref<Thread>,
    requests: Producer<'static, { request::SIZE }>,
    answers: Consumer<'static, { answer::SIZE }>,
}

impl Owner {
    fn new(machine: &Machine, priority: u8) -> Self {
        let (thread, requests, answers) = (machine.thread(0, priority), ring(), ring());
        thread.buffer.frames[0].update(Cap::Domain);
        thread.buffer.badge.set(BADGE);
        thread.buffer.rings.replace(Some(Rings {
            requests: requests.consumer(),
            answers: answers.producer(),
        }));
        bind_notification(thread);
        Self {
            thread,
            requests: requests.producer(),
            answers: answers.consumer(),
        }
    }

    /// Publishes requests to an empty slot, whose tokens count up.
    fn publish(&self, count: usize) {
        for _ in 0..count {
            let token = self.requests.pushed();
            self.requests.push()[request::TOKEN].set(token);
        }
        let _must_wake = self.requests.publish();
    }

    #[track_caller]
    fn sleep(&self, flags: SleepFlags) {
        trap(
            self.thread,
            Syscall::Sleep,
            &[0, flags.bits(), NO_DEADLINE as usize],
        );
    }

    /// The tokens of the new answers.
    fn answered(&self) -> Vec<usize> {
        let (error, ..) = KernelError::InvalidCapability { capability: 0 }.encode();
        self.answers.refresh().unwrap();
        let entries = core::iter::from_fn(|| self.answers.pop());
        entries
            .inspect(|entry| assert_eq!(MessageInfo(entry[answer::INFO].get()).label(), error))
            .map(|entry| entry[answer::TOKEN].get())
            .collect()
    }
}

fn remote_requests(core: usize) -> usize {
    on(core, |k| k.core().counter(Counter::RemoteRequests as usize))
}

#[test]
fn a_sleep_that_answers_requests_does_not_wait() {
    let owner = Owner::new(&Machine::new(1), 5);
    owner.publish(3);
    owner.sleep(SleepFlags::RUN | SleepFlags::WAIT);
    assert_eq!(owner.answered(), [0, 1, 2]);
    assert!(!owner.requests.peer_online());
    owner.sleep(SleepFlags::RUN | SleepFlags::WAIT);
    assert_eq!(running(0), None);
}

#[test]
fn an_idle_core_takes_the_requests_and_wakes_their_owner() {
    let owner = Owner::new(&Machine::new(2), 5);
    assert_eq!(running(1), None);
    owner.publish(2);
    owner.sleep(SleepFlags::OFFLOAD | SleepFlags::WAIT);
    assert_eq!(host::requests(), [Request::InterruptCore(1)]);
    assert_eq!((running(0), owner.answered()), (None, vec![]));
    assert_eq!(running(1), None);
    assert_eq!((remote_requests(1), owner.answered()), (2, vec![0, 1]));
    assert_eq!(
        (running(0), received(owner.thread).0),
        (Some(owner.thread), BADGE)
    );
}

#[test]
fn a_worker_leaves_another_core_to_a_thread_of_any_priority() {
    let machine = Machine::new(2);
    let owner = Owner::new(&machine, 5);
    running(1);
    owner.publish(1);
    owner.sleep(SleepFlags::OFFLOAD | SleepFlags::WAIT);
    let resident = machine.thread(1, 0);
    assert_eq!((running(1), remote_requests(1)), (Some(resident), 0));
    assert_eq!(
        (running(0), owner.answered()),
        (Some(owner.thread), vec![0])
    );
}

#[test]
fn a_worker_has_its_owners_priority() {
    let machine = Machine::new(1);
    let owner = Owner::new(&machine, 5);
    owner.publish(1);
    owner.sleep(SleepFlags::OFFLOAD);
    let higher = machine.thread(0, 6);
    trap(higher, Syscall::Yield, &[]);
    assert_eq!((running(0), owner.answered()), (Some(higher), vec![]));
    on(0, |k| threads::suspend(k, higher));
    trap(owner.thread, Syscall::Yield, &[]);
    assert_eq!(
        (running(0), owner.answered()),
        (Some(owner.thread), vec![0])
    );
}

#[test]
fn a_suspended_owners_requests_wait_for_it() {
    let owner = Owner::new(&Machine::new(1), 5);
    owner.publish(1);
    owner.sleep(SleepFlags::OFFLOAD);
    on(0, |k| threads::suspend(k, owner.thread));
    assert_eq!((running(0), owner.answered()), (None, vec![]));
    assert_eq!(owner.thread.buffer.worker.get(), Worker::Held);
    on(0, |k| threads::restart(k, owner.thread));
    assert_eq!(
        (running(0), owner.answered()),
        (Some(owner.thread), vec![0])
    );
}

#[test]
fn publishing_more_than_the_ring_holds_loses_the_buffer() {
    let owner = Owner::new(&Machine::new(1), 5);
    owner.publish(MIN_CAPACITY + 1);
    owner.sleep(SleepFlags::RUN);
    assert!(!owner.thread.buffer.exists());
    assert_eq!(owner.answered(), []);
}
