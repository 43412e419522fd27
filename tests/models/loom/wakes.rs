//! A task that is woken from another thread, as its own goes to sleep.

use loom::thread;
use rel4::__models::DEFAULT_PRIORITY;
use rel4::__models::reactor::vectors;

use crate::kernel::Tcb;
use crate::oneshot;
use crate::support::{Runtime, check};

#[test]
fn a_thread_without_a_runtime_wakes_a_task_on_another_core() {
    check(4, [false, true], || {
        let tcb = Tcb::default();
        let sender = tcb.sibling();
        let runtime = Runtime {
            core: 1,
            ..Runtime::new(&tcb)
        };
        let sender = runtime.run(async move {
            let (value, receiver) = oneshot::channel();
            let sender = thread::spawn(move || {
                sender.enter();
                value.send(1);
            });
            assert_eq!(receiver.await, 1);
            sender
        });
        sender.join().unwrap();
        tcb.notification.has_had(vectors::WAKE)
    });
}

/// Such a signal is deferred to the end of the sender's poll. The sender sleeps after the first, and
/// ends after the second.
#[test]
fn a_task_wakes_a_thread_of_a_higher_priority_on_its_core() {
    check(3, [false, true], || {
        let high = Tcb::default();
        let low = high.sibling();
        let runtime = Runtime {
            priority: DEFAULT_PRIORITY + 1,
            ..Runtime::new(&high)
        };
        let low = runtime.run(async move {
            let [first, answer, second] = [(); 3].map(|()| oneshot::channel());
            let low = thread::spawn(move || {
                Runtime::new(&low).run(async move {
                    first.0.send(1);
                    second.0.send(answer.1.await + 1);
                });
            });
            answer.0.send(first.1.await + 1);
            assert_eq!(second.1.await, 3);
            low
        });
        low.join().unwrap();
        high.notification.has_had(vectors::WAKE)
    });
}
