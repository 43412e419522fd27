//! The invariants of what only MCS has, for [`check`](super::check).

use crate::kernel::Kernel;
use crate::object::cap::Cap;
use crate::object::queue::WaitQueue;
use crate::object::reference::Ref;
use crate::object::sched_context::SchedContext;
use crate::object::slot::Slot;
use crate::object::thread::{Role, State, Thread, Worker};
use crate::scheduler::Scheduling;

pub fn check_thread(k: &Kernel, thread: Ref<Thread>) {
    let (mcs, loan) = (&thread.mcs, &thread.mcs.loan);
    let shared = thread.slot(Role::SharedContext).cap().sched_context();
    assert_eq!(mcs.shares_context.get(), shared.is_some());
    match mcs.sched_context.get() {
        Some(context) if shared.is_none() => assert_eq!(context.thread.get(), Some(thread)),
        context => assert_eq!(context, shared),
    }
    if mcs.is_throttled.get() {
        let mut queued = k.scheduler_at(thread.core()).threads();
        assert!(thread.is_runnable() && queued.all(|other| other != thread));
        let has_time = crate::scheduler::accounting::release_time(thread).is_some();
        assert!(
            !has_time || thread.deadline.time.get().is_some(),
            "nothing will release {thread:?}"
        );
    }
    if thread.buffer.next_refill.time.get().is_some() {
        assert!(matches!(thread.buffer.worker.get(), Worker::Queued(_)));
    }
    (mcs.reply_object.get()).inspect(|object| assert_eq!(object.cap(), Cap::Receiver(thread)));
    (mcs.yielded_to.get()).inspect(|context| assert_eq!(context.yielder.get(), Some(thread)));

    let has_lent =
        loan.context.get().is_some() || loan.earlier.get().or(loan.later.get()).is_some();
    assert!(
        !has_lent || thread.state.get() == State::AwaitingReply,
        "{thread:?} has a stale loan"
    );
    (loan.context.get()).inspect(|context| assert_eq!(context.last_lender.get(), Some(thread)));
    (loan.earlier.get()).inspect(|earlier| assert_eq!(earlier.mcs.loan.later.get(), Some(thread)));
    (loan.later.get()).inspect(|later| assert_eq!(later.mcs.loan.earlier.get(), Some(thread)));
}

pub fn check_context(context: Ref<SchedContext>) {
    let own = Some(context);
    assert!(
        !context.is_configured() || context.refills().is_whole(),
        "{context:?} has lost budget"
    );
    (context.thread.get()).inspect(|thread| assert_eq!(thread.mcs.sched_context.get(), own));
    (context.notification.get()).inspect(|bound| assert_eq!(bound.context.get(), own));
    (context.last_lender.get()).inspect(|lender| assert_eq!(lender.mcs.loan.context.get(), own));
    (context.yielder.get()).inspect(|yielder| assert_eq!(yielder.mcs.yielded_to.get(), own));
}

pub fn check_reply_object(object: Ref<Slot>) {
    match object.cap() {
        Cap::Null => {}
        Cap::Receiver(thread) => assert_eq!(thread.mcs.reply_object.get(), Some(object)),
        Cap::Reply { caller, .. } => assert_eq!(caller.reply_slot.get(), Some(object)),
        cap => panic!("a reply object holds {cap:?}"),
    }
}

pub fn check_order(queue: &WaitQueue) {
    let priorities = queue.waiters.iter().map(|waiter| waiter.priority.get());
    assert!(
        priorities.is_sorted_by(|first, second| first >= second),
        "a queue is out of order"
    );
}
