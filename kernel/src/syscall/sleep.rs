//! The Sleep syscall.

use crate::arch::cpu;
use crate::buffer;
use crate::ipc::{self, fastpath::require, fault};
use crate::kernel::Kernel;
use crate::object::queue::Notification;
use crate::object::reference::Ref;
use crate::object::thread::{State, Thread, Worker};
use crate::scheduler::{self, HandOver, Scheduling, sleep, timer};
use crate::smp::Smp;
use rel4_sys::extension::{NO_DEADLINE, SleepFlags};

// The positions of the arguments.
const PEER: usize = 0;
const FLAGS: usize = 1;
const DEADLINE: usize = 2;

#[inline(never)]
fn general(k: &Kernel, thread: Ref<Thread>) {
    let context = &thread.context;
    // Without the extensions no thread sleeps or has a syscall buffer, so every shorter path has given up.
    if !k.options().extensions {
        context.rewind();
        return fault::raise(k, thread, fault::unknown_syscall(thread));
    }
    let flags = SleepFlags::from_bits_truncate(context.argument(FLAGS));
    if let Some((notification, badge)) = peer_of(thread) {
        ipc::signal(k, notification, badge);
    }

    let has_requests = flags.intersects(SleepFlags::RUN | SleepFlags::OFFLOAD)
        || thread.buffer.worker.get() != Worker::Unqueued;
    if has_requests && (buffer::serve_sleeper(k, thread, flags).is_err() || thread.is_inactive()) {
        return context.rewind();
    }

    wait(k, thread, flags);
}

/// Whether the Sleep starts with requests that are worth running with the lock shared.
#[inline(always)]
pub fn starts_with_run(k: &Kernel, thread: Ref<Thread>) -> bool {
    let context = &thread.context;
    k.may_share()
        && context.argument(FLAGS) & SleepFlags::RUN.bits() != 0
        && context.argument(PEER) == 0
        && buffer::parallel::has_run(k, thread)
}

/// Carries out any Sleep. That of a server, which answers a call through an operation and waits for the
/// next, can give the core straight to the caller.
#[inline(always)]
pub fn sleep(k: &Kernel, thread: Ref<Thread>) -> Option<HandOver> {
    const FLAGS_OF_SERVER: SleepFlags = SleepFlags::RUN.union(SleepFlags::WAIT);
    let context = &thread.context;
    if context.argument(FLAGS) == FLAGS_OF_SERVER.bits()
        && context.argument(PEER) == 0
        && k.options().fastpath
        && !k.scheduler().must_reschedule()
        && let Some(Ok(())) = buffer::serve_one_reply(k, thread)
    {
        wait(k, thread, FLAGS_OF_SERVER);
        return scheduler::hand_over_to_woken(k, thread);
    }
    general(k, thread);
    None
}

/// Returns the thread's signals, or blocks it if it has no reason to go on.
#[inline(always)]
fn wait(k: &Kernel, thread: Ref<Thread>, flags: SleepFlags) {
    let context = &thread.context;
    let answered = thread.buffer.answered.take();
    match thread.bound.get().and_then(|bound| bound.take()) {
        None if flags.contains(SleepFlags::WAIT) && !answered => {
            sleep::until(
                k,
                thread,
                State::Sleeping,
                context.argument(DEADLINE) as u64,
            );
        }
        bits => context.set_result(bits.unwrap_or(0)),
    }
}

/// A Sleep that only signals and waits, whose peer sleeps too, with neither of them attached. Like
/// the [IPC fast path](ipc::fastpath), it changes nothing unless it succeeds. Without `DEADLINES`
/// it gives up if either has one, and then needs no calls and few registers.
#[inline(always)]
pub fn sleep_fast<const DEADLINES: bool>(k: &Kernel, thread: Ref<Thread>) -> Option<HandOver> {
    let (context, buffer) = (&thread.context, &thread.buffer);
    require(only_waits(thread) && k.options().fastpath)?;
    require(buffer.worker.get() == Worker::Unqueued && !buffer.answered.get())?;
    require(!thread.has_signal() && !thread.is_attached())?;
    let (notification, badge) = peer_of(thread)?;
    let hand_over = sleep::may_hand_over(k, notification.bound.get()?)?;

    let deadline = context.argument(DEADLINE) as u64;
    let peer_has_deadline = hand_over.thread.deadline.time.get().is_some();
    require(DEADLINES || (deadline == NO_DEADLINE && !peer_has_deadline))?;
    if deadline != NO_DEADLINE {
        require(deadline > cpu::now())?;
        timer::set_deadline(k, thread, deadline);
    }
    thread.state.set(State::Sleeping);
    sleep::end_for_hand_over(k, hand_over.thread, badge);
    Some(hand_over)
}

/// Whether the Sleep leaves the syscall buffer alone.
#[inline(always)]
pub fn only_waits(thread: Ref<Thread>) -> bool {
    thread.context.argument(FLAGS) == SleepFlags::WAIT.bits()
}

/// The notification that the call signals, and the badge.
#[inline(always)]
fn peer_of(thread: Ref<Thread>) -> Option<(Ref<Notification>, usize)> {
    let cptr = Some(thread.context.argument(PEER)).filter(|&cptr| cptr != 0)?;
    thread.find_signal(cptr)
}
