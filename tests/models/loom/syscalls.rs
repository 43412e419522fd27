//! The syscall queue against a worker on another core.
#![allow(unsafe_code)]

use std::pin::{Pin, pin};
use std::rc::Rc;

use loom::thread;
use rel4::__models::reactor;
use rel4::__models::syscall::{Actions, Batch, Invocation, Queue};
use rel4::syscall::{Policy, set_policy};
use rel4_sys::label::Label;

use crate::kernel::Tcb;
use crate::support::{RingMemory, Runtime, check, next_turn};
use crate::worker::Worker;

/// No model has more requests outstanding, so the queue cannot tell this from a whole buffer.
const CAPACITY: usize = 2;
const SHORT: Label = Label::CNodeCopy;
const LONG: Label = Label::CNodeRevoke;

/// Runs `main` with its syscalls offloaded.
fn run<T: 'static>(main: impl AsyncFnOnce(&Worker) -> T + 'static) -> T {
    let memory = (RingMemory::new(CAPACITY), RingMemory::new(CAPACITY));
    // SAFETY: `memory` stays in this frame until the loop and the worker have ended.
    let (requests, answers) = unsafe { (memory.0.ring(), memory.1.ring()) };
    let worker = Worker::new(requests, answers);
    let tcb = Tcb {
        worker: Some(worker.clone()),
        ..Tcb::default()
    };
    let (for_core, for_main) = (Rc::clone(&worker), Rc::clone(&worker));
    let owner = tcb.notification.clone();
    let idle_core = thread::spawn(move || for_core.run(&owner));
    let runtime = Runtime {
        // SAFETY: the rings are new, and this thread's worker has their other ends.
        queue: Some(unsafe { Queue::new(requests, answers, Actions::new().unwrap()) }),
        ..Runtime::new(&tcb)
    };
    let output = runtime.run(async move {
        set_policy(Policy::IdleCore);
        main(&for_main).await
    });
    worker.stop();
    idle_core.join().unwrap();
    output
}

fn submit(batch: Pin<&Batch>, label: Label, word: usize) {
    // SAFETY: the model's kernel only computes an answer.
    batch.submit(unsafe { Invocation::new(1, label, [], [word]) });
}

/// Keeps the thread busy until the queue, which waits a turn for more requests, has offloaded them.
async fn offload() {
    next_turn().await;
    next_turn().await;
}

fn has_slept() -> bool {
    reactor::current().sleeps.get() != 0
}

#[test]
fn an_answer_arrives_as_the_thread_goes_to_sleep() {
    check(3, [false, true], || {
        run(async |_| {
            for word in [1, 2] {
                let batch = pin!(Batch::new());
                submit(batch.as_ref(), SHORT, word);
                assert_eq!(batch.as_ref().finish().await, Ok(10 * word));
            }
            has_slept()
        })
    });
}

#[test]
fn a_batch_is_answered_in_parts() {
    check(3, [false, true], || {
        run(async |worker| {
            let batch = pin!(Batch::new());
            submit(batch.as_ref(), SHORT, 1);
            submit(batch.as_ref(), SHORT, 2);
            assert_eq!(batch.as_ref().finish().await, Ok(20));
            assert_eq!(*worker.carried_out.borrow(), [1, 2]);
            has_slept()
        })
    });
}

/// How far a request had come when its future was dropped.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Stage {
    Published,
    CarriedOut,
    Completed,
}

const STAGES: [Stage; 3] = [Stage::Published, Stage::CarriedOut, Stage::Completed];

/// Drops a batch with one request, calls `after_drop`, and makes a second request.
fn drop_a_batch(label: Label, after_drop: fn(&Worker)) -> Stage {
    let main = async move |worker: &Worker| {
        let mut batch = pin!(Batch::new());
        submit(batch.as_ref(), label, 1);
        offload().await;
        let stage = if Queue::current().unwrap().is_empty() {
            Stage::Completed
        } else if worker.carried_out.borrow().is_empty() {
            Stage::Published
        } else {
            Stage::CarriedOut
        };
        // In the same place, so that a pointer left in the queue would give it the wrong answer.
        batch.set(Batch::new());
        after_drop(worker);
        submit(batch.as_ref(), SHORT, 2);
        assert_eq!(batch.as_ref().finish().await, Ok(20));
        assert_eq!(*worker.carried_out.borrow(), [1, 2]);
        stage
    };
    run(main)
}

#[test]
fn a_dropped_short_request_has_happened_when_the_drop_returns() {
    check(3, STAGES, || {
        drop_a_batch(SHORT, |worker| {
            assert_eq!(*worker.carried_out.borrow(), [1]);
            assert!(Queue::current().unwrap().is_empty());
        })
    });
}

#[test]
fn a_dropped_long_request_is_not_waited_for_and_its_answer_reaches_no_other() {
    check(3, STAGES, || {
        drop_a_batch(LONG, |worker| assert_eq!(worker.runs.get(), 0))
    });
}
